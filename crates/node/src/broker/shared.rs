//! What replicas need of their broker, and of the disk that they are on.

use super::dirty_set::DirtySet;
use crate::bucket::Bucket;
use crate::context::Context;
use crate::log_dirs::LogDir;
use minikafka_log::{Fault, Store};
use minikafka_runtime::{DiskAccess, detach, sleep_ms};
use minikafka_types::{Millis, NodeId, internal::PartitionKey};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::{Notify, Semaphore};

const SEARCHES_AT_ONCE: usize = 4;
const REPAIRS_AT_ONCE: usize = 4;
/// After a shortage of files or of room.
pub const RETRY_MS: Millis = 100;

pub struct ReplicaContext {
    pub context: Arc<Context>,
    pub to_review: DirtySet,
    /// Those that are to lead, and first need something from the bucket.
    pub to_resume: DirtySet,
    pub bucket: Bucket,
}

impl ReplicaContext {
    pub fn broker_id(&self) -> NodeId {
        self.context.config.id
    }
}

/// The logs of one directory, and the work that waits for its disk. No other disk waits for any of it.
pub struct LogDisk {
    pub dir: Arc<LogDir>,
    pub store: Arc<Store>,
    /// Logs that wait for the journal's next commit.
    pub to_journal: DirtySet,
    pub to_write: DirtySet,
    pub to_write_later: DirtySet,
    /// Logs that keep a full file of the journal from being used again.
    pub to_sync: DirtySet,
    /// When each changed log is to be checkpointed.
    pub to_save: Mutex<BTreeMap<PartitionKey, Millis>>,
    pub save_now: Notify,
    /// Notified when queued bytes have been written.
    pub progress: Notify,
    /// Lookups by time go a few at once, since each may unpack a whole batch.
    pub searches: Semaphore,
    /// So do truncations, of which a failover can bring one for every partition.
    pub repairs: Semaphore,
    /// Deleted directories go one at a time.
    removing: tokio::sync::Mutex<()>,
}

impl LogDisk {
    pub fn new(dir: Arc<LogDir>, store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self {
            dir,
            store,
            to_journal: Default::default(),
            to_write: Default::default(),
            to_write_later: Default::default(),
            to_sync: Default::default(),
            to_save: Default::default(),
            save_now: Default::default(),
            progress: Default::default(),
            searches: Semaphore::new(SEARCHES_AT_ONCE),
            repairs: Semaphore::new(REPAIRS_AT_ONCE),
            removing: Default::default(),
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        access: DiskAccess,
        work: impl FnOnce(&Arc<Store>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let store = self.store.clone();
        self.dir.run(access, move || work(&store)).await
    }

    /// For work that cannot be left half done. It outwaits shortages, and after any other fault the disk has failed.
    pub async fn insist(
        &self,
        context: &Context,
        work: impl FnOnce(&Arc<Store>) -> Result<(), Fault> + Clone + Send + 'static,
    ) -> Result<(), Fault> {
        loop {
            match self.run(DiskAccess::Create, work.clone()).await {
                Err(fault) if fault.is_shortage() => sleep_ms(RETRY_MS).await,
                outcome => return outcome.inspect_err(|fault| context.fail_disk(&self.dir, fault.to_string())),
            }
        }
    }

    /// Of all that is in its directory, sorted.
    pub async fn names(&self) -> Result<Vec<String>, Fault> {
        self.run(DiskAccess::Read, |store| Ok(store.disk.list(&store.root)?)).await
    }

    pub fn remove_later(self: &Arc<Self>, name: String) {
        let disk = self.clone();
        detach(async move {
            let _turn = disk.removing.lock().await;
            if let Err(cause) =
                disk.run(DiskAccess::Create, move |store| Ok(store.disk.remove(&store.root.join(name))?)).await
            {
                tracing::warn!("cannot remove the files of a deleted replica: {cause}");
            }
        });
    }
}
