//! ShareGroupHeartbeat, ShareGroupDescribe, and the calls for a share group's offsets.

use super::groups::{grouped, is_blank};
use super::{Exchange, offsets::results, wire::*};
use kafka_protocol::messages::alter_share_group_offsets_response::*;
use kafka_protocol::messages::delete_share_group_offsets_response::*;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as OffsetsOfGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as DescribedOffsets,
    DescribeShareGroupOffsetsResponsePartition as DescribedPartition,
    DescribeShareGroupOffsetsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest, ShareGroupDescribeRequest,
    ShareGroupDescribeResponse, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
    share_group_describe_response as described, share_group_heartbeat_response as assigned,
};
use kafka_protocol::messages::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse};
use minikafka_inspect::Place;
use minikafka_inspect::groups::lag::{self, PartitionLag};
use minikafka_types::api::{self, GroupInfo, GroupKind, Operation, Resource};
use minikafka_types::{Code, Millis, Result, ensure};
use uuid::Uuid;

/// After this, a lag is given as unknown.
const LAG_MS: Millis = 5000;

fn check_form(request: &ShareGroupHeartbeatRequest) -> Result<()> {
    let lacks_name = request.group_id.is_empty() || request.member_id.is_empty() || is_blank(&request.rack_id);
    ensure!(!lacks_name, InvalidRequest, "the ids of a group, a member and a rack cannot be empty");
    let has_topics = request.subscribed_topic_names.as_ref().is_some_and(|names| !names.is_empty());
    ensure!(request.member_epoch != 0 || has_topics, InvalidRequest, "a member joins with its topics");
    Ok(())
}

pub async fn heartbeat(exchange: Exchange, request: ShareGroupHeartbeatRequest) -> ShareGroupHeartbeatResponse {
    let names = request.subscribed_topic_names.as_ref();
    let beat = api::ShareGroupHeartbeatRequest {
        group: request.group_id.to_string(),
        member_id: request.member_id.to_string(),
        member_epoch: request.member_epoch,
        topics: names.map(|names| api::TopicNames { names: names.iter().map(|name| name.to_string()).collect() }),
        client_id: exchange.client_id.to_string(),
        rack: owned(&request.rack_id),
    };
    let answer = async {
        check_form(&request)?;
        exchange.call(beat).await
    };
    let answer = answer.await;
    let mut response =
        build!(ShareGroupHeartbeatResponse { error_code: exchange.code(&answer), error_message: message(&answer) });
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
    let topics = grouped(member.partitions).map(|((id, topic), partitions)| {
        build!(described::TopicPartitions { topic_id: uuid(id), topic_name: name(topic), partitions: partitions })
    });
    build!(described::Member {
        member_id: text(member.id),
        rack_id: member.rack.map(text),
        member_epoch: member.epoch,
        client_id: text(member.client_id),
        client_host: text(format!("/{}", member.host)),
        subscribed_topic_names: member.topics.into_iter().map(name).collect(),
        assignment: build!(described::Assignment { topic_partitions: topics.collect() }),
    })
}

pub async fn describe(exchange: Exchange, request: ShareGroupDescribeRequest) -> ShareGroupDescribeResponse {
    let mut response = ShareGroupDescribeResponse::default();
    for id in request.group_ids {
        let info = exchange.describe_group_of_type(&id, GroupKind::Share.name()).await;
        let is_asked = request.include_authorized_operations && info.is_ok();
        let mut group = build!(described::DescribedGroup {
            error_code: exchange.code(&info),
            error_message: message(&info),
            authorized_operations: if is_asked { exchange.operations(Resource::Group, &id) } else { NOT_ASKED },
            group_id: id,
        });
        let info = info.unwrap_or_default();
        group.group_state = text(info.state);
        group.group_epoch = info.epoch;
        group.assignment_epoch = info.epoch;
        group.assignor_name = text(info.assignor);
        group.members = info.members.into_iter().map(describe_member).collect();
        response.groups.push(group);
    }
    response
}

impl Exchange {
    fn topic_uuid(&self, name: &str) -> Uuid {
        let is_visible = self.node.authorizer.require(&self.caller, Operation::Describe, Resource::Topic, name).is_ok();
        self.node.image().topic(name).ok().filter(|_| is_visible).map_or(Uuid::nil(), |topic| uuid(topic.id.0))
    }

    /// With its offsets.
    async fn share_group(&self, group: &str) -> Result<GroupInfo> {
        self.has_room()?;
        let info = self.call(api::DescribeGroupRequest { group: group.into() }).await?;
        ensure!(info.kind() == GroupKind::Share, GroupIdNotFound, "it is not a share group");
        self.keep(info.offsets.len() * minikafka_node::weight::ITEM_BYTES);
        Ok(info)
    }
}

async fn offsets_of(exchange: &Exchange, asked: &OffsetsOfGroup) -> Result<Vec<DescribedTopic>> {
    let info = match exchange.share_group(&asked.group_id).await {
        Err(error) if error.code == Code::GroupIdNotFound => GroupInfo::default(),
        info => GroupInfo { members: Vec::new(), ..info? },
    };
    // The ends of partitions are asked of their leaders.
    let caller = minikafka_node::Caller { routes_itself: false, ..(*exchange.caller).clone() };
    let begun = lag::GroupLag::new(info.clone()).partitions;
    let mut lags = lag::in_records(&exchange.node.on_behalf_of(&caller), vec![info], LAG_MS).await.remove(0).partitions;
    // Kafka knows no lag in a partition that the group has not come to.
    lags.retain(|place, _| begun.contains_key(place));
    let places: Vec<Place> = match &asked.topics {
        None => lags.keys().cloned().collect(),
        Some(topics) => topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|at| Place::new(&topic.topic_name, *at)))
            .collect(),
    };
    let partitions = places.into_iter().map(|place| {
        let PartitionLag { committed, records, .. } = lags.get(&place).cloned().unwrap_or_default();
        let allowed =
            exchange.node.authorizer.require(&exchange.caller, Operation::Describe, Resource::Topic, &place.topic);
        let partition = build!(DescribedPartition {
            partition_index: place.partition,
            start_offset: committed.unwrap_or(-1),
            leader_epoch: 0,
            lag: records.unwrap_or(-1),
            error_code: exchange.code(&allowed),
            error_message: message(&allowed)
        });
        (place.topic, partition)
    });
    let topic = |(topic, partitions): (String, _)| {
        build!(DescribedTopic {
            topic_id: exchange.topic_uuid(&topic),
            topic_name: name(topic),
            partitions: partitions
        })
    };
    Ok(by_topic(partitions).map(topic).collect())
}

pub async fn describe_offsets(
    exchange: Exchange,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let mut response = DescribeShareGroupOffsetsResponse::default();
    for asked in request.groups {
        let topics = offsets_of(&exchange, &asked).await;
        response.groups.push(build!(DescribedOffsets {
            group_id: asked.group_id,
            error_code: exchange.code(&topics),
            error_message: message(&topics),
            topics: topics.unwrap_or_default()
        }));
    }
    response
}

pub async fn alter_offsets(
    exchange: Exchange,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let given = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|at| (&topic.topic_name, at)));
    let offsets = Vec::from_iter(given.map(|(topic, at)| api::GroupOffset {
        topic: topic.to_string(),
        partition: at.partition_index,
        offset: at.start_offset,
        ..Default::default()
    }));
    let reset = api::ResetShareOffsetsRequest {
        group: request.group_id.to_string(),
        offsets: offsets.clone(),
        all_or_none: false,
    };
    let answer = exchange.call(reset).await;
    let mut response =
        build!(AlterShareGroupOffsetsResponse { error_code: exchange.code(&answer), error_message: message(&answer) });
    let partitions = offsets.into_iter().zip(results(answer.unwrap_or_default())).map(|(at, outcome)| {
        let partition = build!(AlterShareGroupOffsetsResponsePartition {
            partition_index: at.partition,
            error_code: exchange.code(&outcome),
            error_message: message(&outcome),
        });
        (at.topic, partition)
    });
    response.responses.extend(by_topic(partitions).map(|(topic, partitions)| {
        build!(AlterShareGroupOffsetsResponseTopic {
            topic_id: exchange.topic_uuid(&topic),
            topic_name: name(topic),
            partitions: partitions
        })
    }));
    response
}

async fn delete_topic(exchange: &Exchange, info: &GroupInfo, topic: &str) -> Result<()> {
    exchange.node.authorizer.require(&exchange.caller, Operation::Read, Resource::Topic, topic)?;
    let own = info.offsets.iter().filter(|at| at.topic == topic);
    let partitions =
        Vec::from_iter(own.map(|at| api::TopicPartition { topic: topic.into(), partition: at.partition, topic_id: 0 }));
    ensure!(!partitions.is_empty(), UnknownTopicOrPartition, "the group has no offsets in topic {topic:?}");
    let answer = exchange.call(api::DeleteOffsetsRequest { group: info.group.clone(), partitions }).await?;
    results(answer).into_iter().collect()
}

pub async fn delete_offsets(
    exchange: Exchange,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let info = async {
        exchange.node.authorizer.require(&exchange.caller, Operation::Delete, Resource::Group, &request.group_id)?;
        let info = exchange.share_group(&request.group_id).await?;
        ensure!(info.members.is_empty(), NonEmptyGroup, "the group has members; stop them first");
        Ok(info)
    };
    let info = info.await;
    let mut response =
        build!(DeleteShareGroupOffsetsResponse { error_code: exchange.code(&info), error_message: message(&info) });
    let Ok(info) = info else { return response };
    for topic in request.topics {
        let deleted = delete_topic(&exchange, &info, &topic.topic_name).await;
        response.responses.push(build!(DeleteShareGroupOffsetsResponseTopic {
            topic_id: if deleted.is_ok() { exchange.topic_uuid(&topic.topic_name) } else { Uuid::nil() },
            topic_name: topic.topic_name,
            error_code: exchange.code(&deleted),
            error_message: message(&deleted),
        }));
    }
    response
}
