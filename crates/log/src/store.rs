//! What all logs in one directory share: the disk, its journal, and budgets of open files, cached bytes and producers.

use crate::journal::Journal;
use crate::{Disk, Fault, File, Result, checkpoint};
use minikafka_types::TopicId;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak, atomic::AtomicUsize, atomic::Ordering::Relaxed};

pub(crate) const IDENTITY: &str = "partition.metadata";
/// In a directory that was set aside as a stray: the name that it had.
pub const STRAY_NOTE: &str = "former-name";
const IDENTITY_VERSION: u32 = 1;
/// Beyond this, those who can wait for the queued bytes to be written should.
const CONGESTED_BYTES: usize = 16 << 20;
/// Beyond this, appends are refused.
const MAX_QUEUED_BYTES: usize = 128 << 20;

#[derive(Clone, Copy)]
pub struct Budgets {
    pub open_files: usize,
    /// One for each producer in each log.
    pub producer_states: usize,
    /// Of each of the journal's files.
    pub journal_bytes: u64,
}

pub struct Store {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    /// The machine has not restarted since these files were last written.
    pub intact: bool,
    pub journal: Journal,
    pub(crate) budgets: Budgets,
    pub(crate) queued_bytes: AtomicUsize,
    open_files: Mutex<VecDeque<Arc<dyn File>>>,
    pub(crate) cached_bytes: AtomicUsize,
    pub(crate) producer_states: AtomicUsize,
    pub(crate) logs: AtomicUsize,
}

impl Store {
    /// It waits for the disk. `seed` must be random.
    pub fn open(disk: Arc<dyn Disk>, root: PathBuf, intact: bool, budgets: Budgets, seed: u64) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            journal: Journal::open(disk.clone(), &root, budgets.journal_bytes, seed)?,
            queued_bytes: AtomicUsize::new(0),
            disk,
            root,
            intact,
            budgets,
            producer_states: AtomicUsize::new(0),
            logs: AtomicUsize::new(0),
            open_files: Mutex::default(),
            cached_bytes: AtomicUsize::new(0),
        }))
    }

    pub fn is_congested(&self) -> bool {
        self.queued_bytes.load(Relaxed) > CONGESTED_BYTES
    }

    pub(crate) fn check_backlog(&self) -> Result<()> {
        if self.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES { Err(Fault::Backlog) } else { Ok(()) }
    }

    pub fn log_count(&self) -> usize {
        self.logs.load(Relaxed)
    }

    /// The topic that the partition directory `name` belongs to, if it says so legibly.
    pub fn topic_of(&self, name: &str) -> Result<Option<TopicId>> {
        let path = self.root.join(name).join(IDENTITY);
        let text = match self.disk.read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotADirectory => None,
            text => text?,
        };
        let text = String::from_utf8(text.unwrap_or_default()).unwrap_or_default();
        let field = |key| text.lines().find_map(|line| line.strip_prefix(key));
        if let Some(version) =
            field("version: ").and_then(|version| version.parse::<u32>().ok()).filter(|v| *v > IDENTITY_VERSION)
        {
            return Err(Fault::NewerFormat(format!("{} has version {version}, from a newer release", path.display())));
        }
        let id = field("topic_id: ").and_then(|id| u64::from_str_radix(id, 16).ok()).map(TopicId);
        Ok(id.filter(|id| text == identity(*id)))
    }

    /// Whether a directory that does not say whose it is has records, and no power cut accounts for its silence.
    pub fn may_hold_records(&self, dir: &Path) -> io::Result<bool> {
        let files = match self.disk.list(dir) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
            listed => listed?,
        };
        let mut has_records = false;
        for segment in files.iter().filter(|file| file.ends_with(".log")) {
            has_records |= self.disk.open(&dir.join(segment), false)?.size()? > 0;
        }
        let was_synced = files.iter().any(|file| file == checkpoint::FILE);
        Ok(has_records && (self.intact || was_synced))
    }
}

/// The checksum keeps a flipped bit from passing for a deleted topic, whose files would be removed.
pub(crate) fn identity(topic: TopicId) -> String {
    let crc = minikafka_record::batch::crc32c(&topic.0.to_be_bytes());
    format!("version: {IDENTITY_VERSION}\ntopic_id: {:016x}\ncrc: {crc:08x}\n", topic.0)
}

/// A file that is open only while it is among the most recently opened.
pub(crate) struct Handle {
    store: Arc<Store>,
    pub path: PathBuf,
    file: Mutex<Option<Weak<dyn File>>>,
}

impl Handle {
    pub fn new(store: &Arc<Store>, dir: &Path, name: String) -> Self {
        let mut path = PathBuf::with_capacity(dir.as_os_str().len() + 1 + name.len());
        path.extend([dir, name.as_ref()]);
        Self { store: store.clone(), path, file: Mutex::default() }
    }

    /// Uses `file`, which is about to get this handle's name, for as long as someone else holds it open.
    pub fn adopt(&self, file: &Arc<dyn File>) {
        *self.file.lock() = Some(Arc::downgrade(file));
    }

    /// Without `wait` it fails with `WouldBlock` unless the file is open, since opening can wait for the disk.
    pub fn open_to_read(&self, wait: bool) -> io::Result<Arc<dyn File>> {
        if wait {
            return self.open(false);
        }
        self.file.try_lock().and_then(|slot| slot.as_ref()?.upgrade()).ok_or_else(|| io::ErrorKind::WouldBlock.into())
    }

    pub fn open(&self, create: bool) -> io::Result<Arc<dyn File>> {
        let mut slot = self.file.lock();
        if let Some(file) = slot.as_ref().and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = self.store.disk.open(&self.path, create)?;
        *slot = Some(Arc::downgrade(&file));
        let mut open = self.store.open_files.lock();
        if open.len() >= self.store.budgets.open_files {
            open.pop_front();
        }
        open.push_back(file.clone());
        Ok(file)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(file) = self.file.get_mut().as_ref().and_then(Weak::upgrade) {
            let mut open = self.store.open_files.lock();
            open.iter().rposition(|other| Arc::ptr_eq(other, &file)).map(|place| open.remove(place));
        }
    }
}
