//! One log's part in its node's budget of producers.

use crate::Store;
use minikafka_replica::Producers;
use std::sync::{Arc, atomic::Ordering::Relaxed};

pub struct ProducerShare {
    store: Arc<Store>,
    /// How many producers the store has been told of.
    counted: usize,
}

impl ProducerShare {
    pub fn new(store: &Arc<Store>) -> Self {
        store.logs.fetch_add(1, Relaxed);
        Self { store: store.clone(), counted: 0 }
    }

    pub fn is_current(&self, producers: &Producers) -> bool {
        producers.by_id.len() == self.counted
    }

    /// While the node has too many producers, each log keeps no more than an even share.
    pub fn enforce(&mut self, producers: &mut Producers) {
        let budget = self.store.budgets.producer_states;
        let share = (budget / self.store.logs.load(Relaxed)).max(2);
        if producers.by_id.len() > share && self.store.producer_states.load(Relaxed) >= budget {
            // A tenth at a time, so that not every append has to sort them.
            producers.keep_latest(producers.by_id.len() * 9 / 10);
        }
        self.recount(producers.by_id.len());
    }

    fn recount(&mut self, count: usize) {
        self.store.producer_states.fetch_add(count, Relaxed);
        self.store.producer_states.fetch_sub(self.counted, Relaxed);
        self.counted = count;
    }
}

impl Drop for ProducerShare {
    fn drop(&mut self) {
        self.recount(0);
        self.store.logs.fetch_sub(1, Relaxed);
    }
}
