//! FindCoordinator, the group protocol of KIP-848, ListGroups and DeleteGroups.

use super::{Exchange, wire::*};
use kafka_protocol::messages::{
    consumer_group_describe_response as described, consumer_group_heartbeat_response as assigned,
};
use kafka_protocol::messages::{
    delete_groups_response::DeletableGroupResult, find_coordinator_response::Coordinator,
    list_groups_response::ListedGroup, *,
};
use kafka_protocol::protocol::StrBytes;
use minikafka_types::api::{self, TopicPartition};
use minikafka_types::{Result, ensure, error};

async fn coordinator_of(exchange: &Exchange, key: StrBytes, kind: i8) -> Coordinator {
    let found = async {
        let id = match kind {
            0 => exchange.node.groups.find_coordinator(&exchange.caller, &key).await?,
            1 => exchange.node.transactions.find_transaction_coordinator(&exchange.caller, &key).await?,
            _ => return Err(error!(InvalidRequest, "a coordinator is that of a group or of a transactional id")),
        };
        exchange
            .live_brokers()
            .await
            .into_iter()
            .find(|broker| broker.id == id.0)
            .ok_or_else(|| error!(CoordinatorNotAvailable, "broker {id} is fenced"))
    };
    let found = found.await;
    let (id, (host, port)) = found.as_ref().map_or((-1, endpoint("")), |broker| (broker.id, endpoint(&broker.address)));
    build!(Coordinator {
        key: key,
        node_id: id.into(),
        host: host,
        port: port,
        error_code: exchange.code(&found),
        error_message: message(&found)
    })
}

pub async fn find_coordinator(exchange: Exchange, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    if exchange.version < 4 {
        let one = coordinator_of(&exchange, request.key, request.key_type).await;
        return build!(FindCoordinatorResponse {
            error_code: one.error_code,
            error_message: one.error_message,
            node_id: one.node_id,
            host: one.host,
            port: one.port
        });
    }
    let mut response = FindCoordinatorResponse::default();
    for key in request.coordinator_keys {
        response.coordinators.push(coordinator_of(&exchange, key, request.key_type).await);
    }
    response
}

pub fn grouped(partitions: Vec<TopicPartition>) -> impl Iterator<Item = ((u64, String), Vec<i32>)> {
    by_topic(partitions.into_iter().map(|at| ((at.topic_id, at.topic), at.partition)))
}

pub fn is_blank(name: &Option<StrBytes>) -> bool {
    name.as_ref().is_some_and(|name| name.trim().is_empty())
}

/// What the heartbeats of consumers and of Streams have in common.
pub struct MemberForm<'a> {
    pub lacks_id: bool,
    pub epoch: i32,
    pub instance_id: &'a Option<StrBytes>,
    pub rack_id: &'a Option<StrBytes>,
    /// It has a rebalance timeout, and owns nothing.
    pub can_join: bool,
}

/// What Kafka asks of a heartbeat beyond what the node does.
pub fn check_member_form(form: MemberForm) -> Result<()> {
    let lacks_name = form.lacks_id || is_blank(form.instance_id) || is_blank(form.rack_id);
    ensure!(!lacks_name, InvalidRequest, "the ids of a group, a member, an instance and a rack cannot be empty");
    match form.epoch {
        0 => ensure!(form.can_join, InvalidRequest, "a member joins with a timeout, and owning nothing"),
        -2 => ensure!(form.instance_id.is_some(), InvalidRequest, "only a static member leaves for a while"),
        epoch => ensure!(epoch >= -1, InvalidRequest, "{epoch} is no member epoch"),
    }
    Ok(())
}

fn check_form(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<()> {
    let lacks_member_id = request.member_id.is_empty() && (version >= 1 || request.member_epoch != 0);
    check_member_form(MemberForm {
        lacks_id: request.group_id.is_empty() || lacks_member_id,
        epoch: request.member_epoch,
        instance_id: &request.instance_id,
        rack_id: &request.rack_id,
        can_join: request.rebalance_timeout_ms != -1 && request.topic_partitions.as_ref().is_some_and(Vec::is_empty),
    })
}

pub async fn heartbeat(exchange: Exchange, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let formed = check_form(&request, exchange.version);
    let held = request.topic_partitions.map(|topics| {
        let each =
            topics.iter().flat_map(|topic| topic.partitions.iter().map(|&partition| (topic.topic_id, partition)));
        api::Partitions {
            partitions: each
                .map(|(id, partition)| TopicPartition { topic: String::new(), partition, topic_id: topic_id(id) })
                .collect(),
        }
    });
    let beat = api::GroupHeartbeatRequest {
        group: request.group_id.to_string(),
        member_id: request.member_id.to_string(),
        member_epoch: request.member_epoch,
        topics: request
            .subscribed_topic_names
            .map(|names| api::TopicNames { names: names.iter().map(|name| name.to_string()).collect() }),
        topic_regex: owned(&request.subscribed_topic_regex),
        owned: held,
        instance_id: owned(&request.instance_id),
        rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().ok(),
        assignor: owned(&request.server_assignor),
        client_id: exchange.client_id.to_string(),
    };
    let answer = async {
        formed?;
        exchange.call(beat).await
    }
    .await;
    let mut response =
        build!(ConsumerGroupHeartbeatResponse { error_code: exchange.code(&answer), error_message: message(&answer) });
    if let Ok(answer) = answer {
        let topics = grouped(answer.assigned).map(|((id, _), partitions)| {
            build!(assigned::TopicPartitions { topic_id: uuid(id), partitions: partitions })
        });
        response.assignment =
            (answer.member_epoch >= 0).then(|| build!(assigned::Assignment { topic_partitions: topics.collect() }));
        response.member_id = Some(text(answer.member_id));
        response.member_epoch = answer.member_epoch;
        response.heartbeat_interval_ms = answer.heartbeat_interval_ms as i32;
    }
    response
}

fn describe_member(member: api::MemberInfo) -> described::Member {
    let assignment = |partitions| {
        let topic = |((id, topic), partitions): ((u64, String), _)| {
            build!(described::TopicPartitions { topic_id: uuid(id), topic_name: name(topic), partitions: partitions })
        };
        build!(described::Assignment { topic_partitions: grouped(partitions).map(topic).collect() })
    };
    build!(described::Member {
        member_id: text(member.id),
        instance_id: member.instance_id.map(text),
        member_epoch: member.epoch,
        client_id: text(member.client_id),
        client_host: text(format!("/{}", member.host)),
        subscribed_topic_names: member.topics.into_iter().map(name).collect(),
        subscribed_topic_regex: Some(text(member.topic_regex.unwrap_or_default())),
        assignment: assignment(member.partitions),
        target_assignment: assignment(member.target),
        member_type: (!member.classic).into(),
    })
}

pub async fn describe(exchange: Exchange, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let mut response = ConsumerGroupDescribeResponse::default();
    for id in request.group_ids {
        let info = exchange.describe_group_of_type(&id, api::GroupKind::Consumer.name()).await;
        let error_code = exchange.code(&info);
        let error_message = message(&info);
        let is_asked = request.include_authorized_operations && info.is_ok();
        let info = info.unwrap_or_default();
        response.groups.push(build!(described::DescribedGroup {
            error_code: error_code,
            error_message: error_message,
            authorized_operations: if is_asked { exchange.operations(api::Resource::Group, &id) } else { NOT_ASKED },
            group_id: id,
            group_state: text(info.state),
            group_epoch: info.epoch,
            assignment_epoch: info.epoch,
            assignor_name: text(info.assignor),
            members: info.members.into_iter().map(describe_member).collect(),
        }));
    }
    response
}

pub async fn list_groups(exchange: Exchange, request: ListGroupsRequest) -> ListGroupsResponse {
    let listed = exchange.call(api::ListGroupsRequest { local: true, ..Default::default() }).await;
    let passes = |filter: &[StrBytes], value: &str| {
        filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(value))
    };
    let groups = listed.iter().flat_map(|listed| &listed.groups).filter_map(|info| {
        let kind = info.type_name();
        (passes(&request.states_filter, &info.state) && passes(&request.types_filter, kind)).then(|| {
            build!(ListedGroup {
                group_id: text(&info.group).into(),
                protocol_type: text(&info.protocol_type),
                group_state: text(&info.state),
                group_type: text(kind)
            })
        })
    });
    build!(ListGroupsResponse { error_code: exchange.code(&listed), groups: groups.collect() })
}

pub async fn delete_groups(exchange: Exchange, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut response = DeleteGroupsResponse::default();
    for id in request.groups_names {
        let deleted = exchange.call(api::DeleteGroupRequest { group: id.to_string() }).await;
        response.results.push(build!(DeletableGroupResult { group_id: id, error_code: exchange.code(&deleted) }));
    }
    response
}
