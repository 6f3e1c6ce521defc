//! Comparing what a node's settings say of the quorum with what is there.

use crate::context::Context;
use crate::findings::Concern;
use minikafka_metadata::{Image, health::problem};
use minikafka_types::internal::{Identity, Voter};
use minikafka_types::{NodeId, text::list};

fn setting<'a>(voters: impl Iterator<Item = (NodeId, &'a String)>) -> String {
    let entries: Vec<String> = voters.map(|(id, address)| format!("{id}@{address}")).collect();
    format!("controller.quorum.voters={}", entries.join(","))
}

/// The line that names `voters`.
pub fn line_for(voters: &[Voter]) -> String {
    setting(voters.iter().map(|voter| (voter.node(), &voter.address)))
}

pub fn compare_with_stored(context: &Context, image: &Image) {
    // After a recovery they are on their way to what they were.
    let stored = if image.awaited_voters().is_empty() { &image.voters[..] } else { &[] };
    let own = context.config.id;
    let configured = &context.config.voters;
    let as_configured = setting(configured.iter().map(|(id, address)| (*id, address)));
    let as_stored = line_for(stored);
    let differs = !configured.is_empty() && !stored.is_empty() && as_configured != as_stored;
    let what =
        || format!("node {own} has {as_configured}, but the voters are {}", list(stored.iter().map(Voter::node)));

    let missing: Vec<_> = configured.iter().filter(|(id, _)| stored.iter().all(|voter| voter.node() != *id)).collect();
    let promises_more = configured.len() > stored.len() || missing.iter().any(|(id, _)| *id == own);
    let too_few = (differs && promises_more).then(|| {
        let commands = missing.iter().map(|(id, address)| format!("`minikafka quorum add {id}@{address}`"));
        problem(
            what(),
            "the setting does not change a cluster that exists, so it can bear fewer failures than it seems",
            format!("run {}; or, if that is not wanted, restart the node with {as_stored}", list(commands)),
        )
    });
    let would_found = (context.config.founds_alone() && stored.len() > 1 && !promises_more).then(|| {
        problem(
            what(),
            "with an empty directory the node could found a second cluster",
            format!("restart it with {as_stored}"),
        )
    });
    let outdated = (differs && !promises_more && would_found.is_none()).then(|| {
        problem(
            what(),
            "with an empty directory the node may not find the cluster",
            format!("set {as_stored} for its next start"),
        )
    });
    context.report(Concern::MissingVoters, too_few.or(would_found));
    context.report(Concern::OutdatedVoters, outdated);
}

/// Says what to set if `answers`, from all bootstrap servers that are up, show that nobody will found a cluster.
pub fn check_for_founders(context: &Context, answers: &[(String, Identity)]) {
    let config = &context.config;
    if !config.voters.is_empty() {
        return;
    }
    let nothing_there = context.log_dirs.cluster_id().is_empty() && answers.iter().all(|(_, other)| !other.formed);
    let finding = nothing_there.then(|| {
        let others = answers.iter().map(|(address, other)| (other.node, address));
        let mut founders: Vec<_> = others.chain(config.controller_address.iter().map(|own| (config.id, own))).collect();
        founders.sort();
        problem(
            format!("no cluster exists at controller.quorum.bootstrap.servers ({})", list(&config.bootstrap_servers)),
            "that setting only finds a cluster, so none is founded",
            format!("to found one, list all its first controllers on each, as in {}", setting(founders.into_iter())),
        )
    });
    context.report(Concern::NoCluster, finding);
}
