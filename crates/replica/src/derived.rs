//! What a log's batches imply. It can be saved at any batch, so that nothing before that need be read again.

use crate::{Epochs, Producers};
use minikafka_types::batch::Header;
use minikafka_types::{Offset, internal::LogSummary};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DerivedState {
    pub epochs: Epochs,
    pub producers: Producers,
}

impl DerivedState {
    pub fn from_snapshot(snapshot: LogSummary) -> Self {
        let by_id = snapshot.producers.into_iter().map(|history| (history.id, history)).collect();
        let producers = Producers { by_id, forgotten_below: snapshot.forgotten_below };
        Self { epochs: Epochs(snapshot.epochs), producers }
    }

    /// Takes in the next batch of the log.
    pub fn observe(&mut self, batch: &Header, wall_ms: i64) {
        self.epochs.observe(batch.leader_epoch, batch.base_offset);
        self.producers.observe(batch, wall_ms);
    }

    /// Forgets the batches from `offset` on.
    pub fn truncate(&mut self, offset: Offset) {
        self.epochs.truncate(offset);
        self.producers.truncate(offset);
    }

    /// What a log that begins at `offset`, as at the start of a segment, needs in order to go on from there.
    pub fn snapshot_before(&self, offset: Offset) -> LogSummary {
        let mut before = self.clone();
        before.truncate(offset);
        LogSummary {
            epochs: before.epochs.0,
            producers: before.producers.by_id.into_values().collect(),
            forgotten_below: before.producers.forgotten_below,
        }
    }
}

#[test]
fn a_snapshot_and_the_batches_after_it_give_the_same_state() {
    use minikafka_types::LeaderEpoch;
    let batch = |offset: i64| Header {
        base_offset: Offset(offset),
        leader_epoch: LeaderEpoch(offset as i32 / 7),
        producer_id: offset / 3,
        ..Header::default()
    };
    let mut whole = DerivedState::default();
    for offset in 0..30 {
        whole.observe(&batch(offset), 0);
    }
    for first in 0..=30 {
        let mut resumed = DerivedState::from_snapshot(whole.snapshot_before(Offset(first)));
        for offset in first..30 {
            resumed.observe(&batch(offset), 0);
        }
        assert_eq!(resumed, whole, "from offset {first}");
    }
}
