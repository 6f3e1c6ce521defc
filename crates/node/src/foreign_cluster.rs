//! Telling a node with another cluster's directory from one that has merely met another cluster's node.

use crate::{context::Context, log_dirs::StartError};
use minikafka_types::internal::{Identity, Voter};
use minikafka_types::text::printable;
use minikafka_types::when_broken;

/// Whether `foreigners` are only a minority of the stored voters, as one is that was wiped and founded a cluster.
fn can_be_outvoted(foreigners: &[&(String, Identity)], stored: &[Voter]) -> bool {
    when_broken!(OutvoteForeignVoter => return false);
    let is_foreign = |voter: &&Voter| foreigners.iter().any(|(_, other)| other.node == voter.node());
    let all_are_voters = foreigners.iter().all(|(_, other)| stored.iter().any(|voter| voter.node() == other.node));
    all_are_voters && 2 * stored.iter().filter(is_foreign).count() < stored.len()
}

/// Fails if the controllers that gave `answers` are running as another cluster than this directory's.
pub fn refuse(context: &Context, answers: &[(String, Identity)]) -> Result<(), StartError> {
    let ours = context.log_dirs.cluster_id();
    if ours.is_empty() || answers.iter().any(|(_, other)| other.cluster_id == ours) {
        return Ok(());
    }
    let foreigners = Vec::from_iter(answers.iter().filter(|(_, other)| !other.cluster_id.is_empty()));
    let Some((_, other)) = foreigners.iter().find(|(_, other)| other.knows_active_controller) else { return Ok(()) };
    if can_be_outvoted(&foreigners, &context.log_dirs.voters()) {
        return Ok(());
    }
    Err(StartError(format!(
        "the directory {} belongs to cluster {ours}, but controller {} runs cluster {}; keep this directory, since it \
         may hold the only copies: if that controller has lost its own, stop it and put that back, and otherwise mend \
         log.dirs or the controllers' addresses here",
        context.log_dirs.paths(),
        other.node,
        printable(&other.cluster_id)
    )))
}
