//! Groups as an operator sees them.

use crate::consumer_protocol::{MAX_ITEMS, classic_partitions, metadata, topics_within};
use crate::{Coordinator, group::Group, offsets::Lookup, streams};
use minikafka_types::api::{GroupInfo, GroupKind, MemberInfo, TopicPartition};
use minikafka_types::internal::{Member, PartitionKey, Phase, StoredGroup};
use minikafka_types::{Code, Error, Result};
use std::cell::Cell;
use std::ops::Bound;

pub fn named(member: &Member, keys: &[PartitionKey]) -> Vec<TopicPartition> {
    let name = |key: &PartitionKey| {
        member.subscribed.iter().find(|topic| topic.topic_id == key.topic_id).map(|topic| topic.name.clone())
    };
    keys.iter()
        .map(|key| TopicPartition {
            topic: name(key).unwrap_or_default(),
            partition: key.index,
            topic_id: key.topic_id.0,
        })
        .collect()
}

fn member_info(group: &StoredGroup, member: &Member, room: &Cell<usize>) -> MemberInfo {
    let Member { id, instance_id, client_id, host, epoch, topics, topic_regex, assignment, .. } = member.clone();
    let partitions = named(member, &member.assigned);
    let target = named(member, &member.target);
    let topic_regex = Some(topic_regex).filter(|regex| !regex.is_empty());
    let mut info = MemberInfo {
        id,
        instance_id,
        client_id,
        host,
        topics,
        partitions,
        epoch,
        topic_regex,
        target,
        classic: member.is_classic(),
        rack: member.rack.clone(),
        ..Default::default()
    };
    info.classic_metadata = metadata(member, &group.protocol).unwrap_or_default();
    info.classic_assignment = assignment;
    if !group.server_assigns && group.protocol_type == "consumer" {
        info.topics = topics_within(&info.classic_metadata, room);
        info.partitions = classic_partitions(&info.classic_assignment, room);
    }
    if let Some(application) = &group.streams {
        let subtopologies = &application.topology.subtopologies;
        let has_room = |_: &&String| room.replace(room.get().saturating_sub(1)) > 0;
        info.topics = subtopologies.iter().flat_map(streams::inputs).take_while(has_room).cloned().collect();
        info.partitions =
            streams::partitions_of(&application.topology, member.assigned.iter().filter(|key| streams::is_active(key)));
        info.target =
            streams::partitions_of(&application.topology, member.target.iter().filter(|key| streams::is_active(key)));
    }
    info
}

fn outline(name: &str, group: &StoredGroup) -> GroupInfo {
    let moving = |member: &Member| member.epoch != group.epoch || member.assigned.len() != member.target.len();
    let state = match group.phase {
        _ if group.members.is_empty() => "Empty",
        _ if group.kind == GroupKind::Share => "Stable",
        _ if group.streams.as_ref().is_some_and(|application| application.task_counts.is_empty()) => "NotReady",
        Phase::Joining => "PreparingRebalance",
        Phase::Syncing => "CompletingRebalance",
        Phase::Stable if group.server_assigns && group.members.values().any(moving) => "Reconciling",
        Phase::Stable => "Stable",
    };
    let protocol_type = group.protocol_type.clone();
    let assignor = group.protocol.clone();
    GroupInfo {
        group: name.into(),
        state: state.into(),
        classic: !group.server_assigns,
        protocol_type,
        assignor,
        epoch: group.epoch,
        kind: group.kind.into(),
        ..Default::default()
    }
}

impl Coordinator {
    pub fn describe(&self, name: &str, lookup: Lookup) -> Result<GroupInfo> {
        let Group { stored: group, offsets: stored_offsets, queues, .. } = self.existing(name)?;
        let is_partly_hidden = Cell::new(false);
        let note_denial =
            |error: &Error| is_partly_hidden.update(|was| was || error.code == Code::TopicAuthorizationFailed);
        let lookup: Lookup = &|topic, partition| lookup(topic, partition).inspect_err(note_denial);
        let mut offsets = self.offsets(name, lookup);
        for at in &mut offsets {
            at.committed_at = stored_offsets.get(&(at.topic.clone(), at.partition)).map(|stored| stored.committed_at);
        }
        offsets.extend(queues.offsets(lookup));
        let room = Cell::new(MAX_ITEMS);
        let members = group.members.values().map(|member| member_info(group, member, &room)).collect();
        Ok(GroupInfo { members, offsets, is_partly_hidden: is_partly_hidden.get(), ..outline(name, group) })
    }

    /// Without members and offsets.
    pub fn list(&self) -> impl Iterator<Item = GroupInfo> {
        self.groups.iter().map(|(name, group)| outline(name, &group.stored))
    }

    /// Those that come after `name`, in order.
    pub fn names_after(&self, name: &str) -> impl Iterator<Item = &String> {
        self.groups.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(name, _)| name)
    }

    pub fn outline(&self, name: &str) -> Result<GroupInfo> {
        Ok(outline(name, &self.existing(name)?.stored))
    }
}
