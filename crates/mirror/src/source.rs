//! What a source says of itself, in no protocol's terms.

use bytes::Bytes;
use minikafka_types::api::{AbortedTransaction, GroupOffset, Isolation, ScramCredential};
use minikafka_types::{Offset, Result, ensure, error};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceMetadata {
    pub cluster_id: String,
    /// The addresses of the live ones.
    pub brokers: BTreeMap<i32, String>,
    pub topics: BTreeMap<String, SourceTopic>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceTopic {
    /// Empty if the source gives its topics none.
    pub id: Bytes,
    pub is_internal: bool,
    /// By partition.
    pub leaders: Vec<SourceLeader>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SourceLeader {
    pub broker: Option<i32>,
    pub epoch: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourcePartition {
    pub topic: String,
    pub topic_id: Bytes,
    pub index: i32,
    /// A broker that knows another one refuses.
    pub leader_epoch: i32,
}

/// A partition, and the address of its leader.
pub struct Located<'a> {
    pub address: &'a str,
    pub partition: SourcePartition,
}

impl SourceTopic {
    /// Whether it can be the topic that had `id`.
    pub fn has_id(&self, id: &[u8]) -> bool {
        id.is_empty() || self.id.is_empty() || self.id == id
    }
}

impl SourceMetadata {
    /// Adds what another broker knows, since either may be cut off from its cluster.
    pub fn merge(&mut self, other: Self) {
        self.brokers.extend(other.brokers);
        for (name, theirs) in other.topics {
            let ours = self.topics.entry(name).or_insert_with(|| theirs.clone());
            if ours.id != theirs.id {
                continue;
            }
            for (index, leader) in theirs.leaders.into_iter().enumerate() {
                match ours.leaders.get_mut(index) {
                    Some(known) if known.epoch < leader.epoch => *known = leader,
                    Some(_) => {}
                    None => ours.leaders.push(leader),
                }
            }
        }
    }

    pub fn locate(&self, name: &str, id: &[u8], index: i32) -> Result<Located<'_>> {
        let topic = self
            .topics
            .get(name)
            .ok_or_else(|| error!(UnknownTopicOrPartition, "the source does not show the topic"))?;
        ensure!(topic.has_id(id), UnknownTopicId, "the source has another topic of this name");
        let leader = topic.leaders.get(index as usize);
        let found = leader.and_then(|leader| Some((self.brokers.get(&leader.broker?)?, leader.epoch)));
        let (address, leader_epoch) =
            found.ok_or_else(|| error!(LeaderNotAvailable, "it has no leader at the source"))?;
        Ok(Located {
            address,
            partition: SourcePartition { topic: name.into(), topic_id: topic.id.clone(), index, leader_epoch },
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It is set on the topic or the group itself.
    Own,
    /// The source's operator has changed the default.
    Broker,
    BuiltIn,
}

/// Whose settings are asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SettingsOf {
    Topics,
    /// Of topics, and only [`crate::settings::COMPACTION`].
    Compaction,
    Groups,
    /// The one that is asked, which is named by its id.
    Broker,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceSetting {
    pub name: String,
    pub value: String,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    pub start: Offset,
    pub last_stable_offset: Offset,
    pub high_watermark: Offset,
}

#[derive(Clone, Debug)]
pub struct SourceFetch {
    pub partition: SourcePartition,
    pub offset: Offset,
}

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub wait_ms: u32,
    pub bytes: u32,
    pub partition_bytes: u32,
    pub isolation: Isolation,
}

#[derive(Clone, Debug, Default)]
pub struct Fetched {
    pub bounds: Bounds,
    /// As the source stores them, with open and aborted transactions. The last may be cut short.
    pub batches: Bytes,
    /// Only for a reader of committed records.
    pub aborted: Vec<AbortedTransaction>,
}

#[derive(Clone, Debug)]
pub struct SourceGroup {
    pub name: String,
    /// Its offsets are then those before which every record is done with, or [`Self::DRAINED`].
    pub is_share: bool,
    pub offsets: Result<Vec<GroupOffset>>,
}

impl SourceGroup {
    /// The partition had no unfinished record. Kafka's start offset does not show that, since it trails by one batch.
    pub const DRAINED: i64 = i64::MAX;

    /// `ends` are those of the copies before the group was read, which the source had then at least.
    pub fn place_drained(&mut self, ends: &crate::plan::Ends) {
        let drained = self.offsets.iter_mut().flatten().filter(|at| self.is_share && at.offset == Self::DRAINED);
        for at in drained {
            at.offset = ends.get(&at.topic).and_then(|ends| ends.get(at.partition as usize)).map_or(-1, |end| end.0);
        }
    }
}

#[derive(Clone, Debug)]
pub struct SourceUser {
    pub name: String,
    /// Empty unless the source hands them out, which Kafka never does.
    pub credentials: Vec<ScramCredential>,
}
