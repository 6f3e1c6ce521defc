//! Planning flushes, and taking note of them.

use super::Log;
use crate::Result;
use crate::durability::{Closing, Depth, Flush};
use minikafka_types::internal::LogCheckpoint;
use std::sync::Arc;

impl Log {
    /// While the files are being changed, a checkpoint has to wait, and only the records are synced.
    pub fn begin_flush(&mut self, depth: Depth) -> Result<Flush> {
        let with_checkpoint = depth == Depth::Checkpoint && self.durability.changing.is_none();
        let synced_end = self.durability.synced_end;
        let first_unsaved = self.segments.number_at(self.durability.checkpointed.end.min(synced_end) - 1);
        let mut files = Vec::new();
        for (number, segment) in self.segments.list.iter_mut().enumerate() {
            if with_checkpoint && (number >= first_unsaved || !segment.unwritten.is_empty()) {
                match segment.write_index() {
                    // An index is only a hint, and the checkpoint may be what frees room for it.
                    Err(fault) if fault.is_shortage() => {}
                    written => written?,
                }
                if segment.info.index_entries > 0 {
                    files.push(segment.index.clone());
                }
            }
            if segment.info.end_offset > synced_end {
                files.push(segment.data.clone());
            }
        }
        self.durability.flushes_begun += 1;
        Ok(Flush {
            store: self.segments.store.clone(),
            dir: self.segments.dir.clone(),
            number: self.durability.flushes_begun,
            generation: self.durability.generation,
            files,
            synced_base: self.durability.synced_base,
            active_base: self.segments.active().info.base_offset,
            extent: self.extent(),
            bytes_since_checkpoint: self.durability.bytes_since_checkpoint,
            checkpoint: with_checkpoint.then(|| self.checkpoint()),
            expired: self.segments.expired.clone(),
            aborts: if with_checkpoint { self.aborts.plan_upkeep() } else { Default::default() },
            file: self.durability.file.clone(),
            took_effect: false,
        })
    }

    fn checkpoint(&self) -> LogCheckpoint {
        LogCheckpoint {
            start_offset: self.start,
            high_watermark: self.high_watermark,
            segments: self.segments.list.iter().map(|segment| segment.info).collect(),
            summary: Some(self.derived.snapshot_before(self.end())),
            swap: None,
            compacted_to: self.compacted_to,
            abort_files: self.aborts.files.clone(),
            aborted: self.aborts.recent.iter().copied().collect(),
            all_compacted_to: self.all_compacted_to,
        }
    }

    /// Takes note of a flush that ran without error.
    pub fn finish_flush(&mut self, flush: Flush) {
        let durability = &mut self.durability;
        if !flush.took_effect || flush.generation != durability.generation {
            return;
        }
        durability.synced_end = durability.synced_end.max(flush.extent.end);
        durability.synced_base = durability.synced_base.max(Some(flush.active_base));
        if flush.checkpoint.is_some() {
            durability.checkpointed = flush.extent;
            durability.bytes_since_checkpoint =
                durability.bytes_since_checkpoint.saturating_sub(flush.bytes_since_checkpoint);
            self.segments.expired.retain(|segment| !flush.expired.iter().any(|removed| Arc::ptr_eq(removed, segment)));
            self.aborts.finish_upkeep(&flush.aborts);
            self.cache.drop_before(flush.extent.high_watermark);
        }
    }

    /// Syncs and checkpoints in one go, for a log that nobody shares yet.
    pub fn save(&mut self) -> Result<()> {
        let mut flush = self.begin_flush(Depth::Checkpoint)?;
        flush.run()?;
        self.finish_flush(flush);
        Ok(())
    }

    /// Voids the jobs that are under way. The log must not be used afterwards.
    pub fn close(&mut self) -> Closing {
        self.durability.void_jobs();
        Closing(self.durability.file.clone())
    }
}
