//! The transactions that a source is known to have committed.
//!
//! A forced promotion finds some of them open in a partition whose copy was behind. To abort them there would tear them,
//! and drop records that were acknowledged. Only the second protocol of KIP-890 lets a marker in one partition speak for
//! another, since it gives each transaction an epoch of its own.

use minikafka_types::internal::ProducerIdAndEpoch;
use std::collections::{HashSet, VecDeque};

/// About 4 MB. The oldest are forgotten.
const MAX_COMMITS: usize = 100_000;

#[derive(Default)]
pub struct RecentCommits {
    known: HashSet<ProducerIdAndEpoch>,
    order: VecDeque<ProducerIdAndEpoch>,
}

impl RecentCommits {
    pub fn add(&mut self, transaction: ProducerIdAndEpoch) {
        if self.known.insert(transaction) {
            self.order.push_back(transaction);
        }
        if self.order.len() > MAX_COMMITS
            && let Some(oldest) = self.order.pop_front()
        {
            self.known.remove(&oldest);
        }
    }

    pub fn has(&self, transaction: &ProducerIdAndEpoch) -> bool {
        self.known.contains(transaction)
    }
}
