//! The settings of a topic: all that Kafka has, and those for its protection and for schemas.

use crate::setting::{INT_MAX, Kind, Kind::*, items};
use minikafka_record::compression::{Compression, Levels, MAX_DECOMPRESSED_BYTES};
use minikafka_record::intake::Rules;
use minikafka_types::internal::{Mirroring, Past};
use minikafka_types::validation::{Strategy, Validation};
use minikafka_types::when_broken;
use minikafka_types::{Result, api::MirrorState, ensure, error};
use std::{collections::BTreeMap, sync::Arc};

/// A higher `max.message.bytes` counts as this.
pub const MAX_BATCH_BYTES: usize = MAX_DECOMPRESSED_BYTES;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicConfig {
    pub delete: bool,
    pub compact: bool,
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
    /// These two are absent where only the topic's retention takes records off the disks.
    pub local_retention_ms: Option<u64>,
    pub local_retention_bytes: Option<u64>,
    pub tiering: Tiering,
    pub(crate) deletes_remote_on_disable: bool,
    pub segment_bytes: u64,
    pub segment_ms: u64,
    pub delete_retention_ms: u64,
    pub min_dirty_ratio: f64,
    pub min_compaction_lag_ms: u64,
    pub max_compaction_lag_ms: u64,
    pub intake: Rules,
    pub validation: Validation,
    pub flush_messages: u64,
    pub flush_ms: u64,
    pub takes_dead_letters: bool,
    pub is_protected: bool,
    pub mirroring: Option<Arc<Mirroring>>,
    pub past: Option<Arc<Past>>,
    pub(crate) min_insync_replicas: Option<usize>,
    pub(crate) unclean_election: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tiering {
    #[default]
    Off,
    /// What is in the bucket is read and expires, and nothing is added.
    Frozen,
    On,
}

pub const PROTECTION: &str = "deletion.protection.enable";
/// It is true by default where the cluster has a bucket.
pub const TIERED: &str = "remote.storage.enable";

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Applies,
    /// It tunes something that is not here. It is kept, so that tools find what they set.
    Hint,
    /// It turns on something that is not here, so only its default is taken.
    DefaultOnly,
}

pub struct Setting {
    pub name: &'static str,
    /// The node setting that changes the default. Empty if there is none.
    pub node_name: &'static str,
    pub default: &'static str,
    pub kind: Kind,
    pub effect: Effect,
}

macro_rules! settings {
    ($($effect:ident $name:literal $node_name:literal $default:tt $kind:expr;)*) => {
        pub const SETTINGS: &[Setting] =
            &[$(Setting { name: $name, node_name: $node_name, default: $default, kind: $kind, effect: Effect::$effect }),*];
    };
}

const NEVER: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
/// Depends on the topic.
const MAJORITY: &str = "";
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];
const TOPIC_NAME: &str = "io.confluent.kafka.serializers.subject.TopicNameStrategy";
const RECORD_NAME: &str = "io.confluent.kafka.serializers.subject.RecordNameStrategy";
const TOPIC_RECORD_NAME: &str = "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy";
const STRATEGIES: &[&str] = &[TOPIC_NAME, RECORD_NAME, TOPIC_RECORD_NAME];

settings! {
    Applies "cleanup.policy" "log.cleanup.policy" "delete" ListOf(&["compact", "delete"]);
    Applies "compression.gzip.level" "compression.gzip.level" "-1" Int(-1, 9);
    Applies "compression.lz4.level" "compression.lz4.level" "9" Int(1, 17);
    Applies "compression.type" "compression.type" "producer" OneOf(CODECS);
    Applies "compression.zstd.level" "compression.zstd.level" "3" Int(-131_072, 22);
    Applies "confluent.key.schema.validation" "" "false" Flag;
    Applies "confluent.key.subject.name.strategy" "" TOPIC_NAME OneOf(STRATEGIES);
    Applies "confluent.value.schema.validation" "" "false" Flag;
    Applies "confluent.value.subject.name.strategy" "" TOPIC_NAME OneOf(STRATEGIES);
    Applies "delete.retention.ms" "log.cleaner.delete.retention.ms" "86400000" Long(0);
    Applies "deletion.protection.enable" "" "false" Flag;
    Applies "errors.deadletterqueue.group.enable" "" "false" Flag;
    Hint "file.delete.delay.ms" "log.segment.delete.delay.ms" "60000" Long(0);
    Applies "flush.messages" "log.flush.interval.messages" "1" Long(1);
    Applies "flush.ms" "log.flush.interval.ms" "10000" Long(0);
    Applies "follower.replication.throttled.replicas" "" "" Replicas;
    Hint "index.interval.bytes" "log.index.interval.bytes" "4096" Int(0, INT_MAX);
    Applies "leader.replication.throttled.replicas" "" "" Replicas;
    Applies "local.retention.bytes" "log.local.retention.bytes" "-2" Long(-2);
    Applies "local.retention.ms" "log.local.retention.ms" "-2" Long(-2);
    Applies "max.compaction.lag.ms" "log.cleaner.max.compaction.lag.ms" NEVER Long(1);
    Applies "max.decompressed.message.bytes" "max.decompressed.message.bytes" "2147483639" Int(1, 2_147_483_639);
    Applies "max.message.bytes" "message.max.bytes" "1048588" Int(0, INT_MAX);
    Applies "message.timestamp.after.max.ms" "log.message.timestamp.after.max.ms" "3600000" Long(0);
    Applies "message.timestamp.before.max.ms" "log.message.timestamp.before.max.ms" NEVER Long(0);
    Applies "message.timestamp.type" "log.message.timestamp.type" "CreateTime" OneOf(&["CreateTime", "LogAppendTime"]);
    Applies "min.cleanable.dirty.ratio" "log.cleaner.min.cleanable.ratio" "0.5" Ratio;
    Applies "min.compaction.lag.ms" "log.cleaner.min.compaction.lag.ms" "0" Long(0);
    Applies "min.insync.replicas" "min.insync.replicas" MAJORITY Int(1, INT_MAX);
    Hint "preallocate" "log.preallocate" "false" Flag;
    DefaultOnly "remote.copy.lag.bytes" "log.remote.copy.lag.bytes" "-1" Long(-1);
    DefaultOnly "remote.copy.lag.ms" "log.remote.copy.lag.ms" "0" Long(-1);
    Applies "remote.log.copy.disable" "" "false" Flag;
    Applies "remote.log.delete.on.disable" "" "false" Flag;
    Applies "remote.storage.enable" "" "false" Flag;
    Applies "retention.bytes" "log.retention.bytes" "-1" Long(i64::MIN);
    Applies "retention.ms" "log.retention.ms" WEEK_MS Long(-1);
    Applies "schema.validation.strict" "" "false" Flag;
    Applies "segment.bytes" "log.segment.bytes" "1073741824" Int(1024, INT_MAX);
    Hint "segment.index.bytes" "log.index.size.max.bytes" "10485760" Int(4, INT_MAX);
    Hint "segment.jitter.ms" "log.roll.jitter.ms" "0" Long(0);
    Applies "segment.ms" "log.roll.ms" WEEK_MS Long(1);
    Applies "unclean.leader.election.enable" "unclean.leader.election.enable" "false" Flag;
}

/// Elections rest on these, so each topic holds its own copy of the default, on which all nodes then agree.
pub const COPIED_DEFAULTS: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];

pub fn find(name: &str) -> Result<&'static Setting> {
    let found = SETTINGS.iter().find(|setting| setting.name == name);
    found.ok_or_else(|| error!(InvalidConfig, "{name:?} is not a topic setting; there are {}", names()))
}

fn names() -> String {
    minikafka_types::text::list(SETTINGS.iter().filter(|one| one.effect == Effect::Applies).map(|one| one.name))
}

pub fn is_kafka_s(name: &str) -> bool {
    !name.starts_with("confluent.") && !name.starts_with("schema.") && name != PROTECTION
}

pub fn by_node_name(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| !name.is_empty() && setting.node_name == name)
}

impl Setting {
    /// `name` is the one of its two under which the value was given.
    pub fn check(&self, name: &str, value: &str) -> Result<()> {
        self.kind.check(name, value)?;
        let shown = self.kind.shown(value);
        ensure!(self.name != "compression.gzip.level" || shown != "0", InvalidConfig, "{name} must be 1 to 9, or -1");
        ensure!(
            self.effect != Effect::DefaultOnly || shown == self.default,
            InvalidConfig,
            "{name} can only be {}: uploads are not put off",
            self.default
        );
        Ok(())
    }
}

pub fn check(name: &str, value: &str) -> Result<()> {
    find(name)?.check(name, value)
}

/// Checked values, of which a later layer wins.
struct Layers<'a>(Vec<&'a BTreeMap<String, String>>);

impl Layers<'_> {
    fn text(&self, name: &str) -> &str {
        let given = self.0.iter().rev().find_map(|layer| layer.get(name));
        given.map_or_else(|| find(name).map_or("", |setting| setting.default), |value| value.trim())
    }

    fn signed(&self, name: &str) -> i64 {
        self.text(name).parse().unwrap_or(-1)
    }

    /// Absent if it is negative.
    fn limit(&self, name: &str) -> Option<u64> {
        self.signed(name).try_into().ok()
    }

    fn flag(&self, name: &str) -> bool {
        self.text(name).eq_ignore_ascii_case("true")
    }

    fn number(&self, name: &str) -> u64 {
        self.limit(name).unwrap_or(0)
    }

    fn strategy(&self, switch: &str, name: &str) -> Option<Strategy> {
        self.flag(switch).then(|| match self.text(name) {
            RECORD_NAME => Strategy::RecordName,
            TOPIC_RECORD_NAME => Strategy::TopicRecordName,
            _ => Strategy::TopicName,
        })
    }
}

impl TopicConfig {
    /// The defaults under `layers` of checked values; a later layer wins.
    pub fn resolve<'a>(layers: impl IntoIterator<Item = &'a BTreeMap<String, String>>) -> Self {
        let given = Layers(layers.into_iter().collect());
        let has_policy = |policy| items(given.text("cleanup.policy")).any(|item| item == policy);
        let compression = match given.text("compression.type") {
            "uncompressed" => Some(Compression::None),
            codec => codec.parse().ok(),
        };
        let intake = Rules {
            max_batch_bytes: (given.number("max.message.bytes") as usize).min(MAX_BATCH_BYTES),
            max_packed_record_bytes: given.number("max.decompressed.message.bytes") as usize,
            needs_keys: has_policy("compact"),
            append_time: given.text("message.timestamp.type") == "LogAppendTime",
            max_age_ms: given.signed("message.timestamp.before.max.ms"),
            max_lead_ms: given.signed("message.timestamp.after.max.ms"),
            compression,
            levels: Levels {
                gzip: given.limit("compression.gzip.level").map_or(Levels::default().gzip, |level| level as u32),
                lz4: given.signed("compression.lz4.level") as u32,
                zstd: given.signed("compression.zstd.level") as i32,
            },
        };
        let tiering = match given.flag(TIERED) {
            false => Tiering::Off,
            true if given.flag("remote.log.copy.disable") => Tiering::Frozen,
            true => Tiering::On,
        };
        Self {
            local_retention_ms: given.limit("local.retention.ms"),
            local_retention_bytes: given.limit("local.retention.bytes"),
            tiering,
            deletes_remote_on_disable: given.flag("remote.log.delete.on.disable"),
            delete: has_policy("delete"),
            compact: has_policy("compact"),
            retention_ms: given.limit("retention.ms"),
            retention_bytes: given.limit("retention.bytes"),
            segment_bytes: given.number("segment.bytes"),
            segment_ms: given.number("segment.ms"),
            delete_retention_ms: given.number("delete.retention.ms"),
            min_dirty_ratio: given.text("min.cleanable.dirty.ratio").parse().unwrap_or(0.0),
            min_compaction_lag_ms: given.number("min.compaction.lag.ms"),
            max_compaction_lag_ms: given.number("max.compaction.lag.ms"),
            intake,
            validation: Validation {
                keys: given.strategy("confluent.key.schema.validation", "confluent.key.subject.name.strategy"),
                values: given.strategy("confluent.value.schema.validation", "confluent.value.subject.name.strategy"),
                is_strict: given.flag("schema.validation.strict"),
            },
            flush_messages: given.number("flush.messages"),
            flush_ms: given.number("flush.ms"),
            takes_dead_letters: given.flag("errors.deadletterqueue.group.enable"),
            is_protected: given.flag(PROTECTION),
            mirroring: None,
            past: None,
            min_insync_replicas: given.limit("min.insync.replicas").map(|count| count as usize),
            unclean_election: given.flag("unclean.leader.election.enable"),
        }
    }

    /// A stopped copy may be all that is left of its records, and its settings may be out of date. So it keeps everything.
    pub fn under(mut self, mirroring: Option<Arc<Mirroring>>) -> Self {
        if mirroring.as_ref().is_some_and(|mirroring| mirroring.state() == MirrorState::Stopped) {
            self.retention_ms = None;
            self.retention_bytes = None;
            self.compact = false;
        }
        Self { mirroring, ..self }
    }

    /// Its tie to a mirror, unless it is promoted.
    pub fn mirrored(&self) -> Option<&Mirroring> {
        self.mirroring.as_deref().filter(|mirroring| !mirroring.is_promoted())
    }

    /// How many records may be acknowledged before a sync.
    ///
    /// A source is given up on the strength of its copy, and a job on that of its dead letter. So neither opts out.
    pub fn unsynced_limit(&self) -> u64 {
        when_broken!(SyncCopies => return self.flush_messages);
        let stands_in_for_another = self.mirrored().is_some() || self.takes_dead_letters;
        if stands_in_for_another { 1 } else { self.flush_messages }
    }

    pub(crate) fn check_together(&self) -> Result<()> {
        ensure!(
            self.min_compaction_lag_ms <= self.max_compaction_lag_ms,
            InvalidConfig,
            "min.compaction.lag.ms cannot be above max.compaction.lag.ms"
        );
        ensure!(
            self.validation.is_on() || !self.validation.is_strict,
            InvalidConfig,
            "schema.validation.strict needs confluent.value.schema.validation or confluent.key.schema.validation"
        );
        Ok(())
    }
}
