//! ShareFetch and ShareAcknowledge.

use super::messages::share::*;
use super::{Exchange, wire::*};
use kafka_protocol::messages::BrokerId;
use minikafka_node::{Errand, ShareAnswer, ShareRequest, Shared, Source, TopicRef};
use minikafka_types::api::{Acknowledgement, Verdict};
use minikafka_types::{Result, error};
use std::collections::BTreeSet;
use uuid::Uuid;

const GAP: i8 = 0;
const OPENING_EPOCH: i32 = 0;

fn source(topic_id: Uuid, partition: i32) -> Source {
    Source { topic: TopicRef::Id(topic_id.as_u128()), partition }
}

fn id_of(source: &Source) -> Uuid {
    if let TopicRef::Id(id) = source.topic { Uuid::from_u128(id) } else { Uuid::nil() }
}

/// A batch has one type for all its offsets, or one for each. A misshapen one becomes a range that the node refuses.
fn acknowledgements(batch: &AcknowledgementBatch) -> Vec<Acknowledgement> {
    let AcknowledgementBatch { first_offset, last_offset, acknowledge_types: kinds } = batch;
    let verdict = |kind: i8| if kind == GAP { Verdict::Accept.into() } else { kind.into() };
    let runs = kinds.chunk_by(|one, next| one == next);
    match kinds[..] {
        [kind] => {
            vec![Acknowledgement { first_offset: *first_offset, last_offset: *last_offset, verdict: verdict(kind) }]
        }
        [_, ..] if last_offset.checked_sub(*first_offset) == Some(kinds.len() as i64 - 1) => {
            Vec::from_iter(runs.scan(*first_offset, |next, run| {
                let first_offset = std::mem::replace(next, next.saturating_add(run.len() as i64));
                Some(Acknowledgement { first_offset, last_offset: *next - 1, verdict: verdict(run[0]) })
            }))
        }
        _ => vec![Acknowledgement { first_offset: -1, ..Default::default() }],
    }
}

fn errands(topics: &[AskedTopic], wants_records: bool) -> Vec<Errand> {
    let each = topics.iter().flat_map(|topic| topic.partitions.iter().map(|at| (topic.topic_id, at)));
    Vec::from_iter(each.map(|(topic_id, at)| Errand {
        source: source(topic_id, at.partition_index),
        acknowledgements: at.acknowledgement_batches.iter().flat_map(acknowledgements).collect(),
        release_rest: false,
        wants_records,
    }))
}

fn current_leader(exchange: &Exchange, source: &Source, outcome: &Result<()>) -> CurrentLeader {
    let Some(error) = outcome.as_ref().err().filter(|error| error.code.is_retriable()) else {
        return CurrentLeader::default();
    };
    let hint = exchange
        .node
        .fetch
        .name_of(&source.topic)
        .ok()
        .and_then(|topic| exchange.leader_hint(error, &topic, source.partition));
    let (leader, leader_epoch) = hint.unwrap_or(((-1).into(), -1));
    CurrentLeader { leader_id: leader.0, leader_epoch }
}

fn fetched(exchange: &Exchange, shared: Shared) -> FetchedPartition {
    let acquired = shared.deliveries.iter().map(|delivery| AcquiredRecords {
        first_offset: delivery.first_offset,
        last_offset: delivery.end_offset - 1,
        delivery_count: delivery.count as i16,
    });
    FetchedPartition {
        partition_index: shared.source.partition,
        error_code: exchange.code(&shared.fetched),
        error_message: message(&shared.fetched),
        acknowledge_error_code: exchange.code(&shared.acknowledged),
        acknowledge_error_message: message(&shared.acknowledged),
        current_leader: current_leader(exchange, &shared.source, &shared.fetched),
        acquired_records: acquired.collect(),
        records: shared.batches,
    }
}

pub async fn fetch(exchange: Exchange, request: ShareFetchRequest) -> ShareFetchResponse {
    let forgotten = request.forgotten_topics_data.iter();
    let forgotten =
        Vec::from_iter(forgotten.flat_map(|topic| topic.partitions.iter().map(|at| source(topic.topic_id, *at))));
    let errands = errands(&request.topics, true);
    let judged = errands.iter().filter(|errand| !errand.acknowledgements.is_empty());
    let judged = BTreeSet::from_iter(judged.map(|errand| errand.source.clone()));
    let takes_nothing = request.is_renew_ack || request.max_bytes == 0 || request.max_records == 0;
    let visit = ShareRequest {
        group: owned(&request.group_id).unwrap_or_default(),
        member_id: owned(&request.member_id).unwrap_or_default(),
        errands,
        max_records: if takes_nothing { 0 } else { request.max_records.max(0) as u32 },
        max_bytes: request.max_bytes.max(1) as u32,
        max_wait_ms: request.max_wait_ms.max(0) as u32,
        ..Default::default()
    };
    let answer =
        exchange.node.shares.share_in_session(&exchange.caller, visit, request.share_session_epoch, &forgotten).await;
    let mut response = ShareFetchResponse {
        error_code: exchange.code(&answer),
        error_message: message(&answer),
        ..Default::default()
    };
    let ShareAnswer { lock_ms, partitions, .. } = answer.unwrap_or_default();
    response.acquisition_lock_timeout_ms = lock_ms as i32;
    let mut hinted = Vec::new();
    let has_news =
        |shared: &Shared| !shared.deliveries.is_empty() || shared.fetched.is_err() || shared.acknowledged.is_err();
    let names_all = request.share_session_epoch == OPENING_EPOCH && !takes_nothing;
    let told = partitions.into_iter().filter(|shared| names_all || has_news(shared) || judged.contains(&shared.source));
    let partitions = told.map(|shared| {
        let topic_id = id_of(&shared.source);
        let partition = fetched(&exchange, shared);
        hinted.extend((partition.error_code != 0).then_some(BrokerId(partition.current_leader.leader_id)));
        (topic_id, partition)
    });
    response.responses.extend(by_topic(partitions).map(|(topic_id, partitions)| FetchedTopic { topic_id, partitions }));
    if !hinted.is_empty() {
        response.node_endpoints = hinted_endpoints!(NodeEndpoint, exchange, hinted);
    }
    response
}

pub async fn acknowledge(exchange: Exchange, request: ShareAcknowledgeRequest) -> ShareAcknowledgeResponse {
    let visit = ShareRequest {
        group: owned(&request.group_id).unwrap_or_default(),
        member_id: owned(&request.member_id).unwrap_or_default(),
        errands: errands(&request.topics, false),
        ..Default::default()
    };
    let answer = match request.share_session_epoch {
        OPENING_EPOCH => Err(error!(InvalidShareSessionEpoch, "only a fetch opens a session")),
        epoch => exchange.node.shares.share_in_session(&exchange.caller, visit, epoch, &[]).await,
    };
    let mut response = ShareAcknowledgeResponse {
        error_code: exchange.code(&answer),
        error_message: message(&answer),
        ..Default::default()
    };
    let ShareAnswer { lock_ms, partitions, .. } = answer.unwrap_or_default();
    response.acquisition_lock_timeout_ms = lock_ms as i32;
    let partitions = partitions.iter().map(|Shared { source, acknowledged, .. }| {
        let partition = AcknowledgedPartition {
            partition_index: source.partition,
            error_code: exchange.code(acknowledged),
            error_message: message(acknowledged),
            current_leader: current_leader(&exchange, source, acknowledged),
        };
        (id_of(source), partition)
    });
    response
        .responses
        .extend(by_topic(partitions).map(|(topic_id, partitions)| AcknowledgedTopic { topic_id, partitions }));
    response
}
