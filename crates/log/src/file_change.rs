//! Bringing the files into line with a log that has been truncated, restarted or compacted in memory.
//!
//! The checkpoint always goes first, and recovery can finish or undo whatever follows it.

use crate::durability::{CheckpointFile, Flush};
use crate::journal::Ticket;
use crate::segment::Segment;
use crate::store::Handle;
use crate::{File, Result};
use std::path::PathBuf;
use std::sync::Arc;

/// A job. The log takes no checkpoint, and no other change, until it is handed back.
pub struct FileChange {
    pub(crate) flush: Flush,
    pub(crate) work: Work,
    /// Of the record that keeps the journal from bringing back what is taken off.
    pub(crate) void: Ticket,
    /// Segments that are no longer part of the log.
    pub(crate) dropped: Vec<Segment>,
}

pub(crate) enum Work {
    /// Shorten the active segment.
    Truncate { data: Arc<Handle>, bytes: u64 },
    /// Make the only segment, which is empty.
    Restart { data: Arc<Handle> },
    /// Give compacted files their names.
    Swap { renames: Vec<Rename> },
}

pub(crate) struct Rename {
    pub from: PathBuf,
    pub to: PathBuf,
    /// Readers use this until the file can be opened under its new name.
    pub _open: Arc<dyn File>,
}

impl FileChange {
    /// After a shortage it must be run again. After any other error only reopening the log can sort it out.
    pub fn run(&mut self) -> Result<()> {
        let file = self.flush.file.clone();
        let mut file = file.lock();
        // No checkpoint can have begun since, so only the closing of the log overtakes this.
        if file.last_flush > self.flush.number {
            return Ok(());
        }
        file.last_flush = self.flush.number;
        self.flush.store.journal.commit_to(self.void)?;
        minikafka_types::when_broken!(DrainBeforeChange => return self.carry_out(&mut file));
        self.flush.queue.drain()?;
        self.carry_out(&mut file)
    }

    fn carry_out(&mut self, file: &mut CheckpointFile) -> Result<()> {
        if !self.flush.took_effect {
            self.write_checkpoint(file)?;
        }
        let store = self.flush.store.clone();
        for segment in self.dropped.iter().rev() {
            segment.remove(&store)?;
        }
        match &mut self.work {
            Work::Truncate { data, bytes } => {
                // Synced, or a crash could join old batches to the ones that replace them.
                let data = data.open(true)?;
                data.resize(*bytes)?;
                data.sync()?;
                if !self.dropped.is_empty() {
                    store.disk.sync_dir(&self.flush.dir)?;
                }
            }
            Work::Restart { data } => {
                data.open(true)?;
                store.disk.sync_dir(&self.flush.dir)?;
            }
            Work::Swap { renames } => {
                while let Some(rename) = renames.last() {
                    store.disk.rename(&rename.from, &rename.to)?;
                    renames.pop();
                }
                store.disk.sync_dir(&self.flush.dir)?;
                // Or recovery would take the next pass's unfinished file for this one.
                if let Some(checkpoint) = &mut self.flush.checkpoint {
                    checkpoint.swap = None;
                }
                self.flush.record(file)?;
            }
        }
        Ok(())
    }

    fn write_checkpoint(&mut self, file: &mut CheckpointFile) -> Result<()> {
        let end = self.flush.extent.end;
        let lists_dropped = file.covered == end && !self.dropped.is_empty();
        // Most truncations take only what no checkpoint has covered, and a failover waits for them.
        if matches!(self.work, Work::Truncate { .. }) && file.covered <= end && !lists_dropped {
            return Ok(());
        }
        self.flush.sync_files()?;
        self.flush.record(file)
    }
}
