//! How large partitions are. The metadata does not know, so the brokers are asked when an operator rebalances.

use crate::{Image, tally::final_replicas};
use minikafka_types::internal::PartitionKey;
use std::collections::BTreeMap;

/// A smaller gap between two brokers is not worth any copying.
const MIN_GAP_BYTES: u64 = 16 << 20;
/// Of the heavier broker's bytes. A rebalance begins at the first gap and aims at the second, so that a cluster which
/// is written to does not call for another at once.
const BEGIN_PERCENT: u64 = 20;
const AIM_PERCENT: u64 = 10;

#[derive(Clone, Debug, Default)]
pub struct Sizes(pub BTreeMap<PartitionKey, u64>);

fn differ_by(percent: u64, heavy: u64, light: u64) -> bool {
    heavy.saturating_sub(light) > (heavy / 100 * percent).max(MIN_GAP_BYTES)
}

impl Sizes {
    pub(crate) fn of(&self, key: PartitionKey) -> u64 {
        self.0.get(&key).copied().unwrap_or(0)
    }

    pub(crate) fn are_worth_closing(heavy: u64, light: u64) -> bool {
        differ_by(AIM_PERCENT, heavy, light)
    }

    pub(crate) fn are_uneven(&self, image: &Image) -> bool {
        let staying = image.live_brokers().filter(|broker| !broker.draining);
        let mut held = BTreeMap::from_iter(staying.map(|broker| (broker.id, 0)));
        for (_, partition) in image.partitions() {
            for id in final_replicas(partition) {
                held.entry(*id).and_modify(|bytes| *bytes += self.of(partition.key()));
            }
        }
        held.values()
            .max()
            .zip(held.values().min())
            .is_some_and(|(most, least)| differ_by(BEGIN_PERCENT, *most, *least))
    }
}
