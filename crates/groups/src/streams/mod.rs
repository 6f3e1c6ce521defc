//! Streams groups (KIP-1071): the server assigns an application's tasks, which move as a consumer's partitions do.

mod assignor;
mod topology;

pub(crate) use assignor::assign;
pub use topology::{Condition, ConfiguredTopology, MAX_TOPOLOGY_BYTES, Sizes, Status, inputs, lay_out, topics};

use crate::reconcile::{Beat, Surroundings, check_form, keys};
use crate::{Coordinator, Now, group::Group};
use minikafka_types::api::{
    GroupHeartbeatRequest, GroupHeartbeatResponse, GroupKind, Partitions, TopicNames, TopicPartition,
};
use minikafka_types::internal::*;
use minikafka_types::{Result, TopicId, ensure, error, text::sample};
use std::collections::{BTreeMap, BTreeSet};

const STANDBY: u64 = 1 << 32;
const MAX_DESCRIPTION_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Task {
    /// Its place in the topology.
    subtopology: usize,
    partition: i32,
    is_standby: bool,
}

impl Task {
    fn of(key: PartitionKey) -> Self {
        Self { subtopology: (key.topic_id.0 % STANDBY) as usize, partition: key.index, is_standby: !is_active(&key) }
    }

    fn key(self) -> PartitionKey {
        let role = if self.is_standby { STANDBY } else { 0 };
        PartitionKey { topic_id: TopicId(self.subtopology as u64 + role), index: self.partition }
    }

    fn as_active(self) -> Self {
        Self { is_standby: false, ..self }
    }
}

pub(crate) fn is_active(key: &PartitionKey) -> bool {
    key.topic_id.0 < STANDBY
}

/// A task is active in one place only. The threads of a process share its state, so only one of them has it at all.
pub(crate) fn rule_out(free: &mut BTreeSet<PartitionKey>, member: &Member, other: &Member, held: PartitionKey) {
    let task = Task::of(held);
    let is_same_process = assignor::process_of(member) == assignor::process_of(other);
    if is_same_process || !task.is_standby {
        free.remove(&task.as_active().key());
    }
    if is_same_process {
        free.remove(&Task { is_standby: true, ..task }.key());
    }
}

/// The partitions that those tasks read, by topic.
pub(crate) fn partitions_of<'a>(
    topology: &Topology,
    tasks: impl Iterator<Item = &'a PartitionKey>,
) -> Vec<TopicPartition> {
    let mut all = BTreeSet::new();
    for task in tasks.copied().map(Task::of) {
        all.extend(
            topology
                .subtopologies
                .get(task.subtopology)
                .into_iter()
                .flat_map(inputs)
                .map(|topic| (topic, task.partition)),
        );
    }
    all.into_iter().map(|(topic, partition)| TopicPartition { topic: topic.clone(), partition, topic_id: 0 }).collect()
}

/// The partitions of each subtopology, by its id.
pub type TaskIds = BTreeMap<String, Vec<i32>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tasks {
    pub active: TaskIds,
    pub standby: TaskIds,
}

impl Tasks {
    pub fn of(topology: &Topology, keys: &[PartitionKey]) -> Self {
        let mut tasks = Self::default();
        for task in keys.iter().copied().map(Task::of) {
            let Some(part) = topology.subtopologies.get(task.subtopology) else { continue };
            let role = if task.is_standby { &mut tasks.standby } else { &mut tasks.active };
            role.entry(part.id.clone()).or_default().push(task.partition);
        }
        tasks
    }

    fn as_partitions(&self, topology: &Topology) -> Partitions {
        let mut partitions = Vec::new();
        for (ids, is_standby) in [(&self.active, false), (&self.standby, true)] {
            for (subtopology, part) in topology.subtopologies.iter().enumerate() {
                partitions.extend(ids.get(&part.id).into_iter().flatten().map(|&partition| {
                    let topic_id = Task { subtopology, partition, is_standby }.key().topic_id.0;
                    TopicPartition { topic: String::new(), partition, topic_id }
                }));
            }
        }
        Partitions { partitions }
    }
}

/// What is absent is unchanged.
#[derive(Default)]
pub struct Heartbeat {
    /// Without topics and partitions.
    pub member: GroupHeartbeatRequest,
    pub rack: Option<String>,
    /// Only when it joins.
    pub topology: Option<Topology>,
    pub owned: Option<Tasks>,
    pub process_id: Option<String>,
    pub endpoint: Option<StreamsEndpoint>,
    pub tags: Option<BTreeMap<String, String>>,
    pub shuts_application_down: bool,
}

/// Where a member answers interactive queries, and for which partitions.
pub struct Host {
    pub endpoint: StreamsEndpoint,
    pub active: Vec<TopicPartition>,
    pub standby: Vec<TopicPartition>,
}

pub struct Answer {
    pub member: GroupHeartbeatResponse,
    pub tasks: Tasks,
    pub statuses: Vec<Status>,
    /// The caller is to make these.
    pub missing: Vec<StreamsTopic>,
    pub hosts: Vec<Host>,
}

/// What a streams group needs to know of the cluster, beside its [`Surroundings`].
pub struct Ground<'a> {
    pub sizes: Sizes<'a>,
    pub standbys: u32,
}

impl Group {
    /// As in Kafka, the topology can change only while the group is empty.
    fn topology_for(&self, given: Option<Topology>) -> Result<Topology> {
        let own = self.stored.streams.as_ref().map(|application| &application.topology);
        let Some(given) = given else {
            return own.cloned().ok_or_else(|| error!(UnknownMemberId, "the member is not in the group"));
        };
        topology::check(&given)?;
        if let Some(own) = own.filter(|own| !self.stored.members.is_empty() && **own != given) {
            ensure!(given.epoch >= own.epoch, StreamsTopologyFenced, "the group has topology epoch {}", own.epoch);
            return Err(error!(StreamsInvalidTopologyEpoch, "the group runs another topology; stop its members first"));
        }
        Ok(given)
    }

    fn hosts(&self, topology: &Topology, sizes: Sizes) -> Vec<Host> {
        let host = |member: &Member| {
            let endpoint = member.streams.as_ref()?.endpoint.clone()?;
            let [active, standby] = [true, false].map(|wanted| {
                let mut read = partitions_of(topology, member.assigned.iter().filter(|key| is_active(key) == wanted));
                read.retain(|at| Some(at.partition) < sizes(&at.topic));
                read
            });
            Some(Host { endpoint, active, standby })
        };
        self.stored.members.values().filter_map(host).collect()
    }
}

fn statuses(layout: &Result<ConfiguredTopology, Status>, shut_down_by: Option<&String>) -> Vec<Status> {
    let of_topics = match layout {
        Err(status) => Some(status.clone()),
        Ok(ConfiguredTopology { missing, .. }) if missing.is_empty() => None,
        Ok(ConfiguredTopology { missing, .. }) => {
            let names = Vec::from_iter(missing.iter().map(|topic| &topic.name));
            let detail = format!("these internal topics do not exist yet: {}", sample(&names));
            Some(Status { condition: Condition::MissingInternalTopics, detail })
        }
    };
    let shutdown = shut_down_by.map(|member| Status {
        condition: Condition::ShutdownApplication,
        detail: format!("member {member} has asked the whole application to stop"),
    });
    of_topics.into_iter().chain(shutdown).collect()
}

impl Coordinator {
    pub fn streams_heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        around: &Surroundings,
        ground: &Ground,
        now: Now,
    ) -> Result<Answer> {
        let Heartbeat {
            member: mut request,
            rack,
            topology,
            owned,
            process_id,
            endpoint,
            tags,
            shuts_application_down,
        } = heartbeat;
        check_form(&request)?;
        request.topics = Some(TopicNames::default());
        let limits = self.limits;
        self.change(&request.group.clone(), now, |group, effects| {
            group.check_can_be(GroupKind::Streams)?;
            let topology = group.topology_for(topology)?;
            request.owned = owned.map(|owned| owned.as_partitions(&topology));
            let known =
                group.identify(&request, GroupKind::Streams, request.owned.as_ref().map(keys).as_ref(), &limits)?;
            let known = known.streams.unwrap_or_default();
            let streams = StreamsMember {
                process_id: process_id.unwrap_or(known.process_id),
                endpoint: endpoint.or(known.endpoint),
                tags: tags.unwrap_or(known.tags),
                topology_epoch: topology.epoch,
                steady_since: known.steady_since,
            };
            let bytes = prost::Message::encoded_len(&streams) + rack.as_ref().map_or(0, String::len);
            ensure!(bytes <= MAX_DESCRIPTION_BYTES, InvalidRequest, "the member's tags and names are over 64 KiB");
            let member_id = request.member_id.clone();
            let asked_epoch = request.member_epoch;

            let layout = lay_out(&topology, ground.sizes);
            let ready = layout.as_ref().ok().filter(|layout| layout.missing.is_empty());
            let earlier = group.stored.streams.clone().unwrap_or_default();
            let application = StreamsGroup {
                topology: topology.clone(),
                task_counts: ready.map(|layout| layout.task_counts.clone()).unwrap_or_default(),
                standbys: ground.standbys,
                shut_down_by: earlier.shut_down_by.clone().or(shuts_application_down.then(|| member_id.clone())),
            };
            group.adopt_protocol(GroupKind::Streams, true)?;
            let has_other_tasks =
                (&application.task_counts, application.standbys) != (&earlier.task_counts, earlier.standbys);
            group.changed |= application != earlier;
            group.stored.streams = Some(application);
            if has_other_tasks && !group.stored.members.is_empty() {
                group.retarget("the application's topics, or its number of standbys, changed");
            }
            let beat = Beat { request, kind: GroupKind::Streams, rack, streams: Some(streams) };
            group.beat(beat, around, &limits, now.ms, effects)?;

            let assigned = group.stored.members.get(&member_id).map_or(&[][..], |member| &member.assigned);
            let shut_down_by = group.stored.streams.as_ref().and_then(|application| application.shut_down_by.as_ref());
            Ok(Answer {
                tasks: Tasks::of(&topology, assigned),
                member: group.answer_beat(member_id, asked_epoch, around.timing),
                statuses: statuses(&layout, shut_down_by),
                missing: layout.map(|layout| layout.missing).unwrap_or_default(),
                hosts: group.hosts(&topology, ground.sizes),
            })
        })
    }

    pub fn streams_group(&self, name: &str) -> Result<StoredGroup> {
        let group = self.existing(name)?;
        group.check_kind(GroupKind::Streams).map(|()| group.stored.clone())
    }
}
