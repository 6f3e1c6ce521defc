//! Since when a member has held each partition (KIP-1251).
//!
//! A member's epoch rises with every rebalance, also while a commit is on its way. That commit is still good for the
//! partitions that the member has held all along, since nobody else can have read them.

use crate::group::Group;
use minikafka_types::api::GroupKind;
use minikafka_types::internal::{AssignmentEpoch, Member, PartitionKey};
use minikafka_types::{Code, Result};
use std::collections::BTreeMap;

fn held(member: &Member) -> impl Iterator<Item = PartitionKey> {
    member.assigned.iter().chain(&member.revoking).copied()
}

/// A partition without a stored epoch counts from the member's present one.
pub(crate) fn held_since(member: &Member) -> BTreeMap<PartitionKey, i32> {
    let stored = BTreeMap::from_iter(member.assignment_epochs.iter().map(|held| (held.key, held.epoch)));
    held(member).map(|key| (key, stored.get(&key).map_or(member.epoch, |epoch| member.epoch.min(*epoch)))).collect()
}

/// `before` is what [`held_since`] gave before the member's partitions and epoch changed.
pub(crate) fn renew(member: &mut Member, before: &BTreeMap<PartitionKey, i32>) {
    let earlier = |key| Some(AssignmentEpoch { key, epoch: *before.get(&key).filter(|epoch| **epoch < member.epoch)? });
    member.assignment_epochs = held(member).filter_map(earlier).collect();
}

impl Group {
    /// Checks that a member may commit offsets for `partitions`.
    pub(crate) fn check_commit(
        &self,
        id: &str,
        instance: Option<&str>,
        epoch: i32,
        mut partitions: impl Iterator<Item = PartitionKey>,
    ) -> Result<()> {
        let Err(refusal) = self.check_current(id, instance, epoch) else { return Ok(()) };
        if refusal.code != Code::StaleMemberEpoch || self.stored.kind != GroupKind::Consumer {
            return Err(refusal);
        }
        let member = self.member(id, instance)?;
        let since = held_since(member);
        let has_held_all = partitions.all(|key| since.get(&key).is_some_and(|first| *first <= epoch));
        if epoch < member.epoch && has_held_all { Ok(()) } else { Err(refusal) }
    }
}
