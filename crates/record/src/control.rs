//! The batches that end transactions, and what they make of those before them.

use crate::batch::{self, Header};
use crate::compression::Compression;
use crate::records;
use bytes::{Buf, Bytes};
use minikafka_types::api::Record;
use minikafka_types::internal::{AbortedRange, ProducerIdAndEpoch};
use minikafka_types::transaction::Outcome;
use minikafka_types::{LeaderEpoch, Offset, Result, error};
use std::collections::BTreeMap;

/// Makes `batch` part of the producer's transaction.
pub fn claim(batch: &mut [u8], producer: ProducerIdAndEpoch, base_sequence: i32) -> Result<()> {
    let producer_epoch =
        i16::try_from(producer.epoch).map_err(|_| error!(InvalidRequest, "no producer has that epoch"))?;
    let mut header = Header { producer_id: producer.id, producer_epoch, base_sequence, ..Header::parse(batch)? };
    header.set_transactional();
    header.seal(batch);
    Ok(())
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
            Some(Self { producer: header.producer(), outcome, coordinator_epoch })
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

#[test]
fn a_marker_has_the_size_of_kafkas_and_reads_back() {
    let marker = Marker {
        producer: ProducerIdAndEpoch { id: 7, epoch: 3 },
        outcome: Outcome::Commit,
        coordinator_epoch: LeaderEpoch(9),
    };
    let batch = marker.encode(1000);
    assert_eq!(batch.len(), 78);
    assert_eq!(Marker::parse(&Header::verify(&batch).unwrap(), &batch), Some(marker));
}
