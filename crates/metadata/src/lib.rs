//! The cluster's metadata, and every decision that the controller makes about it.
//!
//! A decision edits a [`Draft`], which yields a batch of records. Nothing is visible until that batch is committed
//! and applied to an [`Image`]. There is no clock, I/O or randomness here.

pub mod access;
mod backup;
mod batch;
mod brokers;
mod bucket_image;
mod conditions;
pub mod credentials;
pub mod damage;
mod draft;
mod elections;
mod evidence;
pub mod group_config;
pub mod health;
mod image;
mod logouts;
pub mod mirrors;
mod moves;
mod partition;
mod past;
mod patience;
mod placement;
mod protection;
mod quota_entity;
pub mod quotas;
mod racks;
pub mod recovery;
mod remote_logs;
mod replica_count;
mod restorable;
pub mod rolling;
mod round_trip;
pub mod runtime_settings;
mod schemas_topic;
mod scope;
mod sessions;
pub mod setting;
mod sizes;
pub mod steering;
mod tally;
pub mod topic_config;
mod topics;
mod upgrade;
mod upkeep;

#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use brokers::Leadership;
pub use bucket_image::BucketImage;
pub use conditions::Conditions;
pub use draft::Draft;
pub use elections::Reports;
pub use evidence::Fate;
pub use image::{Fit, Image, TopicChange, TopicImage};
pub use patience::Patience;
pub use protection::TopicRules;
pub use restorable::{Holdings, Uploaded};
pub use round_trip::{RoundTrip, reconnect_ms};
pub use sessions::{Heard, Session, Sessions};
pub use sizes::Sizes;
pub use topic_config::{Tiering, TopicConfig};
pub use topics::check_topic_name;
pub use upkeep::{Upkeep, Verdicts};

use minikafka_types::Millis;
use std::collections::BTreeMap;

/// The settings that steer the controller.
#[derive(Clone, Debug)]
pub struct Policy {
    pub default_partitions: i32,
    /// Absent: three, or every broker of a smaller cluster.
    pub default_replication_factor: Option<i32>,
    /// Node settings that every node must agree on, and so are copied into each new topic.
    pub copied_defaults: BTreeMap<String, String>,
    /// The least number of replicas for the offsets of groups.
    pub offsets_replicas: i32,
    pub transactions_replicas: i32,
    pub deletes_topics: bool,
    /// How long a deleted topic can be restored.
    pub delete_delay_ms: Millis,
    pub rules: TopicRules,
    pub max_topics: usize,
    pub max_partitions: usize,
    pub session_timeout_ms: Millis,
    /// A node that has always been punctual, and that two controllers miss, is given up before that timeout.
    pub judges_hangs_early: bool,
    /// How long a node on a local network has to restore a connection that broke.
    pub reconnect_grace_ms: Millis,
    pub replica_lag_ms: Millis,
    /// How often leadership returns to preferred replicas, if at all.
    pub preferred_election_ms: Option<Millis>,
    pub auto_rebalance: bool,
    pub rebuild_after_ms: Millis,
    pub max_moves: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            default_partitions: 1,
            default_replication_factor: None,
            copied_defaults: BTreeMap::new(),
            offsets_replicas: 1,
            transactions_replicas: 1,
            deletes_topics: true,
            delete_delay_ms: 86_400_000,
            rules: TopicRules::default(),
            max_topics: 20_000,
            max_partitions: 100_000,
            session_timeout_ms: 2000,
            judges_hangs_early: true,
            reconnect_grace_ms: 40,
            replica_lag_ms: 5000,
            preferred_election_ms: Some(5000),
            auto_rebalance: true,
            rebuild_after_ms: 600_000,
            max_moves: 8,
        }
    }
}
