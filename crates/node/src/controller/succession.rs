//! Replacing a leader of the quorum that seems dead, without waiting for Raft's timeouts.
//!
//! A wrong guess costs a pre-vote, which the others refuse while they still hear the leader.

use super::Controller;
use minikafka_metadata::{Policy, reconnect_ms};
use minikafka_runtime::sleep_ms;
use minikafka_types::{Millis, NodeId, internal::Voter};
use std::sync::Arc;

/// Lets every voter stop waiting for the leader before the first of them stands.
const GIVE_UP_MS: Millis = 15;
/// The same for an early try, after which the usual one follows.
const EARLY_GIVE_UP_MS: Millis = 1;
/// Survivors stand one after the other, so that they do not split the vote.
const CAMPAIGN_TURN_MS: Millis = 60;

/// Why a voter may be dead.
#[derive(Clone, Copy, Default)]
pub struct Suspicion {
    node: NodeId,
    round_trip_ms: Millis,
    /// How long it still has to be heard from.
    patience_ms: Millis,
}

impl Suspicion {
    pub fn connection_closed(node: NodeId, round_trip_ms: Millis, policy: &Policy) -> Self {
        // An election takes about the default grace anyway, and ends if the leader is heard during it.
        let extra_grace_ms = policy.reconnect_grace_ms.saturating_sub(Policy::default().reconnect_grace_ms);
        Self { node, round_trip_ms, patience_ms: extra_grace_ms + reconnect_ms(round_trip_ms) }
    }

    pub fn silent(node: NodeId, round_trip_ms: Millis) -> Self {
        Self { node, round_trip_ms, patience_ms: 0 }
    }
}

impl Controller {
    pub fn suspect(&self, suspicion: Suspicion) {
        if self.quorum.raft_status().leader.map(Voter::node_of) == Some(suspicion.node) {
            self.suspicion.send_replace(suspicion);
        }
    }

    /// Whether the leader's node is heard, but as another voter, since the disk of its log has failed.
    pub(super) fn leader_has_lost_its_log(&self) -> bool {
        let Some(leader) = self.quorum.raft_status().leader else { return false };
        let mut of_its_node = self.live_controllers();
        of_its_node.retain(|voter| voter.node() == Voter::node_of(leader));
        !of_its_node.is_empty() && of_its_node.iter().all(|voter| voter.raft_id != leader)
    }

    fn heard_controllers(&self) -> Vec<NodeId> {
        self.context.view.borrow().0.values().filter(|link| !link.is_silent).map(|link| link.node).collect()
    }

    /// A leader that refuses connections will not be heard again, so the first in turn need not wait for that.
    async fn campaign_if_gone(&self, dead: NodeId) {
        let is_first = self.heard_controllers().iter().all(|node| *node >= self.context.config.id);
        let voter = self.quorum.raft_status().voters.into_iter().find(|voter| voter.node() == dead);
        if let Some(voter) = voter.filter(|_| is_first)
            && self.context.control_peers.is_gone(&voter.address).await
        {
            sleep_ms(EARLY_GIVE_UP_MS).await;
            self.quorum.campaign().await;
        }
    }

    pub(super) async fn replace_dead_leaders(self: Arc<Self>) {
        let mut suspicions = self.suspicion.subscribe();
        while suspicions.changed().await.is_ok() {
            let Suspicion { node: dead, round_trip_ms, patience_ms } = *suspicions.borrow_and_update();
            let term = self.quorum.raft_status().term;
            let is_back = || self.heard_controllers().contains(&dead) && !self.leader_has_lost_its_log();
            let is_settled = || self.quorum.raft_status().term != term || is_back();
            let mut view = self.context.view.subscribe();
            let heard_again = async { drop(view.wait_for(|view| view.hears(dead)).await) };
            if minikafka_runtime::within(patience_ms, heard_again).await.is_some() && !self.leader_has_lost_its_log() {
                continue;
            }
            self.quorum.give_up_on(dead).await;
            let early = minikafka_runtime::within(GIVE_UP_MS, self.campaign_if_gone(dead));
            futures::join!(early, sleep_ms(GIVE_UP_MS));
            // A dial, a pre-vote and a vote.
            let turn_ms = CAMPAIGN_TURN_MS + 4 * round_trip_ms;
            for _ in 0..2 {
                let heard = self.heard_controllers();
                let earlier = heard.iter().filter(|node| **node < self.context.config.id).count();
                sleep_ms(earlier as u64 * turn_ms).await;
                if is_settled() {
                    break;
                }
                self.quorum.give_up_on(dead).await;
                self.quorum.campaign().await;
                sleep_ms((heard.len() - earlier) as u64 * turn_ms).await;
            }
        }
    }
}
