use crate::*;
use minikafka_client::ConsumerOptions;
use serde_json::{Value, json};
use std::process::Stdio;

/// The values of `fields`, for each object of a list.
fn picked(objects: &Value, fields: &[&str]) -> Value {
    let row = |object: &Value| Value::from_iter(fields.iter().map(|field| object[field].clone()));
    objects.as_array().unwrap().iter().map(row).collect()
}

#[tokio::test]
async fn a_group_resumes_after_its_coordinator_and_the_whole_cluster_are_killed() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t");
    cluster.cli("produce t", b"1\n2\n3\n4\n");
    assert_eq!(cluster.text("consume t -g g -n 1"), "1\n");
    let described = cluster.json("group describe g");
    let offsets = picked(&described["offsets"], &["topic", "partition", "committed", "lag", "end_offset"]);
    assert_eq!(offsets, json!([["t", 0, 1, 3, 4]]));
    cluster.kill(described["coordinator"].as_i64().unwrap() as i32);
    assert_eq!(cluster.text("consume t -g g -n 1"), "2\n");
    for id in 1..=3 {
        cluster.kill(id);
    }
    cluster.start_all().await;
    assert_eq!(cluster.text("consume t -g g -e"), "3\n4\n");

    cluster.text("group reset g --topic t --to start");
    let groups = picked(&cluster.json("group list"), &["group", "state", "members", "lag", "lag_ms"]);
    assert_eq!(groups, json!([["g", "Empty", 0, 0, 0]]));
    cluster.text("group reset g --topic t --to 3 --execute");
    assert_eq!(cluster.text("consume t -g g -e"), "4\n");
    cluster.text("group delete g");
    cluster.refuses("group describe g", b"", "does not exist");
}

#[tokio::test]
async fn two_members_share_a_topic_and_a_dead_one_is_replaced() {
    let cluster = Cluster::start(Shape::Single, &["group.consumer.session.timeout.ms=3000"]).await;
    cluster.text("topic create t -p 4");
    let mut members = [(); 2].map(|()| cluster.command("consume t -g g").stdout(Stdio::null()).spawn().unwrap());
    let shares = || {
        let described = serde_json::from_slice(&run(&mut cluster.command("group describe g --json"), b"").stdout)
            .unwrap_or(json!({"members": []}));
        described["members"]
            .as_array()
            .unwrap()
            .iter()
            .map(|member| member["partitions"].as_array().unwrap().len())
            .collect::<Vec<_>>()
    };
    eventually("two each", || shares() == [2, 2]).await;
    cluster.refuses("group reset g --topic t --to end --execute", b"", "has members");
    members[0].kill().and_then(|()| members[0].wait()).unwrap();
    eventually("one has all", || shares() == [4]).await;
    let reasons =
        ["was evicted: it sent no heartbeat for 3000 ms", "a rebalance began: member", "joined, with the client id"];
    eventually("the events", || reasons.iter().all(|reason| cluster.text("cluster events").contains(reason))).await;
    assert!(cluster.log(1).contains(reasons[0]));
    members[1].kill().and_then(|()| members[1].wait()).unwrap();
}

#[tokio::test]
async fn the_offsets_topic_grows_to_three_replicas_as_brokers_join() {
    let mut cluster = Cluster::start(Shape::Single, &["auto.replica.rebalance.enable=false"]).await;
    cluster.text("topic create t");
    cluster.text("consume t -g g -e");
    for id in [2, 3] {
        cluster.start_node(id);
    }
    let in_sync = |partition: &Value| partition["isr"].as_array().unwrap().len() == 3;
    eventually("three replicas", || {
        cluster.json("topic describe __consumer_offsets")["partitions"].as_array().unwrap().iter().all(in_sync)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_never_commits_shows_all_that_waits_for_it() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    let an_hour_ago = minikafka_runtime::wall_ms() - 3_600_000;
    cluster.cli("produce t --input json", format!("{}\n", json!({"value": "a", "timestamp": an_hour_ago})).as_bytes());
    cluster.cli("produce t", &lines(4999));
    let mut member = cluster.client().await.group_consumer("g", "t", ConsumerOptions::default()).await.unwrap();
    member.next_batch().await.unwrap();
    let groups = cluster.json("group list");
    assert_eq!(picked(&groups, &["lag", "committed_at"]), json!([[5000, null]]));
    assert!(groups[0]["lag_ms"].as_i64() >= Some(3_600_000), "{groups}");
    let page = cluster.http(1, "/metrics");
    assert!(page.contains("minikafka_group_lag_records{group=\"g\"} 5000"), "{page}");
    assert!(page.contains("minikafka_topic_produced_records_total{topic=\"t\"} 5000"), "{page}");
}

#[tokio::test]
async fn a_reset_takes_partitions_or_all_topics_and_warns_of_a_new_group() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    for topic in ["a", "b"] {
        cluster.text(&format!("topic create {topic} -p 2"));
        cluster.cli(&format!("produce {topic}"), &lines(4));
    }
    cluster.text("consume a b -g billing -e");
    let reset = |options: &str| {
        picked(
            &cluster.json(&format!("group reset billing {options}")),
            &["topic", "partition", "old_offset", "offset"],
        )
    };
    assert_eq!(reset("--topic a -p 1 --to 1 --execute"), json!([["a", 1, 2, 1]]));
    assert_eq!(
        reset("--all-topics --to start"),
        json!([["a", 0, 2, 0], ["a", 1, 1, 0], ["b", 0, 2, 0], ["b", 1, 2, 0]])
    );
    let warned = run(&mut cluster.command("group reset biling --topic a --to end"), b"");
    let warning = String::from_utf8_lossy(&warned.stderr);
    assert!(warning.contains("warning") && warning.contains("billing"), "{warning}");
}
