//! What Kafka's clients count on, where Kafka itself cannot be asked the same.

use crate::*;
use kafka_protocol::messages::*;
use minikafka_record::batch;
use minikafka_tests::connection::Connection;
use minikafka_tests::oracle::logs::fetch;
use minikafka_tests::oracle::make::{name, sequenced};
use minikafka_tests::oracle::script::{Topic, produce};

fn topic() -> Topic {
    Topic { name: name("t"), ..Topic::unknown() }
}

#[tokio::test]
async fn a_node_without_a_quorum_does_not_say_that_there_are_no_topics() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t");
    for id in 1..=3 {
        cluster.kill(id);
    }
    cluster.start_node(1);
    eventually("listening", || cluster.http(1, "/healthz").contains(" 200 ")).await;
    let mut kafka = Connection::to(&cluster.address(1));
    for version in [12, 18] {
        assert_eq!(kafka.call(version, &fetch(&topic(), 0, 0)).responses[0].partitions[0].error_code, 6);
    }
    kafka.send(12, &MetadataRequest::default().with_topics(None));
    assert!(kafka.is_closed());
}

#[tokio::test]
async fn r10_a_producer_goes_on_in_a_new_topic_but_never_past_its_own_first_batch() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    let mut kafka = Connection::to(&cluster.address(1));
    let mut write = |id, sequence| {
        kafka.call(9, &produce(&topic(), 0, sequenced(id, 0, sequence))).responses[0].partition_responses[0].error_code
    };
    assert_eq!([write(1, 40), write(2, 0)], [3, 3]);
    cluster.text("topic create t");
    assert_eq!([write(1, 40), write(2, 2), write(2, 0), write(2, 2)], [0, 45, 0, 0]);
}

#[tokio::test]
async fn g4_a_fetch_in_a_compacted_gap_gets_a_record() {
    let cluster = Cluster::start(Shape::Single, &["log.retention.check.interval.ms=10"]).await;
    cluster.text("topic create t -c cleanup.policy=compact -c segment.bytes=1024 -c min.cleanable.dirty.ratio=0");
    for key in ["same", "same", "same", "last"] {
        cluster.cli(&format!("produce t --key {key}"), &[b'x'; 900]);
    }
    eventually("compacted", || cluster.text("consume t -e").lines().count() == 2).await;
    let answer = Connection::to(&cluster.address(1)).call(4, &fetch(&topic(), 0, 0).with_max_bytes(1));
    let batches = answer.responses[0].partitions[0].records.as_ref().unwrap();
    assert_eq!(Vec::from_iter(batch::headers(batches).map(|batch| (batch.base_offset.0, batch.count))), [(2, 1)]);
}

#[tokio::test]
async fn topics_outlast_a_deletion_that_is_turned_off() {
    let cluster = Cluster::start(Shape::Single, &["delete.topic.enable=false"]).await;
    cluster.text("topic create t");
    let request = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
    assert_eq!(Connection::to(&cluster.address(1)).call(5, &request).responses[0].error_code, 73);
    assert!(cluster.text("topic list").contains('t'));
}

#[tokio::test]
async fn a_time_in_seconds_and_a_byte_order_mark_get_a_warning() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    let warning =
        |arguments, input: &[u8]| String::from_utf8(run(&mut cluster.command(arguments), input).stderr).unwrap();
    assert!(warning("produce t", "\u{feff}one\n".as_bytes()).contains("byte order mark"));
    assert!(warning("consume t -e -o @1769851800", b"").contains("write 1769851800000"));
    assert_eq!(cluster.text("consume t -e"), "\u{feff}one\n");
}
