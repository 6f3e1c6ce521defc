//! Finding and reading batches. What comes from a file is checked before anyone gets it.

use crate::segment::View;
use crate::write_queue::join;
use crate::{Fault, Result};
use bytes::Bytes;
use minikafka_record::batch::Header;
use minikafka_record::records;
use minikafka_replica::Epochs;
use minikafka_types::Offset;
use minikafka_types::when_broken;
use std::ops::Range;

/// Whole batches from the one that holds the first offset: at least one, however large.
pub struct Read(pub(crate) Location);

pub(crate) enum Location {
    Cached(Vec<Bytes>),
    Files(Stretch),
}

pub(crate) struct Stretch {
    /// The segment that holds the first offset.
    pub first: View,
    /// Those after it, if they are so small that one alone would make a poor answer.
    pub further: Vec<View>,
    pub offsets: Range<Offset>,
    pub max_bytes: usize,
    pub epochs: Epochs,
}

impl Stretch {
    fn read(&self, wait: bool) -> Result<Bytes> {
        let first = self.read_in(&self.first, self.offsets.start, self.max_bytes, wait)?;
        let mut room = self.max_bytes.saturating_sub(first.batches.len());
        let mut next = first.end;
        let mut parts = vec![first.batches];
        for view in &self.further {
            if view.info.base_offset != next || view.info.bytes > room as u64 {
                break;
            }
            let part = match self.read_in(view, next, room, wait) {
                Ok(part) => part,
                Err(Fault::Cold) => return Err(Fault::Cold),
                // The read that begins there reports it.
                Err(_) => break,
            };
            room = room.saturating_sub(part.batches.len());
            next = part.end;
            parts.push(part.batches);
        }
        Ok(join(&parts))
    }

    fn read_in(&self, view: &View, offset: Offset, max_bytes: usize, wait: bool) -> Result<Run> {
        let mut walk = view.locate(offset, wait)?;
        let first = walk.peek()?.ok_or_else(|| walk.damage("the segment ends early"))?;
        let data = walk.look(walk.whole_batches_within(&first, max_bytes))?;
        let mut length = 0;
        let mut next = first.base_offset;
        while next < self.offsets.end {
            let rest = &data[length..];
            let mut checked = Header::verify(rest);
            when_broken!(VerifyReads => checked = Header::parse(rest));
            // The offset and the epoch lie outside the CRC.
            let placed = |header: &Header| header.base_offset == next && header.leader_epoch == self.epochs.at(next);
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
        Ok(Run { batches: data.slice(..length), end: next })
    }
}

struct Run {
    batches: Bytes,
    end: Offset,
}

impl Read {
    /// Without `wait` it fails with [`Fault::Cold`] sooner than wait for the disk.
    pub fn run(&self, wait: bool) -> Result<Bytes> {
        match &self.0 {
            Location::Cached(parts) => Ok(join(parts)),
            // Opening many files is no work for the runtime's threads.
            Location::Files(stretch) if !wait && stretch.further.len() > 1 => Err(Fault::Cold),
            Location::Files(stretch) => stretch.read(wait),
        }
    }

    /// Like [`Self::run`], but what it brings in from the disk does not push other data out of the page cache.
    pub fn run_in_passing(&self) -> Result<Bytes> {
        if let Location::Files(stretch) = &self.0 {
            stretch.first.open_files();
        }
        let (view, offsets) = match (self.run(false), &self.0) {
            (Err(Fault::Cold), Location::Files(stretch)) => (&stretch.first, &stretch.offsets),
            (outcome, _) => return outcome,
        };
        let batches = self.run(true)?;
        if let Ok(file) = view.data.open(false) {
            file.uncache(view.locate(offsets.start, true)?.at.position, batches.len() as u64);
        }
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
    /// For a partition that starts later than its files know.
    pub fn not_before(mut self, start: Offset) -> Self {
        self.offsets.start = self.offsets.start.max(start);
        self
    }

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
