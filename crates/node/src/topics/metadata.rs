//! Describing topics from this node's own image, which needs no quorum.

use super::Topics;
use crate::{call::MAX_WAIT_MS, caller::Caller};
use minikafka_metadata::{Image, TopicImage};
use minikafka_types::api::*;
use minikafka_types::{Code, NodeId, Result, Typed, is_reserved_topic};

fn outline(image: &Image, topic: &TopicImage) -> TopicInfo {
    TopicInfo {
        name: topic.name.clone(),
        id: topic.id.0,
        internal: image.is_internal(&topic.name),
        ..Default::default()
    }
}

impl Topics {
    pub(crate) async fn metadata(&self, caller: &Caller, request: &MetadataRequest) -> Result<MetadataResponse> {
        self.context
            .image_where(MAX_WAIT_MS.min(request.max_wait_ms.into()), |image| image.version > request.newer_than)
            .await;
        let mut refusals = std::collections::BTreeMap::new();
        for name in request
            .topics
            .iter()
            .filter(|name| request.create_missing && self.context.config.auto_create_topics && !is_reserved_topic(name))
        {
            if self.context.known_image()?.topic(name).is_err()
                && minikafka_metadata::check_topic_name(name).is_ok()
                && self.authorizer.sees(caller, name)
            {
                let created = self
                    .forwarder
                    .ask_controller(caller, CreateTopicRequest { name: name.clone(), ..Default::default() }.into())
                    .await;
                refusals.extend(
                    created
                        .err()
                        .filter(|error| error.code != Code::TopicAlreadyExists && !error.code.is_retriable())
                        .map(|error| (name, error)),
                );
            }
        }
        let image = self.context.known_image()?;
        let brokers = image.live_brokers().filter_map(|broker| {
            let address = broker.addresses.get(&caller.listener).or(broker.addresses.get(&broker.peer_listener))?;
            Some(BrokerInfo {
                id: broker.id.0,
                address: address.clone(),
                rack: broker.rack.clone(),
                registered_at: broker.registered_at,
            })
        });
        let mut distinct = std::collections::BTreeSet::new();
        let named = request.topics.iter().filter(|name| distinct.insert(*name)).map(|name| {
            let allowed = self.authorizer.require(caller, Operation::Describe, Resource::Topic, name);
            match allowed.and_then(|()| minikafka_metadata::check_topic_name(name)).and_then(|()| image.topic(name)) {
                Ok(topic) => self.describe_topic(caller, &image, topic),
                Err(error) => TopicInfo {
                    name: name.clone(),
                    error: Some(refusals.get(name).cloned().unwrap_or(error).into()),
                    ..Default::default()
                },
            }
        });
        let all = image
            .topics_by_name()
            .take_while(|_| request.topics.is_empty() && !request.brokers_only)
            .filter(|topic| self.authorizer.sees(caller, &topic.name));
        let describe = |topic: &TopicImage| match request.names_only {
            true => outline(&image, topic),
            false => self.describe_topic(caller, &image, topic),
        };
        let topics =
            named.chain(all.map(|topic| describe(topic))).take_while(|_| image.version > request.newer_than).collect();
        Ok(MetadataResponse {
            cluster_id: image.cluster_id.clone(),
            version: image.version,
            brokers: brokers.collect(),
            topics,
        })
    }

    fn describe_topic(&self, caller: &Caller, image: &Image, topic: &TopicImage) -> TopicInfo {
        let partitions = topic.partitions.iter().map(|partition| {
            let outside = |ids: &[NodeId]| {
                partition
                    .replicas
                    .iter()
                    .copied()
                    .filter(|id| !ids.is_empty() && !ids.contains(id))
                    .map(|id| id.0)
                    .collect()
            };
            PartitionInfo {
                partition: partition.index,
                leader: partition.leader.into_wire(),
                leader_epoch: partition.leader_epoch.0,
                replicas: partition.replicas.clone().into_wire(),
                isr: partition.isr.clone().into_wire(),
                adding: outside(&partition.origin),
                removing: outside(&partition.target),
                eligible: partition.eligible.clone().into_wire(),
                controller_epoch: partition.controller_epoch,
                losses: partition.losses.clone(),
            }
        });
        TopicInfo {
            configs: if self.authorizer.may(caller, Operation::DescribeConfigs, Resource::Topic, &topic.name) {
                topic.own_configs()
            } else {
                Default::default()
            },
            partitions: partitions.collect(),
            max_message_bytes: self.context.config.of_topic(image, topic).intake.max_batch_bytes as u32,
            ..outline(image, topic)
        }
    }
}
