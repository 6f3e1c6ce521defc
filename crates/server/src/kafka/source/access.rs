//! Asking a source who may do what.

use super::connection::{Connection, check};
use crate::kafka::access::{ALLOW, ANY, CREDENTIALS_TAG, PREFIXED};
use crate::kafka::wire::{build, name, owned, text};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use minikafka_mirror::SourceUser;
use minikafka_types::api::{Acl, EntityPart, ImportUsersRequest, Quota, Resource};
use minikafka_types::{Code, Result, bounded};

const DENIALS: [Code; 3] =
    [Code::TopicAuthorizationFailed, Code::GroupAuthorizationFailed, Code::TransactionalIdAuthorizationFailed];

/// Any broker checks the right before it finds that a name is unknown, or another broker's.
pub async fn denied(connection: &mut Connection, resource: Resource, names: Vec<String>) -> Result<Vec<String>> {
    let codes: Vec<(String, i16)> = match resource {
        Resource::Topic => {
            let topics = names.iter().map(|topic| build!(MetadataRequestTopic { name: Some(name(topic)) }));
            let request = build!(MetadataRequest { topics: Some(topics.collect()), allow_auto_topic_creation: false });
            let topics = connection.ask(&request, 4..=10).await?.topics;
            topics.into_iter().map(|topic| (topic.name.unwrap_or_default().to_string(), topic.error_code)).collect()
        }
        Resource::Group => {
            let request =
                build!(DescribeGroupsRequest { groups: names.iter().map(|group| text(group).into()).collect() });
            let groups = connection.ask(&request, 0..=5).await?.groups;
            groups.into_iter().map(|group| (group.group_id.to_string(), group.error_code)).collect()
        }
        _ => {
            let ids = names.iter().map(|id| text(id).into());
            let states = connection
                .ask(&build!(DescribeTransactionsRequest { transactional_ids: ids.collect() }), 0..=0)
                .await?;
            states
                .transaction_states
                .into_iter()
                .map(|one| (one.transactional_id.to_string(), one.error_code))
                .collect()
        }
    };
    let denied = codes.into_iter().filter(|(_, code)| DENIALS.contains(&Code::from_kafka((*code).into())));
    Ok(denied.map(|(name, _)| name).collect())
}

pub async fn acls(connection: &mut Connection) -> Result<Vec<Acl>> {
    let request = build!(DescribeAclsRequest {
        resource_type_filter: ANY,
        resource_name_filter: None,
        pattern_type_filter: ANY,
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    });
    let answer = connection.ask(&request, 1..=2).await?;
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

pub async fn quotas(connection: &mut Connection) -> Result<Vec<Quota>> {
    let answer = connection.ask(&DescribeClientQuotasRequest::default(), 0..=1).await?;
    check(answer.error_code, answer.error_message.as_deref())?;
    let quotas = answer.entries.iter().flatten().map(|entry| Quota {
        entity: Vec::from_iter(
            entry
                .entity
                .iter()
                .map(|part| EntityPart { kind: part.entity_type.to_string(), name: owned(&part.entity_name) }),
        ),
        values: entry.values.iter().map(|one| (one.key.to_string(), one.value)).collect(),
    });
    Ok(quotas.collect())
}

pub async fn users(connection: &mut Connection) -> Result<Vec<SourceUser>> {
    let tags = [(CREDENTIALS_TAG, Default::default())].into();
    let answer = connection
        .ask(&build!(DescribeUserScramCredentialsRequest { users: None, unknown_tagged_fields: tags }), 0..=0)
        .await?;
    check(answer.error_code, answer.error_message.as_deref())?;
    let users = answer.results.into_iter().map(|mut result| {
        let name = result.user.to_string();
        let exported = result.unknown_tagged_fields.remove(&CREDENTIALS_TAG).unwrap_or_default();
        let mut credentials = bounded::decode::<ImportUsersRequest>(exported, bounded::CLIENT_READS)?.credentials;
        credentials.retain(|credential| credential.user == name);
        Ok(SourceUser { name, credentials })
    });
    users.collect()
}
