//! Deciding a transaction, and completing it.

use crate::producers::{bumped, refusal};
use crate::{Coordinator, Decision, Now, Progress, check_id};
use minikafka_types::api::TransactionState::{self, *};
use minikafka_types::internal::{ProducerIdAndEpoch, StoredTransaction};
use minikafka_types::transaction::{Outcome, Protocol};
use minikafka_types::when_broken;
use minikafka_types::{Result, ensure};

fn outcome_of(state: TransactionState) -> Option<Outcome> {
    match state {
        PrepareCommit | CompleteCommit => Some(Outcome::Commit),
        PrepareAbort | CompleteAbort => Some(Outcome::Abort),
        Empty | Ongoing => None,
    }
}

/// For a request to end a transaction that is not open.
fn check_decided(id: &str, state: TransactionState, wanted: Outcome) -> Result<()> {
    let name = state.name();
    ensure!(
        outcome_of(state) == Some(wanted),
        InvalidTxnState,
        "the transaction of {id:?} is {name}: cannot {wanted:?}"
    );
    Ok(())
}

impl Coordinator {
    /// Returns who the producer is from now on.
    pub fn end(
        &mut self,
        id: &str,
        producer: ProducerIdAndEpoch,
        outcome: Outcome,
        protocol: Protocol,
        now: Now,
    ) -> Result<Progress<ProducerIdAndEpoch>> {
        check_id(id)?;
        if let Some(known) = self.ended_at_source(id, producer, protocol) {
            return check_decided(id, known.state, outcome).map(|()| Progress::Done(known.producer));
        }
        let mut keeps_epoch = protocol == Protocol::First;
        when_broken!(BumpEpochAtEnd => keeps_epoch = true);
        if keeps_epoch {
            let old = self.held_by(id, producer)?.clone();
            match old.state {
                Ongoing => self.decide(id, old, outcome, now),
                state => check_decided(id, state, outcome)?,
            }
            return Ok(Progress::Done(producer));
        }

        let is_retry = |known: &&StoredTransaction| known.previous == Some(producer) && known.state != Empty;
        let mut ended_before = self.by_id.get(id).filter(is_retry);
        when_broken!(AnswerRepeatedEnd => ended_before = None);
        if let Some(known) = ended_before {
            check_decided(id, known.state, outcome)?;
            return self.next_producer(id, producer, now);
        }
        let old = self.held_by(id, producer)?.clone();
        if old.state.is_decided() {
            return Ok(Progress::AwaitsMarkers);
        }
        // An abort with nothing open still raises the epoch, since a write may be on its way.
        ensure!(old.state == Ongoing || outcome == Outcome::Abort, InvalidTxnState, "{id:?} has no transaction open");
        let next = StoredTransaction { producer: bumped(producer), previous: Some(producer), ..old };
        self.decide(id, next, outcome, now);
        self.next_producer(id, producer, now)
    }

    fn next_producer(&mut self, id: &str, asker: ProducerIdAndEpoch, now: Now) -> Result<Progress<ProducerIdAndEpoch>> {
        let known = self.by_id.get(id).ok_or_else(|| refusal(id, asker, None))?.producer;
        let Some(producer) = self.usable(known) else { return Ok(Progress::NeedsProducerId) };
        if producer != known {
            self.store(id, StoredTransaction { producer, ..self.by_id[id].clone() }, now);
        }
        Ok(Progress::Done(producer))
    }

    fn decide(&mut self, id: &str, mut transaction: StoredTransaction, outcome: Outcome, now: Now) {
        if transaction.state != Ongoing {
            transaction.started_at = Some(now.wall_ms);
        }
        let has_markers = !transaction.partitions.is_empty();
        transaction.marked_as = has_markers.then_some(transaction.producer);
        transaction.state = match outcome {
            Outcome::Commit if has_markers => PrepareCommit,
            Outcome::Abort if has_markers => PrepareAbort,
            Outcome::Commit => CompleteCommit,
            Outcome::Abort => CompleteAbort,
        };
        self.store(id, transaction, now);
    }

    /// Aborts an open transaction in a new epoch. Only a producer that takes itself for `previous` may go on after it.
    pub(crate) fn fence(&mut self, id: &str, open: StoredTransaction, previous: Option<ProducerIdAndEpoch>, now: Now) {
        self.decide(id, StoredTransaction { producer: bumped(open.producer), previous, ..open }, Outcome::Abort, now);
    }

    /// So that an operator who has looked at one transaction does not abort the next.
    pub fn check_began_at(&self, id: &str, started_at: i64) -> Result<()> {
        let is_meant = self.existing(id)?.started_at == Some(started_at);
        ensure!(is_meant, InvalidTxnState, "nothing was aborted: that transaction of {id:?} has ended");
        Ok(())
    }

    /// An operator's abort.
    pub fn abort(&mut self, id: &str, now: Now) -> Result<()> {
        let known = self.existing(id)?.clone();
        if known.state != Ongoing {
            return check_decided(id, known.state, Outcome::Abort);
        }
        self.fence(id, known, None, now);
        Ok(())
    }

    /// Every partition has committed its marker.
    pub fn complete(&mut self, decision: &Decision, now: Now) {
        let id = &decision.transactional_id;
        let is_meant = |known: &&StoredTransaction| known.state.is_decided() && known.number == decision.token.number;
        let Some(decided) = self.by_id.get(id).filter(is_meant).cloned() else { return };
        let state = if decided.state == PrepareCommit { CompleteCommit } else { CompleteAbort };
        self.store(id, StoredTransaction { state, partitions: Vec::new(), marked_as: None, ..decided }, now);
    }
}
