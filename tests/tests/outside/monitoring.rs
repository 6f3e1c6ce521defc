use crate::*;
use minikafka_tests::until;
use std::process::Stdio;

#[tokio::test]
async fn quick_prometheus_takes_the_metrics_and_alerts_when_a_node_is_killed() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t");
    cluster.text("group reset g\"}\n\\ --topic t --to start --execute");
    for id in 1..=3 {
        succeeded(run(
            Command::new("promtool").args(["check", "metrics"]),
            cluster.http(id, "/metrics").split_once("\r\n\r\n").unwrap().1.as_bytes(),
        ));
    }
    let config = cluster.dir.path().join("prometheus.yaml");
    let targets = cluster.brokers().split(',').map(String::from).collect::<Vec<_>>();
    let scrape = format!("scrape_configs: [{{job_name: minikafka, static_configs: [{{targets: {targets:?}}}]}}]");
    std::fs::write(
        &config,
        format!(
            "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [{:?}]\n{scrape}",
            project_path("deploy/alerts.yaml")
        ),
    )
    .unwrap();
    let mut server = Command::new("prometheus");
    server
        .arg("--config.file")
        .arg(config)
        .arg("--storage.tsdb.path")
        .arg(cluster.data(9))
        .args(["--web.listen-address", &cluster.address(9)]);
    let _server = Running(server.stderr(Stdio::null()).spawn().unwrap());
    let says = async |cluster: &Cluster, query: &str, words: &str| {
        until(90_000, async || {
            Some(cluster.http(9, &format!("/api/v1/query?query={query}")))
                .filter(|page| !page.contains(words))
                .map_or(Ok(()), Err)
        })
        .await;
    };
    says(&cluster, "sum(minikafka_ready)", "\"3\"").await;
    says(&cluster, "ALERTS%7Balertname=%22MinikafkaNodeDown%22%7D", "\"result\":[]").await;
    cluster.kill(1);
    says(&cluster, "ALERTS", "\"alertname\":\"MinikafkaNodeDown\",\"alertstate\":\"firing\"").await;
}

#[test]
fn quick_dev_is_driven_in_a_real_terminal() {
    let drawn = succeeded(run(Command::new("python3").arg(project_path("tests/picture.py")).arg(binary()), b""));
    assert!(String::from_utf8(drawn).unwrap().contains("broker 1 was fenced"));
}
