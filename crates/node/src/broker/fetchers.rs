//! The streams from the other brokers that lead partitions of this one.

use super::{Broker, Replica, dirty_set::DirtySet};
use minikafka_metadata::Image;
use minikafka_runtime::{Task, spawn};
use minikafka_types::internal::{self, PartitionKey};
use minikafka_types::{BrokerEpoch, NodeId};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Fetchers(BTreeMap<FetcherKey, Fetcher>);

/// A leader's partitions are spread over several streams, so that no one task has to copy them all.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FetcherKey {
    leader: NodeId,
    /// Each disk has streams of its own, so that one which is full or slow holds up no other.
    log_dir: u64,
    number: u64,
}

/// The partitions of one leader tend to be every third, so a plain remainder would not spread them.
fn fetcher_id_of(key: PartitionKey, fetcher_count: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = key.topic_id.0.wrapping_add(key.index as u64).wrapping_mul(GOLDEN_RATIO);
    ((mixed >> 32) * fetcher_count) >> 32
}

struct Fetcher {
    /// The leader's, when the stream was made.
    broker_epoch: BrokerEpoch,
    positions_due: Arc<DirtySet>,
    _task: Task,
}

impl Fetchers {
    /// Ends the streams from brokers that are fenced or have restarted.
    pub fn drop_stale(&mut self, image: &Image) {
        self.0.retain(|fetcher_id, fetcher| image.live_epoch(fetcher_id.leader) == Some(fetcher.broker_epoch));
    }

    /// Starts the stream that carries a partition from `leader`, if it is not running.
    pub fn of(&mut self, broker: &Arc<Broker>, leader: &internal::Broker, replica: &Replica) -> Arc<DirtySet> {
        let dir = replica.log_dir();
        let number = fetcher_id_of(replica.key, broker.context().config.replica_fetchers);
        let fetcher = self.0.entry(FetcherKey { leader: leader.id, log_dir: dir.id, number }).or_insert_with(|| {
            let address = leader.addresses.get(&leader.peer_listener).cloned().unwrap_or_default();
            let positions_due = Arc::<DirtySet>::default();
            let task = spawn(broker.clone().follow(leader.id, address, dir, positions_due.clone()));
            Fetcher { broker_epoch: leader.epoch, positions_due, _task: task }
        });
        fetcher.positions_due.clone()
    }
}

#[test]
fn every_third_partition_is_spread_evenly_over_any_number_of_fetchers() {
    for fetcher_count in 1..=8 {
        let mut counts = vec![0; fetcher_count as usize];
        for index in (0..30 * fetcher_count as i32).step_by(3) {
            counts[fetcher_id_of(PartitionKey { topic_id: minikafka_types::TopicId(77), index }, fetcher_count)
                as usize] += 1;
        }
        assert!(counts.iter().all(|count| (8..=12).contains(count)), "{counts:?}");
    }
}
