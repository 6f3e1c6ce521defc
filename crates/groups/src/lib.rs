//! The coordinator of the groups in one partition of `__consumer_offsets`.
//!
//! There is no clock or I/O here. Each call leaves its [`Effects`]; the caller appends the records, and gives no answer
//! until they are committed.

mod assignment_epochs;
mod assignor;
mod classic;
mod consumer_protocol;
mod describe;
mod group;
mod mixed;
mod news;
mod offsets;
mod pending;
mod reconcile;
pub mod share;
pub mod streams;
#[cfg(test)]
mod tests;

pub use classic::{Assignments, Join, Joined, Reply, Sender};
pub use minikafka_types::coordinator::{Now, Ticket};
pub use mixed::Migration;
pub use pending::PendingTransaction;
pub use reconcile::{Surroundings, Timing};

use bytes::Bytes;
use group::Group;
use minikafka_types::internal::{GroupKey, PartitionKey, PendingOffset, StoredGroup, StoredOffset, StoredQueue};
use minikafka_types::transaction::Gate;
use minikafka_types::{Millis, Result, TopicId, Typed, api::Event, api::Record, ensure, error};
use pending::{Pending, Place};
use prost::Message;
use std::collections::{BTreeMap, BTreeSet};

/// The first byte of every stored key.
const VERSION: u8 = 1;
/// Of a pending offset, which an older release would take for a committed one.
const PENDING_VERSION: u8 = 2;
/// Of a share group's queue.
const QUEUE_VERSION: u8 = 3;
const MAX_NAME_BYTES: usize = 1024;
/// A group is stored whole, and in a rebalance each member changes it. A larger one is stored once for many changes.
const STORED_AT_ONCE_MEMBERS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For one coordinator.
    pub max_groups: usize,
    pub max_members: usize,
    pub min_session_ms: Millis,
    pub max_session_ms: Millis,
    /// How long the first rebalance of a classic group waits for one more member.
    pub initial_delay_ms: Millis,
    pub migration: Migration,
    pub offset_retention_ms: Millis,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_groups: 10_000,
            max_members: 1000,
            min_session_ms: 1000,
            max_session_ms: 1_800_000,
            initial_delay_ms: 0,
            migration: Migration { up: true, down: true },
            offset_retention_ms: 7 * 86_400_000,
        }
    }
}

#[derive(Default)]
pub struct Effects {
    pub records: Vec<Record>,
    pub replies: Vec<(Ticket, Result<Reply>)>,
    /// Joins, departures and rebalances, without their times and numbers.
    pub events: Vec<Event>,
    /// By share groups.
    pub records_given_up: u64,
}

impl Effects {
    fn store_group(&mut self, name: &str, group: &Group) {
        self.store(name, ("", 0), Some(group.stored.clone().encode()));
    }

    fn store(&mut self, group: &str, (topic, partition): (&str, i32), value: Option<Vec<u8>>) {
        self.store_under(
            GroupKey { group: group.into(), topic: topic.into(), partition, ..GroupKey::default() },
            value,
        );
    }

    fn store_under(&mut self, key: GroupKey, value: Option<Vec<u8>>) {
        let version = match key {
            GroupKey { topic_id: Some(_), .. } => QUEUE_VERSION,
            GroupKey { producer_id: Some(_), .. } => PENDING_VERSION,
            _ => VERSION,
        };
        let key = [vec![version], key.encode_to_vec()].concat();
        self.records.push(Record { key: Some(key.into()), value: value.map(Bytes::from), ..Record::default() });
    }
}

#[derive(Default)]
pub struct Coordinator {
    limits: Limits,
    groups: BTreeMap<String, Group>,
    /// Groups whose changes wait for [`Self::store_postponed`].
    postponed: BTreeSet<String>,
    pending: Pending,
    gate: Gate,
    pub effects: Effects,
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!((1..=MAX_NAME_BYTES).contains(&name.len()), InvalidGroupId, "a group name has 1 to {MAX_NAME_BYTES} bytes");
    Ok(())
}

fn malformed(cause: impl std::fmt::Display) -> minikafka_types::Error {
    error!(Storage, "a stored group record is malformed: {cause}")
}

/// What a stored record is about.
pub fn key_of(record: &Record) -> Result<GroupKey> {
    let (version, key) = record.key.as_ref().and_then(|key| key.split_first()).unwrap_or((&0, &[]));
    ensure!(
        [VERSION, PENDING_VERSION, QUEUE_VERSION].contains(version),
        Storage,
        "a stored group record has version {version}, from a newer release"
    );
    GroupKey::decode(key).map_err(malformed)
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
                group.queues.restore(PartitionKey { topic_id: TopicId(id), index: partition }, stored, now.ms);
            }
            // Copied, so that what is kept does not hold on to a whole batch.
            value if topic.is_empty() => {
                group.restore(value.map(|value| StoredGroup::decode(&value[..])).transpose().map_err(malformed)?, now)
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

    /// Runs `change` on a group, which is blank if it is new, and stores the group if that is called for.
    fn change<T>(
        &mut self,
        name: &str,
        now: Now,
        change: impl FnOnce(&mut Group, &mut Effects) -> Result<T>,
    ) -> Result<T> {
        check_name(name)?;
        let max = self.limits.max_groups;
        ensure!(
            self.groups.len() < max || self.groups.contains_key(name),
            PolicyViolation,
            "this coordinator has the {max} groups that group.max.count allows"
        );
        let group = self.groups.entry(name.into()).or_default();
        let outcome = change(group, &mut self.effects);
        self.effects.events.extend(group.take_news(name));
        group.queues.store_changes(name, now, &mut self.effects);
        if std::mem::take(&mut group.changed) {
            group.stored.emptied_at = if group.stored.members.is_empty() { now.wall_ms } else { 0 };
            if group.stored.members.len() > STORED_AT_ONCE_MEMBERS {
                self.postponed.insert(name.into());
            } else {
                self.postponed.remove(name);
                self.effects.store_group(name, group);
            }
        }
        self.forget_if_blank(name);
        outcome
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    /// No answer may be given before this, and the commit of its records.
    pub fn store_postponed(&mut self) {
        for name in std::mem::take(&mut self.postponed) {
            if let Some(group) = self.groups.get(&name) {
                self.effects.store_group(&name, group);
            }
        }
    }

    fn existing(&self, name: &str) -> Result<&Group> {
        self.groups.get(name).ok_or_else(|| error!(GroupIdNotFound, "group {name:?} does not exist"))
    }

    /// Evicts members whose time is up.
    pub fn tick(&mut self, now: Now) {
        let due = self.groups.iter().filter(|(_, group)| group.is_due(now.ms)).map(|(name, _)| name.clone());
        for name in due.collect::<Vec<_>>() {
            self.evict_overdue(&name, now);
        }
        self.store_postponed();
    }

    /// For a call that must not wait for the next tick to find a member gone.
    pub fn evict_overdue(&mut self, name: &str, now: Now) {
        if self.groups.get(name).is_some_and(|group| group.is_due(now.ms)) {
            let _ = self.change(name, now, |group, effects| {
                group.expire(now.ms, effects);
                Ok(())
            });
        }
    }

    /// A record that changes nothing. Its commit proves that this is still the coordinator.
    pub fn write_barrier(&mut self) {
        self.effects.store("", ("", 0), None);
    }
}
