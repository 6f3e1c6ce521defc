//! The streams from the other brokers that lead partitions of this one.

use super::{Broker, dirty_set::DirtySet};
use minikafka_metadata::Image;
use minikafka_runtime::{Task, spawn};
use minikafka_types::{BrokerEpoch, NodeId, internal};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Fetchers(BTreeMap<NodeId, Fetcher>);

struct Fetcher {
    /// The leader's, when the stream was made.
    broker_epoch: BrokerEpoch,
    positions_due: Arc<DirtySet>,
    _task: Task,
}

impl Fetchers {
    /// Ends the streams from brokers that are fenced or have restarted.
    pub fn drop_stale(&mut self, image: &Image) {
        self.0.retain(|leader, fetcher| image.live_epoch(*leader) == Some(fetcher.broker_epoch));
    }

    /// Starts the stream from `leader` if there is none.
    pub fn of(&mut self, broker: &Arc<Broker>, leader: &internal::Broker) -> Arc<DirtySet> {
        let fetcher = self.0.entry(leader.id).or_insert_with(|| {
            let address = leader.addresses.get(&leader.peer_listener).cloned().unwrap_or_default();
            let positions_due = Arc::<DirtySet>::default();
            let task = spawn(broker.clone().follow(leader.id, address, positions_due.clone()));
            Fetcher { broker_epoch: leader.epoch, positions_due, _task: task }
        });
        fetcher.positions_due.clone()
    }
}
