//! The controller's end of sessions.

use super::{Controller, Suspicion};
use crate::peers::{Probe, Reception};
use minikafka_metadata::Image;
use minikafka_metadata::{Draft, Heard, Upkeep};
use minikafka_runtime::{Task, spawn};
use minikafka_runtime::{compute, now_ms, sleep_ms, within};
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::{NodeId, Result, ensure};
use std::sync::atomic::Ordering;

/// What the other end of a session has been told.
#[derive(Default)]
struct Sent {
    version: u64,
    reports: Vec<NodeReport>,
}

/// Turns a node away. Unless the quorum `is_outdated`, it must stop.
fn dismiss(peer: &mut Reception, update: SessionUpdate) -> Result<()> {
    let _ = peer.sender.try_send(PeerResponse { body: Some(Answer::Session(update)) });
    Ok(())
}

fn dismissal(cause: String) -> SessionUpdate {
    SessionUpdate { dismissal: Some(cause), ..Default::default() }
}

/// What a node has seen of the metadata.
#[derive(Default)]
struct Seen {
    mark: HistoryMark,
    /// It was once found to be more than the quorum has, which time alone must not heal.
    needs_proof: bool,
}

impl Seen {
    fn is_in(&self, image: &Image) -> bool {
        image.descends_from(&self.mark) && (!self.needs_proof || image.reaches_back_to(&self.mark))
    }
}

impl Controller {
    pub async fn serve_session(&self, first: Heartbeat, peer: &mut Reception) -> Result<()> {
        let stream = self.streams.fetch_add(1, Ordering::Relaxed);
        let mut applied = self.quorum.applied.clone();
        let mut active = self.active.subscribe();
        let mut retired = self.retired.subscribe();
        let node = first.node;

        let mut seen = Seen::default();
        let mut heartbeat = Some(first);
        let mut sent = Sent::default();
        let mut first_probe = None;
        let mut voter = None;
        let patience = 2 * self.context.config.policy.session_timeout_ms;
        loop {
            if *retired.borrow_and_update() {
                return Ok(());
            }
            let answers = heartbeat.as_ref().and_then(|heartbeat| heartbeat.sent_at);
            if let Some(heartbeat) = heartbeat.take() {
                if let Err(refusal) = self.image().check_release(&heartbeat) {
                    return dismiss(peer, dismissal(refusal.message));
                }
                sent.version = heartbeat.metadata_version.max(sent.version);
                seen = Seen { mark: heartbeat.seen.unwrap_or_default(), needs_proof: heartbeat.is_ahead };
                let round_trip_ms = heartbeat.round_trip_ms;
                let known_voter = std::mem::replace(&mut voter, heartbeat.controller.clone());
                self.hear(stream, heartbeat)?;
                if known_voter.is_some() && known_voter != voter && self.leader_has_lost_its_log() {
                    self.suspect(Suspicion::silent(node, round_trip_ms));
                }
            }
            let active_epoch = *active.borrow_and_update();
            if active_epoch.is_some()
                && let Some(alarm) = self.check_history(node, &seen).await?
            {
                return dismiss(peer, SessionUpdate { is_outdated: true, ..dismissal(alarm) });
            }
            let latest = applied.borrow_and_update().clone();
            if first_probe.is_none() {
                first_probe = self.probe_broker(&latest.image, node);
            }
            let update = self.update(active_epoch, &latest, &mut sent);
            let update = SessionUpdate { answers, ..update };
            if within(patience, peer.sender.send(PeerResponse { body: Some(Answer::Session(update)) })).await.is_none()
            {
                return Ok(());
            }
            tokio::select! {
                biased;
                request = within(patience, peer.receiver.recv()) => match request {
                    Some(Some(PeerRequest { body: Some(Body::Heartbeat(next)), .. })) => heartbeat = Some(next),
                    Some(None) => break,
                    _ => return Ok(()),
                },
                _ = active.changed() => {}
                _ = retired.changed() => {}
                Ok(()) = applied.changed(), if self.is_active() => {}
            }
        }
        let dead_at = self.sessions.lock().close(stream, now_ms());
        let is_gone = async {
            if let Some(first) = first_probe
                && let Some(address) = first.await
                && self.context.control_peers.is_gone(&address).await
            {
                return;
            }
            std::future::pending().await
        };
        if within(dead_at.saturating_sub(now_ms()) + 1, is_gone).await.is_some() {
            self.sessions.lock().confirm_gone(stream);
        }
        self.news.notify_one();
        Ok(())
    }

    /// Gives the broker's address if it takes connections from here. Only then does a refusal there mean anything.
    fn probe_broker(&self, image: &Image, id: NodeId) -> Option<Task<Option<String>>> {
        let broker = image.brokers.get(&id).filter(|broker| !broker.fenced)?;
        let address = broker.addresses.get(&broker.peer_listener)?.clone();
        let network = self.context.network.clone();
        Some(spawn(async move { (network.probe(&address).await == Probe::Accepted).then_some(address) }))
    }

    /// Says what is wrong if `node` has seen metadata that the quorum has lost.
    async fn check_history(&self, node: NodeId, seen: &Seen) -> Result<Option<String>> {
        if seen.is_in(&self.image()) {
            return Ok(None);
        }
        // A deposed controller lacks later changes too.
        self.quorum.confirm_leadership().await?;
        let decision = |draft: &mut Draft, _: &mut Upkeep| {
            if seen.is_in(&self.image()) {
                return Ok(None);
            }
            let version = seen.mark.version;
            let alarm =
                format!("node {node} has seen metadata (version {version}) that the controllers no longer have");
            if draft.image.events.iter().all(|event| event.text != alarm) {
                draft.add_event("metadata_lost", "", || alarm.clone());
            }
            Ok(Some(alarm))
        };
        self.decide(decision).await.map(|decided| decided.result)
    }

    fn hear(&self, stream: u64, heartbeat: Heartbeat) -> Result<()> {
        let mut sessions = self.sessions.lock();
        let now = now_ms();
        let id = heartbeat.node;
        if let Some(newcomer) = heartbeat.controller.as_ref().filter(|_| self.is_active()) {
            let image = self.image();
            let voter = image.voters.iter().find(|voter| voter.node() == id && voter.raft_id != newcomer.raft_id);
            let rival = voter.filter(|voter| sessions.outlives(voter, &heartbeat, now));
            ensure!(
                rival.is_none(),
                DuplicateNodeId,
                "node.id {id} is in use by the controller at {}",
                rival.map_or("", |v| &v.address)
            );
        }
        if sessions.hear(stream, heartbeat, now) == Heard::News {
            self.news.notify_one();
        }
        self.heartbeats.notify_waiters();
        Ok(())
    }

    fn update(&self, active_epoch: Option<u64>, applied: &minikafka_quorum::Applied, sent: &mut Sent) -> SessionUpdate {
        let image = &applied.image;
        let (node, raft_id) = (self.context.config.id, self.quorum.raft_id);
        let mut update = SessionUpdate { node, raft_id, active_epoch, ..Default::default() };
        if active_epoch.is_none() {
            update.is_empty = !self.quorum.raft_status().formed;
            update.voters = image.voters.clone();
            return update;
        }
        update.cluster_id = image.cluster_id.clone();
        update.generation = image.generation();
        update.live_controllers = self.live_controllers().iter().map(|voter| voter.raft_id).collect();
        let reports = self.sessions.lock().reports(now_ms());
        if reports != sent.reports {
            sent.reports.clone_from(&reports);
            update.reports = Some(NodeReports { reports });
        }
        if sent.version < image.version {
            match applied.batches_after(sent.version) {
                Some(batches) => update.batches = batches,
                None => update.snapshot = Some(compute(image.is_large(), || image.snapshot().encode())),
            }
            sent.version = image.version;
        }
        update
    }

    pub fn live_controllers(&self) -> Vec<Voter> {
        self.sessions.lock().live(now_ms()).filter_map(|session| session.heartbeat.controller.clone()).collect()
    }

    /// Returns once every live broker answers from `version` or a later one, or after a few seconds.
    pub(super) async fn await_brokers(&self, version: u64) {
        let everywhere = async {
            loop {
                let heard = self.heartbeats.notified();
                let image = self.image();
                let behind = |beat: &Heartbeat| beat.applied_version < version && image.is_live(beat.node);
                if !self.sessions.lock().live(now_ms()).any(|session| behind(&session.heartbeat)) {
                    return;
                }
                heard.await;
            }
        };
        within(20_000, everywhere).await;
    }

    /// Lets brokers that are starting join first, so that a new topic is spread over them too.
    pub(super) async fn await_newcomers(&self) {
        const PATIENCE_MS: u64 = 3000;
        let expects_more = || {
            let image = self.image();
            let sessions = self.sessions.lock();
            let now = now_ms();
            let joining = sessions.live(now).any(|new| {
                new.heartbeat.broker
                    && !image.is_live(new.heartbeat.node)
                    && (now < new.opened + PATIENCE_MS || image.topics.is_empty())
            });
            let unheard = image
                .voters
                .iter()
                .any(|voter| !sessions.live(now).any(|session| session.heartbeat.node == voter.node()));
            joining
                || image.brokers.is_empty()
                || (unheard && image.topics.is_empty() && now < sessions.started() + PATIENCE_MS)
        };
        let all_joined = async {
            while expects_more() {
                sleep_ms(10).await;
            }
        };
        within(PATIENCE_MS, all_joined).await;
    }
}
