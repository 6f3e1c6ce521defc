//! Whether a node has seen its quorum end, or has only stopped hearing of it.
//!
//! Silence proves nothing: the others may have fenced this node, and acknowledged records without it. But a session
//! delivers in order, so one that the other end closes has told all that there was.

use minikafka_types::Millis;
use minikafka_types::internal::Voter;
use std::collections::BTreeMap;

/// A leader stays active for its lease, after its last follower has gone.
const BEFORE_LOSS_MS: Millis = 3000;
/// Too short for a controller that is not heard to fence this node.
const AFTER_LOSS_MS: Millis = 500;
/// Others may learn of a close this much later.
const HEARSAY_MS: Millis = 50;

#[derive(Default)]
pub struct Witness {
    /// When an active controller was last heard.
    last_touch: Option<Millis>,
    /// By Raft id.
    closed_at: BTreeMap<u64, Millis>,
    /// What the node's last run saw.
    ended_earlier: Vec<u64>,
}

impl Witness {
    pub fn remembering(ended_earlier: Vec<u64>) -> Self {
        Self { ended_earlier, ..Self::default() }
    }

    /// `active_at` is the time, if it is the active controller.
    pub fn on_heard(&mut self, raft_id: u64, active_at: Option<Millis>) {
        self.closed_at.remove(&raft_id);
        if self.ended_earlier.contains(&raft_id) {
            self.ended_earlier.clear();
        }
        if let Some(now) = active_at {
            self.last_touch = Some(now);
            self.closed_at.retain(|_, closed_at| *closed_at + BEFORE_LOSS_MS >= now);
        }
    }

    /// Another controller hears these, so they run again, although this node may not reach them.
    pub fn on_told_of(&mut self, live: &[u64], now: Millis) {
        self.closed_at.retain(|raft_id, closed_at| !live.contains(raft_id) || now < *closed_at + HEARSAY_MS);
        if live.iter().any(|raft_id| self.ended_earlier.contains(raft_id)) {
            self.ended_earlier.clear();
        }
    }

    /// `closed_at` is the time, if the other end has closed a session that it was answering until then.
    pub fn on_lost(&mut self, raft_id: u64, closed_at: Option<Millis>) {
        let is_timely = |now: &Millis| self.last_touch.is_some_and(|last_touch| *now <= last_touch + AFTER_LOSS_MS);
        self.closed_at.extend(closed_at.filter(is_timely).map(|now| (raft_id, now)));
    }

    /// The voters that ended with the quorum. There are none while a majority `is_heard`.
    pub fn ended(&self, voters: &[Voter], is_heard: impl Fn(u64) -> bool) -> Vec<u64> {
        if 2 * voters.iter().filter(|voter| is_heard(voter.raft_id)).count() > voters.len() {
            return Vec::new();
        }
        match self.last_touch {
            Some(_) => self.closed_at.keys().copied().collect(),
            None => self.ended_earlier.clone(),
        }
    }
}

#[test]
fn only_an_end_around_the_loss_of_the_quorum_counts() {
    let voters = [1, 2, 3].map(|raft_id| Voter { raft_id, ..Default::default() });
    let mut witness = Witness::remembering(vec![1]);
    assert_eq!(witness.ended(&voters, |id| id == 3), [1]);
    witness.on_heard(3, Some(1000));
    witness.on_lost(1, Some(1000));
    assert!(witness.ended(&voters, |id| id != 1).is_empty());
    witness.on_heard(3, Some(9000));
    witness.on_lost(2, Some(9100));
    witness.on_lost(3, Some(9900));
    assert_eq!(witness.ended(&voters, |_| false), [2]);
    witness.on_heard(2, None);
    assert!(witness.ended(&voters, |_| false).is_empty());
}
