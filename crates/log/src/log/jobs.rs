//! Planning the jobs that read a log or compact it, and telling whether their results still hold.

use super::Log;
use crate::aborts::AbortLookup;
use crate::compaction::{Compaction, Rewritten};
use crate::durability::{Changing, Generation};
use crate::file_change::{FileChange, Rename, Work};
use crate::index;
use crate::read::{Location, Read, Search, Stretch};
use crate::segment::{Segment, View};
use minikafka_types::Offset;
use minikafka_types::when_broken;
use std::collections::VecDeque;
use std::ops::Range;

const MAX_FURTHER_SEGMENTS: usize = 256;

/// The log as it was when a job was planned.
#[derive(Clone, Copy)]
pub struct Basis {
    generation: Generation,
    start: Offset,
}

/// When a log is compacted.
#[derive(Clone, Copy)]
pub struct Cleaning {
    pub min_dirty_ratio: f64,
    /// Newer records are left alone.
    pub min_lag_ms: u64,
    /// Older ones do not wait for the ratio.
    pub max_lag_ms: u64,
    /// Absent: tombstones are all kept.
    pub tombstone_ms: Option<u64>,
    /// Tombstones and markers from here on stay, since what they end may still be in the bucket.
    pub endings_needed_from: Offset,
}

impl Log {
    pub fn basis(&self) -> Basis {
        Basis { generation: self.durability.generation, start: self.start }
    }

    /// Whether the bytes that a job was given are still what they were.
    pub fn still_holds(&self, basis: Basis) -> bool {
        basis.generation == self.durability.generation
    }

    /// Whether a job may have failed only because its files were changed or deleted beneath it.
    pub fn excuses_failure(&self, basis: Basis) -> bool {
        !self.still_holds(basis) || basis.start != self.start
    }

    /// `offsets` must lie within the log and not be empty.
    pub fn read(&self, offsets: Range<Offset>, max_bytes: usize) -> Read {
        let cached = self.cache.read(&offsets, max_bytes);
        if !cached.is_empty() {
            return Read(Location::Cached(cached));
        }
        let first = self.segments.view_at(offsets.start);
        let mut bytes = first.info.bytes;
        let after = self.segments.list[self.segments.number_at(offsets.start)..].iter().skip(1);
        let further = after.take(MAX_FURTHER_SEGMENTS).take_while(|segment| {
            bytes += segment.info.bytes;
            segment.info.bytes > 0 && segment.info.base_offset < offsets.end && bytes <= max_bytes as u64
        });
        let further = further.map(Segment::whole).collect();
        Read(Location::Files(Stretch { first, further, offsets, max_bytes, epochs: self.derived.epochs.clone() }))
    }

    /// `offsets` must not begin before the start.
    pub fn find_aborted(&self, offsets: Range<Offset>) -> AbortLookup {
        // A client that was told of a range whose marker is gone would drop the producer's later records too.
        self.aborts.lookup(&self.segments.store, &self.segments.dir, offsets.start.max(self.compacted_to)..offsets.end)
    }

    /// Among the records before `end`. Without a timestamp, it looks for the highest.
    pub fn search(&self, timestamp: Option<i64>, end: Offset) -> Search {
        let early = |entry: &index::Entry| timestamp.is_some_and(|wanted| entry.max_timestamp < wanted);
        let filled = self.segments.list.iter().filter(|segment| segment.info.bytes > 0);
        let views = filled.map(|segment| segment.view(early)).collect();
        Search { views, offsets: self.start..end, timestamp }
    }

    /// A pass, if enough is new, or has waited too long, or tombstones are due.
    pub fn compaction(&self, cleaning: Cleaning, wall_ms: i64) -> Option<Compaction> {
        let Cleaning { min_dirty_ratio, min_lag_ms, max_lag_ms, tombstone_ms, endings_needed_from } = cleaning;
        let age_of = |time: i64| wall_ms.saturating_sub(time).max(0) as u64;
        let (_, closed) = self.segments.list.split_last()?;
        let mut stable = self.last_stable_offset();
        when_broken!(CompactOnlyCommitted => stable = self.high_watermark);
        let mut markers_needed_from = self.markers_needed_from().min(endings_needed_from);
        when_broken!(MarkerOutlivesRecords => markers_needed_from = self.compacted_to);
        let committed = closed.iter().take_while(|segment| {
            segment.info.end_offset <= stable && age_of(segment.info.max_timestamp) >= min_lag_ms
        });
        let views: VecDeque<View> = committed.map(Segment::whole).collect();
        let end = views.back()?.info.end_offset;

        let bytes_after = |offset| {
            views.iter().filter(|view| view.info.end_offset > offset).map(|view| view.info.bytes).sum::<u64>() as f64
        };
        let dirty_bytes = bytes_after(self.compacted_to);
        let is_dirty = dirty_bytes > 0.0 && dirty_bytes >= bytes_after(Offset::ZERO) * min_dirty_ratio;
        let first_dirty = views.iter().find(|view| view.info.end_offset > self.compacted_to);
        let is_overdue = first_dirty.is_some_and(|view| age_of(view.info.created_at) >= max_lag_ms);
        let horizon = tombstone_ms.map_or(0, |ms| wall_ms.saturating_sub(ms as i64));
        let mut free_to_drop = views.iter().take_while(|view| view.info.end_offset <= endings_needed_from);
        let tombstones_are_due = free_to_drop.any(|view| (1..=horizon).contains(&view.info.tombstones_since));
        if self.damage.is_some() || self.is_changing() || !(is_dirty || is_overdue || tombstones_are_due) {
            return None;
        }
        let remembered = self.derived.producers.by_id.values().flat_map(|history| &history.batches);
        Some(Compaction {
            store: self.segments.store.clone(),
            dir: self.segments.dir.clone(),
            log_queue: self.segments.queue.clone(),
            views,
            segment_bytes: self.limits.segment_bytes,
            dirty: self.compacted_to..end,
            superseded: None,
            sequenced: remembered.map(|batch| batch.base_offset).collect(),
            aborted: self.find_aborted(Offset::ZERO..end),
            markers_needed_from,
            endings_needed_from,
            horizon,
            wall_ms,
        })
    }

    /// Puts a compacted file in place, unless its segments have expired or an earlier change has not ended.
    /// The pass's basis must still hold.
    pub fn swap_in(&mut self, rewritten: Rewritten) -> Option<FileChange> {
        let Rewritten { segment: compacted, open_files, compacted_to } = rewritten;
        let info = compacted.info;
        let numbers = self.segments.number_at(info.base_offset)..self.segments.number_at(info.end_offset);
        let has_expired = self.segments.list[numbers.start].info.base_offset != info.base_offset || numbers.is_empty();
        if has_expired || self.is_changing() {
            compacted.queue_removal(&self.segments.queue);
            return None;
        }
        let placed = self.segments.describe(info);
        let mut renames = Vec::new();
        let handles = [(&compacted.data, &placed.data), (&compacted.index, &placed.index)];
        for ((from, to), file) in handles.into_iter().zip(open_files) {
            to.adopt(&file);
            renames.push(Rename { from: from.path.clone(), to: to.path.clone(), _open: file });
        }
        // The first of them loses its files to the renames.
        let dropped = self.segments.list.splice(numbers, [placed]).skip(1).collect();
        self.compacted_to = compacted_to.unwrap_or(self.compacted_to);
        self.aborts.forget_before(self.compacted_to);
        let mut change = self.begin_change(Changing::ClosedSegments, Work::Swap { renames }, dropped);
        if let Some(checkpoint) = &mut change.flush.checkpoint {
            // Once this is down, recovery completes the swap.
            checkpoint.swap = Some(info.base_offset);
        }
        Some(change)
    }
}
