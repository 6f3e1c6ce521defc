//! What the active controller does unasked. Its memory here is only about timing, and starts afresh at a failover.

use crate::{Conditions, Draft, Image, Policy, Sessions, Sizes, placement, tally::Share};
use minikafka_types::api::RebalanceResponse;
use minikafka_types::internal::{Broker, Partition, PartitionKey};
use minikafka_types::{Millis, NodeId};
use std::collections::{BTreeMap, BTreeSet};

const REVIEW_MS: Millis = 250;
/// Brokers that start together are balanced together.
const STEADY_MS: Millis = 2000;
/// How long a broker that had to give way is not made leader by choice.
const DEMOTION_MS: Millis = 60_000;

#[derive(Default)]
pub struct Upkeep {
    liveness: BTreeMap<NodeId, Liveness>,
    demoted_until: BTreeMap<NodeId, Millis>,
    /// Partitions that cannot commit although a complete replica is live, and since when.
    stuck: BTreeMap<PartitionKey, Millis>,
    next_review: Millis,
    next_preferred: Millis,
    /// Moves are planned again only once these change.
    last_planned: Option<Circumstances>,
    /// The last plan had moves in it.
    is_unsettled: bool,
    reviewed_version: u64,
    rebalancing: bool,
    /// As they were when an operator began the rebalance that runs.
    sizes: Sizes,
    /// Brokers that were taken out of ISRs for their full disks, and when.
    withdrawn: BTreeMap<NodeId, Millis>,
}

#[derive(Clone, Copy)]
struct Liveness {
    is_live: bool,
    since: Millis,
}

/// All that a plan of moves rests on.
#[derive(PartialEq)]
struct Circumstances {
    /// Only while there is work to do. A cluster that is settled stays so through most changes.
    image_version: Option<u64>,
    brokers: BTreeMap<NodeId, Broker>,
    offline: usize,
    pinned: usize,
    replica_gap: usize,
    leader_gap: usize,
    abandoned: BTreeSet<NodeId>,
    even_out: bool,
}

/// Between the live brokers with the most and the least. A gap of one cannot be closed, so it counts as none.
fn gap(image: &Image, count: fn(Share) -> usize) -> usize {
    let counts = || image.live_brokers().map(|broker| count(image.tally.share(broker.id)));
    (counts().max().unwrap_or(0) - counts().min().unwrap_or(0)).saturating_sub(1)
}

/// Who is to be fenced, and who admitted. They are found apart from the draft, which can take long.
#[derive(Default, PartialEq)]
pub struct Verdicts {
    dead: Vec<(NodeId, String)>,
    ready: Vec<NodeId>,
}

impl Verdicts {
    pub fn find(image: &Image, sessions: &Sessions, now: Millis) -> Self {
        let dead = image.live_brokers().filter_map(|broker| Some((broker.id, sessions.fault(broker, now)?)));
        let ready = image.brokers.values().filter(|broker| broker.fenced && sessions.is_ready(broker, now));
        Self { dead: dead.collect(), ready: ready.map(|broker| broker.id).collect() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn carry_out(self, draft: &mut Draft) {
        draft.fence(&self.dead);
        for id in self.ready {
            draft.unfence(id);
        }
    }
}

impl Upkeep {
    pub fn gave_way(&mut self, id: NodeId, now: Millis) {
        self.demoted_until.insert(id, now + DEMOTION_MS);
    }

    fn newly_full(&self, conditions: &Conditions) -> impl Iterator<Item = NodeId> {
        conditions.full().filter(|id| !self.withdrawn.contains_key(id))
    }

    pub fn is_due(&mut self, image: &Image, conditions: &Conditions, now: Millis) -> bool {
        if self.newly_full(conditions).next().is_some() {
            return true;
        }
        let changed = image.version != self.reviewed_version;
        let waiting = !self.stuck.is_empty() || now >= self.next_preferred;
        now >= self.next_review && (changed || waiting || now >= self.next_review + 3 * REVIEW_MS)
    }

    pub fn review(&mut self, draft: &mut Draft, policy: &Policy, now: Millis) {
        let policy = &draft.image.steer(policy);
        draft.relieve();
        self.reviewed_version = draft.image.version - 1;
        self.next_review = now + REVIEW_MS;
        let before = std::mem::take(&mut self.liveness);
        for broker in draft.image.brokers.values() {
            let is_live = !broker.fenced;
            let unchanged = before.get(&broker.id).filter(|known| known.is_live == is_live);
            self.liveness.insert(broker.id, unchanged.copied().unwrap_or(Liveness { is_live, since: now }));
        }
        self.demoted_until.retain(|_, until| now < *until);
        if draft.image.tally.with_eligible > 0 {
            self.unstick(draft, policy, now);
        } else {
            self.stuck.clear();
        }
        for id in Vec::from_iter(draft.conditions.full()) {
            for key in draft.image.keys_where(|partition| partition.leader == Some(id)) {
                draft.hand_over(id, key, &format!("the disk of broker {id} is full"));
            }
        }
        // A disk that hovers at its limit must not have every partition revised several times a second.
        self.withdrawn.retain(|id, since| draft.conditions.is_full(*id) || now < *since + policy.replica_lag_ms);
        for id in Vec::from_iter(self.newly_full(&draft.conditions)) {
            for key in draft.image.keys_where(|partition| partition.isr.contains(&id)) {
                draft.withdraw(id, key, &format!("the disk of broker {id} is full"));
            }
            self.withdrawn.insert(id, now);
        }
        if now >= self.next_preferred {
            self.next_preferred = now + policy.preferred_election_ms.unwrap_or(DEMOTION_MS);
            if policy.preferred_election_ms.is_some() && draft.image.tally.displaced > 0 {
                self.restore_preferred(draft, now);
            }
        }
        self.start_moves(draft, policy, now);
        draft.expire_restorable(policy);
        draft.seal_mirrors();
    }

    fn is_steady(&self, id: NodeId, now: Millis) -> bool {
        self.liveness.get(&id).is_some_and(|known| known.is_live && now >= known.since + STEADY_MS)
    }

    fn restore_preferred(&self, draft: &mut Draft, now: Millis) {
        let resting = draft.image.in_maintenance();
        let welcome =
            |id: NodeId| self.is_steady(id, now) && !self.demoted_until.contains_key(&id) && !resting.contains(&id);
        let keys = draft.image.keys_where(|partition| {
            let (preferred, Some(leader)) = (partition.replicas[0], partition.leader) else { return false };
            leader != preferred && welcome(preferred) && draft.conditions.may_succeed(leader, preferred)
        });
        for key in keys {
            draft.elect_preferred(key);
        }
    }

    /// A live, complete replica that its leader does not hear from suggests that the leader is the one who is cut off.
    fn unstick(&mut self, draft: &mut Draft, policy: &Policy, now: Millis) {
        let before = std::mem::take(&mut self.stuck);
        let keys = draft.image.keys_where(|partition| partition.leader.is_some() && !partition.eligible.is_empty());
        for key in keys {
            let Some((_, partition @ &Partition { leader: Some(leader), .. })) = draft.image.partition(key) else {
                continue;
            };
            let live: Vec<NodeId> = partition.eligible.iter().copied().filter(|id| draft.image.is_live(*id)).collect();
            let successors = draft.conditions.unexplained(leader, &live);
            let successor = successors.iter().copied().min_by_key(|id| self.demoted_until.get(id).copied());
            let Some(successor) = successor.filter(|_| successors.len() >= partition.isr.len()) else { continue };
            let since = before.get(&key).copied().unwrap_or(now);
            if now < since + policy.replica_lag_ms {
                self.stuck.insert(key, since);
            } else {
                self.gave_way(leader, now);
                draft.revise(key, &format!("no replica could catch up with broker {leader}"), |partition| {
                    partition.isr = vec![successor]
                });
            }
        }
    }

    fn abandoned(&self, image: &Image, policy: &Policy, now: Millis) -> BTreeSet<NodeId> {
        let resting = image.in_maintenance();
        let dead =
            self.liveness.iter().filter(|(_, known)| !known.is_live && now - known.since >= policy.rebuild_after_ms);
        dead.map(|(id, _)| *id)
            .filter(|id| (policy.auto_rebalance || self.rebalancing) && !resting.contains(id))
            .collect()
    }

    fn start_moves(&mut self, draft: &mut Draft, policy: &Policy, now: Millis) {
        let steady = draft.image.live_brokers().all(|broker| self.is_steady(broker.id, now));
        let even_out = (policy.auto_rebalance && steady && draft.image.in_maintenance().is_empty()) || self.rebalancing;
        let abandoned = self.abandoned(&draft.image, policy, now);
        let image = &draft.image;
        let running = image.tally.moving;
        let is_emptying = !abandoned.is_empty() || image.brokers.values().any(|broker| broker.draining);
        let has_work = self.is_unsettled || self.rebalancing || running > 0 || is_emptying;
        let circumstances = Circumstances {
            image_version: has_work.then_some(self.reviewed_version),
            brokers: image.brokers.clone(),
            offline: image.tally.offline,
            pinned: image.tally.pinned,
            replica_gap: gap(image, |share| share.replicas),
            leader_gap: gap(image, |share| share.preferred),
            abandoned,
            even_out,
        };
        if self.last_planned.as_ref() == Some(&circumstances) {
            return;
        }
        draft.remove_drained();
        let image = draft.image.clone();
        let (copies, reorders): (Vec<_>, Vec<_>) =
            placement::plan(&image, &circumstances.abandoned, even_out, &self.sizes).into_iter().partition(
                |(key, to)| {
                    image
                        .partition(*key)
                        .is_some_and(|(_, partition)| !to.iter().all(|id| partition.replicas.contains(id)))
                },
            );
        self.is_unsettled = running + copies.len() + reorders.len() > 0;
        self.rebalancing &= self.is_unsettled;
        if !self.rebalancing {
            self.sizes = Sizes::default();
        }
        if copies.is_empty() && running == 0 {
            for (key, to) in reorders {
                draft.start_move(key, to, false);
            }
        }
        // A running move that gets a new target takes no further room.
        let mut room = policy.max_moves.saturating_sub(running);
        for (key, to) in copies {
            let redirected = image.partition(key).is_some_and(|(_, partition)| !partition.target.is_empty());
            if redirected || room > 0 {
                room -= usize::from(!redirected);
                draft.start_move(key, to, false);
            }
        }
        self.last_planned = Some(circumstances);
    }

    fn moves(&self, image: &Image, policy: &Policy, even_out: bool, sizes: &Sizes, now: Millis) -> RebalanceResponse {
        let plan = placement::plan(image, &self.abandoned(image, &image.steer(policy), now), even_out, sizes);
        let planned = plan.into_iter().filter_map(|(key, to)| image.describe_move(key, to)).collect();
        RebalanceResponse { planned, running: image.running_moves() }
    }

    /// The moves that empty brokers.
    pub fn evacuation(&self, image: &Image, policy: &Policy, now: Millis) -> RebalanceResponse {
        self.moves(image, policy, false, &Sizes::default(), now)
    }

    /// The moves that remain. With `execute` they are carried out, a few at a time, even if that is not automatic.
    ///
    /// A rebalance that runs keeps to the sizes that it began with, or it might never end.
    pub fn rebalance(
        &mut self,
        image: &Image,
        policy: &Policy,
        measured: Option<Sizes>,
        execute: bool,
        now: Millis,
    ) -> RebalanceResponse {
        let measured = measured.filter(|sizes| self.sizes.0.is_empty() && sizes.are_uneven(image));
        let moves = self.moves(image, policy, true, measured.as_ref().unwrap_or(&self.sizes), now);
        if execute {
            self.rebalancing = true;
            self.last_planned = None;
            self.sizes = measured.unwrap_or_else(|| std::mem::take(&mut self.sizes));
        }
        moves
    }
}
