//! Share groups (KIP-932). The coordinator keeps every lock, so a partition's leader holds nothing that it could lose.

mod acquisition;
mod member;
#[cfg(test)]
mod model;
mod queue;
mod queues;

pub(crate) use acquisition::Acquisition;
pub(crate) use queue::Queue;
pub use queue::Rules;
pub use queues::Naming;
pub(crate) use queues::Queues;

use crate::change::Change;
use crate::protocol::GroupProtocol;
use crate::reconcile::{Heartbeat, Reconciler, Targets};
use crate::roster::{AnyRoster, Departure, Roster, Sender};
use crate::subscription::Subscription;
use crate::surroundings::Surroundings;
use member::{Overlapping, ShareMember};
use minikafka_types::api::{GroupHeartbeatRequest, GroupHeartbeatResponse, GroupInfo, MemberInfo};
use minikafka_types::internal::{Death, Delivery, PartitionKey, QueueOutcome, QueueWork, StoredGroup};
use minikafka_types::{Millis, Result, error};
use std::cell::Cell;
use std::collections::BTreeSet;

/// Consecutive records that a group has given up.
pub struct DeadLetters {
    pub group: String,
    pub topic: String,
    pub key: PartitionKey,
    pub records: Delivery,
    pub death: Death,
}

pub(crate) struct ShareGroup {
    members: Reconciler<Overlapping>,
    pub queues: Queues,
}

impl ShareGroup {
    pub fn succeeding(earlier: &dyn AnyRoster) -> Self {
        Self { members: Reconciler::new(Roster::succeeding(earlier), Overlapping), queues: Queues::default() }
    }

    /// Each queue is a record of its own.
    pub fn restored(stored: StoredGroup, queues: Queues, now: Millis) -> Self {
        Self { members: Reconciler::restored(stored, Overlapping, now), queues }
    }

    /// For a group that gets its queues before any member has joined. As in Kafka, it then has epoch 1.
    pub fn begin_without_members(&mut self) {
        self.members.roster.epoch = self.members.roster.epoch.max(1);
    }

    pub fn heartbeat(
        &mut self,
        request: &GroupHeartbeatRequest,
        rack: Option<String>,
        around: &Surroundings,
        change: &mut Change,
    ) -> Result<GroupHeartbeatResponse> {
        let heartbeat = Heartbeat::of(request, rack, None);
        let known = self.members.identify(&heartbeat, change)?;
        if heartbeat.is_leaving() {
            self.members.let_leave(known, &heartbeat, change);
        } else {
            let subscription = known.subscription.after(request, around)?;
            let targets = Targets::outdated_if(subscription.topics != known.subscription.topics);
            if targets == Targets::Outdated {
                self.begin_awaited_topics(&known.subscription, &subscription);
            }
            self.members.take_heartbeat(ShareMember { subscription, ..known }, &heartbeat, targets, around, change);
        }
        let assigned = self.members.staying(&heartbeat).map(|own| own.subscription.named(&own.assignment.assigned));
        Ok(GroupHeartbeatResponse {
            assigned: assigned.unwrap_or_default(),
            ..self.members.answer(&heartbeat, around.timing)
        })
    }

    /// All of a topic that was made while a member waited for it is the group's work.
    fn begin_awaited_topics(&mut self, before: &Subscription, after: &Subscription) {
        let asked_for = BTreeSet::from_iter(&before.names);
        let existed = BTreeSet::from_iter(before.topics.iter().map(|topic| topic.topic_id));
        for topic in &after.topics {
            if asked_for.contains(&topic.name) && !existed.contains(&topic.topic_id) {
                self.queues.begin_at_start(topic);
            }
        }
    }

    pub fn work_on(&mut self, work: &QueueWork, acquisition: &mut Acquisition, naming: Naming) -> QueueOutcome {
        self.queues.begin_if_new(work, naming);
        let untaken = || error!(InvalidRecordState, "the group has taken nothing from this partition").into();
        match self.queues.get(work.key) {
            Some(queue) => acquisition.work_on(queue, work),
            None => QueueOutcome {
                refusal: (!work.acknowledgements.is_empty()).then(untaken),
                needs_begin_offset: work.fetchable.is_some(),
                ..Default::default()
            },
        }
    }
}

impl GroupProtocol for ShareGroup {
    fn roster(&self) -> &dyn AnyRoster {
        &self.members.roster
    }

    fn check_current(&self, sender: &Sender) -> Result<()> {
        self.members.check_current(sender, |member| member.assignment.epoch)
    }

    /// The locks stay, since the last acknowledgements of one that leaves may still be on their way.
    fn evict(&mut self, ids: &[String], departure: Departure, change: &mut Change) {
        self.members.evict(ids, departure, change);
    }

    fn is_due(&self, now: Millis) -> bool {
        !self.members.overdue(now).is_empty() || self.queues.has_expired_locks(now)
    }

    fn expire(&mut self, change: &mut Change) {
        self.queues.expire_locks(change.now);
        let overdue = self.members.overdue(change.now);
        for id in &overdue {
            self.queues.release_all_of(id);
        }
        self.evict(&overdue, Departure::Overdue, change);
    }

    fn outline(&self) -> GroupInfo {
        self.members.outline()
    }

    fn describe_members(&self, _: &Cell<usize>) -> Vec<MemberInfo> {
        let members = self.members.roster.members.values();
        members.map(|member| member.subscription.info(&member.assignment, member.profile.info())).collect()
    }

    fn stored(&self) -> StoredGroup {
        self.members.stored()
    }
}
