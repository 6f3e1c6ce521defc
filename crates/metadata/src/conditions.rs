//! Whether a leader that has lost followers is to blame, and who is fit to take over.

use minikafka_types::NodeId;
use minikafka_types::internal::BrokerCondition;
use minikafka_types::when_broken;
use std::collections::BTreeMap;

/// What the brokers last said of themselves. One that says nothing counts as well, and as in touch with nobody.
#[derive(Clone, Default)]
pub struct Conditions(pub BTreeMap<NodeId, BrokerCondition>);

impl Conditions {
    pub fn is_full(&self, broker: NodeId) -> bool {
        self.0.get(&broker).is_some_and(|condition| condition.disk_full)
    }

    pub fn full(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().filter(|(_, condition)| condition.disk_full).map(|(id, _)| *id)
    }

    pub fn is_in_touch(&self, leader: NodeId, follower: NodeId) -> bool {
        self.0.get(&leader).is_some_and(|condition| condition.in_touch.contains(&follower))
    }

    /// The followers, of some that `leader` has lost, for whose loss nothing but the leader accounts.
    pub fn unexplained(&self, leader: NodeId, lost: &[NodeId]) -> Vec<NodeId> {
        when_broken!(GiveWayOnlyToHealthy => return lost.to_vec());
        let is_explained = |follower: NodeId| self.is_full(follower) || self.is_in_touch(leader, follower);
        lost.iter().copied().filter(|follower| !is_explained(*follower)).collect()
    }

    /// Whether `successor` may be made leader by choice. A slow one would truncate what the leader alone has acknowledged.
    pub fn may_succeed(&self, leader: NodeId, successor: NodeId) -> bool {
        let is_slow = self.0.get(&leader).is_some_and(|condition| condition.slow.contains(&successor));
        !is_slow && !self.is_full(successor)
    }
}
