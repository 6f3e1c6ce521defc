//! Carrying out on disk what the journal has queued.

use super::format::{self, Pass};
use crate::{Disk, File, is_shortage};
use minikafka_types::when_broken;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A new file grows in this many steps. Only a sync that follows one has to store the file's size.
const GROWTH_STEPS: u64 = 64;

pub enum Step {
    /// Deletes the file in this slot.
    Erase(u32),
    Begin(Pass),
    /// To the pass that was begun last.
    Write {
        position: u64,
        bytes: Vec<u8>,
    },
}

pub struct Unfinished {
    pub cause: io::Error,
    pub steps: VecDeque<Step>,
}

pub struct Files {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    growth_bytes: u64,
    current: Option<Current>,
    /// A sync that failed is never tried again: the kernel may have dropped the data and would report success.
    has_failed: bool,
}

struct Current {
    slot: u32,
    file: Arc<dyn File>,
    size: u64,
    is_synced: bool,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, root: &Path, pass_bytes: u64) -> Self {
        Self { disk, root: root.into(), growth_bytes: pass_bytes / GROWTH_STEPS, current: None, has_failed: false }
    }

    /// Makes durable what a killed process has left, since logs are about to act on it.
    pub fn take_over(&self, passes: &[Pass], unused_slots: &[u32]) -> io::Result<()> {
        for slot in unused_slots {
            self.disk.remove(&format::path(&self.root, *slot))?;
        }
        for pass in passes {
            self.disk.open(&format::path(&self.root, pass.slot), false)?.sync()?;
        }
        // Also where there is no file, since the last one's deletion may not be synced.
        self.disk.sync_dir(&self.root)
    }

    pub fn carry_out(&mut self, steps: Vec<Step>) -> Result<(), Unfinished> {
        let mut steps = VecDeque::from(steps);
        self.take_steps(&mut steps).map_err(|cause| {
            self.has_failed |= !is_shortage(&cause);
            Unfinished { cause, steps }
        })
    }

    fn take_steps(&mut self, steps: &mut VecDeque<Step>) -> io::Result<()> {
        if self.has_failed {
            return Err(io::Error::other("the shared journal has failed"));
        }
        while let Some(step) = steps.front() {
            match step {
                Step::Erase(slot) => self.erase(*slot)?,
                Step::Begin(pass) => self.begin(pass)?,
                Step::Write { position, bytes } => self.write(*position, bytes)?,
            }
            steps.pop_front();
        }
        self.sync()
    }

    fn sync(&mut self) -> io::Result<()> {
        when_broken!(SyncJournal => return Ok(()));
        if let Some(current) = self.current.as_mut().filter(|current| !current.is_synced) {
            current.file.sync()?;
            current.is_synced = true;
        }
        Ok(())
    }

    /// Durably, or the pass could come back after a later one that voids its records has gone.
    fn erase(&mut self, slot: u32) -> io::Result<()> {
        self.current.take_if(|current| current.slot == slot);
        self.disk.remove(&format::path(&self.root, slot))?;
        self.disk.sync_dir(&self.root)
    }

    /// The header is synced alone, or a power cut could leave half of the pass that it replaces.
    fn begin(&mut self, pass: &Pass) -> io::Result<()> {
        self.sync()?;
        let file = self.disk.open(&format::path(&self.root, pass.slot), true)?;
        file.write_at(0, &pass.header())?;
        file.sync()?;
        self.disk.sync_dir(&self.root)?;
        self.current = Some(Current { slot: pass.slot, size: file.size()?, file, is_synced: true });
        Ok(())
    }

    fn write(&mut self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let current = self.current.as_mut().ok_or_else(|| io::Error::other("the shared journal has no pass"))?;
        current.is_synced = false;
        current.file.write_at(position, bytes)?;
        let end = position + bytes.len() as u64;
        if end > current.size {
            current.size = end;
            match current.file.write_at(end, &vec![0; self.growth_bytes as usize]) {
                Ok(()) => current.size += self.growth_bytes,
                Err(cause) if is_shortage(&cause) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }
}
