//! The one place where a partition's leader, ISR and epochs change.

use crate::{Draft, Image, TopicImage};
use minikafka_types::internal::{metadata_record::Change, *};
use minikafka_types::when_broken;
use minikafka_types::{NodeId, text::list};

impl Draft {
    /// Applies `edit` and everything that follows from it. Raising the partition epoch in `edit` forces a record.
    pub(crate) fn revise(&mut self, key: PartitionKey, reason: &str, edit: impl FnOnce(&mut Partition)) {
        let Some((topic, old)) = self.image.partition(key) else { return };
        let mut new = old.clone();
        edit(&mut new);
        let stopped_moving = move_is_done(topic, &new);
        if stopped_moving {
            new.replicas = std::mem::take(&mut new.target);
            new.origin.clear();
        }
        elect_and_track_eligible(&self.image, topic, old, &mut new);
        if new == *old {
            return;
        }
        new.partition_epoch = old.partition_epoch + 1;
        new.leader_epoch = if new.leader == old.leader { old.leader_epoch } else { old.leader_epoch.next() };
        new.controller_epoch = self.image.controller.epoch;

        let leader_changed = new.leader != old.leader;
        let isr_changed = new.isr != old.isr;
        if leader_changed {
            let text = |old: &Partition| format!("leader {} -> {}: {reason}", list(old.leader), list(new.leader));
            self.add_partition_event("leader_changed", key, text);
        } else if isr_changed {
            self.add_partition_event("isr_changed", key, |old| {
                format!("in sync {:?} -> {:?}: {reason}", old.isr, new.isr)
            });
        }
        if stopped_moving {
            self.add_partition_event("move_finished", key, |_| format!("now on brokers {}", list(&new.replicas)));
        }
        self.put(Change::Partition(new));
    }
}

/// The old replicas can go once the new ones are in sync.
fn move_is_done(topic: &TopicImage, partition: &Partition) -> bool {
    let Partition { target, origin, isr, .. } = partition;
    let arrived = target.iter().all(|id| origin.contains(id) || isr.contains(id));
    let in_sync = target.iter().filter(|id| isr.contains(id)).count();
    !target.is_empty() && arrived && in_sync >= topic.min_isr_of(target.len())
}

/// Elects a leader if one is needed, and keeps track of who else holds everything that is committed.
///
/// An edit that must not leave a replica eligible moves it to `last_known_eligible` itself.
fn elect_and_track_eligible(image: &Image, topic: &TopicImage, old: &Partition, new: &mut Partition) {
    let replicas = new.replicas.clone();
    let ordered = |keep: &dyn Fn(&NodeId) -> bool| replicas.iter().copied().filter(keep).collect::<Vec<_>>();
    new.isr = ordered(&|id| new.isr.contains(id));
    // Below its minimum the ISR commits nothing more, so whoever leaves it then stays complete.
    new.eligible =
        ordered(&|id| (new.eligible.contains(id) || old.isr.contains(id)) && !new.last_known_eligible.contains(id));

    if !new.leader.is_some_and(|leader| new.isr.contains(&leader)) {
        let live = |ids: &[NodeId]| ids.iter().copied().find(|id| image.is_live(*id));
        let staying = ordered(&|id| new.isr.contains(id) && new.target.contains(id));
        new.leader = live(&staying).or(live(&new.isr)).or(live(&new.eligible));
        when_broken!(ElectFromIsr => new.leader = new.leader.or(live(&replicas)));
        if let Some(leader) = new.leader.filter(|leader| !new.isr.contains(leader)) {
            if !new.eligible.contains(&leader) {
                new.eligible.clear();
                new.last_known_eligible.clear();
            }
            new.isr = vec![leader];
        }
    }
    let needed = new.isr.len() < topic.min_isr(new);
    new.eligible = ordered(&|id| needed && new.eligible.contains(id) && !new.isr.contains(id));
    new.last_known_eligible = ordered(&|id| needed && new.last_known_eligible.contains(id) && !new.isr.contains(id));
    new.absent.retain(|copy| needed && replicas.contains(&copy.broker));
}

/// Withdraws the presumption that a replica is complete.
pub(crate) fn revoke_eligibility(partition: &mut Partition, id: NodeId) {
    if partition.isr.contains(&id) || partition.eligible.contains(&id) {
        partition.isr.retain(|member| *member != id);
        partition.last_known_eligible.push(id);
    }
}
