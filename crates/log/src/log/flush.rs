//! What of a log is written and synced: planning the jobs that make it more, and taking note of them.

use super::Log;
use crate::Result;
use crate::durability::{Closing, Depth, Flush, Write};
use minikafka_types::Offset;
use minikafka_types::internal::LogCheckpoint;
use minikafka_types::when_broken;
use std::sync::Arc;

/// A log with less than this queued need not wait for others on a congested disk.
const MODEST_BYTES: usize = 64 << 10;
/// What consumers of a new leader will want first.
const NEAR_END_BYTES: u64 = 2 << 20;

/// What a log's latest appends wait for before they count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// A [`Write`], though nobody waits for it: the journal has them, or they are no records.
    WriteLater,
    Write,
    /// The journal, or a [`Flush`].
    Sync,
}

impl Log {
    /// The end of what outlasts a power cut.
    pub fn durable_end(&self) -> Offset {
        self.durability.synced_end.max(self.journaling.committed_end)
    }

    /// The end of what outlasts the process.
    pub fn kept_end(&self) -> Offset {
        when_broken!(WriteBeforeAck => return self.end());
        self.durability.written_end.max(self.durable_end())
    }

    /// Keeps all that the log holds now from counting until it is synced, whatever `flush.messages` says.
    pub fn require_sync(&mut self) {
        self.durability.sync_required_to = self.end();
    }

    fn must_sync(&self) -> bool {
        when_broken!(SyncBeforeAck => return false);
        let durable_end = self.durable_end();
        (self.end() - durable_end) as u64 >= self.limits.flush_messages
            || durable_end < self.durability.sync_required_to
    }

    /// The end of what is as durable as `flush.messages` and [`Self::require_sync`] ask.
    pub fn safe_end(&self) -> Offset {
        if self.must_sync() { self.durable_end() } else { self.kept_end() }
    }

    pub fn need(&self) -> Need {
        let journaled_end = self.journaled_end();
        if self.must_sync() && journaled_end < self.end() {
            Need::Sync
        } else if self.durability.written_end.max(journaled_end) < self.end() {
            Need::Write
        } else if self.segments.queue.is_empty() {
            Need::Nothing
        } else {
            Need::WriteLater
        }
    }

    /// Whether whoever can wait should do so before the next append.
    pub fn is_backed_up(&self) -> bool {
        self.segments.store.is_congested() && self.segments.queue.bytes() > MODEST_BYTES
    }

    pub fn begin_write(&self) -> Write {
        Write { queue: self.segments.queue.clone(), generation: self.durability.generation, end: self.end() }
    }

    /// Takes note of a write that ran without error.
    pub fn finish_write(&mut self, write: Write) {
        if write.generation == self.durability.generation {
            self.durability.written_end = self.durability.written_end.max(write.end);
        }
    }
    /// While the files are being changed, a checkpoint has to wait, and only the records are synced.
    pub fn begin_flush(&mut self, depth: Depth) -> Flush {
        let with_checkpoint = depth == Depth::Checkpoint && self.durability.changing.is_none();
        let synced_end = self.durability.synced_end;
        let first_unsaved = self.segments.number_at(self.durability.checkpointed.end.min(synced_end) - 1);
        let mut files = Vec::new();
        let mut far_parts = Vec::new();
        let end = self.end();
        for (number, segment) in self.segments.list.iter_mut().enumerate() {
            if with_checkpoint && (number >= first_unsaved || !segment.unwritten.is_empty()) {
                segment.queue_index();
                if segment.info.index_entries > 0 {
                    files.push(segment.index.clone());
                }
            }
            let is_last = segment.info.end_offset == end;
            if segment.info.end_offset > synced_end || (is_last && self.durability.is_in_doubt) {
                files.push(segment.data.clone());
                let length = segment.info.bytes.saturating_sub(if is_last { NEAR_END_BYTES } else { 0 });
                far_parts.extend((length > 0).then(|| (segment.data.clone(), length)));
            }
        }
        self.durability.flushes_begun += 1;
        if depth == Depth::Records {
            self.journaling.drop_fresh();
        }
        Flush {
            queue: self.segments.queue.clone(),
            store: self.segments.store.clone(),
            dir: self.segments.dir.clone(),
            number: self.durability.flushes_begun,
            generation: self.durability.generation,
            files,
            far_parts,
            synced_base: self.durability.synced_base,
            is_in_doubt: self.durability.is_in_doubt,
            active_base: self.segments.active().info.base_offset,
            extent: self.extent(),
            bytes_since_checkpoint: self.durability.bytes_since_checkpoint,
            checkpoint: with_checkpoint.then(|| self.checkpoint()),
            expired: self.segments.expired.clone(),
            aborts: if with_checkpoint { self.aborts.plan_upkeep() } else { Default::default() },
            file: self.durability.file.clone(),
            took_effect: false,
        }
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
        durability.written_end = durability.written_end.max(flush.extent.end);
        durability.synced_end = durability.synced_end.max(flush.extent.end);
        self.journaling.on_files_synced(flush.extent.end);
        durability.is_in_doubt = false;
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
        let mut flush = self.begin_flush(Depth::Checkpoint);
        flush.run()?;
        self.finish_flush(flush);
        Ok(())
    }

    /// Voids the jobs that are under way. The log must not be used afterwards.
    pub fn close(&mut self) -> Closing {
        self.durability.void_jobs();
        self.journaling = Default::default();
        Closing { file: self.durability.file.clone(), queue: self.segments.queue.clone() }
    }
}
