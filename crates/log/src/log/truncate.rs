//! Taking records off the end of a follower's log, or letting it begin elsewhere.

use super::Log;
use crate::Result;
use crate::durability::{Changing, Depth, Generation};
use crate::file_change::{FileChange, Work};
use crate::index::{self, Entry};
use crate::segment::{self, Segment, View};
use minikafka_replica::{DerivedState, Producers, Transactions};
use minikafka_types::{Offset, internal::LogSummary};

/// The job that finds where in the files a truncation falls.
pub struct TruncationSearch {
    layout: SearchBasis,
    /// Up to the one that holds the offset.
    views: Vec<View>,
    /// Producers of which the truncation takes every batch that is remembered.
    lost_producers: Vec<i64>,
    /// It takes markers that were committed, and whose transactions have been forgotten.
    loses_transactions: bool,
    wall_ms: i64,
}

/// All that a search rests on.
#[derive(Clone, Copy, PartialEq)]
struct SearchBasis {
    offset: Offset,
    generation: Generation,
    end: Offset,
    index_entries: u64,
}

pub struct TruncationPoint {
    layout: SearchBasis,
    /// The first batch to go.
    at: Entry,
    /// What stays of the index file.
    index: index::Prefix,
    lost_producers: Vec<i64>,
    found: Reread,
}

/// What the batches before a truncation imply, where that was no longer in memory.
#[derive(Default)]
struct Reread {
    producers: Producers,
    transactions: Transactions,
}

impl TruncationSearch {
    pub fn run(&self) -> Result<TruncationPoint> {
        let last = &self.views[self.views.len() - 1];
        let mut walk = last.locate(self.layout.offset, true)?;
        let at = walk.at;
        // A flipped bit can make an earlier batch claim the offset, and all from there on would go.
        if at.offset < self.layout.offset {
            walk.next_batch()?;
        }
        Ok(TruncationPoint {
            layout: self.layout,
            at,
            index: last.index_before(at.offset)?,
            found: self.reread(at.offset)?,
            lost_producers: self.lost_producers.clone(),
        })
    }

    fn reread(&self, end: Offset) -> Result<Reread> {
        let mut found = Reread::default();
        if self.lost_producers.is_empty() && !self.loses_transactions {
            return Ok(found);
        }
        for view in self.views.iter().filter(|view| view.info.bytes > 0) {
            let mut walk = view.walk()?;
            while let Ok(Some(header)) = walk.peek()
                && header.base_offset < end
            {
                if self.lost_producers.contains(&header.producer_id) {
                    found.producers.observe(&header, self.wall_ms);
                }
                if self.loses_transactions {
                    found.transactions.observe(&header, self.wall_ms);
                    found.transactions.settle(end);
                }
                walk.skip(&header);
            }
        }
        Ok(found)
    }
}

impl Log {
    /// The first step towards dropping the batch that holds `offset`, which must be in the log, and all after it.
    pub fn find_truncation(&self, offset: Offset) -> TruncationSearch {
        let before = &self.segments.list[..self.segments.number_at(offset)];
        let mut views: Vec<View> = before.iter().map(Segment::whole).collect();
        let last = self.segments.view_at(offset);
        let wall_ms = last.info.created_at;
        views.push(last);
        let lost_producers = self.derived.producers.lost_by_truncation(offset);
        let loses_transactions = self.derived.transactions.are_lost_by_truncation(offset);
        TruncationSearch { layout: self.layout_at(offset), views, lost_producers, loses_transactions, wall_ms }
    }

    fn layout_at(&self, offset: Offset) -> SearchBasis {
        let index_entries = self.segments.list[self.segments.number_at(offset)].info.index_entries;
        SearchBasis { offset, generation: self.durability.generation, end: self.end(), index_entries }
    }

    /// Absent if the log has changed since the search was planned, which must then be done again.
    pub fn truncate(&mut self, point: TruncationPoint) -> Option<FileChange> {
        let TruncationPoint { layout, at, index, lost_producers, found } = point;
        if self.is_changing() || layout.offset < self.first_stored() || layout != self.layout_at(layout.offset) {
            return None;
        }
        let dropped = self.segments.list.split_off(self.segments.number_at(at.offset) + 1);
        let active = self.segments.active_mut();
        active.truncate(at, index);
        let work = Work::Truncate { data: active.data.clone(), bytes: at.position };
        let active_base = active.info.base_offset;

        self.start = self.start.min(at.offset);
        self.high_watermark = self.high_watermark.min(at.offset);
        self.compacted_to = self.compacted_to.min(at.offset);
        self.all_compacted_to = self.all_compacted_to.min(at.offset);
        self.durability.sync_required_to = self.durability.sync_required_to.min(at.offset);
        self.durability.written_end = self.durability.written_end.min(at.offset);
        self.durability.synced_end = self.durability.synced_end.min(at.offset);
        self.journaling.truncate(at.offset);
        self.journaling.on_files_synced(self.durability.synced_end);
        self.durability.synced_base = self.durability.synced_base.min(Some(active_base));
        self.cache.clear();
        self.derived.truncate(at.offset);
        self.derived.producers.restore(&lost_producers, found.producers);
        self.derived.transactions.reopen(found.transactions);
        self.aborts.truncate(at.offset);
        self.epoch_hints.invalidate();
        let void = self.segments.store.journal.void(self.segments.name(), at.offset);
        Some(FileChange { void, ..self.begin_change(Changing::TheEnd, work, dropped) })
    }

    /// Lets a log that holds nothing begin at `offset`, after batches that imply `snapshot`.
    pub fn restart_at(&mut self, offset: Offset, snapshot: LogSummary) -> FileChange {
        assert_eq!(self.first_stored(), self.end(), "a log is truncated before it restarts");
        let fresh = self.segments.describe(segment::empty(offset, 0));
        let work = Work::Restart { data: fresh.data.clone() };
        let mut dropped = std::mem::replace(&mut self.segments.list, vec![fresh]);
        dropped.retain(|old| old.info.base_offset != offset);

        self.start = offset;
        self.high_watermark = offset;
        self.compacted_to = self.compacted_to.min(offset);
        self.all_compacted_to = self.all_compacted_to.min(offset);
        self.aborts.truncate(Offset::ZERO);
        self.durability.sync_required_to = Offset::ZERO;
        self.durability.written_end = offset;
        self.durability.synced_end = offset;
        self.journaling = Default::default();
        self.durability.synced_base = None;
        self.derived = DerivedState::from_snapshot(snapshot);
        self.epoch_hints.invalidate();
        let void = self.segments.store.journal.void(self.segments.name(), Offset::ZERO);
        FileChange { void, ..self.begin_change(Changing::TheEnd, work, dropped) }
    }

    pub(super) fn begin_change(&mut self, changing: Changing, work: Work, dropped: Vec<Segment>) -> FileChange {
        assert!(self.durability.changing.is_none(), "one change to the files at a time");
        self.durability.void_jobs();
        let flush = self.begin_flush(Depth::Checkpoint);
        self.durability.changing = Some(changing);
        FileChange { flush, work, dropped, void: Default::default() }
    }

    /// Takes note of a change that ran without error.
    pub fn finish_change(&mut self, change: FileChange) {
        self.durability.changing = None;
        self.finish_flush(change.flush);
    }
}
