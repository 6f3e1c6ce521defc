//! Up to format level 5 a member's tasks are stored where a consumer's partitions are, under made-up topic ids: the
//! number of the subtopology, plus 2^32 for a standby.

use minikafka_types::TopicId;
use minikafka_types::api::GroupKind;
use minikafka_types::internal::{PartitionKey, StoredGroup, StoredTask};
use std::mem::take;

const STANDBY: u64 = 1 << 32;

pub fn has_packed_tasks(group: &StoredGroup) -> bool {
    let mut lists = group.members.values().flat_map(|member| [&member.target, &member.assigned, &member.revoking]);
    group.kind == GroupKind::Streams && lists.any(|keys| !keys.is_empty())
}

pub fn unpack_tasks(group: &mut StoredGroup) {
    let task = |PartitionKey { topic_id: TopicId(id), index }| StoredTask {
        subtopology: (id % STANDBY) as u32,
        partition: index,
        is_standby: id >= STANDBY,
    };
    for member in group.members.values_mut() {
        let streams = member.streams.get_or_insert_default();
        streams.target.extend(take(&mut member.target).into_iter().map(task));
        streams.assigned.extend(take(&mut member.assigned).into_iter().map(task));
        streams.revoking.extend(take(&mut member.revoking).into_iter().map(task));
    }
}

/// For a cluster in which the last release may still have to read the group.
pub fn pack_tasks(group: &mut StoredGroup) {
    let key = |StoredTask { subtopology, partition, is_standby }| PartitionKey {
        topic_id: TopicId(u64::from(subtopology) + if is_standby { STANDBY } else { 0 }),
        index: partition,
    };
    for member in group.members.values_mut() {
        let Some(streams) = &mut member.streams else { continue };
        member.target.extend(take(&mut streams.target).into_iter().map(key));
        member.assigned.extend(take(&mut streams.assigned).into_iter().map(key));
        member.revoking.extend(take(&mut streams.revoking).into_iter().map(key));
    }
}
