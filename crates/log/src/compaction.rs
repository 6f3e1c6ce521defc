//! Keeping only the latest record of each key, in bounded memory.

use crate::segment::{self, Segment, View};
use crate::{Fault, Result, Store};
use minikafka_types::batch::{self, HEADER_BYTES, Header};
use minikafka_types::{LeaderEpoch, Offset, records};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::{path::PathBuf, sync::Arc};

pub const SWAP: &str = ".swap";
/// About 12 MB. A log with more new keys takes several passes.
const MAX_KEYS: usize = if cfg!(test) { 7 } else { 400_000 };

/// One pass over the closed, committed segments of a log.
pub struct Compaction {
    pub(crate) store: Arc<Store>,
    pub(crate) dir: PathBuf,
    pub(crate) views: VecDeque<View>,
    pub(crate) segment_bytes: u64,
    /// New since the last pass. It shrinks to what `latest` has room for.
    pub(crate) dirty: Range<Offset>,
    pub(crate) latest: Option<HashMap<[u64; 2], Offset>>,
    pub(crate) hasher: RandomState,
    /// Batches whose headers a new follower needs in order to know their producers.
    pub(crate) sequenced: BTreeSet<Offset>,
    /// Tombstones first seen before this are dropped.
    pub(crate) horizon: i64,
    pub(crate) wall_ms: i64,
}

/// A compacted file that is ready to replace some segments.
pub struct Rewritten {
    pub(crate) segment: Segment,
    pub(crate) compacted_to: Option<Offset>,
}

struct Output {
    segment: Segment,
    pending: Vec<u8>,
    gap: Option<(Range<Offset>, LeaderEpoch)>,
}

impl Output {
    fn write(&mut self, batch: &[u8]) -> Result<()> {
        self.segment.observe(&Header::parse(batch).map_err(|cause| Fault::Damaged(cause.message))?);
        self.pending.extend_from_slice(batch);
        if self.pending.len() > 1 << 18 { self.drain() } else { Ok(()) }
    }

    fn drain(&mut self) -> Result<()> {
        let position = self.segment.info.bytes - self.pending.len() as u64;
        Ok(self.segment.data.open(true)?.write_at(position, &std::mem::take(&mut self.pending))?)
    }

    fn close_gap(&mut self) -> Result<()> {
        self.gap.take().map_or(Ok(()), |(offsets, epoch)| self.write(&batch::filler(offsets, epoch)))
    }

    fn omit(&mut self, header: &Header) -> Result<()> {
        match &mut self.gap {
            Some((gap, epoch)) if *epoch == header.leader_epoch && header.end_offset() - gap.start < 1 << 31 => {
                gap.end = header.end_offset()
            }
            _ => {
                self.close_gap()?;
                self.gap = Some((header.base_offset..header.end_offset(), header.leader_epoch));
            }
        }
        Ok(())
    }
}

fn each_record(header: &Header, batch: &[u8], each: impl FnMut(records::View)) -> Result<()> {
    records::each(header, batch, each).map_err(|cause| Fault::Damaged(cause.message))
}

impl Compaction {
    fn fingerprint(&self, key: &[u8]) -> [u64; 2] {
        [0u8, 1].map(|salt| self.hasher.hash_one((salt, key)))
    }

    fn map_keys(&mut self) -> Result<HashMap<[u64; 2], Offset>> {
        let mut latest = HashMap::new();
        for view in self.views.iter().filter(|view| view.info.end_offset > self.dirty.start) {
            let mut walk = view.locate(self.dirty.start, true)?;
            while let Some((header, batch)) = walk.next_batch()? {
                each_record(&header, &batch, |record| {
                    latest.extend(record.key.map(|key| (self.fingerprint(key), record.offset)))
                })?;
                if latest.len() >= MAX_KEYS {
                    self.dirty.end = header.end_offset();
                    return Ok(latest);
                }
            }
        }
        Ok(latest)
    }

    /// Rewrites the next few segments into one, unless the pass is over.
    pub fn step(&mut self) -> Result<Option<Rewritten>> {
        if self.latest.is_none() {
            self.latest = Some(self.map_keys()?);
            self.views.retain(|view| view.info.base_offset < self.dirty.end);
        }
        let Some(first) = self.views.front().map(|view| view.info) else { return Ok(None) };
        let segment = Segment::new(&self.store, &self.dir, segment::empty(first.base_offset, first.created_at), SWAP);
        segment.data.open(true)?.resize(0)?;
        let mut output = Output { segment, pending: Vec::new(), gap: None };
        while let Some(view) = self.views.pop_front() {
            let held_tombstones = self.copy(&view, &mut output)?;
            let fresh = view.info.tombstones_since == 0 || view.info.end_offset > self.dirty.start;
            if held_tombstones {
                output.segment.info.tombstones_since = if fresh { self.wall_ms } else { view.info.tombstones_since };
            }
            // Merging waiting tombstones with newer ones would put their end off for ever.
            let full =
                self.views.front().is_some_and(|next| output.segment.info.bytes + next.info.bytes > self.segment_bytes);
            if full || (held_tombstones && !fresh) {
                break;
            }
        }
        output.close_gap()?;
        output.drain()?;
        output.segment.write_index()?;
        output.segment.data.open(false)?.sync()?;
        output.segment.index.open(true)?.sync()?;
        self.store.disk.sync_dir(&self.dir)?;
        Ok(Some(Rewritten { segment: output.segment, compacted_to: self.views.is_empty().then_some(self.dirty.end) }))
    }

    /// Returns whether a tombstone was kept.
    fn copy(&self, view: &View, output: &mut Output) -> Result<bool> {
        let mut walk = view.walk()?;
        let mut held_tombstones = false;
        let expired = (1..=self.horizon).contains(&view.info.tombstones_since);
        while let Some((header, batch)) = walk.next_batch()? {
            let mut kept = Vec::new();
            let mut count = 0;
            each_record(&header, &batch, |record| {
                let newest = record.key.and_then(|key| self.latest.as_ref()?.get(&self.fingerprint(key)));
                let tombstone = record.key.is_some() && record.value.is_none();
                if newest.is_none_or(|newest| *newest <= record.offset)
                    && !(tombstone && expired && record.offset < self.dirty.start)
                {
                    kept.extend_from_slice(record.encoded);
                    count += 1;
                    held_tombstones = held_tombstones || tombstone;
                }
            })?;
            if count == 0 && !self.sequenced.contains(&header.base_offset) {
                output.omit(&header)?;
                continue;
            }
            output.close_gap()?;
            if count == header.count {
                output.write(&batch)?;
            } else if count == 0 {
                let mut empty = [0; HEADER_BYTES];
                Header { count, attributes: 0, ..header }.seal(&mut empty);
                output.write(&empty)?;
            } else {
                output.write(
                    &records::pack(&Header { count, ..header }, &kept, Default::default())
                        .map_err(|cause| Fault::Damaged(cause.message))?,
                )?;
            }
        }
        Ok(held_tombstones)
    }
}
