//! Who holds a transactional id, and which partitions its transaction has.

use crate::{Coordinator, Now, Progress, check_id};
use minikafka_types::api::TransactionState;
use minikafka_types::internal::{Enlist, FencingToken, ProducerIdAndEpoch, StoredTransaction};
use minikafka_types::when_broken;
use minikafka_types::{Error, Millis, Result, ensure, error};

/// Only markers have this epoch. A producer that reaches it gets another id.
pub(crate) const LAST_EPOCH: i32 = i16::MAX as i32;

pub(crate) fn bumped(producer: ProducerIdAndEpoch) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { epoch: producer.epoch.saturating_add(1).min(LAST_EPOCH), ..producer }
}

/// For a producer that is not the one in `transaction`.
pub(crate) fn refusal(id: &str, producer: ProducerIdAndEpoch, transaction: Option<&StoredTransaction>) -> Error {
    match transaction {
        Some(known) if known.previous == Some(producer) && known.state != TransactionState::Empty => {
            error!(ProducerFenced, "the transaction of {id:?} has ended or timed out, and is {}", known.state.name())
        }
        Some(known) if known.producer.id == producer.id => {
            error!(ProducerFenced, "another producer has taken transactional id {id:?} over, or it was aborted")
        }
        _ => error!(InvalidProducerIdMapping, "producer {} does not hold {id:?}, which may have expired", producer.id),
    }
}

impl Coordinator {
    pub(crate) fn held_by(&self, id: &str, producer: ProducerIdAndEpoch) -> Result<&StoredTransaction> {
        let found = self.own(id);
        let is_holder = |known: &&StoredTransaction| {
            when_broken!(FenceAtCoordinator => return true);
            known.producer == producer && producer.epoch < LAST_EPOCH
        };
        found.filter(is_holder).ok_or_else(|| refusal(id, producer, found))
    }

    /// `producer` itself, unless its epochs have run out. Absent while there is no id to replace it with.
    pub(crate) fn usable(&mut self, producer: ProducerIdAndEpoch) -> Option<ProducerIdAndEpoch> {
        when_broken!(RotateProducerId => return Some(producer));
        if producer.epoch < LAST_EPOCH {
            return Some(producer);
        }
        self.fresh_producer()
    }

    fn fresh_producer(&mut self) -> Option<ProducerIdAndEpoch> {
        self.spare_producer_id.take().map(|id| ProducerIdAndEpoch { id, epoch: 0 })
    }

    /// Gives the id to a new producer, or a new epoch to the one that takes itself for `previous` (KIP-360).
    pub fn init(
        &mut self,
        id: &str,
        owner: &str,
        timeout_ms: u32,
        previous: Option<ProducerIdAndEpoch>,
        now: Now,
    ) -> Result<Progress<ProducerIdAndEpoch>> {
        check_id(id)?;
        let max_timeout_ms = self.limits.max_timeout_ms;
        ensure!(
            (1..=max_timeout_ms).contains(&Millis::from(timeout_ms)),
            InvalidTransactionTimeout,
            "a transaction's timeout is 1 ms or more, and at most the transaction.max.timeout.ms of {max_timeout_ms}"
        );
        let blank = StoredTransaction { timeout_ms, owner: owner.into(), ..Default::default() };
        let Some(old) = self.own(id).cloned() else {
            self.make_room_for(owner, now)?;
            let Some(producer) = self.fresh_producer() else { return Ok(Progress::NeedsProducerId) };
            return Ok(self.hand_over(id, StoredTransaction { producer, ..blank }, now));
        };
        let is_retry = previous.is_some() && previous == old.previous;
        let may_go_on = previous.is_none_or(|previous| previous == old.producer) || is_retry;
        ensure!(may_go_on, ProducerFenced, "another producer has taken transactional id {id:?} over");
        if old.state == TransactionState::Ongoing {
            self.fence(id, old, previous, now);
            return Ok(Progress::AwaitsMarkers);
        }
        if old.state.is_decided() {
            return Ok(Progress::AwaitsMarkers);
        }
        let next = if is_retry { old.producer } else { bumped(old.producer) };
        let Some(producer) = self.usable(next) else { return Ok(Progress::NeedsProducerId) };
        let fresh = StoredTransaction { producer, previous, number: old.number, ..blank };
        Ok(self.hand_over(id, fresh, now))
    }

    fn hand_over(&mut self, id: &str, fresh: StoredTransaction, now: Now) -> Progress<ProducerIdAndEpoch> {
        let producer = fresh.producer;
        self.store(id, fresh, now);
        Progress::Done(producer)
    }

    /// Adds partitions to the producer's transaction, which this may begin, or finds that they are in it.
    pub fn enlist(&mut self, request: &Enlist, now: Now) -> Result<Progress<FencingToken>> {
        let id = &request.transactional_id;
        check_id(id)?;
        let old = self.held_by(id, request.producer)?;
        if old.state.is_decided() {
            return Ok(Progress::AwaitsMarkers);
        }
        let is_open = old.state == TransactionState::Ongoing;
        let has_all = is_open && request.partitions.iter().all(|key| old.partitions.binary_search(key).is_ok());
        ensure!(
            has_all || !request.verify_only,
            TransactionAbortable,
            "the partition was not added to the transaction of {id:?}, or that has ended"
        );
        if has_all {
            return Ok(Progress::Done(self.token_of(old)));
        }

        let mut transaction = old.clone();
        if !is_open {
            transaction.state = TransactionState::Ongoing;
            transaction.previous = None;
            transaction.number += 1;
            transaction.started_at = Some(now.wall_ms);
        }
        transaction.partitions.extend(&request.partitions);
        transaction.partitions.sort();
        transaction.partitions.dedup();
        let max = self.limits.max_partitions;
        ensure!(
            transaction.partitions.len() <= max,
            PolicyViolation,
            "a transaction has at most the {max} partitions that transaction.max.partitions allows"
        );
        let token = self.token_of(&transaction);
        self.store(id, transaction, now);
        Ok(Progress::Done(token))
    }

    /// Forgets an id at its producer's wish. One that is not known has been forgotten already.
    pub fn release(&mut self, id: &str, producer: ProducerIdAndEpoch, now: Now) -> Result<Progress<()>> {
        if self.by_id.contains_key(id) {
            let state = self.held_by(id, producer)?.state;
            ensure!(state != TransactionState::Ongoing, InvalidTxnState, "{id:?} has a transaction open");
            if state.is_decided() {
                return Ok(Progress::AwaitsMarkers);
            }
            self.forget(id, now);
        }
        Ok(Progress::Done(()))
    }
}
