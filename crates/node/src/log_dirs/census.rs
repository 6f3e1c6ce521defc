//! Finding out, at a start, which disk each path of `log.dirs` is, and which disks are missing.

use super::log_dir::{Health, LogDir};
use super::properties::{BOOT_ID, CLUSTER_ID, DIRECTORY_ID, DRAINING, FILE, Properties, STORAGE_ID, hex};
use minikafka_log::Disk;
use minikafka_runtime::random;
use minikafka_types::{NodeId, when_broken};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why a node does not start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub String);

pub type DiskAt = dyn Fn(&Path) -> Arc<dyn Disk> + Send + Sync;

fn refuse(path: &Path, why: impl Display) -> StartError {
    StartError(format!("cannot use the directory {}: {why}", path.display()))
}

enum Content {
    Formatted(Properties),
    Empty,
    Unreadable(io::Error),
}

struct Found {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    content: Content,
}

impl Found {
    fn at(disk: Arc<dyn Disk>, path: &Path, node: NodeId) -> Result<Self, StartError> {
        let content = match disk.create_dir(path).and_then(|()| disk.read(&path.join(FILE))) {
            Ok(Some(text)) => Content::Formatted(Properties::parse(&minikafka_types::text::decode(&text))),
            Ok(None) => Content::Empty,
            Err(cause) => Content::Unreadable(cause),
        };
        let found = Self { disk, path: path.into(), content };
        match &found.content {
            Content::Formatted(properties) => properties.check(node).map_err(|why| refuse(path, why))?,
            Content::Empty if found.holds_partitions() => {
                return Err(refuse(
                    path,
                    format!("it holds partitions but no {FILE}; restore that file, or empty the directory"),
                ));
            }
            Content::Empty | Content::Unreadable(_) => {}
        }
        Ok(found)
    }

    fn properties(&self) -> Option<&Properties> {
        if let Content::Formatted(properties) = &self.content { Some(properties) } else { None }
    }

    fn id(&self) -> Option<u64> {
        self.properties()?.id(DIRECTORY_ID)
    }

    fn holds_partitions(&self) -> bool {
        let is_partition =
            |name: &String| self.disk.open(&self.path.join(name).join("partition.metadata"), false).is_ok();
        self.disk.list(&self.path).is_ok_and(|names| names.iter().any(is_partition))
    }

    fn check_goes_with(&self, other: &Self) -> Result<(), StartError> {
        let (Some(ours), Some(theirs)) = (self.properties(), other.properties()) else { return Ok(()) };
        let clusters = [ours, theirs].map(|properties| properties.get(CLUSTER_ID));
        let is_foreign = clusters[0] != clusters[1] && !clusters.contains(&"");
        let other_path = other.path.display();
        if self.id() == other.id() {
            Err(refuse(&self.path, format!("it has the id of {other_path}, so it is that directory or a copy of it")))
        } else if is_foreign || ours.storage_id() != theirs.storage_id() {
            Err(refuse(
                &self.path,
                format!("it and {other_path} were formatted by different nodes; name only one node's in log.dirs"),
            ))
        } else {
            Ok(())
        }
    }
}

/// A node's directories, and what they have in common.
pub struct Census {
    pub dirs: Vec<Arc<LogDir>>,
    pub common: Arc<Mutex<Properties>>,
    pub storage_id: u64,
}

/// What the newest file says of the node's directories.
struct Roll {
    common: Arc<Mutex<Properties>>,
    members: BTreeMap<u64, PathBuf>,
    missing: BTreeMap<u64, PathBuf>,
}

impl Roll {
    fn failed(&self, disk: Arc<dyn Disk>, path: PathBuf, id: Option<u64>, cause: String) -> LogDir {
        let mut own = Properties::default();
        own.set(DIRECTORY_ID, id.map(hex));
        let dir = LogDir::new(disk, path, own, &self.common);
        dir.health.send_replace(Health::Failed(cause));
        dir
    }

    fn may_be_unmounted(&self, path: &Path) -> bool {
        when_broken!(KeepUnmountedPath => return false);
        !self.missing.is_empty() && self.members.values().any(|known| known == path)
    }

    fn admit(&self, found: Found) -> Result<LogDir, StartError> {
        let is_stranger = found.id().is_some_and(|id| !self.members.contains_key(&id));
        if is_stranger && found.properties().is_some_and(|own| own.get(DRAINING).is_empty()) && found.holds_partitions()
        {
            return Err(refuse(
                &found.path,
                "this node has given it up, and its partitions are out of date; empty it to use it again",
            ));
        }
        let Found { disk, path, content } = found;
        let last_here = self.missing.iter().find(|(_, known)| **known == path).map(|(id, _)| *id);
        match content {
            Content::Formatted(properties) => {
                let mut dir = LogDir::new(disk, path, properties.own_part(), &self.common);
                let is_same_boot = dir.disk.boot_id(&dir.path).is_some_and(|boot| boot == properties.get(BOOT_ID));
                dir.intact = is_same_boot && !self.common.lock().has_failed(dir.id);
                Ok(dir)
            }
            Content::Unreadable(cause) if self.missing.is_empty() => Err(refuse(&path, cause)),
            Content::Unreadable(cause) => Ok(self.failed(disk, path, last_here, cause.to_string())),
            Content::Empty if self.may_be_unmounted(&path) => {
                Ok(self.failed(disk, path, last_here, "it is empty, as if it were not mounted".into()))
            }
            Content::Empty => {
                let mut own = Properties::default();
                own.set(DIRECTORY_ID, Some(hex(random().max(1))));
                own.set(BOOT_ID, disk.boot_id(&path));
                let mut dir = LogDir::new(disk, path, own, &self.common);
                dir.is_new = true;
                Ok(dir)
            }
        }
    }

    /// Notes which directories the node has now, and says whether that is news.
    fn enrol(&self, dirs: &[LogDir], storage_id: u64) -> bool {
        let mut common = self.common.lock();
        let before = common.clone();
        if dirs.len() > 1 || !common.members().is_empty() {
            common.set(STORAGE_ID, Some(hex(storage_id)));
            for dir in dirs.iter().filter(|dir| !dir.has_failed()) {
                let is_member = self.members.contains_key(&dir.id);
                // While a disk is missing, the old paths say which ones may be unmounted.
                if if is_member { self.missing.is_empty() } else { !dir.is_draining.get() } {
                    common.set_member(dir.id, Some(&dir.path));
                }
            }
        }
        let is_news = *common != before;
        if is_news {
            common.revise();
        }
        is_news
    }

    fn format_or_update(&self, dir: &LogDir, is_news: bool) -> io::Result<()> {
        if dir.is_new {
            // It may have been made just now, with any of its parents. One that cannot be opened was not.
            for parent in std::path::absolute(&dir.path).unwrap_or_default().ancestors().skip(1) {
                let _ = dir.disk.sync_dir(parent);
            }
        }
        let had_failed = self.common.lock().has_failed(dir.id);
        if had_failed {
            dir.set_intact(false)?;
            self.common.lock().set_failed(dir.id, false);
        } else if dir.is_new || is_news {
            dir.save(|_| ())?;
        }
        Ok(())
    }
}

impl Census {
    /// It formats the paths that are new, and waits for the disks.
    pub fn take(disk_at: &DiskAt, paths: &[PathBuf], node: NodeId) -> Result<Self, StartError> {
        let found = paths.iter().map(|path| Found::at(disk_at(path), path, node)).collect::<Result<Vec<_>, _>>()?;
        for (number, one) in found.iter().enumerate() {
            found[..number].iter().try_for_each(|earlier| one.check_goes_with(earlier))?;
        }
        let age = |one: &&Found| one.properties().map(|it| (it.revision(), it.seen().map(|mark| mark.version)));
        let newest = found.iter().max_by_key(age).and_then(|newest| Some((newest, newest.properties()?)));
        let common = newest.map_or_else(|| Properties::of_new_node(node), |(_, properties)| properties.common_part());
        let mut members = common.members();
        if members.is_empty() {
            members.extend(newest.and_then(|(only, _)| Some((only.id()?, only.path.clone()))));
        }
        let mut missing = members.clone();
        missing.retain(|id, _| found.iter().all(|one| one.id() != Some(*id)));
        let known_storage_id = newest.and_then(|(_, properties)| properties.storage_id());

        let roll = Roll { common: Arc::new(Mutex::new(common)), members, missing };
        let mut dirs = found.into_iter().map(|one| roll.admit(one)).collect::<Result<Vec<_>, _>>()?;
        for (id, path) in &roll.missing {
            if dirs.iter().all(|dir| dir.id != *id) {
                dirs.push(roll.failed(
                    disk_at(path),
                    path.clone(),
                    Some(*id),
                    "no path in log.dirs leads to it".into(),
                ));
            }
        }
        let storage_id = known_storage_id.unwrap_or(dirs[0].id);
        let is_news = roll.enrol(&dirs, storage_id);
        // New ones first, or after a crash they would count as missing.
        let mut present = Vec::from_iter(dirs.iter().filter(|dir| !dir.has_failed()));
        present.sort_by_key(|dir| !dir.is_new);
        for dir in present {
            match roll.format_or_update(dir, is_news) {
                Err(cause) if dir.is_new => return Err(refuse(&dir.path, cause)),
                // A full disk must not keep a node from starting, and one that has failed is found out soon.
                Err(cause) => tracing::warn!("cannot update {FILE} in {}: {cause}", dir.path.display()),
                Ok(()) => {}
            }
        }
        Ok(Self { dirs: dirs.into_iter().map(Arc::new).collect(), common: roll.common, storage_id })
    }
}
