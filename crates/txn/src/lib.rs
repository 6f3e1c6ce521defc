//! The coordinator of the transactional ids in one partition of `__transaction_state`.
//!
//! There is no clock or I/O here. Each call leaves its [`Effects`]; the caller appends the records, and neither answers
//! nor sends a marker until they are committed.

mod describe;
mod ending;
mod following;
mod owners;
mod producers;
#[cfg(test)]
mod tests;
mod timers;

pub use minikafka_types::coordinator::Now;

use minikafka_types::api::{Record, TransactionState};
use minikafka_types::internal::{FencingToken, PartitionKey, ProducerIdAndEpoch, StoredTransaction};
use minikafka_types::transaction::Outcome;
use minikafka_types::when_broken;
use minikafka_types::{LeaderEpoch, Millis, Result, Typed, ensure, error};
use std::collections::{BTreeMap, BTreeSet};

/// The first byte of every stored key.
const VERSION: u8 = 1;
const MAX_ID_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For one user at one coordinator.
    pub max_ids: usize,
    /// In one transaction.
    pub max_partitions: usize,
    pub max_timeout_ms: Millis,
    pub id_expiration_ms: Millis,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_ids: 10_000, max_partitions: 10_000, max_timeout_ms: 900_000, id_expiration_ms: 7 * 86_400_000 }
    }
}

/// How far a call has come.
#[derive(Debug, PartialEq)]
pub enum Progress<T> {
    Done(T),
    /// Call again once the markers of the id's last transaction are written.
    AwaitsMarkers,
    /// Call again after [`Coordinator::give_producer_id`].
    NeedsProducerId,
}

/// The outcome of a transaction, which its partitions must be told. Then call [`Coordinator::complete`].
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub transactional_id: String,
    pub producer: ProducerIdAndEpoch,
    pub outcome: Outcome,
    pub token: FencingToken,
    pub partitions: Vec<PartitionKey>,
}

#[derive(Default)]
pub struct Effects {
    pub records: Vec<Record>,
    pub decisions: Vec<Decision>,
}

#[derive(Default)]
pub struct Coordinator {
    limits: Limits,
    epoch: LeaderEpoch,
    by_id: BTreeMap<String, StoredTransaction>,
    by_owner: owners::IdsByOwner,
    /// When each open transaction times out.
    deadlines: BTreeMap<String, Millis>,
    /// The ids whose decisions have not been handed out.
    untold: BTreeSet<String>,
    spare_producer_id: Option<i64>,
    effects: Effects,
}

pub fn check_id(id: &str) -> Result<()> {
    ensure!((1..=MAX_ID_BYTES).contains(&id.len()), InvalidRequest, "a transactional id has 1 to {MAX_ID_BYTES} bytes");
    Ok(())
}

fn malformed(cause: impl std::fmt::Display) -> minikafka_types::Error {
    error!(Storage, "a stored transaction is malformed: {cause}")
}

/// The transactional id that a stored record is about.
pub fn id_of(record: &Record) -> Result<String> {
    let (version, id) = record.key.as_ref().and_then(|key| key.split_first()).unwrap_or((&0, &[]));
    ensure!(*version == VERSION, Storage, "a stored transaction has version {version}, from a newer release");
    String::from_utf8(id.into()).map_err(malformed)
}

impl Coordinator {
    /// `epoch` is the leader epoch of its partition.
    pub fn new(limits: Limits, epoch: LeaderEpoch) -> Self {
        Self { limits, epoch, ..Self::default() }
    }

    /// Takes in a stored record. A decision that was not completed is handed out again.
    pub fn replay(&mut self, record: Record, now: Now) -> Result<()> {
        let id = id_of(&record)?;
        let stored = record.value.map(StoredTransaction::decode).transpose().map_err(malformed)?;
        self.deadlines.remove(&id);
        self.put(&id, stored, now);
        when_broken!(ResumeDecisions => self.untold.clear());
        Ok(())
    }

    pub fn take_effects(&mut self) -> Effects {
        let decisions = std::mem::take(&mut self.untold).into_iter().filter_map(|id| self.decision_of(id)).collect();
        Effects { decisions, ..std::mem::take(&mut self.effects) }
    }

    pub fn give_producer_id(&mut self, id: i64) {
        self.spare_producer_id = Some(id);
    }

    /// A record that changes nothing. Its commit proves that this is still the coordinator.
    pub fn write_barrier(&mut self) {
        self.write("", None);
    }

    fn token_of(&self, transaction: &StoredTransaction) -> FencingToken {
        FencingToken { coordinator_epoch: self.epoch, number: transaction.number }
    }

    fn decision_of(&self, transactional_id: String) -> Option<Decision> {
        let transaction = self.by_id.get(&transactional_id)?;
        Some(Decision {
            transactional_id,
            producer: transaction.marked_as?,
            outcome: Outcome::of_commit_flag(transaction.state == TransactionState::PrepareCommit),
            token: self.token_of(transaction),
            partitions: transaction.partitions.clone(),
        })
    }

    fn put(&mut self, id: &str, transaction: Option<StoredTransaction>, now: Now) {
        let old = self.by_id.remove(id);
        if let Some(old) = &old {
            self.by_owner.remove(id, old);
        }
        if let Some(new) = &transaction {
            self.by_owner.add(id, new);
        }
        let state = transaction.as_ref().map_or(TransactionState::Empty, |transaction| transaction.state);
        if !state.is_decided() {
            self.untold.remove(id);
        } else if old.is_none_or(|old| old.state != state) {
            self.untold.insert(id.into());
        }
        self.keep_deadline(id, transaction.as_ref(), now);
        self.by_id.extend(transaction.map(|transaction| (id.into(), transaction)));
    }

    fn write(&mut self, id: &str, transaction: Option<StoredTransaction>) {
        let key = [&[VERSION], id.as_bytes()].concat();
        let value = transaction.map(|transaction| transaction.encode().into());
        self.effects.records.push(Record { key: Some(key.into()), value, ..Record::default() });
    }

    fn store(&mut self, id: &str, mut transaction: StoredTransaction, now: Now) {
        transaction.updated_at = now.wall_ms;
        self.write(id, Some(transaction.clone()));
        self.put(id, Some(transaction), now);
    }

    fn forget(&mut self, id: &str, now: Now) {
        self.write(id, None);
        self.put(id, None, now);
    }
}
