//! Classic and KIP-848 members in one group, so that an application can change its protocol in a rolling restart.
//!
//! The server assigns for all of them. To a classic member it plays a group in which that member never leads, and
//! whose generation is the member's own epoch.

use super::ConsumerGroup;
use super::member::ConsumerMember;
use crate::change::Change;
use crate::classic::{ClassicGroup, ClassicMember, Join};
use crate::consumer_protocol::{self, CONSUMER, MAX_ITEMS, classic_partitions, owned_partitions};
use crate::protocol::GroupProtocol;
use crate::reconcile::{AWAY, Assignee, Assignment};
use crate::replies::{Joined, Reply};
use crate::roster::{Roster, Sender};
use crate::subscription::Subscription;
use crate::surroundings::Surroundings;
use minikafka_types::internal::Protocol;
use minikafka_types::{Millis, Result, ensure, error};
use std::cell::Cell;
use std::collections::BTreeSet;

fn first_metadata(protocols: &[Protocol]) -> &[u8] {
    protocols.first().map_or(&[], |offer| &offer.metadata)
}

fn first_protocol(member: &ConsumerMember) -> String {
    member.protocols.first().map(|offer| offer.name.clone()).unwrap_or_default()
}

fn subscription_in(protocols: &[Protocol], around: &Surroundings) -> Result<Subscription> {
    Subscription::to(consumer_protocol::subscription(first_metadata(protocols)), String::new(), around)
}

fn classic_assignment(member: &ConsumerMember) -> bytes::Bytes {
    consumer_protocol::assignment(&member.subscription.named(&member.assignment.assigned))
}

impl ConsumerGroup {
    /// What a classic group becomes when the server takes over assigning for it.
    pub fn taking_over(classic: &ClassicGroup, around: &Surroundings, now: Millis) -> Result<Self> {
        let is_plain = |member: &ClassicMember| !consumer_protocol::has_user_data(&member.assignment);
        ensure!(
            classic.protocol_type == CONSUMER && classic.roster.members.values().all(is_plain),
            GroupIdNotFound,
            "the group's members have an assignor of their own, which the server cannot stand in for"
        );
        let mut group = Self { is_just_taken_over: true, ..Self::succeeding(&classic.roster) };
        let roster = &mut group.members.roster;
        let room = Cell::new(MAX_ITEMS);
        for ClassicMember { profile, protocols, assignment } in classic.roster.members.values().cloned() {
            let subscription = subscription_in(&protocols, around)?;
            let held = subscription.keys_of(&classic_partitions(&assignment, &room));
            // It may not have heard yet that it is to give these up.
            let owned = subscription.keys_of(&owned_partitions(first_metadata(&protocols)));
            let assignment = Assignment {
                epoch: roster.epoch,
                previous_epoch: 0,
                target: held.iter().copied().collect(),
                assigned: held.iter().copied().collect(),
                revoking: owned.difference(&held).copied().collect(),
            };
            let member = ConsumerMember { profile, subscription, assignment, protocols, assignment_epochs: Vec::new() };
            roster.members.insert(member.profile.id.clone(), member);
        }
        // They could send no heartbeat while they waited.
        for id in classic.waiting_members() {
            roster.renew(id, now);
        }
        Ok(group)
    }

    /// Only once every member is classic and in the group's epoch, which then serves as their generation.
    pub fn handing_back(&self, change: &mut Change) -> Option<ClassicGroup> {
        let members = self.members.roster.members.values();
        let is_ready = |member: &ConsumerMember| member.is_classic() && self.members.is_settled(member);
        if !change.limits.migration.down || !members.clone().all(is_ready) {
            return None;
        }
        let mut roster = Roster::succeeding(&self.members.roster);
        for member in members.clone() {
            let ConsumerMember { profile, protocols, .. } = member.clone();
            roster.members.insert(
                profile.id.clone(),
                ClassicMember { profile, protocols, assignment: classic_assignment(member) },
            );
        }
        Some(ClassicGroup::handed_back(roster, first_protocol(members.last()?), change))
    }

    pub fn classic_join(&mut self, mut join: Join, around: &Surroundings, change: &mut Change) -> Result<Reply> {
        let is_new = join.profile.id.is_empty();
        let old = self.members.roster.earlier_self(&join.profile)?.cloned();
        let is_replaceable = |old: &ConsumerMember| old.is_classic() || old.assignment.epoch == AWAY;
        ensure!(old.as_ref().is_none_or(is_replaceable), FencedInstanceId, "another member still holds this id");
        let is_other = |other: &&ConsumerMember| old.as_ref().is_none_or(|old| old.profile.id != other.profile.id);
        let others = self.members.roster.members.values().filter(|other| other.is_classic()).filter(is_other);
        join.check_fits(CONSUMER, others.map(|other| &other.protocols))?;
        let subscription = subscription_in(&join.protocols, around)?;
        if let Some(invitation) = join.admit(&mut self.members.roster, old.as_ref(), change)? {
            return Ok(invitation);
        }

        let Join { profile, protocols, .. } = join;
        let id = profile.id.clone();
        let is_outdated = old.as_ref().is_none_or(|old| old.subscription.topics != subscription.topics);
        let reason =
            if is_new || old.is_none() { profile.tell_join(change) } else { "a member's topics changed".into() };
        let mut assignment = Assignment::default();
        let mut owned = BTreeSet::new();
        if let Some(old) = old {
            self.members.remove(&old.profile.id, change);
            owned = old.subscription.keys_of(&owned_partitions(first_metadata(&protocols)));
            // What it does not say it owns, it has handed back.
            assignment.assigned = old.assignment.held().filter(|key| owned.contains(key)).collect();
            assignment.assigned.sort_unstable();
            assignment.epoch = old.assignment.epoch;
            assignment.target = old.assignment.target;
        }
        let member = ConsumerMember { profile, subscription, assignment, protocols, assignment_epochs: Vec::new() };
        self.members.roster.members.insert(id.clone(), member);
        change.must_be_stored = true;
        self.members.roster.renew(&id, change.now);
        if is_outdated {
            self.members.retarget(&reason, change);
        }
        self.members.reconcile(&id, Some(&owned), change);
        let member = self.members.roster.member(&id, None)?;
        let generation = member.assignment.epoch;
        Ok(Reply::Joined(Joined { generation, protocol: first_protocol(member), member_id: id, ..Joined::default() }))
    }

    fn classic_member(&mut self, sender: &Sender, now: Millis) -> Result<ConsumerMember> {
        let member = self.members.roster.member(sender.member, sender.instance)?.clone();
        ensure!(member.is_classic(), UnknownMemberId, "the member does not use the classic protocol");
        self.check_current(sender)?;
        self.members.roster.renew(sender.member, now);
        Ok(member)
    }

    pub fn classic_sync(&mut self, sender: &Sender, now: Millis) -> Result<Reply> {
        let member = self.classic_member(sender, now)?;
        let assignment = classic_assignment(&member);
        Ok(Reply::Synced { protocol_type: CONSUMER.into(), protocol: first_protocol(&member), assignment })
    }

    /// The member is told to join again whenever that would change its partitions.
    pub fn classic_heartbeat(&mut self, sender: &Sender, around: &Surroundings, now: Millis) -> Result<()> {
        let member = self.classic_member(sender, now)?;
        let Assignment { epoch, target, assigned, revoking, .. } = &member.assignment;
        let can_take_more = assigned.len() < target.len() && self.members.free_for(&member).len() > assigned.len();
        let Subscription { names, topics, .. } = &member.subscription;
        let has_new_topics = (around.resolve)(names, "").is_ok_and(|now| now != *topics);
        if *epoch == self.members.roster.epoch && revoking.is_empty() && !can_take_more && !has_new_topics {
            return Ok(());
        }
        self.members.await_revocation(&member.profile, now);
        Err(error!(RebalanceInProgress, "the group is rebalancing"))
    }
}
