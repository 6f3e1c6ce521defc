//! Where a voter keeps its log, vote and snapshot: messages under keys, in one [`Journal`].

use crate::journal::{self, Contents, Journal, Opened};
use crate::keys::{IDENTITY_KEY, VERSION_KEY};
use crate::level_1;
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

/// All that is stored, as it was read from the disk.
pub struct Stored(Contents);

impl Stored {
    pub fn identity(&self) -> io::Result<u64> {
        self.get(IDENTITY_KEY)?.ok_or_else(|| io::Error::other("the metadata log has lost its identity"))
    }
    pub fn get<M: Message + Default>(&self, key: &[u8]) -> io::Result<Option<M>> {
        Ok(self.0.get(key).map(|value| M::decode(&value[..])).transpose()?)
    }

    /// The values whose keys begin with `prefix`, in key order.
    pub fn scan<M: Message + Default>(&self, prefix: &[u8]) -> io::Result<Vec<M>> {
        let found = self.0.iter().filter(|(key, _)| key.starts_with(prefix));
        found.map(|(_, value)| Ok(M::decode(&value[..])?)).collect()
    }
}

pub fn put(key: &[u8], value: &impl Message) -> JournalWrite {
    JournalWrite { key: key.to_vec().into(), value: Some(value.encode_to_vec().into()) }
}

fn fresh_contents() -> Contents {
    // Never 0, which stands for a voter that has not been seen yet.
    let identity = minikafka_runtime::random() | 1;
    [(VERSION_KEY, 1), (IDENTITY_KEY, identity)].map(|(key, number)| (key.to_vec(), number.encode_to_vec())).into()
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
