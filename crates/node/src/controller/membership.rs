//! Who votes: replacing voters that were wiped or have moved, and changes that an operator asks for.

use super::Controller;
use crate::findings::Concern;
use crate::voter_settings;
use minikafka_metadata::health::problem;
use minikafka_runtime::{now_ms, sleep_ms, spawn, within};
use minikafka_types::api::{ChangeQuorumRequest, QuorumMember, QuorumStatusResponse};
use minikafka_types::{NodeId, Result, ensure, error, internal::Voter, text::list};
use std::sync::Arc;

/// A voter that needs longer than this to store an entry is reported.
const STUCK_MS: u64 = 2000;
const ANNOUNCE_MS: u64 = 1000;

impl Controller {
    pub(super) async fn keep_voters(self: Arc<Self>) {
        self.found_if_new().await;
        if self.quorum.raft_status().voters.iter().map(|voter| voter.raft_id).eq([self.quorum.raft_id]) {
            self.quorum.campaign().await;
        }
        let _watchers = [spawn(self.clone().report_stuck_voters()), spawn(self.clone().announce_recovery())];
        loop {
            sleep_ms(250).await;
            if self.is_active()
                && let Err(error) = self.mend_voters().await
            {
                tracing::debug!("could not mend the voters: {error}");
            }
        }
    }

    /// Until the voters are back, no address that another node knows need lead to the new quorum.
    async fn announce_recovery(self: Arc<Self>) {
        while let image = self.image()
            && !image.awaited_voters().is_empty()
        {
            let is_heard = |id| self.sessions.lock().live(now_ms()).any(|session| session.heartbeat.node == id);
            let unheard = image.brokers.values().filter(|broker| !is_heard(broker.id));
            let addresses = unheard.filter_map(|broker| broker.addresses.get(&broker.peer_listener));
            let addresses = addresses.chain(self.context.config.controller_addresses());
            let tell =
                |address| self.context.control_peers.identify_and_tell(address, image.recovery.as_deref().cloned());
            let told = Vec::from_iter(addresses.map(String::as_str).map(tell));
            futures::join!(futures::future::join_all(told), sleep_ms(ANNOUNCE_MS));
        }
    }

    async fn report_stuck_voters(self: Arc<Self>) {
        loop {
            let due = self.quorum.replication().log_length;
            sleep_ms(STUCK_MS).await;
            let held = self.quorum.replication().held;
            let is_stuck = |voter: &Voter| held.get(&voter.raft_id).is_some_and(|length| *length < due);
            let stuck: Vec<_> =
                self.live_controllers().into_iter().filter(is_stuck).map(|voter| voter.node()).collect();
            let finding = (self.is_active() && !stuck.is_empty()).then(|| {
                problem(
                    format!("controller {} is running, but does not keep up with the metadata log", list(&stuck)),
                    "the quorum can bear fewer further failures",
                    "look at its disk, and at its link to the active controller".into(),
                )
            });
            self.context.report(Concern::StuckVoter, finding);
        }
    }

    async fn mend_voters(&self) -> Result<()> {
        let _turn = self.changing_voters.lock().await;
        let raft_status = self.quorum.raft_status();
        let live = self.live_controllers();
        if raft_status.changing {
            return self.quorum.finish_change().await;
        }
        for voter in raft_status.voters.iter().filter(|voter| !live.contains(voter)) {
            if let Some(successor) = live.iter().find(|other| other.node() == voter.node()) {
                return self.quorum.promote(successor.clone()).await;
            }
        }
        let image = self.image();
        let is_awaited = |other: &Voter| image.awaited_voters().contains(&other.node());
        match live.into_iter().find(|other| is_awaited(other) && !raft_status.voters.contains(other)) {
            Some(returned) => self.quorum.promote(returned).await,
            None => Ok(()),
        }
    }

    /// Wiped and started before the others, such a voter would found a second cluster and take writes.
    fn check_none_founds_alone(&self, wanted: &[Voter]) -> Result<()> {
        let sessions = self.sessions.lock();
        let mut heartbeats = sessions.live(now_ms()).map(|session| &session.heartbeat);
        let is_wanted = |id: NodeId| wanted.iter().any(|voter| voter.node() == id);
        match heartbeats.find(|beat| beat.founds_alone && is_wanted(beat.node) && wanted.len() > 1) {
            None => Ok(()),
            Some(beat) => Err(error!(
                InvalidRequest,
                "node {} names only itself as a voter, so after the loss of its disk it could found a second cluster: \
                 restart it with {}, and then try again",
                beat.node,
                voter_settings::line_for(wanted)
            )),
        }
    }

    pub(super) async fn change_quorum(&self, request: &ChangeQuorumRequest) -> Result<()> {
        self.ensure_active()?;
        let _turn = self.changing_voters.lock().await;
        let id = NodeId(request.id);
        let voters = self.quorum.raft_status().voters;
        let is_awaited = self.image().awaited_voters().contains(&id) && voters.iter().all(|voter| voter.node() != id);
        if is_awaited && request.address.is_none() {
            let give_up = |draft: &mut minikafka_metadata::Draft, _: &mut _| {
                draft.stop_awaiting(id);
                Ok(())
            };
            return self.decide(give_up).await.map(drop);
        }
        let live = self.live_controllers();
        let mut wanted: Vec<Voter> = voters.iter().filter(|voter| voter.node() != id).cloned().collect();
        let newcomer = live.iter().find(|other| other.node() == id).filter(|_| request.address.is_some());
        match &request.address {
            Some(address) => {
                let advice = "start it with the controller role and controller.quorum.bootstrap.servers";
                let newcomer = newcomer.ok_or_else(|| {
                    error!(InvalidRequest, "no controller {id} is in touch with the quorum: {advice}")
                })?;
                ensure!(
                    newcomer.address == *address,
                    InvalidRequest,
                    "controller {id} is at {}, not at {address:?}",
                    newcomer.address
                );
                wanted.push(newcomer.clone());
                self.check_none_founds_alone(&wanted)?;
            }
            None => ensure!(
                wanted.len() < voters.len(),
                ResourceNotFound,
                "node {id} is not a voter; the voters are {}",
                list(voters.iter().map(Voter::node))
            ),
        }
        ensure!(!wanted.is_empty(), InvalidRequest, "node {id} is the last voter");
        let alive = wanted.iter().filter(|voter| live.contains(voter)).count();
        let ids = list(wanted.iter().map(Voter::node));
        ensure!(
            alive > wanted.len() / 2,
            InvalidRequest,
            "that would lose the majority: of voters {ids}, only {alive} would be alive"
        );
        if newcomer.is_none() && id == self.context.config.id {
            self.step_aside().await;
            return Err(error!(NotController, "node {id} is handing over, so that it can be removed"));
        }
        match newcomer {
            Some(newcomer) => self.quorum.promote(newcomer.clone()).await?,
            None => self.quorum.set_voters(wanted.iter().map(|voter| voter.raft_id).collect()).await?,
        }
        let mut applied = self.quorum.applied.clone();
        let recorded = applied.wait_for(|applied| {
            applied.image.voters.len() == wanted.len()
                && wanted.iter().all(|voter| applied.image.voters.contains(voter))
        });
        within(3000, async { drop(recorded.await) }).await;
        Ok(())
    }

    pub fn quorum_status(&self) -> QuorumStatusResponse {
        let image = self.image();
        let sessions = self.sessions.lock();
        let now = now_ms();
        let member = |id, address: &String| {
            let version = sessions.applied_version(id);
            let alive = sessions.live(now).any(|session| session.heartbeat.node == id);
            QuorumMember {
                id: id.0,
                lag: image.version.saturating_sub(version),
                address: address.clone(),
                alive,
                heard_at: sessions
                    .last_heard(id)
                    .map(|heard| minikafka_runtime::wall_ms() - now.saturating_sub(heard) as i64),
                directory_id: image.brokers.get(&id).map_or(0, |broker| broker.directory_id),
            }
        };
        let replication = self.quorum.replication();
        let voter = |voter: &Voter| {
            let held = replication.held.get(&voter.raft_id).copied().unwrap_or(0);
            let unstored = replication.log_length.saturating_sub(held).min(image.version);
            let member = member(voter.node(), &voter.address);
            QuorumMember { lag: member.lag.max(unstored), directory_id: voter.raft_id, ..member }
        };
        let brokers =
            image.brokers.values().filter_map(|broker| Some((broker.id, broker.addresses.get(&broker.peer_listener)?)));
        let controllers = sessions.live(now).filter_map(|session| session.heartbeat.controller.as_ref());
        let mut observers: std::collections::BTreeMap<_, _> =
            brokers.chain(controllers.map(|voter| (voter.node(), &voter.address))).collect();
        observers.retain(|id, _| image.voters.iter().all(|voter| voter.node() != *id));
        QuorumStatusResponse {
            leader: self.context.config.id.0,
            epoch: image.controller.epoch,
            voters: image.voters.iter().map(voter).collect(),
            observers: observers.into_iter().map(|(id, address)| member(id, address)).collect(),
            version: image.version,
        }
    }
}
