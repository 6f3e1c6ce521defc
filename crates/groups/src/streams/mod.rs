//! Streams groups (KIP-1071): the server assigns an application's tasks, which move as a consumer's partitions do.

mod assignor;
pub(crate) mod level_5;
mod member;
mod task;
mod topology;

pub use member::Process;
pub use task::{TaskIds, Tasks};
pub use topology::{Condition, ConfiguredTopology, MAX_TOPOLOGY_BYTES, Sizes, Status, inputs, lay_out, topics};

use crate::change::Change;
use crate::protocol::GroupProtocol;
use crate::reconcile::{self, Reconciler, Targets};
use crate::roster::{AnyRoster, Departure, Profile, Roster, Sender};
use crate::surroundings::Surroundings;
use member::StreamsMember;
use minikafka_types::api::{GroupHeartbeatRequest, GroupHeartbeatResponse, GroupInfo, MemberInfo, TopicPartition};
use minikafka_types::internal::{StoredGroup, StreamsApplication, StreamsEndpoint, StreamsTopic, Topology};
use minikafka_types::{Millis, Result, ensure, error, text::sample};
use std::cell::Cell;
use std::collections::BTreeMap;
use task::{Role, partitions_of};

const MAX_DESCRIPTION_BYTES: usize = 64 << 10;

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

impl Heartbeat {
    fn process_after(&self, known: &Process, topology: &Topology) -> Result<Process> {
        let process = Process {
            id: self.process_id.as_ref().unwrap_or(&known.id).clone(),
            endpoint: self.endpoint.as_ref().or(known.endpoint.as_ref()).cloned(),
            tags: self.tags.as_ref().unwrap_or(&known.tags).clone(),
            topology_epoch: topology.epoch,
        };
        let bytes = prost::Message::encoded_len(&process.stored()) + self.rack.as_ref().map_or(0, String::len);
        ensure!(bytes <= MAX_DESCRIPTION_BYTES, InvalidRequest, "the member's tags and names are over 64 KiB");
        Ok(process)
    }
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
pub struct StreamsContext<'a> {
    pub sizes: Sizes<'a>,
    pub standbys: u32,
}

pub struct MemberDescription {
    pub profile: Profile,
    pub process: Process,
    pub epoch: i32,
    pub assigned: Tasks,
    pub target: Tasks,
}

pub struct Description {
    pub epoch: i32,
    pub topology: Topology,
    pub members: Vec<MemberDescription>,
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

pub(crate) struct StreamsGroup {
    members: Reconciler<StreamsApplication>,
}

impl StreamsGroup {
    pub fn succeeding(earlier: &dyn AnyRoster) -> Self {
        Self { members: Reconciler::new(Roster::succeeding(earlier), StreamsApplication::default()) }
    }

    pub fn restored(mut stored: StoredGroup, now: Millis) -> Self {
        level_5::unpack_tasks(&mut stored);
        let application = stored.streams.take().unwrap_or_default();
        Self { members: Reconciler::restored(stored, application, now) }
    }

    fn application(&self) -> &StreamsApplication {
        &self.members.assignor
    }

    /// As in Kafka, the topology can change only while the group is empty.
    fn topology_for(&self, given: Option<Topology>) -> Result<Topology> {
        let own = &self.application().topology;
        let Some(given) = given else {
            ensure!(!own.subtopologies.is_empty(), UnknownMemberId, "the member is not in the group");
            return Ok(own.clone());
        };
        topology::check(&given)?;
        if !self.members.roster.members.is_empty() && *own != given {
            ensure!(given.epoch >= own.epoch, StreamsTopologyFenced, "the group has topology epoch {}", own.epoch);
            return Err(error!(StreamsInvalidTopologyEpoch, "the group runs another topology; stop its members first"));
        }
        Ok(given)
    }

    fn hosts(&self, sizes: Sizes) -> Vec<Host> {
        let host = |member: &StreamsMember| {
            let endpoint = member.process.endpoint.clone()?;
            let [active, standby] = [Role::Active, Role::Standby].map(|role| {
                let mut read = partitions_of(&self.application().topology, &member.assignment.assigned, role);
                read.retain(|at| Some(at.partition) < sizes(&at.topic));
                read
            });
            Some(Host { endpoint, active, standby })
        };
        self.members.roster.members.values().filter_map(host).collect()
    }

    fn set_application(&mut self, application: StreamsApplication, change: &mut Change) {
        let earlier = self.application();
        let has_other_tasks =
            application.task_counts != earlier.task_counts || application.standbys != earlier.standbys;
        change.must_be_stored |= application != *earlier;
        self.members.assignor = application;
        if has_other_tasks && !self.members.roster.members.is_empty() {
            self.members.retarget("the application's topics, or its number of standbys, changed", change);
        }
    }

    pub fn heartbeat(
        &mut self,
        mut given: Heartbeat,
        around: &Surroundings,
        streams_context: &StreamsContext,
        change: &mut Change,
    ) -> Result<Answer> {
        let topology = self.topology_for(given.topology.take())?;
        let owned = given.owned.as_ref().map(|owned| owned.within(&topology));
        let heartbeat = reconcile::Heartbeat::of(&given.member, given.rack.clone(), owned);
        let process = given.process_after(&self.members.identify(&heartbeat, change)?.process, &topology)?;

        let layout = lay_out(&topology, streams_context.sizes);
        let ready = layout.as_ref().ok().filter(|layout| layout.missing.is_empty());
        let stopper = given.shuts_application_down.then(|| heartbeat.member_id.clone());
        let application = StreamsApplication {
            topology,
            task_counts: ready.map(|layout| layout.task_counts.clone()).unwrap_or_default(),
            standbys: streams_context.standbys,
            shut_down_by: self.application().shut_down_by.clone().or(stopper),
        };
        self.set_application(application, change);

        // Once more, since that may have given it a new target.
        let known = self.members.identify(&heartbeat, change)?;
        if heartbeat.is_leaving() {
            self.members.let_leave(known, &heartbeat, change);
        } else {
            let targets = Targets::outdated_if(process.id != known.process.id);
            self.members.take_heartbeat(StreamsMember { process, ..known }, &heartbeat, targets, around, change);
        }
        let assigned = self.members.staying(&heartbeat).map_or(&[][..], |member| &member.assignment.assigned);
        Ok(Answer {
            tasks: Tasks::of(&self.application().topology, assigned),
            member: self.members.answer(&heartbeat, around.timing),
            statuses: statuses(&layout, self.application().shut_down_by.as_ref()),
            missing: layout.map(|layout| layout.missing).unwrap_or_default(),
            hosts: self.hosts(streams_context.sizes),
        })
    }

    pub fn description(&self) -> Description {
        let topology = &self.application().topology;
        let describe = |member: &StreamsMember| MemberDescription {
            profile: member.profile.clone(),
            process: member.process.clone(),
            epoch: member.assignment.epoch,
            assigned: Tasks::of(topology, &member.assignment.assigned),
            target: Tasks::of(topology, &member.assignment.target),
        };
        let members = self.members.roster.members.values().map(describe).collect();
        Description { epoch: self.members.roster.epoch, topology: topology.clone(), members }
    }
}

impl GroupProtocol for StreamsGroup {
    fn roster(&self) -> &dyn AnyRoster {
        &self.members.roster
    }

    /// A thread commits while its heartbeats go on beside it.
    fn check_current(&self, sender: &Sender) -> Result<()> {
        self.members.check_current(sender, |member| member.steady_since)
    }

    fn evict(&mut self, ids: &[String], departure: Departure, change: &mut Change) {
        self.members.evict(ids, departure, change);
    }

    fn is_due(&self, now: Millis) -> bool {
        !self.members.overdue(now).is_empty()
    }

    fn expire(&mut self, change: &mut Change) {
        self.evict(&self.members.overdue(change.now), Departure::Overdue, change);
    }

    fn outline(&self) -> GroupInfo {
        let mut outline = self.members.outline();
        if self.application().task_counts.is_empty() {
            outline.state = "NotReady".into();
        }
        outline
    }

    fn describe_members(&self, room: &Cell<usize>) -> Vec<MemberInfo> {
        let topology = &self.application().topology;
        let has_room = |_: &&String| room.replace(room.get().saturating_sub(1)) > 0;
        let describe = |member: &StreamsMember| MemberInfo {
            epoch: member.assignment.epoch,
            topics: topology.subtopologies.iter().flat_map(inputs).take_while(has_room).cloned().collect(),
            partitions: partitions_of(topology, &member.assignment.assigned, Role::Active),
            target: partitions_of(topology, &member.assignment.target, Role::Active),
            ..member.profile.info()
        };
        self.members.roster.members.values().map(describe).collect()
    }

    fn stored(&self) -> StoredGroup {
        StoredGroup { streams: Some(self.application().clone()), ..self.members.stored() }
    }
}
