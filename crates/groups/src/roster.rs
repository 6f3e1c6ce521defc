//! Who is in a group, and until when. This is the same in every protocol.

use crate::change::{Change, quoted, saying};
use minikafka_types::api::MemberInfo;
use minikafka_types::{Error, Millis, Result, ensure, error, internal};
use std::collections::BTreeMap;

/// What every member says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub rack: Option<String>,
    pub session_timeout_ms: Millis,
    pub rebalance_timeout_ms: Millis,
}

impl Profile {
    pub(crate) fn restored(stored: &internal::Member) -> Self {
        Self {
            id: stored.id.clone(),
            instance_id: stored.instance_id.clone(),
            client_id: stored.client_id.clone(),
            host: stored.host.clone(),
            rack: stored.rack.clone(),
            session_timeout_ms: stored.session_timeout_ms,
            rebalance_timeout_ms: stored.rebalance_timeout_ms,
        }
    }

    pub(crate) fn stored(&self) -> internal::Member {
        let Self { id, instance_id, client_id, host, rack, session_timeout_ms, rebalance_timeout_ms } = self.clone();
        internal::Member {
            id,
            instance_id,
            client_id,
            host,
            rack,
            session_timeout_ms,
            rebalance_timeout_ms,
            ..Default::default()
        }
    }

    pub(crate) fn info(&self) -> MemberInfo {
        let Self { id, instance_id, client_id, host, rack, .. } = self.clone();
        MemberInfo { id, instance_id, client_id, host, rack, ..Default::default() }
    }

    fn label(&self) -> String {
        format!("member {} on {}", quoted(&self.id), self.host)
    }

    /// Returns the reason for the rebalance that may follow.
    pub(crate) fn tell_join(&self, change: &mut Change) -> String {
        let client = quoted(&self.client_id);
        change.tell("member_joined", format!("{} joined, with the client id {client:?}", self.label()));
        format!("member {} joined", quoted(&self.id))
    }
}

/// Whose request it is.
pub struct Sender<'a> {
    pub member: &'a str,
    pub instance: Option<&'a str>,
    /// Or the member's epoch.
    pub generation: i32,
}

impl Sender<'_> {
    pub(crate) fn check_generation(&self, current: i32) -> Result<()> {
        let own = self.generation;
        ensure!(own == current, IllegalGeneration, "the group is in generation {current}, not {own}");
        Ok(())
    }
}

/// Why a member is no longer in its group.
#[derive(Clone, Copy)]
pub enum Departure<'a> {
    /// With its own words, which may be empty.
    Left(&'a str),
    Overdue,
}

pub trait Member {
    fn profile(&self) -> &Profile;
    fn restored(stored: internal::Member) -> Self;
    fn stored(&self) -> internal::Member;
}

pub fn unknown_member(id: &str) -> Error {
    error!(UnknownMemberId, "member {id:?} is not in the group")
}

pub fn instance_taken_over() -> Error {
    error!(FencedInstanceId, "another member has taken over this instance id")
}

pub struct Roster<M> {
    /// The generation, in the classic protocol.
    pub epoch: i32,
    pub members: BTreeMap<String, M>,
    /// When each session ends. An id that was handed out but has not joined yet has one too.
    pub sessions: BTreeMap<String, Millis>,
}

impl<M> Default for Roster<M> {
    fn default() -> Self {
        Self { epoch: 0, members: BTreeMap::new(), sessions: BTreeMap::new() }
    }
}

/// A roster of any protocol.
pub trait AnyRoster {
    fn epoch(&self) -> i32;
    fn member_count(&self) -> usize;
    fn sessions(&self) -> &BTreeMap<String, Millis>;
    fn contains(&self, id: &str) -> bool;
    /// The member id.
    fn holder_of(&self, instance: Option<&str>) -> Option<&str>;
    fn check_known(&self, id: &str, instance: Option<&str>) -> Result<()>;
}

impl<M: Member> AnyRoster for Roster<M> {
    fn epoch(&self) -> i32 {
        self.epoch
    }

    fn member_count(&self) -> usize {
        self.members.len()
    }

    fn sessions(&self) -> &BTreeMap<String, Millis> {
        &self.sessions
    }

    fn contains(&self, id: &str) -> bool {
        self.members.contains_key(id)
    }

    fn holder_of(&self, instance: Option<&str>) -> Option<&str> {
        Some(&self.by_instance(instance)?.profile().id)
    }

    fn check_known(&self, id: &str, instance: Option<&str>) -> Result<()> {
        self.member(id, instance).map(drop)
    }
}

impl<M: Member> Roster<M> {
    /// Without members. The epoch goes on, so that no former member's can come round again.
    pub fn succeeding(earlier: &dyn AnyRoster) -> Self {
        Self { epoch: earlier.epoch(), members: BTreeMap::new(), sessions: earlier.sessions().clone() }
    }

    /// Every member gets a fresh session.
    pub fn restored(epoch: i32, stored: BTreeMap<String, internal::Member>, now: Millis) -> Self {
        let sessions = stored.iter().map(|(id, member)| (id.clone(), now + member.session_timeout_ms)).collect();
        let members = stored.into_iter().map(|(id, member)| (id, M::restored(member))).collect();
        Self { epoch, members, sessions }
    }

    pub fn stored(&self) -> internal::StoredGroup {
        let members = self.members.iter().map(|(id, member)| (id.clone(), member.stored())).collect();
        internal::StoredGroup { epoch: self.epoch, members, ..Default::default() }
    }

    pub fn by_instance(&self, instance: Option<&str>) -> Option<&M> {
        let instance = instance?;
        self.members.values().find(|member| member.profile().instance_id.as_deref() == Some(instance))
    }

    pub fn member(&self, id: &str, instance: Option<&str>) -> Result<&M> {
        match self.by_instance(instance) {
            Some(holder) if holder.profile().id == id => Ok(holder),
            Some(_) => Err(instance_taken_over()),
            None => self.members.get(id).filter(|_| instance.is_none()).ok_or_else(|| unknown_member(id)),
        }
    }

    /// The member that a joining classic one is, or takes the place of.
    pub fn earlier_self(&self, joining: &Profile) -> Result<Option<&M>> {
        let instance = joining.instance_id.as_deref();
        let is_invited = self.sessions.contains_key(&joining.id) && !self.contains(&joining.id) && instance.is_none();
        if joining.id.is_empty() || is_invited {
            Ok(self.by_instance(instance))
        } else {
            self.member(&joining.id, instance).map(Some)
        }
    }

    pub fn renew(&mut self, id: &str, now: Millis) {
        if let Some(member) = self.members.get(id) {
            self.sessions.insert(id.into(), now + member.profile().session_timeout_ms);
        }
    }

    pub fn lapsed(&self, now: Millis) -> impl Iterator<Item = &String> {
        self.sessions.iter().filter(move |(_, ends)| now >= **ends).map(|(id, _)| id)
    }

    pub fn remove(&mut self, id: &str, change: &mut Change) -> Option<M> {
        self.sessions.remove(id);
        self.members.remove(id).inspect(|_| change.must_be_stored = true)
    }

    pub fn begin_next_epoch(&mut self, change: &mut Change) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        change.must_be_stored = true;
    }

    pub fn tell_rebalance(&self, reason: &str, change: &mut Change) {
        if !self.members.is_empty() {
            change.tell("group_rebalancing", format!("a rebalance began: {reason}"));
        }
    }

    /// Returns the reason for the rebalance that follows. One with a live session is overdue with its `duty`.
    pub fn tell_departure(&self, id: &str, departure: Departure, duty: &str, change: &mut Change) -> Option<String> {
        let member = self.members.get(id)?.profile();
        if let Departure::Left(reason) = departure {
            change.tell("member_left", format!("{} left{}", member.label(), saying(reason)));
            return Some(format!("member {} left", quoted(id)));
        }
        let why = if self.sessions.get(id).is_some_and(|ends| change.now >= *ends) {
            format!("it sent no heartbeat for {} ms", member.session_timeout_ms)
        } else {
            format!("it did not {duty} within {} ms", member.rebalance_timeout_ms)
        };
        change.tell("member_evicted", format!("{} was evicted: {why}", member.label()));
        Some(format!("member {} was evicted", quoted(id)))
    }
}
