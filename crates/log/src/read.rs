//! Finding and reading batches. What comes from a file is checked before anyone gets it.

use crate::segment::View;
use crate::{Fault, Result};
use bytes::Bytes;
use minikafka_replica::Epochs;
use minikafka_types::batch::Header;
use minikafka_types::guards::{Guard, holds};
use minikafka_types::{Offset, records};
use std::ops::Range;

/// Whole batches from the one that holds the first offset: at least one, however large.
pub struct Read(pub(crate) Source);

pub(crate) enum Source {
    Cached(Vec<Bytes>),
    File { view: View, offsets: Range<Offset>, max_bytes: usize, epochs: Epochs },
}

impl Read {
    /// Without `wait` it fails with [`Fault::Cold`] sooner than wait for the disk.
    pub fn run(&self, wait: bool) -> Result<Bytes> {
        let (view, offsets, max_bytes, epochs) = match &self.0 {
            Source::Cached(parts) if parts.len() == 1 => return Ok(parts[0].clone()),
            Source::Cached(parts) => return Ok(parts.concat().into()),
            Source::File { view, offsets, max_bytes, epochs } => (view, offsets, *max_bytes, epochs),
        };
        let mut walk = view.locate(offsets.start, wait)?;
        let first = walk.peek()?.ok_or_else(|| walk.damage("the segment ends early"))?;
        let data = walk.look(max_bytes.max(first.bytes))?;
        let mut length = 0;
        let mut next = first.base_offset;
        while next < offsets.end {
            let rest = &data[length..];
            let checked = if holds(Guard::VerifyReads) { Header::verify(rest) } else { Header::parse(rest) };
            // The offset and the epoch lie outside the CRC.
            let placed = |header: &Header| header.base_offset == next && header.leader_epoch == epochs.at(next);
            match checked {
                Ok(header) if placed(&header) && header.bytes <= rest.len() => {
                    length += header.bytes;
                    next = header.end_offset();
                }
                _ if length > 0 => break,
                Ok(_) => return Err(walk.damage("its offset or leader epoch is wrong")),
                Err(cause) => return Err(walk.damage(cause)),
            }
        }
        Ok(data.slice(..length))
    }

    /// Like [`Self::run`], but what it brings in from the disk does not push other data out of the page cache.
    pub fn run_in_passing(&self) -> Result<Bytes> {
        let (view, offsets) = match (self.run(false), &self.0) {
            (Err(Fault::Cold), Source::File { view, offsets, .. }) => (view, offsets),
            (outcome, _) => return outcome,
        };
        let batches = self.run(true)?;
        view.data.open(false)?.uncache(view.locate(offsets.start, true)?.at.position, batches.len() as u64);
        Ok(batches)
    }
}

/// A lookup by time among the committed records.
pub struct Search {
    pub(crate) views: Vec<View>,
    pub(crate) offsets: Range<Offset>,
    /// Absent: the highest.
    pub(crate) timestamp: Option<i64>,
}

/// The record that a [`Search`] has found.
#[derive(Debug, PartialEq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
}

impl Search {
    pub fn run(&self) -> Result<Option<Found>> {
        let wanted = match self.timestamp {
            Some(timestamp) => timestamp,
            None => self.highest()?,
        };
        for view in self.views.iter().filter(|view| view.info.max_timestamp >= wanted) {
            let mut walk =
                view.seek(true, |entry| entry.max_timestamp < wanted || entry.offset <= self.offsets.start)?;
            while let Some(header) = walk.peek()?.filter(|header| header.base_offset < self.offsets.end) {
                if header.max_timestamp < wanted || header.end_offset() <= self.offsets.start {
                    walk.skip(&header);
                } else if let Some((header, batch)) = walk.next_batch()? {
                    let mut found = None;
                    records::each(&header, &batch, |record| {
                        if record.offset >= self.offsets.start && record.timestamp >= wanted {
                            found.get_or_insert(Found { offset: record.offset, timestamp: record.timestamp });
                        }
                    })
                    .map_err(|cause| walk.damage(cause))?;
                    if found.is_some() {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(None)
    }

    fn highest(&self) -> Result<i64> {
        let mut highest = -1;
        for view in &self.views {
            if view.info.base_offset >= self.offsets.start && view.info.end_offset <= self.offsets.end {
                highest = view.info.max_timestamp.max(highest);
                continue;
            }
            let from_base = view.info.base_offset >= self.offsets.start;
            let mut walk = view.locate(if from_base { self.offsets.end } else { self.offsets.start }, true)?;
            if !from_base {
                walk.at.max_timestamp = -1;
            }
            while let Some(header) = walk.peek()?.filter(|header| header.base_offset < self.offsets.end) {
                walk.skip(&header);
            }
            highest = walk.at.max_timestamp.max(highest);
        }
        Ok(highest)
    }
}
