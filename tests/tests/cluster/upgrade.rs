//! What earlier releases stored, as `lab fixture` had them store it. `make upgrade` runs the last one beside this one.

use crate::*;
use kafka_protocol::messages::{GroupId, StreamsGroupDescribeRequest, streams_group_describe_response::TaskIds};
use minikafka_client::api::DescribeSettingsRequest;
use minikafka_tests::connection::Connection;
use minikafka_types::format::{FormatLevel, RELEASE};
use serde_json::json;

fn assert_logs_are_whole(cluster: &Cluster) {
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    let kept: String = codecs.iter().flat_map(|codec| (1..=100).map(move |line| format!("{codec} {line}\n"))).collect();
    assert_eq!(cluster.text("consume kept -e"), kept);
    let keyed = cluster.json("consume keyed -e");
    assert_eq!([&keyed["key"], &keyed["headers"]], [&json!("ann"), &json!([{"key": "size", "value": "large"}])]);
    assert_eq!(cluster.json("topic describe keyed")["configs"]["max.message.bytes"], "2000220");
    assert_eq!(cluster.json("group describe readers")["offsets"][0]["committed"], 42);
    assert!(cluster.text("user list").contains("ann") && !cluster.text("topic list").contains("gone"));
}

fn assert_tasks_are_whole(cluster: &Cluster) {
    let request = StreamsGroupDescribeRequest::default().with_group_ids(vec![GroupId("counter".into())]);
    let members = Connection::to(&cluster.address(1)).call(0, &request).groups.remove(0).members;
    let named = |tasks: &[TaskIds]| {
        Vec::from_iter(tasks.iter().map(|ids| format!("{}{:?}", ids.subtopology_id, ids.partitions))).join(" ")
    };
    let tasks = members.iter().map(|member| &member.assignment);
    let tasks = Vec::from_iter(tasks.map(|tasks| [named(&tasks.active_tasks), named(&tasks.standby_tasks)]));
    assert_eq!(tasks, [["0[0] 1[0]", "1[1]"], ["1[1]", "1[0]"]]);
}

fn assert_whole(cluster: &Cluster, level: u32) {
    assert_logs_are_whole(cluster);
    if level >= 3 {
        assert_eq!(cluster.text("consume bills -e").lines().count(), 20);
        assert!(cluster.text("txn describe billing").contains("CompleteCommit"));
    }
    if level >= 4 {
        assert_eq!(cluster.json("group describe workers")["offsets"][0]["committed"], 6);
        assert!(cluster.text("quota list").contains("ann"));
        assert_tasks_are_whole(cluster);
    }
}

fn stored_version(cluster: &Cluster) -> u32 {
    let meta = std::fs::read_to_string(cluster.data(1).join("meta.properties")).unwrap();
    meta.lines().find_map(|line| line.strip_prefix("version=")).unwrap().parse().unwrap()
}

/// Not started yet.
fn with_directory_of(level: u32) -> Cluster {
    let mut cluster = Cluster::new(Shape::Single);
    cluster.unpack_fixture(level);
    // What is in it grows older every day.
    cluster.settings.push("offsets.retention.minutes=100000000".into());
    cluster.settings.push("transactional.id.expiration.ms=6000000000000".into());
    assert_eq!(stored_version(&cluster), level);
    cluster
}

#[tokio::test]
async fn c9_a_directory_from_before_the_last_release_opens_whole_and_is_raised() {
    for level in 1..FormatLevel::OLDEST_RUNNING.number() {
        let mut cluster = with_directory_of(level);
        for _ in 0..2 {
            assert_eq!(cluster.start_all().await.format_level, FormatLevel::NEWEST.number());
            assert_whole(&cluster, level);
            cluster.terminate(1).await;
            assert_eq!(stored_version(&cluster), FormatLevel::NEWEST.number());
        }
    }
}

#[tokio::test]
async fn c9_a_topic_that_had_the_name_first_keeps_it_and_transactions_wait_for_it() {
    let mut cluster = with_directory_of(2);
    cluster.start_all().await;
    cluster.cli("produce __transaction_state", b"still mine\n");
    assert_eq!(cluster.text("consume __transaction_state -e"), "mine\nstill mine\n");
    cluster.refuses("produce kept --atomic", b"one\n", "copy its records, and delete it");
    cluster.text("topic delete __transaction_state");
    cluster.cli("produce kept --atomic", b"one\n");
}

#[tokio::test]
async fn c9_a_directory_of_level_5_opens_whole_and_its_mirror_s_password_is_sealed() {
    let mut cluster = with_directory_of(5);
    cluster.settings.push("cluster.secret=sixteen-characters".into());
    let status = cluster.start_all().await;
    assert!(status.warnings.iter().any(|warning| warning.advice.contains("cluster upgrade --execute")));
    assert_whole(&cluster, 5);
    let request = DescribeSettingsRequest { topic: "kept".into(), ..Default::default() };
    let settings = cluster.client().await.call(request).await.unwrap().settings;
    assert!(settings.iter().any(|setting| setting.name == "flush.messages" && setting.value == "1"));
    cluster.terminate(1).await;
    assert_eq!(stored_version(&cluster), 5);
    assert!(crate::mirrors::is_on_disk(&cluster, "old-password"));

    cluster.start_all().await;
    cluster.text("cluster upgrade --execute");
    eventually("the password is sealed", || !crate::mirrors::is_on_disk(&cluster, "old-password")).await;
    cluster.terminate(1).await;
    cluster.start_all().await;
    assert_whole(&cluster, 5);
    assert_eq!(cluster.text("consume bills -g workers --share -n 1"), "7\n");
    assert_eq!(cluster.json("mirror list")[0]["name"], "old");
}

#[tokio::test]
async fn c9_a_new_cluster_is_at_the_newest_level_and_shows_its_versions() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    let status = cluster.json("cluster status");
    assert_eq!(status["format_level"], FormatLevel::NEWEST.number());
    assert_eq!(status["nodes"][0]["release"], RELEASE);
    assert!(cluster.log(1).lines().next().unwrap().contains(RELEASE));
}
