//! Partitions: how they are, where their logs begin and end, and how far their moves have come.

pub mod moves;
pub mod places;
pub mod sizes;

use minikafka_types::api::{PartitionInfo, TopicPartition};

/// A partition, by the name of its topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub topic: String,
    pub partition: i32,
}

impl Place {
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl From<&TopicPartition> for Place {
    fn from(at: &TopicPartition) -> Self {
        Self::new(&at.topic, at.partition)
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.topic, self.partition)
    }
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Offline,
    UnderReplicated,
    Moving,
    Whole,
}

impl Health {
    pub fn of(partition: &PartitionInfo) -> Self {
        let is_missed = |id| !partition.isr.contains(id) && !partition.adding.contains(id);
        if partition.leader.is_none() {
            Self::Offline
        } else if partition.replicas.iter().any(is_missed) {
            Self::UnderReplicated
        } else if partition.adding.is_empty() && partition.removing.is_empty() {
            Self::Whole
        } else {
            Self::Moving
        }
    }
}
