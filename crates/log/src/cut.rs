//! Taking records off the end of a follower's log. All of this waits for the disk.

use crate::segment::{self, Segment};
use crate::{Log, Result, index};
use minikafka_replica::Producers;
use minikafka_types::{Offset, internal::LogSummary};

impl Log {
    /// Drops the batch that holds `offset`, and all after it.
    pub fn cut(&mut self, offset: Offset) -> Result<()> {
        if offset >= self.end() {
            return Ok(());
        }
        let number = self.segment_at(offset);
        let segment = &self.segments[number];
        let at = segment.view(|entry| entry.offset <= offset).locate(offset, true)?.at;
        let mut written = (0, None);
        if segment.info.index_entries > 0 {
            written = index::search(&*segment.index.open(true)?, segment.info.index_entries, true, |entry| {
                entry.offset < at.offset
            })?;
        }

        let covered = self.void_jobs();
        self.uncache(Offset::MAX);
        let dropped = self.segments.split_off(number + 1);
        let segment = self.active_mut();
        segment.unwritten.retain(|entry| entry.offset < at.offset);
        segment.indexed_position = segment.unwritten.last().or(written.1.as_ref()).map_or(0, |entry| entry.position);
        let info = &mut segment.info;
        (info.end_offset, info.bytes, info.max_timestamp, info.index_entries) =
            (at.offset, at.position, at.max_timestamp, written.0);
        for mark in [&mut self.start, &mut self.high_watermark, &mut self.synced_end, &mut self.compacted_to] {
            *mark = at.offset.min(*mark);
        }
        self.synced_base = self.synced_base.min(Some(self.active().info.base_offset));
        self.epochs.truncate(at.offset);
        self.witnessed = None;
        let forgotten = self.producers.lost_by_truncation(at.offset);
        self.producers.truncate(at.offset);

        // From here on memory and disk disagree until all is done, so no failure may pass for a harmless one.
        let mut finish = || {
            self.relearn(&forgotten)?;
            if covered > at.offset || covered == at.offset && !dropped.is_empty() {
                self.save()?;
            }
            dropped.iter().rev().try_for_each(|segment| segment.remove(&self.store))?;
            // Synced, or a crash could join old batches to the ones that replace them.
            let file = self.active().data.open(true)?;
            file.resize(at.position)?;
            file.sync()?;
            if dropped.is_empty() { Ok(()) } else { Ok(self.store.disk.sync_dir(&self.dir)?) }
        };
        finish().map_err(crate::Fault::into_fatal)
    }

    /// Reads the latest batches of `producers` from the log again, after a cut took all that were remembered.
    fn relearn(&mut self, producers: &[i64]) -> Result<()> {
        let mut found = Producers::default();
        for segment in self.segments.iter().filter(|segment| segment.info.bytes > 0 && !producers.is_empty()) {
            let mut walk = segment.view(|_| false).walk()?;
            while let Ok(Some(header)) = walk.peek() {
                if producers.contains(&header.producer_id) {
                    found.observe(&header, self.active().info.created_at);
                }
                walk.skip(&header);
            }
        }
        let unknown = producers.iter().filter(|id| !found.by_id.contains_key(id)).map(|id| id.saturating_add(1));
        self.producers.forgotten_below = unknown.fold(self.producers.forgotten_below, i64::max);
        self.producers.by_id.append(&mut found.by_id);
        Ok(())
    }

    /// Empties the log and lets it begin at `offset`, after batches that imply `summary`.
    pub fn reset(&mut self, offset: Offset, summary: LogSummary) -> Result<()> {
        self.cut(self.segments[0].info.base_offset)?;
        self.void_jobs();
        let mut finish = || {
            self.save()?;
            let fresh = Segment::new(&self.store, &self.dir, segment::empty(offset, 0), "");
            fresh.data.open(true)?;
            let old = std::mem::replace(&mut self.segments, vec![fresh]);
            self.expired.extend(old.into_iter().filter(|old| old.info.base_offset != offset).map(Into::into));
            (self.start, self.high_watermark, self.synced_end, self.synced_base) = (offset, offset, offset, None);
            self.compacted_to = self.compacted_to.min(offset);
            self.adopt(summary.clone());
            self.save()
        };
        finish().map_err(crate::Fault::into_fatal)
    }
}
