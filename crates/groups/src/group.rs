//! One group: its offsets, and its members under the protocol that they speak.

use crate::change::Change;
use crate::classic::ClassicGroup;
use crate::consumer::ConsumerGroup;
use crate::protocol::GroupProtocol;
use crate::roster::{AnyRoster, Sender};
use crate::share::{Queues, ShareGroup};
use crate::streams::StreamsGroup;
use minikafka_types::api::{GroupInfo, GroupKind};
use minikafka_types::internal::{PartitionKey, StoredGroup, StoredOffset, StoredQueue};
use minikafka_types::{Millis, Result, ensure, when_broken};
use std::collections::BTreeMap;

pub enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
    Share(ShareGroup),
    Streams(StreamsGroup),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

#[derive(Default)]
pub struct Group {
    pub membership: Membership,
    /// A share group has queues instead.
    pub offsets: BTreeMap<(String, i32), StoredOffset>,
    /// When its last member left. 0 while it has members, or has never been stored.
    pub emptied_at: i64,
}

impl Group {
    pub fn protocol(&self) -> &dyn GroupProtocol {
        match &self.membership {
            Membership::Classic(group) => group,
            Membership::Consumer(group) => group,
            Membership::Share(group) => group,
            Membership::Streams(group) => group,
        }
    }

    pub fn protocol_mut(&mut self) -> &mut dyn GroupProtocol {
        match &mut self.membership {
            Membership::Classic(group) => group,
            Membership::Consumer(group) => group,
            Membership::Share(group) => group,
            Membership::Streams(group) => group,
        }
    }

    pub fn kind(&self) -> GroupKind {
        match self.membership {
            Membership::Classic(_) | Membership::Consumer(_) => GroupKind::Consumer,
            Membership::Share(_) => GroupKind::Share,
            Membership::Streams(_) => GroupKind::Streams,
        }
    }

    pub fn roster(&self) -> &dyn AnyRoster {
        self.protocol().roster()
    }

    pub fn has_members(&self) -> bool {
        self.roster().member_count() > 0
    }

    pub fn queues(&self) -> Option<&Queues> {
        if let Membership::Share(group) = &self.membership { Some(&group.queues) } else { None }
    }

    pub fn queues_mut(&mut self) -> Option<&mut Queues> {
        if let Membership::Share(group) = &mut self.membership { Some(&mut group.queues) } else { None }
    }

    pub fn restore(&mut self, stored: StoredGroup, now: Millis) {
        let queues = self.queues_mut().map(std::mem::take).unwrap_or_default();
        self.emptied_at = stored.emptied_at;
        self.membership = match stored.kind {
            // Queues are records of their own, so the group's record must never take them away.
            _ if !queues.is_empty() => Membership::Share(ShareGroup::restored(stored, queues, now)),
            GroupKind::Share => Membership::Share(ShareGroup::restored(stored, queues, now)),
            GroupKind::Streams => Membership::Streams(StreamsGroup::restored(stored, now)),
            GroupKind::Consumer if stored.server_assigns => Membership::Consumer(ConsumerGroup::restored(stored, now)),
            GroupKind::Consumer => Membership::Classic(ClassicGroup::restored(stored, now)),
        };
    }

    /// Its record may come before that of its group.
    pub fn restore_queue(&mut self, key: PartitionKey, stored: Option<StoredQueue>, now: Millis) {
        if stored.is_some() && self.kind() != GroupKind::Share {
            self.membership = Membership::Share(ShareGroup::succeeding(self.roster()));
        }
        if let Some(queues) = self.queues_mut() {
            queues.restore(key, stored, now);
        }
    }

    pub fn stored(&self) -> StoredGroup {
        StoredGroup { emptied_at: self.emptied_at, ..self.protocol().stored() }
    }

    pub fn outline(&self, name: &str) -> GroupInfo {
        let mut outline = GroupInfo { group: name.into(), ..self.protocol().outline() };
        if !self.has_members() {
            outline.state = "Empty".into();
        }
        outline
    }

    pub fn is_blank(&self) -> bool {
        let has_progress = !self.offsets.is_empty() || self.queues().is_some_and(|queues| !queues.is_empty());
        !has_progress && self.roster().sessions().is_empty() && self.emptied_at == 0
    }

    /// A group that only commits is there from then on, even once its offsets are gone.
    pub fn record_if_new(&self, change: &mut Change) {
        change.must_be_stored |= !self.has_members() && self.emptied_at == 0;
    }

    pub fn not_of_kind(&self, kind: GroupKind) -> minikafka_types::Error {
        minikafka_types::error!(GroupIdNotFound, "it is a {} group, not a {} group", self.kind().name(), kind.name())
    }

    /// A group without members can become another kind, unless it would lose its place by that.
    pub fn check_can_be(&self, kind: GroupKind) -> Result<()> {
        let keeps_its_place = (kind == GroupKind::Share) == (self.kind() == GroupKind::Share);
        let can_change = !self.has_members() && (keeps_its_place || self.is_blank());
        if can_change || kind == self.kind() { Ok(()) } else { Err(self.not_of_kind(kind)) }
    }

    /// Runs `call` on what the group would become, and lets it become that only if the call succeeds.
    pub fn succeed<P, T>(
        &mut self,
        mut successor: P,
        as_membership: fn(P) -> Membership,
        call: impl FnOnce(&mut P) -> Result<T>,
    ) -> Result<T> {
        debug_assert!(!self.has_members(), "a successor would lose the members");
        let answer = call(&mut successor)?;
        self.membership = as_membership(successor);
        Ok(answer)
    }

    pub fn as_share_group<T>(&mut self, call: impl FnOnce(&mut ShareGroup) -> Result<T>) -> Result<T> {
        self.check_can_be(GroupKind::Share)?;
        match &mut self.membership {
            Membership::Share(group) => call(group),
            _ => self.succeed(ShareGroup::succeeding(self.roster()), Membership::Share, call),
        }
    }

    pub fn check_has_offsets(&self) -> Result<()> {
        ensure!(self.kind() != GroupKind::Share, GroupIdNotFound, "it is a share group, which commits no offsets");
        Ok(())
    }

    pub fn check_commit(&self, sender: &Sender, partitions: &[PartitionKey]) -> Result<()> {
        when_broken!(FenceOldMembers => return Ok(()));
        self.protocol().check_commit(sender, partitions)
    }
}
