//! A member of a consumer group, and since when it has held each partition (KIP-1251).
//!
//! A member's epoch rises with every rebalance, also while a commit is on its way. That commit is still good for the
//! partitions that the member has held all along, since nobody else can have read them.

use crate::reconcile::{Assignee, Assignment};
use crate::roster::{Member, Profile};
use crate::subscription::Subscription;
use minikafka_types::internal::{self, AssignmentEpoch, PartitionKey, Protocol};
use std::collections::BTreeMap;

#[derive(Clone, Default, PartialEq)]
pub struct ConsumerMember {
    pub profile: Profile,
    pub subscription: Subscription,
    pub assignment: Assignment<PartitionKey>,
    /// What it offers, if it speaks the classic protocol.
    pub protocols: Vec<Protocol>,
    /// Of the partitions that it has held since before its present epoch.
    pub assignment_epochs: Vec<AssignmentEpoch>,
}

impl ConsumerMember {
    fn held_since(&self) -> BTreeMap<PartitionKey, i32> {
        let current = self.assignment.epoch;
        let earlier = BTreeMap::from_iter(self.assignment_epochs.iter().map(|held| (held.key, held.epoch)));
        self.assignment
            .held()
            .map(|key| (key, earlier.get(&key).map_or(current, |epoch| current.min(*epoch))))
            .collect()
    }

    pub fn has_held_since(&self, epoch: i32, partitions: &[PartitionKey]) -> bool {
        let since = self.held_since();
        epoch < self.assignment.epoch
            && partitions.iter().all(|key| since.get(key).is_some_and(|first| *first <= epoch))
    }
}

impl Member for ConsumerMember {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn restored(stored: internal::Member) -> Self {
        Self {
            profile: Profile::restored(&stored),
            subscription: Subscription::restored(&stored),
            assignment: Assignment::restored(&stored),
            protocols: stored.protocols,
            assignment_epochs: stored.assignment_epochs,
        }
    }

    fn stored(&self) -> internal::Member {
        internal::Member {
            protocols: self.protocols.clone(),
            assignment_epochs: self.assignment_epochs.clone(),
            ..self.assignment.stored(self.subscription.stored(self.profile.stored()))
        }
    }
}

impl Assignee for ConsumerMember {
    type Unit = PartitionKey;

    fn profile_mut(&mut self) -> &mut Profile {
        &mut self.profile
    }

    fn assignment(&self) -> &Assignment<Self::Unit> {
        &self.assignment
    }

    fn assignment_mut(&mut self) -> &mut Assignment<Self::Unit> {
        &mut self.assignment
    }

    fn is_classic(&self) -> bool {
        !self.protocols.is_empty()
    }

    fn on_reconciled(&mut self, before: &Self) {
        let since = before.held_since();
        let current = self.assignment.epoch;
        let earlier = |key| Some(AssignmentEpoch { key, epoch: *since.get(&key).filter(|epoch| **epoch < current)? });
        self.assignment_epochs = self.assignment.held().filter_map(earlier).collect();
    }
}
