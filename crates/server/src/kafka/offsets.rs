//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use super::{Exchange, transactions::identity, wire::*};
use kafka_protocol::messages::txn_offset_commit_response::*;
use kafka_protocol::messages::{offset_commit_response::*, offset_delete_response::*, offset_fetch_response::*, *};
use minikafka_node::weight::ITEM_BYTES;
use minikafka_types::api::{self, GroupOffset, OffsetOutcomes, TopicPartition};
use minikafka_types::{Code, Error, Result};
use std::collections::{BTreeMap, BTreeSet};

pub fn results(answer: OffsetOutcomes) -> Vec<Result<()>> {
    answer.outcomes.into_iter().map(|outcome| Error::check(outcome.error)).collect()
}

/// Both commits have these fields, in types of their own.
macro_rules! given_offsets {
    ($request:expr) => {{
        let given = $request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|at| (&topic.name, at)));
        let offsets = given.map(|(topic, at)| GroupOffset {
            topic: topic.to_string(),
            partition: at.partition_index,
            offset: at.committed_offset,
            leader_epoch: Some(at.committed_leader_epoch).filter(|epoch| *epoch >= 0),
            metadata: owned(&at.committed_metadata).unwrap_or_default(),
            ..Default::default()
        });
        api::CommitOffsetsRequest {
            group: $request.group_id.to_string(),
            member_id: $request.member_id.to_string(),
            member_epoch: $request.generation_id_or_member_epoch,
            instance_id: owned(&$request.group_instance_id),
            offsets: offsets.collect(),
            all_or_none: false,
        }
    }};
}

/// Likewise for their answers.
macro_rules! outcomes_by_topic {
    ($exchange:expr, $request:expr, $answer:expr, $topic:ident, $partition:ident) => {{
        let count = $request.topics.iter().map(|topic| topic.partitions.len()).sum();
        let mut outcomes = each($answer.map(results), count);
        Vec::from_iter($request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(at, outcome)| {
                build!($partition { partition_index: at.partition_index, error_code: $exchange.code(&outcome) })
            });
            build!($topic { partitions: partitions.collect(), name: topic.name })
        }))
    }};
}

pub async fn commit(exchange: Exchange, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let answer = exchange.call(given_offsets!(request)).await;
    let topics =
        outcomes_by_topic!(exchange, request, answer, OffsetCommitResponseTopic, OffsetCommitResponsePartition);
    build!(OffsetCommitResponse { topics: topics })
}

pub async fn commit_in_transaction(exchange: Exchange, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let commit = api::CommitOffsetsInTransactionRequest {
        producer: Some(identity(&request.transactional_id, request.producer_id, request.producer_epoch)),
        offsets: Some(given_offsets!(request)),
    };
    let answer = exchange
        .node
        .transactions
        .commit_in_transaction(&exchange.caller, commit, exchange.transaction_protocol())
        .await;
    let topics =
        outcomes_by_topic!(exchange, request, answer, TxnOffsetCommitResponseTopic, TxnOffsetCommitResponsePartition);
    build!(TxnOffsetCommitResponse { topics: topics })
}

type Asked = Option<Vec<(TopicName, Vec<i32>)>>;

struct Committed {
    error_code: i16,
    by_topic: Vec<(String, Vec<GroupOffset>)>,
    /// By topic: the partitions for which an open transaction has an offset.
    unstable: BTreeMap<String, BTreeSet<i32>>,
}

/// The offsets that were asked for, or else all. One that is missing is -1.
async fn look_up(exchange: &Exchange, group: &str, asked: Asked, allowed: Result<()>) -> Committed {
    let mut answer = match allowed.and_then(|()| exchange.has_room()) {
        Ok(()) => exchange.call(api::FetchOffsetsRequest { group: group.into() }).await,
        Err(refusal) => Err(refusal),
    };
    let weight = |at: &GroupOffset| ITEM_BYTES + 2 * (at.topic.len() + at.metadata.len());
    let api::FetchOffsetsResponse { mut offsets, unstable: pending } =
        answer.as_mut().map(std::mem::take).unwrap_or_default();
    let mut unstable = BTreeMap::<_, BTreeSet<_>>::new();
    for at in pending {
        unstable.entry(at.topic).or_default().insert(at.partition);
    }
    let mut error = exchange.code(&answer);
    match asked {
        None => exchange.keep(offsets.iter().map(weight).sum()),
        Some(asked) => {
            let stored: BTreeMap<_, _> = offsets.iter().map(|at| ((at.topic.as_str(), at.partition), at)).collect();
            let mut found = Vec::new();
            for (topic, partition) in asked.iter().flat_map(|(topic, all)| all.iter().map(move |one| (topic, *one))) {
                let room = exchange.has_room();
                if room.is_err() {
                    error = exchange.code(&room);
                }
                let missing = || GroupOffset { topic: topic.to_string(), partition, offset: -1, ..Default::default() };
                let at = stored.get(&(topic.as_str(), partition)).filter(|_| room.is_ok());
                exchange.keep(at.map_or(0, |at| 2 * at.metadata.len()));
                found.push(at.map_or_else(missing, |at| GroupOffset::clone(at)));
            }
            offsets = found;
        }
    }
    Committed {
        error_code: error,
        by_topic: by_topic(offsets.into_iter().map(|at| (at.topic.clone(), at))).collect(),
        unstable,
    }
}

pub async fn fetch(exchange: Exchange, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let require_stable = request.require_stable;
    // The old and the new form differ only in their types.
    macro_rules! answer {
        ($request:expr, $allowed:expr, $topic:ident, $partition:ident) => {{
            let asked = $request
                .topics
                .map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
            let Committed { error_code: error, by_topic, unstable } =
                look_up(&exchange, &$request.group_id, asked, $allowed).await;
            // From version 2 on, an error stands alone.
            let by_topic = by_topic.into_iter().filter(|_| error == 0 || exchange.version < 2);
            let partition = |mut at: GroupOffset| {
                let mut outcome = exchange.node.authorizer.require(
                    &exchange.caller,
                    api::Operation::Describe,
                    api::Resource::Topic,
                    &at.topic,
                );
                if require_stable && unstable.get(&at.topic).is_some_and(|pending| pending.contains(&at.partition)) {
                    outcome = Err(Error::new(Code::UnstableOffsetCommit, ""));
                    at = GroupOffset { partition: at.partition, offset: -1, ..Default::default() };
                }
                build!($partition {
                    partition_index: at.partition,
                    committed_offset: at.offset,
                    committed_leader_epoch: at.leader_epoch.unwrap_or(-1),
                    metadata: Some(text(at.metadata)),
                    error_code: if error == 0 { exchange.code(&outcome) } else { error },
                })
            };
            (
                error,
                by_topic
                    .map(|(topic, offsets)| {
                        build!($topic { name: name(topic), partitions: offsets.into_iter().map(partition).collect() })
                    })
                    .collect(),
            )
        }};
    }
    let mut response = OffsetFetchResponse::default();
    if exchange.version < 8 {
        let (error, topics) = answer!(request, Ok(()), OffsetFetchResponseTopic, OffsetFetchResponsePartition);
        response.error_code = if exchange.version >= 2 { error } else { 0 };
        response.topics = topics;
    }
    for group in request.groups {
        let allowed = match &group.member_id {
            Some(member) => {
                exchange.node.groups.check_member(&exchange.caller, &group.group_id, member, group.member_epoch).await
            }
            None => Ok(()),
        };
        let (error, topics) = answer!(group, allowed, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
        response.groups.push(build!(OffsetFetchResponseGroup {
            group_id: group.group_id,
            topics: topics,
            error_code: error
        }));
    }
    response
}

pub async fn delete(exchange: Exchange, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let asked = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|at| (topic.name.to_string(), at.partition_index)));
    let partitions: Vec<_> = asked.map(|(topic, partition)| TopicPartition { topic, partition, topic_id: 0 }).collect();
    let answer = exchange
        .call(api::DeleteOffsetsRequest { group: request.group_id.to_string(), partitions: partitions.clone() })
        .await;
    let error = exchange.code(&answer);
    let outcomes = partitions.into_iter().zip(results(answer.unwrap_or_default()));
    let outcomes = outcomes.map(|(at, outcome)| {
        (
            at.topic,
            build!(OffsetDeleteResponsePartition {
                partition_index: at.partition,
                error_code: exchange.code(&outcome)
            }),
        )
    });
    let topics = by_topic(outcomes)
        .map(|(topic, partitions)| build!(OffsetDeleteResponseTopic { name: name(topic), partitions: partitions }));
    build!(OffsetDeleteResponse { error_code: error, topics: topics.collect() })
}
