//! Finding the records that a later one of the same key has replaced, in bounded memory and linear time.
//!
//! A few new keys are kept in a map. With more, every key of the log is spilled into a bin by its hash, each bin is
//! resolved with a map of its own, and the offsets that lose are spilled again, by where they lie in the log.

use crate::aborts::AbortLookup;
use crate::segment::View;
use crate::spill::{Spill, SpillFault};
use crate::{Disk, Fault, Result};
use minikafka_record::batch::Header;
use minikafka_record::control::Aborted;
use minikafka_record::records;
use minikafka_record::thinning::{Fingerprint, fingerprint};
use minikafka_types::Offset;
use std::collections::{HashMap, VecDeque};
use std::hash::RandomState;
use std::ops::{ControlFlow, Range};
use std::path::Path;

/// In one map, which then takes about 12 MB.
const MAX_KEYS: usize = if cfg!(test) { 7 } else { 400_000 };
/// A log with more new records than these can take has several passes.
const MAX_BINS: usize = if cfg!(test) { 40 } else { 2000 };
/// Of the disk's free room, for each of the two files.
const ROOM_DIVISOR: u64 = 4;

struct Keyed {
    fingerprint: Fingerprint,
    offset: Offset,
}

impl Keyed {
    fn encode(&self) -> [u8; 24] {
        let mut bytes = [0; 24];
        let words = [self.fingerprint[0], self.fingerprint[1], self.offset.0 as u64].map(u64::to_le_bytes);
        bytes.copy_from_slice(words.as_flattened());
        bytes
    }

    fn decode(bytes: &[u8; 24]) -> Self {
        let word = |place: usize| u64::from_le_bytes(bytes.as_chunks().0[place]);
        Self { fingerprint: [word(0), word(1)], offset: Offset(word(2) as i64) }
    }
}

pub fn each_record(header: &Header, batch: &[u8], each: impl FnMut(records::View)) -> Result<()> {
    records::each(header, batch, each).map_err(|cause| Fault::Damaged(cause.message))
}

/// The offsets of superseded records, by stretches of the log.
pub struct Listed {
    /// Where each stretch begins, which is where a batch does.
    starts: Vec<Offset>,
    spill: Spill<8>,
    /// The stretch that `loaded` has, in order.
    current: Option<usize>,
    loaded: Vec<Offset>,
}

fn stretch_of(starts: &[Offset], offset: Offset) -> usize {
    starts.partition_point(|start| *start <= offset).saturating_sub(1)
}

pub enum Superseded {
    Mapped { hasher: RandomState, latest: HashMap<Fingerprint, Offset> },
    Listed(Listed),
}

impl Superseded {
    /// Must come before the questions about a batch's records.
    pub fn turn_to(&mut self, batch: &Header) -> Result<(), SpillFault> {
        let Self::Listed(Listed { starts, spill, current, loaded }) = self else { return Ok(()) };
        let stretch = stretch_of(starts, batch.base_offset);
        if *current != Some(stretch) {
            loaded.clear();
            spill.each_in(stretch, |bytes| {
                loaded.push(Offset(i64::from_le_bytes(*bytes)));
                Ok(())
            })?;
            loaded.sort_unstable();
            *current = Some(stretch);
        }
        Ok(())
    }

    pub fn covers(&self, key: &[u8], offset: Offset) -> bool {
        match self {
            Self::Mapped { hasher, latest } => latest.get(&fingerprint(hasher, key)).is_some_and(|last| *last > offset),
            Self::Listed(listed) => listed.loaded.binary_search(&offset).is_ok(),
        }
    }
}

pub struct Found {
    pub superseded: Superseded,
    /// Only records before this have been looked at.
    pub end: Offset,
}

pub struct KeySearch<'a> {
    pub disk: &'a dyn Disk,
    /// For the files that it spills to.
    pub scratch: &'a Path,
    pub views: &'a VecDeque<View>,
    pub aborted: &'a AbortLookup,
    /// Only these can supersede, since those before them have had their pass.
    pub dirty: Range<Offset>,
}

/// Why spilling has stopped.
enum Setback {
    Log(Fault),
    Spill(SpillFault),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Log(fault)
    }
}

impl From<SpillFault> for Setback {
    fn from(fault: SpillFault) -> Self {
        Self::Spill(fault)
    }
}

impl KeySearch<'_> {
    /// Shows `take` the keys of each committed batch from `start` on. Returns the end of the last that it has taken.
    fn scan<E: From<Fault>>(
        &self,
        hasher: &RandomState,
        start: Offset,
        mut take: impl FnMut(&Header, &[Keyed]) -> Result<ControlFlow<()>, E>,
    ) -> Result<Offset, E> {
        let mut keys = Vec::new();
        for view in self.views.iter().filter(|view| view.info.end_offset > start) {
            let mut walk = view.locate(start, true)?;
            let aborted = Aborted::new(&self.aborted.run(view.info.base_offset..view.info.end_offset)?);
            while let Some((header, batch)) = walk.next_batch()? {
                if header.is_control() || aborted.covers(&header) {
                    continue;
                }
                keys.clear();
                each_record(&header, &batch, |record| {
                    keys.extend(
                        record.key.map(|key| Keyed { fingerprint: fingerprint(hasher, key), offset: record.offset }),
                    )
                })?;
                if take(&header, &keys)?.is_break() {
                    return Ok(header.end_offset());
                }
            }
        }
        Ok(self.dirty.end)
    }

    /// As far as one map reaches.
    fn map(&self) -> Result<Found> {
        let hasher = RandomState::new();
        let mut latest = HashMap::new();
        let end = self.scan(&hasher, self.dirty.start, |_, keys| {
            latest.extend(keys.iter().map(|keyed| (keyed.fingerprint, keyed.offset)));
            Ok::<_, Fault>(if latest.len() >= MAX_KEYS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(Found { superseded: Superseded::Mapped { hasher, latest }, end })
    }

    fn list(&self) -> Result<Found, Setback> {
        let room = self.disk.space(self.scratch.parent().unwrap_or(self.scratch)).map_err(SpillFault::from)?;
        let max_length = room.free_bytes / ROOM_DIVISOR;
        let bins = ((self.dirty.end - self.dirty.start) as usize).div_ceil(MAX_KEYS).clamp(1, MAX_BINS);
        let mut by_hash = Spill::create(self.disk, self.scratch, bins, max_length)?;
        let mut starts = vec![Offset::ZERO];
        let mut in_stretch = 0;
        let mut new_keys = 0;
        let end = self.scan(&RandomState::new(), Offset::ZERO, |header, keys| {
            if in_stretch >= MAX_KEYS {
                starts.push(header.base_offset);
                in_stretch = 0;
            }
            in_stretch += keys.len();
            new_keys += keys.iter().filter(|keyed| keyed.offset >= self.dirty.start).count();
            for keyed in keys {
                by_hash.push(keyed.fingerprint[0] as usize % bins, keyed.encode())?;
            }
            Ok::<_, Setback>(if new_keys >= bins * MAX_KEYS {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        let mut spill = Spill::create(self.disk, self.scratch, starts.len(), max_length)?;
        for bin in 0..bins {
            self.resolve(&by_hash, bin, |offset| spill.push(stretch_of(&starts, offset), offset.0.to_le_bytes()))?;
        }
        Ok(Found { superseded: Superseded::Listed(Listed { starts, spill, current: None, loaded: Vec::new() }), end })
    }

    fn resolve(
        &self,
        by_hash: &Spill<24>,
        bin: usize,
        mut supersede: impl FnMut(Offset) -> Result<(), SpillFault>,
    ) -> Result<(), SpillFault> {
        let mut latest = HashMap::new();
        by_hash.each_in(bin, |bytes| {
            let Keyed { fingerprint, offset } = Keyed::decode(bytes);
            if offset >= self.dirty.start {
                let last = latest.entry(fingerprint).or_insert(offset);
                *last = offset.max(*last);
            }
            Ok(())
        })?;
        by_hash.each_in(bin, |bytes| {
            let Keyed { fingerprint, offset } = Keyed::decode(bytes);
            if latest.get(&fingerprint).is_some_and(|last| *last > offset) { supersede(offset) } else { Ok(()) }
        })
    }

    /// Where it cannot spill, it covers what one map can, and later passes do the rest.
    pub fn run(&self) -> Result<Found> {
        match self.map()? {
            whole if whole.end >= self.dirty.end => return Ok(whole),
            part => drop(part),
        }
        match self.list() {
            Ok(found) => Ok(found),
            Err(Setback::Spill(SpillFault::NoRoom | SpillFault::Damaged)) => self.map(),
            Err(Setback::Spill(SpillFault::Io(cause))) => Err(cause.into()),
            Err(Setback::Log(fault)) => Err(fault),
        }
    }
}
