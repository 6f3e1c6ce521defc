//! Produce and InitProducerId.

use super::{Exchange, wire::*};
use kafka_protocol::messages::produce_response::*;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceRequest};
use minikafka_types::api::{self, Acks, Seek};
use minikafka_types::{Code, Error, Result, error};

pub fn no_transactions() -> Error {
    // Clients give up at once on this code, and show the message.
    error!(TransactionalIdAuthorizationFailed, "minikafka does not support transactions; remove transactional.id")
}

pub async fn produce(
    exchange: Exchange,
    request: ProduceRequest,
) -> impl Future<Output = Result<Option<ProduceResponse>>> {
    let acks = match request.acks {
        _ if request.transactional_id.as_ref().is_some_and(|id| !id.is_empty()) => Err(no_transactions()),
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
            let partition = Some(data.index);
            let batch = data.records.unwrap_or_default();
            let timeout_ms = request.timeout_ms.max(1) as u32;
            let write = async {
                let topic = name.clone()?;
                let acks = acks.clone()?.into();
                let write = api::ProduceRequest {
                    topic,
                    partition,
                    batch,
                    acks,
                    timeout_ms,
                    direct: true,
                    ..Default::default()
                };
                exchange.node.begin_produce(&exchange.caller, write).await
            };
            begun.push((data.index, write.await));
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
        let mut hinted = false;
        for (mut topic, name, begun) in topics {
            for (index, write) in begun {
                let stored = async { write?.finish().await }.await;
                let mut part = build!(PartitionProduceResponse {
                    index: index,
                    error_code: code(&stored),
                    error_message: message(&stored),
                    base_offset: -1
                });
                match stored {
                    Ok(stored) => {
                        part.base_offset = stored.base_offset;
                        part.log_append_time_ms = stored.append_time.unwrap_or(-1);
                    }
                    // With no answer to carry it, only a closed connection makes the client look for the leader again.
                    Err(error) if acks == Ok(Acks::None) => return Err(error),
                    // Java's producer sends the same batch for ever unless it is told the start.
                    Err(error) if error.code == Code::UnknownProducerId => {
                        let start = Box::pin(super::fetch::find(&exchange, &name, index, -1, (Seek::Start, 0))).await;
                        part.log_start_offset = start.found.offset;
                    }
                    Err(error) => {
                        if let Some((leader, epoch)) =
                            exchange.leader_hint(&error, &name, index).filter(|_| exchange.version >= 10)
                        {
                            part.current_leader = build!(LeaderIdAndEpoch { leader_id: leader, leader_epoch: epoch });
                            hinted = true;
                        }
                    }
                }
                topic.partition_responses.push(part);
            }
            response.responses.push(topic);
        }
        if hinted {
            response.node_endpoints = hinted_endpoints!(NodeEndpoint, exchange);
        }
        Ok((acks != Ok(Acks::None)).then_some(response))
    }
}

pub async fn init_producer_id(exchange: Exchange, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let transactional = request.transactional_id.is_some_and(|id| !id.is_empty());
    let id = if transactional { Err(no_transactions()) } else { exchange.call(api::InitProducerRequest {}).await };
    build!(InitProducerIdResponse {
        error_code: code(&id),
        producer_epoch: if id.is_ok() { 0 } else { -1 },
        producer_id: id.map_or(-1, |id| id.producer_id).into()
    })
}
