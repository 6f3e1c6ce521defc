//! Pausing, slowing and postponing the controller's own moves at run time, and brokers in maintenance.

use crate::scope::Scope;
use crate::setting::Kind;
use crate::{Draft, Image, Policy};
use minikafka_types::format::FormatLevel;
use minikafka_types::{NodeId, Result, ensure};
use std::collections::BTreeSet;
use std::str::FromStr;

const AUTOMATIC: &str = "auto.replica.rebalance.enable";
const MOVE_RATE: &str = "replica.move.bytes.per.second";
const MAX_MOVES: &str = "replica.move.max.count";
const REBUILD_DELAY: &str = "replica.rebuild.delay.ms";
/// Of one broker. The others are of all.
pub const MAINTENANCE: &str = "maintenance.enable";

pub const SETTINGS: [(&str, Kind); 5] = [
    (AUTOMATIC, Kind::Flag),
    (MAINTENANCE, Kind::Flag),
    (MOVE_RATE, Kind::Long(1024)),
    (MAX_MOVES, Kind::Long(1)),
    (REBUILD_DELAY, Kind::Long(0)),
];

impl Image {
    /// Absent unless it is one of these settings.
    pub(crate) fn check_steering(&self, scope: &Scope, name: &str, value: &str) -> Option<Result<()>> {
        let (_, kind) = SETTINGS.iter().find(|(known, _)| *known == name)?;
        let check = || {
            self.format_level.allows("changes to moves at run time", FormatLevel::UPKEEP)?;
            match name {
                MAINTENANCE => {
                    ensure!(matches!(scope, Scope::Broker(_)), InvalidConfig, "{name} is set for one broker")
                }
                _ => ensure!(*scope == Scope::AllBrokers, InvalidConfig, "{name} is set for all brokers at once"),
            }
            kind.check(name, value)
        };
        Some(check())
    }

    fn steering<T: FromStr>(&self, scope: &Scope, name: &str) -> Option<T> {
        self.runtime_setting(scope, name)?.to_lowercase().parse().ok()
    }

    pub fn move_rate(&self) -> Option<u64> {
        self.steering(&Scope::AllBrokers, MOVE_RATE)
    }

    pub fn in_maintenance(&self) -> BTreeSet<NodeId> {
        self.brokers
            .keys()
            .copied()
            .filter(|id| self.steering(&Scope::Broker(*id), MAINTENANCE) == Some(true))
            .collect()
    }

    /// `policy` under what has been set at run time.
    pub(crate) fn steer(&self, policy: &Policy) -> Policy {
        let all = &Scope::AllBrokers;
        Policy {
            auto_rebalance: self.steering(all, AUTOMATIC).unwrap_or(policy.auto_rebalance),
            max_moves: self.steering(all, MAX_MOVES).unwrap_or(policy.max_moves),
            rebuild_after_ms: self.steering(all, REBUILD_DELAY).unwrap_or(policy.rebuild_after_ms),
            ..policy.clone()
        }
    }
}

impl Draft {
    /// A broker in maintenance leads only what no other can.
    pub(crate) fn relieve(&mut self) {
        let image = self.image.clone();
        let resting = image.in_maintenance();
        for id in resting.iter().copied().filter(|id| image.is_live(*id)) {
            let reason = format!("broker {id} is in maintenance");
            for key in image.keys_where(|partition| partition.leader == Some(id)) {
                self.hand_over_to(|other| !resting.contains(&other), id, key, &reason);
            }
        }
    }
}
