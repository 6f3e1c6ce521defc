//! The directories in `log.dirs`, one for each disk, and what the node keeps in all of them.

mod census;
mod kept_image;
mod log_dir;
mod properties;

pub use census::{DiskAt, StartError};
pub use kept_image::read_kept_image;
pub use log_dir::{Health, LogDir};
pub use properties::{CleanStop, FILE as PROPERTIES_FILE};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use census::Census;
use minikafka_log::Fault;
use minikafka_metadata::Image;
use minikafka_runtime::{DiskAccess, random, wall_ms};
use minikafka_types::NodeId;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{Ending, HistoryMark, Voter};
use parking_lot::Mutex;
use properties::{CLUSTER_ID, DRAINING, GENERATION, Properties};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::watch;

/// In the form that Kafka gives its ids.
pub fn fresh_cluster_id() -> String {
    BASE64_URL_SAFE_NO_PAD.encode([(random() >> 1).to_be_bytes(), random().to_be_bytes()].concat())
}

/// Whom a node talks to.
#[derive(Clone, Default)]
pub struct Belonging {
    /// Empty until it has joined one.
    pub cluster_id: String,
    pub generation: u64,
}

pub struct LogDirs {
    /// Those that are missing too.
    dirs: Mutex<Vec<Arc<LogDir>>>,
    /// The controller knows the node's data by this for as long as one directory survives.
    pub storage_id: u64,
    /// Marked when a directory fails, stalls, fills, is drained, or recovers.
    pub changes: watch::Sender<()>,
    belonging: Arc<Mutex<Belonging>>,
    /// What the next write of any directory's file will say.
    common: Arc<Mutex<Properties>>,
    /// What some directory has.
    stored: Mutex<Properties>,
    /// Held while a drain begins, is cancelled or ends, so that no directory in use is released.
    changing_drains: tokio::sync::Mutex<()>,
    kept: Mutex<Arc<Image>>,
    /// Held while that is replaced.
    keeping: tokio::sync::Mutex<()>,
}

impl LogDirs {
    /// It waits for the disks. There must be a path.
    pub fn open(disk_at: &DiskAt, paths: &[PathBuf], node: NodeId) -> Result<Self, StartError> {
        let Census { dirs, common, storage_id } = Census::take(disk_at, paths, node)?;
        let stored = common.lock().clone();
        let belonging = Belonging { cluster_id: stored.get(CLUSTER_ID).into(), generation: stored.generation() };
        Ok(Self {
            dirs: Mutex::new(dirs),
            storage_id,
            changes: Default::default(),
            belonging: Arc::new(Mutex::new(belonging)),
            common,
            stored: Mutex::new(stored),
            changing_drains: Default::default(),
            kept: Default::default(),
            keeping: Default::default(),
        })
    }

    pub fn all(&self) -> Vec<Arc<LogDir>> {
        self.dirs.lock().clone()
    }

    pub fn working(&self) -> Vec<Arc<LogDir>> {
        self.dirs.lock().iter().filter(|dir| !dir.has_failed()).cloned().collect()
    }

    pub fn find(&self, path: &Path) -> Option<Arc<LogDir>> {
        let is_at = |dir: &&Arc<LogDir>| dir.path == path;
        // A missing one may share its path with the disk that is there now.
        self.dirs.lock().iter().filter(is_at).max_by_key(|dir| dir.has_failed()).cloned()
    }

    /// For messages.
    pub fn paths(&self) -> String {
        minikafka_types::text::list(self.working().iter().map(|dir| dir.path.display()))
    }

    /// Whether replicas may lie on a disk that is missing or has failed.
    pub fn lacks_any(&self) -> bool {
        self.dirs.lock().iter().any(|dir| dir.has_failed())
    }

    pub fn has_other_than(&self, dir: &LogDir) -> bool {
        self.dirs.lock().iter().any(|other| other.id != dir.id && other.is_in_service())
    }

    /// Takes `dir` out of service unless it is the last, and says whether it is out.
    pub fn give_up(&self, dir: &LogDir, cause: &str) -> bool {
        let dirs = self.dirs.lock();
        if !dir.has_failed() && dirs.iter().any(|other| other.id != dir.id && other.is_in_service()) {
            dir.health.send_replace(Health::Failed(cause.into()));
            self.edit(|common| common.set_failed(dir.id, true));
            self.changes.send_replace(());
        }
        dir.has_failed()
    }

    pub fn set_stalled(&self, dir: &LogDir, is_stalled: bool) {
        let wanted = if is_stalled { Health::Stalled } else { Health::Online };
        let turn = |health: &mut Health| {
            !matches!(health, Health::Failed(_)) && std::mem::replace(health, wanted.clone()) != wanted
        };
        if dir.health.send_if_modified(turn) {
            self.changes.send_replace(());
        }
    }

    pub fn set_full(&self, dir: &LogDir, is_full: bool) {
        if dir.is_full.set(is_full) {
            self.changes.send_replace(());
        }
    }

    pub fn set_metadata_home(&self, home: &LogDir) {
        for dir in self.dirs.lock().iter() {
            dir.holds_metadata.set(dir.id == home.id);
        }
        self.changes.send_replace(());
    }

    pub async fn set_draining(&self, dir: &Arc<LogDir>, is_draining: bool) -> Result<(), Fault> {
        let _turn = self.changing_drains.lock().await;
        self.edit(|common| common.set_member(dir.id, Some(&dir.path)));
        self.save().await?;
        let own = dir.clone();
        let mark = move || Ok(own.save(|own| own.set(DRAINING, is_draining.then(|| "true".into())))?);
        dir.run(DiskAccess::Sync, mark).await?;
        dir.is_draining.set(is_draining);
        self.changes.send_replace(());
        Ok(())
    }

    /// Whether the node would miss `dir` at its next start.
    pub fn counts_on(&self, dir: &LogDir) -> bool {
        let members = self.stored.lock().members();
        members.is_empty() || members.contains_key(&dir.id)
    }

    /// Releases an empty directory if it is still being drained, and says whether it did.
    pub async fn end_drain(&self, dir: &Arc<LogDir>) -> bool {
        let _turn = self.changing_drains.lock().await;
        dir.is_draining.get() && self.counts_on(dir) && self.release(dir).await.is_ok()
    }

    /// For a directory that holds nothing that the node needs.
    pub async fn release(&self, dir: &Arc<LogDir>) -> Result<(), Fault> {
        self.edit(|common| {
            common.set_member(dir.id, None);
            common.set_failed(dir.id, false);
        });
        self.save().await?;
        self.dirs.lock().retain(|other| !(Arc::ptr_eq(other, dir) && dir.has_failed()));
        self.changes.send_replace(());
        Ok(())
    }

    fn edit(&self, edit: impl FnOnce(&mut Properties)) {
        let mut common = self.common.lock();
        let before = common.clone();
        edit(&mut common);
        if *common != before {
            common.revise();
        }
    }

    /// Writes what has changed to every directory. One is enough, since a start takes the newest.
    pub async fn save(&self) -> Result<(), Fault> {
        if self.common.lock().revision() == self.stored.lock().revision() {
            return Ok(());
        }
        let write = async |dir: Arc<LogDir>| {
            let own = dir.clone();
            let written = dir.run(DiskAccess::Sync, move || Ok(own.save(|_| ())?)).await?;
            let mut stored = self.stored.lock();
            if written.revision() > stored.revision() {
                *stored = written;
            }
            Ok(())
        };
        let outcomes = futures::future::join_all(self.working().into_iter().map(write)).await;
        outcomes.into_iter().reduce(Result::or).unwrap_or_else(|| Err(io::Error::other("no disk works").into()))
    }

    pub fn cluster_id(&self) -> String {
        self.belonging.lock().cluster_id.clone()
    }

    pub fn generation(&self) -> u64 {
        self.belonging.lock().generation
    }

    pub fn shared_belonging(&self) -> Arc<Mutex<Belonging>> {
        self.belonging.clone()
    }

    /// A node never leaves its cluster, nor goes back to an earlier generation.
    pub async fn join_cluster(&self, id: String, generation: u64) -> Result<(), Fault> {
        self.edit(|common| {
            if common.get(CLUSTER_ID).is_empty() {
                common.set(CLUSTER_ID, Some(id.clone()));
            }
            if common.get(CLUSTER_ID) == id && generation > common.generation() {
                common.set(GENERATION, Some(generation.to_string()));
                // An older release would take no notice of that.
                common.set(
                    "version",
                    Some(FormatLevel::RECOVERY.max(common.format_level().unwrap_or_default()).to_string()),
                );
            }
        });
        self.save().await?;
        let stored = self.stored.lock();
        *self.belonging.lock() =
            Belonging { cluster_id: stored.get(CLUSTER_ID).into(), generation: stored.generation() };
        Ok(())
    }

    /// The voters as last seen, so that a node finds a quorum that has moved since its settings were written.
    pub fn voters(&self) -> Vec<Voter> {
        self.stored.lock().voters()
    }

    /// The newest metadata that was remembered.
    pub fn seen(&self) -> HistoryMark {
        self.stored.lock().seen().unwrap_or_default()
    }

    pub fn format_level(&self) -> FormatLevel {
        self.stored.lock().format_level().unwrap_or_default()
    }

    /// That the node's last run saw its quorum end.
    pub fn ending(&self) -> Option<Ending> {
        self.stored.lock().ending(wall_ms())
    }

    pub async fn remember(&self, image: &Image, ending: Option<&Ending>) -> Result<(), Fault> {
        self.edit(|common| {
            common.remember(image);
            common.set_ending(ending, wall_ms());
        });
        self.save().await
    }
}
