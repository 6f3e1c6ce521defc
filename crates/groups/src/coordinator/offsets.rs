//! Committed offsets, and the end of groups.

use super::Coordinator;
use crate::group::Membership;
use crate::pending::Place;
use crate::roster::Sender;
use crate::surroundings::Lookup;
use minikafka_types::Typed;
use minikafka_types::api::{CommitOffsetsRequest, GroupKind, GroupOffset, MemberInfo, TopicPartition};
use minikafka_types::coordinator::Now;
use minikafka_types::internal::{PartitionKey, StoredOffset};
use minikafka_types::losses::rewound;
use minikafka_types::{LeaderEpoch, Offset, Result, TopicId, ensure, error};

const MAX_METADATA_BYTES: usize = 4096;

pub(crate) fn checked_offset(
    group: &str,
    given: GroupOffset,
    lookup: Lookup,
    now: Now,
) -> Result<(Place, StoredOffset)> {
    let GroupOffset { topic, partition, offset, leader_epoch, metadata, as_of_epoch, .. } = given;
    ensure!(
        metadata.len() <= MAX_METADATA_BYTES,
        OffsetMetadataTooLarge,
        "an offset's metadata is at most {MAX_METADATA_BYTES} bytes"
    );
    let state = lookup(&topic, partition)?;
    // Some of Kafka's clients send a 0 that means nothing, so their epoch counts only where it is ahead of ours.
    let latest_epoch = state.leader_epoch.0.max(leader_epoch.unwrap_or(0));
    let stored = StoredOffset {
        as_of_epoch: as_of_epoch.unwrap_or(latest_epoch),
        offset: Offset(offset),
        leader_epoch: leader_epoch.map(LeaderEpoch),
        metadata,
        topic_id: state.topic_id,
        committed_at: now.wall_ms,
        followed: false,
    };
    Ok((Place { group: group.into(), topic, partition }, stored))
}

pub(crate) fn check_all<T>(checked: &[Result<T>], all_or_none: bool) -> Result<()> {
    let refusal = checked.iter().find_map(|one| one.as_ref().err()).filter(|_| all_or_none);
    refusal.map_or(Ok(()), |refusal| Err(refusal.clone()))
}

pub(crate) fn keys_of(checked: &[Result<(Place, StoredOffset)>]) -> Vec<PartitionKey> {
    checked
        .iter()
        .flatten()
        .map(|(place, stored)| PartitionKey { topic_id: stored.topic_id, index: place.partition })
        .collect()
}

fn reads(members: &[MemberInfo], topic: &String) -> bool {
    members
        .iter()
        .any(|member| member.topics.contains(topic) || member.partitions.iter().any(|own| own.topic == *topic))
}

pub(crate) fn trails(topic: &str, partition: i32) -> minikafka_types::Error {
    error!(
        NonEmptyGroup,
        "it is in use here, so it does not follow, but it is further at the source in {topic}/{partition}"
    )
}

impl Coordinator {
    pub(crate) fn store_offset(&mut self, place: Place, stored: StoredOffset) {
        let Place { group, topic, partition } = place;
        self.effects.store_offset(&group, &topic, partition, Some(stored.clone().encode()));
        self.groups.entry(group).or_default().offsets.insert((topic, partition), stored);
    }

    pub fn commit(&mut self, request: CommitOffsetsRequest, lookup: Lookup, now: Now) -> Result<Vec<Result<()>>> {
        let CommitOffsetsRequest { group: name, member_id, member_epoch, instance_id, offsets, all_or_none } = request;
        let checked: Vec<_> = offsets.into_iter().map(|given| checked_offset(&name, given, lookup, now)).collect();
        check_all(&checked, all_or_none)?;
        self.change(&name, now, |group, change| {
            group.check_has_offsets()?;
            // A consumer that assigns partitions to itself may still send an id.
            if member_id.is_empty() || (member_epoch < 0 && !group.has_members()) {
                ensure!(!group.has_members(), UnknownMemberId, "group {name:?} has members; stop them first");
            } else {
                let sender = Sender { member: &member_id, instance: instance_id.as_deref(), generation: member_epoch };
                group.check_commit(&sender, &keys_of(&checked))?;
                if let Membership::Classic(classic) = &group.membership {
                    classic.check_is_not_syncing()?;
                }
            }
            if checked.iter().any(Result::is_ok) {
                group.record_if_new(change);
            }
            Ok(())
        })?;
        let store = |checked: Result<_>| {
            let (place, stored) = checked?;
            self.pending.supersede(&place, u64::MAX, &mut self.effects);
            self.store_offset(place, stored);
            Ok(())
        };
        Ok(checked.into_iter().map(store).collect())
    }

    /// Takes a group's offsets from a mirror's source. What the group does here wins, and is an error if it lies behind.
    pub fn follow(&mut self, name: &str, offsets: Vec<GroupOffset>, lookup: Lookup, now: Now) -> Result<()> {
        let group = self.groups.get(name);
        group.map_or(Ok(()), |group| group.check_has_offsets())?;
        let members = self.describe(name, lookup).unwrap_or_default().members;
        let mut news = Vec::new();
        let mut trailing = None;
        // The source's leader epochs mean nothing here.
        let offsets = offsets.into_iter().map(|given| GroupOffset { leader_epoch: None, as_of_epoch: None, ..given });
        for (place, given) in offsets.filter_map(|given| checked_offset(name, given, lookup, now).ok()) {
            let known = group.and_then(|group| group.offsets.get(&(place.topic.clone(), place.partition)));
            let known = known.filter(|known| known.topic_id == given.topic_id);
            if reads(&members, &place.topic) || known.is_some_and(|known| !known.followed) {
                trailing = trailing.or(known.is_none_or(|known| known.offset < given.offset).then_some(place));
            } else if known.is_none_or(|known| known.offset != given.offset || known.metadata != given.metadata) {
                news.push((place, StoredOffset { followed: true, ..given }));
            }
        }
        if !news.is_empty() {
            self.change(name, now, |group, change| {
                group.record_if_new(change);
                Ok(())
            })?;
        }
        for (place, stored) in news {
            self.store_offset(place, stored);
        }
        trailing.map_or(Ok(()), |place| Err(trails(&place.topic, place.partition)))
    }

    /// Those of a deleted topic do not apply to a new one of the same name.
    pub fn offsets(&self, name: &str, lookup: Lookup) -> Vec<GroupOffset> {
        let all = self.groups.get(name).into_iter().flat_map(|group| &group.offsets);
        let current = all.filter_map(|((topic, partition), stored)| {
            let state = lookup(topic, *partition).ok().filter(|state| state.topic_id == stored.topic_id)?;
            let offset = rewound(stored.offset.0, stored.as_of_epoch, &state.losses);
            Some(GroupOffset {
                topic: topic.clone(),
                partition: *partition,
                offset,
                leader_epoch: stored.leader_epoch.filter(|_| offset == stored.offset.0).into_wire(),
                metadata: stored.metadata.clone(),
                as_of_epoch: Some(stored.as_of_epoch.max(state.leader_epoch.0)),
                ..Default::default()
            })
        });
        current.collect()
    }

    pub fn delete_offsets(
        &mut self,
        name: &str,
        partitions: &[TopicPartition],
        lookup: Lookup,
        now: Now,
    ) -> Result<Vec<Result<()>>> {
        let members = self.describe(name, lookup)?.members;
        let check = |TopicPartition { topic, partition, .. }: &TopicPartition| {
            let key = lookup(topic, *partition)?.key();
            ensure!(!reads(&members, topic), GroupSubscribedToTopic, "group {name:?} is reading {topic}");
            Ok(key)
        };
        let checked = Vec::from_iter(partitions.iter().map(check));
        self.change(name, now, |group, _| {
            if let Some(queues) = group.queues_mut() {
                checked.iter().flatten().for_each(|key| queues.remove(*key));
            }
            Ok(())
        })?;
        for (TopicPartition { topic, partition, .. }, _) in
            partitions.iter().zip(&checked).filter(|(_, key)| key.is_ok())
        {
            let known = self.groups.get_mut(name).and_then(|group| group.offsets.remove(&(topic.clone(), *partition)));
            if known.is_some() {
                self.effects.store_offset(name, topic, *partition, None);
            }
            let place = Place { group: name.into(), topic: topic.clone(), partition: *partition };
            self.pending.supersede(&place, u64::MAX, &mut self.effects);
        }
        self.forget_if_blank(name);
        Ok(checked.into_iter().map(|key| key.map(drop)).collect())
    }

    pub fn delete(&mut self, name: &str) -> Result<()> {
        ensure!(!self.existing(name)?.has_members(), NonEmptyGroup, "group {name:?} has members; stop them first");
        let mut group = self.groups.remove(name).unwrap_or_default();
        if let Some(queues) = group.queues_mut() {
            queues.keep_topics(|_| false);
            queues.store_changes(name, Now::default(), &mut self.effects);
        }
        for (topic, partition) in group.offsets.into_keys() {
            self.effects.store_offset(name, &topic, partition, None);
        }
        for place in self.pending.places_of(name).cloned().collect::<Vec<_>>() {
            self.pending.supersede(&place, u64::MAX, &mut self.effects);
        }
        self.effects.store_group(name, None);
        Ok(())
    }

    /// Drops the offsets of deleted topics, and groups that have long had no member and no commit. A share group stays.
    pub fn clean_up(&mut self, topic_exists: impl Fn(TopicId) -> bool, now: Now) {
        let mut dead = Vec::new();
        for (name, group) in &mut self.groups {
            for ((topic, partition), _) in group.offsets.extract_if(.., |_, stored| !topic_exists(stored.topic_id)) {
                self.effects.store_offset(name, &topic, partition, None);
            }
            if let Some(queues) = group.queues_mut() {
                queues.keep_topics(&topic_exists);
                queues.store_changes(name, now, &mut self.effects);
            }
            let last_used = group.offsets.values().map(|stored| stored.committed_at).fold(group.emptied_at, i64::max);
            if group.roster().sessions().is_empty()
                && group.kind() != GroupKind::Share
                && self.pending.places_of(name).next().is_none()
                && now.wall_ms.saturating_sub(last_used) >= self.limits.offset_retention_ms as i64
            {
                dead.push(name.clone());
            }
        }
        for name in dead.iter() {
            let _ = self.delete(name);
        }
    }
}
