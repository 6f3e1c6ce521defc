//! What the active controller does unasked. Its memory here is only about timing, and starts afresh at a failover.

use crate::{Draft, Image, Policy, Sessions, placement};
use minikafka_types::api::RebalanceResponse;
use minikafka_types::internal::{Partition, PartitionKey};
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
    /// Some partition would be in `stuck`, were it not for what its brokers say of themselves.
    has_candidates: bool,
    next_review: Millis,
    next_preferred: Millis,
    /// Moves are planned again only once these change.
    last_planned: Option<Circumstances>,
    reviewed_version: u64,
    rebalancing: bool,
}

#[derive(Clone, Copy)]
struct Liveness {
    is_live: bool,
    since: Millis,
}

/// All that a plan of moves rests on.
#[derive(PartialEq)]
struct Circumstances {
    image_version: u64,
    abandoned: BTreeSet<NodeId>,
    even_out: bool,
}

impl Upkeep {
    /// Fences the dead and admits the ready.
    pub fn judge_brokers(draft: &mut Draft, sessions: &Sessions, now: Millis) {
        let faults = draft.image.live_brokers().filter_map(|broker| Some((broker.id, sessions.fault(broker, now)?)));
        draft.fence(&faults.collect::<Vec<_>>());
        let ready = draft.image.brokers.values().filter(|broker| broker.fenced && sessions.is_ready(broker, now));
        for id in ready.map(|broker| broker.id).collect::<Vec<_>>() {
            draft.unfence(id);
        }
    }

    /// Whether [`Self::judge_brokers`] has anything to do. Unlike a draft, this costs next to nothing.
    pub fn has_verdict(image: &Image, sessions: &Sessions, now: Millis) -> bool {
        image.brokers.values().any(|broker| {
            if broker.fenced { sessions.is_ready(broker, now) } else { sessions.fault(broker, now).is_some() }
        })
    }

    pub fn gave_way(&mut self, id: NodeId, now: Millis) {
        self.demoted_until.insert(id, now + DEMOTION_MS);
    }

    pub fn is_due(&mut self, image: &Image, now: Millis) -> bool {
        let changed = image.version != self.reviewed_version;
        let waiting = !self.stuck.is_empty() || now >= self.next_preferred;
        now >= self.next_review && (changed || waiting || now >= self.next_review + 3 * REVIEW_MS)
    }

    pub fn review(&mut self, draft: &mut Draft, policy: &Policy, now: Millis) {
        let changed = std::mem::replace(&mut self.reviewed_version, draft.image.version - 1) != draft.image.version - 1;
        self.next_review = now + REVIEW_MS;
        let before = std::mem::take(&mut self.liveness);
        for broker in draft.image.brokers.values() {
            let is_live = !broker.fenced;
            let unchanged = before.get(&broker.id).filter(|known| known.is_live == is_live);
            self.liveness.insert(broker.id, unchanged.copied().unwrap_or(Liveness { is_live, since: now }));
        }
        self.demoted_until.retain(|_, until| now < *until);
        if changed || self.has_candidates {
            self.unstick(draft, policy, now);
        }
        if draft.conditions.any_full() {
            Self::relieve_full_leaders(draft);
        }
        if now >= self.next_preferred {
            self.next_preferred = now + policy.preferred_election_ms.unwrap_or(DEMOTION_MS);
            if policy.preferred_election_ms.is_some() {
                self.restore_preferred(draft, now);
            }
        }
        self.start_moves(draft, policy, now);
    }

    fn is_steady(&self, id: NodeId, now: Millis) -> bool {
        self.liveness.get(&id).is_some_and(|known| known.is_live && now >= known.since + STEADY_MS)
    }

    fn restore_preferred(&self, draft: &mut Draft, now: Millis) {
        let welcome = |id: NodeId| self.is_steady(id, now) && !self.demoted_until.contains_key(&id);
        let keys = draft.image.keys_where(|partition| {
            let (preferred, Some(leader)) = (partition.replicas[0], partition.leader) else { return false };
            leader != preferred && welcome(preferred) && draft.conditions.may_succeed(leader, preferred)
        });
        for key in keys {
            draft.elect_preferred(key);
        }
    }

    /// A leader with a full disk can take no writes, but one of its followers may.
    fn relieve_full_leaders(draft: &mut Draft) {
        let is_led_by_full = |partition: &Partition| partition.leader.is_some_and(|id| draft.conditions.is_full(id));
        for key in draft.image.keys_where(is_led_by_full) {
            let Some((_, Partition { leader: Some(leader), isr, .. })) = draft.image.partition(key) else { continue };
            let Some(&heir) = isr.iter().find(|heir| draft.conditions.may_succeed(*leader, **heir)) else { continue };
            let reason = format!("the disk of broker {leader} is full");
            draft.revise(key, &reason, |partition| partition.leader = Some(heir));
        }
    }

    /// A live, complete replica that its leader does not hear from suggests that the leader is the one who is cut off.
    fn unstick(&mut self, draft: &mut Draft, policy: &Policy, now: Millis) {
        let before = std::mem::take(&mut self.stuck);
        let keys = draft.image.keys_where(|partition| partition.leader.is_some() && !partition.eligible.is_empty());
        self.has_candidates = !keys.is_empty();
        for key in keys {
            let Some((_, partition @ &Partition { leader: Some(leader), .. })) = draft.image.partition(key) else {
                continue;
            };
            let live: Vec<NodeId> = partition.eligible.iter().copied().filter(|id| draft.image.is_live(*id)).collect();
            let heirs = draft.conditions.unexplained(leader, &live);
            let heir = heirs.iter().copied().min_by_key(|id| self.demoted_until.get(id).copied());
            let Some(heir) = heir.filter(|_| heirs.len() >= partition.isr.len()) else { continue };
            let since = before.get(&key).copied().unwrap_or(now);
            if now < since + policy.replica_lag_ms {
                self.stuck.insert(key, since);
            } else {
                self.gave_way(leader, now);
                draft.revise(key, &format!("no replica could catch up with broker {leader}"), |partition| {
                    partition.isr = vec![heir]
                });
            }
        }
    }

    fn abandoned(&self, policy: &Policy, now: Millis) -> BTreeSet<NodeId> {
        let dead =
            self.liveness.iter().filter(|(_, known)| !known.is_live && now >= known.since + policy.rebuild_after_ms);
        dead.map(|(id, _)| *id).filter(|_| policy.auto_rebalance || self.rebalancing).collect()
    }

    fn start_moves(&mut self, draft: &mut Draft, policy: &Policy, now: Millis) {
        let steady = draft.image.live_brokers().all(|broker| self.is_steady(broker.id, now));
        let even_out = (policy.auto_rebalance && steady) || self.rebalancing;
        let circumstances =
            Circumstances { image_version: self.reviewed_version, abandoned: self.abandoned(policy, now), even_out };
        if self.last_planned.as_ref() == Some(&circumstances) {
            return;
        }
        draft.remove_drained();
        let image = draft.image.clone();
        let running = image.partitions().filter(|(_, partition)| !partition.target.is_empty()).count();
        let (copies, reorders): (Vec<_>, Vec<_>) =
            placement::plan(&image, &circumstances.abandoned, even_out).into_iter().partition(|(key, to)| {
                image.partition(*key).is_some_and(|(_, partition)| !to.iter().all(|id| partition.replicas.contains(id)))
            });
        self.rebalancing &= running + copies.len() + reorders.len() > 0;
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

    /// The moves that remain. With `execute` they are carried out, a few at a time, even if that is not automatic.
    pub fn rebalance(
        &mut self,
        image: &Image,
        policy: &Policy,
        even_out: bool,
        execute: bool,
        now: Millis,
    ) -> RebalanceResponse {
        self.rebalancing |= execute;
        let plan = placement::plan(image, &self.abandoned(policy, now), even_out);
        let planned = plan.into_iter().filter_map(|(key, to)| image.describe_move(key, to)).collect();
        RebalanceResponse { planned, running: image.running_moves() }
    }
}
