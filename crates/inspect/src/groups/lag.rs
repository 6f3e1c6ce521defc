//! How far groups are behind.

use crate::partitions::places::{look_up, query};
use crate::{Figure, Place, ask};
use minikafka_runtime::wall_ms;
use minikafka_types::api::{GroupInfo, Isolation, ListGroupsRequest, MemberInfo, MetadataRequest, Seek, TopicInfo};
use minikafka_types::{Code, Error, Millis, Result, rpc::Calls};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Each costs its leader the read of a batch.
const MAX_TIMED_PARTITIONS: usize = 1000;

/// What is absent is not known, but for the commit, of which there may be none.
#[derive(Clone, Debug, Default)]
pub struct PartitionLag {
    pub committed: Option<i64>,
    pub committed_at: Option<i64>,
    /// In a share group: how many records after the commit are done with.
    settled: i64,
    /// Their places among the group's members. Only a share group has several.
    readers: Vec<usize>,
    pub end: Option<i64>,
    /// Without a commit, all that the partition holds is waiting.
    pub records: Option<i64>,
    /// The age of the oldest of them.
    pub millis: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct GroupLag {
    pub info: GroupInfo,
    /// All of each topic in which it has an offset or a member.
    pub partitions: BTreeMap<Place, PartitionLag>,
    /// One of those topics may have more.
    lacks_partitions: bool,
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
                partitions.entry(at.into()).or_default().readers.push(index);
            }
        }
        Self { info, partitions, lacks_partitions: false }
    }

    /// A partition in which nothing was committed waits all the same, also when its reader has died.
    fn add_uncommitted(&mut self, partition_counts: &BTreeMap<String, usize>) {
        for topic in BTreeSet::from_iter(self.partitions.keys().map(|place| place.topic.clone())) {
            let count = partition_counts.get(&topic).copied();
            self.lacks_partitions |= count.is_none();
            for index in 0..count.unwrap_or(0) {
                self.partitions.entry(Place::new(&topic, index as i32)).or_default();
            }
        }
    }

    pub fn readers(&self, partition: &PartitionLag) -> Vec<&MemberInfo> {
        partition.readers.iter().filter_map(|index| self.info.members.get(*index)).collect()
    }

    fn over_partitions(&self, value: fn(&PartitionLag) -> Option<i64>, combine: fn(i64, i64) -> i64) -> Figure<i64> {
        let values = self.partitions.values().map(value);
        let is_all_here = !self.partitions.is_empty() && !self.lacks_partitions && !self.info.is_partly_hidden;
        let is_whole = is_all_here && values.clone().all(|value| value.is_some());
        match Figure::part_unless(is_whole, values.flatten().fold(0, combine)) {
            Figure::Unknown if self.info.is_partly_hidden => Figure::Hidden,
            figure => figure,
        }
    }

    pub fn records(&self) -> Figure<i64> {
        self.over_partitions(|partition| partition.records, i64::saturating_add)
    }

    /// The worst of its partitions.
    pub fn millis(&self) -> Figure<i64> {
        self.over_partitions(|partition| partition.millis, i64::max)
    }

    /// The furthest behind come first, and before them those that could be any way behind.
    pub fn rank(&self) -> Reverse<i64> {
        Reverse(self.records().at_least().unwrap_or(i64::MAX))
    }

    pub fn last_commit(&self) -> Option<i64> {
        self.partitions.values().filter_map(|partition| partition.committed_at).max()
    }
}

async fn partition_counts(calls: &impl Calls, groups: &[GroupLag], patience_ms: Millis) -> BTreeMap<String, usize> {
    let names = BTreeSet::from_iter(groups.iter().flat_map(|group| group.partitions.keys()).map(|place| &place.topic));
    if names.is_empty() {
        return BTreeMap::new();
    }
    let request = MetadataRequest { topics: names.into_iter().cloned().collect(), ..Default::default() };
    let topics = ask(calls, request, patience_ms).await.unwrap_or_default().topics;
    // A streams group names its internal topics before they exist.
    let is_settled = |topic: &TopicInfo| {
        Error::check(topic.error.clone()).err().is_none_or(|error| error.code == Code::UnknownTopicOrPartition)
    };
    topics.into_iter().filter(is_settled).map(|topic| (topic.name, topic.partitions.len())).collect()
}

pub async fn in_records(calls: &impl Calls, groups: Vec<GroupInfo>, patience_ms: Millis) -> Vec<GroupLag> {
    let mut groups = Vec::from_iter(groups.into_iter().map(GroupLag::new));
    let counts = partition_counts(calls, &groups, patience_ms).await;
    for group in &mut groups {
        group.add_uncommitted(&counts);
    }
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
