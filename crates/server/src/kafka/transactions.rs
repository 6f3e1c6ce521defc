//! The calls of transactional producers. Their writes are in `produce`, and their offsets in `offsets`.

use super::{Exchange, wire::*};
use kafka_protocol::messages::{add_partitions_to_txn_response::*, *};
use minikafka_node::Named;
use minikafka_types::api::{self, ProducerIdentity};
use minikafka_types::transaction::Outcome;
use minikafka_types::{Result, ensure};

pub fn identity(id: &TransactionalId, producer_id: ProducerId, epoch: i16) -> ProducerIdentity {
    ProducerIdentity { transactional_id: id.to_string(), producer_id: producer_id.0, epoch: epoch.into() }
}

async fn init(exchange: &Exchange, request: InitProducerIdRequest) -> Result<ProducerIdentity> {
    let has_previous = request.producer_id.0 != -1;
    let agree = has_previous == (request.producer_epoch != -1);
    ensure!(agree, InvalidRequest, "give both the old producer id and its epoch, or neither");
    let Some(id) = request.transactional_id else {
        let producer_id = exchange.call(api::InitProducerRequest {}).await?.producer_id;
        return Ok(ProducerIdentity { producer_id, ..Default::default() });
    };
    // For the node, 0 stands for a default.
    let timeout_ms = u32::try_from(request.transaction_timeout_ms).ok().filter(|ms| *ms > 0).unwrap_or(u32::MAX);
    let previous = has_previous.then(|| identity(&id, request.producer_id, request.producer_epoch));
    exchange.call(api::InitTransactionsRequest { transactional_id: id.to_string(), timeout_ms, previous }).await
}

pub async fn init_producer_id(exchange: Exchange, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let given = init(&exchange, request).await;
    let mut response = build!(InitProducerIdResponse { error_code: exchange.code(&given), producer_epoch: -1 });
    if let Ok(producer) = given {
        response.producer_id = producer.producer_id.into();
        response.producer_epoch = producer.epoch as i16;
    }
    response
}

pub async fn add_partitions(exchange: Exchange, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let producer = identity(
        &request.v3_and_below_transactional_id,
        request.v3_and_below_producer_id,
        request.v3_and_below_producer_epoch,
    );
    let topics = &request.v3_and_below_topics;
    let named = topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|&partition| Named { topic: &topic.name, partition }));
    let named: Vec<Named> = named.collect();
    let outcomes =
        each(exchange.node.transactions.add_to_transaction(&exchange.caller, &producer, &named).await, named.len());
    let results = named.iter().zip(outcomes).map(|(at, outcome)| {
        let partition_error_code = exchange.code(&outcome);
        let result = build!(AddPartitionsToTxnPartitionResult {
            partition_index: at.partition,
            partition_error_code: partition_error_code
        });
        (at.topic, result)
    });
    let results = by_topic(results)
        .map(|(topic, each)| build!(AddPartitionsToTxnTopicResult { name: name(topic), results_by_partition: each }));
    build!(AddPartitionsToTxnResponse { results_by_topic_v3_and_below: results.collect() })
}

pub async fn add_offsets(exchange: Exchange, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let producer = identity(&request.transactional_id, request.producer_id, request.producer_epoch);
    let added =
        exchange.node.transactions.add_group_to_transaction(&exchange.caller, &producer, &request.group_id).await;
    build!(AddOffsetsToTxnResponse { error_code: exchange.code(&added) })
}

pub async fn end(exchange: Exchange, request: EndTxnRequest) -> EndTxnResponse {
    let producer = identity(&request.transactional_id, request.producer_id, request.producer_epoch);
    let outcome = Outcome::of_commit_flag(request.committed);
    let protocol = exchange.transaction_protocol();
    let ended = exchange.node.transactions.end_transaction(&exchange.caller, &producer, outcome, protocol).await;
    let mut response = build!(EndTxnResponse { error_code: exchange.code(&ended) });
    if let Ok(next) = ended {
        response.producer_id = next.producer_id.into();
        response.producer_epoch = next.epoch as i16;
    }
    response
}
