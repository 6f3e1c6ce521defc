//! Every default in Kafka's jar, as a line that someone has copied into a file.

use crate::*;
use minikafka_tests::apache;

fn defaults(kind: &str) -> String {
    String::from_utf8(succeeded(run(&mut apache::java(&format!("Defaults {kind}")), b""))).unwrap()
}

#[test]
fn quick_a_node_takes_each_of_kafka_s_defaults_and_all_together() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("server.properties");
    let all = defaults("broker");
    assert!(all.lines().count() > 270);
    let complaints = all.lines().chain([all.as_str()]).filter_map(|text| {
        std::fs::write(&file, text).unwrap();
        let checked =
            run(Command::new(binary()).args(["node", "--check", "--config"]).arg(&file).current_dir(&dir), b"");
        let said = String::from_utf8([checked.stdout, checked.stderr].concat()).unwrap();
        (!checked.status.success() || said.contains("unknown setting")).then_some(said)
    });
    assert_eq!(Vec::from_iter(complaints), [""; 0]);
}

#[tokio::test]
async fn quick_a_group_takes_kafka_s_defaults() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    let all = defaults("group");
    assert!(all.lines().count() > 20);
    cluster.text(&format!("group config g{}", String::from_iter(all.lines().map(|line| format!(" -c {line}")))));
}
