//! The calls of streams groups, which only Kafka's clients make.

use super::Groups;
use crate::caller::Caller;
use crate::coordinator::{Reading, partition_of};
use minikafka_groups::Coordinator;
use minikafka_groups::streams::{self, Answer, Condition, ConfiguredTopology, Heartbeat, StreamsContext};
use minikafka_metadata::group_config::STREAMS_STANDBYS;
use minikafka_metadata::{Image, check_topic_name};
use minikafka_types::api::*;
use minikafka_types::internal::{StreamsTopic, Topology};
use minikafka_types::{Code, Result, ensure, error};

/// The heartbeat waits for this, and the next one tries again.
const CREATION_MS: u32 = 3000;
/// While a member waits for topics that have just been made.
const EAGER_HEARTBEAT_MS: u32 = 100;

fn size(image: &Image, topic: &str) -> Option<i32> {
    Some(image.topic(topic).ok()?.partitions.len() as i32)
}

impl Groups {
    fn permit_topology(&self, caller: &Caller, topology: &Topology) -> Result<()> {
        for name in streams::topics(topology) {
            check_topic_name(name).map_err(|refusal| error!(StreamsInvalidTopology, "{refusal}"))?;
            ensure!(!self.context.image().is_internal(name), StreamsInvalidTopology, "a topology cannot use {name}");
            self.authorizer.require(caller, Operation::Describe, Resource::Topic, name)?;
        }
        Ok(())
    }

    /// With the member's own rights. Returns why one could not be made.
    async fn create_internal_topics(&self, caller: &Caller, missing: Vec<StreamsTopic>) -> Option<String> {
        let request = |topic: StreamsTopic| CreateTopicRequest {
            name: topic.name,
            partitions: Some(topic.partitions),
            replication_factor: Some(topic.replication_factor).filter(|count| *count > 0),
            configs: topic.configs,
            ..Default::default()
        };
        let topics = missing.into_iter().map(request).collect();
        let made = self.topics.create_topics(caller, CreateTopicsRequest { topics, timeout_ms: CREATION_MS }).await;
        let mut refusals = made.topics.into_iter().filter_map(|outcome| outcome.into_result().err());
        refusals.find(|refusal| refusal.code != Code::TopicAlreadyExists).map(|refusal| refusal.message)
    }

    pub async fn streams_heartbeat(&self, caller: &Caller, heartbeat: Heartbeat) -> Result<Answer> {
        let group = heartbeat.member.group.clone();
        self.authorizer.require(caller, Operation::Read, Resource::Group, &group)?;
        heartbeat.topology.as_ref().map_or(Ok(()), |topology| self.permit_topology(caller, topology))?;
        let beat = self.take_heartbeat(caller, &group, GroupKind::Streams, |groups, around, now| {
            let image = self.context.image();
            let standbys = self.context.config.of_group(&image, &group).number(&STREAMS_STANDBYS) as u32;
            groups.set_format_level(image.format_level);
            let streams_context = StreamsContext { sizes: &|topic| size(&image, topic), standbys };
            groups.streams_heartbeat(heartbeat, around, &streams_context, now)
        });
        let mut answer = beat.await?;
        if answer.missing.is_empty() || answer.member.member_epoch < 0 {
            return Ok(answer);
        }
        let refusal = Box::pin(self.create_internal_topics(caller, std::mem::take(&mut answer.missing))).await;
        let status = answer.statuses.iter_mut().find(|status| status.condition == Condition::MissingInternalTopics);
        match refusal.zip(status) {
            Some((refusal, status)) => status.detail += &format!("; {refusal}"),
            None => answer.member.heartbeat_interval_ms = answer.member.heartbeat_interval_ms.min(EAGER_HEARTBEAT_MS),
        }
        Ok(answer)
    }

    /// The layout is absent while the topics do not fit the topology.
    pub async fn describe_streams_group(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(streams::Description, Option<ConfiguredTopology>)> {
        self.find_coordinator(caller, name).await?;
        let index = partition_of::<Coordinator>(name);
        let group = self.coordinators()?.read(index, Reading::Description, |groups| groups.streams_group(name)).await?;
        self.permit_topology(caller, &group.topology)?;
        let image = self.context.image();
        let layout = streams::lay_out(&group.topology, &|topic| size(&image, topic)).ok();
        Ok((group, layout))
    }
}
