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

#[tokio::test]
async fn quick_chromium_logs_in_to_a_secured_console() {
    let cluster = secured::start(Shape::Single, "SASL_SSL", &[]).await;
    let password = std::fs::read_to_string(secured::secrets(&cluster).join("node/admin-password")).unwrap();
    node(&["login.js", &format!("https://{}/console", cluster.address(1)), "admin", password.trim()]);
}
