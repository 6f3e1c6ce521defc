//! The settings of a topic.

use minikafka_types::{Result, error, text};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicConfig {
    pub delete: bool,
    pub compact: bool,
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u64,
    pub segment_ms: u64,
    pub delete_retention_ms: u64,
    pub min_dirty_ratio: f64,
    pub append_time: bool,
    pub max_message_bytes: usize,
    pub flush_messages: u64,
    pub flush_ms: u64,
    pub(crate) min_insync_replicas: Option<usize>,
    pub(crate) unclean_election: bool,
}

pub struct Setting {
    pub name: &'static str,
    /// The node setting that changes the default.
    pub node_name: &'static str,
    /// Empty where the default depends on the topic.
    pub default: &'static str,
    pub expected: &'static str,
    apply: fn(&mut TopicConfig, &str) -> Option<()>,
}

fn within(value: &str, least: u64, most: u64) -> Option<u64> {
    value.parse().ok().filter(|number| (least..=most).contains(number))
}

fn at_least(value: &str, least: u64) -> Option<u64> {
    within(value, least, i64::MAX as u64)
}

fn limit(value: &str) -> Option<Option<u64>> {
    if value == "-1" { Some(None) } else { at_least(value, 0).map(Some) }
}

fn policy(config: &mut TopicConfig, value: &str) -> Option<()> {
    let has = |wanted| value.split(',').any(|word| word.trim() == wanted);
    config.delete = has("delete");
    config.compact = has("compact");
    value.split(',').all(|word| ["delete", "compact"].contains(&word.trim())).then_some(())
}

macro_rules! settings {
    ($($name:literal $node_name:literal $default:literal $expected:literal $apply:expr;)*) => {
        pub const SETTINGS: &[Setting] =
            &[$(Setting { name: $name, node_name: $node_name, default: $default, expected: $expected, apply: $apply }),*];
    };
}

settings! {
    "cleanup.policy" "log.cleanup.policy" "delete" "delete, compact or compact,delete" policy;
    "delete.retention.ms" "log.cleaner.delete.retention.ms" "86400000" "milliseconds"
        |config, value| at_least(value, 0).map(|ms| config.delete_retention_ms = ms);
    "flush.messages" "log.flush.interval.messages" "9223372036854775807" "a count of at least 1"
        |config, value| at_least(value, 1).map(|count| config.flush_messages = count);
    "flush.ms" "log.flush.interval.ms" "10000" "milliseconds"
        |config, value| at_least(value, 0).map(|ms| config.flush_ms = ms);
    "max.message.bytes" "message.max.bytes" "1048588" "64 to 67108864 bytes"
        |config, value| within(value, 64, 64 << 20).map(|bytes| config.max_message_bytes = bytes as usize);
    "message.timestamp.type" "log.message.timestamp.type" "CreateTime" "CreateTime or LogAppendTime"
        |config, value| ["CreateTime", "LogAppendTime"].contains(&value).then(|| config.append_time = value != "CreateTime");
    "min.cleanable.dirty.ratio" "log.cleaner.min.cleanable.ratio" "0.5" "a number from 0 to 1"
        |config, value| value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).map(|ratio| config.min_dirty_ratio = ratio);
    "min.insync.replicas" "min.insync.replicas" "" "a count of at least 1"
        |config, value| at_least(value, 1).map(|count| config.min_insync_replicas = Some(count as usize));
    "retention.bytes" "log.retention.bytes" "-1" "bytes, or -1 for no limit"
        |config, value| limit(value).map(|bytes| config.retention_bytes = bytes);
    "retention.ms" "log.retention.ms" "604800000" "milliseconds, or -1 for no limit"
        |config, value| limit(value).map(|ms| config.retention_ms = ms);
    "segment.bytes" "log.segment.bytes" "1073741824" "1024 to 2147483647 bytes"
        |config, value| within(value, 1024, i32::MAX as u64).map(|bytes| config.segment_bytes = bytes);
    "segment.ms" "log.roll.ms" "604800000" "at least 1 millisecond"
        |config, value| at_least(value, 1).map(|ms| config.segment_ms = ms);
    "unclean.leader.election.enable" "unclean.leader.election.enable" "false" "true or false"
        |config, value| value.to_lowercase().parse().ok().map(|enabled| config.unclean_election = enabled);
}

pub fn find(name: &str) -> Result<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| {
        error!(
            InvalidConfig,
            "{name:?} is not a topic setting; there are {}",
            text::list(SETTINGS.iter().map(|s| s.name))
        )
    })
}

pub fn check(name: &str, value: &str) -> Result<()> {
    let setting = find(name)?;
    let applied = (setting.apply)(&mut TopicConfig::default(), value.trim()).filter(|()| value.len() < 100);
    applied.ok_or_else(|| error!(InvalidConfig, "{name} must be {}, not {value:?}", setting.expected))
}

impl TopicConfig {
    /// The defaults under `layers` of checked values; a later layer wins.
    pub fn resolve<'a>(layers: impl IntoIterator<Item = &'a BTreeMap<String, String>> + Copy) -> Self {
        let mut config = Self::default();
        for setting in SETTINGS {
            let given = layers.into_iter().filter_map(|layer| layer.get(setting.name)).last();
            (setting.apply)(&mut config, given.map_or(setting.default, |value| value.trim()));
        }
        config
    }
}
