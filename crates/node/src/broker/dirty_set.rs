//! Partitions that want a task's attention. Each is in it once, so it is bounded and an idle one costs nothing.

use minikafka_types::internal::PartitionKey;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use tokio::sync::Notify;

#[derive(Default)]
pub struct DirtySet<K = PartitionKey> {
    keys: Mutex<BTreeSet<K>>,
    wake: Notify,
}

impl<K: Ord> DirtySet<K> {
    pub fn add(&self, key: K) {
        self.add_quietly(key);
        self.wake.notify_one();
    }

    /// For the task's next turn, whenever that is.
    pub fn add_quietly(&self, key: K) {
        self.keys.lock().insert(key);
    }

    pub fn take(&self) -> BTreeSet<K> {
        std::mem::take(&mut self.keys.lock())
    }

    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}
