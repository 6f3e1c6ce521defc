//! The group coordinator: members and offsets of the groups whose partitions this broker leads.

mod calls;
mod classic;
mod describing;
mod events;
mod machine;
mod streams;

use crate::access::Authorizer;
use crate::broker::Broker;
use crate::caller::Caller;
use crate::context::Context;
use crate::coordinator::Locator;
use crate::coordinator::{Coordinators, Reading, Shard, partition_of};
use crate::forwarding::Forwarder;
use crate::topics::Topics;
use events::GroupEvents;
use machine::GroupNews;
use minikafka_groups::Now;
use minikafka_groups::{Coordinator, Surroundings, Timing};
use minikafka_metadata::group_config::*;
use minikafka_metadata::{Image, TopicImage};
use minikafka_runtime::random;
use minikafka_runtime::{Task, spawn};
use minikafka_types::api::*;
use minikafka_types::internal::{Partition, PartitionKey, Subscribed};
use minikafka_types::{NodeId, Result, TopicId, error};
use std::collections::BTreeSet;
use std::sync::Arc;

pub fn fresh_member_id(client_id: &str) -> String {
    format!("{}-{:016x}{:016x}", &client_id[..client_id.floor_char_boundary(200)], random(), random())
}

/// Absent for an empty pattern.
pub fn whole_name_pattern(pattern: &str) -> Result<Option<regex_lite::Regex>> {
    let compile = || regex_lite::RegexBuilder::new(&format!("^(?:{pattern})$")).size_limit(1 << 16).build();
    (!pattern.is_empty())
        .then(compile)
        .transpose()
        .map_err(|cause| error!(InvalidRegularExpression, "bad pattern: {cause}"))
}

pub(crate) fn outcomes(results: Vec<Result<()>>) -> OffsetOutcomes {
    OffsetOutcomes {
        outcomes: results.into_iter().map(|result| OffsetOutcome { error: result.err().map(Into::into) }).collect(),
    }
}

fn subscribed(topic: &TopicImage) -> Subscribed {
    Subscribed { topic_id: topic.id, name: topic.name.clone(), partitions: topic.partitions.len() as i32 }
}

pub(crate) fn topic_of(image: &Image, key: PartitionKey) -> Result<Subscribed> {
    let unknown = || error!(UnknownTopicId, "the coordinator does not know the topic");
    image.partition(key).map(|(topic, _)| subscribed(topic)).ok_or_else(unknown)
}

pub struct Groups {
    context: Arc<Context>,
    authorizer: Authorizer,
    forwarder: Forwarder,
    locator: Locator,
    /// For the internal topics of streams groups.
    topics: Topics,
    /// Absent on a node that is only a controller.
    coordinators: Option<Arc<Coordinators<Coordinator>>>,
    events: Arc<GroupEvents>,
}

impl Groups {
    pub(crate) fn new(locator: Locator, topics: Topics, broker: Option<Arc<Broker>>) -> Self {
        let Topics { context, authorizer, forwarder, .. } = topics.clone();
        let events = Arc::<GroupEvents>::default();
        let waiting = events.clone();
        let metrics = context.metrics.clone();
        let tell = move |_, news| match news {
            GroupNews::Event(event) => waiting.add(event),
            GroupNews::RecordsGivenUp(records) => drop(metrics.share_records_given_up.inc_by(records)),
        };
        let coordinators = broker.map(|broker| Coordinators::new(context.clone(), broker, Arc::new(tell)));
        Self { context, authorizer, forwarder, locator, topics, coordinators, events }
    }

    pub(crate) fn spawn_tasks(&self, broker: &Arc<Broker>) -> Vec<Task> {
        let ticks = self.coordinators.clone().map(|coordinators| spawn(coordinators.run()));
        ticks.into_iter().chain([spawn(self.events.clone().deliver(broker.clone()))]).collect()
    }

    pub(crate) fn coordinators(&self) -> Result<&Arc<Coordinators<Coordinator>>> {
        let id = self.context.config.id;
        self.coordinators.as_ref().ok_or_else(|| error!(NotCoordinator, "node {id} is not a broker"))
    }

    /// The machine that holds `group`, which must be on this broker.
    pub(crate) async fn shard(&self, group: &str) -> Result<Arc<Shard<Coordinator>>> {
        self.coordinators()?.shard(partition_of::<Coordinator>(group)).await
    }

    /// Finds the partitions with whose topics the caller may do `operation`.
    pub(crate) fn lookup(&self, caller: &Caller, operation: Operation) -> impl Fn(&str, i32) -> Result<Arc<Partition>> {
        move |topic, partition| self.authorizer.partition_for(caller, operation, topic, partition)
    }

    /// Members whose sessions are over go first, so that the outcome does not depend on the next tick.
    pub(crate) async fn change<T>(
        &self,
        group: &str,
        change: impl FnOnce(&mut Coordinator, Now) -> Result<T>,
    ) -> Result<T> {
        let shard = self.shard(group).await?;
        let changed = shard.run(|groups, now| {
            groups.evict_overdue(group, now);
            change(groups, now)
        });
        changed.await
    }

    /// Shows `beat` the group's machine, and what a member of this kind must know of the cluster.
    pub(crate) async fn take_heartbeat<T>(
        &self,
        caller: &Caller,
        group: &str,
        kind: GroupKind,
        beat: impl FnOnce(&mut Coordinator, &Surroundings, Now) -> Result<T>,
    ) -> Result<T> {
        let shard = self.shard(group).await?;
        shard.run(|groups, now| self.around(caller, group, kind, |around| beat(groups, around, now))).await
    }

    pub async fn find_coordinator(&self, caller: &Caller, group: &str) -> Result<NodeId> {
        self.authorizer.require(caller, Operation::Describe, Resource::Group, group)?;
        minikafka_groups::check_name(group)?;
        self.locator.coordinator_of::<Coordinator>(group).await
    }

    fn subscription(&self, caller: &Caller, image: &Image, names: &[String], pattern: &str) -> Result<Vec<Subscribed>> {
        names
            .iter()
            .try_for_each(|name| self.authorizer.require(caller, Operation::Describe, Resource::Topic, name))?;
        let regex = whole_name_pattern(pattern)?;
        let matches = |topic: &&Arc<TopicImage>| {
            // As on Kafka, its clients' patterns match internal topics too.
            (caller.routes_itself || !image.is_internal(&topic.name))
                && regex.as_ref().is_some_and(|regex| regex.is_match(&topic.name))
        };
        let matching = image
            .topics
            .values()
            .take_while(|_| regex.is_some())
            .filter(matches)
            .filter(|topic| self.authorizer.sees(caller, &topic.name));
        let ids: BTreeSet<TopicId> =
            names.iter().filter_map(|name| image.topic(name).ok()).chain(matching).map(|topic| topic.id).collect();
        Ok(ids.iter().map(|id| subscribed(&image.topics[id])).collect())
    }

    /// Shows `call` what a member of a group of this kind must know of the cluster.
    pub(crate) fn around<T>(
        &self,
        caller: &Caller,
        group: &str,
        kind: GroupKind,
        call: impl FnOnce(&Surroundings) -> T,
    ) -> T {
        let image = self.context.image();
        let config = self.context.config.of_group(&image, group);
        let (heartbeat, session) = match kind {
            GroupKind::Consumer => (CONSUMER_HEARTBEAT, CONSUMER_SESSION),
            GroupKind::Share => (SHARE_HEARTBEAT, SHARE_SESSION),
            GroupKind::Streams => (STREAMS_HEARTBEAT, STREAMS_SESSION),
        };
        call(&Surroundings {
            host: &caller.host,
            resolve: &|names, pattern| self.subscription(caller, &image, names, pattern),
            timing: Timing { heartbeat_ms: config.number(&heartbeat), session_ms: config.number(&session) },
        })
    }

    /// For the calls that only Kafka's clients make, which are never passed on.
    pub(crate) async fn shard_for_member(&self, caller: &Caller, group: &str) -> Result<Arc<Shard<Coordinator>>> {
        self.authorizer.require(caller, Operation::Read, Resource::Group, group)?;
        self.shard(group).await
    }

    /// Refuses a member of a group in which the server assigns, unless it is in `epoch`.
    pub async fn check_member(&self, caller: &Caller, group: &str, member: &str, epoch: i32) -> Result<()> {
        self.authorizer.require(caller, Operation::Describe, Resource::Group, group)?;
        let index = partition_of::<Coordinator>(group);
        self.coordinators()?.read(index, Reading::Description, |groups| groups.check_member(group, member, epoch)).await
    }
}
