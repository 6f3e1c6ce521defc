//! How far groups are behind.

use crate::Place;
use crate::places::{look_up, query};
use minikafka_runtime::wall_ms;
use minikafka_types::api::{GroupInfo, Isolation, ListGroupsRequest, MemberInfo, Seek};
use minikafka_types::{Millis, Result, rpc::Calls};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Each costs its leader the read of a batch.
const MAX_TIMED_PARTITIONS: usize = 1000;

/// What is absent is not known, but for the commit and the member, of which there may be none.
#[derive(Clone, Debug, Default)]
pub struct PartitionLag {
    pub committed: Option<i64>,
    pub committed_at: Option<i64>,
    /// In a share group: how many records after the commit are done with.
    settled: i64,
    /// Its place among the group's members.
    member: Option<usize>,
    pub end: Option<i64>,
    /// Without a commit, all that the partition holds is waiting.
    pub records: Option<i64>,
    /// The age of the oldest of them.
    pub millis: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct GroupLag {
    pub info: GroupInfo,
    /// Those that have an offset or a member.
    pub partitions: BTreeMap<Place, PartitionLag>,
}

impl GroupLag {
    pub fn new(info: GroupInfo) -> Self {
        let mut partitions = BTreeMap::<Place, PartitionLag>::new();
        for at in &info.offsets {
            let known = PartitionLag {
                committed: Some(at.offset),
                committed_at: at.committed_at,
                settled: at.settled,
                ..Default::default()
            };
            partitions.insert(Place::new(&at.topic, at.partition), known);
        }
        for (index, member) in info.members.iter().enumerate() {
            for at in &member.target {
                partitions.entry(at.into()).or_default();
            }
            for at in &member.partitions {
                partitions.entry(at.into()).or_default().member = Some(index);
            }
        }
        Self { info, partitions }
    }

    pub fn member(&self, partition: &PartitionLag) -> Option<&MemberInfo> {
        self.info.members.get(partition.member?)
    }

    pub fn records(&self) -> Option<i64> {
        // Members whose partitions are not known yet could be any way behind.
        if self.partitions.is_empty() && !self.info.members.is_empty() {
            return None;
        }
        self.partitions.values().try_fold(0i64, |sum, partition| Some(sum.saturating_add(partition.records?)))
    }

    /// The worst among the partitions for which it is known.
    pub fn millis(&self) -> Option<i64> {
        if self.records()? == 0 {
            return Some(0);
        }
        let behind = self.partitions.values().filter(|partition| partition.records != Some(0));
        behind.filter_map(|partition| partition.millis).max()
    }

    pub fn last_commit(&self) -> Option<i64> {
        self.partitions.values().filter_map(|partition| partition.committed_at).max()
    }
}

pub async fn in_records(calls: &impl Calls, groups: Vec<GroupInfo>, patience_ms: Millis) -> Vec<GroupLag> {
    let mut groups = Vec::from_iter(groups.into_iter().map(GroupLag::new));
    let places: BTreeSet<Place> = groups.iter().flat_map(|group| group.partitions.keys().cloned()).collect();
    let mut queries = Vec::new();
    for place in &places {
        queries.extend([Seek::Start, Seek::End].map(|seek| query(place, seek, 0, Isolation::Uncommitted)));
    }
    let found = look_up(calls, &queries, patience_ms).await;
    let held: BTreeMap<_, _> = places.iter().zip(found.as_chunks().0).collect();
    for (place, partition) in groups.iter_mut().flat_map(|group| &mut group.partitions) {
        if let [Ok(start), Ok(end)] = held[place] {
            let next = partition.committed.unwrap_or(0).max(start.offset);
            partition.end = Some(end.offset);
            partition.records = Some(end.offset.saturating_sub(next).saturating_sub(partition.settled).max(0));
            partition.millis = (partition.records == Some(0)).then_some(0);
        }
    }
    groups
}

/// Finds out how long records have waited, in the partitions that are furthest behind.
pub async fn add_times(calls: &impl Calls, groups: &mut [GroupLag], patience_ms: Millis) {
    let mut behind = Vec::new();
    for group in groups {
        let mut own = Vec::from_iter(group.partitions.iter_mut().filter(|(_, partition)| partition.records > Some(0)));
        own.sort_by_key(|(_, partition)| Reverse(partition.records));
        behind.extend(own.into_iter().enumerate());
    }
    // Every group's worst partition comes before any group's second.
    behind.sort_by_key(|(rank, _)| *rank);
    behind.truncate(MAX_TIMED_PARTITIONS);
    let mut queries = Vec::new();
    for (_, (place, partition)) in &behind {
        queries.push(query(place, Seek::Offset, partition.committed.unwrap_or(0), Isolation::Uncommitted));
    }
    let found = look_up(calls, &queries, patience_ms).await;
    let now = wall_ms();
    for ((_, (_, partition)), found) in behind.into_iter().zip(found) {
        let written = found.ok().map(|found| found.timestamp).filter(|written| *written >= 0);
        partition.millis = written.map(|written| (now - written).max(0));
    }
}

/// In records and in time.
pub async fn measure(calls: &impl Calls, groups: Vec<GroupInfo>, patience_ms: Millis) -> Vec<GroupLag> {
    let mut lags = in_records(calls, groups, patience_ms).await;
    add_times(calls, &mut lags, patience_ms).await;
    lags
}

pub async fn all_groups(calls: &impl Calls) -> Result<Vec<GroupInfo>> {
    Ok(calls.call(ListGroupsRequest { details: true, ..Default::default() }).await?.groups)
}
