//! Partitions that want a task's attention. Each is in it once, so it is bounded and an idle one costs nothing.

use minikafka_types::internal::PartitionKey;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use tokio::sync::Notify;

#[derive(Default)]
pub struct DirtySet {
    keys: Mutex<BTreeSet<PartitionKey>>,
    wake: Notify,
}

impl DirtySet {
    pub fn add(&self, key: PartitionKey) {
        self.add_quietly(key);
        self.wake.notify_one();
    }

    /// For the task's next turn, whenever that is.
    pub fn add_quietly(&self, key: PartitionKey) {
        self.keys.lock().insert(key);
    }

    pub fn take(&self) -> BTreeSet<PartitionKey> {
        std::mem::take(&mut self.keys.lock())
    }

    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}
