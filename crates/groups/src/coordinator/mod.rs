//! All the groups of one partition: which of them a call is for, and what is stored of it.

mod describe;
mod following;
mod members;
mod offsets;
mod queues;
mod restores;
mod transactions;

use crate::change::Change;
use crate::effects::{Effects, key_of, malformed};
use crate::group::Group;
use crate::limits::Limits;
use crate::pending::{Pending, Place};
use crate::streams::level_5;
use minikafka_types::coordinator::{Now, Successors};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{GroupKey, PartitionKey, PendingOffset, StoredGroup, StoredOffset, StoredQueue};
use minikafka_types::transaction::Gate;
use minikafka_types::{Result, TopicId, Typed, api::Record, ensure, error};
use prost::Message;
use std::collections::{BTreeMap, BTreeSet};

const MAX_NAME_BYTES: usize = 1024;
/// A group is stored whole, and in a rebalance each member changes it. A larger one is stored once for many changes.
pub(crate) const STORED_AT_ONCE_MEMBERS: usize = 32;

#[derive(Default)]
pub struct Coordinator {
    limits: Limits,
    format_level: FormatLevel,
    pub(crate) groups: BTreeMap<String, Group>,
    /// Groups whose changes wait for [`Self::store_postponed`].
    postponed: BTreeSet<String>,
    /// Streams groups whose last record is in the form of level 5.
    packed: BTreeSet<String>,
    pending: Pending,
    gate: Gate,
    /// Those that its offsets have been moved to.
    successors: Successors,
    pub effects: Effects,
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!((1..=MAX_NAME_BYTES).contains(&name.len()), InvalidGroupId, "a group name has 1 to {MAX_NAME_BYTES} bytes");
    Ok(())
}

fn note_form(packed: &mut BTreeSet<String>, name: &str, stored: &StoredGroup) {
    if level_5::has_packed_tasks(stored) {
        packed.insert(name.into())
    } else {
        packed.remove(name)
    };
}

impl Coordinator {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Takes in a stored record. Every member gets a fresh session.
    pub fn replay(&mut self, record: Record, now: Now) -> Result<()> {
        let GroupKey { group: name, topic, partition, producer_id, topic_id } = key_of(&record)?;
        let value = record.value;
        if let Some(producer_id) = producer_id {
            let place = Place { group: name, topic, partition };
            match value.map(PendingOffset::decode).transpose().map_err(malformed)? {
                Some(pending) => self.pending.insert(place, producer_id, pending),
                None => drop(self.pending.remove(&place, producer_id)),
            }
            return Ok(());
        }
        let group = self.groups.entry(name.clone()).or_default();
        match value {
            value if let Some(id) = topic_id => {
                let stored = value.map(|value| StoredQueue::decode(&value[..])).transpose().map_err(malformed)?;
                group.restore_queue(PartitionKey { topic_id: TopicId(id), index: partition }, stored, now.ms);
            }
            // Copied, so that what is kept does not hold on to a whole batch.
            value if topic.is_empty() => {
                let stored = value
                    .map(|value| StoredGroup::decode(&value[..]))
                    .transpose()
                    .map_err(malformed)?
                    .unwrap_or_default();
                note_form(&mut self.packed, &name, &stored);
                group.restore(stored, now.ms);
            }
            Some(value) => {
                drop(group.offsets.insert((topic, partition), StoredOffset::decode(value).map_err(malformed)?))
            }
            None => drop(group.offsets.remove(&(topic, partition))),
        }
        self.forget_if_blank(&name);
        Ok(())
    }

    fn forget_if_blank(&mut self, name: &str) {
        if self.groups.get(name).is_some_and(Group::is_blank) {
            self.groups.remove(name);
        }
    }

    /// Runs `call` on a group, which is blank if it is new, and stores the group if that is called for.
    fn change<T>(
        &mut self,
        name: &str,
        now: Now,
        call: impl FnOnce(&mut Group, &mut Change) -> Result<T>,
    ) -> Result<T> {
        check_name(name)?;
        let max = self.limits.max_groups;
        ensure!(
            self.groups.len() < max || self.groups.contains_key(name),
            PolicyViolation,
            "this coordinator has the {max} groups that group.max.count allows"
        );
        let group = self.groups.entry(name.into()).or_default();
        let mut change = Change::new(now.ms, self.limits);
        let outcome = call(group, &mut change);
        self.effects.events.extend(change.take_news(name));
        self.effects.replies.append(&mut change.replies);
        if let Some(queues) = group.queues_mut() {
            queues.store_changes(name, now, &mut self.effects);
        }
        if change.must_be_stored {
            group.emptied_at = if group.has_members() { 0 } else { now.wall_ms };
            if group.roster().member_count() > STORED_AT_ONCE_MEMBERS {
                self.postponed.insert(name.into());
            } else {
                self.postponed.remove(name);
                self.store_group(name);
            }
        }
        self.forget_if_blank(name);
        outcome
    }

    fn store_group(&mut self, name: &str) {
        let Some(mut stored) = self.groups.get(name).map(Group::stored) else { return };
        if self.format_level < FormatLevel::WHOLE_MIRRORS {
            level_5::pack_tasks(&mut stored);
        }
        note_form(&mut self.packed, name, &stored);
        self.effects.store_group(name, Some(stored.encode()));
    }

    /// Stores anew those groups for which the level has a newer form.
    pub fn set_format_level(&mut self, level: FormatLevel) {
        self.format_level = level;
        if level >= FormatLevel::WHOLE_MIRRORS {
            for name in std::mem::take(&mut self.packed) {
                self.store_group(&name);
            }
        }
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    /// No answer may be given before this, and the commit of its records.
    pub fn store_postponed(&mut self) {
        for name in std::mem::take(&mut self.postponed) {
            self.store_group(&name);
        }
    }

    fn existing(&self, name: &str) -> Result<&Group> {
        self.groups.get(name).ok_or_else(|| error!(GroupIdNotFound, "group {name:?} does not exist"))
    }

    /// Evicts members whose time is up.
    pub fn tick(&mut self, now: Now) {
        let due = self.groups.iter().filter(|(_, group)| group.protocol().is_due(now.ms)).map(|(name, _)| name.clone());
        for name in due.collect::<Vec<_>>() {
            self.evict_overdue(&name, now);
        }
        self.store_postponed();
    }

    /// For a call that must not wait for the next tick to find a member gone.
    pub fn evict_overdue(&mut self, name: &str, now: Now) {
        if self.groups.get(name).is_some_and(|group| group.protocol().is_due(now.ms)) {
            let _ = self.change(name, now, |group, change| {
                group.protocol_mut().expire(change);
                Ok(())
            });
        }
    }

    /// A record that changes nothing. Its commit proves that this is still the coordinator.
    pub fn write_barrier(&mut self) {
        self.effects.store_group("", None);
    }
}
