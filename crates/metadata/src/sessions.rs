//! Who is alive, as one controller hears it. Standbys listen too, so a new controller knows at once who is dead.

use crate::{Conditions, Image, Patience, Policy, reconnect_ms};
use minikafka_types::internal::{Broker, Heartbeat, NodeReport, Voter};
use minikafka_types::when_broken;
use minikafka_types::{Millis, NodeId, Result, ensure, error};
use std::collections::BTreeMap;

/// How long running nodes need to find a controller that has just started or come back.
const DISCOVERY_MS: Millis = 500;
/// A longer gap between two ticks was a hiccup of this controller, and perhaps of its whole machine.
const HICCUP_MS: Millis = 150;
/// A longer one still was this controller's own stall.
const STALL_MS: Millis = 400;

pub struct Session {
    pub heartbeat: Heartbeat,
    pub opened: Millis,
    heard: Millis,
    closed: Option<Millis>,
    /// Nothing listens at its address any more.
    is_gone: bool,
    patience: Patience,
    stream: u64,
}

impl Session {
    fn is_overdue(&self, now: Millis) -> bool {
        let Heartbeat { interval_ms, round_trip_ms, .. } = self.heartbeat;
        now >= self.heard + self.patience.limit_ms(interval_ms.unwrap_or(Millis::MAX), round_trip_ms)
    }
}

pub struct Sessions {
    /// By node and incarnation.
    sessions: BTreeMap<(NodeId, u64), Session>,
    timeout_ms: Millis,
    grace_ms: Millis,
    started: Millis,
    last_tick: Millis,
    /// Silence proves nothing before this.
    deaf_until: Millis,
    /// Nor, before this, does a silence that another controller confirms.
    stalled_until: Millis,
    fresh_patience: Patience,
}

/// Whether a heartbeat may change how a broker is judged.
#[derive(PartialEq)]
pub enum Heard {
    News,
    NothingNew,
}

impl Sessions {
    pub fn new(policy: &Policy, now: Millis) -> Self {
        Self {
            sessions: BTreeMap::new(),
            timeout_ms: policy.session_timeout_ms,
            grace_ms: policy.reconnect_grace_ms,
            started: now,
            last_tick: now,
            deaf_until: now + DISCOVERY_MS,
            stalled_until: now + DISCOVERY_MS,
            fresh_patience: Patience::new(policy),
        }
    }

    /// Notes a heartbeat, unless a later one has come. Streams are numbered in the order they opened here.
    pub fn hear(&mut self, stream: u64, heartbeat: Heartbeat, now: Millis) -> Heard {
        let key = (heartbeat.node, heartbeat.incarnation);
        let old = self.sessions.get(&key);
        // After a split, a stream that its node has given up can arrive behind the one that replaced it.
        if old.is_some_and(|old| (old.heartbeat.sent_at, old.stream) > (heartbeat.sent_at, stream)) {
            return Heard::NothingNew;
        }
        let is_full = |beat: &Heartbeat| beat.condition.as_ref().is_some_and(|condition| condition.disk_full);
        let same = |Session { heartbeat: old, .. }: &Session| {
            old.caught_up == heartbeat.caught_up
                && old.sickness == heartbeat.sickness
                && old.misses == heartbeat.misses
                && is_full(old) == is_full(&heartbeat)
        };
        let is_known = old.is_some_and(|old| same(old) && self.silence(old, now).is_none() && !old.is_overdue(now));
        let opened = old.map_or(now, |old| old.opened);
        let patience =
            old.map_or(self.fresh_patience, |old| old.patience.after_gap(now.saturating_sub(old.heard), now));
        self.sessions
            .insert(key, Session { heartbeat, opened, heard: now, closed: None, is_gone: false, patience, stream });
        if is_known { Heard::NothingNew } else { Heard::News }
    }

    /// Notes that the other end hung up. Returns when that is to count as a death.
    pub fn close(&mut self, stream: u64, now: Millis) -> Millis {
        let Some(session) = self.sessions.values_mut().find(|session| session.stream == stream) else { return now };
        session.closed = Some(now);
        let round_trip_ms = session.heartbeat.round_trip_ms;
        now + self.grace(round_trip_ms)
    }

    /// Notes that the node of a closed stream refuses connections, so that no grace will bring it back.
    pub fn confirm_gone(&mut self, stream: u64) {
        if let Some(session) = self.sessions.values_mut().find(|session| session.stream == stream) {
            session.is_gone = true;
        }
    }

    fn grace(&self, round_trip_ms: Millis) -> Millis {
        self.grace_ms.saturating_add(reconnect_ms(round_trip_ms)).min(self.timeout_ms)
    }

    /// A node cannot connect again while this controller does not run, so that time is not part of its grace.
    fn extend_graces(&mut self, lost_ms: Millis, now: Millis) {
        let mut sessions = std::mem::take(&mut self.sessions);
        for session in sessions.values_mut() {
            let grace = self.grace(session.heartbeat.round_trip_ms);
            if let Some(closed) = session.closed.filter(|closed| closed + grace > self.last_tick) {
                session.closed = Some((closed + lost_ms).min(now));
            }
        }
        self.sessions = sessions;
    }

    /// Must be called well within [`HICCUP_MS`] of the last time.
    pub fn tick(&mut self, now: Millis) {
        let gap = now.saturating_sub(self.last_tick);
        let mut has_stalled = gap > HICCUP_MS;
        when_broken!(ForgiveOwnStall => has_stalled = false);
        if has_stalled {
            self.extend_graces(gap - HICCUP_MS / 2, now);
            if gap > STALL_MS {
                self.deaf_until = now + self.timeout_ms;
                self.stalled_until = self.deaf_until;
            }
        }
        self.last_tick = now;
        self.sessions.retain(|_, session| now < session.heard + 30 * self.timeout_ms);
    }

    /// It may be this node that was cut off, and the others need a moment to reach it again.
    pub fn on_take_over(&mut self, now: Millis) {
        self.deaf_until = self.deaf_until.max(now + DISCOVERY_MS);
    }

    fn silence(&self, session: &Session, now: Millis) -> Option<String> {
        let quiet = now.saturating_sub(session.heard);
        match session.closed.map(|closed| now.saturating_sub(closed)) {
            Some(gone) if session.is_gone || gone >= self.grace(session.heartbeat.round_trip_ms) => {
                Some(format!("its connection closed {gone} ms before"))
            }
            _ => (quiet >= self.timeout_ms).then(|| format!("it was silent for {quiet} ms")),
        }
    }

    /// The nodes that are later than they have been, for this node's heartbeats to tell the other controllers.
    pub fn misses(&self, now: Millis) -> Vec<NodeId> {
        let is_heard = |node| self.live(now).any(|other| other.heartbeat.node == node && !other.is_overdue(now));
        let overdue = self.live(now).filter(|session| now >= self.stalled_until && session.is_overdue(now));
        overdue.map(|session| session.heartbeat.node).filter(|node| !is_heard(*node)).collect()
    }

    /// One controller's silence may be its own link's fault, so it takes two.
    fn is_missed_by_two(&self, session: &Session, now: Millis) -> bool {
        if now < self.stalled_until || !session.is_overdue(now) {
            return false;
        }
        when_broken!(CorroborateHang => return true);
        let misses_it =
            |witness: &&Session| !witness.is_overdue(now) && witness.heartbeat.misses.contains(&session.heartbeat.node);
        self.live(now).filter(misses_it).count() >= 2
    }

    pub fn last_heard(&self, node: NodeId) -> Option<Millis> {
        self.sessions.values().filter(|session| session.heartbeat.node == node).map(|session| session.heard).max()
    }

    /// Why a registered broker cannot serve, if that is known.
    pub fn fault(&self, broker: &Broker, now: Millis) -> Option<String> {
        let deaf = now < self.deaf_until;
        let replaced = self
            .live(now)
            .any(|live| live.heartbeat.node == broker.id && live.heartbeat.incarnation != broker.incarnation);
        match self.sessions.get(&(broker.id, broker.incarnation)) {
            Some(session) if !session.heartbeat.sickness.is_empty() => Some(session.heartbeat.sickness.clone()),
            Some(session) if session.closed.is_none() && self.is_missed_by_two(session, now) => {
                Some(format!("it was silent for {} ms", now - session.heard))
            }
            // After a stall of ours, a node that gave up on us is about to dial again.
            Some(session)
                if deaf && (session.closed.is_none() || now < self.deaf_until.saturating_sub(DISCOVERY_MS)) =>
            {
                None
            }
            Some(session) => self.silence(session, now),
            None if replaced && now >= self.started + DISCOVERY_MS => Some("it restarted".into()),
            None if deaf => None,
            None => (now >= self.started + self.timeout_ms).then(|| "it has not been heard from".into()),
        }
    }

    /// Whether a fenced broker may serve again.
    pub fn is_ready(&self, broker: &Broker, now: Millis) -> bool {
        self.sessions.get(&(broker.id, broker.incarnation)).is_some_and(|session| {
            let healthy = session.heartbeat.caught_up && session.heartbeat.sickness.is_empty();
            healthy && session.closed.is_none() && !session.is_overdue(now) && !broker.stopping
        })
    }

    /// Refuses a second process with the id of a running broker. A crashed one's restart finds the old session gone.
    pub fn check_newcomer(&self, newcomer: &Broker, old: &Broker, now: Millis) -> Result<()> {
        when_broken!(RefuseDuplicateNode => return Ok(()));
        if old.incarnation == newcomer.incarnation || old.stopping {
            return Ok(());
        }
        let id = old.id;
        let sessions = [old, newcomer].map(|broker| self.sessions.get(&(broker.id, broker.incarnation)));
        // Only a heartbeat sent well after the newcomer appeared proves that both run.
        if let [Some(running), Some(second)] = sessions {
            let both_run = running.closed.is_none() && running.heard > second.opened + DISCOVERY_MS;
            let address = old.addresses.get(&old.peer_listener).map_or("", String::as_str);
            ensure!(
                !both_run || self.silence(running, now).is_some(),
                DuplicateNodeId,
                "node.id {id} is in use by the broker at {address}"
            );
        }
        let gone =
            sessions[0].map_or(now >= self.started + DISCOVERY_MS, |session| self.silence(session, now).is_some());
        ensure!(
            gone || (newcomer.directory_id == old.directory_id && old.fenced),
            NotController,
            "waiting for the last run of broker {id} to end"
        );
        Ok(())
    }

    /// Refuses a broker that tells its peers to find it where a running one is.
    pub fn check_address(&self, newcomer: &Broker, image: &Image, now: Millis) -> Result<()> {
        let listener = &newcomer.peer_listener;
        let Some(address) = newcomer.addresses.get(listener) else { return Ok(()) };
        let opened = self.sessions.get(&(newcomer.id, newcomer.incarnation)).map_or(now, |session| session.opened);
        for other in image.brokers.values() {
            let clashes = other.id != newcomer.id && other.addresses.get(&other.peer_listener) == Some(address);
            let session = self.sessions.get(&(other.id, other.incarnation));
            let Some(session) = session.filter(|session| clashes && self.silence(session, now).is_none()) else {
                continue;
            };
            ensure!(
                session.heard <= opened + DISCOVERY_MS,
                DuplicateNodeId,
                "broker {} advertises {address} already; give each broker its own address in advertised.listeners",
                other.id
            );
            // The address may have passed from a broker that has only just died.
            return Err(error!(NotController, "waiting for broker {} to give up {address}", other.id));
        }
        Ok(())
    }

    /// Where a voter says that it is. That differs from the stored address after a move, until a quorum records it.
    pub fn current_address(&self, stored: Voter, now: Millis) -> String {
        let heard = self.live(now).filter_map(|session| session.heartbeat.controller.as_ref());
        let claims = heard.filter(|voter| voter.raft_id == stored.raft_id);
        claims.min_by_key(|voter| **voter != stored).unwrap_or(&stored).address.clone()
    }

    /// Whether `voter` was heard well after the process behind `newcomer` first was, so that both must be running.
    pub fn outlives(&self, voter: &Voter, newcomer: &Heartbeat, now: Millis) -> bool {
        let Some(second) = self.sessions.get(&(newcomer.node, newcomer.incarnation)) else { return false };
        self.live(now).any(|first| {
            // One process changes its voter when the disk of its metadata log fails.
            let is_another = first.heartbeat.incarnation != newcomer.incarnation;
            is_another
                && first.heartbeat.controller.as_ref() == Some(voter)
                && first.heard > second.opened + DISCOVERY_MS
        })
    }

    pub fn live(&self, now: Millis) -> impl Iterator<Item = &Session> {
        self.sessions.values().filter(move |session| session.closed.is_none() && now < session.heard + self.timeout_ms)
    }

    pub fn conditions(&self) -> Conditions {
        let mut sessions: Vec<&Session> = self.sessions.values().collect();
        // The latest run of each node comes last, and wins.
        sessions.sort_by_key(|session| session.heard);
        let beats = sessions.into_iter().map(|session| &session.heartbeat);
        Conditions(beats.map(|beat| (beat.node, beat.condition.clone().unwrap_or_default())).collect())
    }

    pub fn reports(&self, now: Millis) -> Vec<NodeReport> {
        self.live(now).filter_map(|session| session.heartbeat.report.clone()).collect()
    }

    /// What became of a node's latest session, if it has ended.
    pub fn last_words(&self, node: NodeId, now: Millis) -> Option<String> {
        let latest = self
            .sessions
            .values()
            .filter(|session| session.heartbeat.node == node)
            .max_by_key(|session| session.heard)?;
        match (latest.closed, now.saturating_sub(latest.heard)) {
            (Some(closed), _) => {
                Some(format!("node {node}'s connection closed {} ms before", now.saturating_sub(closed)))
            }
            (None, quiet) => (quiet > DISCOVERY_MS).then(|| format!("node {node} was silent for {quiet} ms")),
        }
    }

    /// The latest metadata version that a node was heard to have.
    pub fn applied_version(&self, node: NodeId) -> u64 {
        let beats = self.sessions.values().map(|session| &session.heartbeat);
        beats.filter(|beat| beat.node == node).map(|beat| beat.applied_version).max().unwrap_or(0)
    }

    pub fn started(&self) -> Millis {
        self.started
    }
}

#[test]
fn c11_a_stream_that_arrives_late_does_not_silence_its_successor() {
    let broker = Broker { id: NodeId(1), ..Default::default() };
    let beat = |sent_at| Heartbeat { node: broker.id, sent_at: Some(sent_at), ..Default::default() };
    let mut sessions = Sessions::new(&Policy::default(), 0);
    sessions.hear(0, beat(3000), 3000);
    sessions.hear(1, beat(1000), 3100);
    sessions.close(1, 3100);
    sessions.hear(0, beat(3200), 3200);
    assert_eq!(sessions.fault(&broker, 3400), None);
}
