//! How much brokers and topics hold.

use crate::{Figure, ask_each};
use minikafka_types::Millis;
use minikafka_types::api::{DescribeReplicasRequest, TopicInfo};
use minikafka_types::rpc::Calls;
use std::collections::{BTreeMap, BTreeSet};

/// A broker that hangs must not hold up the report that says so.
const BROKER_MS: Millis = 700;
const TOPICS_MS: Millis = 3000;

#[derive(Clone, Copy, Default)]
pub struct DiskUse {
    /// In its replicas.
    pub stored: Figure<u64>,
    pub free: Figure<u64>,
}

/// By broker. One that does not answer is left out.
pub async fn of_brokers(calls: &impl Calls, brokers: &[i32]) -> BTreeMap<i32, DiskUse> {
    let request = |broker| DescribeReplicasRequest { broker, totals_only: true, ..Default::default() };
    let answers = ask_each(calls, brokers, request, BROKER_MS).await;
    let each = answers.into_iter().map(|(broker, answer)| {
        let free = Some(answer.disk_free_bytes).filter(|_| answer.disk_total_bytes > 0);
        (broker, DiskUse { stored: answer.stored_bytes.into(), free: free.into() })
    });
    each.collect()
}

/// In the order of `topics`: the bytes of one copy, as the leaders have it.
pub async fn of_topics(calls: &impl Calls, topics: &[TopicInfo]) -> Vec<Figure<u64>> {
    let leaders = BTreeSet::from_iter(topics.iter().flat_map(|topic| &topic.partitions).filter_map(|at| at.leader));
    let request = |broker| DescribeReplicasRequest { broker, leaders_only: true, ..Default::default() };
    let answers = ask_each(calls, &Vec::from_iter(leaders), request, TOPICS_MS).await;
    let mut logs = BTreeMap::<String, BTreeMap<i32, u64>>::new();
    for log in answers.into_values().flat_map(|answer| answer.replicas) {
        logs.entry(log.topic).or_default().insert(log.partition, log.bytes);
    }
    let size = |topic: &TopicInfo| {
        let known = logs.remove(&topic.name).unwrap_or_default();
        Figure::part_unless(known.len() == topic.partitions.len(), known.values().sum())
    };
    topics.iter().map(size).collect()
}
