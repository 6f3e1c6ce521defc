//! Produce.

use super::{Exchange, wire::*};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_response::*;
use minikafka_node::{Enlisting, Named, PendingProduce};
use minikafka_types::api::{self, Acks, Isolation, Seek};
use minikafka_types::internal::ProducerIdAndEpoch;
use minikafka_types::{Code, Error, Offset, Result, batch::Header, compression::Compression, ensure, error};

/// A batch that has been handed to the node.
struct Begun {
    partition: i32,
    write: Result<PendingProduce>,
    bad_records: Vec<i32>,
}

/// What Kafka asks of a batch beyond what the node does.
fn check_form(batch: &[u8], version: i16) -> Result<()> {
    ensure!(!batch.is_empty(), InvalidRecord, "the partition has no batch");
    let Ok(header) = Header::parse(batch) else { return Ok(()) };
    ensure!(header.base_offset == Offset::ZERO, InvalidRecord, "a producer's batch begins at offset 0");
    let is_too_new = version < 7 && header.compression() == Ok(Compression::Zstd);
    ensure!(!is_too_new, UnsupportedCompressionType, "zstd needs version 7 of Produce");
    Ok(())
}

/// Brings the partitions of all the request's transactional batches into their transaction at once.
async fn enlist(exchange: &Exchange, request: &ProduceRequest, transactional_id: &str) -> Result<()> {
    let names: Vec<_> =
        request.topic_data.iter().map(|topic| exchange.topic_name(Some(&topic.name), topic.topic_id)).collect();
    let mut producer = None;
    let mut partitions = Vec::new();
    for (topic, name) in request.topic_data.iter().zip(&names) {
        for data in &topic.partition_data {
            let header = Header::parse(data.records.as_deref().unwrap_or_default());
            if let (Ok(header), Ok(name)) = (header, name)
                && header.is_transactional()
            {
                producer.get_or_insert(ProducerIdAndEpoch::of(&header));
                partitions.push(Named { topic: name, partition: data.index });
            }
        }
    }
    let Some(producer) = producer.map(|producer| producer.holding(transactional_id)) else { return Ok(()) };
    exchange.node.transactions.enlist(&exchange.caller, &producer, &partitions, exchange.transaction_protocol()).await
}

pub async fn produce(
    exchange: Exchange,
    request: ProduceRequest,
) -> impl Future<Output = Result<Option<ProduceResponse>>> {
    let enlisted = match &request.transactional_id {
        Some(id) => Some(Box::pin(enlist(&exchange, &request, id)).await),
        None => None,
    };
    let acks = match request.acks {
        // As in Kafka, this refusal comes before any other.
        _ if let Some(Err(refusal @ Error { code: Code::TransactionalIdAuthorizationFailed, .. })) = &enlisted => {
            Err(refusal.clone())
        }
        -1 => Ok(Acks::All),
        0 => Ok(Acks::None),
        1 => Ok(Acks::Leader),
        other => Err(error!(InvalidRequiredAcks, "acks must be -1, 0 or 1, not {other}")),
    };
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data {
        let name = exchange.topic_name(Some(&topic.name), topic.topic_id);
        let mut begun = Vec::with_capacity(topic.partition_data.len());
        for data in topic.partition_data {
            let batch = data.records.unwrap_or_default();
            let write = async {
                let write = api::ProduceRequest {
                    // The node must see even a batch for an unknown id, since it remembers what it has refused.
                    topic: name.clone().unwrap_or_default(),
                    partition: Some(data.index),
                    batch: check_form(&batch, exchange.version).map(|()| batch.clone())?,
                    acks: acks.clone()?.into(),
                    timeout_ms: request.timeout_ms.max(1) as u32,
                    direct: true,
                    ..Default::default()
                };
                let enlisting = enlisted.as_ref().map_or(Enlisting::IfNeeded, Enlisting::Done);
                let begun = exchange.node.produce.begin(&exchange.caller, write, enlisting).await;
                name.as_ref().map_err(Clone::clone).and(begun)
            };
            let write = write.await;
            let bad_records = match (&write, &name) {
                (Err(Error { code: Code::InvalidRecord | Code::InvalidTimestamp, .. }), Ok(name))
                    if exchange.has_room().is_ok() =>
                {
                    exchange.node.produce.bad_records(name, &batch)
                }
                _ => Vec::new(),
            };
            if !bad_records.is_empty() {
                exchange.keep(bad_records.len() * size_of::<BatchIndexAndErrorMessage>());
            }
            begun.push(Begun { partition: data.index, write, bad_records });
        }
        // A copy, so that the request's buffer is freed now.
        topics.push((
            build!(TopicProduceResponse { name: super::wire::name(topic.name.as_str()), topic_id: topic.topic_id }),
            name.unwrap_or_default(),
            begun,
        ));
    }
    let exchange = Exchange { client_id: Default::default(), ..exchange };
    async move {
        let mut response = ProduceResponse::default();
        let mut hinted = Vec::new();
        for (mut topic, name, begun) in topics {
            for Begun { partition: index, write, bad_records } in begun {
                let stored = async { write?.finish().await }.await;
                let mut part = build!(PartitionProduceResponse {
                    index: index,
                    error_code: exchange.code(&stored),
                    error_message: message(&stored),
                    base_offset: -1,
                    record_errors: bad_records
                        .into_iter()
                        .map(|place| build!(BatchIndexAndErrorMessage { batch_index: place }))
                        .collect(),
                });
                match stored {
                    Ok(stored) => {
                        part.base_offset = stored.base_offset;
                        part.log_start_offset = stored.start_offset;
                        part.log_append_time_ms = stored.append_time.unwrap_or(-1);
                    }
                    // With no answer to carry it, only a closed connection makes the client look for the leader again.
                    Err(error) if acks == Ok(Acks::None) => return Err(error),
                    // Java's producer sends the same batch for ever unless it is told the start.
                    Err(error) if error.code == Code::UnknownProducerId => {
                        let start = Box::pin(super::fetch::find(
                            &exchange,
                            &name,
                            index,
                            -1,
                            (Seek::Start, 0),
                            Isolation::Uncommitted,
                        ))
                        .await;
                        part.log_start_offset = start.found.offset;
                    }
                    Err(error) => {
                        if let Some((leader, epoch)) =
                            exchange.leader_hint(&error, &name, index).filter(|_| exchange.version >= 10)
                        {
                            part.current_leader = build!(LeaderIdAndEpoch { leader_id: leader, leader_epoch: epoch });
                            hinted.push(leader);
                        }
                    }
                }
                topic.partition_responses.push(part);
            }
            response.responses.push(topic);
        }
        if !hinted.is_empty() {
            response.node_endpoints = hinted_endpoints!(NodeEndpoint, exchange, hinted);
        }
        Ok((acks != Ok(Acks::None)).then_some(response))
    }
}
