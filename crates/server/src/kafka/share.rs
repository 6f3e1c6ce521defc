//! ShareFetch and ShareAcknowledge.

use super::{Exchange, wire::*};
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::share_acknowledge_response::{self, ShareAcknowledgeTopicResponse};
use kafka_protocol::messages::share_fetch_response::{
    self, AcquiredRecords, NodeEndpoint, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest, ShareFetchResponse,
};
use minikafka_node::{PartitionRef, ShareAnswer, SharePartitionAnswer, SharePartitionRequest, ShareRequest, TopicRef};
use minikafka_types::api::{Acknowledgement, Verdict};
use minikafka_types::{Result, error};
use uuid::Uuid;

const GAP: i8 = 0;
const OPENING_EPOCH: i32 = 0;

fn partition_ref(topic_id: Uuid, partition: i32) -> PartitionRef {
    PartitionRef { topic: TopicRef::Id(topic_id.as_u128()), partition }
}

fn id_of(partition_ref: &PartitionRef) -> Uuid {
    if let TopicRef::Id(id) = partition_ref.topic { Uuid::from_u128(id) } else { Uuid::nil() }
}

/// A batch has one type for all its offsets, or one for each. A misshapen one becomes a range that the node refuses.
fn acknowledgements(first_offset: i64, last_offset: i64, kinds: &[i8]) -> Vec<Acknowledgement> {
    let verdict = |kind: i8| if kind == GAP { Verdict::Accept.into() } else { kind.into() };
    let runs = kinds.chunk_by(|one, next| one == next);
    match kinds[..] {
        [kind] => {
            vec![Acknowledgement { first_offset, last_offset, verdict: verdict(kind) }]
        }
        [_, ..] if last_offset.checked_sub(first_offset) == Some(kinds.len() as i64 - 1) => {
            Vec::from_iter(runs.scan(first_offset, |next, run| {
                let first_offset = std::mem::replace(next, next.saturating_add(run.len() as i64));
                Some(Acknowledgement { first_offset, last_offset: *next - 1, verdict: verdict(run[0]) })
            }))
        }
        _ => vec![Acknowledgement { first_offset: -1, ..Default::default() }],
    }
}

/// ShareFetch and ShareAcknowledge each have types of their own, with the same fields.
macro_rules! partition_requests {
    ($request:ident, wants_records: $wants_records:expr) => {{
        let each = $request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|at| (topic.topic_id, at)));
        Vec::from_iter(each.map(|(topic_id, at)| {
            let batches = at.acknowledgement_batches.iter();
            let given =
                batches.flat_map(|one| acknowledgements(one.first_offset, one.last_offset, &one.acknowledge_types));
            SharePartitionRequest {
                partition_ref: partition_ref(topic_id, at.partition_index),
                acknowledgements: given.collect(),
                release_rest: false,
                wants_records: $wants_records,
            }
        }))
    }};
}

/// Its id and epoch, if the client should look for it elsewhere.
fn current_leader(exchange: &Exchange, partition_ref: &PartitionRef, outcome: &Result<()>) -> (i32, i32) {
    let Some(error) = outcome.as_ref().err().filter(|error| error.code.is_retriable()) else { return (0, 0) };
    let topic = exchange.node.fetch.name_of(&partition_ref.topic).ok();
    let hint = topic.and_then(|topic| exchange.leader_hint(error, &topic, partition_ref.partition));
    hint.map_or((-1, -1), |(leader, epoch)| (leader.0, epoch))
}

fn fetched(exchange: &Exchange, partition_answer: SharePartitionAnswer) -> share_fetch_response::PartitionData {
    let acquired = partition_answer.deliveries.iter().map(|delivery| {
        build!(AcquiredRecords {
            first_offset: delivery.first_offset,
            last_offset: delivery.end_offset - 1,
            delivery_count: delivery.count as i16
        })
    });
    let (id, epoch) = current_leader(exchange, &partition_answer.partition_ref, &partition_answer.fetched);
    build!(share_fetch_response::PartitionData {
        partition_index: partition_answer.partition_ref.partition,
        error_code: exchange.code(&partition_answer.fetched),
        error_message: message(&partition_answer.fetched),
        acknowledge_error_code: exchange.code(&partition_answer.acknowledged),
        acknowledge_error_message: message(&partition_answer.acknowledged),
        current_leader: build!(share_fetch_response::LeaderIdAndEpoch { leader_id: id, leader_epoch: epoch }),
        acquired_records: acquired.collect(),
        records: Some(partition_answer.batches)
    })
}

pub async fn fetch(exchange: Exchange, request: ShareFetchRequest) -> ShareFetchResponse {
    let forgotten = request.forgotten_topics_data.iter();
    let forgotten = Vec::from_iter(
        forgotten.flat_map(|topic| topic.partitions.iter().map(|at| partition_ref(topic.topic_id, *at))),
    );
    let takes_nothing = request.is_renew_ack || request.max_bytes == 0 || request.max_records == 0;
    let share_request = ShareRequest {
        group: request.group_id.as_ref().map(|id| id.to_string()).unwrap_or_default(),
        member_id: owned(&request.member_id).unwrap_or_default(),
        partition_requests: partition_requests!(request, wants_records: true),
        max_records: if takes_nothing { 0 } else { request.max_records.max(0) as u32 },
        max_bytes: if takes_nothing { 0 } else { request.max_bytes.max(1) as u32 },
        max_wait_ms: request.max_wait_ms.max(0) as u32,
        ..Default::default()
    };
    let answer = exchange
        .node
        .shares
        .share_in_session(&exchange.caller, share_request, request.share_session_epoch, &forgotten)
        .await;
    let mut response =
        build!(ShareFetchResponse { error_code: exchange.code(&answer), error_message: message(&answer) });
    let ShareAnswer { lock_ms, partitions, .. } = answer.unwrap_or_default();
    response.acquisition_lock_timeout_ms = lock_ms as i32;
    let mut hinted = Vec::new();
    let partitions = partitions.into_iter().map(|partition_answer| {
        let topic_id = id_of(&partition_answer.partition_ref);
        let partition = fetched(&exchange, partition_answer);
        hinted.extend((partition.error_code != 0).then_some(BrokerId(partition.current_leader.leader_id)));
        (topic_id, partition)
    });
    response.responses.extend(by_topic(partitions).map(|(topic_id, partitions)| {
        build!(ShareFetchableTopicResponse { topic_id: topic_id, partitions: partitions })
    }));
    if !hinted.is_empty() {
        response.node_endpoints = hinted_endpoints!(NodeEndpoint, exchange, hinted);
    }
    response
}

pub async fn acknowledge(exchange: Exchange, request: ShareAcknowledgeRequest) -> ShareAcknowledgeResponse {
    let share_request = ShareRequest {
        group: request.group_id.as_ref().map(|id| id.to_string()).unwrap_or_default(),
        member_id: owned(&request.member_id).unwrap_or_default(),
        partition_requests: partition_requests!(request, wants_records: false),
        ..Default::default()
    };
    let answer = match request.share_session_epoch {
        OPENING_EPOCH => Err(error!(InvalidShareSessionEpoch, "only a fetch opens a session")),
        epoch => exchange.node.shares.share_in_session(&exchange.caller, share_request, epoch, &[]).await,
    };
    let mut response =
        build!(ShareAcknowledgeResponse { error_code: exchange.code(&answer), error_message: message(&answer) });
    let ShareAnswer { lock_ms, partitions, .. } = answer.unwrap_or_default();
    response.acquisition_lock_timeout_ms = lock_ms as i32;
    let partitions = partitions.iter().map(|SharePartitionAnswer { partition_ref, acknowledged, .. }| {
        let (id, epoch) = current_leader(&exchange, partition_ref, acknowledged);
        let partition = build!(share_acknowledge_response::PartitionData {
            partition_index: partition_ref.partition,
            error_code: exchange.code(acknowledged),
            error_message: message(acknowledged),
            current_leader: build!(share_acknowledge_response::LeaderIdAndEpoch { leader_id: id, leader_epoch: epoch })
        });
        (id_of(partition_ref), partition)
    });
    response.responses.extend(by_topic(partitions).map(|(topic_id, partitions)| {
        build!(ShareAcknowledgeTopicResponse { topic_id: topic_id, partitions: partitions })
    }));
    response
}
