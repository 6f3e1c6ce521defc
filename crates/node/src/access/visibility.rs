//! Keeping the names and values that a caller is denied out of text that is about the whole cluster.

use super::Authorizer;
use crate::caller::Caller;
use minikafka_metadata::access::CLUSTER_NAME;
use minikafka_types::api::Operation::{Describe, DescribeConfigs};
use minikafka_types::api::{DescribeTrafficResponse, Event, MirrorInfo, Problem, Resource};
use minikafka_types::internal::{NamedProblem, NodeReport};

const HIDDEN: &str = "(hidden)";

impl Authorizer {
    /// Whether the caller may know of every name of this kind, as it must to be shown text that can hold any.
    pub fn sees_all(&self, caller: &Caller, resource: Resource) -> bool {
        let Some(access) = &self.context.config.access else { return true };
        let image = self.context.image();
        self.is_unrestricted(caller)
            || image.describes_all(&caller.principal, &caller.host, resource).unwrap_or(access.allow_without_acls)
    }

    pub(crate) fn sees_event(&self, caller: &Caller, event: &Event) -> bool {
        // These spell out values, which take more than the right to know of a name.
        let has_values = ["quota_changed", "settings_changed", "topic_changed"].contains(&event.kind.as_str());
        let operation = if has_values { DescribeConfigs } else { Describe };
        let may = |resource, name: &str| name.is_empty() || self.may(caller, operation, resource, name);
        if event.topic.is_empty() && event.group.is_empty() {
            return !has_values || may(Resource::Cluster, CLUSTER_NAME);
        }
        may(Resource::Topic, &event.topic) && may(Resource::Group, &event.group)
    }

    /// Puts names into those of a node's findings whose names the caller may all know.
    pub(crate) fn with_names(&self, caller: &Caller, mut report: NodeReport) -> NodeReport {
        for NamedProblem { nameless, problem, topic, transactional_id } in std::mem::take(&mut report.named) {
            let may_see = |id: &String| self.may(caller, Describe, Resource::TransactionalId, id);
            let sees_id = transactional_id.as_ref().is_none_or(may_see);
            let mut findings = report.problems.iter_mut().chain(&mut report.warnings);
            if let Some(finding) = findings.find(|finding| finding.what == nameless)
                && sees_id
                && self.sees(caller, &topic)
            {
                *finding = Problem { transactional_id: transactional_id.unwrap_or_default(), ..problem };
            }
        }
        report
    }

    /// The busiest of what the caller may know of. Kafka's clients put their group or transactional id in their own id.
    pub(crate) fn traffic_overview(&self, caller: &Caller) -> DescribeTrafficResponse {
        let mut overview = self.context.metrics.ledger.overview(|topic| self.sees(caller, topic));
        if !self.sees_all(caller, Resource::Group) || !self.sees_all(caller, Resource::TransactionalId) {
            for client in overview.clients.iter_mut().filter(|client| client.principal != caller.principal) {
                client.client_id = HIDDEN.into();
            }
        }
        overview
    }

    /// A mirror's problems quote its source, and so can name any topic or group.
    pub(crate) fn hide_in_mirror(&self, caller: &Caller, mirror: &mut MirrorInfo) {
        mirror.topics.retain(|topic| self.sees(caller, &topic.name));
        let sees_topics = self.sees_all(caller, Resource::Topic);
        for text in [&mut mirror.topic_regex, &mut mirror.exclude_regex, &mut mirror.groups_wait_for] {
            if !sees_topics && !text.is_empty() {
                *text = HIDDEN.into();
            }
        }
        for topic in mirror.late_topics.iter_mut().filter(|topic| !self.sees(caller, topic)) {
            *topic = HIDDEN.into();
        }
        if !sees_topics || !self.sees_all(caller, Resource::Group) || !self.sees_all(caller, Resource::TransactionalId)
        {
            for finding in &mut mirror.findings {
                finding.text = HIDDEN.into();
            }
            for problem in &mut mirror.problems {
                *problem =
                    "a problem is hidden: it takes the right to describe all topics, groups and transactional ids"
                        .into();
            }
            mirror.problems.dedup();
        }
    }
}
