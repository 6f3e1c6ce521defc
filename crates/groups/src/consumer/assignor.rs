//! Sharing out partitions among the members that subscribe to them.

use super::member::ConsumerMember;
use crate::reconcile::Assignor;
use crate::subscription::{Demand, demand};
use minikafka_types::api::GroupKind;
use minikafka_types::internal::PartitionKey;
use minikafka_types::{Result, error};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum PartitionAssignor {
    #[default]
    Uniform,
    Range,
}

impl PartitionAssignor {
    pub fn named(name: &str) -> Result<Self> {
        let known = [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name);
        known.ok_or_else(|| error!(UnsupportedAssignor, "the assignors are uniform and range"))
    }
}

impl Assignor for PartitionAssignor {
    type Member = ConsumerMember;
    const KIND: GroupKind = GroupKind::Consumer;

    fn name(&self) -> &str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    fn assign(&mut self, members: &mut [&mut ConsumerMember]) {
        match self {
            Self::Uniform => uniform(members),
            Self::Range => range(members),
        }
    }
}

/// Even, and moving as few partitions as it can.
fn uniform(members: &mut [&mut ConsumerMember]) {
    let topics = demand(members.iter().map(|member| &member.subscription));
    let mut free: BTreeSet<_> = topics
        .iter()
        .flat_map(|(id, demand)| (0..demand.partitions).map(|index| PartitionKey { topic_id: *id, index }))
        .collect();
    for (number, member) in members.iter_mut().enumerate() {
        member.assignment.target.retain(|key| {
            topics.get(&key.topic_id).is_some_and(|demand| demand.wanting.binary_search(&number).is_ok())
                && free.remove(key)
        });
    }
    let lightest = |members: &[&mut ConsumerMember], key: PartitionKey| {
        topics[&key.topic_id].wanting.iter().copied().min_by_key(|number| members[*number].assignment.target.len())
    };
    for key in free {
        if let Some(number) = lightest(members, key) {
            members[number].assignment.target.push(key);
        }
    }
    loop {
        let mut heaviest: Vec<usize> = (0..members.len()).collect();
        heaviest.sort_by_key(|number| std::cmp::Reverse(members[*number].assignment.target.len()));
        let least = heaviest.last().map_or(0, |number| members[*number].assignment.target.len());
        let shift = heaviest
            .into_iter()
            .take_while(|from| members[*from].assignment.target.len() > least + 1)
            .find_map(|from| {
                let lighter =
                    |to: &usize| members[*to].assignment.target.len() + 1 < members[from].assignment.target.len();
                members[from]
                    .assignment
                    .target
                    .iter()
                    .enumerate()
                    .rev()
                    .find_map(|(place, key)| Some((from, place, lightest(members, *key).filter(lighter)?)))
            });
        let Some((from, place, to)) = shift else { break };
        let key = members[from].assignment.target.swap_remove(place);
        members[to].assignment.target.push(key);
    }
    for member in members.iter_mut() {
        member.assignment.target.sort_unstable();
    }
}

/// The same stretch of every topic goes to the same member, so that topics can be joined by key.
fn range(members: &mut [&mut ConsumerMember]) {
    members.sort_by(|one, other| one.profile.instance_id.cmp(&other.profile.instance_id));
    for member in members.iter_mut() {
        member.assignment.target.clear();
    }
    for (topic_id, Demand { partitions: count, wanting }) in demand(members.iter().map(|member| &member.subscription)) {
        for index in 0..count {
            members[wanting[index as usize * wanting.len() / count as usize]]
                .assignment
                .target
                .push(PartitionKey { topic_id, index });
        }
    }
}
