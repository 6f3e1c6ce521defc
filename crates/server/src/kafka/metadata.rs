//! Metadata, DescribeTopicPartitions and DescribeCluster.

use super::{Exchange, wire::*};
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{describe_topic_partitions_response::*, metadata_response::*, *};
use minikafka_types::api::{self, Operation, PartitionInfo, Resource, TopicInfo};
use minikafka_types::{Code, Error, Result};

/// `None` means all. A node that has only just started is given a moment to learn of the cluster.
///
/// No answer can say that the list of all topics is not known, so that fails, and the client asks another broker.
async fn describe(
    exchange: &Exchange,
    topics: Option<Vec<String>>,
    create_missing: bool,
) -> Result<api::MetadataResponse> {
    let brokers_only = topics.is_some();
    let topics = topics.unwrap_or_default();
    let request = api::MetadataRequest {
        topics: topics.clone(),
        brokers_only,
        create_missing,
        max_wait_ms: 3000,
        ..Default::default()
    };
    let mut answer = match exchange.call(request).await {
        Ok(answer) => answer,
        Err(error) if topics.is_empty() => return Err(error),
        Err(error) => {
            let failed = |name| TopicInfo { name, error: Some(error.clone().into()), ..Default::default() };
            api::MetadataResponse { topics: topics.into_iter().map(failed).collect(), ..Default::default() }
        }
    };
    // Clients take an empty list of brokers for a broken one.
    let config = exchange.node.config();
    let own = config.addresses.get(&exchange.caller.listener).filter(|_| answer.brokers.is_empty());
    answer.brokers.extend(own.map(|address| api::BrokerInfo {
        id: config.id.0,
        address: address.clone(),
        ..Default::default()
    }));
    Ok(answer)
}

fn cluster_operations(exchange: &Exchange, is_asked: bool) -> i32 {
    match exchange.node.authorizer.require_on_cluster(&exchange.caller, Operation::Describe) {
        _ if !is_asked => NOT_ASKED,
        Ok(()) => exchange.operations(Resource::Cluster, "kafka-cluster"),
        Err(_) => 0,
    }
}

fn topic_operations(exchange: &Exchange, topic: &TopicInfo, is_asked: bool) -> i32 {
    let is_hidden = topic.error.as_ref().is_some_and(|error| error.code == Code::TopicAuthorizationFailed as i32);
    if is_asked && !is_hidden { exchange.operations(Resource::Topic, &topic.name) } else { NOT_ASKED }
}

/// Any broker passes admin requests on, so clients may as well take this one for the controller.
fn controller(exchange: &Exchange, cluster: &api::MetadataResponse) -> BrokerId {
    let own = cluster.brokers.iter().find(|broker| broker.id == exchange.node.config().id.0);
    own.or(cluster.brokers.first()).map_or(-1, |broker| broker.id).into()
}

fn leaderless(partition: &PartitionInfo) -> i16 {
    partition.leader.map_or(Code::LeaderNotAvailable as i16, |_| 0)
}

fn offline(partition: &PartitionInfo, cluster: &api::MetadataResponse) -> Vec<BrokerId> {
    partition
        .replicas
        .iter()
        .filter(|id| cluster.brokers.iter().all(|broker| broker.id != **id))
        .map(|id| BrokerId(*id))
        .collect()
}

pub async fn metadata(exchange: Exchange, request: MetadataRequest) -> Result<MetadataResponse> {
    let asked = request.topics.filter(|topics| exchange.version > 0 || !topics.is_empty());
    let mut response = MetadataResponse::default();
    let names = asked.map(|topics| {
        let named = topics.iter().filter_map(|topic| {
            let by_name = topic.name.as_ref().filter(|_| topic.topic_id.is_nil());
            let name = by_name.map_or_else(|| exchange.visible_name(topic.topic_id), |name| Ok(name.to_string()));
            response.topics.extend(name.is_err().then(|| {
                build!(MetadataResponseTopic { error_code: exchange.code(&name), name: None, topic_id: topic.topic_id })
            }));
            name.ok()
        });
        named.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    });
    let before = exchange.node.image();
    let may_create = request.allow_auto_topic_creation && names.is_some() && before.version > 0;
    let mut cluster = describe(&exchange, names, request.allow_auto_topic_creation).await?;
    // Kafka makes a topic behind the answer, which still calls it unknown.
    for topic in cluster.topics.iter_mut().filter(|topic| may_create && topic.error.is_none()) {
        if let Err(unknown) = before.topic(&topic.name) {
            *topic = TopicInfo { name: topic.name.clone(), error: Some(unknown.into()), ..Default::default() };
        }
    }
    let partition = |state: &PartitionInfo| {
        let offline_replicas = offline(state, &cluster);
        let mut replica_nodes = brokers(&state.replicas);
        // Clients of version 0 expect an address for every replica.
        replica_nodes.retain(|id| exchange.version > 0 || !offline_replicas.contains(id));
        build!(MetadataResponsePartition {
            error_code: leaderless(state),
            partition_index: state.partition,
            leader_id: state.leader.unwrap_or(-1).into(),
            leader_epoch: state.leader_epoch,
            replica_nodes: replica_nodes,
            isr_nodes: brokers(&state.isr),
            offline_replicas: offline_replicas,
        })
    };
    response.topics.extend(cluster.topics.iter().map(|topic| {
        build!(MetadataResponseTopic {
            error_code: exchange.code(&Error::check(topic.error.clone())),
            name: Some(name(&topic.name)),
            topic_id: uuid(topic.id),
            is_internal: topic.internal,
            partitions: topic.partitions.iter().map(partition).collect(),
            topic_authorized_operations: topic_operations(
                &exchange,
                topic,
                request.include_topic_authorized_operations
            ),
        })
    }));
    response.cluster_authorized_operations =
        cluster_operations(&exchange, request.include_cluster_authorized_operations);
    response.controller_id = controller(&exchange, &cluster);
    response.cluster_id = Some(text(cluster.cluster_id)).filter(|id| !id.is_empty());
    response.brokers.extend(cluster.brokers.into_iter().map(|broker| {
        let (host, port) = endpoint(&broker.address);
        build!(MetadataResponseBroker {
            node_id: broker.id.into(),
            host: host,
            port: port,
            rack: broker.rack.map(text)
        })
    }));
    Ok(response)
}

pub async fn describe_topic_partitions(
    exchange: Exchange,
    request: DescribeTopicPartitionsRequest,
) -> Result<DescribeTopicPartitionsResponse> {
    let names: std::collections::BTreeSet<String> = request.topics.iter().map(|topic| topic.name.to_string()).collect();
    let fits = |at: &describe_topic_partitions_request::Cursor| {
        at.partition_index >= 0 && (names.is_empty() || names.contains(at.topic_name.as_str()))
    };
    if !request.cursor.as_ref().is_none_or(fits) {
        let refused = names.iter().map(|topic| {
            build!(DescribeTopicPartitionsResponseTopic {
                error_code: Code::InvalidRequest as i16,
                name: Some(name(topic))
            })
        });
        return Ok(build!(DescribeTopicPartitionsResponse { topics: refused.collect() }));
    }
    let cluster = describe(&exchange, (!names.is_empty()).then(|| names.into_iter().collect()), false).await?;
    let (first_topic, first_partition) =
        request.cursor.map_or((String::new(), 0), |at| (at.topic_name.to_string(), at.partition_index));
    let mut room = request.response_partition_limit.max(1) as usize;
    let mut response = DescribeTopicPartitionsResponse::default();
    for topic in cluster.topics.iter().filter(|topic| topic.name >= first_topic) {
        let rest = topic
            .partitions
            .get(if topic.name == first_topic { first_partition.max(0) as usize } else { 0 }..)
            .unwrap_or_default();
        let partitions = rest.iter().take(room).map(|state| {
            build!(DescribeTopicPartitionsResponsePartition {
                partition_index: state.partition,
                leader_id: state.leader.unwrap_or(-1).into(),
                leader_epoch: state.leader_epoch,
                replica_nodes: brokers(&state.replicas),
                isr_nodes: brokers(&state.isr),
                eligible_leader_replicas: Some(brokers(&state.eligible)),
                last_known_elr: Some(Vec::new()),
                offline_replicas: offline(state, &cluster),
            })
        });
        response.topics.extend((room > 0 || rest.is_empty()).then(|| {
            build!(DescribeTopicPartitionsResponseTopic {
                error_code: exchange.code(&Error::check(topic.error.clone())),
                name: Some(name(&topic.name)),
                topic_id: uuid(topic.id),
                is_internal: topic.internal,
                partitions: partitions.collect(),
                topic_authorized_operations: topic_operations(&exchange, topic, true),
            })
        }));
        if let Some(next) = rest.get(room) {
            response.next_cursor =
                Some(build!(Cursor { topic_name: name(&topic.name), partition_index: next.partition }));
            break;
        }
        room -= rest.len();
    }
    Ok(response)
}

/// For `--bootstrap-controller`. Any voter passes calls on to the active one, so each names itself as that.
fn describe_controllers(exchange: &Exchange, request: &DescribeClusterRequest) -> Result<DescribeClusterResponse> {
    let image = exchange.node.known_image()?;
    let id = exchange.node.config().id;
    let voters = image.voters.iter().map(|voter| {
        let (host, port) = endpoint(&voter.address);
        build!(DescribeClusterBroker { broker_id: voter.node().0.into(), host: host, port: port })
    });
    let is_voter = image.voters.iter().any(|voter| voter.node() == id);
    Ok(build!(DescribeClusterResponse {
        endpoint_type: request.endpoint_type,
        cluster_authorized_operations: cluster_operations(exchange, request.include_cluster_authorized_operations),
        controller_id: if is_voter { id } else { image.controller.id }.0.into(),
        brokers: voters.collect(),
        cluster_id: text(&image.cluster_id)
    }))
}

pub async fn describe_cluster(exchange: Exchange, request: DescribeClusterRequest) -> Result<DescribeClusterResponse> {
    const BROKERS: i8 = 1;
    const CONTROLLERS: i8 = 2;
    const MISMATCHED_ENDPOINT_TYPE: i16 = 114;
    const UNSUPPORTED_ENDPOINT_TYPE: i16 = 115;
    let node = &exchange.node;
    let is_for_clients = node.config().addresses.contains_key(&exchange.caller.listener);
    let refusal = match request.endpoint_type {
        BROKERS => None,
        CONTROLLERS if !is_for_clients => return describe_controllers(&exchange, &request),
        CONTROLLERS => Some(MISMATCHED_ENDPOINT_TYPE),
        _ => Some(UNSUPPORTED_ENDPOINT_TYPE),
    };
    if let Some(code) = refusal {
        let advice = text("this is a broker's port: use --bootstrap-server");
        return Ok(build!(DescribeClusterResponse { error_code: code, error_message: Some(advice) }));
    }
    let cluster = describe(&exchange, Some(Vec::new()), false).await?;
    let broker = |broker: &api::BrokerInfo| {
        let (host, port) = endpoint(&broker.address);
        build!(DescribeClusterBroker {
            broker_id: broker.id.into(),
            host: host,
            port: port,
            rack: broker.rack.clone().map(text)
        })
    };
    Ok(build!(DescribeClusterResponse {
        cluster_authorized_operations: cluster_operations(&exchange, request.include_cluster_authorized_operations),
        controller_id: controller(&exchange, &cluster),
        brokers: cluster.brokers.iter().map(broker).collect(),
        cluster_id: text(cluster.cluster_id)
    }))
}
