//! Fetch, ListOffsets and OffsetForLeaderEpoch.

use super::{Exchange, wire::*};
use bytes::Bytes;
use kafka_protocol::messages::list_offsets_response::*;
use kafka_protocol::messages::offset_for_leader_epoch_response::{self as epochs, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{fetch_response::*, *};
use minikafka_node::{Naming, PartitionRef, SessionAnswer, SessionRequest, Terms, TopicRef, Wanted};
use minikafka_record::batch::{self, Header};
use minikafka_types::api::{self, FoundOffset, Isolation, OffsetQuery, PartitionBatches, Seek};
use minikafka_types::{Code, Error, Result, ensure, error};
use std::collections::BTreeSet;
use std::sync::LazyLock;
use uuid::Uuid;

fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

fn translate(version: i16, request: FetchRequest) -> SessionRequest {
    let naming = if version >= 13 { Naming::ById } else { Naming::ByName };
    let named = |name: &TopicName, id: Uuid| match naming {
        Naming::ByName => TopicRef::Name(name.as_str().into()),
        Naming::ById => TopicRef::Id(id.as_u128()),
    };
    let wanted = request.topics.iter().flat_map(|asked| {
        let topic = named(&asked.topic, asked.topic_id);
        asked.partitions.iter().map(move |at| Wanted {
            partition_ref: PartitionRef { topic: topic.clone(), partition: at.partition },
            offset: at.fetch_offset,
            leader_epoch: Some(at.current_leader_epoch),
            max_bytes: at.partition_max_bytes.max(1) as u32,
        })
    });
    let forgotten = request.forgotten_topics_data.iter().flat_map(|asked| {
        let topic = named(&asked.topic, asked.topic_id);
        asked.partitions.iter().map(move |&partition| PartitionRef { topic: topic.clone(), partition })
    });
    let terms = Terms {
        max_wait_ms: if request.min_bytes > 0 { request.max_wait_ms.max(0) as u32 } else { 0 },
        min_bytes: request.min_bytes as u32,
        max_bytes: request.max_bytes.max(1) as u32,
        isolation: isolation(request.isolation_level),
        as_stored: true,
    };
    SessionRequest {
        id: request.session_id,
        epoch: request.session_epoch,
        naming,
        wanted: wanted.collect(),
        forgotten: forgotten.collect(),
        terms,
        rack: request.rack_id.to_string(),
    }
}

/// Leaves out the batches that compaction has emptied, but for a last one, which moves the reader on.
///
/// kafka-go panics on several in a row.
fn without_empty_batches(batches: Bytes) -> Bytes {
    let is_idle = |header: &Header, position: usize| header.count == 0 && position + header.bytes < batches.len();
    let placed = || {
        batch::headers(&batches).scan(0, |next, header| Some((std::mem::replace(next, *next + header.bytes), header)))
    };
    if !placed().any(|(position, header)| is_idle(&header, position)) {
        return batches;
    }
    let kept = placed().filter(|(position, header)| !is_idle(header, *position));
    Vec::from_iter(kept.map(|(position, header)| &batches[position..][..header.bytes])).concat().into()
}

fn partition_data(
    exchange: &Exchange,
    partition_ref: &PartitionRef,
    part: PartitionBatches,
    isolation: Isolation,
) -> PartitionData {
    let outcome = Error::check(part.error.clone());
    let nothing =
        || PartitionBatches { high_watermark: -1, last_stable_offset: -1, start_offset: -1, ..Default::default() };
    let part = if outcome.is_ok() { part } else { nothing() };
    let aborted = part.aborted.iter().map(|aborted| {
        build!(AbortedTransaction { producer_id: aborted.producer_id.into(), first_offset: aborted.first_offset })
    });
    let mut data = build!(PartitionData {
        partition_index: partition_ref.partition,
        error_code: exchange.code(&outcome),
        high_watermark: part.high_watermark,
        last_stable_offset: part.last_stable_offset,
        log_start_offset: part.start_offset,
        aborted_transactions: (isolation == Isolation::Committed).then(|| aborted.collect()),
        preferred_read_replica: part.preferred_replica.unwrap_or(-1).into(),
        records: Some(without_empty_batches(part.batches)),
    });
    let hint = |error| {
        exchange.leader_hint(&error, &exchange.node.fetch.name_of(&partition_ref.topic).ok()?, partition_ref.partition)
    };
    if let Some((leader, epoch)) = outcome.err().filter(|_| exchange.version >= 16).and_then(hint) {
        data.current_leader = build!(LeaderIdAndEpoch { leader_id: leader, leader_epoch: epoch });
    }
    data
}

pub async fn fetch(exchange: Exchange, request: FetchRequest) -> FetchResponse {
    let request = translate(exchange.version, request);
    let isolation = request.terms.isolation;
    let answer = exchange.node.fetch.fetch_in_session(&exchange.caller, request).await;
    let mut response = build!(FetchResponse { error_code: exchange.code(&answer) });
    let Ok(SessionAnswer { id, partitions }) = answer else { return response };
    response.session_id = id;
    let mut hinted = BTreeSet::<BrokerId>::new();
    let partitions = partitions.into_iter().map(|(partition_ref, part)| {
        let data = partition_data(&exchange, &partition_ref, part, isolation);
        hinted.extend(Some(data.current_leader.leader_id).filter(|leader| leader.0 >= 0));
        (partition_ref.topic, data)
    });
    for (topic, partitions) in by_topic(partitions) {
        response.responses.push(match topic {
            TopicRef::Name(topic) => build!(FetchableTopicResponse { topic: name(&*topic), partitions: partitions }),
            TopicRef::Id(id) => {
                build!(FetchableTopicResponse { topic_id: Uuid::from_u128(id), partitions: partitions })
            }
        });
    }
    if !hinted.is_empty() {
        response.node_endpoints = hinted_endpoints!(NodeEndpoint, exchange, hinted);
    }
    response
}

/// The encoder would copy every record. So it is given a random marker for each large run, which is then swapped back.
pub fn frame_without_copying(correlation: i32, version: i16, mut response: FetchResponse) -> Result<Vec<Bytes>> {
    const WORTH_IT: usize = 32 << 10;
    static MARKER: LazyLock<[u8; 16]> = LazyLock::new(minikafka_types::scram::secure_random);
    let all =
        response.responses.iter_mut().flat_map(|topic| &mut topic.partitions).filter_map(|data| data.records.as_mut());
    let large: Vec<Bytes> = all
        .filter(|run| run.len() >= WORTH_IT)
        .map(|run| std::mem::replace(run, Bytes::from_static(&*MARKER)))
        .collect();
    let mut parts = frame(correlation, version, &response)?;
    if large.is_empty() {
        return Ok(parts);
    }
    let mut rest = parts.remove(0).slice(4..);
    for run in large {
        let at = rest
            .windows(MARKER.len())
            .position(|window| window == *MARKER)
            .ok_or_else(|| error!(Unknown, "a marker went missing"))?;
        let mut length = Vec::new();
        if version >= 12 {
            prost::encoding::encode_varint(run.len() as u64 + 1, &mut length)
        } else {
            length.extend((run.len() as u32).to_be_bytes())
        }
        parts.extend([rest.slice(..at - if version >= 12 { 1 } else { 4 }), length.into(), run]);
        rest = rest.slice(at + MARKER.len()..);
    }
    parts.push(rest);
    parts.insert(0, (parts.iter().map(Bytes::len).sum::<usize>() as u32).to_be_bytes().to_vec().into());
    Ok(parts)
}

#[test]
fn a_spliced_frame_is_the_same_as_a_copied_one() {
    let data = |size| build!(PartitionData { records: Some(vec![7; size].into()) });
    let response = build!(FetchResponse {
        responses: vec![build!(FetchableTopicResponse { partitions: [40_000, 3, 0, 2_200_000].map(data).into() })]
    });
    for version in 4..=18 {
        assert!(
            frame_without_copying(1, version, response.clone()).unwrap().concat()
                == frame(1, version, &response).unwrap().concat()
        );
    }
}

pub struct Lookup {
    pub error_code: i16,
    /// All -1 after an error.
    pub found: FoundOffset,
}

pub async fn find(
    exchange: &Exchange,
    topic: &str,
    partition: i32,
    current_epoch: i32,
    (seek, timestamp): (Seek, i64),
    isolation: Isolation,
) -> Lookup {
    let query = OffsetQuery {
        topic: topic.into(),
        partition,
        seek: seek.into(),
        timestamp,
        leader_epoch: Some(current_epoch),
        isolation: isolation.into(),
    };
    let answer = exchange.call(api::ListOffsetsRequest { queries: vec![query], direct: true }).await;
    let found = answer.and_then(|mut answer| answer.offsets.pop().ok_or_else(|| error!(Unknown, "no answer")));
    let found = found.and_then(|found| Error::check(found.error.clone()).map(|()| found));
    Lookup::of(exchange, found)
}

impl Lookup {
    fn of(exchange: &Exchange, found: Result<FoundOffset>) -> Self {
        let nothing = FoundOffset { error: None, offset: -1, timestamp: -1, leader_epoch: -1 };
        Self { error_code: exchange.code(&found), found: found.unwrap_or(nothing) }
    }
}

/// A timestamp below zero asks for something else, from some version on.
fn seek(timestamp: i64, version: i16) -> Result<(Seek, i64)> {
    let (seek, since) = match timestamp {
        0.. => ((Seek::Time, timestamp), 0),
        -1 => ((Seek::End, 0), 0),
        -2 => ((Seek::Start, 0), 0),
        -3 => ((Seek::MaxTime, 0), 7),
        -4 => ((Seek::LocalStart, 0), 8),
        -5 => ((Seek::LastUploaded, 0), 9),
        _ => ((Seek::Time, 0), i16::MAX),
    };
    ensure!(version >= since, UnsupportedVersion, "version {version} has no timestamp {timestamp}");
    Ok(seek)
}

pub async fn list_offsets(exchange: Exchange, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut response = ListOffsetsResponse::default();
    let asked = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|at| (topic.name.clone(), at.partition_index)));
    let repeated = Repeated::among(asked);
    let isolation = isolation(request.isolation_level);
    for mut topic in request.topics {
        let mut partitions = Vec::new();
        distinct(&mut topic.partitions, |at| at.partition_index);
        for at in topic.partitions {
            let seek = repeated
                .check(&(topic.name.clone(), at.partition_index))
                .and_then(|()| seek(at.timestamp, exchange.version));
            let Lookup { error_code: error, found } = match seek {
                Ok(seek) => {
                    find(&exchange, &topic.name, at.partition_index, at.current_leader_epoch, seek, isolation).await
                }
                Err(refusal) => Lookup::of(&exchange, Err(refusal)),
            };
            let too_new = error == Code::OffsetNotAvailable as i16 && exchange.version < 5;
            partitions.push(build!(ListOffsetsPartitionResponse {
                partition_index: at.partition_index,
                error_code: if too_new { Code::LeaderNotAvailable as i16 } else { error },
                timestamp: found.timestamp,
                offset: found.offset,
                leader_epoch: if exchange.version >= 4 { found.leader_epoch } else { -1 },
            }));
        }
        response.topics.push(build!(ListOffsetsTopicResponse { name: topic.name, partitions: partitions }));
    }
    response
}

pub async fn offset_for_leader_epoch(
    exchange: Exchange,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for at in topic.partitions {
            let Lookup { error_code: error, found: end } = find(
                &exchange,
                &topic.topic,
                at.partition,
                at.current_leader_epoch,
                (Seek::EpochEnd, at.leader_epoch.into()),
                Isolation::Uncommitted,
            )
            .await;
            partitions.push(build!(epochs::EpochEndOffset {
                error_code: error,
                partition: at.partition,
                leader_epoch: end.leader_epoch,
                end_offset: end.offset
            }));
        }
        response.topics.push(build!(OffsetForLeaderTopicResult { topic: topic.topic, partitions: partitions }));
    }
    response
}
