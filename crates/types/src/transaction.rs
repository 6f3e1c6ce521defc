//! What logs, coordinators and clients all know of transactions.

use crate::api::{ProducerIdentity, TransactionState};
use crate::internal::{FencingToken, ProducerIdAndEpoch};
use crate::when_broken;
use crate::{Result, ensure, error};
use std::cmp::Ordering;
use std::collections::BTreeMap;

/// Beyond this a [`Gate`] forgets the half that was quiet longest.
const MAX_GATE_ENTRIES: usize = 20_000;

/// The numbers are those of Kafka's control records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

/// The two versions of KIP-890.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The producer adds partitions itself, and keeps its epoch from one transaction to the next.
    First,
    /// A write adds its partition, and each transaction has an epoch of its own.
    Second,
}

impl Outcome {
    pub fn of_commit_flag(commit: bool) -> Self {
        if commit { Self::Commit } else { Self::Abort }
    }
}

impl ProducerIdAndEpoch {
    pub fn holding(self, transactional_id: &str) -> ProducerIdentity {
        ProducerIdentity { transactional_id: transactional_id.into(), producer_id: self.id, epoch: self.epoch }
    }
}

impl ProducerIdentity {
    #[doc(hidden)]
    pub fn id_and_epoch(&self) -> ProducerIdAndEpoch {
        ProducerIdAndEpoch { id: self.producer_id, epoch: self.epoch }
    }
}

impl TransactionState {
    /// As Kafka writes it.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether its outcome is settled, and its markers are being written.
    pub fn is_decided(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }

    /// Whether it may be holding readers back.
    pub fn is_unfinished(self) -> bool {
        self == Self::Ongoing || self.is_decided()
    }
}

impl Ord for FencingToken {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.coordinator_epoch, self.number).cmp(&(other.coordinator_epoch, other.number))
    }
}

impl PartialOrd for FencingToken {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What a leader has heard from coordinators of each producer's latest transaction.
///
/// A write opens a transaction only once the coordinator has confirmed it. That answer can be overtaken by the marker,
/// and a marker by its own retry, so the tokens decide.
#[derive(Default)]
pub struct Gate {
    by_producer: BTreeMap<i64, Heard>,
    count: u64,
}

#[derive(Clone, Copy)]
struct Heard {
    token: FencingToken,
    /// Absent once it has ended.
    open_epoch: Option<i32>,
    /// The gate's count at the time.
    order: u64,
}

impl Gate {
    fn note(&mut self, producer_id: i64, token: FencingToken, open_epoch: Option<i32>) {
        self.count += 1;
        self.by_producer.insert(producer_id, Heard { token, open_epoch, order: self.count });
        if self.by_producer.len() > MAX_GATE_ENTRIES {
            let oldest_kept = self.count - MAX_GATE_ENTRIES as u64 / 2;
            self.by_producer.retain(|_, heard| heard.order >= oldest_kept);
        }
    }

    /// The coordinator has said that this partition is in the producer's transaction.
    pub fn on_enlisted(&mut self, producer: ProducerIdAndEpoch, token: FencingToken) {
        if self.by_producer.get(&producer.id).is_none_or(|heard| heard.token < token) {
            self.note(producer.id, token, Some(producer.epoch));
        }
    }

    pub fn on_ended(&mut self, producer_id: i64, token: FencingToken) {
        let latest = self.by_producer.get(&producer_id).map_or(token, |heard| heard.token.max(token));
        self.note(producer_id, latest, None);
    }

    /// Whether a marker has been here before, or one of a later transaction.
    pub fn is_repeat(&self, producer_id: i64, token: FencingToken) -> bool {
        when_broken!(DropRepeatedMarker => return false);
        let is_past = |heard: &Heard| heard.token > token || (heard.token == token && heard.open_epoch.is_none());
        self.by_producer.get(&producer_id).is_some_and(is_past)
    }

    /// Whether the producer may open a transaction.
    pub fn check(&self, producer: ProducerIdAndEpoch) -> Result<()> {
        when_broken!(VerifyTransaction => return Ok(()));
        let id = producer.id;
        let heard = self.by_producer.get(&id);
        let heard = heard.ok_or_else(|| error!(NotLeader, "the leader changed while it confirmed the transaction"))?;
        ensure!(
            heard.open_epoch == Some(producer.epoch),
            InvalidTxnState,
            "the transaction of producer {id} has ended"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 7, epoch: 3 };

    #[test]
    fn the_gate_is_bounded_and_keeps_the_latest() {
        let mut gate = Gate::default();
        for id in 0..50_000 {
            gate.on_enlisted(ProducerIdAndEpoch { id, ..PRODUCER }, FencingToken::default());
        }
        assert!(gate.by_producer.len() <= MAX_GATE_ENTRIES);
        assert_eq!(gate.check(ProducerIdAndEpoch { id: 45_000, ..PRODUCER }), Ok(()));
        assert!(gate.check(PRODUCER).unwrap_err().code.is_retriable());
    }
}
