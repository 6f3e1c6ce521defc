//! What logs, coordinators and clients all know of transactions.

use crate::api::{ProducerIdentity, Record, TransactionState};
use crate::batch::{self, Header};
use crate::compression::Compression;
use crate::internal::{AbortedRange, FencingToken, ProducerIdAndEpoch};
use crate::when_broken;
use crate::{LeaderEpoch, Offset, Result, ensure, error, records};
use bytes::{Buf, Bytes};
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
    pub fn of(batch: &Header) -> Self {
        Self { id: batch.producer_id, epoch: batch.producer_epoch.into() }
    }

    pub fn holding(self, transactional_id: &str) -> ProducerIdentity {
        ProducerIdentity { transactional_id: transactional_id.into(), producer_id: self.id, epoch: self.epoch }
    }

    /// Makes `batch` part of this producer's transaction.
    pub fn claim(self, batch: &mut [u8], base_sequence: i32) -> Result<()> {
        let producer_epoch =
            i16::try_from(self.epoch).map_err(|_| error!(InvalidRequest, "no producer has that epoch"))?;
        let mut header = Header { producer_id: self.id, producer_epoch, base_sequence, ..Header::parse(batch)? };
        header.set_transactional();
        header.seal(batch);
        Ok(())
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

/// The batch that ends a transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marker {
    pub producer: ProducerIdAndEpoch,
    pub outcome: Outcome,
    pub coordinator_epoch: LeaderEpoch,
}

impl Marker {
    /// Its key and its value each begin with a version of two bytes.
    pub fn encode(&self, wall_ms: i64) -> Vec<u8> {
        let key = vec![0, 0, 0, self.outcome as u8];
        let value = [&[0, 0], &self.coordinator_epoch.0.to_be_bytes()[..]].concat();
        let record = Record { key: Some(key.into()), value: Some(value.into()), ..Record::default() };
        let mut data = records::encode(&[record], Compression::None, wall_ms);
        let mut header = Header {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch as i16,
            base_timestamp: wall_ms,
            max_timestamp: wall_ms,
            count: 1,
            ..Header::default()
        };
        header.set_control();
        header.seal(&mut data);
        data
    }

    /// Absent for any other batch. `batch` begins with `header`.
    pub fn parse(header: &Header, batch: &[u8]) -> Option<Self> {
        if !header.is_control() || batch.len() < header.bytes {
            return None;
        }
        let read = |record: records::View| {
            let outcome = match record.key?.get(2..)? {
                [0, 0] => Outcome::Abort,
                [0, 1] => Outcome::Commit,
                _ => return None,
            };
            let coordinator_epoch = LeaderEpoch(record.value?.get(2..)?.try_get_i32().ok()?);
            Some(Self { producer: ProducerIdAndEpoch::of(header), outcome, coordinator_epoch })
        };
        let mut marker = None;
        records::each(header, batch, |record| marker = read(record)).ok()?;
        marker
    }
}

/// Tells the batches of aborted transactions from the rest.
#[derive(Default)]
pub struct Aborted {
    /// By producer and first offset.
    markers: BTreeMap<(i64, Offset), Offset>,
}

impl Aborted {
    pub fn new(ranges: &[AbortedRange]) -> Self {
        let markers = ranges.iter().map(|range| ((range.producer_id, range.first_offset), range.marker_offset));
        Self { markers: markers.collect() }
    }

    pub fn covers(&self, batch: &Header) -> bool {
        let id = batch.producer_id;
        let mut begun = self.markers.range((id, Offset::ZERO)..=(id, batch.base_offset));
        batch.is_transactional() && begun.next_back().is_some_and(|(_, marker)| batch.base_offset < *marker)
    }

    /// Puts empty batches in the place of markers and aborted records, for readers that know nothing of either.
    pub fn blank_out(&self, batches: Bytes) -> Bytes {
        let is_hidden = |header: &Header| header.is_control() || self.covers(header);
        if !batch::headers(&batches).any(|header| is_hidden(&header)) {
            return batches;
        }
        let mut shown = Vec::with_capacity(batches.len());
        let mut position = 0;
        for header in batch::headers(&batches) {
            if is_hidden(&header) {
                shown.extend(batch::filler(header.base_offset..header.end_offset(), header.leader_epoch));
            } else {
                shown.extend_from_slice(&batches[position..position + header.bytes]);
            }
            position += header.bytes;
        }
        shown.into()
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
    fn a_marker_has_the_size_of_kafkas_and_reads_back() {
        let marker = Marker { producer: PRODUCER, outcome: Outcome::Commit, coordinator_epoch: LeaderEpoch(9) };
        let batch = marker.encode(1000);
        assert_eq!(batch.len(), 78);
        assert_eq!(Marker::parse(&Header::verify(&batch).unwrap(), &batch), Some(marker));
    }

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
