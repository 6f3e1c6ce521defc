//! What to offer a visitor. The node's API has the last word.

use crate::{Mode, PageRequest};
use minikafka_node::Caller;
use minikafka_types::api::{Acl, ListAclsRequest, Operation, Resource};

impl PageRequest<'_> {
    pub(crate) fn is_writable(&self) -> bool {
        self.console.settings.mode == Mode::On
    }

    pub(crate) fn may(&self, operation: Operation, resource: Resource, name: &str) -> bool {
        self.calls.node.authorizer.require(self.calls.caller, operation, resource, name).is_ok()
    }

    pub(crate) fn may_change(&self, operation: Operation, resource: Resource, name: &str) -> bool {
        self.is_writable() && self.may(operation, resource, name)
    }

    pub(crate) fn may_on_cluster(&self, operation: Operation) -> bool {
        self.calls.node.authorizer.require_on_cluster(self.calls.caller, operation).is_ok()
    }

    pub(crate) fn sees_all(&self, resource: Resource) -> bool {
        self.calls.node.authorizer.sees_all(self.calls.caller, resource)
    }

    /// Under any name at all.
    pub(crate) async fn may_create_topics(&self) -> bool {
        if !self.is_writable() || self.may_on_cluster(Operation::Create) {
            return self.is_writable();
        }
        let allows_it = |acl: &Acl| {
            let is_theirs = [&self.calls.caller.principal[..], "User:*"].contains(&&acl.principal[..]);
            let is_for_creating = [Operation::Create, Operation::All].contains(&acl.operation());
            is_theirs && is_for_creating && acl.resource() == Resource::Topic && !acl.deny
        };
        let acls = self.calls.node.call(&Caller::node(), ListAclsRequest {}).await.unwrap_or_default().acls;
        acls.iter().any(allows_it)
    }
}
