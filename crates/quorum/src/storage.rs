//! Where a voter keeps its log, vote and snapshot.
//!
//! A write counts once it is in the [`Journal`]. sled, whose own flush does not survive a power cut, holds the working
//! copy that lookups go to. That copy is also all that a release of format level 1 reads and writes.

use crate::journal::{self, Contents, Journal, Opened};
use minikafka_log::Disk;
use minikafka_types::internal::{JournalRecord, JournalWrite, RaftEntry, RaftLogId, RaftVote};
use parking_lot::Mutex;
use prost::Message;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const VERSION_KEY: &[u8] = b"version";
pub const IDENTITY_KEY: &[u8] = b"identity";
pub const VOTE_KEY: &[u8] = b"vote";
pub const PURGED_KEY: &[u8] = b"purged";
pub const SNAPSHOT_KEY: &[u8] = b"snapshot";
pub const ENTRY_PREFIX: &[u8] = b"entry/";

/// How often a lost working copy is made again, at most.
const REBUILD_MS: u64 = 5000;

/// sled keeps many copies of a larger value in memory.
const MAX_COPIED_BYTES: usize = 64 << 10;
/// In place of such a value. It is no message, so the lookup goes to the journal.
const SEE_JOURNAL: &[u8] = &[0xff];

/// What answers lookups.
#[derive(Clone, Copy, PartialEq)]
pub enum Lookups {
    Sled,
    /// For a disk that sled cannot use, such as the simulator's.
    JournalOnly,
}

pub struct Storage {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    lookups: Lookups,
    writer: Mutex<Writer>,
    /// Absent after it has failed, as it does on a full disk.
    working_copy: Mutex<Option<sled::Db>>,
}

struct Writer {
    journal: Journal,
    rebuild_at: u64,
    version: u64,
}

impl Writer {
    fn working_form<'a>(&self, value: &'a [u8]) -> &'a [u8] {
        let may_be_read_by_level_1 = self.version <= 1;
        if value.len() <= MAX_COPIED_BYTES || may_be_read_by_level_1 { value } else { SEE_JOURNAL }
    }
}

pub fn put(key: &[u8], value: &impl Message) -> JournalWrite {
    JournalWrite { key: key.to_vec().into(), value: Some(value.encode_to_vec().into()) }
}

fn decoded<M: Message + Default>(value: Option<&Vec<u8>>) -> M {
    value.and_then(|value| M::decode(&value[..]).ok()).unwrap_or_default()
}

/// How far a voter has come. In this order, none of them goes back in a way that anyone relies on.
#[derive(PartialEq, PartialOrd)]
struct VoterPosition {
    term: u64,
    last_entry_term: u64,
    last_entry_index: u64,
    knows_leader: bool,
}

impl VoterPosition {
    fn of(contents: &Contents) -> Self {
        let vote: RaftVote = decoded(contents.get(VOTE_KEY));
        let entry = contents.iter().rfind(|(key, _)| key.starts_with(ENTRY_PREFIX)).map(|(_, value)| value);
        let last = decoded::<RaftEntry>(entry).id.unwrap_or_else(|| decoded::<RaftLogId>(contents.get(PURGED_KEY)));
        Self { term: vote.term, last_entry_term: last.term, last_entry_index: last.index, knows_leader: vote.committed }
    }
}

fn open_sled(dir: &Path) -> io::Result<sled::Db> {
    Ok(sled::Config::new().path(dir).cache_capacity(1 << 20).flush_every_ms(None).open()?)
}

fn read_sled(dir: &Path) -> io::Result<Contents> {
    let db = open_sled(dir)?;
    db.iter().map(|pair| Ok(pair.map(|(key, value)| (key.to_vec(), value.to_vec()))?)).collect()
}

/// What a release of level 1 has left in sled, if that is ahead of the journal.
fn left_by_level_1(dir: &Path, journalled: Option<&Contents>) -> io::Result<Option<Contents>> {
    let may_have_run = journalled.is_none_or(|contents| decoded::<u64>(contents.get(VERSION_KEY)) == 1);
    if !may_have_run || !dir.join("db").exists() {
        return Ok(None);
    }
    let Some(journalled) = journalled else { return read_sled(dir).map(|left| (!left.is_empty()).then_some(left)) };
    // The journal is always written first, so only that release can have put sled ahead of it.
    Ok(read_sled(dir).ok().filter(|left| VoterPosition::of(left) > VoterPosition::of(journalled)))
}

fn fresh_contents() -> Contents {
    // Never 0, which stands for a voter that has not been seen yet.
    let identity = minikafka_runtime::random() | 1;
    [(VERSION_KEY, 1), (IDENTITY_KEY, identity)].map(|(key, number)| (key.to_vec(), number.encode_to_vec())).into()
}

impl Storage {
    /// A new store begins with a random identity.
    pub fn open(disk: Arc<dyn Disk>, dir: PathBuf, lookups: Lookups) -> io::Result<Self> {
        disk.create_dir(&dir)?;
        let found = Journal::open(disk.clone(), &dir)?;
        let adopted = match lookups {
            Lookups::Sled => left_by_level_1(&dir, found.as_ref().map(|found| &found.contents))?,
            Lookups::JournalOnly => None,
        };
        let Opened { mut journal, contents } = match (adopted, found) {
            (None, Some(found)) => found,
            (adopted, _) => {
                let contents = adopted.unwrap_or_else(fresh_contents);
                Opened { journal: Journal::create(disk.clone(), &dir, &contents)?, contents }
            }
        };
        journal.sync_name()?;
        let writer = Mutex::new(Writer { journal, rebuild_at: 0, version: decoded(contents.get(VERSION_KEY)) });
        let storage = Self { disk, dir, lookups, writer, working_copy: Mutex::default() };
        if lookups == Lookups::Sled {
            storage.build_working_copy(&mut storage.writer.lock(), contents);
        }
        Ok(storage)
    }

    /// Removes its files too, so that no release takes a stale copy for the truth.
    fn discard_working_copy(&self) -> io::Result<()> {
        drop(self.working_copy.lock().take());
        for name in self.disk.list(&self.dir)?.into_iter().filter(|name| name != journal::FILE) {
            self.disk.remove(&self.dir.join(name))?;
        }
        Ok(())
    }

    fn give_up_working_copy(&self, writer: &mut Writer, cause: &io::Error) {
        tracing::warn!("the metadata log is read from its journal for now, since sled failed: {cause}");
        writer.rebuild_at = minikafka_runtime::now_ms() + REBUILD_MS;
        let _ = self.discard_working_copy();
    }

    fn rebuild_working_copy(&self, writer: &mut Writer) -> io::Result<()> {
        if self.lookups == Lookups::Sled && minikafka_runtime::now_ms() >= writer.rebuild_at {
            let contents = writer.journal.contents()?;
            self.build_working_copy(writer, contents);
        }
        Ok(())
    }

    fn build_working_copy(&self, writer: &mut Writer, contents: Contents) {
        let mut everything = sled::Batch::default();
        for (key, value) in contents {
            everything.insert(key, writer.working_form(&value));
        }
        let built = self.discard_working_copy().and_then(|()| open_sled(&self.dir));
        match built.and_then(|db| apply(&db, everything).map(|()| db)) {
            Ok(db) => *self.working_copy.lock() = Some(db),
            Err(cause) => self.give_up_working_copy(writer, &cause),
        }
    }

    pub fn get<M: Message + Default>(&self, key: &[u8]) -> io::Result<Option<M>> {
        Ok(self.scan(key)?.pop())
    }

    /// The values whose keys begin with `prefix`, in key order.
    pub fn scan<M: Message + Default>(&self, prefix: &[u8]) -> io::Result<Vec<M>> {
        let working_copy = self.working_copy.lock().clone();
        let looked_up = working_copy.and_then(|db| {
            let values = db.scan_prefix(prefix).values();
            values.map(|value| M::decode(&value.ok()?[..]).ok()).collect::<Option<Vec<M>>>()
        });
        if let Some(values) = looked_up {
            return Ok(values);
        }
        let contents = self.writer.lock().journal.contents()?;
        contents
            .iter()
            .filter(|(key, _)| key.starts_with(prefix))
            .map(|(_, value)| Ok(M::decode(&value[..])?))
            .collect()
    }

    /// Replaces the files with ones that hold no value that was removed or overwritten.
    pub fn rewrite(&self) -> io::Result<()> {
        let writer = &mut *self.writer.lock();
        let contents = writer.journal.contents()?;
        // The next write syncs its name, or fails for that.
        writer.journal = Journal::create(self.disk.clone(), &self.dir, &contents)?;
        if self.lookups == Lookups::Sled {
            self.build_working_copy(writer, contents);
        }
        Ok(())
    }

    /// All or nothing, and synced before it returns.
    pub fn write(&self, record: &JournalRecord) -> io::Result<()> {
        if record.writes.is_empty() {
            return Ok(());
        }
        let writer = &mut *self.writer.lock();
        writer.journal.append(record)?;
        if let Some(raised) = record.writes.iter().find(|write| write.key == VERSION_KEY) {
            writer.version = u64::decode(raised.value.clone().unwrap_or_default())?;
        }
        let Some(db) = self.working_copy.lock().clone() else { return self.rebuild_working_copy(writer) };
        let mut batch = sled::Batch::default();
        for JournalWrite { key, value } in &record.writes {
            match value {
                Some(value) => batch.insert(&key[..], writer.working_form(value)),
                None => batch.remove(&key[..]),
            }
        }
        if let Err(cause) = apply(&db, batch) {
            drop(db);
            self.give_up_working_copy(writer, &cause);
        }
        Ok(())
    }
}

fn apply(db: &sled::Db, batch: sled::Batch) -> io::Result<()> {
    db.apply_batch(batch)?;
    // Only a release of level 1 ever reads the files after a restart.
    if db.get(VERSION_KEY)?.is_some_and(|version| version == 1u64.encode_to_vec()) {
        db.flush()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use minikafka_log::OsDisk;

    fn vote(term: u64) -> RaftVote {
        RaftVote { term, ..Default::default() }
    }

    /// sled's own threads let go of its lock some time after it is dropped.
    fn await_release(dir: &Path) {
        if let Ok(file) = std::fs::File::open(dir.join("db")) {
            file.lock().unwrap();
        }
    }

    fn open(dir: &Path) -> Storage {
        await_release(dir);
        Storage::open(Arc::new(OsDisk), dir.into(), Lookups::Sled).unwrap()
    }

    #[test]
    fn what_an_older_release_added_to_sled_counts_and_what_sled_lost_does_not() {
        for (in_sled, expected) in [(7, 7), (3, 5)] {
            let dir = tempfile::tempdir().unwrap();
            open(dir.path()).write(&JournalRecord { writes: vec![put(VOTE_KEY, &vote(5))] }).unwrap();
            await_release(dir.path());
            let db = open_sled(dir.path()).unwrap();
            assert_eq!(db.insert(VOTE_KEY, vote(in_sled).encode_to_vec()).unwrap().unwrap(), vote(5).encode_to_vec());
            db.flush().unwrap();
            drop(db);
            assert_eq!(open(dir.path()).get(VOTE_KEY).unwrap(), Some(vote(expected)));
        }
    }

    #[test]
    fn d5_ruined_sled_files_cost_nothing() {
        let dir = tempfile::tempdir().unwrap();
        open(dir.path()).write(&JournalRecord { writes: vec![put(VOTE_KEY, &vote(5))] }).unwrap();
        std::fs::write(dir.path().join("db"), [0xff; 5000]).unwrap();
        assert_eq!(open(dir.path()).get(VOTE_KEY).unwrap(), Some(vote(5)));
    }
}
