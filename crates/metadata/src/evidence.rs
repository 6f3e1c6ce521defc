//! What an image proves about the things that a node has from earlier.

use crate::Image;
use minikafka_types::NodeId;
use minikafka_types::internal::{HistoryMark, PartitionKey};
use minikafka_types::when_broken;

/// What has become of a replica that a broker holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Assigned,
    /// Its topic was deleted, or its partition has moved to other brokers.
    Released,
    /// The metadata says nothing of it, so it may be the only copy of something that the cluster has forgotten.
    Unknown,
}

impl Image {
    pub fn fate(&self, key: PartitionKey, broker: NodeId) -> Fate {
        match self.partition(key) {
            Some((_, partition)) if partition.replicas.contains(&broker) => Fate::Assigned,
            Some(_) => Fate::Released,
            None if self.was_deleted(key.topic_id) => Fate::Released,
            None => {
                when_broken!(DeleteOnlyOnEvidence => return Fate::Released);
                Fate::Unknown
            }
        }
    }

    pub fn mark(&self) -> HistoryMark {
        let event_time = self.events.back().map_or(0, |event| event.time);
        HistoryMark { version: self.version, event_sequence: self.last_event(), event_time }
    }

    /// Whether the event of `mark` is still here to be compared.
    pub fn reaches_back_to(&self, mark: &HistoryMark) -> bool {
        mark.version < self.founding_version() || self.events.iter().any(|event| event.sequence == mark.event_sequence)
    }

    /// Whether `mark` lies in this image's past. One from before the oldest event that is kept is taken on trust, and
    /// one from an earlier generation was judged when its node joined this one.
    pub fn descends_from(&self, mark: &HistoryMark) -> bool {
        when_broken!(RefuseOlderMetadata => return true);
        if mark.version < self.founding_version() {
            return true;
        }
        if mark.version > self.version || mark.event_sequence > self.last_event() {
            return false;
        }
        let found = self.events.binary_search_by_key(&mark.event_sequence, |event| event.sequence);
        found.ok().is_none_or(|place| self.events[place].time == mark.event_time)
    }
}
