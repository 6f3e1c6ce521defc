//! Who may do what. Every call passes here, whichever protocol or node it came through.

use super::{Caller, coordinators::is_reserved, transactions::transactional_id_of};
use crate::Node;
use minikafka_metadata::access::CLUSTER_NAME;
use minikafka_types::api::Operation::{self, *};
use minikafka_types::api::{
    AlterSettingsRequest, DescribeSettingsRequest, ListAclsResponse, ListUsersResponse, Resource, ScramCredential,
    UserInfo,
};
use minikafka_types::internal::ConsoleSession;
use minikafka_types::{Code, Error, Result, ensure, error, rpc::Request};

/// No user's or certificate's principal can look like this.
pub const NODE: &str = "Node";

impl Node {
    pub(super) fn is_unrestricted(&self, caller: &Caller) -> bool {
        caller.principal == NODE || self.config().access.as_ref().is_none_or(|access| access.is_super_user(caller))
    }

    pub(crate) fn may(&self, caller: &Caller, operation: Operation, resource: Resource, name: &str) -> bool {
        let Some(access) = &self.config().access else { return true };
        if self.is_unrestricted(caller) {
            return true;
        }
        let image = self.image();
        image
            .allows(&caller.principal, &caller.host, operation, resource, name)
            .unwrap_or(access.allow_without_acls && image.version > 0)
    }

    pub(crate) fn sees(&self, caller: &Caller, topic: &str) -> bool {
        self.may(caller, Describe, Resource::Topic, topic)
    }

    pub fn require(&self, caller: &Caller, operation: Operation, resource: Resource, name: &str) -> Result<()> {
        if self.may(caller, operation, resource, name) {
            return Ok(());
        }
        // A node that has not learned the rules yet must not make a client give up.
        self.known_image()?;
        let (code, what) = match resource {
            Resource::Topic => (Code::TopicAuthorizationFailed, format!("topic {name:?}")),
            Resource::Group => (Code::GroupAuthorizationFailed, format!("group {name:?}")),
            Resource::TransactionalId => {
                (Code::TransactionalIdAuthorizationFailed, format!("transactional id {name:?}"))
            }
            _ => (Code::ClusterAuthorizationFailed, "the cluster".into()),
        };
        Err(Error::new(code, format!("{} has no ACL that allows {operation:?} on {what}", caller.principal)))
    }

    /// Of the operations that there are on a thing, those that the caller may do.
    pub fn allowed_operations(
        &self,
        caller: &Caller,
        resource: Resource,
        name: &str,
    ) -> impl Iterator<Item = Operation> {
        let possible: &[Operation] = match resource {
            Resource::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Resource::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            _ => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        };
        let allowed: Vec<_> =
            possible.iter().copied().filter(|operation| self.may(caller, *operation, resource, name)).collect();
        allowed.into_iter()
    }

    /// For a front end's call that Kafka guards more strictly than what it is answered from.
    pub fn require_on_cluster(&self, caller: &Caller, operation: Operation) -> Result<()> {
        self.require(caller, operation, Resource::Cluster, CLUSTER_NAME)
    }

    pub(super) fn permit_creation(&self, caller: &Caller, topic: &str) -> Result<()> {
        self.require_on_cluster(caller, Create).or_else(|_| self.require(caller, Create, Resource::Topic, topic))?;
        let is_too_early = is_reserved(topic) && self.image().topic(topic).is_err();
        ensure!(!is_too_early || caller.principal == NODE, InvalidTopic, "{topic} is made by the cluster itself");
        Ok(())
    }

    /// The rule of every call. The match has no catch-all, so a new call does not compile without one.
    pub(super) fn permit(&self, caller: &Caller, request: &Request) -> Result<()> {
        let topic = |operation, name: &str| self.require(caller, operation, Resource::Topic, name);
        let group = |operation, name: &str| self.require(caller, operation, Resource::Group, name);
        let cluster = |operation| self.require_on_cluster(caller, operation);
        let transaction = |operation| {
            self.require(caller, operation, Resource::TransactionalId, transactional_id_of(request).unwrap_or_default())
        };
        match request {
            Request::InitTransactions(_)
            | Request::EndTransaction(_)
            | Request::ReleaseTransactionalId(_)
            | Request::AbortTransaction(_) => transaction(Write),
            Request::DescribeTransaction(_) => transaction(Describe),
            // Its transactional id is checked where Kafka's front end comes in too.
            Request::CommitOffsetsInTransaction(request) => {
                let offsets =
                    request.offsets.as_ref().ok_or_else(|| error!(InvalidRequest, "the request names no group"))?;
                group(Read, &offsets.group)
            }
            Request::ListTransactions(_) => Ok(()),
            Request::DescribeProducers(request) => topic(Read, &request.topic),
            Request::AbortInPartition(_) => cluster(Alter).or_else(|refusal| cluster(ClusterAction).or(Err(refusal))),
            // These are checked, or filtered, for each topic or group in them.
            Request::FetchBatches(_) | Request::ListOffsets(_) | Request::Metadata(_) | Request::ListGroups(_) => {
                Ok(())
            }
            // Checked as it is appended, which streams and the Kafka protocol reach without coming here.
            Request::Produce(_) => Ok(()),
            Request::Fetch(request) => topic(Read, &request.topic),
            Request::InitProducer(_)
                if self
                    .config()
                    .access
                    .as_ref()
                    .is_none_or(|access| access.allow_without_acls && !self.image().rules_every_topic()) =>
            {
                Ok(())
            }
            Request::InitProducer(_) if self.image().allows_writing_somewhere(&caller.principal, &caller.host) => {
                Ok(())
            }
            Request::InitProducer(_) => cluster(IdempotentWrite).map_err(|error| Error {
                message: format!("{} has no ACL that allows Write on any topic", caller.principal),
                ..error
            }),
            Request::GroupHeartbeat(request) => group(Read, &request.group),
            Request::ShareGroupHeartbeat(request) => group(Read, &request.group),
            Request::ShareFetch(request) => group(Read, &request.group),
            Request::ShareAcknowledge(request) => group(Read, &request.group),
            Request::ResetShareOffsets(request) => group(Read, &request.group),
            Request::CommitOffsets(request) => group(Read, &request.group),
            Request::FetchOffsets(request) => group(Describe, &request.group),
            Request::DescribeGroup(request) => group(Describe, &request.group),
            Request::DeleteOffsets(request) => group(Delete, &request.group),
            Request::DeleteGroup(request) => group(Delete, &request.group),
            Request::CreateTopic(request) => self.permit_creation(caller, &request.name),
            // Checked for each topic.
            Request::CreateTopics(_) => Ok(()),
            Request::DeleteTopic(request) => topic(Delete, &request.name).or_else(|refusal| {
                // One who may see that it is not there is told so.
                topic(Describe, &request.name)
                    .and_then(|()| self.image().topic(&request.name).map(drop))
                    .and(Err(refusal))
            }),
            Request::Trim(request) => topic(Delete, &request.topic),
            Request::AlterTopic(request) => topic(AlterConfigs, &request.name),
            Request::AddPartitions(request) => topic(Alter, &request.name),
            Request::DescribeSettings(DescribeSettingsRequest { group: Some(name), .. }) => {
                group(DescribeConfigs, name)
            }
            Request::AlterSettings(AlterSettingsRequest { group: Some(name), .. }) => group(AlterConfigs, name),
            Request::AlterSettings(_) | Request::AlterQuota(_) => cluster(AlterConfigs),
            Request::LogLevels(request) if request.set.is_empty() && request.unset.is_empty() => {
                cluster(DescribeConfigs)
            }
            Request::LogLevels(_) => cluster(AlterConfigs),
            Request::ListQuotas(_) => cluster(DescribeConfigs),
            Request::DescribeSettings(request) if request.topic.is_empty() => cluster(DescribeConfigs),
            Request::DescribeSettings(request) => topic(DescribeConfigs, &request.topic),
            Request::DescribeReplicas(request) if !request.topic.is_empty() => topic(Describe, &request.topic),
            Request::DescribeTraffic(request) if !request.topic.is_empty() => topic(Describe, &request.topic),
            Request::DescribeReplicas(_)
            | Request::DescribeTraffic(_)
            | Request::ClusterStatus(_)
            | Request::ListEvents(_)
            | Request::QuorumStatus(_) => cluster(Describe),
            Request::ListUsers(_) | Request::ListAcls(_) => cluster(Describe),
            Request::ChangeQuorum(_)
            | Request::RaiseFormatLevel(_)
            | Request::Reassign(_)
            | Request::Rebalance(_)
            | Request::Drain(_)
            | Request::Elect(_) => cluster(Alter),
            Request::AlterUser(_) | Request::ImportUsers(_) => cluster(Alter),
            Request::ReadMirrorSource(request) => cluster(Alter).and_then(|()| topic(Read, &request.topic)),
            Request::DescribeMirrors(_) => cluster(Describe),
            Request::CheckMirror(_)
            | Request::CreateMirror(_)
            | Request::AlterMirror(_)
            | Request::DeleteMirror(_)
            | Request::PromoteMirror(_) => cluster(Alter),
            Request::AlterAcls(_) => {
                ensure!(
                    self.config().access.is_some(),
                    SecurityDisabled,
                    "ACLs would have no effect: set authorizer.class.name on every node"
                );
                cluster(Alter)
            }
        }
    }

    /// For a session whose cookie has been checked.
    pub async fn end_session(&self, session: ConsoleSession) -> Result<()> {
        self.broker()?.end_session(session).await
    }

    pub(super) fn list_users(&self) -> Result<ListUsersResponse> {
        let image = self.known_image()?;
        let users = image.users.values().map(|user| UserInfo {
            name: user.name.clone(),
            iterations: user.credentials.iter().map(|(mechanism, stored)| (*mechanism, stored.iterations)).collect(),
        });
        Ok(ListUsersResponse { users: users.collect() })
    }

    /// For a mirror's user, who could as well set every password.
    pub fn export_credentials(&self, caller: &Caller) -> Result<Vec<ScramCredential>> {
        self.require_on_cluster(caller, Alter)?;
        Ok(self.known_image()?.credentials().collect())
    }

    pub(super) fn list_acls(&self) -> Result<ListAclsResponse> {
        Ok(ListAclsResponse { acls: self.known_image()?.acls.to_vec() })
    }
}
