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
fn quick_chromium_is_refused_and_misled_by_nothing() {
    node(&["--test", "mishaps.test.js"]);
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

#[tokio::test]
async fn quick_chromium_sees_no_empty_cluster_on_a_survivor_that_has_restarted() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t");
    for id in 1..=3 {
        cluster.kill(id);
    }
    cluster.start_node(1);
    minikafka_tests::until(60_000, async || {
        std::net::TcpStream::connect(cluster.address(1)).map_err(|cause| cause.to_string())
    })
    .await;
    node(&["survivor.js", &format!("http://{}/console", cluster.address(1))]);
}
