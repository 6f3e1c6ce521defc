//! A leader's part in deleting a topic so that it can come back, and after it has.

use super::{Replica, State};
use minikafka_record::control::Marker;
use minikafka_runtime::now_ms;
use minikafka_types::internal::{FencingToken, MissedEnd, TransactionSpan};
use minikafka_types::transaction::Outcome;
use minikafka_types::{LeaderEpoch, Millis, Result, ensure, when_broken};
use std::sync::Arc;

/// Writes go on after this, since the deletion has failed.
pub const SEALED_MS: Millis = 30_000;

impl Replica {
    /// Before the last upload of a topic that is being deleted.
    pub fn seal(&self, epoch: LeaderEpoch) -> Result<()> {
        when_broken!(SealBeforeLastUpload => return Ok(()));
        self.leading(&mut self.lock(), Some(epoch))?.0.sealed_until = Some(now_ms() + SEALED_MS);
        Ok(())
    }

    pub(super) fn check_is_unsealed(&self, sealed_until: Option<Millis>) -> Result<()> {
        ensure!(sealed_until.is_none_or(|until| now_ms() >= until), NotLeader, "topic {} is being deleted", self.topic);
        Ok(())
    }

    /// Writes the markers that were due while the topic was deleted.
    pub(super) fn end_missed_transactions(self: &Arc<Self>, state: &mut State) -> Result<()> {
        when_broken!(EndMissedTransactions => return Ok(()));
        let Some(past) = state.config.past.clone() else { return Ok(()) };
        let derived = self.leading(state, None)?.1.derived();
        let last_epoch = past.missed_ends.last().map_or(LeaderEpoch::NONE, |end| end.leader_epoch);
        let marker_of = |span: &TransactionSpan| {
            let producer = span.producer;
            let began_in = derived.epochs.at(span.first_offset);
            if began_in == LeaderEpoch::NONE || began_in > last_epoch {
                return None;
            }
            let is_its =
                |end: &&MissedEnd| began_in <= end.leader_epoch && end.producer_id.is_none_or(|id| id == producer.id);
            let outcome = Outcome::of_commit_flag(past.missed_ends.iter().find(is_its)?.commit);
            let coordinator_epoch = derived.producers.coordinator_epoch(producer.id).unwrap_or_default();
            Some(Marker { producer, outcome, coordinator_epoch })
        };
        for marker in Vec::from_iter(derived.transactions.open().filter_map(marker_of)) {
            self.end_transaction(state, marker, FencingToken::default())?;
            self.advance(state);
        }
        Ok(())
    }
}
