//! What is wrong with a cluster, what that puts at risk, and what to do.

use crate::Image;
use minikafka_types::api::{ClusterStatusResponse, NodeStatus, Problem};
use minikafka_types::text::{list, sample};
use minikafka_types::{Millis, NodeId, Typed, internal::NodeReport, internal::Voter};
use std::collections::{BTreeMap, BTreeSet};

/// What the asked node can see for itself.
pub struct Viewpoint<'a> {
    pub node: NodeId,
    pub listener: &'a str,
    pub active_controller: Option<NodeId>,
    /// For how long it has known none.
    pub stale_ms: Option<Millis>,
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
    Problem { what, risk: risk.into(), advice, ..Default::default() }
}

fn no_quorum(view: &Viewpoint, has_metadata: bool) -> Problem {
    let heard = list(&view.live_controllers);
    let voters = list(view.voters.iter().map(Voter::node));
    let majority = view.voters.len() / 2 + 1;
    let running = view.voters.iter().filter(|voter| view.live_controllers.contains(&voter.node())).count();
    let risk = if has_metadata {
        "no leader can be replaced and no topic changed; what is shown here is stale"
    } else {
        "this node has not read the metadata since it started, so it shows no topics; that does not mean that any is lost"
    };
    let advice = if running < majority {
        format!(
            "start or reconnect controllers until {majority} of them run; if they have new addresses, put those in \
             controller.quorum.voters on every node"
        )
    } else {
        format!(
            "enough controllers run, so if this lasts, they cannot reach each other or have lost their directories; \
             one that came back empty has no vote, so restart them on their own disks until {majority} have those"
        )
    };
    problem(format!("there is no quorum: of controllers {voters}, node {} hears {heard}", view.node), risk, advice)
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
    let mut total = 0;
    // Without a quorum nobody is fenced, so the metadata goes on naming the dead.
    let is_unfenced_dead =
        |id: &NodeId| view.active_controller.is_none() && nodes.get(id).is_some_and(|node| !node.alive);
    let unfenced_dead = BTreeSet::from_iter(nodes.keys().copied().filter(is_unfenced_dead));
    let mut leaderless = Vec::new();
    let mut held_up = Vec::new();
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
        total += 1;
        let owed = partition.present_replicas();
        let is_frozen_below_minimum = view.active_controller.is_none() && !topic.is_writable(partition);
        if partition.leader.is_none() {
            offline.push(label());
            without_directory.extend(partition.absent.iter().map(|copy| copy.broker));
            awaited.extend(
                partition.eligible.iter().chain(&partition.last_known_eligible).filter(|id| !image.is_live(**id)),
            );
        } else if partition.leader.is_some_and(|leader| unfenced_dead.contains(&leader)) {
            leaderless.push(label());
        } else if partition.isr.iter().any(|id| unfenced_dead.contains(id)) || is_frozen_below_minimum {
            held_up.push(label());
        } else if partition.isr.len() < owed.len() {
            thin.push(label());
            behind.extend(owed.iter().filter(|id| !partition.isr.contains(id)));
            stalled.extend((!topic.is_writable(partition)).then(label));
        }
    }

    let mut problems = Vec::new();
    let dead: Vec<NodeId> = nodes.values().filter(|node| !node.alive).map(|node| NodeId(node.id)).collect();
    let stopped = [&leaderless[..], &held_up].concat();
    if !stopped.is_empty() {
        problems.push(problem(
            format!("writes have stopped in {} of {total} partitions: {}", stopped.len(), sample(&stopped)),
            "they wait for replicas that this node does not hear, and only a quorum can go on without those",
            "bring the quorum back".into(),
        ));
    }
    if view.active_controller.is_none() {
        problems.push(no_quorum(view, image.version > 0));
    }
    if image.brokers.is_empty() && view.active_controller.is_some() {
        problems.push(problem(
            "no broker has joined".into(),
            "nothing can be stored",
            "start a node with the broker role".into(),
        ));
    }
    if !dead.is_empty() {
        let advice = "start it again; `minikafka cluster events` says what happened, and `cluster drain` removes a broker for good";
        problems.push(problem(
            if dead.len() == 1 {
                format!("node {} is down", list(&dead))
            } else {
                format!("nodes {} are down", list(&dead))
            },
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
        under_replicated: (thin.len() + held_up.len()) as u32,
        offline: (offline.len() + leaderless.len()) as u32,
        under_min_isr: (stalled.len() + held_up.len()) as u32,
        partitions: total,
        stale_ms: view.stale_ms.filter(|_| view.active_controller.is_none() && image.version > 0),
        nodes: nodes.into_values().collect(),
        problems,
        moving,
        node: view.node.0,
        controller_since: image.controller.since,
    }
}
