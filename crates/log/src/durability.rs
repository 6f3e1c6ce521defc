//! How much of a log would survive a power cut, and the job that makes it more.
//!
//! Flushes run without the log's lock, so they can overtake each other, or be overtaken by a change to the files. Two
//! counters sort that out. A flush's *number* keeps it from writing over a later checkpoint. The log's *generation*
//! rises with each change to the files, and voids what a job that began before it has to report.

use crate::aborts::AbortUpkeep;
use crate::segment::Segment;
use crate::store::{Handle, IDENTITY};
use crate::write_queue::WriteQueue;
use crate::{Fault, Result, Store, checkpoint};
use minikafka_types::when_broken;
use minikafka_types::{Offset, internal::LogCheckpoint};
use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::Arc;

/// The offsets of a log that a checkpoint records.
#[derive(Clone, Copy, PartialEq)]
pub struct Extent {
    pub start: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Generation(u64);

/// What is true of the checkpoint on disk. Its lock is held through syncs, so only jobs take it.
#[derive(Default)]
pub struct CheckpointFile {
    /// Flushes up to this number have been overtaken.
    pub last_flush: u64,
    /// The end of the log in it.
    pub covered: Offset,
}

pub struct Durability {
    /// The files have this much, so it outlasts the process.
    pub written_end: Offset,
    pub synced_end: Offset,
    /// Nothing new counts until this much is synced.
    pub sync_required_to: Offset,
    /// The directory is synced with the segments up to this base offset in it. Absent until it is synced at all.
    pub synced_base: Option<Offset>,
    /// A killed process may have left a truncation unsynced. A power cut would then bring old batches back, in the way of
    /// the journal's.
    pub is_in_doubt: bool,
    pub checkpointed: Extent,
    /// What recovery would have to read.
    pub bytes_since_checkpoint: u64,
    pub generation: Generation,
    /// A [`FileChange`](crate::FileChange) is under way, and memory is ahead of the files.
    pub changing: Option<Changing>,
    pub flushes_begun: u64,
    pub file: Arc<Mutex<CheckpointFile>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Changing {
    /// Nothing can be appended meanwhile. A log that is about to change disks is held still in the same way.
    TheEnd,
    ClosedSegments,
}

impl Durability {
    /// Of a log of which nothing is known to be on disk.
    pub fn none(base: Offset) -> Self {
        Self {
            written_end: base,
            synced_end: base,
            sync_required_to: Offset::ZERO,
            synced_base: None,
            is_in_doubt: false,
            checkpointed: Extent { start: base, high_watermark: base, end: base },
            bytes_since_checkpoint: 0,
            generation: Generation::default(),
            changing: None,
            flushes_begun: 0,
            file: Arc::default(),
        }
    }

    /// Of a log that is just what its checkpoint says.
    pub fn restored(extent: Extent, active_base: Offset) -> Self {
        Self {
            synced_base: Some(active_base),
            checkpointed: extent,
            file: Arc::new(Mutex::new(CheckpointFile { last_flush: 0, covered: extent.end })),
            ..Self::none(extent.end)
        }
    }

    /// For a log that takes the place of the one with `earlier`.
    pub fn succeed(&mut self, earlier: &Self) {
        self.generation.0 = self.generation.0.max(earlier.generation.0) + 1;
    }

    pub fn void_jobs(&mut self) {
        self.generation.0 += 1;
    }
}

/// The job that hands a log's queued bytes to the kernel.
pub struct Write {
    pub(crate) queue: Arc<WriteQueue>,
    pub(crate) generation: Generation,
    pub(crate) end: Offset,
}

impl Write {
    /// After a shortage it may be run again.
    pub fn run(&self) -> Result<()> {
        Ok(self.queue.drain()?)
    }
}

/// How much a flush does.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Records,
    /// It also writes the indexes and a checkpoint, and deletes expired segments.
    Checkpoint,
}

/// The syncs that make a log durable up to where it ended when this was made.
pub struct Flush {
    pub(crate) store: Arc<Store>,
    pub(crate) dir: PathBuf,
    pub(crate) queue: Arc<WriteQueue>,
    pub(crate) number: u64,
    pub(crate) generation: Generation,
    pub(crate) files: Vec<Arc<Handle>>,
    /// Those with new records, each with the length of its part that is far from the log's end.
    pub(crate) far_parts: Vec<(Arc<Handle>, u64)>,
    pub(crate) synced_base: Option<Offset>,
    pub(crate) is_in_doubt: bool,
    pub(crate) active_base: Offset,
    pub(crate) extent: Extent,
    pub(crate) bytes_since_checkpoint: u64,
    pub(crate) checkpoint: Option<LogCheckpoint>,
    pub(crate) expired: Vec<Arc<Segment>>,
    pub(crate) aborts: AbortUpkeep,
    pub(crate) file: Arc<Mutex<CheckpointFile>>,
    /// It has run to its end, and was not overtaken.
    pub(crate) took_effect: bool,
}

impl Flush {
    /// After a shortage it may be run again.
    pub fn run(&mut self) -> Result<()> {
        match self.queue.drain().map_err(Fault::from) {
            Err(Fault::Full) if self.checkpoint.is_some() && !self.expired.is_empty() => {
                self.delete_expired_early()?;
                self.queue.drain()?;
            }
            drained => drained?,
        }
        self.sync_files()?;
        let file = self.file.clone();
        let mut file = file.lock();
        if file.last_flush <= self.number {
            self.record(&mut file)?;
        }
        Ok(())
    }

    /// After a run, for a log that nobody reads: leaves the page cache to the others, and to its own next appends.
    pub fn uncache(&self) {
        for (file, length) in &self.far_parts {
            if let Ok(file) = file.open(false) {
                file.uncache(0, *length);
            }
        }
    }

    /// The new checkpoint waits for room that only it would free. So the last one gives up its expired segments.
    fn delete_expired_early(&self) -> Result<()> {
        let file = self.file.lock();
        let disk = &*self.store.disk;
        let saved = if file.last_flush <= self.number { checkpoint::load(disk, &self.dir)? } else { None };
        let Some(mut saved) = saved else { return Ok(()) };
        let expired_to = self.expired.last().map_or(Offset::ZERO, |segment| segment.info.end_offset);
        let count = saved.segments.partition_point(|info| info.base_offset <= expired_to).saturating_sub(1);
        saved.segments.drain(..count);
        let first = saved.segments[0].base_offset;
        saved.start_offset = saved.start_offset.max(first);
        checkpoint::store(disk, &self.dir, &saved)?;
        let mut gone = self.expired.iter().filter(|segment| segment.info.base_offset < first);
        gone.try_for_each(|segment| segment.remove(&self.store))
    }

    pub(crate) fn sync_files(&self) -> Result<()> {
        when_broken!(SyncBeforeCheckpoint => if self.checkpoint.is_some() { return Ok(()) });
        for file in &self.files {
            match file.open(false) {
                // A truncation or a deletion got there first.
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
                file => file?.sync()?,
            }
        }
        Ok(())
    }

    /// Syncs the names of the files, and writes the checkpoint if there is one.
    pub(crate) fn record(&mut self, file: &mut CheckpointFile) -> Result<()> {
        let disk = &*self.store.disk;
        if self.synced_base.is_none() {
            disk.open(&self.dir.join(IDENTITY), false)?.sync()?;
            disk.sync_dir(&self.store.root)?;
        }
        if self.synced_base != Some(self.active_base) || self.is_in_doubt {
            disk.sync_dir(&self.dir)?;
        }
        if let Some(checkpoint) = &self.checkpoint {
            // An attempt that fails may have put the file in place all the same.
            *file = CheckpointFile { last_flush: self.number, covered: file.covered.max(self.extent.end) };
            checkpoint::store(disk, &self.dir, checkpoint)?;
            file.covered = self.extent.end;
            for segment in &self.expired {
                segment.remove(&self.store)?;
            }
            self.aborts.run(disk, &self.dir)?;
        }
        self.took_effect = true;
        Ok(())
    }
}

/// The job that must run before a log's directory is renamed or removed.
pub struct Closing {
    pub(crate) file: Arc<Mutex<CheckpointFile>>,
    pub(crate) queue: Arc<WriteQueue>,
}

impl Closing {
    /// Waits for a job that is changing the directory, and keeps all later ones from it.
    pub fn run(&self) {
        self.file.lock().last_flush = u64::MAX;
        self.queue.discard();
    }
}
