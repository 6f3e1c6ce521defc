//! StreamsGroupDescribe.

use super::{Exchange, wire::*};
use kafka_protocol::messages::streams_group_describe_response::{
    Assignment, DescribedGroup, Endpoint, KeyValue, Member as DescribedMember, Subtopology as DescribedSubtopology,
    TaskIds, TopicInfo, Topology as DescribedTopology,
};
use kafka_protocol::messages::{StreamsGroupDescribeRequest, StreamsGroupDescribeResponse};
use minikafka_node::streams::{self as rules, ConfiguredTopology, Tasks};
use minikafka_types::Result;
use minikafka_types::api::{GroupKind, Resource};
use minikafka_types::internal::{StreamsTopic, Topology};
use std::collections::BTreeMap;

const DESCRIPTION_NOT_STORED: i8 = 1;

fn pairs_of(map: &BTreeMap<String, String>) -> Vec<KeyValue> {
    map.iter().map(|(key, value)| build!(KeyValue { key: text(key), value: text(value) })).collect()
}

fn task_ids(tasks: rules::TaskIds) -> Vec<TaskIds> {
    tasks
        .into_iter()
        .map(|(id, partitions)| build!(TaskIds { subtopology_id: text(id), partitions: partitions }))
        .collect()
}

fn describe_topology(topology: &Topology, layout: Option<&ConfiguredTopology>) -> DescribedTopology {
    let names = |names: &[String]| names.iter().map(name).collect();
    let topic = |topic: &StreamsTopic| {
        build!(TopicInfo {
            name: name(&topic.name),
            partitions: layout
                .and_then(|layout| layout.partitions.get(&topic.name))
                .copied()
                .unwrap_or(topic.partitions),
            replication_factor: topic.replication_factor as i16,
            topic_configs: pairs_of(&topic.configs)
        })
    };
    let parts = topology.subtopologies.iter().map(|part| {
        build!(DescribedSubtopology {
            subtopology_id: text(&part.id),
            source_topics: names(&part.sources),
            repartition_sink_topics: names(&part.repartition_sinks),
            state_changelog_topics: part.changelogs.iter().map(topic).collect(),
            repartition_source_topics: part.repartition_sources.iter().map(topic).collect()
        })
    });
    build!(DescribedTopology { epoch: topology.epoch, subtopologies: Some(parts.collect()) })
}

fn describe_member(member: rules::MemberDescription) -> DescribedMember {
    let assignment = |Tasks { active, standby }| {
        build!(Assignment {
            active_tasks: task_ids(active),
            standby_tasks: task_ids(standby),
            warmup_tasks: Vec::new()
        })
    };
    let rules::MemberDescription { profile, process, epoch, assigned, target } = member;
    build!(DescribedMember {
        member_id: text(profile.id),
        member_epoch: epoch,
        instance_id: profile.instance_id.map(text),
        rack_id: profile.rack.map(text),
        client_id: text(profile.client_id),
        client_host: text(format!("/{}", profile.host)),
        topology_epoch: process.topology_epoch,
        process_id: text(process.id),
        user_endpoint: process.endpoint.map(|at| build!(Endpoint { host: text(at.host), port: at.port as u16 })),
        client_tags: pairs_of(&process.tags),
        assignment: assignment(assigned),
        target_assignment: assignment(target)
    })
}

async fn describe_one(exchange: &Exchange, id: &str, request: &StreamsGroupDescribeRequest) -> Result<DescribedGroup> {
    let info = exchange.describe_group_of_type(id, GroupKind::Streams.name()).await?;
    let (group, layout) = exchange.node.groups.describe_streams_group(&exchange.caller, id).await?;
    let topology = group.topology;
    exchange.keep(4 * prost::Message::encoded_len(&topology));
    let is_asked = request.include_authorized_operations;
    Ok(build!(DescribedGroup {
        group_state: text(info.state),
        group_epoch: group.epoch,
        assignment_epoch: group.epoch,
        members: group.members.into_iter().map(describe_member).collect(),
        topology: Some(describe_topology(&topology, layout.as_ref())),
        authorized_operations: if is_asked { exchange.operations(Resource::Group, id) } else { NOT_ASKED },
        topology_description_status: if request.include_topology_description { DESCRIPTION_NOT_STORED } else { 0 },
        assignor_name: Some(text(info.assignor))
    }))
}

pub async fn describe(exchange: Exchange, request: StreamsGroupDescribeRequest) -> StreamsGroupDescribeResponse {
    let mut response = StreamsGroupDescribeResponse::default();
    for id in &request.group_ids {
        let described = describe_one(&exchange, id, &request).await;
        let error_code = exchange.code(&described);
        let error_message = message(&described);
        let group = described.unwrap_or_default().with_group_id(id.clone());
        response.groups.push(group.with_error_code(error_code).with_error_message(error_message));
    }
    response
}
