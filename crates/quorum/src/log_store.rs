//! The Raft log: written through to storage, and read from memory. Snapshots keep it short.

use crate::storage::{Storage, Write};
use crate::{Types, codec};
use minikafka_types::internal::{RaftEntry, RaftLogId, RaftVote};
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use parking_lot::Mutex;
use prost::Message;
use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::{io, sync::Arc};

const VERSION: u64 = 1;
const VERSION_KEY: &[u8] = b"version";
const IDENTITY_KEY: &[u8] = b"identity";
const VOTE_KEY: &[u8] = b"vote";
const PURGED_KEY: &[u8] = b"purged";
const ENTRY_PREFIX: &[u8] = b"entry/";

#[derive(Clone)]
pub struct LogStore {
    storage: Arc<dyn Storage>,
    identity: u64,
    entries: Arc<Mutex<BTreeMap<u64, EntryOf<Types>>>>,
}

pub fn put(key: &[u8], value: &impl Message) -> Write {
    (key.to_vec(), Some(value.encode_to_vec()))
}

fn entry_key(index: u64) -> Vec<u8> {
    [ENTRY_PREFIX, &index.to_be_bytes()].concat()
}

impl LogStore {
    pub async fn open(storage: Arc<dyn Storage>) -> io::Result<Self> {
        let mut store = Self { storage, identity: 0, entries: Arc::default() };
        match store.get::<u64>(VERSION_KEY)? {
            // Never 0, which stands for a voter that has not been seen yet.
            None => {
                store
                    .write(vec![put(VERSION_KEY, &VERSION), put(IDENTITY_KEY, &(minikafka_runtime::random() | 1))])
                    .await?
            }
            Some(VERSION) => {}
            Some(newer) => {
                return Err(io::Error::other(format!("the metadata log has version {newer}, from a newer release")));
            }
        }
        store.identity =
            store.get(IDENTITY_KEY)?.ok_or_else(|| io::Error::other("the metadata log has lost its identity"))?;
        for value in store.storage.scan(ENTRY_PREFIX)? {
            let entry = codec::get_entry(RaftEntry::decode(&value[..])?);
            store.entries.lock().insert(entry.log_id.index, entry);
        }
        Ok(store)
    }

    pub fn identity(&self) -> u64 {
        self.identity
    }

    pub fn get<M: Message + Default>(&self, key: &[u8]) -> io::Result<Option<M>> {
        self.storage.get(key)?.map(|value| Ok(M::decode(&value[..])?)).transpose()
    }

    pub async fn write(&self, writes: Vec<Write>) -> io::Result<()> {
        let storage = self.storage.clone();
        minikafka_runtime::blocking(move || storage.write(writes)).await
    }

    async fn remove(&self, indexes: impl RangeBounds<u64>, also: Option<Write>) -> io::Result<()> {
        let doomed: Vec<u64> = self.entries.lock().range(indexes).map(|(index, _)| *index).collect();
        self.write(doomed.iter().map(|index| (entry_key(*index), None)).chain(also).collect()).await?;
        let mut entries = self.entries.lock();
        doomed.iter().for_each(|index| drop(entries.remove(index)));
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
        Ok(self.get::<RaftVote>(VOTE_KEY)?.map(codec::get_vote))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.get::<RaftLogId>(PURGED_KEY)?.map(codec::get_id);
        let last = self.entries.lock().last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id, last_log_id: last.or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(vec![put(VOTE_KEY, &codec::put_vote(vote))]).await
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
        self.remove(..=last.index, Some(put(PURGED_KEY, &codec::put_id(&last)))).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MemoryStorage, SledStorage, machine::Machine};
    use openraft::testing::log::{StoreBuilder, Suite};

    struct OnSled;

    impl StoreBuilder<Types, LogStore, Machine, tempfile::TempDir> for OnSled {
        async fn build(&self) -> Result<(tempfile::TempDir, LogStore, Machine), openraft::StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let log = LogStore::open(Arc::new(SledStorage::open(dir.path()).unwrap())).await.unwrap();
            Ok((dir, log.clone(), Machine::open(log).unwrap().0))
        }
    }

    #[tokio::test]
    async fn the_sled_store_passes_the_storage_suite_of_openraft() {
        Suite::test_all(OnSled).await.unwrap();
    }

    #[tokio::test]
    async fn a_newer_format_is_refused_by_name() {
        let storage = Arc::new(MemoryStorage::default());
        storage.write(vec![put(VERSION_KEY, &2u64)]).unwrap();
        assert!(LogStore::open(storage).await.err().unwrap().to_string().contains("version 2"));
    }
}
