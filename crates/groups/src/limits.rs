//! The node's settings for all its groups.

use minikafka_types::Millis;

/// Kafka's `group.consumer.migration.policy`.
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    /// The server takes over a classic group when a member of the new protocol joins.
    pub up: bool,
    /// It hands a group back once only classic members are left.
    pub down: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For one coordinator.
    pub max_groups: usize,
    pub max_members: usize,
    pub min_session_ms: Millis,
    pub max_session_ms: Millis,
    /// How long the first rebalance of a classic group waits for one more member.
    pub initial_delay_ms: Millis,
    pub migration: Migration,
    pub offset_retention_ms: Millis,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_groups: 10_000,
            max_members: 1000,
            min_session_ms: 1000,
            max_session_ms: 1_800_000,
            initial_delay_ms: 0,
            migration: Migration { up: true, down: true },
            offset_retention_ms: 7 * 86_400_000,
        }
    }
}
