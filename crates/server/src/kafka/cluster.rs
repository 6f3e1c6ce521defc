//! DescribeQuorum, ElectLeaders and the reassignment APIs.

use super::{Exchange, wire::*};
use kafka_protocol::messages::{alter_partition_reassignments_response::*, elect_leaders_response::*};
use kafka_protocol::messages::{describe_quorum_response as quorum, list_partition_reassignments_response::*, *};
use minikafka_types::{Code, api, ensure, error};

/// Offsets here are metadata versions.
pub async fn describe_quorum(exchange: Exchange, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    const LOG: &str = "__cluster_metadata";
    let answer = exchange.call(api::QuorumStatusRequest {}).await;
    let Ok(status) = answer else {
        return build!(DescribeQuorumResponse { error_code: exchange.code(&answer), error_message: message(&answer) });
    };
    if let Some(other) = request.topics.into_iter().find(|topic| topic.topic_name.as_str() != LOG) {
        let unknown = build!(quorum::PartitionData { error_code: Code::UnknownTopicOrPartition as i16 });
        let topic = build!(quorum::TopicData { topic_name: other.topic_name, partitions: vec![unknown] });
        return build!(DescribeQuorumResponse { topics: vec![topic] });
    }
    let state = |member: &api::QuorumMember| {
        build!(quorum::ReplicaState {
            replica_id: member.id.into(),
            log_end_offset: (status.version - member.lag) as i64,
            replica_directory_id: uuid(if exchange.version >= 2 { member.directory_id } else { 0 }),
            last_fetch_timestamp: member.heard_at.unwrap_or(-1),
            last_caught_up_timestamp: member.heard_at.filter(|_| member.lag == 0).unwrap_or(-1),
        })
    };
    let node = |member: &api::QuorumMember| {
        let (host, port) = endpoint(&member.address);
        build!(quorum::Node {
            node_id: member.id.into(),
            listeners: vec![build!(quorum::Listener { name: text("CONTROLLER"), host: host, port: port as u16 })]
        })
    };
    let log = build!(quorum::PartitionData {
        leader_id: status.leader.into(),
        leader_epoch: status.epoch as i32,
        high_watermark: status.version as i64,
        current_voters: status.voters.iter().map(state).collect(),
        observers: status.observers.iter().map(state).collect(),
    });
    let topic = build!(quorum::TopicData { topic_name: name(LOG), partitions: vec![log] });
    build!(DescribeQuorumResponse {
        topics: vec![topic],
        nodes: status.voters.iter().filter(|_| exchange.version >= 2).map(node).collect()
    })
}

pub async fn elect_leaders(exchange: Exchange, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let accept_data_loss = request.election_type == 1;
    let mut results = Vec::new();
    let mut whole = exchange.node.authorizer.require_on_cluster(&exchange.caller, api::Operation::Alter);
    if whole.is_ok() && !(0..=1).contains(&request.election_type) {
        whole = Err(error!(InvalidRequest, "an election is preferred or unclean"));
    }
    if whole.is_ok() && request.topic_partitions.is_none() {
        let all = exchange.call(api::ElectRequest { accept_data_loss, ..Default::default() }).await;
        whole = all.map(|all| {
            let each = all.elected.into_iter();
            results.extend(each.map(|one| {
                (name(one.topic), build!(PartitionResult { partition_id: one.partition, error_message: None }))
            }));
        });
    }
    let mut response =
        build!(ElectLeadersResponse { error_code: if exchange.version >= 1 { exchange.code(&whole) } else { 0 } });
    for topic in request.topic_partitions.into_iter().flatten() {
        for partition in topic.partitions {
            let elect =
                api::ElectRequest { topic: topic.topic.to_string(), partition: Some(partition), accept_data_loss };
            let elected = async {
                whole.clone()?;
                exchange.call(elect).await
            };
            let elected = elected.await;
            results.push((
                topic.topic.clone(),
                build!(PartitionResult {
                    partition_id: partition,
                    error_code: exchange.code(&elected),
                    error_message: message(&elected)
                }),
            ));
        }
    }
    response.replica_election_results.extend(
        by_topic(results).map(|(topic, each)| build!(ReplicaElectionResult { topic: topic, partition_result: each })),
    );
    response
}

pub async fn reassign(
    exchange: Exchange,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let may_resize = request.allow_replication_factor_change;
    let allowed = exchange.node.authorizer.require_on_cluster(&exchange.caller, api::Operation::Alter);
    let mut response = build!(AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: may_resize,
        error_code: exchange.code(&allowed),
        error_message: message(&allowed),
    });
    for topic in request.topics {
        let mut partitions = Vec::new();
        for at in topic.partitions {
            let to = ids(at.replicas.as_deref().unwrap_or_default());
            let cancel = at.replicas.is_none();
            let moved = async {
                allowed.clone()?;
                let known = exchange
                    .call(api::MetadataRequest { topics: vec![topic.name.to_string()], ..Default::default() })
                    .await?
                    .topics;
                let now = known.first().and_then(|info| info.partitions.get(at.partition_index as usize));
                let same_size = now.is_none_or(|now| now.replicas.len() - now.removing.len() == to.len());
                ensure!(
                    may_resize || cancel || same_size,
                    InvalidReplicationFactor,
                    "the move would change the number of replicas"
                );
                exchange
                    .call(api::ReassignRequest {
                        topic: topic.name.to_string(),
                        partition: at.partition_index,
                        to,
                        cancel,
                    })
                    .await
            };
            let moved = moved.await;
            partitions.push(build!(ReassignablePartitionResponse {
                partition_index: at.partition_index,
                error_code: exchange.code(&moved),
                error_message: message(&moved)
            }));
        }
        response.responses.push(build!(ReassignableTopicResponse { name: topic.name, partitions: partitions }));
    }
    response
}

pub async fn list_reassignments(
    exchange: Exchange,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let answer = match exchange.node.authorizer.require_on_cluster(&exchange.caller, api::Operation::Describe) {
        Ok(()) => exchange.call(api::MetadataRequest::default()).await,
        Err(refusal) => Err(refusal),
    };
    let asked = |topic: &str, index| {
        request.topics.as_ref().is_none_or(|topics| {
            topics.iter().any(|one| one.name.as_str() == topic && one.partition_indexes.contains(&index))
        })
    };
    let all = answer
        .iter()
        .flat_map(|answer| &answer.topics)
        .flat_map(|topic| topic.partitions.iter().map(move |state| (&topic.name, state)));
    let moving = all
        .filter(|(topic, state)| state.adding.len() + state.removing.len() > 0 && asked(topic, state.partition))
        .map(|(topic, state)| {
            let [replicas, adding, removing] =
                [&state.replicas, &state.adding, &state.removing].map(|ids| brokers(ids));
            (
                topic,
                build!(OngoingPartitionReassignment {
                    partition_index: state.partition,
                    replicas: replicas,
                    adding_replicas: adding,
                    removing_replicas: removing
                }),
            )
        });
    let topics = by_topic(moving)
        .map(|(topic, partitions)| build!(OngoingTopicReassignment { name: name(topic), partitions: partitions }))
        .collect();
    build!(ListPartitionReassignmentsResponse {
        error_code: exchange.code(&answer),
        error_message: message(&answer),
        topics: topics
    })
}
