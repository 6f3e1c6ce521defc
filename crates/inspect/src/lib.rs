//! What the commands, the console and the metrics all find out about a cluster, and the words that they use for it.
//!
//! Everything here goes through public calls, so it shows only what its caller may see.

pub mod dev;
mod figure;
pub mod lag;
pub mod moves;
pub mod places;
pub mod record_json;
pub mod reset;
pub mod retention;
mod time;
pub mod tree;
pub mod words;

pub use figure::Figure;

use futures::future::join_all;
use minikafka_runtime::within;
use minikafka_types::api::{PartitionInfo, TopicPartition};
use minikafka_types::rpc::{Call, Calls};
use minikafka_types::{Millis, Result, error};
use std::collections::BTreeMap;

/// A partition, by the name of its topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub topic: String,
    pub partition: i32,
}

impl Place {
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl From<&TopicPartition> for Place {
    fn from(at: &TopicPartition) -> Self {
        Self::new(&at.topic, at.partition)
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.topic, self.partition)
    }
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Offline,
    UnderReplicated,
    Moving,
    Whole,
}

impl Health {
    pub fn of(partition: &PartitionInfo) -> Self {
        let is_missed = |id| !partition.isr.contains(id) && !partition.adding.contains(id);
        if partition.leader.is_none() {
            Self::Offline
        } else if partition.replicas.iter().any(is_missed) {
            Self::UnderReplicated
        } else if partition.adding.is_empty() && partition.removing.is_empty() {
            Self::Whole
        } else {
            Self::Moving
        }
    }
}

pub async fn ask<C: Call>(calls: &impl Calls, request: C, patience_ms: Millis) -> Result<C::Response> {
    let answer = within(patience_ms, calls.call(request)).await;
    answer.ok_or_else(|| error!(TimedOut, "no answer came within {patience_ms} ms"))?
}

/// By broker. One that refuses, or takes too long, is left out.
pub async fn ask_each<C: Call>(
    calls: &impl Calls,
    brokers: &[i32],
    request: impl Fn(i32) -> C,
    patience_ms: Millis,
) -> BTreeMap<i32, C::Response> {
    let asked = Vec::from_iter(brokers.iter().map(|broker| ask(calls, request(*broker), patience_ms)));
    let answers = join_all(asked).await;
    brokers.iter().zip(answers).filter_map(|(broker, answer)| Some((*broker, answer.ok()?))).collect()
}
