//! The topics that a consumer or a share consumer reads.

use crate::reconcile::Assignment;
use crate::surroundings::Surroundings;
use minikafka_types::api::{GroupHeartbeatRequest, MemberInfo, TopicPartition};
use minikafka_types::internal::{self, PartitionKey, Subscribed};
use minikafka_types::{Result, TopicId, ensure};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscription {
    pub names: Vec<String>,
    pub regex: String,
    /// What those two stood for at the last heartbeat.
    pub topics: Vec<Subscribed>,
}

impl Subscription {
    pub fn to(names: Vec<String>, regex: String, around: &Surroundings) -> Result<Self> {
        Ok(Self { topics: (around.resolve)(&names, &regex)?, names, regex })
    }

    pub fn restored(stored: &internal::Member) -> Self {
        Self { names: stored.topics.clone(), regex: stored.topic_regex.clone(), topics: stored.subscribed.clone() }
    }

    pub fn stored(&self, rest: internal::Member) -> internal::Member {
        let Self { names, regex, topics } = self.clone();
        internal::Member { topics: names, topic_regex: regex, subscribed: topics, ..rest }
    }

    pub fn after(&self, request: &GroupHeartbeatRequest, around: &Surroundings) -> Result<Self> {
        let says_any = request.topics.is_some() || request.topic_regex.is_some();
        ensure!(says_any || request.member_epoch != 0, InvalidRequest, "a member joins with its topics");
        let names = request.topics.as_ref().map_or(&self.names, |topics| &topics.names);
        Self::to(names.clone(), request.topic_regex.as_ref().unwrap_or(&self.regex).clone(), around)
    }

    pub fn named(&self, keys: &[PartitionKey]) -> Vec<TopicPartition> {
        let named = |key: &PartitionKey| {
            let topic = self.topics.iter().find(|topic| topic.topic_id == key.topic_id);
            let topic = topic.map(|topic| topic.name.clone()).unwrap_or_default();
            TopicPartition { topic, partition: key.index, topic_id: key.topic_id.0 }
        };
        keys.iter().map(named).collect()
    }

    /// Those of `partitions` that it covers, going by their names.
    pub fn keys_of(&self, partitions: &[TopicPartition]) -> BTreeSet<PartitionKey> {
        let key = |at: &TopicPartition| {
            let topic = self.topics.iter().find(|topic| topic.name == at.topic)?;
            Some(PartitionKey { topic_id: topic.topic_id, index: at.partition })
        };
        partitions.iter().filter_map(key).collect()
    }

    pub fn info(&self, assignment: &Assignment<PartitionKey>, rest: MemberInfo) -> MemberInfo {
        MemberInfo {
            topics: self.names.clone(),
            topic_regex: Some(self.regex.clone()).filter(|regex| !regex.is_empty()),
            epoch: assignment.epoch,
            partitions: self.named(&assignment.assigned),
            target: self.named(&assignment.target),
            ..rest
        }
    }
}

#[derive(Default)]
pub struct Demand {
    pub partitions: i32,
    /// The places of the topic's subscribers among the members, in order.
    pub wanting: Vec<usize>,
}

pub fn demand<'a>(of_members: impl Iterator<Item = &'a Subscription>) -> BTreeMap<TopicId, Demand> {
    let mut topics = BTreeMap::<_, Demand>::new();
    for (number, subscription) in of_members.enumerate() {
        for topic in &subscription.topics {
            let demand = topics.entry(topic.topic_id).or_default();
            demand.partitions = topic.partitions.max(demand.partitions);
            demand.wanting.push(number);
        }
    }
    topics
}
