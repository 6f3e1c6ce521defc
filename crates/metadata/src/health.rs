//! What is wrong with a cluster, what that puts at risk, and what to do.

use crate::Image;
use minikafka_types::api::{ClusterStatusResponse, NodeStatus, Problem};
use minikafka_types::text::{list, sample};
use minikafka_types::{NodeId, Typed, internal::NodeReport, internal::Voter};
use std::collections::{BTreeMap, BTreeSet};

/// What the asked node can see for itself.
pub struct Viewpoint<'a> {
    pub node: NodeId,
    pub listener: &'a str,
    pub active_controller: Option<NodeId>,
    pub voters: &'a [Voter],
    pub live_controllers: BTreeSet<NodeId>,
    /// Controllers that run with another metadata log than the one that has their vote.
    pub amnesiacs: Vec<NodeId>,
    /// What the live nodes say of themselves.
    pub reports: Vec<NodeReport>,
    /// Whether the caller may know of a topic.
    pub visible: &'a dyn Fn(&str) -> bool,
}

pub fn problem(what: String, risk: &str, advice: String) -> Problem {
    Problem { what, risk: risk.into(), advice }
}

/// Several nodes may have found the same thing.
fn add_distinct(known: &mut Vec<Problem>, more: &[Problem]) {
    for problem in more {
        if !known.contains(problem) {
            known.push(problem.clone());
        }
    }
}

fn shared_addresses(image: &Image) -> impl Iterator<Item = Problem> {
    let mut advertisers = BTreeMap::<&String, BTreeSet<NodeId>>::new();
    for broker in image.live_brokers() {
        for address in broker.addresses.values() {
            advertisers.entry(address).or_default().insert(broker.id);
        }
    }
    advertisers.into_iter().filter(|(_, ids)| ids.len() > 1).map(|(address, ids)| {
        problem(
            format!("brokers {} all advertise {address}", list(ids)),
            "clients on that listener reach only one of them, so writes and reads time out",
            "give each broker its own address in advertised.listeners, and restart it".into(),
        )
    })
}

pub fn status(image: &Image, view: &Viewpoint) -> ClusterStatusResponse {
    let mut nodes = BTreeMap::new();
    for broker in image.brokers.values() {
        let id = broker.id;
        let address = broker.addresses.get(view.listener).cloned().unwrap_or_default();
        let node =
            NodeStatus { id: id.0, address, alive: !broker.fenced, draining: broker.draining, ..Default::default() };
        nodes.insert(id, NodeStatus { roles: vec!["broker".into()], ..node });
    }
    for voter in view.voters {
        let id = voter.node();
        let address = voter.address.clone();
        let node = nodes.entry(id).or_insert(NodeStatus { id: id.0, address, alive: true, ..Default::default() });
        node.roles.push("controller".into());
        node.alive &= view.live_controllers.contains(&id);
    }

    let mut offline = Vec::new();
    let mut stalled = Vec::new();
    let mut thin = Vec::new();
    let mut moving = 0;
    let mut awaited = BTreeSet::new();
    let mut without_directory = BTreeSet::new();
    let mut behind = BTreeSet::new();
    for (topic, partition) in image.partitions() {
        for id in &partition.replicas {
            if let Some(node) = nodes.get_mut(id) {
                node.replicas += 1;
                node.leaders += u32::from(partition.leader == Some(*id));
            }
        }
        let label = || if (view.visible)(&topic.name) { topic.label(partition) } else { "(hidden)".into() };
        moving += u32::from(!partition.target.is_empty());
        let owed = partition.present_replicas();
        if partition.leader.is_none() {
            offline.push(label());
            without_directory.extend(partition.absent.iter().map(|copy| copy.broker));
            awaited.extend(
                partition.eligible.iter().chain(&partition.last_known_eligible).filter(|id| !image.is_live(**id)),
            );
        } else if partition.isr.len() < owed.len() {
            thin.push(label());
            behind.extend(owed.iter().filter(|id| !partition.isr.contains(id)));
            stalled.extend((!topic.is_writable(partition)).then(label));
        }
    }

    let mut problems = Vec::new();
    let dead: Vec<NodeId> = nodes.values().filter(|node| !node.alive).map(|node| NodeId(node.id)).collect();
    if view.active_controller.is_none() {
        let heard = list(&view.live_controllers);
        let voters = list(view.voters.iter().map(Voter::node));
        problems.push(problem(
            format!("there is no quorum: of controllers {voters}, node {} hears {heard}", view.node),
            "no leader can be replaced and no topic changed; what is shown here may be stale",
            format!(
                "start or reconnect controllers until {} of them run; if they have new addresses, put those in \
                 controller.quorum.voters on every node",
                view.voters.len() / 2 + 1
            ),
        ));
    }
    if image.brokers.is_empty() {
        problems.push(problem(
            "no broker has joined".into(),
            "nothing can be stored",
            "start a node with the broker role".into(),
        ));
    }
    if !dead.is_empty() {
        let advice = "start it again; `minikafka cluster events` says what happened, and `cluster drain` removes a broker for good";
        problems.push(problem(
            format!("node {} is down", list(&dead)),
            "the cluster can bear fewer further failures",
            advice.into(),
        ));
    }
    if !view.amnesiacs.is_empty() {
        let what = format!("controller {} has an empty metadata log and is catching up", list(&view.amnesiacs));
        problems.push(problem(what, "it does not vote yet", "wait a moment before stopping another controller".into()));
    }
    if !offline.is_empty() {
        let give_up = "`minikafka partition elect --accept-data-loss`";
        problems.push(problem(
            format!("offline, with no live replica known to hold every record: {}", sample(&offline)),
            "they can be neither written nor read",
            match awaited.is_empty() {
                true if !without_directory.is_empty() => format!(
                    "broker {} came back with another directory: restart it with its own disk mounted; only if that is \
                     lost for good, run {give_up}",
                    list(without_directory)
                ),
                true => format!("if this lasts, every complete copy is damaged or gone: restore one, or run {give_up}"),
                false => {
                    format!("start broker {}; only if it is lost for good, run {give_up}", list::<&NodeId>(awaited))
                }
            },
        ));
    }
    let catch_up = format!("bring broker {} back, or wait for it to catch up", list::<&NodeId>(behind));
    if !stalled.is_empty() {
        let what = format!("below min.insync.replicas: {}", sample(&stalled));
        problems.push(problem(
            what,
            "writes with acks=all are refused; committed records stay readable",
            catch_up.clone(),
        ));
    }
    if !thin.is_empty() {
        problems.push(problem(
            format!("under-replicated: {}", sample(&thin)),
            "another failure may stop writes to them",
            catch_up,
        ));
    }
    problems.extend(shared_addresses(image));
    let mut warnings = Vec::new();
    for report in &view.reports {
        if let Some(node) = nodes.get_mut(&report.node) {
            node.release.clone_from(&report.release);
            node.max_format_level = report.max_format_level;
        }
        add_distinct(&mut problems, &report.problems);
        add_distinct(&mut warnings, &report.warnings);
    }
    if nodes.values().map(|node| node.max_format_level).min() > Some(image.format_level.number()) {
        warnings.push(problem(
            format!("the cluster is at format level {}, and all its nodes support a higher one", image.format_level),
            "what needs the newer formats is switched off",
            "once you will not go back to the older release, run `minikafka cluster upgrade --execute`".into(),
        ));
    }
    ClusterStatusResponse {
        format_level: image.format_level.number(),
        warnings,
        cluster_id: image.cluster_id.clone(),
        healthy: problems.is_empty(),
        controller: view.active_controller.into_wire(),
        controller_epoch: image.controller.epoch,
        under_replicated: thin.len() as u32,
        offline: offline.len() as u32,
        under_min_isr: stalled.len() as u32,
        nodes: nodes.into_values().collect(),
        problems,
        moving,
        node: view.node.0,
        controller_since: image.controller.since,
    }
}
