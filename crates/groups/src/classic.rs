//! Kafka's classic protocol: all members join, one of them assigns, and all sync. Eager and cooperative clients
//! differ only in what they tell each other.

use crate::consumer_protocol::{metadata, subscription};
use crate::news::{self, Departure};
use crate::{Coordinator, Effects, Limits, Now, Surroundings, Ticket, group::Group};
use bytes::Bytes;
use minikafka_types::internal::{Member, Phase, Protocol};
use minikafka_types::{Code, Error, Millis, Result, Typed, api::GroupKind, ensure, error};

/// For what one member says of itself, and for what it is assigned.
const MAX_METADATA_BYTES: usize = 1 << 20;

pub struct Join {
    /// Its id is empty on the first attempt.
    pub member: Member,
    pub protocol_type: String,
    /// Random, for a member that has no id yet.
    pub fresh_id: String,
    /// The client can take an id and ask again, so that an abandoned attempt leaves no ghost.
    pub can_retry: bool,
    /// As a leader, the client can be told to watch the group's topics without assigning them.
    pub can_skip_assignment: bool,
    /// The client's own words for why it joins, or none.
    pub reason: String,
}

/// Whose request it is.
pub struct Sender<'a> {
    pub member: &'a str,
    pub instance: Option<&'a str>,
    pub generation: i32,
}

#[derive(Default)]
pub struct Assignments<'a> {
    /// What the member takes the group to have chosen, if it says.
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// From the leader, by member id.
    pub by_member: Vec<(String, Bytes)>,
}

#[derive(Debug, Default)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol: String,
    pub leader: String,
    /// For the leader: each member's id, instance id and metadata.
    pub members: Vec<(String, Option<String>, Bytes)>,
    pub skip_assignment: bool,
}

#[derive(Debug)]
pub enum Reply {
    RetryWithId(String),
    Joined(Joined),
    Synced { protocol_type: String, protocol: String, assignment: Bytes },
}

impl Group {
    pub(crate) fn enter(&mut self, phase: Phase, now: Millis) {
        self.stored.phase = phase;
        let longest = self.stored.members.values().map(|member| member.rebalance_timeout_ms).max();
        self.phase_ends = longest.filter(|_| phase != Phase::Stable).map(|longest| now + longest);
    }

    pub(crate) fn release_all(
        &mut self,
        now: Millis,
        effects: &mut Effects,
        reply: impl Fn(&Self, &str) -> Result<Reply>,
    ) {
        for (id, ticket) in std::mem::take(&mut self.waiting) {
            self.renew(&id, now);
            effects.replies.push((ticket, reply(self, &id)));
        }
    }

    fn wait(&mut self, id: &str, ticket: Ticket, effects: &mut Effects) {
        let superseded = self.waiting.insert(id.into(), ticket);
        effects
            .replies
            .extend(superseded.map(|old| (old, Err(error!(RebalanceInProgress, "the member has asked again")))));
    }

    /// Begins a rebalance if none is running.
    pub(crate) fn begin_joining(&mut self, reason: &str, now: Millis, effects: &mut Effects) {
        if self.stored.phase != Phase::Joining {
            self.tell_rebalance(reason);
            self.release_all(now, effects, |_, _| Err(error!(RebalanceInProgress, "the group is rebalancing")));
            self.enter(Phase::Joining, now);
        }
    }

    pub(crate) fn end_joining_if_complete(&mut self, now: Millis, effects: &mut Effects) {
        let is_gathering = self.gathers_until.is_some_and(|until| now < until) && !self.stored.members.is_empty();
        if self.waiting.len() >= self.stored.members.len() && !is_gathering {
            self.end_joining(now, effects);
        }
    }

    /// The time to join is up, and only static members are still missing. They keep their places until their sessions end.
    pub(crate) fn go_on_without_absentees(&mut self, now: Millis, effects: &mut Effects) {
        if self.waiting.is_empty() { self.enter(Phase::Joining, now) } else { self.end_joining(now, effects) }
    }

    fn end_joining(&mut self, now: Millis, effects: &mut Effects) {
        self.gathers_until = None;
        let stored = &mut self.stored;
        stored.epoch = stored.epoch.checked_add(1).unwrap_or(1);
        self.changed = true;
        let common = |offer: &&Protocol| stored.members.values().all(|member| metadata(member, &offer.name).is_some());
        let votes: Vec<&String> = stored
            .members
            .values()
            .filter_map(|member| member.protocols.iter().find(common))
            .map(|offer| &offer.name)
            .collect();
        stored.protocol = votes
            .iter()
            .max_by_key(|name| votes.iter().filter(|vote| vote == name).count())
            .map_or(String::new(), |name| name.to_string());
        if !self.waiting.contains_key(&stored.leader) {
            stored.leader = self.waiting.keys().next().cloned().unwrap_or_default();
        }
        let phase = if stored.members.is_empty() { Phase::Stable } else { Phase::Syncing };
        self.enter(phase, now);
        self.release_all(now, effects, |group, id| Ok(Reply::Joined(group.joined(id, &group.stored.leader))));
    }

    fn joined(&self, id: &str, leader: &str) -> Joined {
        let stored = &self.stored;
        let protocol = self.stored.protocol.clone();
        let members = stored.members.values().filter(|_| id == leader);
        let members = members
            .map(|member| {
                (member.id.clone(), member.instance_id.clone(), metadata(member, &protocol).unwrap_or_default())
            })
            .collect();
        Joined {
            member_id: id.into(),
            generation: stored.epoch,
            protocol,
            leader: leader.into(),
            members,
            skip_assignment: false,
        }
    }

    fn synced(&self, id: &str) -> Reply {
        let assignment = self.stored.members.get(id).map(|member| member.assignment.clone()).unwrap_or_default();
        Reply::Synced {
            protocol_type: self.stored.protocol_type.clone(),
            protocol: self.stored.protocol.clone(),
            assignment,
        }
    }

    /// The member that a joining one is, or takes the place of.
    pub(crate) fn earlier_self(&self, member: &Member) -> Result<Option<&Member>> {
        let instance = member.instance_id.as_deref();
        let is_invited = self.sessions.contains_key(&member.id)
            && !self.stored.members.contains_key(&member.id)
            && instance.is_none();
        if member.id.is_empty() || is_invited {
            Ok(self.by_instance(instance))
        } else {
            self.member(&member.id, instance).map(Some)
        }
    }

    /// For a member that has just been given its id. It may have to ask again with that.
    pub(crate) fn admit(
        &mut self,
        member: &Member,
        has_place: bool,
        can_retry: bool,
        limits: &Limits,
        now: Millis,
    ) -> Result<Option<Reply>> {
        let max = limits.max_members;
        ensure!(
            has_place || self.sessions.len() < max,
            GroupMaxSizeReached,
            "the group has the {max} members that group.max.size allows"
        );
        if !can_retry || member.instance_id.is_some() {
            return Ok(None);
        }
        self.sessions.insert(member.id.clone(), now + member.session_timeout_ms);
        Ok(Some(Reply::RetryWithId(member.id.clone())))
    }

    fn join(
        &mut self,
        join: Join,
        ticket: Ticket,
        limits: &Limits,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<Option<Reply>> {
        let Join { mut member, protocol_type, fresh_id, can_retry, can_skip_assignment, reason } = join;
        self.adopt_protocol(GroupKind::Consumer, false)
            .map_err(|refusal| Error { code: Code::InconsistentGroupProtocol, ..refusal })?;
        let is_new = member.id.is_empty();
        let old = self.earlier_self(&member)?.cloned();
        let others = self.stored.members.values().filter(|other| old.as_ref().is_none_or(|old| old.id != other.id));
        let shared =
            member.protocols.iter().any(|offer| others.clone().all(|other| metadata(other, &offer.name).is_some()));
        let same_type = others.count() == 0 || protocol_type == self.stored.protocol_type;
        ensure!(
            shared && same_type && !protocol_type.is_empty(),
            InconsistentGroupProtocol,
            "the member shares no assignor with the rest of the group"
        );
        if is_new {
            member.id = fresh_id;
            if let Some(invitation) = self.admit(&member, old.is_some(), can_retry, limits, now)? {
                return Ok(Some(invitation));
            }
        }

        let id = member.id.clone();
        let leader = self.stored.leader.clone();
        let phase = self.stored.phase;
        let gathers = self.stored.members.is_empty() || (self.gathers_until.is_some() && old.is_none());
        let unchanged = old.as_ref().is_some_and(|old| old.protocols == member.protocols);
        // A static member that is back with the same topics goes on where it was.
        let topics = |member: &Member| metadata(member, &self.stored.protocol).map(|metadata| subscription(&metadata));
        let resumes =
            is_new && phase == Phase::Stable && old.as_ref().is_some_and(|old| topics(old) == topics(&member));
        let has_new_topics = old.as_ref().is_some_and(|old| topics(old) != topics(&member));
        let reason = if is_new || old.is_none() {
            self.tell_join(&member)
        } else {
            news::rejoining(&id, has_new_topics, &reason)
        };
        if let Some(old) = old {
            member.assignment = old.assignment;
            if is_new {
                self.take(&old.id, effects, error!(FencedInstanceId, "another member has taken over this instance id"));
                self.stored.leader = if leader == old.id { id.clone() } else { leader.clone() };
            }
        }
        self.stored.protocol_type = protocol_type;
        self.stored.members.insert(id.clone(), member);
        self.renew(&id, now);
        // A leader joins again to have the partitions assigned anew; for the others it means a lost answer.
        let repeats_itself = phase == Phase::Syncing || (phase == Phase::Stable && id != leader);
        if resumes && can_skip_assignment && self.stored.leader == id {
            // Only a client that knows itself to lead notices new partitions. An older one would assign them all anew.
            return Ok(Some(Reply::Joined(Joined { skip_assignment: true, ..self.joined(&id, &id) })));
        }
        if resumes || (!is_new && unchanged && repeats_itself) {
            return Ok(Some(Reply::Joined(self.joined(&id, &leader))));
        }
        self.begin_joining(&reason, now, effects);
        if gathers && limits.initial_delay_ms > 0 {
            self.gathers_until = Some(now + limits.initial_delay_ms);
        }
        self.wait(&id, ticket, effects);
        self.end_joining_if_complete(now, effects);
        Ok(None)
    }

    fn check_classic(&mut self, sender: &Sender, now: Millis) -> Result<()> {
        self.check_current(sender.member, sender.instance, sender.generation)?;
        self.renew(sender.member, now);
        ensure!(self.stored.phase != Phase::Joining, RebalanceInProgress, "the group is rebalancing");
        Ok(())
    }
}

impl Coordinator {
    fn answer(&mut self, ticket: Ticket, outcome: Result<Option<Reply>>) {
        self.effects.replies.extend(outcome.transpose().map(|reply| (ticket, reply)));
    }

    pub fn join(&mut self, name: &str, join: Join, around: &Surroundings, ticket: Ticket, now: Now) {
        let least = self.limits.min_session_ms;
        let most = self.limits.max_session_ms;
        let limits = self.limits;
        let outcome = self.change(name, now, |group, effects| {
            let sensible = (least..=most).contains(&join.member.session_timeout_ms);
            ensure!(sensible, InvalidSessionTimeout, "session.timeout.ms must be between {least} and {most}");
            ensure!(
                prost::Message::encoded_len(&join.member.clone().into_wire()) <= MAX_METADATA_BYTES,
                InvalidRequest,
                "the member's metadata is over 1 MiB"
            );
            if group.takes_classic_members(&limits) {
                return group.join_mixed(join, around, &limits, now.ms, effects).map(Some);
            }
            group.join(join, ticket, &limits, now.ms, effects)
        });
        self.answer(ticket, outcome);
    }

    pub fn sync(&mut self, name: &str, sender: &Sender, given: Assignments, ticket: Ticket, now: Now) {
        let outcome = self.change(name, now, |group, effects| {
            if group.stored.server_assigns {
                return group.sync_mixed(sender, now.ms).map(Some);
            }
            group.check_classic(sender, now.ms)?;
            let agrees = |named: Option<&str>, own: &str| named.is_none_or(|named| named == own);
            ensure!(
                agrees(given.protocol_type, &group.stored.protocol_type)
                    && agrees(given.protocol, &group.stored.protocol),
                InconsistentGroupProtocol,
                "the group has chosen another protocol"
            );
            let assignments = given.by_member;
            if group.stored.phase == Phase::Stable {
                return Ok(Some(group.synced(sender.member)));
            }
            ensure!(
                assignments.iter().all(|(_, bytes)| bytes.len() <= MAX_METADATA_BYTES),
                InvalidRequest,
                "an assignment is over 1 MiB"
            );
            group.wait(sender.member, ticket, effects);
            if sender.member == group.stored.leader {
                let mut assignments: std::collections::BTreeMap<_, _> = assignments.into_iter().collect();
                for member in group.stored.members.values_mut() {
                    member.assignment = assignments.remove(&member.id).unwrap_or_default();
                }
                group.enter(Phase::Stable, now.ms);
                group.changed = true;
                group.release_all(now.ms, effects, |group, id| Ok(group.synced(id)));
            }
            Ok(None)
        });
        self.answer(ticket, outcome);
    }

    pub fn classic_heartbeat(&mut self, name: &str, sender: &Sender, around: &Surroundings, now: Now) -> Result<()> {
        let limits = self.limits;
        self.change(name, now, |group, effects| {
            if group.stored.server_assigns {
                group.heartbeat_mixed(sender, around, now.ms)?;
                group.hand_assigning_back(&limits, now.ms, effects);
            }
            if group.stored.server_assigns { Ok(()) } else { group.check_classic(sender, now.ms) }
        })
    }

    /// An operator may name a static member by its instance id alone.
    pub fn leave(&mut self, name: &str, id: &str, instance: Option<&str>, reason: &str, now: Now) -> Result<()> {
        self.change(name, now, |group, effects| {
            let id = group.by_instance(instance).filter(|_| id.is_empty()).map_or(id, |member| &member.id).to_owned();
            let known = group.member(&id, instance).map(drop);
            if known.is_ok() || !group.stored.members.contains_key(&id) {
                group.evict(&[id], Departure::Left(reason), now.ms, effects);
            }
            known
        })
    }
}
