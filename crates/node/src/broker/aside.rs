//! Partition directories that are out of service: being deleted, damaged, or unknown to the metadata.

use super::{Broker, Replica};
use crate::findings::Concern;
use minikafka_log::STRAY_NOTE;
use minikafka_metadata::{Fate, Image, health::problem};
use minikafka_runtime::{detach, random};
use minikafka_types::when_broken;
use minikafka_types::{TopicId, internal::PartitionKey, text::sample};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why a directory is out of service.
#[derive(Clone, Copy, PartialEq)]
pub enum Aside {
    Deleted,
    /// Kept until its replica is in sync again.
    Corrupt,
    /// Kept until the metadata knows of it, or an operator removes it.
    Stray,
}

impl Aside {
    fn suffix(self) -> &'static str {
        match self {
            Self::Deleted => ".deleted",
            Self::Corrupt => ".corrupt",
            Self::Stray => ".stray",
        }
    }

    /// A name outside the space of partition directories, whatever the topic is called.
    pub fn name_for(self, key: PartitionKey) -> String {
        format!("{:016x}.{}.{:08x}{}", key.topic_id.0, key.index, random() as u32, self.suffix())
    }

    /// The partition of a directory, if its name is of this kind.
    pub fn key_of(self, name: &str) -> Option<PartitionKey> {
        let mut parts = name.strip_suffix(self.suffix())?.split('.');
        Some(PartitionKey {
            topic_id: TopicId(u64::from_str_radix(parts.next()?, 16).ok()?),
            index: parts.next()?.parse().ok()?,
        })
    }
}

impl Broker {
    /// Closes a replica and frees its directory's name.
    pub(super) async fn set_aside(&self, replica: &Arc<Replica>, why: Aside) {
        self.replicas.remove(&replica.key);
        replica.retire();
        when_broken!(CheckTopicId => return);
        let replica = replica.clone();
        let store = self.shared.store.clone();
        let name = why.name_for(replica.key);
        let path = store.root.join(&name);
        if why == Aside::Stray {
            tracing::error!("the metadata does not know this {replica}: setting it aside as {name}");
        }
        // If the partition can return to this broker, no power cut may put the old log in the place of the new.
        let durably = self.context().received.borrow().topics.contains_key(&replica.key.topic_id);
        let renamed = self.shared.on_disk(move || {
            replica.release_directory();
            store.disk.rename(&store.root.join(replica.directory_name()), &path)?;
            if why == Aside::Stray {
                // Without the note, `log restore` has to be told the topic.
                let _ = store.disk.replace(&path, STRAY_NOTE, replica.directory_name().as_bytes());
            }
            if durably {
                store.disk.sync_dir(&store.root)?;
            }
            io::Result::Ok(path)
        });
        match renamed.await {
            Ok(path) if why == Aside::Deleted => self.remove_later(path),
            Ok(_) if why == Aside::Stray => drop(self.strays.lock().insert(name)),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                self.context().fail(format!("cannot rename a partition: {cause}"))
            }
            _ => {}
        }
    }

    pub(super) fn remove_later(&self, path: PathBuf) {
        let shared = self.shared.clone();
        detach(async move {
            let _turn = shared.removing.lock().await;
            let store = shared.store.clone();
            if let Err(cause) = shared.on_disk(move || store.disk.remove(&path)).await {
                tracing::warn!("cannot remove the files of a deleted replica: {cause}");
            }
        });
    }

    /// A damaged copy is of no more use once its replacement is in sync with a healthy set, or is not wanted.
    pub(super) fn drop_quarantines(&self, image: &Image) {
        let id = self.shared.broker_id();
        let store = &self.shared.store;
        let is_repaired = |key: PartitionKey| {
            let follows = image.partition(key).is_some_and(|(_, now)| now.isr.contains(&id) && now.leader != Some(id));
            follows && self.replica(key).is_some()
        };
        let is_deleted = |key: PartitionKey| image.partition(key).is_none() && image.fate(key, id) == Fate::Released;
        let done: Vec<_> =
            self.quarantined.lock().extract_if(.., |key| is_repaired(*key) || is_deleted(*key)).collect();
        if done.is_empty() {
            return;
        }
        for name in store.disk.list(&store.root).unwrap_or_default() {
            if Aside::Corrupt.key_of(&name).is_some_and(|key| done.contains(&key)) {
                self.remove_later(store.root.join(name));
            }
        }
    }

    /// Removes the strays that `image` shows to be released after all.
    pub(super) fn drop_released_strays(&self, image: &Image) {
        let id = self.shared.broker_id();
        let is_released =
            |name: &String| Aside::Stray.key_of(name).map(|key| image.fate(key, id)) == Some(Fate::Released);
        for name in self.strays.lock().extract_if(.., is_released) {
            self.remove_later(self.shared.store.root.join(name));
        }
    }

    /// Renames the stray of a partition to `path`, and says whether there was one.
    pub(super) fn take_back_stray(&self, key: PartitionKey, path: &Path) -> io::Result<bool> {
        let store = &self.shared.store;
        let found = self.strays.lock().iter().find(|name| Aside::Stray.key_of(name) == Some(key)).cloned();
        let Some(name) = found else { return Ok(false) };
        match store.disk.rename(&store.root.join(&name), path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
            renamed => renamed?,
        }
        self.strays.lock().remove(&name);
        tracing::info!("the metadata knows {name} again: it is back as {}", path.display());
        // A lost rename would bring the stray back without what is written from now on.
        store.disk.sync_dir(&store.root).map_err(io::Error::other)?;
        Ok(true)
    }

    /// Forgets the strays that an operator has removed, and reports the rest.
    pub(super) async fn report_strays(&self) {
        let known = self.strays.lock().clone();
        if !known.is_empty() {
            let store = self.shared.store.clone();
            if let Ok(present) = self.shared.on_disk(move || store.disk.list(&store.root)).await {
                self.strays.lock().retain(|name| !known.contains(name) || present.binary_search(name).is_ok());
            }
        }
        let names = Vec::from_iter(self.strays.lock().iter().cloned());
        let finding = (!names.is_empty()).then(|| {
            problem(
                format!(
                    "broker {} has set aside partitions that the metadata does not know, in {}: {}",
                    self.shared.broker_id(),
                    self.shared.store.root.display(),
                    sample(&names)
                ),
                "their records cannot be read, and take up room",
                "put each back with `minikafka log restore DIR`, or delete it if it is not wanted".into(),
            )
        });
        self.context().report(Concern::Strays, finding);
    }
}
