//! What replicas need of their broker.

use super::dirty_set::DirtySet;
use crate::context::Context;
use minikafka_log::Store;
use minikafka_runtime::now_ms;
use minikafka_types::{Millis, NodeId, internal::PartitionKey};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::{Notify, Semaphore};

const SEARCHES_AT_ONCE: usize = 4;
const REPAIRS_AT_ONCE: usize = 4;

pub struct ReplicaContext {
    pub context: Arc<Context>,
    pub store: Arc<Store>,
    pub to_review: DirtySet,
    /// When each changed log is to be checkpointed.
    pub to_save: Mutex<BTreeMap<PartitionKey, Millis>>,
    pub save_now: Notify,
    /// Deleted directories go one at a time.
    pub removing: tokio::sync::Mutex<()>,
    /// Lookups by time go a few at once, since each may unpack a whole batch.
    pub searches: Semaphore,
    /// So do truncations, of which a failover can bring one for every partition.
    pub repairs: Semaphore,
    /// When each running disk job began.
    jobs: Mutex<BTreeMap<u64, Millis>>,
    job_numbers: AtomicU64,
}

struct RunningJob<'a> {
    shared: &'a ReplicaContext,
    number: u64,
}

impl Drop for RunningJob<'_> {
    fn drop(&mut self) {
        self.shared.jobs.lock().remove(&self.number);
    }
}

impl ReplicaContext {
    pub fn new(context: Arc<Context>, store: Arc<Store>) -> Self {
        Self {
            context,
            store,
            to_review: Default::default(),
            to_save: Default::default(),
            save_now: Default::default(),
            removing: Default::default(),
            searches: Semaphore::new(SEARCHES_AT_ONCE),
            repairs: Semaphore::new(REPAIRS_AT_ONCE),
            jobs: Default::default(),
            job_numbers: Default::default(),
        }
    }

    pub fn broker_id(&self) -> NodeId {
        self.context.config.id
    }

    /// Runs disk work off the runtime, where the watchdog can see how long it takes.
    pub async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let running = RunningJob { shared: self, number: self.job_numbers.fetch_add(1, Relaxed) };
        self.jobs.lock().insert(running.number, now_ms());
        minikafka_runtime::blocking(work).await
    }

    pub fn oldest_job_began(&self) -> Option<Millis> {
        self.jobs.lock().values().copied().min()
    }
}
