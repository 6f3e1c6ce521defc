use crate::*;
use serde_json::json;

#[tokio::test]
async fn the_tree_the_events_and_the_metrics_tell_the_live_state() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t --replica-assignment 1:2:3 -c retention.ms=9000000");
    cluster.cli("produce t", b"a\nb\nc\n");
    cluster.text("consume t -g a/\x1b[2J\"\n -n 2");
    cluster.kill(1);
    eventually("the failover", || {
        cluster.json("meta get /brokers/topics/t/partitions/0/state")["isr"] == json!([2, 3])
    })
    .await;
    assert_eq!(cluster.text("meta ls /"), "brokers\nconfig\nconsumers\ncontroller\ncontroller_epoch\n");
    assert_eq!(cluster.text("meta ls /brokers/ids"), "2\n3\n");
    assert_eq!(cluster.json("meta get /brokers/topics/t"), json!({"version": 1, "partitions": {"0": [1, 2, 3]}}));
    assert_eq!(cluster.json("meta get /config/topics/t")["config"]["retention.ms"], "9000000");
    assert_eq!(cluster.text("meta get /consumers/a%2F\x1b[2J\"\n/offsets/t/0"), "2\n");
    cluster.refuses("meta get /brokers/topic/t", b"", "the nearest path that does is /brokers, which has topics");
    assert!(!cluster.text("meta ls /consumers").contains('\x1b') && !cluster.text("group list").contains('\x1b'));

    let events = cluster.text("cluster events --json");
    assert!(
        events.contains("topic t was created") && events.contains("leader 1 -> 2: broker 1 was fenced"),
        "{events}"
    );
    let status = run(&mut cluster.command("cluster status"), b"");
    assert!(
        status.status.code() == Some(1)
            && String::from_utf8_lossy(&status.stdout).contains("problem: node 1 is down\n   risk:")
    );
    let pages = cluster.http(2, "/metrics") + &cluster.http(3, "/metrics");
    assert!(
        pages.contains("minikafka_nodes_down 1")
            && pages.contains("minikafka_group_lag_records{group=\"a%2F%1B%5B2J%22%0A\"} 1"),
        "{pages}"
    );

    cluster.kill(2);
    eventually("not ready", || cluster.http(3, "/readyz").starts_with("HTTP/1.0 503")).await;
    assert!(cluster.http(3, "/healthz").starts_with("HTTP/1.0 200"));
}

#[tokio::test]
async fn bench_reports_and_refuses_absurd_arguments() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    assert_eq!(cluster.json("bench --records 500 --rate 5000 --duration 1m")["records"], 500);
    assert_eq!(cluster.json("topic list"), json!([]));
    let refused = run(&mut cluster.command("bench --size 99999999999"), b"");
    assert!(refused.status.code() == Some(2) && String::from_utf8_lossy(&refused.stderr).contains("--size"));
}
