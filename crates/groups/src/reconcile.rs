//! Assignment by the server (KIP-848), for Kafka's new consumers and for gRPC members alike.
//!
//! A partition goes to its next owner only after the last one has handed it back or has been evicted.

use crate::news::Departure;
use crate::{Coordinator, Effects, Limits, Now, assignment_epochs, assignor, group::Group, streams};
use minikafka_types::api::{GroupHeartbeatRequest, GroupHeartbeatResponse, GroupKind, Partitions};
use minikafka_types::internal::{Member, PartitionKey, StreamsMember, Subscribed};
use minikafka_types::{Millis, Result, TopicId, ensure, error};
use std::collections::BTreeSet;

/// The epoch of a static member that will be back.
pub(crate) const AWAY: i32 = -2;
/// While a member waits for partitions.
const EAGER_HEARTBEAT_MS: Millis = 100;

/// Gives the topics that a member's names and pattern stand for.
pub type Resolve<'a> = &'a dyn Fn(&[String], &str) -> Result<Vec<Subscribed>>;

#[derive(Clone, Copy)]
pub struct Timing {
    pub heartbeat_ms: Millis,
    pub session_ms: Millis,
}

/// What a member's call needs to know of the cluster.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub host: &'a str,
    pub resolve: Resolve<'a>,
    pub timing: Timing,
}

/// A heartbeat in a group of any kind.
pub(crate) struct Beat {
    pub request: GroupHeartbeatRequest,
    pub kind: GroupKind,
    pub rack: Option<String>,
    pub streams: Option<StreamsMember>,
}

pub(crate) fn keys(owned: &Partitions) -> BTreeSet<PartitionKey> {
    owned.partitions.iter().map(|at| PartitionKey { topic_id: TopicId(at.topic_id), index: at.partition }).collect()
}

pub(crate) fn check_form(request: &GroupHeartbeatRequest) -> Result<()> {
    ensure!((1..=1024).contains(&request.member_id.len()), InvalidRequest, "a member id has 1 to 1024 bytes");
    ensure!(prost::Message::encoded_len(request) <= 4 << 20, InvalidRequest, "the heartbeat is over 4 MiB");
    let known = request.assignor.as_deref().is_none_or(|assignor| ["uniform", "range"].contains(&assignor));
    ensure!(known, UnsupportedAssignor, "the assignors are uniform and range");
    Ok(())
}

impl Group {
    pub(crate) fn retarget(&mut self, reason: &str) {
        self.tell_rebalance(reason);
        self.stored.epoch = self.stored.epoch.checked_add(1).unwrap_or(1);
        self.changed = true;
        let mut members: Vec<&mut Member> = self.stored.members.values_mut().collect();
        match (self.stored.kind, &mut self.stored.streams) {
            (GroupKind::Streams, Some(application)) => {
                application.shut_down_by.take_if(|_| members.is_empty());
                streams::assign(&mut members, application);
            }
            (GroupKind::Share, _) => assignor::overlapping(&mut members),
            _ if self.stored.protocol == "range" => assignor::range(&mut members),
            _ => assignor::uniform(&mut members),
        }
    }

    /// The member as it stands before this heartbeat.
    pub(crate) fn identify(
        &self,
        request: &GroupHeartbeatRequest,
        kind: GroupKind,
        owned: Option<&BTreeSet<PartitionKey>>,
        limits: &Limits,
    ) -> Result<Member> {
        let id = &request.member_id;
        let instance = request.instance_id.as_deref();
        let epoch = request.member_epoch;
        self.check_can_be(kind)?;
        if epoch != 0 {
            ensure!(self.stored.server_assigns, UnknownMemberId, "member {id:?} is not in the group");
            let member = self.member(id, instance)?;
            ensure!(!member.is_classic(), UnknownMemberId, "member {id:?} uses the classic protocol");
            let owns_no_more = |owned: &BTreeSet<_>| owned.iter().all(|key| member.assigned.contains(key));
            let missed_answer =
                epoch == member.previous_epoch && (kind == GroupKind::Share || owned.is_some_and(owns_no_more));
            ensure!(
                epoch < 0 || epoch == member.epoch || missed_answer,
                FencedMemberEpoch,
                "the member is in epoch {}, not {epoch}",
                member.epoch
            );
            return Ok(member.clone());
        }
        let known = self.by_instance(instance).or(self.stored.members.get(id));
        ensure!(
            known.is_none_or(|known| known.id == *id || known.epoch == AWAY || known.is_classic()),
            UnreleasedInstanceId,
            "another member still holds this instance id"
        );
        let max = limits.max_members;
        ensure!(
            known.is_some() || self.stored.members.len() < max,
            GroupMaxSizeReached,
            "the group has the {max} members that group.max.size allows"
        );
        ensure!(
            request.topics.is_some() || request.topic_regex.is_some(),
            InvalidRequest,
            "a member joins with its topics"
        );
        let fresh = || Member { rebalance_timeout_ms: 300_000, ..Member::default() };
        let known = known.cloned().unwrap_or_else(fresh);
        Ok(Member { epoch: 0, assigned: Vec::new(), revoking: Vec::new(), protocols: Vec::new(), ..known })
    }

    /// Those of the member's target that nobody else still holds.
    pub(crate) fn free_for(&self, member: &Member) -> BTreeSet<PartitionKey> {
        let mut free: BTreeSet<PartitionKey> = member.target.iter().copied().collect();
        for other in self.stored.members.values().filter(|other| other.id != member.id) {
            for held in other.assigned.iter().chain(&other.revoking) {
                match self.stored.kind {
                    GroupKind::Streams => streams::rule_out(&mut free, member, other, *held),
                    _ => drop(free.remove(held)),
                }
            }
        }
        free
    }

    /// Moves one member a step towards its target.
    pub(crate) fn reconcile(&mut self, id: &str, owned: Option<&BTreeSet<PartitionKey>>, now: Millis) {
        let Some(mut member) = self.stored.members.get(id).cloned() else { return };
        let was_revoking = !member.revoking.is_empty();
        let holds_none = |revoking: &[PartitionKey]| owned.map(|owned| revoking.iter().all(|key| !owned.contains(key)));
        let was_empty_handed = self.empty_handed.remove(id);
        if was_revoking && !holds_none(&member.revoking).unwrap_or(was_empty_handed) {
            return;
        }
        let held_since = assignment_epochs::held_since(&member);
        if self.stored.kind == GroupKind::Share {
            member.assigned.clone_from(&member.target);
        }
        let target: BTreeSet<PartitionKey> = member.target.iter().copied().collect();
        (member.assigned, member.revoking) = member.assigned.iter().partition(|key| target.contains(key));
        let is_first = member.epoch == 0;
        if member.revoking.is_empty() {
            self.revocations.remove(id);
            if member.epoch != self.stored.epoch {
                member.previous_epoch = member.epoch;
                member.epoch = self.stored.epoch;
            }
            if member.assigned.len() < target.len() {
                member.assigned = self.free_for(&member).into_iter().collect();
            }
        } else {
            self.revocations.insert(id.into(), now + member.rebalance_timeout_ms);
            // They go on only at its next heartbeat, since it may be taking them until it gets this answer.
            if holds_none(&member.revoking) == Some(true) {
                self.empty_handed.insert(id.into());
            }
        }
        if self.stored.kind == GroupKind::Consumer {
            assignment_epochs::renew(&mut member, &held_since);
        }
        if let Some(streams) = member.streams.as_mut().filter(|_| was_revoking || is_first) {
            streams.steady_since = member.epoch;
        }
        self.changed |= self.stored.members.insert(id.into(), member.clone()) != Some(member);
    }

    pub(crate) fn first_assignor(kind: GroupKind) -> &'static str {
        match kind {
            GroupKind::Consumer => "uniform",
            GroupKind::Share => "simple",
            GroupKind::Streams => "sticky",
        }
    }

    pub(crate) fn beat(
        &mut self,
        beat: Beat,
        around: &Surroundings,
        limits: &Limits,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<()> {
        let Beat { request, kind, rack, streams } = beat;
        let owned = request.owned.as_ref().map(keys);
        let id = request.member_id.clone();
        let mut member = self.identify(&request, kind, owned.as_ref(), limits)?;
        if request.member_epoch == AWAY && member.instance_id.is_some() {
            self.revocations.remove(&id);
            self.stored
                .members
                .insert(id, Member { epoch: AWAY, assigned: Vec::new(), revoking: Vec::new(), ..member });
            self.changed = true;
            return Ok(());
        } else if request.member_epoch < 0 {
            self.evict(&[id], Departure::Left(""), now, effects);
            return Ok(());
        }
        member.topics = request.topics.map_or(member.topics, |topics| topics.names);
        member.topic_regex = request.topic_regex.unwrap_or(member.topic_regex);
        member.rebalance_timeout_ms = request.rebalance_timeout_ms.map_or(member.rebalance_timeout_ms, Millis::from);
        let subscribed = (around.resolve)(&member.topics, &member.topic_regex)?;
        let is_converted = kind == GroupKind::Consumer && self.take_over_assigning(around, limits, now, effects)?;
        self.adopt_protocol(kind, true)?;

        let process = |streams: &Option<StreamsMember>| streams.as_ref().map(|streams| streams.process_id.clone());
        let mut stale = member.id.is_empty()
            || is_converted
            || member.subscribed != subscribed
            || process(&member.streams) != process(&streams);
        if request.member_epoch == 0 {
            // One that takes a classic member's instance id goes on towards the same partitions.
            let replaced = self.take(
                &member.id,
                effects,
                error!(FencedInstanceId, "another member has taken over this instance id"),
            );
            member.target = replaced.map_or(member.target, |replaced| replaced.target);
            let assignor = request
                .assignor
                .or(self.stored.members.is_empty().then(|| Self::first_assignor(kind).into()))
                .unwrap_or(self.stored.protocol.clone());
            stale |= std::mem::replace(&mut self.stored.protocol, assignor) != self.stored.protocol;
            self.stored.protocol_type = kind.name().into();
            member = Member {
                id: id.clone(),
                instance_id: request.instance_id,
                client_id: request.client_id,
                host: around.host.into(),
                ..member
            };
        }
        let rack = rack.or(member.rack);
        member = Member { subscribed, session_timeout_ms: around.timing.session_ms, rack, streams, ..member };
        let joining = (request.member_epoch == 0).then(|| self.tell_join(&member));
        self.changed |= self.stored.members.insert(id.clone(), member.clone()) != Some(member);
        self.renew(&id, now);
        if stale {
            self.retarget(joining.as_deref().unwrap_or("a member's topics, or their partitions, changed"));
        }
        self.reconcile(&id, owned.as_ref(), now);
        Ok(())
    }

    /// For a member that has sent a heartbeat in `asked_epoch`.
    pub(crate) fn answer_beat(&self, member_id: String, asked_epoch: i32, timing: Timing) -> GroupHeartbeatResponse {
        let Some(member) = self.stored.members.get(&member_id).filter(|_| asked_epoch >= 0) else {
            return GroupHeartbeatResponse { member_id, member_epoch: asked_epoch, ..Default::default() };
        };
        let settled = self.is_settled(member);
        let longest_ms = if settled { timing.session_ms / 2 } else { EAGER_HEARTBEAT_MS };
        GroupHeartbeatResponse {
            member_id,
            member_epoch: member.epoch,
            heartbeat_interval_ms: timing.heartbeat_ms.min(longest_ms) as u32,
            session_timeout_ms: timing.session_ms as u32,
            assigned: crate::describe::named(member, &member.assigned),
            settled,
        }
    }

    pub(crate) fn is_settled(&self, member: &Member) -> bool {
        member.epoch == self.stored.epoch && member.assigned.len() == member.target.len() && member.revoking.is_empty()
    }
}

impl Coordinator {
    pub fn heartbeat(
        &mut self,
        request: GroupHeartbeatRequest,
        around: &Surroundings,
        now: Now,
    ) -> Result<GroupHeartbeatResponse> {
        self.take_beat(Beat { request, kind: GroupKind::Consumer, rack: None, streams: None }, around, now)
    }

    pub(crate) fn take_beat(&mut self, beat: Beat, around: &Surroundings, now: Now) -> Result<GroupHeartbeatResponse> {
        check_form(&beat.request)?;
        let limits = self.limits;
        let name = beat.request.group.clone();
        let member_id = beat.request.member_id.clone();
        let asked_epoch = beat.request.member_epoch;
        self.change(&name, now, |group, effects| {
            group.beat(beat, around, &limits, now.ms, effects)?;
            Ok(group.answer_beat(member_id, asked_epoch, around.timing))
        })
    }
}
