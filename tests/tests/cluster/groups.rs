use crate::*;
use serde_json::json;
use std::process::Stdio;

#[tokio::test]
async fn a_group_resumes_after_its_coordinator_and_the_whole_cluster_are_killed() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t");
    cluster.cli("produce t", b"1\n2\n3\n4\n");
    assert_eq!(cluster.text("consume t -g g -n 1"), "1\n");
    let described = cluster.json("group describe g");
    assert_eq!(described["offsets"], json!([{"topic": "t", "partition": 0, "committed": 1, "lag": 3}]));
    cluster.kill(described["coordinator"].as_i64().unwrap() as i32);
    assert_eq!(cluster.text("consume t -g g -n 1"), "2\n");
    for id in 1..=3 {
        cluster.kill(id);
    }
    cluster.start_all().await;
    assert_eq!(cluster.text("consume t -g g -e"), "3\n4\n");

    cluster.text("group reset g --topic t --to start");
    assert_eq!(cluster.json("group list"), json!([{"group": "g", "state": "Empty", "members": 0, "lag": 0}]));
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
    let in_sync = |partition: &serde_json::Value| partition["isr"].as_array().unwrap().len() == 3;
    eventually("three replicas", || {
        cluster.json("topic describe __consumer_offsets")["partitions"].as_array().unwrap().iter().all(in_sync)
    })
    .await;
}
