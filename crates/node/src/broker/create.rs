//! Giving a new replica its directory.

use super::replica::{Origin, Replica, limits};
use super::{Broker, aside::Aside};
use minikafka_log::{Fault, Log};
use minikafka_metadata::TopicConfig;
use minikafka_runtime::wall_ms;
use minikafka_types::guards::{Guard, holds};
use minikafka_types::internal::PartitionKey;
use std::io;
use std::path::Path;
use std::sync::Arc;

impl Broker {
    /// It waits for the disk.
    pub(super) fn create(&self, key: PartitionKey, topic: &str, config: &TopicConfig) -> Result<Arc<Replica>, Fault> {
        let store = &self.shared.store;
        let name = format!("{topic}-{}", key.index);
        let path = store.root.join(&name);
        if holds(Guard::CheckTopicId) {
            self.clear_the_way(key, &path)?;
        }
        let log = if self.take_back_stray(key, &path)? || store.disk.list(&path).is_ok() {
            Log::open(store, &name, limits(config), wall_ms()).map_err(Fault::into_fatal)?
        } else {
            Log::create(store, &name, key.topic_id, limits(config))?
        };
        Ok(Replica::new(&self.shared, key, topic, log, Origin::Created))
    }

    /// What is in the way did not say whose it is. Unless a power cut explains that, it may be the only copy.
    fn clear_the_way(&self, key: PartitionKey, path: &Path) -> io::Result<()> {
        let store = &self.shared.store;
        if store.may_hold_records(path)? {
            store.disk.rename(path, &store.root.join(Aside::Corrupt.name_for(key)))?;
            self.quarantined.lock().insert(key);
        }
        store.disk.remove(path)
    }
}
