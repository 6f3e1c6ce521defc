//! What earlier releases stored. `make upgrade` runs them beside this one.

use crate::*;
use kafka_protocol::messages::FindCoordinatorRequest;
use minikafka_client::api::DescribeSettingsRequest;
use minikafka_tests::connection::Connection;
use minikafka_types::format::{FormatLevel, RELEASE};
use serde_json::json;

fn assert_whole(cluster: &Cluster) {
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    let kept: String = codecs.iter().flat_map(|codec| (1..=100).map(move |line| format!("{codec} {line}\n"))).collect();
    assert_eq!(cluster.text("consume kept -e"), kept);
    let keyed = cluster.json("consume keyed -e");
    assert_eq!([&keyed["key"], &keyed["headers"]], [&json!("ann"), &json!([{"key": "size", "value": "large"}])]);
    assert_eq!(cluster.json("topic describe keyed")["configs"]["max.message.bytes"], "2000220");
    assert_eq!(cluster.json("group describe readers")["offsets"][0]["committed"], 42);
    assert!(cluster.text("user list").contains("ann") && !cluster.text("topic list").contains("gone"));
}

fn assert_transactions_are_off(cluster: &Cluster) {
    let advice = "run `minikafka cluster upgrade --execute`";
    cluster.refuses("produce kept --atomic", b"one\n", advice);
    let find = FindCoordinatorRequest::default().with_key("a".into()).with_key_type(1);
    assert!(Connection::to(&cluster.address(1)).call(2, &find).error_message.unwrap().contains(advice));
    assert!(cluster.log(1).contains("a client was refused: transactions need format level 3"));
}

/// Not started yet.
fn with_directory_of(level: u32) -> Cluster {
    let mut cluster = Cluster::new(Shape::Single);
    let mut unpack = std::process::Command::new("tar");
    unpack
        .arg("-xzf")
        .arg(project_path(&format!("tests/fixtures/level-{level}.tar.gz")))
        .current_dir(cluster.dir.path());
    succeeded(run(&mut unpack, b""));
    // What is in it grows older every day.
    cluster.settings.push("offsets.retention.minutes=100000000".into());
    cluster.settings.push("transactional.id.expiration.ms=6000000000000".into());
    cluster
}

#[tokio::test]
async fn c9_a_directory_of_level_5_opens_whole_and_its_mirror_s_password_is_sealed() {
    let mut cluster = with_directory_of(5);
    cluster.settings.push("cluster.secret=sixteen-characters".into());
    cluster.start_all().await;
    assert_eq!(cluster.text("consume kept -e").lines().count(), 20);
    assert!(cluster.text("txn describe billing").contains("CompleteCommit"));
    let request = DescribeSettingsRequest { topic: "kept".into(), ..Default::default() };
    let settings = cluster.client().await.call(request).await.unwrap().settings;
    assert!(settings.iter().any(|setting| setting.name == "flush.messages" && setting.value == "1"));
    assert_eq!(cluster.text("consume kept -g readers -n 1"), "5\n");
    assert!(crate::mirrors::is_on_disk(&cluster, "old-password"));

    cluster.text("cluster upgrade --execute");
    assert_eq!(cluster.text("consume kept -g workers --share -n 1"), "7\n");
    eventually("the password is sealed", || !crate::mirrors::is_on_disk(&cluster, "old-password")).await;
    assert_eq!(cluster.json("mirror list")[0]["name"], "old");
}

#[tokio::test]
async fn c9_a_directory_of_level_1_opens_whole_before_and_after_the_level_is_raised() {
    let mut cluster = with_directory_of(1);
    let stored_version = |cluster: &Cluster| {
        let meta = std::fs::read_to_string(cluster.data(1).join("meta.properties")).unwrap();
        meta.lines().find_map(|line| line.strip_prefix("version=")).unwrap().parse::<u32>().unwrap()
    };

    let status = cluster.start_all().await;
    assert!(status.warnings.iter().any(|warning| warning.advice.contains("cluster upgrade --execute")));
    assert_whole(&cluster);
    assert_transactions_are_off(&cluster);
    cluster.refuses(&format!("mirror create old --from {}", cluster.address(2)), b"", "mirrors need format level 5");
    cluster.terminate(1).await;
    assert_eq!(stored_version(&cluster), 1);

    cluster.start_all().await;
    assert_eq!(cluster.json("cluster upgrade --execute")["format_level"], FormatLevel::NEWEST.number());
    cluster.terminate(1).await;
    assert_eq!(stored_version(&cluster), FormatLevel::NEWEST.number());
    cluster.start_all().await;
    assert_whole(&cluster);
    cluster.cli("produce kept --atomic", b"one\n");
}

#[tokio::test]
async fn c9_a_new_cluster_is_at_the_newest_level_and_shows_its_versions() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    let status = cluster.json("cluster status");
    assert_eq!(status["format_level"], FormatLevel::NEWEST.number());
    assert_eq!(status["nodes"][0]["release"], RELEASE);
    assert!(cluster.log(1).lines().next().unwrap().contains(RELEASE));
}
