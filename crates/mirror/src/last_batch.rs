//! Telling whether the source still holds the batch that a copy ends with.

use minikafka_record::batch::{Header, crc32c};
use minikafka_record::records;
use minikafka_types::mirrors::mirrored_producer;
use minikafka_types::{Offset, Result};
use std::collections::BTreeMap;

/// Of a larger batch, the last ones are compared.
const MAX_RECORDS: usize = 16;

/// What compaction on either side leaves as it is: a batch's offsets, its producer, and the records that stay.
pub struct LastBatch {
    pub(crate) header: Header,
    checksums: BTreeMap<Offset, u32>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Likeness {
    Same,
    Different,
    /// Compaction has taken it.
    Gone,
}

fn checksum(record: &records::View) -> u32 {
    let part = |bytes: Option<&[u8]>| bytes.map_or(1, crc32c);
    crc32c(&record.timestamp.to_be_bytes()) ^ part(record.key).rotate_left(11) ^ part(record.value).rotate_left(22)
}

impl LastBatch {
    /// Absent if it holds no record.
    pub fn of(batch: &[u8]) -> Result<Option<Self>> {
        let header = Header::verify(batch)?;
        let mut checksums = BTreeMap::new();
        let mut unseen = header.count as usize;
        records::each(&header, &batch[..header.bytes], |record| {
            if unseen <= MAX_RECORDS {
                checksums.insert(record.offset, checksum(&record));
            }
            unseen = unseen.saturating_sub(1);
        })?;
        Ok((header.count > 0).then_some(Self { header, checksums }))
    }

    /// `batch` is the source's first that ends after this one begins.
    pub(crate) fn compare(&self, header: &Header, batch: &[u8]) -> Result<Likeness> {
        let ours = &self.header;
        if header.count == 0 || header.base_offset >= ours.end_offset() {
            return Ok(Likeness::Gone);
        }
        let mut is_same = header.base_offset == ours.base_offset
            && header.last_offset_delta == ours.last_offset_delta
            && mirrored_producer(header.producer_id) == mirrored_producer(ours.producer_id);
        records::each(header, batch, |record| {
            is_same &= self.checksums.get(&record.offset).is_none_or(|known| *known == checksum(&record));
        })?;
        Ok(if is_same { Likeness::Same } else { Likeness::Different })
    }
}
