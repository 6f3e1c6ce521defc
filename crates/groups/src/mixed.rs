//! Classic and KIP-848 members in one group, so that an application can change its protocol in a rolling restart.
//!
//! The server assigns for all of them. To a classic member it plays a group in which that member never leads, and
//! whose generation is the member's own epoch.

use crate::classic::{Join, Joined, Reply, Sender};
use crate::consumer_protocol::{self, MAX_ITEMS, classic_partitions, metadata, owned_partitions, subscription};
use crate::describe::named;
use crate::reconcile::{AWAY, Surroundings};
use crate::{Effects, Limits, group::Group};
use minikafka_types::api::{GroupKind, TopicPartition};
use minikafka_types::internal::{Member, PartitionKey, Phase, Subscribed};
use minikafka_types::{Millis, Result, ensure, error};
use std::cell::Cell;
use std::collections::BTreeSet;

const CONSUMER: &str = "consumer";

/// Kafka's `group.consumer.migration.policy`.
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    /// The server takes over a classic group when a member of the new protocol joins.
    pub up: bool,
    /// It hands a group back once only classic members are left.
    pub down: bool,
}

fn keys_of(partitions: &[TopicPartition], subscribed: &[Subscribed]) -> BTreeSet<PartitionKey> {
    let key = |at: &TopicPartition| {
        let topic = subscribed.iter().find(|topic| topic.name == at.topic)?;
        Some(PartitionKey { topic_id: topic.topic_id, index: at.partition })
    };
    partitions.iter().filter_map(key).collect()
}

fn first_metadata(member: &Member) -> &[u8] {
    member.protocols.first().map_or(&[], |offer| &offer.metadata)
}

fn first_protocol(member: &Member) -> String {
    member.protocols.first().map(|offer| offer.name.clone()).unwrap_or_default()
}

impl Group {
    pub(crate) fn takes_classic_members(&self, limits: &Limits) -> bool {
        let is_allowed = limits.migration.up || limits.migration.down;
        let stored = &self.stored;
        is_allowed && stored.server_assigns && stored.kind == GroupKind::Consumer && !stored.members.is_empty()
    }

    /// Turns a classic group with members into one that the server assigns for. Says whether it did.
    pub(crate) fn take_over_assigning(
        &mut self,
        around: &Surroundings,
        limits: &Limits,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<bool> {
        if self.stored.server_assigns || self.stored.members.is_empty() || !limits.migration.up {
            return Ok(false);
        }
        let is_plain = |member: &Member| !consumer_protocol::has_user_data(&member.assignment);
        ensure!(
            self.stored.protocol_type == CONSUMER && self.stored.members.values().all(is_plain),
            GroupIdNotFound,
            "the group's members have an assignor of their own, which the server cannot stand in for"
        );
        let room = Cell::new(MAX_ITEMS);
        let mut members = self.stored.members.clone();
        for member in members.values_mut() {
            member.topics = subscription(first_metadata(member));
            member.subscribed = (around.resolve)(&member.topics, "")?;
            let held = classic_partitions(&std::mem::take(&mut member.assignment), &room);
            let held = keys_of(&held, &member.subscribed);
            // It may not have heard yet that it is to give these up.
            let owned = keys_of(&owned_partitions(first_metadata(member)), &member.subscribed);
            member.revoking = owned.difference(&held).copied().collect();
            member.assigned = held.into_iter().collect();
            member.target.clone_from(&member.assigned);
            member.epoch = self.stored.epoch;
        }
        self.release_all(now, effects, |_, _| Err(error!(RebalanceInProgress, "the group is changing its protocol")));
        self.stored.members = members;
        self.stored.server_assigns = true;
        self.stored.protocol = "uniform".into();
        self.stored.leader.clear();
        self.gathers_until = None;
        self.enter(Phase::Stable, now);
        Ok(true)
    }

    /// Only once every member is in the group's epoch, which then serves as their generation.
    pub(crate) fn hand_assigning_back(&mut self, limits: &Limits, now: Millis, effects: &mut Effects) {
        let is_ready = |member: &Member| member.is_classic() && self.is_settled(member);
        if !self.stored.server_assigns || !limits.migration.down || !self.stored.members.values().all(is_ready) {
            return;
        }
        for member in self.stored.members.values_mut() {
            member.assignment = consumer_protocol::assignment(&named(member, &member.assigned));
            member.assigned.clear();
            member.target.clear();
            self.stored.protocol = first_protocol(member);
        }
        self.stored.server_assigns = false;
        self.revocations.clear();
        self.changed = true;
        self.begin_joining("only classic members are left, so one of them assigns again", now, effects);
    }

    pub(crate) fn join_mixed(
        &mut self,
        join: Join,
        around: &Surroundings,
        limits: &Limits,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<Reply> {
        let is_new = join.member.id.is_empty();
        let old = self.earlier_self(&join.member)?.cloned();
        let is_replaceable = |old: &Member| old.is_classic() || old.epoch == AWAY;
        ensure!(old.as_ref().is_none_or(is_replaceable), FencedInstanceId, "another member still holds this id");
        let is_other = |other: &&Member| other.is_classic() && old.as_ref().is_none_or(|old| old.id != other.id);
        let others = self.stored.members.values().filter(is_other);
        let is_shared = |name: &str| others.clone().all(|other| metadata(other, name).is_some());
        ensure!(
            join.protocol_type == CONSUMER && join.member.protocols.iter().any(|offer| is_shared(&offer.name)),
            InconsistentGroupProtocol,
            "the member shares no assignor with the rest of the group"
        );
        let topics = subscription(first_metadata(&join.member));
        let subscribed = (around.resolve)(&topics, "")?;
        let mut member = join.member;
        if is_new {
            member.id = join.fresh_id;
            if let Some(invitation) = self.admit(&member, old.is_some(), join.can_retry, limits, now)? {
                return Ok(invitation);
            }
        }
        let id = member.id.clone();
        let owned =
            keys_of(&owned_partitions(first_metadata(&member)), old.as_ref().map_or(&[], |old| &old.subscribed));
        let is_stale = old.as_ref().is_none_or(|old| old.subscribed != subscribed);
        let reason = if is_new || old.is_none() { self.tell_join(&member) } else { "a member's topics changed".into() };
        if let Some(old) = old {
            self.take(&old.id, effects, error!(FencedInstanceId, "another member has taken over this instance id"));
            member.target = old.target;
            member.epoch = old.epoch;
            // What it does not say it owns, it has handed back.
            member.assigned = old.assigned.into_iter().chain(old.revoking).filter(|key| owned.contains(key)).collect();
            member.assigned.sort_unstable();
        }
        self.stored.members.insert(id.clone(), Member { topics, subscribed, ..member });
        self.changed = true;
        self.renew(&id, now);
        if is_stale {
            self.retarget(&reason);
        }
        self.reconcile(&id, Some(&owned), now);
        let member = &self.stored.members[&id];
        Ok(Reply::Joined(Joined {
            generation: member.epoch,
            protocol: first_protocol(member),
            member_id: id,
            ..Joined::default()
        }))
    }

    fn classic_member(&mut self, sender: &Sender, now: Millis) -> Result<&Member> {
        let is_classic = self.member(sender.member, sender.instance)?.is_classic();
        ensure!(is_classic, UnknownMemberId, "the member does not use the classic protocol");
        self.check_current(sender.member, sender.instance, sender.generation)?;
        self.renew(sender.member, now);
        self.member(sender.member, sender.instance)
    }

    pub(crate) fn sync_mixed(&mut self, sender: &Sender, now: Millis) -> Result<Reply> {
        let member = self.classic_member(sender, now)?;
        let assignment = consumer_protocol::assignment(&named(member, &member.assigned));
        Ok(Reply::Synced { protocol_type: CONSUMER.into(), protocol: first_protocol(member), assignment })
    }

    /// The member is told to join again whenever that would change its partitions.
    pub(crate) fn heartbeat_mixed(&mut self, sender: &Sender, around: &Surroundings, now: Millis) -> Result<()> {
        let member = self.classic_member(sender, now)?.clone();
        let can_take_more =
            member.assigned.len() < member.target.len() && self.free_for(&member).len() > member.assigned.len();
        let has_new_topics = (around.resolve)(&member.topics, "").is_ok_and(|now| now != member.subscribed);
        if member.epoch == self.stored.epoch && member.revoking.is_empty() && !can_take_more && !has_new_topics {
            return Ok(());
        }
        self.revocations.entry(member.id).or_insert(now + member.rebalance_timeout_ms);
        Err(error!(RebalanceInProgress, "the group is rebalancing"))
    }
}
