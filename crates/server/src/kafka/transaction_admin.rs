//! What `kafka-transactions` calls: DescribeProducers, ListTransactions, DescribeTransactions and WriteTxnMarkers.

use super::{Exchange, wire::*};
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::{describe_producers_response::*, write_txn_markers_response::*, *};
use kafka_protocol::messages::{describe_transactions_response as described, list_transactions_response as listed};
use minikafka_node::weight::ITEM_BYTES;
use minikafka_node::whole_name_pattern;
use minikafka_runtime::wall_ms;
use minikafka_types::api::{self, TransactionInfo, TransactionState};
use minikafka_types::{Result, ensure};
use std::collections::BTreeSet;

/// Kafka knows these, though no transaction is ever listed in them.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

async fn producers_of(exchange: &Exchange, topic: &str, partition: i32) -> Result<Vec<ProducerState>> {
    exchange.has_room()?;
    let request = api::DescribeProducersRequest { topic: topic.into(), partition, direct: true };
    let producers = exchange.call(request).await?.producers;
    exchange.keep(producers.len() * 2 * size_of::<ProducerState>());
    let states = producers.into_iter().map(|known| {
        build!(ProducerState {
            producer_id: known.producer_id.into(),
            producer_epoch: known.epoch,
            last_sequence: known.last_sequence,
            last_timestamp: known.last_seen,
            coordinator_epoch: known.coordinator_epoch.unwrap_or(-1),
            current_txn_start_offset: known.transaction_start.unwrap_or(-1),
        })
    });
    Ok(states.collect())
}

pub async fn describe_producers(exchange: Exchange, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let mut response = DescribeProducersResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for index in topic.partition_indexes {
            let producers = producers_of(&exchange, &topic.name, index).await;
            partitions.push(build!(PartitionResponse {
                partition_index: index,
                error_code: exchange.code(&producers),
                error_message: message(&producers),
                active_producers: producers.unwrap_or_default(),
            }));
        }
        response.topics.push(build!(TopicResponse { name: topic.name, partitions: partitions }));
    }
    response
}

async fn matching(exchange: &Exchange, request: &ListTransactionsRequest) -> Result<Vec<listed::TransactionState>> {
    let pattern = whole_name_pattern(request.transactional_id_pattern.as_deref().unwrap_or_default())?;
    let states: BTreeSet<&str> = request.state_filters.iter().map(|state| state.as_str()).collect();
    let producer_ids: BTreeSet<i64> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let all = exchange.call(api::ListTransactionsRequest { local: true, unfinished_only: false }).await?.transactions;
    let shown = all.into_iter().filter_map(|info| {
        let state = info.state().name();
        let producer = info.producer?;
        let age = wall_ms().saturating_sub(info.started_at.unwrap_or(-1));
        let is_wanted = (states.is_empty() || states.contains(state.as_str()))
            && (producer_ids.is_empty() || producer_ids.contains(&producer.producer_id))
            && (request.duration_filter < 0 || age > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&producer.transactional_id));
        is_wanted.then(|| {
            build!(listed::TransactionState {
                transactional_id: text(producer.transactional_id).into(),
                producer_id: producer.producer_id.into(),
                transaction_state: text(state),
            })
        })
    });
    Ok(shown.collect())
}

pub async fn list(exchange: Exchange, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let found = matching(&exchange, &request).await;
    let states = (0..).map_while(|number| TransactionState::try_from(number).ok()).map(TransactionState::name);
    let known: Vec<String> = states.chain(PASSING_STATES.map(String::from)).collect();
    let unknown = request.state_filters.into_iter().filter(|name| !known.iter().any(|state| state == name.as_str()));
    build!(ListTransactionsResponse {
        error_code: exchange.code(&found),
        unknown_state_filters: unknown.collect(),
        transaction_states: found.unwrap_or_default(),
    })
}

fn state_of(info: TransactionInfo) -> described::TransactionState {
    let state = info.state().name();
    let producer = info.producer.unwrap_or_default();
    let topics = by_topic(info.partitions.into_iter().map(|at| (at.topic, at.partition)))
        .map(|(topic, partitions)| build!(described::TopicData { topic: name(topic), partitions: partitions }));
    build!(described::TransactionState {
        transaction_state: text(state),
        transaction_timeout_ms: info.timeout_ms as i32,
        transaction_start_time_ms: info.started_at.unwrap_or(-1),
        producer_id: producer.producer_id.into(),
        producer_epoch: producer.epoch as i16,
        topics: topics.collect(),
    })
}

pub async fn describe(exchange: Exchange, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let mut response = DescribeTransactionsResponse::default();
    for id in request.transactional_ids {
        let info = match exchange.has_room() {
            Ok(()) => exchange.call(api::DescribeTransactionRequest { transactional_id: id.to_string() }).await,
            Err(refusal) => Err(refusal),
        };
        exchange.keep(info.as_ref().map_or(0, |info| info.partitions.len() * ITEM_BYTES));
        let error_code = exchange.code(&info);
        let state = info.map(state_of).unwrap_or_default();
        response.transaction_states.push(state.with_error_code(error_code).with_transactional_id(id));
    }
    response
}

async fn abort(exchange: &Exchange, marker: &WritableTxnMarker, topic: &str, partition: i32) -> Result<api::Done> {
    ensure!(!marker.transaction_result, ClusterAuthorizationFailed, "only a transaction's coordinator commits it");
    let request = api::AbortInPartitionRequest {
        topic: topic.into(),
        partition,
        producer_id: marker.producer_id.0,
        epoch: Some(marker.producer_epoch.into()),
        coordinator_epoch: Some(marker.coordinator_epoch),
        direct: true,
    };
    exchange.call(request).await
}

/// Nodes send each other markers in another way, so this is only ever an operator's abort.
pub async fn write_markers(exchange: Exchange, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut response = WriteTxnMarkersResponse::default();
    for marker in request.markers {
        let mut topics = Vec::new();
        for topic in &marker.topics {
            let mut partitions = Vec::new();
            for &index in &topic.partition_indexes {
                let error_code = exchange.code(&abort(&exchange, &marker, &topic.name, index).await);
                partitions
                    .push(build!(WritableTxnMarkerPartitionResult { partition_index: index, error_code: error_code }));
            }
            topics.push(build!(WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions: partitions }));
        }
        response.markers.push(build!(WritableTxnMarkerResult { producer_id: marker.producer_id, topics: topics }));
    }
    response
}
