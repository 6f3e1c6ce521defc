//! Mirrors.

use minikafka_types::api::{MirrorFinding, MirrorInfo, MirroredPartition, MirroredTopic};
use serde::Serialize;
use std::collections::BTreeMap;

fn seconds(millis: Option<u64>) -> Option<f64> {
    millis.map(|millis| millis as f64 / 1000.0)
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// `mirror create` and `mirror status`. `mirror list` has a list of these. A lag is null where it is not known.
#[derive(Serialize)]
pub struct Mirror<'a> {
    pub name: &'a str,
    pub from: &'a [String],
    pub source_cluster_id: &'a str,
    pub security_protocol: &'a str,
    pub user: &'a str,
    pub topic_regex: &'a str,
    /// 0 without a throttle.
    pub bytes_per_second: u64,
    pub acls: bool,
    pub configs: &'a BTreeMap<String, String>,
    pub promoted: bool,
    pub lag_records: Option<i64>,
    pub lag_seconds: Option<f64>,
    pub groups: u32,
    pub groups_followed_at: Option<i64>,
    /// The topic for whose copy the offsets wait.
    pub groups_wait_for: Option<&'a str>,
    pub exclude_regex: &'a str,
    pub prefix: &'a str,
    /// Written at the source after the promotion.
    pub late_records: i64,
    pub late_topics: &'a [String],
    pub findings: Vec<Finding<'a>>,
    pub problems: &'a [String],
    pub topics: Vec<Topic<'a>>,
}

impl<'a> From<&'a MirrorInfo> for Mirror<'a> {
    fn from(mirror: &'a MirrorInfo) -> Self {
        Self {
            name: &mirror.name,
            from: &mirror.brokers,
            source_cluster_id: &mirror.source_cluster_id,
            security_protocol: &mirror.security_protocol,
            user: &mirror.user,
            topic_regex: &mirror.topic_regex,
            bytes_per_second: mirror.bytes_per_second,
            acls: mirror.acls,
            configs: &mirror.configs,
            promoted: mirror.promoted,
            lag_records: mirror.lag_records(),
            lag_seconds: seconds(mirror.lag_ms()),
            groups: mirror.groups,
            groups_followed_at: mirror.groups_followed_at,
            groups_wait_for: unless_empty(&mirror.groups_wait_for),
            exclude_regex: &mirror.exclude_regex,
            prefix: &mirror.prefix,
            late_records: mirror.late_records(),
            late_topics: &mirror.late_topics,
            findings: mirror.findings.iter().map(Into::into).collect(),
            problems: &mirror.problems,
            topics: mirror.topics.iter().map(Into::into).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Topic<'a> {
    pub name: &'a str,
    pub state: &'a str,
    pub reason: &'a str,
    pub late_records: i64,
    pub lag_records: Option<i64>,
    pub lag_seconds: Option<f64>,
    pub partitions: Vec<Partition<'a>>,
}

impl<'a> From<&'a MirroredTopic> for Topic<'a> {
    fn from(topic: &'a MirroredTopic) -> Self {
        Self {
            name: &topic.name,
            state: topic.state().name(),
            reason: &topic.reason,
            late_records: topic.late_records,
            lag_records: topic.lag_records(),
            lag_seconds: seconds(topic.lag_ms()),
            partitions: topic.partitions.iter().map(Into::into).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Partition<'a> {
    pub partition: i32,
    pub start_offset: i64,
    pub end_offset: i64,
    pub source_end_offset: Option<i64>,
    pub lag_records: Option<i64>,
    pub lag_seconds: Option<f64>,
    pub trouble: &'a str,
}

impl<'a> From<&'a MirroredPartition> for Partition<'a> {
    fn from(copy: &'a MirroredPartition) -> Self {
        Self {
            partition: copy.partition,
            start_offset: copy.start_offset,
            end_offset: copy.end_offset,
            source_end_offset: copy.source_end_offset,
            lag_records: copy.lag_records(),
            lag_seconds: seconds(copy.lag_ms),
            trouble: &copy.trouble,
        }
    }
}

/// `mirror check`: a list of these.
#[derive(Serialize)]
pub struct Finding<'a> {
    pub fate: &'a str,
    pub text: &'a str,
    /// A setting for the nodes here.
    pub line: Option<&'a str>,
}

impl<'a> From<&'a MirrorFinding> for Finding<'a> {
    fn from(finding: &'a MirrorFinding) -> Self {
        Self { fate: finding.fate().name(), text: &finding.text, line: unless_empty(&finding.line) }
    }
}

/// `mirror verify`: a list of these.
#[derive(Default, Serialize)]
pub struct Verdict {
    pub topic: String,
    pub same: u64,
    pub differing: u64,
    /// Offsets of the source that lie before the copy's start or after its end.
    pub not_copied: i64,
    pub remark: Option<String>,
}

/// `mirror promote`.
#[derive(Serialize)]
pub struct Promoted<'a> {
    pub name: &'a str,
    /// Topics.
    pub promoted: &'a [String],
    pub warnings: &'a [String],
}
