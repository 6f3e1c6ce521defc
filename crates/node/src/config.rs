//! What a node is told at its start.

use crate::caller::Caller;
use minikafka_metadata::{Image, Policy, Tiering, TopicConfig, TopicImage, group_config::GroupConfig};
use minikafka_types::sealing::ClusterSecret;
use minikafka_types::{AUDIT_TOPIC, Millis, NodeId, is_reserved_topic};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// No change of the brokers' defaults may shorten the trail, or stop it.
const OF_AUDIT_TRAIL: [(&str, &str); 7] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("max.message.bytes", "1048588"),
    ("message.timestamp.type", "LogAppendTime"),
    ("retention.bytes", "-1"),
    ("segment.bytes", "67108864"),
    ("segment.ms", "604800000"),
];

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub id: NodeId,
    pub is_broker: bool,
    /// Where others reach this node's controller. Absent without that role.
    pub controller_address: Option<String>,
    /// The voters of a new cluster. Once it exists, only a way to find it.
    pub voters: Vec<(NodeId, String)>,
    pub bootstrap_servers: Vec<String>,
    /// How long a majority of new voters waits for the rest, which may belong to a cluster already.
    pub founding_timeout_ms: Millis,
    /// False where no node can be calling that is not among the voters.
    pub listens_before_founding: bool,
    /// Client listeners by name, as advertised.
    pub addresses: BTreeMap<String, String>,
    pub peer_listener: String,
    pub rack: Option<String>,
    /// Whether consumers are sent to followers in their own rack.
    pub selects_by_rack: bool,
    /// Never empty.
    pub log_dirs: Vec<PathBuf>,
    /// Of each file of a directory's shared journal.
    pub journal_bytes: u64,
    pub policy: Policy,
    pub bucket: BucketConfig,
    /// By the names that topics use.
    pub topic_defaults: BTreeMap<String, String>,
    /// Absent: every caller may do everything.
    pub access: Option<Access>,
    /// Made while the cluster has no user, or no super user with a password.
    pub first_user: Option<minikafka_types::api::AlterUserRequest>,
    /// Absent without a `cluster.secret`.
    pub sealing_key: Option<ClusterSecret>,
    pub audits: bool,
    pub audit_retention_ms: Millis,
    pub auto_create_topics: bool,
    pub compacts: bool,
    /// The names of the settings that the operator gave.
    pub given: BTreeSet<String>,
    /// Those that only a restart changes, without their sources.
    pub described: Vec<minikafka_types::api::SettingValue>,
    pub groups: minikafka_groups::Limits,
    /// By the names that groups use.
    pub group_defaults: BTreeMap<String, String>,
    pub share_session_slots: usize,
    pub dead_letter_prefix: String,
    pub creates_dead_letter_topics: bool,
    pub transactions: minikafka_txn::Limits,
    pub heartbeat_ms: Millis,
    pub retention_check_ms: Millis,
    pub disk_timeout_ms: Millis,
    /// How long a stop waits for other replicas to catch up.
    pub stop_wait_ms: Millis,
    pub min_free_bytes: u64,
    pub move_bytes_per_second: u64,
    /// Streams from each leader.
    pub replica_fetchers: u64,
    /// 0 turns the scrub off.
    pub scrub_bytes_per_second: u64,
    pub max_open_files: usize,
    pub max_producer_states: usize,
    pub queued_answer_bytes: usize,
    pub fetch_session_slots: usize,
    /// What the process logs at its start, as in `RUST_LOG`.
    pub log_filter: String,
}

impl NodeConfig {
    pub(crate) fn founds_alone(&self) -> bool {
        matches!(self.voters[..], [(id, _)] if id == self.id)
    }

    /// Of the controllers that the settings name.
    pub(crate) fn controller_addresses(&self) -> impl Iterator<Item = &String> {
        self.voters.iter().map(|(_, address)| address).chain(&self.bootstrap_servers)
    }

    /// What is in force for a topic on this node.
    pub fn of_topic(&self, image: &Image, topic: &TopicImage) -> TopicConfig {
        let fixed = self.fixed_settings(&topic.name);
        let mut config =
            TopicConfig::resolve([&self.topic_defaults, &image.topic_defaults(self.id), &topic.configs, &fixed]);
        if !image.is_backed_up(topic) || !image.is_tiered(topic) {
            config.tiering = Tiering::Off;
        }
        config.past.clone_from(&topic.past);
        config.under(topic.mirroring.clone())
    }

    pub fn of_group<'a>(&'a self, image: &'a Image, group: &str) -> GroupConfig<'a> {
        GroupConfig::new(image, group, &self.group_defaults)
    }

    /// These win over all others. Coordinators answer for records in any topic, so their own never opt out of syncs.
    pub(crate) fn fixed_settings(&self, topic: &str) -> BTreeMap<String, String> {
        let mut fixed = BTreeMap::new();
        if is_reserved_topic(topic) {
            fixed.insert("flush.messages".into(), "1".into());
        }
        if topic == AUDIT_TOPIC {
            fixed.extend(OF_AUDIT_TRAIL.map(|(name, value)| (name.into(), value.into())));
            fixed.insert("retention.ms".into(), self.audit_retention_ms.to_string());
        }
        fixed
    }
}

#[derive(Clone, Debug)]
pub struct BucketConfig {
    pub usage: BucketUse,
    pub backup_interval_ms: Millis,
    /// Restore points, and all that they need, are kept at least this long.
    pub backup_window_ms: Millis,
    pub sizes: minikafka_tier::Sizes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BucketUse {
    Full,
    /// For the rehearsal of a restore.
    ReadOnly,
    /// The cluster is to go on without the one that it had.
    GivenUp,
}

impl Default for BucketConfig {
    fn default() -> Self {
        Self {
            usage: BucketUse::Full,
            backup_interval_ms: 10_000,
            backup_window_ms: 3_600_000,
            sizes: Default::default(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub super_users: Vec<String>,
    /// A super user too, but only by its password: whoever issues tokens or certificates may hand out any name.
    pub first_admin: Option<String>,
    pub allow_without_acls: bool,
}

impl Access {
    pub fn is_super_user(&self, caller: &Caller) -> bool {
        let is_first_admin = self.first_admin.as_ref() == Some(&caller.principal) && !caller.is_vouched_for;
        is_first_admin || self.super_users.contains(&caller.principal)
    }

    /// Whether a super user has a password in `image`.
    pub fn has_super_user_in(&self, image: &Image) -> bool {
        let mut names = self.super_users.iter().chain(&self.first_admin).filter_map(|one| one.strip_prefix("User:"));
        names.any(|name| image.users.contains_key(name))
    }
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self {
            id: NodeId(1),
            is_broker: true,
            controller_address: None,
            voters: Vec::new(),
            bootstrap_servers: Vec::new(),
            founding_timeout_ms: 60_000,
            listens_before_founding: true,
            addresses: BTreeMap::new(),
            peer_listener: String::new(),
            rack: None,
            selects_by_rack: true,
            log_dirs: vec!["minikafka-data".into()],
            journal_bytes: 16 << 20,
            policy: Policy::default(),
            bucket: BucketConfig::default(),
            topic_defaults: BTreeMap::new(),
            access: None,
            first_user: None,
            sealing_key: None,
            audits: true,
            audit_retention_ms: 365 * 86_400_000,
            auto_create_topics: true,
            compacts: true,
            given: BTreeSet::new(),
            described: Vec::new(),
            groups: Default::default(),
            group_defaults: BTreeMap::new(),
            share_session_slots: 2000,
            dead_letter_prefix: "dlq.".into(),
            creates_dead_letter_topics: false,
            transactions: Default::default(),
            heartbeat_ms: 200,
            retention_check_ms: 1000,
            disk_timeout_ms: 30_000,
            stop_wait_ms: 30_000,
            min_free_bytes: 64 << 20,
            move_bytes_per_second: 50 << 20,
            replica_fetchers: 1,
            scrub_bytes_per_second: 8 << 20,
            max_open_files: 256,
            max_producer_states: 500_000,
            queued_answer_bytes: 128 << 20,
            fetch_session_slots: 1000,
            log_filter: "info".into(),
        }
    }
}
