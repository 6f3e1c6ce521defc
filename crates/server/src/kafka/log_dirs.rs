//! DescribeLogDirs and AlterReplicaLogDirs.

use super::{Exchange, wire::*};
use kafka_protocol::messages::{alter_replica_log_dirs_response::*, describe_log_dirs_response::*, *};
use minikafka_types::Code;
use minikafka_types::api::{self, DiskState};

/// A replica, or the copy that is to take its place.
struct Entry {
    disk: u32,
    topic: String,
    partition: DescribeLogDirsPartition,
}

fn entries(log: api::ReplicaInfo) -> impl Iterator<Item = Entry> {
    let present = build!(DescribeLogDirsPartition { partition_index: log.partition, partition_size: log.bytes as i64 });
    let future = log.copy.map(|copy| Entry {
        disk: copy.disk,
        topic: log.topic.clone(),
        partition: build!(DescribeLogDirsPartition {
            partition_index: log.partition,
            partition_size: copy.bytes as i64,
            offset_lag: (log.end_offset - copy.end_offset).max(0),
            is_future_key: true,
        }),
    });
    [Entry { disk: log.disk, topic: log.topic, partition: present }].into_iter().chain(future)
}

pub async fn describe(exchange: Exchange, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let answer =
        exchange.call(api::DescribeReplicasRequest { broker: exchange.node.config().id.0, ..Default::default() }).await;
    let Ok(answer) = answer else { return build!(DescribeLogDirsResponse { error_code: exchange.code(&answer) }) };
    let asked = |log: &api::ReplicaInfo| {
        request.topics.as_ref().is_none_or(|topics| {
            topics.iter().any(|topic| topic.topic.as_str() == log.topic && topic.partitions.contains(&log.partition))
        })
    };
    let mut all = Vec::from_iter(answer.replicas.into_iter().filter(asked).flat_map(entries));
    let results = answer.disks.into_iter().zip(0..).map(|(disk, number)| {
        let on_it = all.extract_if(.., |entry| entry.disk == number).map(|entry| (entry.topic, entry.partition));
        let topics = by_topic(on_it)
            .map(|(topic, partitions)| build!(DescribeLogDirsTopic { name: name(topic), partitions: partitions }));
        build!(DescribeLogDirsResult {
            error_code: if disk.state() == DiskState::Failed { Code::Storage as i16 } else { 0 },
            topics: topics.collect(),
            total_bytes: disk.total_bytes.map_or(-1, |bytes| bytes as i64),
            usable_bytes: disk.free_bytes.map_or(-1, |bytes| bytes as i64),
            log_dir: text(disk.path),
        })
    });
    build!(DescribeLogDirsResponse { results: results.collect() })
}

pub async fn alter(exchange: Exchange, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    let broker = exchange.node.config().id.0;
    let mut outcomes = Vec::new();
    for dir in request.dirs {
        for topic in dir.topics {
            for partition in topic.partitions {
                let (name, path) = (topic.name.to_string(), dir.path.to_string());
                let moved = exchange.call(api::MoveReplicaRequest { broker, topic: name, partition, path }).await;
                let error_code = exchange.code(&moved);
                let outcome =
                    build!(AlterReplicaLogDirPartitionResult { partition_index: partition, error_code: error_code });
                outcomes.push((topic.name.clone(), outcome));
            }
        }
    }
    let results = by_topic(outcomes)
        .map(|(topic, partitions)| build!(AlterReplicaLogDirTopicResult { topic_name: topic, partitions: partitions }));
    build!(AlterReplicaLogDirsResponse { results: results.collect() })
}
