//! Topics, partitions and moves.

use minikafka_inspect::partitions::moves::MeasuredMove;
use minikafka_types::api::{self, TopicPartition};
use serde::Serialize;
use std::collections::BTreeMap;

/// `topic create`.
#[derive(Serialize)]
pub struct Created<'a> {
    pub name: &'a str,
    pub partitions: usize,
    pub replication_factor: usize,
    /// False if it was there already.
    pub created: bool,
}

/// `topic list`: a list of these.
#[derive(Serialize)]
pub struct Listed {
    pub name: String,
    pub partitions: usize,
    pub replication_factor: usize,
    /// Of one copy. Null unless all its leaders have answered.
    pub bytes: Option<u64>,
}

/// `topic describe`.
#[derive(Serialize)]
pub struct Topic<'a> {
    pub name: &'a str,
    /// What the topic itself sets.
    pub configs: &'a BTreeMap<String, String>,
    /// All that is in force.
    pub settings: BTreeMap<&'a str, Setting<'a>>,
    pub partitions: Vec<Partition<'a>>,
}

#[derive(Serialize)]
pub struct Setting<'a> {
    pub value: &'a str,
    pub source: &'a str,
}

#[derive(Serialize)]
pub struct Partition<'a> {
    pub partition: i32,
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: &'a [i32],
    pub isr: &'a [i32],
    /// This and the rest are null unless its leader has answered.
    pub start_offset: Option<i64>,
    /// Earlier records are read from the bucket.
    pub local_start_offset: Option<i64>,
    pub high_watermark: Option<i64>,
    /// On the leader's disk.
    pub bytes: Option<u64>,
    /// In the bucket's segments.
    pub remote_bytes: Option<u64>,
    /// About how much is to be uploaded, and is in no segment yet.
    pub backlog_bytes: Option<u64>,
}

/// `topic add-partitions`.
#[derive(Serialize)]
pub struct Grown<'a> {
    pub name: &'a str,
    pub partitions: i32,
}

/// `topic restore`.
#[derive(Serialize)]
pub struct Restored<'a> {
    pub name: &'a str,
    pub partitions: i32,
    /// Its last records could not be uploaded when it was deleted. Null if that is not known.
    pub lacks_last_records: Option<bool>,
}

/// `topic trim`.
#[derive(Serialize)]
pub struct Trimmed<'a> {
    pub name: &'a str,
    pub partition: i32,
    pub start_offset: i64,
}

/// `partition cancel-move`, and wherever a partition is named.
#[derive(Serialize)]
pub struct Place<'a> {
    pub topic: &'a str,
    pub partition: i32,
}

impl<'a> From<&'a TopicPartition> for Place<'a> {
    fn from(at: &'a TopicPartition) -> Self {
        Self { topic: &at.topic, partition: at.partition }
    }
}

/// `partition move`.
#[derive(Serialize)]
pub struct Reassigned<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub to: &'a [i32],
}

/// `partition list-moves`: a list of these.
#[derive(Serialize)]
pub struct Move<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub from: &'a [i32],
    pub to: &'a [i32],
    pub bytes: Option<u64>,
    pub copied_bytes: Option<u64>,
    pub hindrance: Option<&'a str>,
}

impl<'a> From<&'a MeasuredMove> for Move<'a> {
    fn from(measured: &'a MeasuredMove) -> Self {
        Self {
            topic: &measured.step.topic,
            partition: measured.step.partition,
            from: &measured.step.from,
            to: &measured.step.to,
            bytes: measured.total.known(),
            copied_bytes: measured.copied.known(),
            hindrance: measured.hindrance.as_deref(),
        }
    }
}

/// `cluster rebalance`.
#[derive(Serialize)]
pub struct Plan<'a> {
    pub moves: Vec<Move<'a>>,
    pub bytes: Option<u64>,
}

/// `partition elect`: a list of these.
#[derive(Serialize)]
pub struct Elected<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub leader: i32,
    /// Records from this offset on may be lost.
    pub lost_from: Option<i64>,
}

impl<'a> From<&'a api::Elected> for Elected<'a> {
    fn from(elected: &'a api::Elected) -> Self {
        Self {
            topic: &elected.topic,
            partition: elected.partition,
            leader: elected.leader,
            lost_from: elected.lost_from,
        }
    }
}
