//! Evening out what brokers hold, without making their numbers of replicas uneven.

use super::Placement;
use crate::Sizes;
use minikafka_types::NodeId;
use std::collections::{BTreeMap, BTreeSet};

/// How many replicas near the ideal size are tried, on either side of it.
const LOOKAHEAD: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Weighed {
    bytes: u64,
    slot: usize,
}

#[derive(Default)]
struct Holding {
    bytes: u64,
    /// Each moves at most once in a plan.
    movable: BTreeSet<Weighed>,
}

/// One replica goes from the heavier broker to the lighter, and perhaps a smaller one comes back.
struct Trade {
    heavy: NodeId,
    light: NodeId,
    given: Weighed,
    returned: Option<Weighed>,
}

impl Placement<'_> {
    fn holdings(&self) -> BTreeMap<NodeId, Holding> {
        let mut holdings = BTreeMap::from_iter(self.load.keys().map(|id| (*id, Holding::default())));
        for (index, slot) in self.slots.iter().enumerate() {
            let weighed = Weighed { bytes: self.sizes.of(slot.key), slot: index };
            let is_movable = slot.movable && !self.is_internal(slot);
            for id in &slot.replicas {
                let Some(holding) = holdings.get_mut(id) else { continue };
                holding.bytes += weighed.bytes;
                holding.movable.extend(is_movable.then_some(weighed));
            }
        }
        holdings
    }

    fn find_trade(&self, holdings: &BTreeMap<NodeId, Holding>, heavy: NodeId, light: NodeId) -> Option<Trade> {
        let gap = holdings[&heavy].bytes - holdings[&light].bytes;
        let mut returned = None;
        if self.load[&heavy] <= self.load[&light] {
            returned = Some(*holdings[&light].movable.iter().find(|one| self.can_shift(one.slot, light, heavy))?);
        }
        let back = returned.map_or(0, |returned| returned.bytes);
        let ideal = Weighed { bytes: back + gap / 2, slot: usize::MAX };
        let own = &holdings[&heavy].movable;
        let near = own.range(..ideal).rev().take(LOOKAHEAD).chain(own.range(ideal..).take(LOOKAHEAD));
        // Neither two of almost one size, nor one that only turns the gap around.
        let helps = |one: &&Weighed| {
            let shifted = one.bytes.saturating_sub(back);
            shifted > one.bytes / 4 && shifted < gap - gap / 4
        };
        let fitting = near.filter(helps).filter(|one| self.can_shift(one.slot, heavy, light));
        let given = *fitting.min_by_key(|one| one.bytes.abs_diff(ideal.bytes))?;
        Some(Trade { heavy, light, given, returned })
    }

    fn next_trade(&self, holdings: &BTreeMap<NodeId, Holding>) -> Option<Trade> {
        let mut brokers = Vec::from_iter(holdings.keys().copied());
        brokers.sort_by_key(|id| holdings[id].bytes);
        let pairs = brokers.iter().rev().flat_map(|heavy| brokers.iter().map(move |light| (*heavy, *light)));
        let mut uneven =
            pairs.filter(|(heavy, light)| Sizes::are_worth_closing(holdings[heavy].bytes, holdings[light].bytes));
        uneven.find_map(|(heavy, light)| self.find_trade(holdings, heavy, light))
    }

    fn hand_over(&mut self, holdings: &mut BTreeMap<NodeId, Holding>, replica: Weighed, from: NodeId, to: NodeId) {
        self.shift(replica.slot, Some(from), to);
        let giver = holdings.entry(from).or_default();
        giver.bytes -= replica.bytes;
        giver.movable.remove(&replica);
        holdings.entry(to).or_default().bytes += replica.bytes;
    }

    pub(super) fn even_out_bytes(&mut self) {
        if self.sizes.0.is_empty() {
            return;
        }
        let mut holdings = self.holdings();
        while let Some(Trade { heavy, light, given, returned }) = self.next_trade(&holdings) {
            self.hand_over(&mut holdings, given, heavy, light);
            if let Some(returned) = returned {
                self.hand_over(&mut holdings, returned, light, heavy);
            }
        }
    }
}
