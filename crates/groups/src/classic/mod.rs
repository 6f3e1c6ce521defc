//! Kafka's classic protocol: all members join, one of them assigns, and all sync. Eager and cooperative clients
//! differ only in what they tell each other.

mod joining;

pub use joining::Join;

use crate::change::{Change, quoted, saying};
use crate::consumer_protocol::{CONSUMER, classic_partitions, metadata, subscription, topics_within};
use crate::protocol::GroupProtocol;
use crate::replies::{Joined, Reply};
use crate::roster::{AnyRoster, Departure, Member, Profile, Roster, Sender, instance_taken_over};
use bytes::Bytes;
use joining::MAX_METADATA_BYTES;
use minikafka_types::api::{GroupInfo, MemberInfo};
use minikafka_types::coordinator::Ticket;
use minikafka_types::internal::{self, Phase, Protocol, StoredGroup};
use minikafka_types::{Error, Millis, Result, ensure, error, text};
use std::cell::Cell;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Assignments<'a> {
    /// What the member takes the group to have chosen, if it says.
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// From the leader, by member id.
    pub by_member: Vec<(String, Bytes)>,
}

#[derive(Clone)]
pub struct ClassicMember {
    pub profile: Profile,
    pub protocols: Vec<Protocol>,
    /// As the group's leader wrote it.
    pub assignment: Bytes,
}

impl Member for ClassicMember {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn restored(stored: internal::Member) -> Self {
        Self { profile: Profile::restored(&stored), protocols: stored.protocols, assignment: stored.assignment }
    }

    fn stored(&self) -> internal::Member {
        internal::Member {
            protocols: self.protocols.clone(),
            assignment: self.assignment.clone(),
            ..self.profile.stored()
        }
    }
}

/// A group without members is of this kind too, until it is taken up by another.
#[derive(Default)]
pub struct ClassicGroup {
    pub roster: Roster<ClassicMember>,
    pub protocol_type: String,
    protocol: String,
    leader: String,
    phase: Phase,
    /// Members that wait for the phase to end, and when it does at the latest.
    waiting: BTreeMap<String, Ticket>,
    phase_ends: Option<Millis>,
    /// A group that was empty waits for more members until then.
    gathers_until: Option<Millis>,
}

fn rebalancing() -> Error {
    error!(RebalanceInProgress, "the group is rebalancing")
}

impl ClassicGroup {
    pub fn new(roster: Roster<ClassicMember>) -> Self {
        Self { roster, ..Self::default() }
    }

    /// Of consumers that the server has assigned for so far.
    pub fn handed_back(roster: Roster<ClassicMember>, protocol: String, change: &mut Change) -> Self {
        let mut group = Self { protocol_type: CONSUMER.into(), protocol, ..Self::new(roster) };
        group.begin_joining("only classic members are left, so one of them assigns again", change);
        change.must_be_stored = true;
        group
    }

    /// Nobody waits here for an answer, so a rebalance that was under way begins again.
    pub fn restored(stored: StoredGroup, now: Millis) -> Self {
        let StoredGroup { epoch, members, phase, protocol_type, protocol, leader, .. } = stored;
        let mut group = Self { protocol_type, protocol, leader, ..Self::new(Roster::restored(epoch, members, now)) };
        if phase != Phase::Stable {
            group.enter(Phase::Joining, now);
        }
        group
    }

    pub fn waiting_members(&self) -> impl Iterator<Item = &String> {
        self.waiting.keys()
    }

    pub fn check_is_not_syncing(&self) -> Result<()> {
        if self.phase == Phase::Syncing { Err(rebalancing()) } else { Ok(()) }
    }

    fn enter(&mut self, phase: Phase, now: Millis) {
        self.phase = phase;
        let longest = self.roster.members.values().map(|member| member.profile.rebalance_timeout_ms).max();
        self.phase_ends = longest.filter(|_| phase != Phase::Stable).map(|longest| now + longest);
    }

    pub fn release_all(&mut self, change: &mut Change, reply: impl Fn(&Self, &str) -> Result<Reply>) {
        for (id, ticket) in std::mem::take(&mut self.waiting) {
            self.roster.renew(&id, change.now);
            change.replies.push((ticket, reply(self, &id)));
        }
    }

    fn wait(&mut self, id: &str, ticket: Ticket, change: &mut Change) {
        if let Some(superseded) = self.waiting.insert(id.into(), ticket) {
            change.replies.push((superseded, Err(error!(RebalanceInProgress, "the member has asked again"))));
        }
    }

    /// Takes a member out without any consequence for the others.
    fn remove(&mut self, id: &str, why: Error, change: &mut Change) {
        change.replies.extend(self.waiting.remove(id).map(|ticket| (ticket, Err(why))));
        self.roster.remove(id, change);
    }

    /// Begins a rebalance if none is running.
    fn begin_joining(&mut self, reason: &str, change: &mut Change) {
        if self.phase != Phase::Joining {
            self.roster.tell_rebalance(reason, change);
            self.release_all(change, |_, _| Err(rebalancing()));
            self.enter(Phase::Joining, change.now);
        }
    }

    fn end_joining_if_complete(&mut self, change: &mut Change) {
        let members = self.roster.members.len();
        let is_gathering = members > 0 && self.gathers_until.is_some_and(|until| change.now < until);
        if self.waiting.len() >= members && !is_gathering {
            self.end_joining(change);
        }
    }

    /// Each member votes for the first of its offers that all of them make.
    fn most_wanted_protocol(&self) -> String {
        let members = self.roster.members.values();
        let is_common = |name: &&String| members.clone().all(|member| metadata(&member.protocols, name).is_some());
        let votes =
            members.clone().filter_map(|member| member.protocols.iter().map(|offer| &offer.name).find(is_common));
        let votes = Vec::from_iter(votes);
        let winner = votes.iter().max_by_key(|name| votes.iter().filter(|vote| vote == name).count());
        winner.map(ToString::to_string).unwrap_or_default()
    }

    fn end_joining(&mut self, change: &mut Change) {
        self.gathers_until = None;
        self.roster.begin_next_epoch(change);
        self.protocol = self.most_wanted_protocol();
        if !self.waiting.contains_key(&self.leader) {
            self.leader = self.waiting.keys().next().cloned().unwrap_or_default();
        }
        let phase = if self.roster.members.is_empty() { Phase::Stable } else { Phase::Syncing };
        self.enter(phase, change.now);
        self.release_all(change, |group, id| Ok(Reply::Joined(group.joined(id, &group.leader))));
    }

    fn joined(&self, id: &str, leader: &str) -> Joined {
        let listed = |ClassicMember { profile, protocols, .. }: &ClassicMember| {
            (profile.id.clone(), profile.instance_id.clone(), metadata(protocols, &self.protocol).unwrap_or_default())
        };
        Joined {
            member_id: id.into(),
            generation: self.roster.epoch,
            protocol: self.protocol.clone(),
            leader: leader.into(),
            members: self.roster.members.values().filter(|_| id == leader).map(listed).collect(),
            skip_assignment: false,
        }
    }

    fn synced(&self, id: &str) -> Reply {
        let assignment = self.roster.members.get(id).map(|member| member.assignment.clone()).unwrap_or_default();
        Reply::Synced { protocol_type: self.protocol_type.clone(), protocol: self.protocol.clone(), assignment }
    }

    fn have_same_topics(&self, one: &[Protocol], other: &[Protocol]) -> bool {
        let topics = |protocols| metadata(protocols, &self.protocol).map(|metadata| subscription(&metadata));
        topics(one) == topics(other)
    }

    /// The answer is absent if it comes later, under `ticket`.
    pub fn join(&mut self, mut join: Join, ticket: Ticket, change: &mut Change) -> Result<Option<Reply>> {
        let is_new = join.profile.id.is_empty();
        let old = self.roster.earlier_self(&join.profile)?.cloned();
        let is_other = |other: &&ClassicMember| old.as_ref().is_none_or(|old| old.profile.id != other.profile.id);
        let others = self.roster.members.values().filter(is_other).map(|other| &other.protocols);
        let is_alone = others.clone().next().is_none();
        join.check_fits(if is_alone { &join.protocol_type } else { &self.protocol_type }, others)?;
        if let Some(invitation) = join.admit(&mut self.roster, old.as_ref(), change)? {
            return Ok(Some(invitation));
        }

        let Join { profile, protocols, protocol_type, can_skip_assignment, reason, .. } = join;
        let id = profile.id.clone();
        let known_leader = self.leader.clone();
        let gathers = self.roster.members.is_empty() || (self.gathers_until.is_some() && old.is_none());
        let has_same_topics = old.as_ref().is_some_and(|old| self.have_same_topics(&old.protocols, &protocols));
        // A static member that is back with the same topics goes on where it was.
        let resumes = is_new && self.phase == Phase::Stable && has_same_topics;
        // A leader joins again to have the partitions assigned anew; for the others it means a lost answer.
        let may_repeat = self.phase == Phase::Syncing || (self.phase == Phase::Stable && id != known_leader);
        let repeats_itself = !is_new && may_repeat && old.as_ref().is_some_and(|old| old.protocols == protocols);
        let reason = if is_new || old.is_none() {
            profile.tell_join(change)
        } else {
            let what = if has_same_topics { "asked for one" } else { "changed its subscription" };
            format!("member {} {what}{}", quoted(&id), saying(&reason))
        };
        if let Some(replaced) = old.as_ref().filter(|_| is_new) {
            self.remove(&replaced.profile.id, instance_taken_over(), change);
            if self.leader == replaced.profile.id {
                self.leader.clone_from(&id);
            }
        }
        self.protocol_type = protocol_type;
        let assignment = old.map(|old| old.assignment).unwrap_or_default();
        self.roster.members.insert(id.clone(), ClassicMember { profile, protocols, assignment });
        self.roster.renew(&id, change.now);
        if resumes && can_skip_assignment && self.leader == id {
            // Only a client that knows itself to lead notices new partitions. An older one would assign them all anew.
            return Ok(Some(Reply::Joined(Joined { skip_assignment: true, ..self.joined(&id, &id) })));
        }
        if resumes || repeats_itself {
            return Ok(Some(Reply::Joined(self.joined(&id, &known_leader))));
        }
        self.begin_joining(&reason, change);
        if gathers && change.limits.initial_delay_ms > 0 {
            self.gathers_until = Some(change.now + change.limits.initial_delay_ms);
        }
        self.wait(&id, ticket, change);
        self.end_joining_if_complete(change);
        Ok(None)
    }

    pub fn heartbeat(&mut self, sender: &Sender, now: Millis) -> Result<()> {
        self.check_current(sender)?;
        self.roster.renew(sender.member, now);
        if self.phase == Phase::Joining { Err(rebalancing()) } else { Ok(()) }
    }

    /// The answer is absent if it comes under `ticket`.
    pub fn sync(
        &mut self,
        sender: &Sender,
        given: Assignments,
        ticket: Ticket,
        change: &mut Change,
    ) -> Result<Option<Reply>> {
        self.heartbeat(sender, change.now)?;
        let agrees = |named: Option<&str>, own: &str| named.is_none_or(|named| named == own);
        ensure!(
            agrees(given.protocol_type, &self.protocol_type) && agrees(given.protocol, &self.protocol),
            InconsistentGroupProtocol,
            "the group has chosen another protocol"
        );
        if self.phase == Phase::Stable {
            return Ok(Some(self.synced(sender.member)));
        }
        let fits = given.by_member.iter().all(|(_, bytes)| bytes.len() <= MAX_METADATA_BYTES);
        ensure!(fits, InvalidRequest, "an assignment is over 1 MiB");
        self.wait(sender.member, ticket, change);
        if sender.member == self.leader {
            let mut assignments = BTreeMap::from_iter(given.by_member);
            for (id, member) in &mut self.roster.members {
                member.assignment = assignments.remove(id).unwrap_or_default();
            }
            self.enter(Phase::Stable, change.now);
            change.must_be_stored = true;
            self.release_all(change, |group, id| Ok(group.synced(id)));
        }
        Ok(None)
    }

    fn phase_is_over(&self, now: Millis) -> bool {
        self.phase_ends.is_some_and(|ends| now >= ends)
    }

    fn joining_is_over(&self, now: Millis) -> bool {
        self.phase == Phase::Joining && self.phase_is_over(now)
    }

    fn has_gathered(&self, now: Millis) -> bool {
        self.gathers_until.is_some_and(|until| now >= until)
    }

    /// A static member that misses a rebalance keeps its place until its session ends.
    fn overdue(&self, now: Millis) -> impl Iterator<Item = &String> {
        let is_excused = |member: &ClassicMember| self.phase == Phase::Joining && member.profile.instance_id.is_some();
        let late = self.roster.members.iter().filter(move |(_, member)| self.phase_is_over(now) && !is_excused(member));
        self.roster.lapsed(now).chain(late.map(|(id, _)| id)).filter(|id| !self.waiting.contains_key(*id))
    }
}

impl GroupProtocol for ClassicGroup {
    fn roster(&self) -> &dyn AnyRoster {
        &self.roster
    }

    fn check_current(&self, sender: &Sender) -> Result<()> {
        self.roster.check_known(sender.member, sender.instance)?;
        sender.check_generation(self.roster.epoch)
    }

    fn evict(&mut self, ids: &[String], departure: Departure, change: &mut Change) {
        let duty = if self.phase == Phase::Joining { "join the rebalance" } else { "ask for its partitions" };
        let mut reasons = Vec::new();
        for id in ids {
            reasons.extend(self.roster.tell_departure(id, departure, duty, change));
            self.remove(id, error!(UnknownMemberId, "the member has left the group"), change);
        }
        if !reasons.is_empty() {
            self.begin_joining(&text::sample(&reasons), change);
            self.end_joining_if_complete(change);
        }
    }

    fn is_due(&self, now: Millis) -> bool {
        self.overdue(now).next().is_some() || self.joining_is_over(now) || self.has_gathered(now)
    }

    fn expire(&mut self, change: &mut Change) {
        let now = change.now;
        self.evict(&Vec::from_iter(self.overdue(now).cloned()), Departure::Overdue, change);
        if self.has_gathered(now) {
            self.gathers_until = None;
            self.end_joining_if_complete(change);
        }
        // Only static members can still be missing.
        if self.joining_is_over(now) && self.waiting.is_empty() {
            self.enter(Phase::Joining, now);
        } else if self.joining_is_over(now) {
            self.end_joining(change);
        }
    }

    fn outline(&self) -> GroupInfo {
        let state = match self.phase {
            Phase::Joining => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        };
        GroupInfo {
            state: state.into(),
            classic: true,
            protocol_type: self.protocol_type.clone(),
            assignor: self.protocol.clone(),
            epoch: self.roster.epoch,
            ..Default::default()
        }
    }

    fn describe_members(&self, room: &Cell<usize>) -> Vec<MemberInfo> {
        let describe = |member: &ClassicMember| {
            let mut info = MemberInfo {
                classic: true,
                classic_metadata: metadata(&member.protocols, &self.protocol).unwrap_or_default(),
                classic_assignment: member.assignment.clone(),
                ..member.profile.info()
            };
            if self.protocol_type == CONSUMER {
                info.topics = topics_within(&info.classic_metadata, room);
                info.partitions = classic_partitions(&info.classic_assignment, room);
            }
            info
        };
        self.roster.members.values().map(describe).collect()
    }

    fn stored(&self) -> StoredGroup {
        StoredGroup {
            phase: self.phase,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            ..self.roster.stored()
        }
    }
}
