//! Coming back from the loss of most controllers, and looking into the metadata.

use crate::*;
use minikafka_tests::recoveries::{bring_back, destroy};
use minikafka_tests::secured;
use serde_json::{Value, json};

fn fill(cluster: &Cluster) {
    cluster.text("topic create t -c retention.ms=-1");
    cluster.cli("produce t", &lines(100));
    cluster.text("group reset g --topic t --to 7 --execute");
    cluster.text("quota set --for-client slow producer_byte_rate=5");
    cluster.cli("user create ann", b"password\n");
}

fn assert_is_filled(cluster: &Cluster) {
    assert!(cluster.cli("consume t -e", b"") == lines(100));
    assert_eq!(cluster.json("group describe g")["offsets"][0]["committed"], 7);
    assert!(cluster.text("quota list").contains("slow") && cluster.text("user list").contains("ann"));
}

#[tokio::test]
async fn two_of_three_nodes_are_wiped_and_one_command_brings_the_cluster_back() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    fill(&cluster);
    let id = cluster.json("cluster status")["cluster_id"].clone();
    cluster.refuses("quorum recover --execute", b"", "a quorum answers");
    destroy(&mut cluster, &[1, 2]);
    cluster.start_node(1);
    let status = || run(&mut cluster.command(&format!("cluster status -b {}", cluster.address(3))), b"").stdout;
    eventually("status tells empty from down", || {
        let said = String::from_utf8(status()).unwrap();
        ["EMPTY", "DOWN", "1 came back empty", "quorum recover"].iter().all(|words| said.contains(words))
    })
    .await;
    assert!(cluster.http(3, "/console").contains("EMPTY"));

    let plan = cluster.json("quorum recover");
    let states = Vec::from_iter(plan["nodes"].as_array().unwrap().iter().map(|node| node["state"].as_str().unwrap()));
    assert_eq!((states, &plan["newest_node"]), (vec!["empty", "down", "survived"], &json!(3)));
    assert!(cluster.text("quorum recover --execute").contains("every partition has a complete copy"));
    bring_back(&mut cluster, 2).await;
    assert_eq!(cluster.start_all().await.cluster_id, id);
    cluster.kill(3);
    assert_is_filled(&cluster);
    cluster.cli("produce t", b"more\n");
}

#[tokio::test]
async fn a_loss_is_named_and_needs_the_operator_s_word() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    fill(&cluster);
    cluster.terminate(3).await;
    cluster.cli("produce t", b"only on the others\n");
    destroy(&mut cluster, &[1, 2]);
    cluster.start_node(3);
    cluster.refuses("quorum recover --execute --timeout 30s", b"", "--accept-data-loss");
    let plan = cluster.json("quorum recover --execute --accept-data-loss");
    let loss = plan["losses"].as_array().unwrap().iter().find(|loss| loss["topic"] == "t").unwrap();
    assert_eq!((&loss["end_offset"], &plan["recovered"]), (&json!(100), &json!(true)));
    assert_is_filled(&cluster);
}

#[tokio::test]
async fn a_secured_cluster_whose_brokers_have_restarted_is_recovered_with_a_node_s_settings() {
    let mut cluster = secured::start(Shape::Split, "SASL_SSL", &[]).await;
    fill(&cluster);
    cluster.text("acl add --principal User:ann --operation read --topic t");
    destroy(&mut cluster, &[11, 12, 13]);
    for id in 1..=3 {
        cluster.terminate(id).await;
        cluster.start_node(id);
    }
    let node = cluster.node_command(1);
    let as_node = |arguments: &str| {
        let mut command = std::process::Command::new(binary());
        command.args(arguments.split(' ')).args(node.get_args().skip(1));
        command
    };
    eventually("the brokers answer", || {
        let said = run(&mut as_node("quorum recover"), b"").stderr;
        String::from_utf8_lossy(&said).contains("no controller answers")
    })
    .await;
    let mut stranger = as_node("quorum recover --execute");
    std::fs::write(cluster.dir.path().join("other"), "not-the-secret-of-it").unwrap();
    stranger.arg(format!("--set=cluster.secret.location={}", cluster.dir.path().join("other").display()));
    fails_with(&mut stranger, b"", "secret");
    (11..=13).for_each(|id| cluster.start_node(id));
    eventually("all answer", || {
        let said = String::from_utf8(run(&mut as_node("quorum recover"), b"").stdout).unwrap();
        said.matches("survived").count() == 3 && said.matches("empty").count() == 3
    })
    .await;
    succeeded(run(&mut as_node("quorum recover --execute"), b""));
    cluster.start_all().await;
    assert_is_filled(&cluster);
    assert!(cluster.text("acl list").contains("ann"));
}

#[tokio::test]
async fn a_lone_node_whose_metadata_log_is_old_or_gone_is_recovered_from_the_image_that_it_keeps() {
    for is_gone in [false, true] {
        let mut cluster = Cluster::start(Shape::Single, &[]).await;
        let journal = cluster.data(1).join("__cluster_metadata/journal");
        let old = std::fs::read(&journal).unwrap();
        fill(&cluster);
        cluster.terminate(1).await;
        if is_gone { std::fs::remove_file(journal) } else { std::fs::write(journal, old) }.unwrap();
        cluster.start_node(1);
        let status = || String::from_utf8(run(&mut cluster.command("cluster status"), b"").stdout).unwrap();
        let cause = if is_gone { "waiting cannot help" } else { "no longer have" };
        eventually("status says so", || status().contains(cause)).await;
        cluster.text("quorum recover --execute");
        cluster.start_all().await;
        assert_is_filled(&cluster);
    }
}

fn dump(cluster: &Cluster, name: &str) -> Vec<Value> {
    let text = cluster.text(&format!("log dump --records --json {}", cluster.data(1).join(name).display()));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn the_metadata_and_the_internal_topics_can_be_read_without_their_secrets() {
    let mut cluster = Cluster::start(Shape::Single, &[]).await;
    fill(&cluster);
    cluster.client().await.transactional_producer("teller", Default::default()).await.unwrap();
    let running: Value = serde_json::from_str(&cluster.text("meta export")).unwrap();
    cluster.terminate(1).await;
    let stopped = cluster.json(&format!("meta export {}", cluster.data(1).display()));
    for image in [&running, &stopped] {
        let topic = image["topics"].as_array().unwrap().iter().find(|topic| topic["name"] == "t").unwrap();
        assert_eq!(
            (&topic["configs"]["retention.ms"], &topic["partitions"][0]["replicas"]),
            (&json!("-1"), &json!([1]))
        );
        let credentials = image["users"][0]["credentials"].as_object().unwrap();
        assert!(!credentials.is_empty() && credentials.values().all(|one| one["server_key"] == ""));
    }
    cluster.refuses(&format!("meta export {}", cluster.dir.path().display()), b"", "holds no metadata");

    let records = dump(&cluster, "__cluster_metadata")
        .into_iter()
        .filter_map(|line| line["batch"]["records"].as_array().cloned());
    assert!(records.flatten().any(|record| record["topic"]["name"] == "t"));
    let shard = |key: &str| minikafka_record::partition_for_key(key.as_bytes(), 16);
    let offsets = dump(&cluster, &format!("__consumer_offsets-{}", shard("g")));
    assert!(offsets.iter().any(|line| line["key"]["group"] == "g" && line["value"]["offset"] == 7));
    let transactions = dump(&cluster, &format!("__transaction_state-{}", shard("teller")));
    assert!(
        transactions
            .iter()
            .any(|line| line["key"]["transactional_id"] == "teller" && line["value"]["state"].is_string())
    );
}
