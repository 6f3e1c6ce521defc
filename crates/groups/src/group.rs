//! One group: what is stored of it, and the timers that are not.

use crate::news::Departure;
use crate::{Effects, Now, Ticket, share::Queues};
use minikafka_types::api::{Event, GroupKind};
use minikafka_types::internal::{Member, Phase, StoredGroup, StoredOffset};
use minikafka_types::when_broken;
use minikafka_types::{Millis, Result, ensure, error, text};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Group {
    pub stored: StoredGroup,
    /// `stored` has changed in a way that must outlive this coordinator.
    pub changed: bool,
    pub offsets: BTreeMap<(String, i32), StoredOffset>,
    /// In place of offsets, in a share group.
    pub queues: Queues,
    /// When each session ends. An id that was handed out but has not joined yet has one too.
    pub sessions: BTreeMap<String, Millis>,
    /// By when members must have handed partitions back.
    pub revocations: BTreeMap<String, Millis>,
    /// Those among them that had never taken what they must hand back, as after a lost answer. Kafka's clients name
    /// their partitions only when those change, so these will not say it again.
    pub empty_handed: BTreeSet<String>,
    /// Classic members that wait for the current phase to end, and when it does at the latest.
    pub waiting: BTreeMap<String, Ticket>,
    pub phase_ends: Option<Millis>,
    /// A group that was empty waits for more members until then.
    pub gathers_until: Option<Millis>,
    /// What the present call has done to it.
    pub news: Vec<Event>,
}

impl Group {
    pub fn restore(&mut self, stored: Option<StoredGroup>, now: Now) {
        self.stored = stored.unwrap_or_default();
        let members = self.stored.members.values();
        self.sessions = members.clone().map(|member| (member.id.clone(), now.ms + member.session_timeout_ms)).collect();
        let revoking = members.filter(|member| !member.revoking.is_empty());
        self.revocations = revoking.map(|member| (member.id.clone(), now.ms + member.rebalance_timeout_ms)).collect();
        self.phase_ends = None;
        self.gathers_until = None;
        if self.stored.phase != Phase::Stable {
            self.enter(Phase::Joining, now.ms);
        }
    }

    pub fn is_blank(&self) -> bool {
        self.offsets.is_empty() && self.queues.is_empty() && self.sessions.is_empty() && self.stored.emptied_at == 0
    }

    /// A group that only commits is there from then on, even once its offsets are gone.
    pub fn record_if_new(&mut self) {
        self.changed |= self.stored.members.is_empty() && self.stored.emptied_at == 0;
    }

    pub fn check_kind(&self, kind: GroupKind) -> Result<()> {
        let own = self.stored.kind;
        ensure!(own == kind, GroupIdNotFound, "it is a {} group, not a {} group", own.name(), kind.name());
        Ok(())
    }

    /// A group without members can become another kind, unless it would lose its place by that.
    pub fn check_can_be(&self, kind: GroupKind) -> Result<()> {
        let keeps_its_place = (kind == GroupKind::Share) == (self.stored.kind == GroupKind::Share);
        if self.stored.members.is_empty() && (keeps_its_place || self.is_blank()) {
            Ok(())
        } else {
            self.check_kind(kind)
        }
    }

    pub fn check_has_offsets(&self) -> Result<()> {
        ensure!(self.stored.kind != GroupKind::Share, GroupIdNotFound, "it is a share group, which commits no offsets");
        Ok(())
    }

    /// Lets a group without members take up any protocol.
    pub fn adopt_protocol(&mut self, kind: GroupKind, server_assigns: bool) -> Result<()> {
        let fits = self.stored.members.is_empty() || self.stored.server_assigns == server_assigns;
        let theirs = if server_assigns { "the classic protocol" } else { "assignment by the server" };
        self.check_can_be(kind)?;
        ensure!(
            fits,
            InconsistentGroupProtocol,
            "the group's members use {theirs}; mixing the two needs group.consumer.migration.policy"
        );
        self.stored.server_assigns = server_assigns;
        self.stored.kind = kind;
        self.stored.streams.take_if(|_| kind != GroupKind::Streams);
        Ok(())
    }

    pub fn by_instance(&self, instance: Option<&str>) -> Option<&Member> {
        let instance = instance?;
        self.stored.members.values().find(|member| member.instance_id.as_deref() == Some(instance))
    }

    pub fn member(&self, id: &str, instance: Option<&str>) -> Result<&Member> {
        ensure!(
            self.by_instance(instance).is_none_or(|holder| holder.id == id),
            FencedInstanceId,
            "another member has taken over this instance id"
        );
        let found = self
            .stored
            .members
            .get(id)
            .filter(|member| instance.is_none() || member.instance_id.as_deref() == instance);
        found.ok_or_else(|| error!(UnknownMemberId, "member {id:?} is not in the group"))
    }

    /// Checks that a member may act for the partitions that it believes to have.
    pub fn check_current(&self, id: &str, instance: Option<&str>, epoch: i32) -> Result<()> {
        when_broken!(FenceOldMembers => return Ok(()));
        let member = self.member(id, instance)?;
        let current = if self.stored.server_assigns { member.epoch } else { self.stored.epoch };
        if !self.stored.server_assigns || member.is_classic() {
            ensure!(epoch == current, IllegalGeneration, "the group is in generation {current}, not {epoch}");
        }
        // A Streams thread commits while its heartbeats go on beside it.
        let oldest = member.streams.as_ref().map_or(current, |streams| streams.steady_since.min(current));
        ensure!((oldest..=current).contains(&epoch), StaleMemberEpoch, "the member is in epoch {current}, not {epoch}");
        Ok(())
    }

    pub fn renew(&mut self, id: &str, now: Millis) {
        if let Some(member) = self.stored.members.get(id) {
            self.sessions.insert(id.into(), now + member.session_timeout_ms);
        }
    }

    /// Takes a member out without any consequence for the others.
    pub fn take(&mut self, id: &str, effects: &mut Effects, why: minikafka_types::Error) -> Option<Member> {
        self.sessions.remove(id);
        self.revocations.remove(id);
        self.empty_handed.remove(id);
        effects.replies.extend(self.waiting.remove(id).map(|ticket| (ticket, Err(why))));
        self.stored.members.remove(id).inspect(|_| self.changed = true)
    }

    pub fn evict(&mut self, ids: &[String], departure: Departure, now: Millis, effects: &mut Effects) {
        let mut reasons = Vec::new();
        for id in ids {
            reasons.extend(self.tell_departure(id, departure, now));
            self.take(id, effects, error!(UnknownMemberId, "the member has left the group"));
            // The last acknowledgements of one that leaves may still be on their way.
            if matches!(departure, Departure::Overdue) {
                self.queues.release_all_of(id);
            }
        }
        if reasons.is_empty() {
            return;
        }
        let reason = text::sample(&reasons);
        if self.stored.server_assigns {
            self.retarget(&reason);
        } else {
            self.begin_joining(&reason, now, effects);
            self.end_joining_if_complete(now, effects);
        }
    }

    fn overdue(&self, now: Millis) -> impl Iterator<Item = &String> {
        let timers =
            self.sessions.iter().chain(&self.revocations).filter(move |(_, ends)| now >= **ends).map(|(id, _)| id);
        let is_excused = |member: &Member| self.stored.phase == Phase::Joining && member.instance_id.is_some();
        let late = self.stored.members.values().filter(move |member| self.phase_is_over(now) && !is_excused(member));
        timers.chain(late.map(|member| &member.id)).filter(|id| !self.waiting.contains_key(*id))
    }

    fn phase_is_over(&self, now: Millis) -> bool {
        self.phase_ends.is_some_and(|ends| now >= ends)
    }

    fn has_gathered(&self, now: Millis) -> bool {
        self.gathers_until.is_some_and(|until| now >= until)
    }

    pub fn is_due(&self, now: Millis) -> bool {
        let joining_is_over = self.stored.phase == Phase::Joining && self.phase_is_over(now);
        self.overdue(now).next().is_some()
            || joining_is_over
            || self.has_gathered(now)
            || self.queues.has_expired_locks(now)
    }

    pub fn expire(&mut self, now: Millis, effects: &mut Effects) {
        self.queues.expire_locks(now);
        self.evict(&self.overdue(now).cloned().collect::<Vec<_>>(), Departure::Overdue, now, effects);
        if self.has_gathered(now) {
            self.gathers_until = None;
            self.end_joining_if_complete(now, effects);
        }
        if self.stored.phase == Phase::Joining && self.phase_is_over(now) {
            self.go_on_without_absentees(now, effects);
        }
    }
}
