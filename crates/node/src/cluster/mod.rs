//! Describing the cluster from this node's own image, which needs no quorum.

mod calls;

use crate::access::Authorizer;
use crate::call::MAX_WAIT_MS;
use crate::caller::Caller;
use crate::context::Context;
use crate::local_replicas::LocalReplicas;
use minikafka_metadata::health::{self, Viewpoint};
use minikafka_types::api::*;
use minikafka_types::{NodeId, Result, internal::Voter};
use std::sync::Arc;

pub struct Cluster {
    pub(crate) context: Arc<Context>,
    pub(crate) authorizer: Authorizer,
    pub(crate) replicas: LocalReplicas,
}

impl Cluster {
    pub(crate) fn cluster_status(&self, caller: &Caller) -> ClusterStatusResponse {
        let voters = self.context.voters();
        let image = self.context.image();
        let view = self.context.view.borrow();
        let active_controller = view.active().map(|(_, link)| link.node);
        let node = self.context.config.id;
        let listener = &caller.listener;
        let live_controllers = view.live_controllers();
        let heard = view.active().map_or(&[][..], |(_, link)| &link.live_controllers);
        let replaced = |voter: &&Voter| {
            !heard.contains(&voter.raft_id) && heard.iter().any(|id| Voter::node_of(*id) == voter.node())
        };
        let amnesiacs = voters.iter().filter(replaced).map(Voter::node).collect();
        let is_founded = !self.context.log_dirs.cluster_id().is_empty() || view.0.values().any(|link| !link.is_empty);
        let is_empty = |id: &NodeId| view.0.values().any(|link| link.node == *id && link.is_empty);
        let empty_voters = voters.iter().map(Voter::node).filter(is_empty);
        let empty_voters = empty_voters.filter(|_| is_founded && active_controller.is_none()).collect();
        let relayed = view.active().into_iter().flat_map(|(_, link)| &link.reports);
        let mut reports: Vec<_> = relayed.filter(|report| report.node != node).cloned().collect();
        reports.push(self.context.status.borrow().findings.report(node));
        reports.sort_by_key(|report| report.node);
        let reports = reports.into_iter().map(|report| self.authorizer.with_names(caller, report)).collect();
        health::status(
            &image,
            &Viewpoint {
                node,
                listener,
                active_controller,
                stale_ms: Some(self.context.adrift_ms().unwrap_or(0)),
                voters: &voters,
                live_controllers,
                amnesiacs,
                empty_voters,
                reports,
                visible: &|topic| self.authorizer.sees(caller, topic),
            },
        )
    }

    pub(crate) async fn list_events(&self, caller: &Caller, request: ListEventsRequest) -> ListEventsResponse {
        self.context
            .image_where(MAX_WAIT_MS.min(request.max_wait_ms.into()), |image| image.last_event() > request.after)
            .await;
        let image = self.context.image();
        let events = image
            .events
            .iter()
            .filter(|event| event.sequence > request.after && self.authorizer.sees_event(caller, event));
        ListEventsResponse { events: events.map(|event| Event::clone(event)).collect() }
    }

    pub(crate) fn describe_traffic(
        &self,
        caller: &Caller,
        request: DescribeTrafficRequest,
    ) -> Result<DescribeTrafficResponse> {
        let metrics = &self.context.metrics;
        if !request.topic.is_empty() {
            return Ok(metrics.ledger.topics(|topic| topic == request.topic));
        }
        Ok(DescribeTrafficResponse { history: metrics.history.samples(), ..self.authorizer.traffic_overview(caller) })
    }

    pub(crate) fn describe_replicas(
        &self,
        caller: &Caller,
        request: DescribeReplicasRequest,
    ) -> Result<DescribeReplicasResponse> {
        let named = std::collections::BTreeSet::from_iter(&request.topics);
        let dirs = self.context.log_dirs.all();
        let mut disks = Vec::from_iter(dirs.iter().map(|dir| crate::disks::describe(&self.context, dir)));
        let all = self.replicas.broker()?.all_replicas();
        for replica in &all {
            let id = replica.log_dir().id;
            for (_, disk) in dirs.iter().zip(&mut disks).filter(|(dir, _)| dir.id == id) {
                disk.replicas += 1;
            }
        }
        let wanted = all
            .into_iter()
            .filter(|replica| request.topic.is_empty() || replica.topic == request.topic)
            .filter(|replica| named.is_empty() || named.contains(&replica.topic));
        let (seen, hidden): (Vec<_>, Vec<_>) = wanted.partition(|replica| self.authorizer.sees(caller, &replica.topic));
        let mut stored_bytes = 0;
        let described = seen.iter().filter_map(|replica| replica.describe(request.leaders_only, &dirs));
        let replicas =
            described.inspect(|replica| stored_bytes += replica.bytes).filter(|_| !request.totals_only).collect();
        Ok(DescribeReplicasResponse {
            replicas,
            stored_bytes: hidden.is_empty().then_some(stored_bytes),
            directory: disks.first().map(|disk| disk.path.clone()).unwrap_or_default(),
            disk_total_bytes: disks.iter().filter_map(|disk| disk.total_bytes).sum(),
            disk_free_bytes: disks.iter().filter_map(|disk| disk.free_bytes).sum(),
            disks,
        })
    }
}
