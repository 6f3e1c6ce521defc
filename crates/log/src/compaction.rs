//! Keeping only the latest record of each key, in bounded memory.
//!
//! A pass also resolves transactions: aborted records go, and committed ones become plain records. Their markers are
//! then needed only by replicas that have not come as far, and go once there is none.

use crate::aborts::AbortLookup;
use crate::segment::{self, Segment, View};
use crate::spill::SpillFault;
use crate::superseded::{Found, KeySearch, Superseded, each_record};
use crate::write_queue::WriteQueue;
use crate::{Fault, File, Result, Store};
use minikafka_record::batch::Header;
use minikafka_record::control::Aborted;
use minikafka_record::thinning::{Gap, Survivors, is_tombstone};
use minikafka_types::Offset;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::{path::PathBuf, sync::Arc};

pub const SWAP: &str = ".swap";
/// The output is synced this often, so that no producer's sync waits behind much of it.
const SYNC_EVERY_BYTES: u64 = 2 << 20;

/// One pass over the closed segments of a log that lie before its last stable offset.
pub struct Compaction {
    pub(crate) store: Arc<Store>,
    pub(crate) dir: PathBuf,
    pub(crate) log_queue: Arc<WriteQueue>,
    pub(crate) views: VecDeque<View>,
    pub(crate) segment_bytes: u64,
    /// New since the last pass. It shrinks to what the search for keys has covered.
    pub(crate) dirty: Range<Offset>,
    pub(crate) superseded: Option<Superseded>,
    /// Batches whose headers a new follower needs in order to know their producers.
    pub(crate) sequenced: BTreeSet<Offset>,
    pub(crate) aborted: AbortLookup,
    pub(crate) markers_needed_from: Offset,
    pub(crate) endings_needed_from: Offset,
    /// Tombstones first seen before this are dropped, and markers written before it.
    pub(crate) horizon: i64,
    pub(crate) wall_ms: i64,
}

/// A compacted file that is ready to replace some segments.
pub struct Rewritten {
    pub(crate) segment: Segment,
    /// Its data and its index.
    pub(crate) open_files: [Arc<dyn File>; 2],
    pub(crate) compacted_to: Option<Offset>,
}

struct Output {
    segment: Segment,
    pending: Vec<u8>,
    gap: Gap,
}

impl Output {
    fn write(&mut self, batch: &[u8]) -> Result<()> {
        self.segment.observe(&Header::parse(batch).map_err(|cause| Fault::Damaged(cause.message))?);
        self.pending.extend_from_slice(batch);
        if self.pending.len() > 1 << 18 { self.drain() } else { Ok(()) }
    }

    fn drain(&mut self) -> Result<()> {
        let position = self.segment.info.bytes - self.pending.len() as u64;
        let file = self.segment.data.open(true)?;
        file.write_at(position, &std::mem::take(&mut self.pending))?;
        if position / SYNC_EVERY_BYTES != self.segment.info.bytes / SYNC_EVERY_BYTES {
            file.sync()?;
        }
        Ok(())
    }

    fn close_gap(&mut self) -> Result<()> {
        self.gap.close().map_or(Ok(()), |filler| self.write(&filler))
    }

    fn keep(&mut self, batch: &[u8]) -> Result<()> {
        self.close_gap()?;
        self.write(batch)
    }

    fn omit(&mut self, header: &Header) -> Result<()> {
        self.gap.widen(header).map_or(Ok(()), |filler| self.write(&filler))
    }
}

impl Compaction {
    fn aborted_in(&self, view: &View) -> Result<Aborted> {
        Ok(Aborted::new(&self.aborted.run(view.info.base_offset..view.info.end_offset)?))
    }

    /// Rewrites the next few segments into one, unless the pass is over.
    pub fn step(&mut self) -> Result<Option<Rewritten>> {
        if self.superseded.is_none() {
            // Recovery removes what has this ending.
            let scratch = &self.dir.join(format!("keys{SWAP}"));
            let Self { views, aborted, .. } = &*self;
            let search = KeySearch { disk: &*self.store.disk, scratch, views, aborted, dirty: self.dirty.clone() };
            let Found { superseded, end } = search.run()?;
            self.superseded = Some(superseded);
            self.dirty.end = end;
            self.views.retain(|view| view.info.base_offset < self.dirty.end);
        }
        let Some(first) = self.views.front().map(|view| view.info) else { return Ok(None) };
        // An earlier pass may have left the removal of a file with this name.
        self.log_queue.drain()?;
        let queue = WriteQueue::new(&self.store);
        let info = segment::empty(first.base_offset, first.created_at);
        let segment = Segment::new(&self.store, &self.dir, &queue, info, SWAP);
        segment.data.open(true)?.resize(0)?;
        let mut output = Output { segment, pending: Vec::new(), gap: Gap::default() };
        while let Some(view) = self.views.pop_front() {
            let Some(held_tombstones) = self.copy(&view, &mut output)? else { return Ok(None) };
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
        output.segment.queue_index();
        queue.drain()?;
        let open_files = [output.segment.data.open(false)?, output.segment.index.open(true)?];
        open_files.iter().try_for_each(|file| file.sync())?;
        self.store.disk.sync_dir(&self.dir)?;
        Ok(Some(Rewritten {
            segment: output.segment,
            open_files,
            compacted_to: self.views.is_empty().then_some(self.dirty.end),
        }))
    }

    /// Returns whether a tombstone was kept, or nothing if the pass has lost its list and must be given up.
    fn copy(&mut self, view: &View, output: &mut Output) -> Result<Option<bool>> {
        let mut walk = view.walk()?;
        let aborted = self.aborted_in(view)?;
        let mut held_tombstones = false;
        while let Some((header, batch)) = walk.next_batch()? {
            let is_remembered = self.sequenced.contains(&header.base_offset);
            if header.is_control() {
                let is_needed = header.base_offset >= self.markers_needed_from || header.max_timestamp > self.horizon;
                if is_needed || is_remembered {
                    output.keep(&batch)?
                } else {
                    output.omit(&header)?
                }
                continue;
            }
            match self.superseded.as_mut().map(|superseded| superseded.turn_to(&header)) {
                Some(Err(SpillFault::Io(cause))) => return Err(cause.into()),
                Some(Err(SpillFault::NoRoom | SpillFault::Damaged)) => return Ok(None),
                Some(Ok(())) | None => {}
            }
            let kept =
                if aborted.covers(&header) { Survivors::default() } else { self.survivors(view, &header, &batch)? };
            held_tombstones |= kept.has_tombstone;
            if kept.count > 0 || is_remembered {
                output.keep(&kept.into_batch(header, batch).map_err(|cause| Fault::Damaged(cause.message))?)?;
            } else {
                output.omit(&header)?;
            }
        }
        Ok(Some(held_tombstones))
    }

    fn survivors(&self, view: &View, header: &Header, batch: &[u8]) -> Result<Survivors> {
        let tombstones_are_due = (1..=self.horizon).contains(&view.info.tombstones_since)
            && view.info.end_offset <= self.endings_needed_from;
        let mut kept = Survivors::default();
        each_record(header, batch, |record| {
            let is_superseded =
                record.key.zip(self.superseded.as_ref()).is_some_and(|(key, all)| all.covers(key, record.offset));
            let has_expired = is_tombstone(&record) && tombstones_are_due && record.offset < self.dirty.start;
            if !is_superseded && !has_expired {
                kept.keep(&record);
            }
        })?;
        Ok(kept)
    }
}
