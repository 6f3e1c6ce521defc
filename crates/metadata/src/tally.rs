//! Counts over all partitions, kept up with each change so that no decision has to walk them to learn that it is idle.

use minikafka_types::NodeId;
use minikafka_types::internal::Partition;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub partitions: usize,
    pub offline: usize,
    /// Led by another than their first replica.
    pub displaced: usize,
    pub moving: usize,
    pub pinned: usize,
    pub with_eligible: usize,
    pub with_last_known_eligible: usize,
    /// As it will be once running moves end. A broker without a replica is left out.
    shares: BTreeMap<NodeId, Share>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub replicas: usize,
    /// Of which it is the first.
    pub preferred: usize,
}

pub(crate) fn final_replicas(partition: &Partition) -> &Vec<NodeId> {
    if partition.target.is_empty() { &partition.replicas } else { &partition.target }
}

impl Tally {
    pub fn share(&self, id: NodeId) -> Share {
        self.shares.get(&id).copied().unwrap_or_default()
    }

    pub(crate) fn add(&mut self, partition: &Partition) {
        self.count_states(partition, 1);
        self.count_shares(partition, 1);
    }

    pub(crate) fn remove(&mut self, partition: &Partition) {
        self.count_states(partition, -1);
        self.count_shares(partition, -1);
    }

    pub(crate) fn replace(&mut self, old: &Partition, new: &Partition) {
        self.count_states(old, -1);
        self.count_states(new, 1);
        if final_replicas(old) != final_replicas(new) {
            self.count_shares(old, -1);
            self.count_shares(new, 1);
        }
    }

    fn count_states(&mut self, partition: &Partition, step: isize) {
        let is_displaced = partition.leader.is_some() && partition.leader.as_ref() != partition.replicas.first();
        for (count, applies) in [
            (&mut self.partitions, true),
            (&mut self.offline, partition.leader.is_none()),
            (&mut self.displaced, is_displaced),
            (&mut self.moving, !partition.target.is_empty()),
            (&mut self.pinned, partition.pinned),
            (&mut self.with_eligible, !partition.eligible.is_empty()),
            (&mut self.with_last_known_eligible, !partition.last_known_eligible.is_empty()),
        ] {
            *count = count.saturating_add_signed(if applies { step } else { 0 });
        }
    }

    fn count_shares(&mut self, partition: &Partition, step: isize) {
        for (place, id) in final_replicas(partition).iter().enumerate() {
            let share = self.shares.entry(*id).or_default();
            share.replicas = share.replicas.saturating_add_signed(step);
            share.preferred = share.preferred.saturating_add_signed(if place == 0 { step } else { 0 });
            if share.replicas == 0 {
                self.shares.remove(id);
            }
        }
    }
}
