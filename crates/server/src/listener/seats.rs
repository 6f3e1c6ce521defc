//! Sharing out a process's files, so that no number of clients leaves storage or other nodes without.

use minikafka_runtime::{sleep_ms, within};
use minikafka_types::{Error, Millis};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// Enough for TLS and a first request on a long link.
const PROBATION_MS: Millis = 2000;
const EVICTION_MS: Millis = 100;

/// The connections that all listeners of a node may hold.
pub struct Seats {
    pub client_count: usize,
    /// How many files the logs may keep open.
    pub storage_files: usize,
    clients: Arc<Semaphore>,
    /// For connections past a limit, which may turn out to be other nodes.
    spare: Arc<Semaphore>,
    /// The oldest first.
    on_probation: Mutex<VecDeque<Weak<Probation>>>,
}

/// A connection past a limit. It may ask for the node's health, and stays only if it shows itself to be a node.
pub struct Probation {
    /// The limit that it is past.
    pub refusal: Error,
    is_node: AtomicBool,
    evicted: Notify,
    _seat: OwnedSemaphorePermit,
}

impl Seats {
    /// What is left over is for the connections that the node opens, and for files that are open only briefly.
    pub fn within(open_files: usize) -> Arc<Self> {
        let client_count = open_files / 2;
        Arc::new(Self {
            client_count,
            storage_files: open_files / 4,
            clients: Arc::new(Semaphore::new(client_count)),
            spare: Arc::new(Semaphore::new((open_files / 10).min(1000))),
            on_probation: Mutex::default(),
        })
    }

    pub(crate) fn for_client(&self) -> Option<OwnedSemaphorePermit> {
        self.clients.clone().try_acquire_owned().ok()
    }

    /// Takes the seat of the oldest connection on probation if it must, so that idle ones cannot keep nodes out.
    pub(crate) async fn on_probation(&self, refusal: Error) -> Result<Arc<Probation>, Error> {
        let mut seat = self.spare.clone().try_acquire_owned().ok();
        if seat.is_none() && self.evict_oldest() {
            seat = within(EVICTION_MS, self.spare.clone().acquire_owned()).await.and_then(Result::ok);
        }
        let Some(seat) = seat else { return Err(refusal) };
        let probation =
            Arc::new(Probation { refusal, is_node: AtomicBool::new(false), evicted: Notify::new(), _seat: seat });
        let mut waiting = self.on_probation.lock();
        waiting.retain(|other| other.strong_count() > 0);
        waiting.push_back(Arc::downgrade(&probation));
        Ok(probation)
    }

    fn evict_oldest(&self) -> bool {
        let mut waiting = self.on_probation.lock();
        let mut alive = std::iter::from_fn(|| waiting.pop_front()).filter_map(|other| other.upgrade());
        alive.find(|other| !other.is_node.load(Relaxed)).inspect(|oldest| oldest.evicted.notify_one()).is_some()
    }
}

impl Probation {
    pub fn pass(&self) {
        self.is_node.store(true, Relaxed);
    }

    /// Returns when the connection has to be closed.
    pub async fn failed(&self) -> Error {
        tokio::select! { () = sleep_ms(PROBATION_MS) => {}, () = self.evicted.notified() => {} }
        if self.is_node.load(Relaxed) {
            std::future::pending::<()>().await;
        }
        self.refusal.clone()
    }
}
