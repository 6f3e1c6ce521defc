//! StreamsGroupHeartbeat.

use super::groups::{MemberForm, check_member_form};
use super::{Exchange, wire::*};
use kafka_protocol::messages::streams_group_heartbeat_request::{
    KeyValue, Subtopology as GivenSubtopology, TaskIds as HeldTasks, TopicInfo, Topology as GivenTopology,
};
use kafka_protocol::messages::streams_group_heartbeat_response::{
    Endpoint, EndpointToPartitions, Status, TaskIds, TopicPartition as HostedTopic,
};
use kafka_protocol::messages::{StreamsGroupHeartbeatRequest, StreamsGroupHeartbeatResponse, TopicName};
use minikafka_node::streams::{self as rules, Answer, Heartbeat, Host, Tasks};
use minikafka_types::api::{GroupHeartbeatRequest, TopicPartition};
use minikafka_types::internal::*;
use minikafka_types::{Result, ensure, error};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Kafka's defaults. They steer only warm-up tasks, which are never given.
const ACCEPTABLE_RECOVERY_LAG: i64 = 10_000;
const TASK_OFFSET_INTERVAL_MS: i32 = 60_000;

fn sorted(names: &[TopicName]) -> Vec<String> {
    let mut names = Vec::from_iter(names.iter().map(|name| name.to_string()));
    names.sort();
    names
}

fn map_of(pairs: &[KeyValue]) -> BTreeMap<String, String> {
    pairs.iter().map(|pair| (pair.key.to_string(), pair.value.to_string())).collect()
}

fn internal_topics(given: &[TopicInfo]) -> Vec<StreamsTopic> {
    let mut topics = Vec::from_iter(given.iter().map(|topic| StreamsTopic {
        name: topic.name.to_string(),
        partitions: topic.partitions,
        replication_factor: topic.replication_factor.into(),
        configs: map_of(&topic.topic_configs),
    }));
    topics.sort_by(|one, other| one.name.cmp(&other.name));
    topics
}

/// Everything is sorted, since the members of one application list the same things in any order.
fn subtopology(given: &GivenSubtopology, bytes_left: &mut usize) -> Result<Subtopology> {
    ensure!(
        given.source_topic_regex.is_empty(),
        InvalidRequest,
        "as in Kafka, a streams group takes no topic patterns"
    );
    let mut copartitioned = Vec::new();
    for group in &given.copartition_groups {
        let sources = group.source_topics.iter().map(|place| given.source_topics.get(*place as usize));
        let repartitioned = group.repartition_source_topics.iter();
        let repartitioned =
            repartitioned.map(|place| Some(&given.repartition_source_topics.get(*place as usize)?.name));
        let mut topics = Vec::new();
        // Two bytes on the wire stand for a whole name, so the request's size does not bound these.
        for name in sources.chain(repartitioned) {
            let name = name.ok_or_else(|| error!(StreamsInvalidTopology, "a join names no topic"))?;
            ensure!(name.len() < *bytes_left, StreamsInvalidTopology, "a topology has at most 1 MiB");
            *bytes_left -= name.len() + 1;
            topics.push(name.to_string());
        }
        topics.sort();
        copartitioned.push(Copartitioned { topics });
    }
    copartitioned.sort_by(|one, other| one.topics.cmp(&other.topics));
    Ok(Subtopology {
        id: given.subtopology_id.to_string(),
        sources: sorted(&given.source_topics),
        repartition_sources: internal_topics(&given.repartition_source_topics),
        repartition_sinks: sorted(&given.repartition_sink_topics),
        changelogs: internal_topics(&given.state_changelog_topics),
        copartitioned,
    })
}

fn topology(given: &GivenTopology) -> Result<Topology> {
    let mut bytes_left = rules::MAX_TOPOLOGY_BYTES;
    let parts = given.subtopologies.iter().map(|part| subtopology(part, &mut bytes_left));
    let mut subtopologies = parts.collect::<Result<Vec<_>>>()?;
    subtopologies.sort_by(|one, other| one.id.cmp(&other.id));
    Ok(Topology { epoch: given.epoch, subtopologies })
}

fn by_subtopology<'a>(lists: impl IntoIterator<Item = &'a HeldTasks>) -> rules::TaskIds {
    let mut all = rules::TaskIds::new();
    for list in lists {
        all.entry(list.subtopology_id.to_string()).or_default().extend(&list.partitions);
    }
    all
}

fn task_ids(tasks: rules::TaskIds) -> Vec<TaskIds> {
    tasks
        .into_iter()
        .map(|(id, partitions)| build!(TaskIds { subtopology_id: text(id), partitions: partitions }))
        .collect()
}

fn translate(exchange: &Exchange, request: &StreamsGroupHeartbeatRequest) -> Result<Heartbeat> {
    let held = match (&request.active_tasks, &request.standby_tasks, &request.warmup_tasks) {
        (None, None, None) => None,
        (Some(active), Some(standby), Some(warming)) => {
            Some(Tasks { active: by_subtopology(active), standby: by_subtopology(standby.iter().chain(warming)) })
        }
        _ => return Err(error!(InvalidRequest, "a member lists all three kinds of task, or none")),
    };
    check_member_form(MemberForm {
        lacks_id: request.group_id.is_empty() || request.member_id.is_empty(),
        epoch: request.member_epoch,
        instance_id: &request.instance_id,
        rack_id: &request.rack_id,
        can_join: request.rebalance_timeout_ms != -1 && held == Some(Tasks::default()),
    })?;
    let joins = request.member_epoch == 0;
    ensure!(
        request.topology.is_some() == joins,
        InvalidRequest,
        "a member gives its topology when it joins, and only then"
    );
    let member = GroupHeartbeatRequest {
        group: request.group_id.to_string(),
        member_id: request.member_id.to_string(),
        member_epoch: request.member_epoch,
        instance_id: owned(&request.instance_id),
        rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().ok(),
        client_id: exchange.client_id.to_string(),
        ..Default::default()
    };
    Ok(Heartbeat {
        member,
        rack: owned(&request.rack_id),
        topology: request.topology.as_ref().map(topology).transpose()?,
        owned: held,
        process_id: owned(&request.process_id),
        endpoint: request
            .user_endpoint
            .as_ref()
            .map(|at| StreamsEndpoint { host: at.host.to_string(), port: at.port.into() }),
        tags: request.client_tags.as_deref().map(map_of),
        shuts_application_down: request.shutdown_application,
    })
}

fn user_endpoint(endpoint: StreamsEndpoint) -> Endpoint {
    build!(Endpoint { host: text(endpoint.host), port: endpoint.port as u16 })
}

fn hosted(host: Host) -> EndpointToPartitions {
    let topics = |partitions: Vec<TopicPartition>| {
        let topics = by_topic(partitions.into_iter().map(|at| (at.topic, at.partition)));
        topics.map(|(topic, partitions)| build!(HostedTopic { topic: name(topic), partitions: partitions })).collect()
    };
    build!(EndpointToPartitions {
        user_endpoint: user_endpoint(host.endpoint),
        active_partitions: topics(host.active),
        standby_partitions: topics(host.standby)
    })
}

/// Clients only compare it with the last, so a hash serves and needs no storing.
fn epoch_of(hosts: &[Host]) -> i32 {
    let mut hasher = DefaultHasher::new();
    for host in hosts {
        (&host.endpoint, &host.active, &host.standby).hash(&mut hasher);
    }
    if hosts.is_empty() { 0 } else { (hasher.finish() >> 33) as i32 | 1 }
}

pub async fn heartbeat(exchange: Exchange, request: StreamsGroupHeartbeatRequest) -> StreamsGroupHeartbeatResponse {
    let answer =
        async { exchange.node.groups.streams_heartbeat(&exchange.caller, translate(&exchange, &request)?).await }.await;
    let response =
        build!(StreamsGroupHeartbeatResponse { error_code: exchange.code(&answer), error_message: message(&answer) });
    let Ok(Answer { member, tasks, statuses, hosts, .. }) = answer else { return response };
    let response = response.with_member_id(text(member.member_id)).with_member_epoch(member.member_epoch);
    if member.member_epoch < 0 {
        return response;
    }
    let status = |status: rules::Status| {
        build!(Status { status_code: status.condition as i8, status_detail: text(status.detail) })
    };
    let epoch = epoch_of(&hosts);
    build!(StreamsGroupHeartbeatResponse {
        heartbeat_interval_ms: member.heartbeat_interval_ms as i32,
        acceptable_recovery_lag: ACCEPTABLE_RECOVERY_LAG,
        task_offset_interval_ms: TASK_OFFSET_INTERVAL_MS,
        status: Some(statuses.into_iter().map(status).collect()),
        active_tasks: Some(task_ids(tasks.active)),
        standby_tasks: Some(task_ids(tasks.standby)),
        warmup_tasks: Some(Vec::new()),
        endpoint_information_epoch: epoch,
        partitions_by_user_endpoint: (epoch != request.endpoint_information_epoch)
            .then(|| hosts.into_iter().map(hosted).collect()),
        member_id: response.member_id,
        member_epoch: response.member_epoch
    })
}
