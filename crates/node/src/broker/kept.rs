//! The files of deleted topics, for as long as those can be restored and the disks can spare the room.

use super::Broker;
use super::shared::LogDisk;
use minikafka_log::{Fault, Store};
use minikafka_metadata::{Fate, Image};
use minikafka_runtime::{DiskAccess, now_ms, sleep_ms};
use minikafka_types::internal::{HeldPartitions, PartitionKey};
use minikafka_types::{Millis, TopicId};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use tokio::sync::Notify;

const REVIEW_MS: Millis = 250;
/// Longer than a restore takes from its question to its commit.
const HOLD_MS: Millis = 60_000;
const SHARE_OF_DISK: u64 = 10;

#[derive(Clone)]
struct Directory {
    name: String,
    disk: Arc<LogDisk>,
    /// Absent until it has been measured.
    bytes: Option<u64>,
    held_until: Millis,
}

#[derive(Default)]
pub struct Kept {
    directories: Mutex<BTreeMap<PartitionKey, Directory>>,
    has_more: Notify,
}

fn size_of_directory(store: &Store, name: &str) -> Result<u64, Fault> {
    let path = store.root.join(name);
    let sizes = store.disk.list(&path)?.into_iter().map(|file| store.disk.open(&path.join(file), false)?.size());
    Ok(sizes.sum::<io::Result<u64>>()?)
}

impl Kept {
    /// Of two copies neither is known to be the later one, so both go.
    pub(super) fn add(&self, key: PartitionKey, name: String, disk: Arc<LogDisk>) {
        let mut directories = self.directories.lock();
        match directories.remove(&key) {
            Some(other) => {
                other.disk.remove_later(other.name);
                disk.remove_later(name);
            }
            None => drop(directories.insert(key, Directory { name, disk, bytes: None, held_until: 0 })),
        }
        self.has_more.notify_one();
    }

    pub(super) fn disk_of(&self, key: PartitionKey) -> Option<Arc<LogDisk>> {
        self.directories.lock().get(&key).map(|directory| directory.disk.clone())
    }

    /// Renames the directory of a restored partition to `path`, and says whether `disk` had one. It waits for the disk.
    pub(super) fn take_back(&self, disk: &Arc<LogDisk>, key: PartitionKey, path: &Path) -> io::Result<bool> {
        let directory = self.directories.lock().get(&key).cloned();
        let Some(Directory { name, .. }) = directory.filter(|kept| Arc::ptr_eq(&kept.disk, disk)) else {
            return Ok(false);
        };
        let store = &disk.store;
        store.disk.rename(&store.root.join(name), path)?;
        self.directories.lock().remove(&key);
        store.disk.sync_dir(&store.root).map_err(io::Error::other)?;
        Ok(true)
    }

    fn remove(&self, is_meant: impl Fn(PartitionKey, &Directory) -> bool) {
        for (_, directory) in self.directories.lock().extract_if(.., |key, directory| is_meant(*key, directory)) {
            directory.disk.remove_later(directory.name);
        }
    }

    async fn measure(&self) {
        let is_due = |(_, directory): &(_, &Directory)| directory.bytes.is_none() && directory.disk.dir.is_online();
        let unmeasured =
            Vec::from_iter(self.directories.lock().iter().filter(is_due).map(|(key, one)| (*key, one.clone())));
        for (key, Directory { name, disk, .. }) in unmeasured {
            let bytes = disk.run(DiskAccess::Read, move |store| size_of_directory(store, &name)).await.ok();
            self.directories.lock().entry(key).and_modify(|directory| directory.bytes = bytes);
        }
    }

    /// By topic.
    fn bytes_on(&self, disk: &Arc<LogDisk>) -> BTreeMap<TopicId, u64> {
        let mut bytes = BTreeMap::new();
        for (key, directory) in self.directories.lock().iter().filter(|(_, one)| Arc::ptr_eq(&one.disk, disk)) {
            *bytes.entry(key.topic_id).or_default() += directory.bytes.unwrap_or(0);
        }
        bytes
    }
}

impl Broker {
    pub async fn hold_for_restore(&self, topic: TopicId) -> HeldPartitions {
        // No directory is on its way from one state to the other.
        let _layout = self.layout.lock().await;
        let mut directories = self.kept.directories.lock();
        let kept = directories.iter_mut().filter(|(key, one)| key.topic_id == topic && self.can_take_from(&one.disk));
        let indexes = Vec::from_iter(kept.map(|(key, directory)| {
            directory.held_until = now_ms() + HOLD_MS;
            key.index
        }));
        HeldPartitions { indexes }
    }

    /// The latest deletions get the room that there is.
    fn make_room(&self, image: &Image, disk: &Arc<LogDisk>) {
        let Some(space) = *disk.dir.space.lock() else { return };
        let mut topics = Vec::from_iter(self.kept.bytes_on(disk));
        topics.retain(|(id, _)| image.keeps_on_disks(*id).is_some());
        topics.sort_by_key(|(id, _)| std::cmp::Reverse(image.keeps_on_disks(*id).map(|deleted| deleted.deleted_at)));
        let taken: u64 = topics.iter().map(|(_, bytes)| bytes).sum();
        let kept_free =
            (space.total_bytes / 20).max(2 * self.context().config.min_free_bytes.min(space.total_bytes / 4));
        let spare = if disk.dir.is_full.get() { 0 } else { (space.free_bytes + taken).saturating_sub(kept_free) };
        let mut room = spare.min(space.total_bytes / SHARE_OF_DISK);
        for (id, bytes) in topics {
            match room.checked_sub(bytes) {
                Some(left) => room = left,
                None => self.kept.remove(|key, directory| {
                    key.topic_id == id && Arc::ptr_eq(&directory.disk, disk) && now_ms() >= directory.held_until
                }),
            }
        }
    }

    pub(super) async fn tend_kept(self: Arc<Self>) {
        let context = self.context();
        loop {
            if self.kept.directories.lock().is_empty() {
                self.kept.has_more.notified().await;
            }
            sleep_ms(REVIEW_MS).await;
            self.kept.measure().await;
            let _layout = self.layout.lock().await;
            // An image from before its registration may be from before the deletion, too.
            if self.epoch().is_none() {
                continue;
            }
            let image = context.received.borrow().clone();
            self.kept.remove(|key, _| match image.fate(key, self.shared.broker_id()) {
                Fate::Assigned => self.replica(key).is_some(),
                _ => image.keeps_on_disks(key.topic_id).is_none(),
            });
            if context.is_in_touch() || self.disks.iter().any(|disk| disk.dir.is_full.get()) {
                self.disks.iter().for_each(|disk| self.make_room(&image, disk));
            }
        }
    }
}
