//! A member of a share group, and the partitions that it is pointed at.

use crate::reconcile::{Assignee, Assignment, Assignor};
use crate::roster::{Member, Profile};
use crate::subscription::{Demand, Subscription, demand};
use minikafka_types::api::GroupKind;
use minikafka_types::internal::{self, PartitionKey};

#[derive(Clone, Default, PartialEq)]
pub struct ShareMember {
    pub profile: Profile,
    pub subscription: Subscription,
    pub assignment: Assignment<PartitionKey>,
}

impl Member for ShareMember {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn restored(stored: internal::Member) -> Self {
        Self {
            profile: Profile::restored(&stored),
            subscription: Subscription::restored(&stored),
            assignment: Assignment::restored(&stored),
        }
    }

    fn stored(&self) -> internal::Member {
        self.assignment.stored(self.subscription.stored(self.profile.stored()))
    }
}

impl Assignee for ShareMember {
    type Unit = PartitionKey;
    const IS_EXCLUSIVE: bool = false;

    fn profile_mut(&mut self) -> &mut Profile {
        &mut self.profile
    }

    fn assignment(&self) -> &Assignment<Self::Unit> {
        &self.assignment
    }

    fn assignment_mut(&mut self) -> &mut Assignment<Self::Unit> {
        &mut self.assignment
    }
}

/// Each member gets an equal stretch of every topic, and every partition that its stretch touches.
pub struct Overlapping;

impl Assignor for Overlapping {
    type Member = ShareMember;
    const KIND: GroupKind = GroupKind::Share;

    fn name(&self) -> &str {
        "simple"
    }

    fn assign(&mut self, members: &mut [&mut ShareMember]) {
        for member in members.iter_mut() {
            member.assignment.target.clear();
        }
        for (topic_id, Demand { partitions, wanting }) in demand(members.iter().map(|member| &member.subscription)) {
            let count = partitions as usize;
            for (rank, number) in wanting.iter().enumerate() {
                let stretch = rank * count / wanting.len()..((rank + 1) * count).div_ceil(wanting.len());
                members[*number]
                    .assignment
                    .target
                    .extend(stretch.map(|index| PartitionKey { topic_id, index: index as i32 }));
            }
        }
    }
}
