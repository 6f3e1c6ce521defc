//! A leading replica's part in transactions: letting them begin, and ending them with markers.

use super::{Replica, State};
use minikafka_record::control::Marker;
use minikafka_runtime::wall_ms;
use minikafka_types::api::ProducerInfo;
use minikafka_types::internal::{FencingToken, ProducerHistory, ProducerIdAndEpoch, TransactionSpan};
use minikafka_types::mirrors::is_mirrored_producer;
use minikafka_types::transaction::Outcome;
use minikafka_types::{LeaderEpoch, Result, Typed};
use std::collections::BTreeMap;
use std::sync::Arc;

fn describe(history: &ProducerHistory) -> ProducerInfo {
    let last = history.batches.last().copied().unwrap_or_default();
    let last_sequence = last.first_sequence.wrapping_add(last.last_offset_delta);
    ProducerInfo {
        producer_id: history.id,
        epoch: last.epoch,
        last_sequence: if last.first_sequence < 0 { -1 } else { last_sequence & i32::MAX },
        last_seen: history.last_seen,
        coordinator_epoch: history.coordinator_epoch.into_wire(),
        transaction_start: None,
    }
}

impl Replica {
    /// The present leader epoch, if the producer's next write must first be confirmed by its coordinator.
    pub fn needs_enlisting(&self, producer: ProducerIdAndEpoch) -> Option<LeaderEpoch> {
        let state = &mut *self.lock();
        let (leading, log) = self.leading(state, None).ok()?;
        let may_write = log.derived().transactions.continues(producer) || leading.gate.check(producer).is_ok();
        (!may_write).then_some(state.partition.leader_epoch)
    }

    /// Takes in the coordinator's answer. It counts only in the epoch in which it was asked for.
    pub fn on_enlisted(&self, producer: ProducerIdAndEpoch, token: FencingToken, asked_in: LeaderEpoch) {
        if let Ok((leading, _)) = self.leading(&mut self.lock(), Some(asked_in)) {
            leading.gate.on_enlisted(producer, token);
        }
    }

    /// Appends a coordinator's marker, unless it is here already.
    pub fn append_marker(self: &Arc<Self>, marker: Marker, token: FencingToken, epoch: LeaderEpoch) -> Result<()> {
        let state = &mut *self.lock();
        self.end_missed_transactions(state)?;
        let (leading, log) = self.leading(state, Some(epoch))?;
        log.derived().producers.check_coordinator(marker.producer.id, marker.coordinator_epoch)?;
        if leading.gate.is_repeat(marker.producer.id, token) {
            return Ok(());
        }
        self.end_transaction(state, marker, token)
    }

    /// Aborts a transaction that no coordinator knows of, if it is still open. Returns the leader epoch.
    pub fn abort_hanging(self: &Arc<Self>, hanging: TransactionSpan) -> Result<LeaderEpoch> {
        let state = &mut *self.lock();
        let producer = hanging.producer;
        let derived = self.leading(state, None)?.1.derived();
        if derived.transactions.open_of(producer.id) == Some(&hanging) {
            let coordinator_epoch = derived.producers.coordinator_epoch(producer.id).unwrap_or_default();
            let marker = Marker { producer, outcome: Outcome::Abort, coordinator_epoch };
            self.end_transaction(state, marker, FencingToken::default())?;
        }
        Ok(state.partition.leader_epoch)
    }

    pub(super) fn end_transaction(
        self: &Arc<Self>,
        state: &mut State,
        marker: Marker,
        token: FencingToken,
    ) -> Result<()> {
        self.check_min_isr(state, None)?;
        self.append_new(state, marker.encode(wall_ms()).into())?;
        self.leading(state, None)?.0.gate.on_ended(marker.producer.id, token);
        self.plan_flushes(state);
        Ok(())
    }

    /// What fails is tried again when retention next looks at the replica.
    pub(super) fn end_restored_transactions(self: &Arc<Self>, state: &mut State) {
        if self.end_missed_transactions(state).is_ok() {
            self.abort_from_before_restore(state);
        }
    }

    /// On a leader. Such a transaction has no marker in any partition, and so is absent as a whole.
    fn abort_from_before_restore(self: &Arc<Self>, state: &mut State) {
        let open = state.log.derived().transactions.open().map(|span| span.producer);
        let is_orphan =
            |id| !is_mirrored_producer(id) && self.shared.context.received.borrow().bucket.is_from_before_restore(id);
        for producer in Vec::from_iter(open.filter(|producer| is_orphan(producer.id))) {
            let marker = Marker { producer, outcome: Outcome::Abort, coordinator_epoch: LeaderEpoch::default() };
            if self.end_transaction(state, marker, FencingToken::default()).is_err() {
                return;
            }
            self.advance(state);
        }
    }

    /// Those of this cluster's own producers. None, unless it leads.
    pub fn open_transactions(&self) -> Vec<TransactionSpan> {
        let state = &mut *self.lock();
        if state.leader().is_none() {
            return Vec::new();
        }
        state
            .log
            .derived()
            .transactions
            .open()
            .filter(|span| !is_mirrored_producer(span.producer.id))
            .copied()
            .collect()
    }

    pub fn describe_producers(&self) -> Result<Vec<ProducerInfo>> {
        let state = &mut *self.lock();
        let derived = self.leading(state, None)?.1.derived();
        let mut by_id: BTreeMap<_, _> =
            derived.producers.by_id.iter().map(|(id, known)| (*id, describe(known))).collect();
        for open in derived.transactions.open() {
            let ProducerIdAndEpoch { id: producer_id, epoch } = open.producer;
            let forgotten =
                ProducerInfo { producer_id, epoch, last_sequence: -1, last_seen: open.began_at, ..Default::default() };
            by_id.entry(producer_id).or_insert(forgotten).transaction_start = Some(open.first_offset.0);
        }
        Ok(by_id.into_values().collect())
    }
}
