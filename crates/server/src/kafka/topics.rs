//! CreateTopics, DeleteTopics, CreatePartitions and DeleteRecords.

use super::{Exchange, wire::*};
use kafka_protocol::messages::{
    create_partitions_response::*, create_topics_response::*, delete_records_response::*, delete_topics_response::*, *,
};
use minikafka_types::api::{self, Replicas};
use minikafka_types::ensure;

pub async fn create_topics(exchange: Exchange, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut response = CreateTopicsResponse::default();
    for mut topic in request.topics {
        topic.assignments.sort_by_key(|given| given.partition_index);
        let create = api::CreateTopicRequest {
            name: topic.name.to_string(),
            partitions: Some(topic.num_partitions).filter(|count| *count != -1),
            replication_factor: Some(topic.replication_factor.into()).filter(|count| *count != -1),
            configs: topic
                .configs
                .iter()
                .map(|config| (config.name.to_string(), owned(&config.value).unwrap_or_default()))
                .collect(),
            assignment: topic.assignments.iter().map(|given| Replicas { brokers: ids(&given.broker_ids) }).collect(),
            validate_only: request.validate_only,
            retry_token: 0,
        };
        let created = async {
            let numbered = topic.assignments.iter().zip(0..).all(|(given, index)| given.partition_index == index);
            ensure!(numbered, InvalidReplicaAssignment, "partitions are numbered from 0, without gaps");
            exchange.call(create).await
        };
        let created = created.await;
        let mut result = build!(CreatableTopicResult {
            name: topic.name,
            error_code: code(&created),
            error_message: message(&created)
        });
        if let Ok(created) = created {
            result.topic_id = uuid(created.id);
            result.num_partitions = created.partitions;
            result.replication_factor = created.replication_factor as i16;
        }
        response.topics.push(result);
    }
    response
}

pub async fn delete_topics(exchange: Exchange, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), uuid(0)));
    let mut response = DeleteTopicsResponse::default();
    for (given, id) in by_name.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id))) {
        let deleted =
            async { exchange.call(api::DeleteTopicRequest { name: exchange.topic_name(given.as_ref(), id)? }).await }
                .await;
        response.responses.push(build!(DeletableTopicResult {
            name: given,
            topic_id: id,
            error_code: code(&deleted),
            error_message: message(&deleted)
        }));
    }
    response
}

pub async fn create_partitions(exchange: Exchange, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let mut response = CreatePartitionsResponse::default();
    for topic in request.topics {
        let assignment =
            topic.assignments.iter().flatten().map(|given| Replicas { brokers: ids(&given.broker_ids) }).collect();
        let grow = api::AddPartitionsRequest {
            name: topic.name.to_string(),
            total: topic.count,
            assignment,
            validate_only: request.validate_only,
        };
        let grown = exchange.call(grow).await;
        response.results.push(build!(CreatePartitionsTopicResult {
            name: topic.name,
            error_code: code(&grown),
            error_message: message(&grown)
        }));
    }
    response
}

pub async fn delete_records(exchange: Exchange, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut response = DeleteRecordsResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for at in topic.partitions {
            let trimmed = exchange
                .call(api::TrimRequest {
                    topic: topic.name.to_string(),
                    partition: at.partition_index,
                    before: at.offset,
                })
                .await;
            partitions.push(build!(DeleteRecordsPartitionResult {
                partition_index: at.partition_index,
                error_code: code(&trimmed),
                low_watermark: trimmed.map_or(-1, |trimmed| trimmed.start_offset),
            }));
        }
        response.topics.push(build!(DeleteRecordsTopicResult { name: topic.name, partitions: partitions }));
    }
    response
}
