//! openraft's own suite for stores. Every read goes to a store that has just been opened, so memory hides no fault.

use crate::Types;
use crate::journal::FILE;
use crate::keys::VERSION_KEY;
use crate::log_store::LogStore;
use crate::machine::Machine;
use crate::storage::{Storage, put};
use minikafka_log::{Disk, MemoryDisk, OsDisk};
use minikafka_types::internal::JournalRecord;
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use std::ops::RangeBounds;
use std::{fmt::Debug, io, path::Path, sync::Arc};
use tempfile::TempDir;

/// What happens to the journal's bytes before they are read.
type Fate = fn(&mut Vec<u8>);

#[derive(Clone)]
struct Restarting {
    writer: LogStore,
    dir: Arc<TempDir>,
    fate: Fate,
}

fn open(disk: Arc<dyn Disk>, dir: &Path) -> io::Result<LogStore> {
    LogStore::open(Storage::open(disk, dir.into())?)
}

impl Restarting {
    fn restarted(&self) -> io::Result<LogStore> {
        let mut journal = std::fs::read(self.dir.path().join(FILE))?;
        (self.fate)(&mut journal);
        let copy = MemoryDisk::default();
        let dir = Path::new("/raft");
        copy.create_dir(dir)?;
        copy.replace(dir, FILE, &journal)?;
        open(Arc::new(copy), dir)
    }
}

impl RaftLogReader<Types> for Restarting {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.restarted()?.try_get_log_entries(range).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.restarted()?.read_vote().await
    }
}

impl RaftLogStorage<Types> for Restarting {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.restarted()?.get_log_state().await
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.writer.save_vote(vote).await
    }

    async fn append<I>(&mut self, entries: I, done: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        self.writer.append(entries, done).await
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.writer.truncate_after(last).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.writer.purge(last).await
    }
}

struct Builder(Fate);

type Built<Guard, Store> = Result<(Guard, Store, Machine), openraft::StorageError<Types>>;

impl StoreBuilder<Types, Restarting, Machine, ()> for Builder {
    async fn build(&self) -> Built<(), Restarting> {
        let (dir, writer, machine) = Running.build().await?;
        Ok(((), Restarting { writer, dir: Arc::new(dir), fate: self.0 }, machine))
    }
}

struct Running;

impl StoreBuilder<Types, LogStore, Machine, TempDir> for Running {
    async fn build(&self) -> Built<TempDir, LogStore> {
        let dir = tempfile::tempdir().unwrap();
        let log = open(Arc::new(OsDisk), dir.path()).unwrap();
        Ok((dir, log.clone(), Machine::open(log, Arc::default()).unwrap().0))
    }
}

#[tokio::test]
async fn the_store_passes_as_it_runs() {
    Suite::test_all(Running).await.unwrap();
}

#[tokio::test]
async fn the_store_passes_when_it_restarts_before_every_read() {
    Suite::test_all(Builder(|_| ())).await.unwrap();
}

#[tokio::test]
#[should_panic(expected = "assertion")]
async fn the_suite_fails_if_the_journal_loses_its_last_write() {
    let tear_last_write = |journal: &mut Vec<u8>| {
        let records = journal.windows(4).filter(|bytes| bytes == crate::journal::RECORD_MARK).count();
        journal.truncate(journal.len() - usize::from(records > 1));
    };
    Suite::test_all(Builder(tear_last_write)).await.unwrap();
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let storage = Storage::open(Arc::new(MemoryDisk::default()), "/raft".into()).unwrap();
    storage.write(&JournalRecord { writes: vec![put(VERSION_KEY, &99u64)] }).unwrap();
    assert!(LogStore::open(storage).err().unwrap().to_string().contains("version 99"));
}
