//! The Raft log: written through to storage, and read from memory. Snapshots keep it short.

use crate::keys::{ENTRY_PREFIX, PURGED_KEY, SNAPSHOT_KEY, VERSION_KEY, VOTE_KEY, entry_key};
use crate::storage::{Storage, put};
use crate::{Types, codec};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{JournalRecord, JournalWrite, RaftEntry, RaftSnapshot};
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::{io, sync::Arc};

/// How often a write is tried again while the disk is full.
const RETRY_MS: u64 = 25;

#[derive(Clone)]
pub struct LogStore {
    pub storage: Arc<Storage>,
    identity: u64,
    /// The highest format level that was applied here. It keeps older releases out.
    version: Arc<Mutex<FormatLevel>>,
    entries: Arc<Mutex<BTreeMap<u64, EntryOf<Types>>>>,
    vote: Arc<Mutex<Option<VoteOf<Types>>>>,
    last_purged: Arc<Mutex<Option<LogIdOf<Types>>>>,
}

impl LogStore {
    pub fn open(storage: Storage) -> io::Result<Self> {
        let stored = storage.read()?;
        let version = FormatLevel::new(stored.get(VERSION_KEY)?.unwrap_or_default());
        if version > FormatLevel::NEWEST {
            return Err(io::Error::other(format!("the metadata log has version {version}, from a newer release")));
        }
        let identity = stored.identity()?;
        let entries = stored.scan::<RaftEntry>(ENTRY_PREFIX)?.into_iter().map(codec::get_entry);
        let entries = Arc::new(Mutex::new(entries.map(|entry| (entry.log_id.index, entry)).collect()));
        Ok(Self {
            storage: Arc::new(storage),
            identity,
            version: Arc::new(Mutex::new(version)),
            entries,
            vote: Arc::new(Mutex::new(stored.get(VOTE_KEY)?.map(codec::get_vote))),
            last_purged: Arc::new(Mutex::new(stored.get(PURGED_KEY)?.map(codec::get_id))),
        })
    }

    pub async fn raise_version(&self, level: FormatLevel) -> io::Result<()> {
        if level > *self.version.lock() {
            self.write(vec![put(VERSION_KEY, &level.number())]).await?;
            *self.version.lock() = level;
        }
        Ok(())
    }

    pub fn batches(&self) -> Vec<bytes::Bytes> {
        let batch = |entry: &EntryOf<Types>| match &entry.payload {
            openraft::EntryPayload::Normal(proposal) => Some(proposal.0.clone()),
            _ => None,
        };
        self.entries.lock().values().filter_map(batch).collect()
    }

    /// Of the batches in the log.
    pub fn bytes(&self) -> usize {
        self.batches().iter().map(bytes::Bytes::len).sum()
    }

    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// It can be large, so it is not kept in memory.
    pub fn read_snapshot(&self) -> io::Result<Option<RaftSnapshot>> {
        self.storage.read()?.get(SNAPSHOT_KEY)
    }

    /// Waits out a full disk. Meanwhile this voter answers nobody, so the others go on without it.
    pub async fn write(&self, writes: Vec<JournalWrite>) -> io::Result<()> {
        let record = Arc::new(JournalRecord { writes });
        loop {
            let storage = self.storage.clone();
            let record = record.clone();
            match minikafka_runtime::blocking(move || storage.write(&record)).await {
                Err(cause) if minikafka_log::is_shortage(&cause) => minikafka_runtime::sleep_ms(RETRY_MS).await,
                outcome => return outcome,
            }
        }
    }

    pub async fn rewrite(&self) -> io::Result<()> {
        let storage = self.storage.clone();
        minikafka_runtime::blocking(move || storage.rewrite()).await
    }

    async fn remove(&self, indexes: impl RangeBounds<u64>, also: Option<JournalWrite>) -> io::Result<()> {
        let doomed: Vec<u64> = self.entries.lock().range(indexes).map(|(index, _)| *index).collect();
        let removals = doomed.iter().map(|index| JournalWrite { key: entry_key(*index).into(), value: None });
        self.write(removals.chain(also).collect()).await?;
        let mut entries = self.entries.lock();
        for index in doomed.iter() {
            entries.remove(index);
        }
        Ok(())
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Send>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self
            .entries
            .lock()
            .iter()
            .filter(|(index, _)| range.contains(index))
            .map(|(_, entry)| entry.clone())
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(*self.vote.lock())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = *self.last_purged.lock();
        let last = self.entries.lock().last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id, last_log_id: last.or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(vec![put(VOTE_KEY, &codec::put_vote(vote))]).await?;
        *self.vote.lock() = Some(*vote);
        Ok(())
    }

    async fn append<I: IntoIterator<Item = EntryOf<Types>> + Send>(
        &mut self,
        entries: I,
        done: IOFlushed<Types>,
    ) -> io::Result<()> {
        let entries: Vec<_> = entries.into_iter().collect();
        self.write(entries.iter().map(|entry| put(&entry_key(entry.log_id.index), &codec::put_entry(entry))).collect())
            .await?;
        self.entries.lock().extend(entries.into_iter().map(|entry| (entry.log_id.index, entry)));
        done.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.remove(last.map_or(0, |last| last.index + 1).., None).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.remove(..=last.index, Some(put(PURGED_KEY, &codec::put_id(&last)))).await?;
        *self.last_purged.lock() = Some(last);
        Ok(())
    }
}
