//! Which objects nothing will ever read again.
//!
//! All is judged against the oldest restore point that is kept. A manifest names only what its predecessor did and what
//! was made for it, so an object of an earlier revision that the oldest point lacks is in no later one. That needs no
//! lock and no clock, and is as true for a deposed collector.

use crate::names::{LogObject, PointName, version_of_tail};
use minikafka_metadata::Image;
use minikafka_types::TopicId;
use minikafka_types::internal::RemoteLog;
use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

/// How many of the sorted `points` have had their time. The newest never has.
pub fn expired_points(points: &[PointName], oldest_kept: i64) -> usize {
    let newest = points.last().map_or(0, |last| last.version);
    points.iter().take_while(|point| point.time < oldest_kept && point.version < newest).count()
}

/// Objects that are needed. Two names with one hash only keep an object for longer.
#[derive(Default)]
pub struct Needed {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl Needed {
    pub fn add(&mut self, object: &str) {
        self.hashes.insert(self.hasher.hash_one(object));
    }

    pub fn has(&self, object: &str) -> bool {
        self.hashes.contains(&self.hasher.hash_one(object))
    }
}

/// A tail that was begun after the oldest point's cut has that point's version, or a later one.
pub fn is_dead_tail(object: &str, oldest_version: u64, needed: &Needed) -> bool {
    version_of_tail(object).is_some_and(|version| version < oldest_version) && !needed.has(object)
}

/// What the oldest point says of the objects that are filed under one topic id.
#[derive(Clone, PartialEq)]
pub enum Home {
    /// Its topic was deleted, and cannot be restored.
    Abandoned,
    /// By partition.
    Revisions(BTreeMap<i32, u64>),
}

impl Home {
    /// `logs` are those of `oldest` that are filed under `id`.
    pub fn of(id: TopicId, oldest: &Image, logs: &[&RemoteLog]) -> Self {
        if logs.is_empty() && oldest.was_deleted(id) {
            return Self::Abandoned;
        }
        Self::Revisions(logs.iter().map(|log| (log.key.index, log.revision)).collect())
    }

    pub fn is_dead(&self, object: &str, needed: &Needed) -> bool {
        let is_settled = |name: LogObject| match self {
            Self::Abandoned => true,
            Self::Revisions(all) => all.get(&name.partition).is_some_and(|revision| name.revision <= *revision),
        };
        LogObject::parse(object).is_some_and(is_settled) && !needed.has(object)
    }
}
