//! Brokers come, go and report on their replicas.

use crate::{Draft, partition::revoke_eligibility};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::internal::{metadata_record::Change, *};
use minikafka_types::when_broken;
use minikafka_types::{BrokerEpoch, NodeId, Result, ensure, text::list};

/// What became of a leader through its own proposal.
#[derive(PartialEq)]
pub enum Leadership {
    Unchanged,
    GaveWay,
}

impl Draft {
    /// Gives a broker a new epoch. It stays fenced until it has caught up.
    pub fn register(&mut self, mut broker: Broker, clean_epoch: Option<BrokerEpoch>) {
        let id = broker.id;
        let old = self.image.brokers.get(&broker.id).cloned();
        if old.as_ref().is_some_and(|old| old.incarnation == broker.incarnation) {
            return;
        }
        if holds(Guard::FenceOnBounce) {
            self.fence(&[(id, "it restarted".into())]);
        }
        let how = match &old {
            None => "joined the cluster",
            Some(old) if old.directory_id != broker.directory_id => "returned with another directory",
            Some(old) if clean_epoch == Some(old.epoch) => "returned after a clean stop",
            Some(_) => "returned after a crash",
        };
        let directory_id = broker.directory_id;
        let left_behind = old.as_ref().map(|old| old.directory_id).filter(|old| *old != directory_id);
        let wiped = left_behind.is_some();
        let clean = !wiped && old.as_ref().is_some_and(|old| clean_epoch == Some(old.epoch));
        broker.epoch = BrokerEpoch(self.image.version);
        broker.registered_at = self.wall_ms;
        broker.fenced = true;
        broker.stopping = false;
        broker.draining = old.is_some_and(|old| old.draining);
        self.put(Change::Broker(broker));
        self.add_event("broker_registered", "", || format!("broker {id} {how}"));
        let mut may_have_lost_records = !clean;
        when_broken!(FenceOnBounce => may_have_lost_records = false);
        when_broken!(DistrustUncleanStop => may_have_lost_records = false);
        if may_have_lost_records {
            for key in self
                .image
                .keys_where(|partition| partition.eligible.contains(&id) || partition.last_known_eligible.contains(&id))
            {
                self.revise(key, how, |partition| {
                    revoke_eligibility(partition, id);
                    partition.eligible.retain(|member| *member != id);
                    if let Some(directory_id) = left_behind {
                        partition.last_known_eligible.retain(|member| *member != id);
                        partition.absent.retain(|copy| copy.broker != id);
                        partition.absent.push(AbsentCopy { broker: id, directory_id });
                    }
                });
            }
        }
        when_broken!(RememberAbsentDirectories => return);
        if wiped {
            self.take_back(AbsentCopy { broker: id, directory_id });
        }
    }

    /// Nothing has been committed without an absent copy, so it counts again, as after a crash.
    fn take_back(&mut self, returned: AbsentCopy) {
        for key in self.image.keys_where(|partition| partition.absent.contains(&returned)) {
            self.revise(key, &format!("broker {} has its directory back", returned.broker), |partition| {
                partition.absent.retain(|copy| *copy != returned);
                partition.last_known_eligible.push(returned.broker);
            });
        }
    }

    pub(crate) fn edit_broker(&mut self, id: NodeId, edit: impl FnOnce(&mut Broker)) {
        if let Some(mut broker) = self.image.brokers.get(&id).cloned() {
            edit(&mut broker);
            self.put(Change::Broker(broker));
        }
    }

    /// Takes brokers out of service together: one by one, the first would lose its standing as a complete replica.
    pub fn fence(&mut self, brokers: &[(NodeId, String)]) {
        let mut ids = Vec::new();
        for (id, why) in brokers {
            if self.image.is_live(*id) {
                let led = self.image.partitions().filter(|(_, partition)| partition.leader == Some(*id)).count();
                self.edit_broker(*id, |broker| broker.fenced = true);
                self.add_event("broker_fenced", "", || {
                    format!("broker {id} was fenced: {why}; it led {led} partitions")
                });
                ids.push(*id);
            }
        }
        if !ids.is_empty() {
            let reason = format!("broker {} was fenced", list(&ids));
            for key in self.image.keys_where(|partition| partition.isr.iter().any(|id| ids.contains(id))) {
                self.revise(key, &reason, |partition| partition.isr.retain(|id| !ids.contains(id)));
            }
        }
    }

    pub fn unfence(&mut self, id: NodeId) {
        self.edit_broker(id, |broker| broker.fenced = false);
        self.add_event("broker_unfenced", "", || format!("broker {id} is serving"));
        for key in self.image.keys_where(|partition| partition.leader.is_none() && partition.replicas.contains(&id)) {
            self.revise(key, &format!("broker {id} is back"), |_| ());
        }
    }

    /// Hands over a broker's leaderships before it exits.
    pub fn stop(&mut self, id: NodeId) {
        self.fence(&[(id, "it is shutting down".into())]);
        self.edit_broker(id, |broker| broker.stopping = true);
    }

    pub fn check_broker_epoch(&self, id: NodeId, epoch: BrokerEpoch) -> Result<()> {
        let current = self.image.brokers.get(&id).map(|broker| broker.epoch);
        ensure!(current == Some(epoch), StaleBrokerEpoch, "broker {id} is no longer registered with epoch {epoch}");
        Ok(())
    }

    /// Acts on all that broker `id` says of its replicas.
    pub fn take_reports(&mut self, id: NodeId, reports: &ReplicaReports) -> Leadership {
        let ReplicaReports { changes, damaged, group_events, offline, unwritable, condition } = reports;
        self.conditions.0.extend(condition.clone().map(|condition| (id, condition)));
        self.add_group_events(group_events);
        self.report_offline(id, offline);
        for key in damaged {
            self.report_damage(id, *key);
        }
        let mut gave_way = false;
        for key in unwritable {
            let reason = format!("a disk of broker {id} takes no records");
            gave_way |= self.hand_over(id, *key, &reason) == Leadership::GaveWay;
            self.withdraw(id, *key, &reason);
        }
        for change in changes {
            gave_way |= self.change_isr(id, change) == Leadership::GaveWay;
        }
        if gave_way { Leadership::GaveWay } else { Leadership::Unchanged }
    }

    /// Decides on a leader's proposal.
    ///
    /// A current proposal always raises the partition epoch, even if refused: that is how its leader learns the outcome.
    pub fn change_isr(&mut self, leader: NodeId, change: &IsrChange) -> Leadership {
        let key = change.key;
        let Some((topic, old)) = self.image.partition(key) else { return Leadership::Unchanged };
        if (old.leader, old.leader_epoch, old.partition_epoch)
            != (Some(leader), change.leader_epoch, change.partition_epoch)
        {
            return Leadership::Unchanged;
        }
        let current = |member: &IsrMember| self.image.live_epoch(member.id) == Some(member.broker_epoch);
        let mut isr: Vec<NodeId> = change.isr.iter().map(|member| member.id).collect();
        let mut has_stale_member = !change.isr.iter().all(current);
        when_broken!(CheckBrokerEpoch => has_stale_member = false);
        if !isr.contains(&leader) || has_stale_member {
            isr.clone_from(&old.isr);
        }
        let missing =
            |from: &[NodeId], to: &[NodeId]| from.iter().copied().filter(|id| !to.contains(id)).collect::<Vec<_>>();
        let dropped = missing(&old.isr, &isr);
        let added = missing(&isr, &old.isr);
        let crippling = isr.len() < topic.min_isr(old) || (dropped.len() > 1 && isr.len() == 1);
        // They still reach the controller, so a leader that loses more followers than it keeps is the likelier culprit.
        let successors = self.conditions.unexplained(leader, &dropped);
        let mut gives_way = crippling && successors.len() >= isr.len();
        when_broken!(SickLeaderGivesWay => gives_way = false);
        let new_leader = if gives_way { successors.first().copied() } else { Some(leader) };
        let reason = if gives_way {
            isr = missing(&old.isr, &[leader]);
            format!("broker {leader} could not keep its followers in sync")
        } else if dropped.is_empty() {
            format!("broker {} caught up", list(&added))
        } else {
            format!("broker {} fell behind", list(&dropped))
        };
        self.revise(key, &reason, |partition| {
            partition.isr = isr;
            partition.leader = new_leader;
            partition.partition_epoch += 1;
        });
        if gives_way { Leadership::GaveWay } else { Leadership::Unchanged }
    }

    /// Stops counting on replicas whose disk has failed. A partition that has no other complete one goes offline.
    fn report_offline(&mut self, id: NodeId, keys: &[PartitionKey]) {
        if !keys.is_empty() {
            self.add_event("disk_failed", "", || format!("broker {id} has lost a disk with {} replicas", keys.len()));
        }
        let reason = format!("a disk of broker {id} has failed");
        for key in keys {
            self.revise(*key, &reason, |partition| {
                revoke_eligibility(partition, id);
                // Voids a proposal to add it that is still on its way.
                partition.partition_epoch += 1;
            });
        }
    }

    /// Passes the leadership of a replica that can take no writes to a follower that may.
    pub(crate) fn hand_over(&mut self, id: NodeId, key: PartitionKey, reason: &str) -> Leadership {
        self.hand_over_to(|other| other != id, id, key, reason)
    }

    pub(crate) fn hand_over_to(
        &mut self,
        is_wanted: impl Fn(NodeId) -> bool,
        id: NodeId,
        key: PartitionKey,
        reason: &str,
    ) -> Leadership {
        let led = self.image.partition(key).filter(|(_, partition)| partition.leader == Some(id));
        let is_fit = |other: &NodeId| is_wanted(*other) && self.conditions.may_succeed(id, *other);
        let Some(successor) = led.and_then(|(_, partition)| partition.isr.iter().copied().find(is_fit)) else {
            return Leadership::Unchanged;
        };
        self.revise(key, reason, |partition| partition.leader = Some(successor));
        Leadership::GaveWay
    }

    /// Writes would wait for such a follower until it had fallen behind. It stays where the minimum needs it.
    pub(crate) fn withdraw(&mut self, id: NodeId, key: PartitionKey, reason: &str) {
        let Some((topic, partition)) = self.image.partition(key) else { return };
        if partition.leader != Some(id) && partition.isr.len() > topic.min_isr(partition) {
            self.revise(key, reason, |partition| partition.isr.retain(|member| *member != id));
        }
    }

    /// Takes a damaged replica out of the ISR so that it can be copied afresh, unless no live one could take over.
    pub fn report_damage(&mut self, id: NodeId, key: PartitionKey) {
        let Some((topic, partition)) = self.image.partition(key) else { return };
        if crate::damage::can_be_replaced(&self.image, partition, id) {
            let name = topic.name.clone();
            let label = topic.label(partition);
            self.add_event("replica_damaged", &name, || {
                format!("{label}: the copy on broker {id} is damaged and will be replaced")
            });
            self.revise(key, &format!("the copy on broker {id} is damaged"), |partition| {
                revoke_eligibility(partition, id);
                partition.partition_epoch += 1;
            });
        }
    }
}
