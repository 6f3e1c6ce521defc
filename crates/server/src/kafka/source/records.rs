//! Asking a source for offsets and records.

use super::connection::{Connection, check};
use super::in_order;
use crate::kafka::wire::{build, by_topic, name};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest, TopicName};
use minikafka_mirror::{Bounds, FetchLimits, Fetched, SourceFetch, SourcePartition};
use minikafka_types::api::{AbortedTransaction, Isolation};
use minikafka_types::{Offset, Result, ensure};
use uuid::Uuid;

const CONSUMER: BrokerId = BrokerId(-1);
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;
/// The first that names topics by id, and so cannot take a new topic for the old one. Kafka has it from 3.1.
const FETCH_BY_ID: i16 = 13;

fn plausible(offset: i64) -> Result<Offset> {
    ensure!(Offset(offset).is_plausible(), OffsetNotAvailable, "the source gives {offset} as an offset");
    Ok(Offset(offset))
}

async fn offsets(
    connection: &mut Connection,
    partitions: &[SourcePartition],
    timestamp: i64,
    isolation_level: i8,
) -> Result<Vec<Result<Offset>>> {
    let query = |one: &SourcePartition| {
        build!(ListOffsetsPartition {
            partition_index: one.index,
            current_leader_epoch: one.leader_epoch,
            timestamp: timestamp
        })
    };
    let topics = by_topic(partitions.iter().map(|one| (&one.topic, query(one))));
    let topics =
        topics.map(|(topic, partitions)| build!(ListOffsetsTopic { name: name(topic), partitions: partitions }));
    let request =
        build!(ListOffsetsRequest { replica_id: CONSUMER, isolation_level: isolation_level, topics: topics.collect() });
    let answer = connection.ask(&request, 2..=6).await?;
    let found = answer.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|one| {
            (
                (topic.name.as_str(), one.partition_index),
                check(one.error_code, None).and_then(|()| plausible(one.offset)),
            )
        })
    });
    Ok(in_order(partitions.iter().map(|one| (one.topic.as_str(), one.index)), found))
}

/// Each of the three only rises, so in this order none passes the next.
pub async fn bounds(connection: &mut Connection, partitions: &[SourcePartition]) -> Result<Vec<Result<Bounds>>> {
    let starts = offsets(connection, partitions, EARLIEST, READ_UNCOMMITTED).await?;
    let stable = offsets(connection, partitions, LATEST, READ_COMMITTED).await?;
    let ends = offsets(connection, partitions, LATEST, READ_UNCOMMITTED).await?;
    let all = starts.into_iter().zip(stable).zip(ends);
    Ok(all
        .map(|((start, stable), end)| Ok(Bounds { start: start?, last_stable_offset: stable?, high_watermark: end? }))
        .collect())
}

fn fetched(data: &PartitionData) -> Result<Fetched> {
    check(data.error_code, None)?;
    let bounds = Bounds {
        start: plausible(data.log_start_offset)?,
        last_stable_offset: Offset(data.last_stable_offset),
        high_watermark: plausible(data.high_watermark)?,
    };
    let aborted = data.aborted_transactions.iter().flatten();
    let aborted =
        aborted.map(|one| AbortedTransaction { producer_id: one.producer_id.0, first_offset: one.first_offset });
    Ok(Fetched { bounds, batches: data.records.clone().unwrap_or_default(), aborted: aborted.collect() })
}

pub async fn fetch(
    connection: &mut Connection,
    wanted: &[SourceFetch],
    limits: FetchLimits,
) -> Result<Vec<Result<Fetched>>> {
    let id_of = |one: &SourceFetch| Uuid::from_slice(&one.partition.topic_id).ok();
    let is_by_id = connection.offers::<FetchRequest>(FETCH_BY_ID) && wanted.iter().all(|one| id_of(one).is_some());
    // An answer has one of the two, and the other is blank.
    let topic_of = |one: &SourceFetch| match id_of(one).filter(|_| is_by_id) {
        Some(id) => (id, TopicName::default()),
        None => (Uuid::nil(), name(&one.partition.topic)),
    };
    let position = |one: &SourceFetch| {
        build!(FetchPartition {
            partition: one.partition.index,
            current_leader_epoch: one.partition.leader_epoch,
            fetch_offset: one.offset.0,
            partition_max_bytes: limits.partition_bytes as i32,
        })
    };
    let topics = by_topic(wanted.iter().map(|one| (topic_of(one), position(one))));
    let request = build!(FetchRequest {
        replica_id: CONSUMER,
        max_wait_ms: limits.wait_ms as i32,
        min_bytes: 1,
        max_bytes: limits.bytes as i32,
        isolation_level: if limits.isolation == Isolation::Committed { READ_COMMITTED } else { READ_UNCOMMITTED },
        topics: topics
            .map(|((id, name), partitions)| build!(FetchTopic { topic: name, topic_id: id, partitions: partitions }))
            .collect(),
    });
    let answer = connection.ask(&request, 5..=if is_by_id { FETCH_BY_ID } else { FETCH_BY_ID - 1 }).await?;
    check(answer.error_code, None)?;
    if answer.responses.is_empty() && answer.throttle_time_ms > 0 {
        // Kafka answers a reader that is over its quota with nothing at all.
        minikafka_runtime::sleep_ms(answer.throttle_time_ms.min(30_000) as u64).await;
        return Ok(Vec::new());
    }
    let found = answer.responses.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|data| (((topic.topic_id, topic.topic.clone()), data.partition_index), fetched(data)))
    });
    Ok(in_order(wanted.iter().map(|one| (topic_of(one), one.partition.index)), found))
}
