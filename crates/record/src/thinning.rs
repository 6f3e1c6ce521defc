//! What compaction leaves of batches, on a disk and in a bucket alike.

use crate::batch::{self, Header};
use crate::compression::Compression;
use crate::records::{self, View};
use bytes::Bytes;
use minikafka_types::{LeaderEpoch, Offset, Result};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

/// Keyed anew for each pass, so that nobody can choose keys that collide.
pub type Fingerprint = [u64; 2];

pub fn fingerprint(hasher: &RandomState, key: &[u8]) -> Fingerprint {
    [0u8, 1].map(|salt| hasher.hash_one((salt, key)))
}

pub fn is_tombstone(record: &View) -> bool {
    record.key.is_some() && record.value.is_none()
}

/// The records of a batch that stay.
#[derive(Default)]
pub struct Survivors {
    encoded: Vec<u8>,
    pub count: i32,
    pub has_tombstone: bool,
}

impl Survivors {
    pub fn keep(&mut self, record: &View) {
        self.encoded.extend_from_slice(record.encoded);
        self.count += 1;
        self.has_tombstone |= is_tombstone(record);
    }

    /// They are no longer part of a transaction, and so need no marker.
    pub fn into_batch(self, old_header: Header, old: Bytes) -> Result<Bytes> {
        let mut header = Header { count: self.count, ..old_header };
        header.clear_transactional();
        if header == old_header {
            return Ok(old);
        }
        if self.count == old_header.count {
            let mut batch = old.to_vec();
            header.seal(&mut batch);
            return Ok(batch.into());
        }
        if self.count == 0 {
            header.set_compression(Compression::None);
        }
        Ok(records::pack(&header, &self.encoded, Default::default())?.into())
    }
}

/// Consecutive batches of which nothing stays. One empty batch will stand for them all.
#[derive(Default)]
pub struct Gap(Option<(Range<Offset>, LeaderEpoch)>);

impl Gap {
    /// Returns the filler for the gap so far, if `omitted` has to begin another.
    pub fn widen(&mut self, omitted: &Header) -> Option<Vec<u8>> {
        match &mut self.0 {
            Some((gap, epoch)) if *epoch == omitted.leader_epoch && omitted.end_offset() - gap.start < 1 << 31 => {
                gap.end = omitted.end_offset();
                None
            }
            _ => {
                let filler = self.close();
                self.0 = Some((omitted.base_offset..omitted.end_offset(), omitted.leader_epoch));
                filler
            }
        }
    }

    pub fn close(&mut self) -> Option<Vec<u8>> {
        self.0.take().map(|(offsets, epoch)| batch::filler(offsets, epoch))
    }
}
