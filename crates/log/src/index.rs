//! The sparse index of a segment, by offset and by time. It is only a hint: a bad entry makes a lookup slower.

use crate::{File, Result};
use bytes::{Buf, BufMut};
use minikafka_record::batch::crc32c;
use minikafka_types::Offset;

pub const INTERVAL_BYTES: u64 = 32 << 10;
pub const ENTRY_BYTES: u64 = 28;
/// Part of each entry's checksum, so entries of another version are rebuilt and never misread.
const VERSION: u32 = 1;

/// The start of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub offset: Offset,
    pub position: u64,
    /// The highest timestamp in the segment before it.
    pub max_timestamp: i64,
}

impl Entry {
    pub fn first(base_offset: Offset) -> Self {
        Self { offset: base_offset, position: 0, max_timestamp: -1 }
    }

    pub fn read(index: &dyn File, number: u64, wait: bool) -> Result<Option<Self>> {
        let data = index.read_at(number * ENTRY_BYTES, ENTRY_BYTES as usize, wait)?;
        let checked = data
            .split_last_chunk()
            .filter(|(fields, crc)| fields.len() == 24 && crc32c(fields) ^ VERSION == u32::from_be_bytes(**crc));
        Ok(checked.map(|(mut fields, _)| Self {
            offset: Offset(fields.get_i64()),
            position: fields.get_u64(),
            max_timestamp: fields.get_i64(),
        }))
    }
}

pub fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut out = Vec::new();
    for entry in entries {
        out.put_i64(entry.offset.0);
        out.put_u64(entry.position);
        out.put_i64(entry.max_timestamp);
        out.put_u32(crc32c(&out[out.len() - 24..]) ^ VERSION);
    }
    out
}

/// The first entries of an index.
#[derive(Default)]
pub struct Prefix {
    pub count: u64,
    pub last: Option<Entry>,
}

/// Those of the first `count` entries that are `early`.
pub fn search(index: &dyn File, count: u64, wait: bool, early: impl Fn(&Entry) -> bool) -> Result<Prefix> {
    let mut found = Prefix::default();
    let mut limit = count;
    while found.count < limit {
        let middle = found.count.midpoint(limit);
        match Entry::read(index, middle, wait)?.filter(&early) {
            Some(entry) => found = Prefix { count: middle + 1, last: Some(entry) },
            None => limit = middle,
        }
    }
    Ok(found)
}
