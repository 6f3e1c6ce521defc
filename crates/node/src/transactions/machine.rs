//! Transactions as a [`Machine`].

use crate::config::NodeConfig;
use crate::coordinator::{Effects, Machine};
use minikafka_metadata::Image;
use minikafka_txn::{Coordinator, Decision, Now};
use minikafka_types::{LeaderEpoch, Result, TRANSACTIONS_TOPIC, api::Record};

impl Machine for Coordinator {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    const PARTITIONS: usize = 16;
    const SEGMENT_BYTES: usize = 2 << 20;
    const OWNER: &'static str = "transaction";

    type Reply = std::convert::Infallible;
    type SideEffect = Decision;

    fn new(config: &NodeConfig, epoch: LeaderEpoch) -> Self {
        Coordinator::new(config.transactions, epoch)
    }

    fn replay(&mut self, record: Record, now: Now) -> Result<()> {
        Coordinator::replay(self, record, now)
    }

    fn owner_of(record: &Record) -> Result<String> {
        minikafka_txn::id_of(record)
    }

    fn take_effects(&mut self) -> Effects<Self> {
        let minikafka_txn::Effects { records, decisions } = Coordinator::take_effects(self);
        Effects { records, replies: Vec::new(), side_effects: decisions }
    }

    fn write_barrier(&mut self) {
        Coordinator::write_barrier(self);
    }

    fn tick(&mut self, now: Now) {
        for id in Coordinator::tick(self, now) {
            tracing::info!("the transaction of {id:?} has timed out, and is aborted");
        }
    }

    fn clean_up(&mut self, _: &Image, now: Now) {
        Coordinator::clean_up(self, now);
    }
}
