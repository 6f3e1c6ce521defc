//! Assignment by the server (KIP-848), of partitions or of tasks.
//!
//! Each goes to its next owner only after the last one has handed it back or has been evicted.

use crate::change::Change;
use crate::roster::{Departure, Member, Profile, Roster, Sender};
use crate::surroundings::{Surroundings, Timing};
use minikafka_types::api::{GroupHeartbeatRequest, GroupHeartbeatResponse, GroupInfo, GroupKind};
use minikafka_types::internal::{self, PartitionKey, StoredGroup};
use minikafka_types::{Millis, Result, ensure, text};
use std::collections::{BTreeMap, BTreeSet};

/// The epoch of a static member that will be back.
pub const AWAY: i32 = -2;
/// While a member waits for partitions.
const EAGER_HEARTBEAT_MS: Millis = 100;
const DEFAULT_REBALANCE_TIMEOUT_MS: Millis = 300_000;

/// How far one member has come towards its target.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment<Unit> {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub target: Vec<Unit>,
    pub assigned: Vec<Unit>,
    /// No longer assigned, but not yet handed back.
    pub revoking: Vec<Unit>,
}

impl<Unit> Default for Assignment<Unit> {
    fn default() -> Self {
        Self { epoch: 0, previous_epoch: 0, target: Vec::new(), assigned: Vec::new(), revoking: Vec::new() }
    }
}

impl<Unit: Copy> Assignment<Unit> {
    pub fn held(&self) -> impl Iterator<Item = Unit> {
        self.assigned.iter().chain(&self.revoking).copied()
    }

    fn give_all_up(&mut self, epoch: i32) {
        self.epoch = epoch;
        self.assigned.clear();
        self.revoking.clear();
    }
}

impl Assignment<PartitionKey> {
    pub fn restored(stored: &internal::Member) -> Self {
        Self {
            epoch: stored.epoch,
            previous_epoch: stored.previous_epoch,
            target: stored.target.clone(),
            assigned: stored.assigned.clone(),
            revoking: stored.revoking.clone(),
        }
    }

    pub fn stored(&self, rest: internal::Member) -> internal::Member {
        let Self { epoch, previous_epoch, target, assigned, revoking } = self.clone();
        internal::Member { epoch, previous_epoch, target, assigned, revoking, ..rest }
    }
}

/// A member that the server assigns to.
pub trait Assignee: Member + Clone + Default + PartialEq {
    type Unit: Copy + Ord;
    /// What one member has, no other may have at the same time.
    const IS_EXCLUSIVE: bool = true;

    fn profile_mut(&mut self) -> &mut Profile;
    fn assignment(&self) -> &Assignment<Self::Unit>;
    fn assignment_mut(&mut self) -> &mut Assignment<Self::Unit>;

    /// It sends no heartbeats of this kind.
    fn is_classic(&self) -> bool {
        false
    }

    /// Takes out of `free` what this member may not have while `other` has `held`.
    fn rule_out(&self, _other: &Self, held: Self::Unit, free: &mut BTreeSet<Self::Unit>) {
        free.remove(&held);
    }

    fn on_reconciled(&mut self, _before: &Self) {}
}

pub trait Assignor {
    type Member: Assignee;
    const KIND: GroupKind;

    fn name(&self) -> &str;

    /// Sets every member's target.
    fn assign(&mut self, members: &mut [&mut Self::Member]);
}

type UnitOf<A> = <<A as Assignor>::Member as Assignee>::Unit;

/// What the heartbeats of all three protocols say. What is absent is unchanged.
pub struct Heartbeat<Unit> {
    pub member_id: String,
    pub member_epoch: i32,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub rack: Option<String>,
    pub rebalance_timeout_ms: Option<Millis>,
    pub owned: Option<BTreeSet<Unit>>,
}

impl<Unit> Heartbeat<Unit> {
    pub fn of(request: &GroupHeartbeatRequest, rack: Option<String>, owned: Option<BTreeSet<Unit>>) -> Self {
        Self {
            member_id: request.member_id.clone(),
            member_epoch: request.member_epoch,
            instance_id: request.instance_id.clone(),
            client_id: request.client_id.clone(),
            rack,
            rebalance_timeout_ms: request.rebalance_timeout_ms.map(Millis::from),
            owned,
        }
    }

    pub fn is_joining(&self) -> bool {
        self.member_epoch == 0
    }

    pub fn is_leaving(&self) -> bool {
        self.member_epoch < 0
    }
}

/// Whether a heartbeat calls for new targets.
#[derive(Clone, Copy, PartialEq)]
pub enum Targets {
    Hold,
    Outdated,
}

impl Targets {
    pub fn outdated_if(has_changed: bool) -> Self {
        if has_changed { Self::Outdated } else { Self::Hold }
    }
}

#[derive(Default)]
pub struct Reconciler<A: Assignor> {
    pub roster: Roster<A::Member>,
    pub assignor: A,
    /// By when members must have handed partitions back.
    revocations: BTreeMap<String, Millis>,
    /// Those among them that had never taken what they must hand back, as after a lost answer. Kafka's clients name
    /// their partitions only when those change, so these will not say it again.
    empty_handed: BTreeSet<String>,
}

impl<A: Assignor> Reconciler<A> {
    pub fn new(roster: Roster<A::Member>, assignor: A) -> Self {
        Self { roster, assignor, revocations: BTreeMap::new(), empty_handed: BTreeSet::new() }
    }

    pub fn restored(stored: StoredGroup, assignor: A, now: Millis) -> Self {
        let roster = Roster::<A::Member>::restored(stored.epoch, stored.members, now);
        let revoking = roster.members.iter().filter(|(_, member)| !member.assignment().revoking.is_empty());
        let revocations =
            revoking.map(|(id, member)| (id.clone(), now + member.profile().rebalance_timeout_ms)).collect();
        Self { roster, assignor, revocations, empty_handed: BTreeSet::new() }
    }

    pub fn stored(&self) -> StoredGroup {
        StoredGroup {
            server_assigns: true,
            kind: A::KIND,
            protocol_type: A::KIND.name().into(),
            protocol: self.assignor.name().into(),
            ..self.roster.stored()
        }
    }

    pub fn outline(&self) -> GroupInfo {
        let is_moving = |member: &A::Member| {
            let own = member.assignment();
            own.epoch != self.roster.epoch || own.assigned.len() != own.target.len()
        };
        let is_reconciling = A::Member::IS_EXCLUSIVE && self.roster.members.values().any(is_moving);
        GroupInfo {
            state: if is_reconciling { "Reconciling" } else { "Stable" }.into(),
            protocol_type: A::KIND.name().into(),
            assignor: self.assignor.name().into(),
            epoch: self.roster.epoch,
            kind: A::KIND.into(),
            ..Default::default()
        }
    }

    /// `oldest_good` gives the first of a member's epochs in which its requests still count.
    pub fn check_current(&self, sender: &Sender, oldest_good: impl FnOnce(&A::Member) -> i32) -> Result<()> {
        let member = self.roster.member(sender.member, sender.instance)?;
        let current = member.assignment().epoch;
        if member.is_classic() {
            return sender.check_generation(current);
        }
        let epoch = sender.generation;
        let is_good = (oldest_good(member).min(current)..=current).contains(&epoch);
        ensure!(is_good, StaleMemberEpoch, "the member is in epoch {current}, not {epoch}");
        Ok(())
    }

    pub fn retarget(&mut self, reason: &str, change: &mut Change) {
        self.roster.tell_rebalance(reason, change);
        self.roster.begin_next_epoch(change);
        self.assignor.assign(&mut Vec::from_iter(self.roster.members.values_mut()));
    }

    /// Takes a member out without any consequence for the others.
    pub fn remove(&mut self, id: &str, change: &mut Change) -> Option<A::Member> {
        self.revocations.remove(id);
        self.empty_handed.remove(id);
        self.roster.remove(id, change)
    }

    pub fn evict(&mut self, ids: &[String], departure: Departure, change: &mut Change) {
        let mut reasons = Vec::new();
        for id in ids {
            reasons.extend(self.roster.tell_departure(id, departure, "hand partitions back", change));
            self.remove(id, change);
        }
        if !reasons.is_empty() {
            self.retarget(&text::sample(&reasons), change);
        }
    }

    pub fn overdue(&self, now: Millis) -> Vec<String> {
        let slow = self.revocations.iter().filter(|(_, ends)| now >= **ends).map(|(id, _)| id);
        self.roster.lapsed(now).chain(slow).cloned().collect()
    }

    /// Starts the member's time for handing back, unless that runs already.
    pub fn await_revocation(&mut self, member: &Profile, now: Millis) {
        self.revocations.entry(member.id.clone()).or_insert(now + member.rebalance_timeout_ms);
    }

    /// The member as it stands before this heartbeat. A new one has no id yet.
    pub fn identify(&self, heartbeat: &Heartbeat<UnitOf<A>>, change: &Change) -> Result<A::Member> {
        if heartbeat.is_joining() {
            return self.identify_joining(heartbeat, change.limits.max_members);
        }
        let id = &heartbeat.member_id;
        let epoch = heartbeat.member_epoch;
        let member = self.roster.member(id, heartbeat.instance_id.as_deref())?;
        ensure!(!member.is_classic(), UnknownMemberId, "member {id:?} uses the classic protocol");
        let own = member.assignment();
        let owns_no_more = |owned: &BTreeSet<_>| owned.iter().all(|unit| own.assigned.contains(unit));
        let is_harmless = !A::Member::IS_EXCLUSIVE || heartbeat.owned.as_ref().is_some_and(owns_no_more);
        let missed_answer = epoch == own.previous_epoch && is_harmless;
        ensure!(
            heartbeat.is_leaving() || epoch == own.epoch || missed_answer,
            FencedMemberEpoch,
            "the member is in epoch {}, not {epoch}",
            own.epoch
        );
        Ok(member.clone())
    }

    fn identify_joining(&self, heartbeat: &Heartbeat<UnitOf<A>>, max: usize) -> Result<A::Member> {
        let id = &heartbeat.member_id;
        let members = &self.roster.members;
        let Some(known) = self.roster.by_instance(heartbeat.instance_id.as_deref()).or(members.get(id)) else {
            ensure!(
                members.len() < max,
                GroupMaxSizeReached,
                "the group has the {max} members that group.max.size allows"
            );
            let mut fresh = A::Member::default();
            fresh.profile_mut().rebalance_timeout_ms = DEFAULT_REBALANCE_TIMEOUT_MS;
            return Ok(fresh);
        };
        let is_released = known.profile().id == *id || known.assignment().epoch == AWAY || known.is_classic();
        ensure!(is_released, UnreleasedInstanceId, "another member still holds this instance id");
        let mut member = known.clone();
        member.assignment_mut().give_all_up(0);
        Ok(member)
    }

    /// A static member that will be back keeps its target.
    pub fn let_leave(&mut self, mut member: A::Member, heartbeat: &Heartbeat<UnitOf<A>>, change: &mut Change) {
        let id = heartbeat.member_id.clone();
        if heartbeat.member_epoch != AWAY || member.profile().instance_id.is_none() {
            return self.evict(&[id], Departure::Left(""), change);
        }
        self.revocations.remove(&id);
        member.assignment_mut().give_all_up(AWAY);
        self.roster.members.insert(id, member);
        change.must_be_stored = true;
    }

    /// `member` is what [`Self::identify`] gave, with all that is particular to its protocol brought up to date.
    pub fn take_heartbeat(
        &mut self,
        mut member: A::Member,
        heartbeat: &Heartbeat<UnitOf<A>>,
        targets: Targets,
        around: &Surroundings,
        change: &mut Change,
    ) {
        let id = &heartbeat.member_id;
        let profile = member.profile_mut();
        let is_new = profile.id.is_empty();
        profile.rebalance_timeout_ms = heartbeat.rebalance_timeout_ms.unwrap_or(profile.rebalance_timeout_ms);
        profile.session_timeout_ms = around.timing.session_ms;
        profile.rack = heartbeat.rack.clone().or(profile.rack.take());
        let mut reason = String::from("a member's topics, or their partitions, changed");
        if heartbeat.is_joining() {
            self.remove(&profile.id, change);
            profile.id.clone_from(id);
            profile.instance_id.clone_from(&heartbeat.instance_id);
            profile.client_id.clone_from(&heartbeat.client_id);
            profile.host = around.host.into();
            reason = profile.tell_join(change);
        }
        change.must_be_stored |= self.roster.members.insert(id.clone(), member.clone()) != Some(member);
        self.roster.renew(id, change.now);
        if is_new || targets == Targets::Outdated {
            self.retarget(&reason, change);
        }
        self.reconcile(id, heartbeat.owned.as_ref(), change);
    }

    /// Those of the member's target that nobody else still holds.
    pub fn free_for(&self, member: &A::Member) -> BTreeSet<UnitOf<A>> {
        let mut free = BTreeSet::from_iter(member.assignment().target.iter().copied());
        for other in self.roster.members.values().filter(|other| other.profile().id != member.profile().id) {
            for held in other.assignment().held() {
                member.rule_out(other, held, &mut free);
            }
        }
        free
    }

    /// Moves one member a step towards its target.
    pub fn reconcile(&mut self, id: &str, owned: Option<&BTreeSet<UnitOf<A>>>, change: &mut Change) {
        let Some(before) = self.roster.members.get(id) else { return };
        let holds_none = |units: &[UnitOf<A>]| owned.map(|owned| units.iter().all(|unit| !owned.contains(unit)));
        let was_empty_handed = self.empty_handed.remove(id);
        let was_revoking = &before.assignment().revoking;
        if !was_revoking.is_empty() && !holds_none(was_revoking).unwrap_or(was_empty_handed) {
            return;
        }
        let mut member = before.clone();
        let own = member.assignment_mut();
        if !A::Member::IS_EXCLUSIVE {
            own.assigned.clone_from(&own.target);
        }
        let target = BTreeSet::from_iter(own.target.iter().copied());
        (own.assigned, own.revoking) = own.assigned.iter().partition(|unit| target.contains(unit));
        if own.revoking.is_empty() {
            self.revocations.remove(id);
            if own.epoch != self.roster.epoch {
                own.previous_epoch = std::mem::replace(&mut own.epoch, self.roster.epoch);
            }
            if own.assigned.len() < target.len() {
                own.assigned = self.free_for(before).into_iter().collect();
            }
        } else {
            self.revocations.insert(id.into(), change.now + before.profile().rebalance_timeout_ms);
            // They go on only at its next heartbeat, since it may be taking them until it gets this answer.
            if holds_none(&own.revoking) == Some(true) {
                self.empty_handed.insert(id.into());
            }
        }
        debug_assert!(own.assigned.iter().all(|unit| target.contains(unit)), "a member is given only its target");
        member.on_reconciled(before);
        change.must_be_stored |= member != *before;
        self.roster.members.insert(id.into(), member);
    }

    pub fn is_settled(&self, member: &A::Member) -> bool {
        let own = member.assignment();
        own.epoch == self.roster.epoch && own.assigned.len() == own.target.len() && own.revoking.is_empty()
    }

    /// The sender of a heartbeat that has been taken, unless it has left with that.
    pub fn staying(&self, heartbeat: &Heartbeat<UnitOf<A>>) -> Option<&A::Member> {
        self.roster.members.get(&heartbeat.member_id).filter(|_| !heartbeat.is_leaving())
    }

    /// Without what is assigned.
    pub fn answer(&self, heartbeat: &Heartbeat<UnitOf<A>>, timing: Timing) -> GroupHeartbeatResponse {
        let member_id = heartbeat.member_id.clone();
        let Some(member) = self.staying(heartbeat) else {
            return GroupHeartbeatResponse { member_id, member_epoch: heartbeat.member_epoch, ..Default::default() };
        };
        let settled = self.is_settled(member);
        let longest_ms = if settled { timing.session_ms / 2 } else { EAGER_HEARTBEAT_MS };
        GroupHeartbeatResponse {
            member_id,
            member_epoch: member.assignment().epoch,
            heartbeat_interval_ms: timing.heartbeat_ms.min(longest_ms) as u32,
            session_timeout_ms: timing.session_ms as u32,
            assigned: Vec::new(),
            settled,
        }
    }
}
