//! Consumer groups (KIP-848), for Kafka's new consumers and for gRPC members alike.

mod assignor;
mod member;
mod mixed;

pub use assignor::PartitionAssignor;

use crate::change::Change;
use crate::consumer_protocol::metadata;
use crate::protocol::GroupProtocol;
use crate::reconcile::{Assignee, Assignor, Heartbeat, Reconciler, Targets};
use crate::roster::{AnyRoster, Departure, Roster, Sender};
use crate::surroundings::Surroundings;
use member::ConsumerMember;
use minikafka_types::api::{GroupHeartbeatRequest, GroupHeartbeatResponse, GroupInfo, MemberInfo, Partitions};
use minikafka_types::internal::{PartitionKey, StoredGroup};
use minikafka_types::{Code, Millis, Result, TopicId};
use std::cell::Cell;
use std::collections::BTreeSet;

pub struct ConsumerGroup {
    members: Reconciler<PartitionAssignor>,
    /// Its members had assigned for themselves until this call.
    is_just_taken_over: bool,
}

fn keys(owned: &Partitions) -> BTreeSet<PartitionKey> {
    owned.partitions.iter().map(|at| PartitionKey { topic_id: TopicId(at.topic_id), index: at.partition }).collect()
}

impl ConsumerGroup {
    pub fn succeeding(earlier: &dyn AnyRoster) -> Self {
        let members = Reconciler::new(Roster::succeeding(earlier), PartitionAssignor::default());
        Self { members, is_just_taken_over: false }
    }

    pub fn restored(stored: StoredGroup, now: Millis) -> Self {
        let assignor = PartitionAssignor::named(&stored.protocol).unwrap_or_default();
        Self { members: Reconciler::restored(stored, assignor, now), is_just_taken_over: false }
    }

    pub fn heartbeat(
        &mut self,
        request: &GroupHeartbeatRequest,
        around: &Surroundings,
        change: &mut Change,
    ) -> Result<GroupHeartbeatResponse> {
        let heartbeat = Heartbeat::of(request, None, request.owned.as_ref().map(keys));
        let known = self.members.identify(&heartbeat, change)?;
        if heartbeat.is_leaving() {
            self.members.let_leave(known, &heartbeat, change);
        } else {
            let subscription = known.subscription.after(request, around)?;
            let earlier_assignor = self.members.assignor;
            if heartbeat.is_joining() {
                self.members.assignor = self.assignor_after_join(request, &known)?;
            }
            let has_changed = std::mem::take(&mut self.is_just_taken_over)
                || subscription.topics != known.subscription.topics
                || self.members.assignor != earlier_assignor;
            // One that takes a classic member's instance id goes on towards the same partitions.
            let member = ConsumerMember { subscription, protocols: Vec::new(), ..known };
            self.members.take_heartbeat(member, &heartbeat, Targets::outdated_if(has_changed), around, change);
        }
        let assigned = self.members.staying(&heartbeat).map(|own| own.subscription.named(&own.assignment.assigned));
        Ok(GroupHeartbeatResponse {
            assigned: assigned.unwrap_or_default(),
            ..self.members.answer(&heartbeat, around.timing)
        })
    }

    fn assignor_after_join(
        &self,
        request: &GroupHeartbeatRequest,
        known: &ConsumerMember,
    ) -> Result<PartitionAssignor> {
        let is_alone = self.members.roster.members.keys().all(|id| *id == known.profile.id);
        match &request.assignor {
            Some(name) => PartitionAssignor::named(name),
            None if is_alone => Ok(PartitionAssignor::default()),
            None => Ok(self.members.assignor),
        }
    }
}

impl GroupProtocol for ConsumerGroup {
    fn roster(&self) -> &dyn AnyRoster {
        &self.members.roster
    }

    fn check_current(&self, sender: &Sender) -> Result<()> {
        self.members.check_current(sender, |member| member.assignment.epoch)
    }

    fn check_commit(&self, sender: &Sender, partitions: &[PartitionKey]) -> Result<()> {
        let Err(refusal) = self.check_current(sender) else { return Ok(()) };
        let member = self.members.roster.member(sender.member, sender.instance)?;
        let is_excused = refusal.code == Code::StaleMemberEpoch && member.has_held_since(sender.generation, partitions);
        if is_excused { Ok(()) } else { Err(refusal) }
    }

    fn evict(&mut self, ids: &[String], departure: Departure, change: &mut Change) {
        self.members.evict(ids, departure, change);
    }

    fn is_due(&self, now: Millis) -> bool {
        !self.members.overdue(now).is_empty()
    }

    fn expire(&mut self, change: &mut Change) {
        self.evict(&self.members.overdue(change.now), Departure::Overdue, change);
    }

    fn outline(&self) -> GroupInfo {
        self.members.outline()
    }

    fn describe_members(&self, _: &Cell<usize>) -> Vec<MemberInfo> {
        let describe = |member: &ConsumerMember| MemberInfo {
            classic: member.is_classic(),
            classic_metadata: metadata(&member.protocols, self.members.assignor.name()).unwrap_or_default(),
            ..member.subscription.info(&member.assignment, member.profile.info())
        };
        self.members.roster.members.values().map(describe).collect()
    }

    fn stored(&self) -> StoredGroup {
        self.members.stored()
    }
}
