//! What a log's batches imply. It can be saved at any batch, so that nothing before that need be read again.

use crate::{Admission, Beginning, Epochs, Producers, Transactions};
use minikafka_record::batch::Header;
use minikafka_record::control::Marker;
use minikafka_types::internal::{AbortedRange, LogSummary};
use minikafka_types::transaction::{Gate, Outcome};
use minikafka_types::when_broken;
use minikafka_types::{Offset, Result, ensure};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DerivedState {
    pub epochs: Epochs,
    pub producers: Producers,
    pub transactions: Transactions,
}

impl DerivedState {
    pub fn from_snapshot(snapshot: LogSummary) -> Self {
        let by_id = snapshot.producers.into_iter().map(|history| (history.id, history)).collect();
        Self {
            epochs: Epochs(snapshot.epochs),
            producers: Producers { by_id, forgotten_below: snapshot.forgotten_below },
            transactions: Transactions::restored(snapshot.transactions, snapshot.settled_to),
        }
    }

    /// On the leader: whether a producer's batch may be appended.
    pub fn admit(&self, batch: &Header, beginning: Beginning, gate: &Gate) -> Result<Admission> {
        let producer = batch.producer();
        if batch.is_transactional() {
            self.producers.check_epoch(producer)?;
            if !self.transactions.continues(producer) {
                gate.check(producer)?;
            }
        } else {
            let id = producer.id;
            let is_free = self.transactions.open_of(id).is_none();
            ensure!(is_free, InvalidTxnState, "producer {id} has a transaction open, and this batch is not part of it");
        }
        self.producers.admit_from(batch, beginning)
    }

    /// Takes in the next batch of the log, with which `data` begins. Returns the range that it aborts.
    pub fn observe(&mut self, batch: &Header, data: &[u8], wall_ms: i64) -> Option<AbortedRange> {
        self.epochs.observe(batch.leader_epoch, batch.base_offset);
        self.producers.observe(batch, wall_ms);
        let ended = self.transactions.observe(batch, wall_ms);
        let marker = Marker::parse(batch, data)?;
        self.producers.observe_coordinator(&marker);
        let first_offset = ended.filter(|_| marker.outcome == Outcome::Abort)?.first_offset;
        Some(AbortedRange { producer_id: batch.producer_id, first_offset, marker_offset: batch.base_offset })
    }

    /// Forgets the batches from `offset` on.
    pub fn truncate(&mut self, offset: Offset) {
        self.epochs.truncate(offset);
        self.producers.truncate(offset);
        self.transactions.truncate(offset);
    }

    /// What a log that begins at `offset`, as at the start of a segment, needs in order to go on from there.
    pub fn snapshot_before(&self, offset: Offset) -> LogSummary {
        let mut before = self.clone();
        before.truncate(offset);
        when_broken!(ResetKeepsTransactions => before.transactions = Default::default());
        let transactions = before.transactions.unsettled();
        LogSummary {
            epochs: before.epochs.0,
            producers: before.producers.by_id.into_values().collect(),
            forgotten_below: before.producers.forgotten_below,
            transactions: transactions.copied().collect(),
            settled_to: before.transactions.settled_to(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use minikafka_types::guards::{Guard, proven_by};
    use minikafka_types::internal::FencingToken;
    use minikafka_types::internal::ProducerIdAndEpoch;
    use minikafka_types::{Code, LeaderEpoch};

    const PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 7, epoch: 0 };

    fn in_transaction(offset: i64, base_sequence: i32) -> Header {
        let mut batch = Header {
            base_offset: Offset(offset),
            producer_id: 7,
            producer_epoch: 0,
            base_sequence,
            ..Header::default()
        };
        batch.set_transactional();
        batch
    }

    fn abort(state: &mut DerivedState, offset: i64, epoch: i32) -> Option<AbortedRange> {
        let producer = ProducerIdAndEpoch { epoch, ..PRODUCER };
        let data = Marker { producer, outcome: Outcome::Abort, coordinator_epoch: LeaderEpoch(4) }.encode(0);
        state.observe(&Header { base_offset: Offset(offset), ..Header::parse(&data).unwrap() }, &data, 0)
    }

    fn admitted(state: &DerivedState, base_sequence: i32, gate: &Gate) -> Result<Admission, Code> {
        state.admit(&in_transaction(0, base_sequence), Beginning::AtZero, gate).map_err(|error| error.code)
    }

    fn with_open_transaction() -> DerivedState {
        let mut state = DerivedState::default();
        state.observe(&in_transaction(10, 0), &[], 0);
        state
    }

    #[test]
    fn a_snapshot_and_the_batches_after_it_give_the_same_state() {
        let batch = |offset: i64| Header {
            leader_epoch: LeaderEpoch(offset as i32 / 7),
            producer_id: offset / 3,
            ..in_transaction(offset, 0)
        };
        let mut whole = DerivedState::default();
        for offset in 0..30 {
            whole.observe(&batch(offset), &[], 0);
        }
        for first in 0..=30 {
            let mut resumed = DerivedState::from_snapshot(whole.snapshot_before(Offset(first)));
            for offset in first..30 {
                resumed.observe(&batch(offset), &[], 0);
            }
            assert_eq!(resumed, whole, "from offset {first}");
        }
    }

    #[test]
    fn t1_a_marker_of_a_later_epoch_fences_the_zombie_even_from_its_retries() {
        proven_by(Guard::FenceAtPartition, "left: Ok(Duplicate", || {
            let mut state = with_open_transaction();
            let mut gate = Gate::default();
            gate.on_enlisted(PRODUCER, FencingToken::default());
            abort(&mut state, 11, 1);
            assert_eq!(admitted(&state, 0, &gate), Err(Code::InvalidProducerEpoch));
            assert_eq!(admitted(&state, 1, &gate), Err(Code::InvalidProducerEpoch));
        });
    }

    #[test]
    fn t2_a_write_whose_confirmation_was_overtaken_by_the_marker_is_refused() {
        proven_by(Guard::VerifyTransaction, "left: Ok(New)", || {
            let mut state = with_open_transaction();
            let mut gate = Gate::default();
            abort(&mut state, 11, 0);
            gate.on_ended(7, FencingToken::default());
            gate.on_enlisted(PRODUCER, FencingToken::default());
            assert_eq!(admitted(&state, 1, &gate), Err(Code::InvalidTxnState));
            gate.on_enlisted(PRODUCER, FencingToken { number: 1, ..FencingToken::default() });
            assert_eq!(admitted(&state, 1, &gate), Ok(Admission::New));
        });
    }

    #[test]
    fn t4_the_marker_of_a_deposed_coordinator_is_refused() {
        proven_by(Guard::FenceOldCoordinator, "left: [true, true]", || {
            let mut state = with_open_transaction();
            abort(&mut state, 11, 0);
            let taken = [3, 4].map(|epoch| state.producers.check_coordinator(7, LeaderEpoch(epoch)).is_ok());
            assert_eq!(taken, [false, true]);
        });
    }

    #[test]
    fn t5_a_transaction_holds_readers_until_its_marker_is_committed_and_again_if_that_is_cut() {
        proven_by(Guard::ReopenOnTruncation, "left: 11", || {
            let mut state = with_open_transaction();
            assert_eq!(abort(&mut state, 11, 0).map(|range| range.first_offset), Some(Offset(10)));
            state.transactions.settle(Offset(11));
            assert_eq!(state.transactions.stable_offset(Offset(11)), Offset(10));
            state.truncate(Offset(11));
            assert_eq!(state.transactions.stable_offset(Offset(11)), Offset(10));
            abort(&mut state, 11, 0);
            state.transactions.settle(Offset(12));
            assert_eq!(state.transactions.stable_offset(Offset(12)), Offset(12));
        });
    }

    #[test]
    fn t5_a_reset_follower_learns_of_a_transaction_that_began_before_its_start() {
        proven_by(Guard::ResetKeepsTransactions, "left: 60", || {
            let follower = DerivedState::from_snapshot(with_open_transaction().snapshot_before(Offset(50)));
            assert_eq!(follower.transactions.stable_offset(Offset(60)), Offset(10));
        });
    }
}
