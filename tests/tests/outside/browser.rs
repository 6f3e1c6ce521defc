use crate::*;
use minikafka_tests::secured;

fn node(arguments: &[&str]) {
    let mut command = Command::new("node");
    command.args(arguments).current_dir(project_path("tests/browser")).env("MINIKAFKA_TEST_BINARY", binary());
    succeeded(run(&mut command, b""));
}

#[test]
fn quick_chromium_uses_the_console_and_watches_a_failover() {
    node(&["--test", "console.test.js"]);
}

#[test]
fn quick_chromium_watches_failures_through_a_tls_proxy() {
    node(&["--test", "proxy.test.js"]);
}

#[tokio::test]
async fn quick_chromium_logs_in_to_a_secured_console() {
    let cluster = secured::start(Shape::Single, "SASL_SSL", &[]).await;
    let password = std::fs::read_to_string(secured::secrets(&cluster).join("node/admin-password")).unwrap();
    cluster.text("topic create open");
    cluster.text("topic create hidden");
    cluster.cli("produce open", b"a\n");
    cluster.text("group reset readers --topic hidden --to start --execute");
    cluster.cli("user create ann", b"ann-password\n");
    cluster.text("acl add --principal ann --operation read --topic open");
    cluster.text("acl add --principal ann --operation describe --group readers");
    node(&["login.js", &format!("https://{}/console", cluster.address(1)), "admin", password.trim()]);
}
