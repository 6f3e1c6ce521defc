//! Describing the cluster from this node's own image, which needs no quorum.

use super::{Caller, MAX_WAIT_MS, coordinators::is_reserved};
use crate::Node;
use minikafka_metadata::health::{self, Viewpoint};
use minikafka_metadata::{Image, TopicImage};
use minikafka_runtime::now_ms;
use minikafka_types::api::*;
use minikafka_types::{Code, NodeId, Result, Typed, internal::Voter};

fn outline(image: &Image, topic: &TopicImage) -> TopicInfo {
    TopicInfo {
        name: topic.name.clone(),
        id: topic.id.0,
        internal: image.is_internal(&topic.name),
        ..Default::default()
    }
}

impl Node {
    pub(super) async fn metadata(&self, caller: &Caller, request: &MetadataRequest) -> Result<MetadataResponse> {
        self.context
            .image_where(MAX_WAIT_MS.min(request.max_wait_ms.into()), |image| image.version > request.newer_than)
            .await;
        let mut refusals = std::collections::BTreeMap::new();
        for name in request
            .topics
            .iter()
            .filter(|name| request.create_missing && self.config().auto_create_topics && !is_reserved(name))
        {
            if self.known_image()?.topic(name).is_err()
                && minikafka_metadata::check_topic_name(name).is_ok()
                && self.sees(caller, name)
            {
                let created = self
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
        let image = self.known_image()?;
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
            let allowed = self.require(caller, Operation::Describe, Resource::Topic, name);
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
            .filter(|topic| self.sees(caller, &topic.name));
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
            configs: if self.may(caller, Operation::DescribeConfigs, Resource::Topic, &topic.name) {
                topic.own_configs()
            } else {
                Default::default()
            },
            partitions: partitions.collect(),
            max_message_bytes: self.config().of_topic(image, topic).intake.max_batch_bytes as u32,
            ..outline(image, topic)
        }
    }

    /// For how long it has known no active controller, and so has heard of no change.
    pub fn adrift_ms(&self) -> Option<u64> {
        self.context.adrift_since.lock().map(|since| now_ms().saturating_sub(since))
    }

    pub(super) fn cluster_status(&self, caller: &Caller) -> ClusterStatusResponse {
        let voters = self.context.voters();
        let image = self.image();
        let view = self.context.view.borrow();
        let active_controller = view.active().map(|(_, link)| link.node);
        let node = self.config().id;
        let listener = &caller.listener;
        let live_controllers = view.live_controllers();
        let heard = view.active().map_or(&[][..], |(_, link)| &link.live_controllers);
        let replaced = |voter: &&Voter| {
            !heard.contains(&voter.raft_id) && heard.iter().any(|id| Voter::node_of(*id) == voter.node())
        };
        let amnesiacs = voters.iter().filter(replaced).map(Voter::node).collect();
        let relayed = view.active().into_iter().flat_map(|(_, link)| &link.reports);
        let mut reports: Vec<_> = relayed.filter(|report| report.node != node).cloned().collect();
        reports.push(self.context.status.borrow().findings.report(node));
        reports.sort_by_key(|report| report.node);
        let reports = reports.into_iter().map(|report| self.with_names(caller, report)).collect();
        health::status(
            &image,
            &Viewpoint {
                node,
                listener,
                active_controller,
                stale_ms: Some(self.adrift_ms().unwrap_or(0)),
                voters: &voters,
                live_controllers,
                amnesiacs,
                reports,
                visible: &|topic| self.sees(caller, topic),
            },
        )
    }

    pub(super) async fn list_events(&self, caller: &Caller, request: ListEventsRequest) -> ListEventsResponse {
        self.context
            .image_where(MAX_WAIT_MS.min(request.max_wait_ms.into()), |image| image.last_event() > request.after)
            .await;
        let image = self.image();
        let events =
            image.events.iter().filter(|event| event.sequence > request.after && self.sees_event(caller, event));
        ListEventsResponse { events: events.map(|event| Event::clone(event)).collect() }
    }

    pub(super) async fn describe_traffic(
        &self,
        caller: &Caller,
        request: DescribeTrafficRequest,
    ) -> Result<DescribeTrafficResponse> {
        if NodeId(request.broker) != self.config().id && !caller.forwarded {
            return self.forward(caller, NodeId(request.broker), request).await;
        }
        let metrics = &self.context.metrics;
        if !request.topic.is_empty() {
            return Ok(metrics.ledger.topics(|topic| topic == request.topic));
        }
        Ok(DescribeTrafficResponse { history: metrics.history.samples(), ..self.traffic_overview(caller) })
    }

    pub(super) async fn describe_replicas(
        &self,
        caller: &Caller,
        request: DescribeReplicasRequest,
    ) -> Result<DescribeReplicasResponse> {
        if NodeId(request.broker) != self.config().id && !caller.forwarded {
            return self.forward(caller, NodeId(request.broker), request).await;
        }
        let named = std::collections::BTreeSet::from_iter(&request.topics);
        let wanted = self
            .broker()?
            .all_replicas()
            .into_iter()
            .filter(|replica| request.topic.is_empty() || replica.topic == request.topic)
            .filter(|replica| named.is_empty() || named.contains(&replica.topic));
        let directory = &self.context.directory;
        let minikafka_log::Space { total_bytes: disk_total_bytes, free_bytes: disk_free_bytes } =
            directory.disk.space(&directory.path).unwrap_or_default();
        let replicas = wanted
            .filter(|replica| self.sees(caller, &replica.topic))
            .filter_map(|replica| replica.describe(request.leaders_only))
            .collect();
        Ok(DescribeReplicasResponse {
            replicas,
            directory: directory.path.display().to_string(),
            disk_total_bytes,
            disk_free_bytes,
        })
    }
}
