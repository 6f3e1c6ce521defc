//! Where a voter keeps its log, vote and snapshot: messages under keys, in one [`Journal`].

use crate::journal::{self, Journal, Opened};
use crate::journaled::{FirstVoter, Journaled};
use crate::level_1;
use crate::stored::{Stored, fresh_contents};
use minikafka_log::Disk;
use minikafka_types::internal::{JournalRecord, JournalWrite};
use parking_lot::Mutex;
use prost::Message;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub struct Storage {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    journal: Mutex<Journal>,
    is_closed: AtomicBool,
    has_failed: AtomicBool,
}

pub fn put(key: &[u8], value: &impl Message) -> JournalWrite {
    JournalWrite { key: key.to_vec().into(), value: Some(value.encode_to_vec().into()) }
}

impl Storage {
    /// A new store begins with a random identity.
    pub fn open(disk: Arc<dyn Disk>, dir: PathBuf) -> io::Result<Self> {
        disk.create_dir(&dir)?;
        let found = Journal::open(disk.clone(), &dir)?;
        let mut adopted = None;
        if disk.list(&dir)?.iter().any(|name| name == level_1::SLED_FILE) {
            adopted = level_1::left_in_sled(&dir, found.as_ref().map(|found| &found.contents))?;
        }
        let mut journal = match (adopted, found) {
            (None, Some(Opened { journal, .. })) => journal,
            (adopted, _) => Journal::create(disk.clone(), &dir, &adopted.unwrap_or_else(fresh_contents))?,
        };
        journal.sync_name()?;
        // Earlier releases kept a copy in sled, which would go stale and may hold secrets.
        for name in disk.list(&dir)?.into_iter().filter(|name| name != journal::FILE) {
            disk.remove(&dir.join(name))?;
        }
        Ok(Self { disk, dir, journal: Mutex::new(journal), is_closed: false.into(), has_failed: false.into() })
    }

    /// The random part of the Raft id.
    pub fn identity(&self) -> io::Result<u64> {
        self.read()?.identity()
    }

    /// Durably makes the same store in `dir`. Only one of the two may be used afterwards.
    pub fn copy_to(&self, disk: Arc<dyn Disk>, dir: &Path) -> io::Result<()> {
        disk.create_dir(dir)?;
        Journal::create(disk, dir, &self.read()?.0)?.sync_name()
    }

    /// Of the cluster whose log it holds. Absent if that has not begun. A later generation always begins with a snapshot.
    pub fn generation(&self) -> io::Result<Option<u64>> {
        let journaled = Journaled::of(&self.read()?)?;
        let has_begun = journaled.snapshot.is_some() || !journaled.entries.is_empty();
        has_begun.then(|| Ok(journaled.snapshot_image()?.generation())).transpose()
    }

    /// In one step, makes it the store of another voter: an empty one, or the first of a generation.
    pub fn begin_again(&self, first: Option<&FirstVoter>) -> io::Result<()> {
        let contents = first.map_or_else(|| Ok(fresh_contents()), FirstVoter::contents)?;
        self.change(|journal| {
            *journal = Journal::create(self.disk.clone(), &self.dir, &contents)?;
            journal.sync_name()
        })
    }

    /// Waits for a write that is under way, and refuses all later ones.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        drop(self.journal.lock());
    }

    /// Whether a write has failed, and not for a shortage.
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    fn change(&self, change: impl FnOnce(&mut Journal) -> io::Result<()>) -> io::Result<()> {
        let mut journal = self.journal.lock();
        if self.is_closed.load(SeqCst) {
            return Err(io::Error::other("the metadata log is closed"));
        }
        change(&mut journal).inspect_err(|cause| {
            self.has_failed.fetch_or(!minikafka_log::is_shortage(cause), SeqCst);
        })
    }

    /// Reads and checks the whole journal, so it is for a start and for the rare sending of a snapshot.
    pub fn read(&self) -> io::Result<Stored> {
        self.journal.lock().contents().map(Stored)
    }

    /// Replaces the journal with one that holds no value that was removed or overwritten.
    pub fn rewrite(&self) -> io::Result<()> {
        self.change(|journal| {
            // The next write syncs its name, or fails for that.
            *journal = Journal::create(self.disk.clone(), &self.dir, &journal.contents()?)?;
            Ok(())
        })
    }

    /// All or nothing, and synced before it returns.
    pub fn write(&self, record: &JournalRecord) -> io::Result<()> {
        if record.writes.is_empty() {
            return Ok(());
        }
        self.change(|journal| journal.append(record))
    }
}
