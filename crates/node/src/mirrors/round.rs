//! What the rounds of a mirror's coordinator leave behind.

use minikafka_mirror::Snapshot;
use minikafka_types::Millis;
use minikafka_types::api::MirrorFinding;
use minikafka_types::internal::FinishedTransaction;
use std::collections::BTreeMap;

/// What came of the latest rounds.
#[derive(Clone, Default)]
pub struct Round {
    pub problems: Vec<String>,
    /// Since when rounds have had problems.
    pub troubled_since: Option<Millis>,
    pub followed: Followed,
    pub findings: Vec<MirrorFinding>,
    /// By topic.
    pub late_records: BTreeMap<String, i64>,
}

#[derive(Clone, Default)]
pub struct Followed {
    pub groups: u32,
    /// When what has last followed was read.
    pub as_of: Option<i64>,
    /// Of single groups, which asking again would not mend.
    pub refusals: Vec<String>,
    /// The topic for whose copy the offsets wait.
    pub awaited: Option<String>,
}

/// What one round leaves for the next.
#[derive(Default)]
pub struct Agenda {
    pub backlog: Backlog,
    pub next_inventory: Millis,
}

/// Of groups and transactions.
#[derive(Default)]
pub struct Backlog {
    /// The oldest that waits. On a busy source, a new one is never reached at once.
    pub waiting: Option<Snapshot>,
    /// Those that their coordinators have taken, by id.
    pub transactions: BTreeMap<String, FinishedTransaction>,
}
