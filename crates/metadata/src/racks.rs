//! Which replica a consumer should read from (KIP-392).

use crate::Image;
use minikafka_types::{NodeId, internal::Partition};

impl Image {
    /// An in-sync follower in `rack`, unless the leader is there itself.
    pub fn nearer_replica(&self, partition: &Partition, rack: &str) -> Option<NodeId> {
        let is_near = |id: &NodeId| self.brokers.get(id).is_some_and(|broker| broker.rack.as_deref() == Some(rack));
        if is_near(&partition.leader?) {
            return None;
        }
        let is_staying = |id: &NodeId| partition.target.is_empty() || partition.target.contains(id);
        let near = Vec::from_iter(partition.isr.iter().copied().filter(is_near).filter(is_staying));
        near.get(partition.index as usize % near.len().max(1)).copied()
    }
}
