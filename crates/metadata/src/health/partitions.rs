//! Sorting a cluster's partitions by what is wrong with them.

use super::{Viewpoint, problem};
use crate::Image;
use minikafka_types::text::{list, sample};
use minikafka_types::{NodeId, api::Problem};
use std::collections::BTreeSet;

/// The lists hold the partitions' labels.
#[derive(Default)]
pub struct PartitionHealth {
    pub total: u32,
    pub moving: u32,
    pub offline: Vec<String>,
    pub under_replicated: Vec<String>,
    pub under_min_isr: Vec<String>,
    /// Without a quorum nobody is fenced, so the metadata goes on naming the dead.
    pub led_by_the_dead: Vec<String>,
    /// Likewise, these wait for a dead follower, or cannot take one back into the ISR.
    pub held_up: Vec<String>,
    /// The brokers that are down, and could bring an offline partition back.
    awaited: BTreeSet<NodeId>,
    without_directory: BTreeSet<NodeId>,
    behind: BTreeSet<NodeId>,
}

impl PartitionHealth {
    pub fn of(image: &Image, view: &Viewpoint, dead: &BTreeSet<NodeId>) -> Self {
        let mut health = Self::default();
        let has_quorum = view.active_controller.is_some();
        let is_unfenced_dead = |id: &NodeId| !has_quorum && dead.contains(id);
        for (topic, partition) in image.partitions() {
            let label = || if (view.visible)(&topic.name) { topic.label(partition) } else { "(hidden)".into() };
            health.total += 1;
            health.moving += u32::from(!partition.target.is_empty());
            let replicas = partition.present_replicas();
            let is_writable = topic.is_writable(partition);
            if partition.leader.is_none() {
                health.offline.push(label());
                health.without_directory.extend(partition.absent.iter().map(|copy| copy.broker));
                let candidates = partition.eligible.iter().chain(&partition.last_known_eligible);
                health.awaited.extend(candidates.filter(|id| !image.is_live(**id)));
            } else if partition.leader.as_ref().is_some_and(is_unfenced_dead) {
                health.led_by_the_dead.push(label());
            } else if partition.isr.iter().any(is_unfenced_dead) || (!has_quorum && !is_writable) {
                health.held_up.push(label());
            } else if partition.isr.len() < replicas.len() {
                health.under_replicated.push(label());
                health.behind.extend(replicas.iter().filter(|id| !partition.isr.contains(id)));
                health.under_min_isr.extend((!is_writable).then(label));
            }
        }
        health
    }

    pub fn stopped_writes(&self) -> Option<Problem> {
        let stopped = [&self.led_by_the_dead[..], &self.held_up].concat();
        (!stopped.is_empty()).then(|| {
            problem(
                format!("writes have stopped in {} of {} partitions: {}", stopped.len(), self.total, sample(&stopped)),
                "they wait for replicas that this node does not hear, and only a quorum can go on without those",
                "bring the quorum back".into(),
            )
        })
    }

    /// Giving up comes last in each, since it may destroy the only complete copy.
    fn advice_for_offline(&self) -> String {
        let give_up = "`minikafka partition elect --accept-data-loss`";
        if !self.awaited.is_empty() {
            format!("start broker {}; only if it is lost for good, run {give_up}", list(&self.awaited))
        } else if !self.without_directory.is_empty() {
            format!(
                "broker {} came back with another directory: restart it with its own disk mounted; only if that is \
                 lost for good, run {give_up}",
                list(&self.without_directory)
            )
        } else {
            format!("if this lasts, every complete copy is damaged or gone: restore one, or run {give_up}")
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if !self.offline.is_empty() {
            let what = format!("offline, with no live replica known to hold every record: {}", sample(&self.offline));
            problems.push(problem(what, "they can be neither written nor read", self.advice_for_offline()));
        }
        let catch_up = || format!("bring broker {} back, or wait for it to catch up", list(&self.behind));
        if !self.under_min_isr.is_empty() {
            let what = format!("below min.insync.replicas: {}", sample(&self.under_min_isr));
            let risk = "writes with acks=all are refused; committed records stay readable";
            problems.push(problem(what, risk, catch_up()));
        }
        if !self.under_replicated.is_empty() {
            let what = format!("under-replicated: {}", sample(&self.under_replicated));
            problems.push(problem(what, "another failure may stop writes to them", catch_up()));
        }
        problems
    }
}
