//! A mirror's source, over Kafka's protocol. Each request is in a version that Kafka 2.8 and 4.4 both have, and only reads.

mod connection;
mod login;
mod records;

use super::access::{ALLOW, ANY, PREFIXED};
use super::wire::{build, text};
use async_trait::async_trait;
use bytes::Bytes;
use connection::{Connection, check};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;
use minikafka_mirror::*;
use minikafka_node::{SourceBroker, Sources};
use minikafka_types::api::{Acl, GroupOffset, MirrorSource};
use minikafka_types::{Code, Result, error};
use std::collections::BTreeMap;

const TOPIC_RESOURCE: i8 = 2;
const SET_ON_TOPIC: i8 = 1;
const BUILT_IN: i8 = 5;

pub struct KafkaSources;

#[async_trait]
impl Sources for KafkaSources {
    async fn dial(&self, address: &str, source: &MirrorSource) -> Result<Box<dyn SourceBroker>> {
        let mut connection = Connection::open(address, source).await?;
        login::log_in(&mut connection, source).await?;
        Ok(Box::new(KafkaBroker { connection, has_logged_in: !source.mechanism.is_empty() }))
    }
}

struct KafkaBroker {
    connection: Connection,
    has_logged_in: bool,
}

/// Brokers may answer in another order than they were asked in.
fn in_order<K: Ord, T>(
    asked: impl Iterator<Item = K>,
    answers: impl Iterator<Item = (K, Result<T>)>,
) -> Vec<Result<T>> {
    let mut answers = BTreeMap::from_iter(answers);
    asked
        .map(|key| {
            answers.remove(&key).unwrap_or_else(|| Err(error!(Network, "the source has left it out of its answer")))
        })
        .collect()
}

/// One with an error has no partitions, and so is neither copied nor taken for deleted.
fn source_topic(mut topic: MetadataResponseTopic) -> SourceTopic {
    topic.partitions.sort_by_key(|partition| partition.partition_index);
    let numbered =
        topic.partitions.iter().zip(0..).take_while(|(partition, index)| partition.partition_index == *index);
    let leaders = numbered
        .map(|(one, _)| SourceLeader { broker: Some(one.leader_id.0).filter(|id| *id >= 0), epoch: one.leader_epoch });
    let id = if topic.topic_id.is_nil() { Bytes::new() } else { Bytes::copy_from_slice(topic.topic_id.as_bytes()) };
    SourceTopic { id, is_internal: topic.is_internal, leaders: leaders.collect() }
}

fn source_settings(result: &DescribeConfigsResult) -> Result<Vec<SourceSetting>> {
    check(result.error_code, result.error_message.as_deref())?;
    let settings = result.configs.iter().filter_map(|config| {
        let origin = match config.config_source {
            SET_ON_TOPIC => Origin::Topic,
            BUILT_IN => Origin::BuiltIn,
            _ => Origin::Broker,
        };
        Some(SourceSetting { name: config.name.to_string(), value: config.value.as_ref()?.to_string(), origin })
    });
    Ok(settings.collect())
}

fn committed(answer: &OffsetFetchResponse) -> Result<Vec<GroupOffset>> {
    check(answer.error_code, None)?;
    let mut offsets = Vec::new();
    for topic in &answer.topics {
        for one in &topic.partitions {
            check(one.error_code, None)?;
            offsets.push(GroupOffset {
                topic: topic.name.to_string(),
                partition: one.partition_index,
                offset: one.committed_offset,
                metadata: one.metadata.as_deref().unwrap_or_default().into(),
                ..Default::default()
            });
        }
    }
    Ok(offsets)
}

#[async_trait]
impl SourceBroker for KafkaBroker {
    async fn layout(&mut self) -> Result<Layout> {
        let request = build!(MetadataRequest { topics: None, allow_auto_topic_creation: false });
        let answer = self.connection.ask(&request, 4..=10).await.map_err(|cause| match cause.code {
            Code::Network if !self.has_logged_in => error!(Network, "{cause}; does it want a login with SASL?"),
            _ => cause,
        })?;
        let address =
            |host: &str, port| if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        Ok(Layout {
            cluster_id: answer.cluster_id.as_deref().unwrap_or_default().into(),
            brokers: answer
                .brokers
                .iter()
                .map(|broker| (broker.node_id.0, address(&broker.host, broker.port)))
                .collect(),
            topics: answer
                .topics
                .into_iter()
                .filter_map(|topic| Some((topic.name.as_ref()?.to_string(), source_topic(topic))))
                .collect(),
        })
    }

    async fn settings(&mut self, topics: Vec<String>) -> Result<Vec<Result<Vec<SourceSetting>>>> {
        let resource = |topic| {
            build!(DescribeConfigsResource {
                resource_type: TOPIC_RESOURCE,
                resource_name: text(topic),
                configuration_keys: None
            })
        };
        let request = build!(DescribeConfigsRequest { resources: topics.iter().map(resource).collect() });
        let answer = self.connection.ask(&request, 1..=4).await?;
        let found = answer.results.iter().map(|result| (result.resource_name.as_str(), source_settings(result)));
        Ok(in_order(topics.iter().map(String::as_str), found))
    }

    async fn bounds(&mut self, partitions: Vec<SourcePartition>) -> Result<Vec<Result<Bounds>>> {
        records::bounds(&mut self.connection, &partitions).await
    }

    async fn fetch(&mut self, wanted: Vec<SourceFetch>, limits: FetchLimits) -> Result<Vec<Result<Fetched>>> {
        records::fetch(&mut self.connection, &wanted, limits).await
    }

    /// It never asks for a group's coordinator, since that could make the source create its topic of offsets.
    async fn groups(&mut self) -> Result<Vec<SourceGroup>> {
        let listed = self.connection.ask(&ListGroupsRequest::default(), 0..=4).await?;
        check(listed.error_code, None)?;
        let mut groups = Vec::new();
        for group in
            listed.groups.into_iter().filter(|group| !["share", "connect"].contains(&group.protocol_type.as_str()))
        {
            let name = group.group_id.to_string();
            let answer = self
                .connection
                .ask(&build!(OffsetFetchRequest { group_id: group.group_id, topics: None }), 2..=7)
                .await?;
            groups.push(SourceGroup { name, offsets: committed(&answer) });
        }
        Ok(groups)
    }

    async fn acls(&mut self) -> Result<Vec<Acl>> {
        let request = build!(DescribeAclsRequest {
            resource_type_filter: ANY,
            resource_name_filter: None,
            pattern_type_filter: ANY,
            principal_filter: None,
            host_filter: None,
            operation: ANY,
            permission_type: ANY,
        });
        let answer = self.connection.ask(&request, 1..=2).await?;
        check(answer.error_code, answer.error_message.as_deref())?;
        let acls = answer.resources.iter().flat_map(|resource| {
            resource.acls.iter().map(|acl| Acl {
                resource: resource.resource_type.into(),
                name: resource.resource_name.to_string(),
                prefixed: resource.pattern_type == PREFIXED,
                principal: acl.principal.to_string(),
                host: acl.host.to_string(),
                operation: acl.operation.into(),
                deny: acl.permission_type != ALLOW,
            })
        });
        Ok(acls.collect())
    }
}
