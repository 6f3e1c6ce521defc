//! Giving every partition of a topic more replicas, or fewer.

use crate::tally::final_replicas;
use crate::{Draft, Image, Policy};
use minikafka_types::api::SetReplicasRequest;
use minikafka_types::internal::{Partition, Topic};
use minikafka_types::{NodeId, Result, ensure};

impl Image {
    /// It keeps the replicas that there are, those in sync first, and spreads over racks before it evens out.
    fn resized(&self, partition: &Partition, count: usize) -> Vec<NodeId> {
        let present = final_replicas(partition);
        let rack = |id: &NodeId| self.brokers.get(id).and_then(|broker| broker.rack.as_ref());
        let mut candidates = Vec::from_iter(self.staying_brokers().map(|broker| broker.id));
        let mut chosen: Vec<NodeId> = Vec::new();
        while chosen.len() < count {
            candidates.sort_by_key(|id| {
                let in_its_rack = chosen.iter().filter(|other| rack(id).is_some() && rack(other) == rack(id)).count();
                let is_new = !present.contains(id);
                let is_behind = if is_new { !self.is_live(*id) } else { !partition.isr.contains(id) };
                let load = self.tally.share(*id).replicas;
                (is_new, is_behind, in_its_rack, present.first() != Some(id), load, *id)
            });
            chosen.push(candidates.remove(0));
        }
        chosen
    }
}

impl Draft {
    pub fn set_replicas(&mut self, request: &SetReplicasRequest, policy: &Policy) -> Result<()> {
        let topic = self.image.topic(&request.topic)?.clone();
        let name = &topic.name;
        ensure!(!self.image.is_internal(name), InvalidTopic, "the cluster chooses the replicas of {name} by itself");
        let count = request.replication_factor.max(0) as usize;
        let brokers = self.image.staying_brokers().count();
        ensure!(
            (1..=brokers).contains(&count),
            InvalidReplicationFactor,
            "this cluster can hold 1 to {brokers} replicas"
        );
        policy.rules.check_replicas(count)?;
        if topic.default_replicas {
            self.put_topic(Topic { default_replicas: false, ..topic.record() });
        }
        for partition in topic.partitions.iter().filter(|partition| final_replicas(partition).len() != count) {
            let target = self.image.resized(partition, count);
            self.start_move(partition.key(), target, false);
        }
        Ok(())
    }
}
