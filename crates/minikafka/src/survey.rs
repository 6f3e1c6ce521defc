//! What the commands and the live view both find out about a cluster, and the words that they use for it.

use anyhow::Result;
use minikafka_client::{Client, api::*};

pub fn headline(status: &ClusterStatusResponse) -> String {
    let health = if status.healthy { "healthy" } else { "UNHEALTHY" };
    let controller = status
        .controller
        .map_or("no quorum".into(), |id| format!("controller {id} in epoch {}", status.controller_epoch));
    let alive = status.nodes.iter().filter(|node| node.alive).count();
    let nodes = status.nodes.len();
    format!(
        "{health}: {controller}, {alive}/{nodes} up, {} under-replicated, {} offline",
        status.under_replicated, status.offline
    )
}

pub fn node_state(node: &NodeStatus) -> &'static str {
    match (node.alive, node.draining) {
        (false, _) => "DOWN",
        (true, true) => "draining",
        (true, false) => "up",
    }
}

/// A move with the bytes that it has to copy, and those that it has copied.
pub struct MeasuredMove {
    pub step: Move,
    pub total: u64,
    pub copied: u64,
}

pub async fn measure_moves(client: &Client, moves: Vec<Move>) -> Vec<MeasuredMove> {
    let logs = client
        .replicas(moves.iter().flat_map(|step| step.from.iter().chain(&step.to)).copied().collect(), "", false)
        .await;
    let measured = moves.into_iter().map(|step| {
        let size = |broker: &i32| logs.get(&(step.topic.clone(), step.partition, *broker)).map_or(0, |log| log.bytes);
        let whole = step.from.iter().map(size).max().unwrap_or(0);
        let added = step.to.iter().filter(|id| !step.from.contains(id));
        MeasuredMove {
            total: whole * added.clone().count() as u64,
            copied: added.map(|id| size(id).min(whole)).sum(),
            step,
        }
    });
    measured.collect()
}

/// The moves under way, from any broker's metadata.
pub fn running_moves(topics: &[TopicInfo]) -> Vec<Move> {
    let partitions = topics.iter().flat_map(|topic| topic.partitions.iter().map(move |state| (topic, state)));
    let moves =
        partitions.filter(|(_, state)| !state.adding.is_empty() || !state.removing.is_empty()).map(|(topic, state)| {
            let without = |ids: &[i32]| state.replicas.iter().copied().filter(|id| !ids.contains(id)).collect();
            Move {
                topic: topic.name.clone(),
                partition: state.partition,
                from: without(&state.adding),
                to: without(&state.removing),
            }
        });
    moves.collect()
}

/// Every group with its whole lag, where that is known.
pub async fn groups_with_lag(client: &Client) -> Result<Vec<(GroupInfo, Option<i64>)>> {
    let groups = client.call(ListGroupsRequest { details: true, local: false }).await?.groups;
    let mut lags =
        client.lags(&groups.iter().flat_map(|group| group.offsets.clone()).collect::<Vec<_>>()).await.into_iter();
    let total = |group: GroupInfo| {
        let own: Vec<_> = lags.by_ref().take(group.offsets.len()).collect();
        (group, own.into_iter().try_fold(0i64, |sum, lag| Some(sum.saturating_add(lag?))))
    };
    Ok(groups.into_iter().map(total).collect())
}
