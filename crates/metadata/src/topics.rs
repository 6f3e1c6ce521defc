//! Creating, changing and deleting topics.

use crate::topic_config::{self, COPIED_DEFAULTS};
use crate::{Draft, Image, Policy, TopicConfig, placement};
use minikafka_types::api::*;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{Partition, Topic, metadata_record::Change};
use minikafka_types::{AUDIT_TOPIC, is_reserved_topic};
use minikafka_types::{NodeId, OFFSETS_TOPIC, Result, SCHEMAS_TOPIC, TRANSACTIONS_TOPIC, TopicId, ensure, text::list};
use std::collections::BTreeMap;

const MAX_NAME_BYTES: usize = 249;

/// A topic's name becomes part of a path, so it is held to Kafka's rules.
pub fn check_topic_name(name: &str) -> Result<()> {
    let length = name.chars().count();
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&length),
        InvalidTopic,
        "a topic name has 1 to {MAX_NAME_BYTES} characters, not {length}"
    );
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure!(plain, InvalidTopic, "topic name {name:?} may hold only ASCII letters, digits, '.', '_' and '-'");
    ensure!(![".", "..", "__cluster_metadata"].contains(&name), InvalidTopic, "{name:?} cannot be a topic name");
    Ok(())
}

impl Image {
    /// Whether only coordinators write to the topic. Before transactions, any user could take their topic's name.
    pub fn is_internal(&self, topic: &str) -> bool {
        if topic == SCHEMAS_TOPIC {
            return self.topic(topic).is_ok_and(|known| known.holds_registry);
        }
        is_reserved_topic(topic) && !self.topic(topic).is_ok_and(|known| known.predates_transactions)
    }

    /// A broker of an earlier release would check no record against a schema, and protect no topic.
    fn check_topic_settings(&self, given: &BTreeMap<String, String>) -> Result<()> {
        given.iter().try_for_each(|(key, value)| topic_config::check(key, value))?;
        let config = TopicConfig::resolve([given]);
        if config.validation.is_on() {
            self.allows_schemas()?;
        }
        if config.is_protected {
            self.format_level.allows("protected topics", FormatLevel::UPKEEP)?;
        }
        Ok(())
    }

    /// The default number of replicas, as far as there are brokers.
    pub(crate) fn fitting_replicas(&self) -> i32 {
        self.staying_brokers().count().clamp(1, placement::DEFAULT_REPLICAS) as i32
    }

    /// Gives a topic a copy of the default for each of `names` that it has no value for.
    pub(crate) fn inherit(&self, topic: &mut Topic, names: &[&str], policy: &Policy) {
        for name in names.iter().filter(|_| !self.is_internal(&topic.name)) {
            if let Some(value) = self.default_to_copy(name, policy).filter(|_| !topic.configs.contains_key(*name)) {
                topic.configs.insert(name.to_string(), value);
                topic.inherited.push(name.to_string());
            }
        }
    }

    /// Checks replicas that an operator chose.
    pub(crate) fn check_replicas(&self, replicas: &[NodeId]) -> Result<()> {
        ensure!(!replicas.is_empty(), InvalidReplicaAssignment, "a partition needs at least one replica");
        for (index, id) in replicas.iter().enumerate() {
            let known = self.brokers.get(id);
            ensure!(
                known.is_some(),
                InvalidReplicaAssignment,
                "broker {id} is unknown; the brokers are {}",
                list(self.brokers.keys())
            );
            ensure!(
                known.is_some_and(|broker| !broker.draining),
                InvalidReplicaAssignment,
                "broker {id} is being drained"
            );
            ensure!(
                !replicas[..index].contains(id),
                InvalidReplicaAssignment,
                "broker {id} is named twice for one partition"
            );
        }
        Ok(())
    }

    pub(crate) fn check_room_for_topic(&self, policy: &Policy) -> Result<()> {
        let limit = policy.max_topics;
        ensure!(self.topics.size() < limit, PolicyViolation, "the cluster is at its max.topics of {limit}");
        Ok(())
    }

    pub(crate) fn check_room_for_partitions(&self, count: i64, policy: &Policy) -> Result<()> {
        let room = policy.max_partitions.saturating_sub(self.tally.partitions);
        ensure!(
            count as usize <= room,
            InvalidPartitions,
            "{count} partitions are too many: max.partitions leaves room for {room}"
        );
        Ok(())
    }

    /// The replicas of `count` new partitions: as given, or spread evenly.
    pub(crate) fn lay_out(
        &self,
        name: &str,
        count: i64,
        factor: i32,
        given: &[Replicas],
        policy: &Policy,
    ) -> Result<Vec<Vec<NodeId>>> {
        ensure!(
            factor >= 1 || !given.is_empty(),
            InvalidReplicationFactor,
            "a topic needs at least 1 replica, not {factor}"
        );
        ensure!(count >= 1, InvalidPartitions, "a topic needs at least 1 partition, not {count}");
        self.check_room_for_partitions(count, policy)?;
        if !given.is_empty() {
            let even =
                given.len() as i64 == count && given.iter().all(|replicas| replicas.brokers.len() == factor as usize);
            ensure!(
                even,
                InvalidReplicaAssignment,
                "the assignment must name {factor} brokers for each of {count} partitions"
            );
            return given
                .iter()
                .map(|given| NodeId::all(&given.brokers))
                .map(|replicas| self.check_replicas(&replicas).map(|()| replicas))
                .collect();
        }
        let usable: Vec<NodeId> = self.staying_brokers().map(|broker| broker.id).collect();
        ensure!(
            factor as usize <= usable.len(),
            InvalidReplicationFactor,
            "topic {name:?} needs {factor} replicas, but the cluster has {} brokers ({})",
            usable.len(),
            list(&usable)
        );
        Ok(placement::spread(self, count as usize, factor as usize))
    }
}

impl Draft {
    /// Each is made, or refused, as if it had come alone.
    pub fn create_topics(
        &mut self,
        requests: &[CreateTopicRequest],
        policy: &Policy,
        mut fresh_id: impl FnMut() -> TopicId,
    ) -> Vec<Result<CreateTopicResponse>> {
        let create = |request: &CreateTopicRequest| {
            self.attempt(request.validate_only, |draft| draft.create_topic(request, policy, fresh_id()))
        };
        requests.iter().map(create).collect()
    }

    /// `fresh_id` must be random: it tells this topic from earlier ones of the same name.
    pub fn create_topic(
        &mut self,
        request: &CreateTopicRequest,
        policy: &Policy,
        fresh_id: TopicId,
    ) -> Result<CreateTopicResponse> {
        let CreateTopicRequest { name, assignment, retry_token, .. } = request;
        check_topic_name(name)?;
        if let Ok(topic) = self.image.topic(name) {
            ensure!(
                *retry_token != 0 && topic.retry_token == *retry_token,
                TopicAlreadyExists,
                "topic {name:?} already exists"
            );
            let replication_factor = topic.partitions[0].replicas.len() as i32;
            return Ok(CreateTopicResponse {
                id: topic.id.0,
                partitions: topic.partitions.len() as i32,
                replication_factor,
            });
        }
        self.image.check_room_for_topic(policy)?;
        self.image.check_topic_settings(&request.configs)?;
        let fitting = self.image.fitting_replicas();
        let default_factor = match name.as_str() {
            AUDIT_TOPIC => fitting,
            OFFSETS_TOPIC => fitting.max(policy.offsets_replicas),
            TRANSACTIONS_TOPIC => fitting.max(policy.transactions_replicas),
            _ => policy.default_replication_factor.unwrap_or(fitting),
        };
        let given = assignment.first().map(|first| (assignment.len() as i32, first.brokers.len() as i32));
        let (partitions, replication_factor) = given.unwrap_or((policy.default_partitions, default_factor));
        let partitions = request.partitions.unwrap_or(partitions);
        let replication_factor = request.replication_factor.unwrap_or(replication_factor);
        let layout = self.image.lay_out(name, partitions.into(), replication_factor, assignment, policy)?;
        if !minikafka_types::stays_on_disk(name) {
            policy.rules.check_name(name)?;
            policy.rules.check_partitions(partitions)?;
            policy.rules.check_replicas(replication_factor as usize)?;
        }

        let default_replicas =
            request.replication_factor.or(policy.default_replication_factor).is_none() && given.is_none();
        let mut topic = Topic {
            id: fresh_id,
            name: name.clone(),
            configs: request.configs.clone(),
            inherited: Vec::new(),
            retry_token: *retry_token,
            default_replicas,
            ..Topic::default()
        };
        TopicConfig::resolve([&topic.configs]).check_together()?;
        self.image.check_tiering(name, &request.configs)?;
        self.image.inherit(&mut topic, &COPIED_DEFAULTS, policy);
        self.put(Change::Topic(topic));
        self.put_partitions(fresh_id, layout, |_| Partition { pinned: !assignment.is_empty(), ..Default::default() })?;
        self.add_event("topic_created", name, || {
            format!("topic {name} was created with {partitions} partitions of {replication_factor} replicas")
        });
        Ok(CreateTopicResponse { id: fresh_id.0, partitions, replication_factor })
    }

    /// `rest` gives, for each index, all that does not follow from the layout.
    pub(crate) fn put_partitions(
        &mut self,
        topic_id: TopicId,
        layout: Vec<Vec<NodeId>>,
        rest: impl Fn(i32) -> Partition,
    ) -> Result<()> {
        for replicas in layout {
            let topic = &self.image.topics[&topic_id];
            let isr: Vec<NodeId> = replicas.iter().copied().filter(|id| self.image.is_live(*id)).collect();
            let needed = topic.min_isr_of(replicas.len());
            ensure!(
                isr.len() >= needed,
                InvalidReplicationFactor,
                "topic {:?} needs {needed} live replicas to be writable, but of brokers {} only these are live: {}",
                topic.name,
                list(&replicas),
                list(&isr)
            );
            let index = topic.partitions.len() as i32;
            let leader = Some(isr[0]);
            let controller_epoch = self.image.controller.epoch;
            let partition = Partition { topic_id, index, replicas, isr, leader, controller_epoch, ..rest(index) };
            self.put(Change::Partition(partition));
        }
        Ok(())
    }

    pub fn add_partitions(&mut self, request: &AddPartitionsRequest, policy: &Policy) -> Result<()> {
        self.image.topic(&request.name)?.check_is_own()?;
        policy.rules.check_partitions(request.total)?;
        self.grow_topic(request, policy)
    }

    pub(crate) fn grow_topic(&mut self, request: &AddPartitionsRequest, policy: &Policy) -> Result<()> {
        let name = &request.name;
        let total = request.total;
        let topic = self.image.topic(name)?;
        ensure!(
            !self.image.is_internal(name),
            InvalidTopic,
            "the cluster finds its own records by the partition count of {name}, so that cannot change"
        );
        let id = topic.id;
        let present = topic.partitions.len() as i64;
        ensure!(
            i64::from(total) > present,
            InvalidPartitions,
            "topic {name:?} has {present} partitions; the total can only grow"
        );
        let factor = topic.replication_factor();
        let layout = self.image.lay_out(name, i64::from(total) - present, factor, &request.assignment, policy)?;
        self.put_partitions(id, layout, |_| Partition {
            pinned: !request.assignment.is_empty(),
            ..Default::default()
        })?;
        self.add_event("topic_changed", name, || format!("topic {name} grew from {present} to {total} partitions"));
        Ok(())
    }

    pub(crate) fn put_topic(&mut self, topic: Topic) {
        let id = topic.id;
        self.put(Change::Topic(topic));
        let keys: Vec<_> = self.image.topics[&id].partitions.iter().map(|partition| partition.key()).collect();
        for key in keys {
            self.revise(key, "the topic's settings changed", |_| ());
        }
    }

    /// Renews each topic's copy of a default that has changed.
    pub(crate) fn copy_default_to_all_topics(&mut self, name: &str, policy: &Policy) {
        for old in self.image.topics.values().map(|topic| topic.record()).collect::<Vec<_>>() {
            let mut topic = old.clone();
            if topic.inherited.extract_if(.., |inherited| inherited == name).count() > 0 {
                topic.configs.remove(name);
            }
            self.image.inherit(&mut topic, &[name], policy);
            if topic != old {
                self.put_topic(topic);
            }
        }
    }

    pub fn alter_topic(&mut self, request: &AlterTopicRequest, policy: &Policy) -> Result<()> {
        let old = self.image.topic(&request.name)?.clone();
        old.check_is_own()?;
        let mut topic = old.record();
        self.image.check_topic_settings(&request.set)?;
        old.check_registry_keeps_its_records(request)?;
        let name = &request.name;
        let only_throttles =
            !request.replace && request.set.keys().chain(&request.unset).all(|key| key.contains(".throttled."));
        ensure!(
            name != AUDIT_TOPIC || only_throttles,
            PolicyViolation,
            "only audit.retention.ms, on the nodes, changes the audit trail"
        );
        let touches_policy =
            request.replace || request.set.keys().chain(&request.unset).any(|key| key == "cleanup.policy");
        ensure!(
            !self.image.is_internal(name) || !touches_policy,
            InvalidConfig,
            "{name} must stay compacted, or coordinators would lose their state"
        );
        let opts_out = TopicConfig::resolve([&request.set]).flush_messages > 1;
        ensure!(
            !self.image.is_internal(name) || !opts_out,
            InvalidConfig,
            "{name} must keep flush.messages=1, or a power cut could tear transactions"
        );
        // A tool that knows only Kafka's settings must not lift the protection by leaving it out.
        let is_replaced = |key: &String| request.replace && key != topic_config::PROTECTION;
        let goes = |key: &String| (is_replaced(key) || request.unset.contains(key)) && !old.inherited.contains(key);
        topic.configs.retain(|key, _| !goes(key));
        topic.configs.extend(request.set.clone());
        topic.inherited.retain(|key| !request.set.contains_key(key));
        TopicConfig::resolve([&topic.configs]).check_together()?;
        self.image.check_tiering(name, &request.set)?;
        self.follow_tiering(&old, &topic)?;
        let dropped: Vec<&str> = COPIED_DEFAULTS.into_iter().filter(|key| old.configs.contains_key(*key)).collect();
        self.image.inherit(&mut topic, &dropped, policy);
        let changes = request.set.iter().map(|(key, value)| format!("{key}={value}"));
        let changes = changes.chain(request.unset.iter().map(|key| format!("{key} unset")));
        self.add_event("topic_changed", name, || format!("topic {name}: {}", list(changes)));
        self.put_topic(topic);
        Ok(())
    }

    /// Nothing of it can be restored.
    pub(crate) fn remove_topic(&mut self, name: &str, policy: &Policy) -> Result<()> {
        ensure!(policy.deletes_topics, TopicDeletionDisabled, "topics are kept, since delete.topic.enable is false");
        let id = self.image.topic(name)?.id;
        ensure!(
            !self.image.is_internal(name),
            InvalidTopic,
            "{name} holds the cluster's own state and cannot be deleted"
        );
        self.image.topic(name)?.check_is_unprotected()?;
        self.put(Change::RemoveTopic(id));
        self.add_event("topic_deleted", name, || format!("topic {name} was deleted"));
        Ok(())
    }
}
