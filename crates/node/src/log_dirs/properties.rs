//! `meta.properties`, of which every directory has a copy. Most of it is the same in all.

use minikafka_log::Disk;
use minikafka_metadata::Image;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{Ending, HistoryMark, Voter};
use minikafka_types::{BrokerEpoch, NodeId};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

pub const FILE: &str = "meta.properties";

pub const DIRECTORY_ID: &str = "directory.id";
pub const BOOT_ID: &str = "boot.id";
pub const CLEAN_STOP: &str = "clean.stop";
pub const DRAINING: &str = "draining";
/// These differ from one directory to the next.
const OWN: [&str; 4] = [DIRECTORY_ID, BOOT_ID, CLEAN_STOP, DRAINING];

pub const CLUSTER_ID: &str = "cluster.id";
/// Absent until the cluster has been recovered.
pub const GENERATION: &str = "generation";
const ENDING: &str = "quorum.ended";
/// While a node is down, the voters that it saw end may come back and go on. A restart is too short for that to be likely.
const MAX_ABSENCE_MS: u64 = 60_000;
/// The id of the node's first directory, by which the controller knows all of them together.
pub const STORAGE_ID: &str = "storage.id";
/// Rises with each change, so that a disk which was away does not bring old news.
const REVISION: &str = "revision";
/// With a directory's id: the path at which it was last seen. It may hold replicas.
const MEMBER: &str = "member.";
/// With a directory's id: it failed, so its page cache proves nothing.
const FAILED: &str = "failed.";

/// How the broker stood when it last stopped with every log of a directory saved.
#[derive(Clone, Copy)]
pub struct CleanStop {
    pub broker_epoch: BrokerEpoch,
    pub replicas: usize,
}

#[derive(Clone, Default, PartialEq)]
pub struct Properties(BTreeMap<String, String>);

pub fn hex(id: u64) -> String {
    format!("{id:016x}")
}

impl Properties {
    pub fn of_new_node(node: NodeId) -> Self {
        Self::parse(&format!("version=1\nproduct=minikafka\nnode.id={node}"))
    }

    pub fn parse(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Self(pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect())
    }

    /// Durably, together with what all directories share.
    pub fn store(&self, common: &Self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        let text: String = common.0.iter().chain(&self.0).map(|(key, value)| format!("{key}={value}\n")).collect();
        disk.replace(dir, FILE, text.as_bytes())
    }

    pub fn own_part(&self) -> Self {
        Self(self.0.clone().into_iter().filter(|(key, _)| OWN.contains(&key.as_str())).collect())
    }

    pub fn common_part(&self) -> Self {
        Self(self.0.clone().into_iter().filter(|(key, _)| !OWN.contains(&key.as_str())).collect())
    }

    /// Empty if it is not there.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    pub fn set(&mut self, key: &str, value: Option<String>) {
        match value {
            Some(value) => self.0.insert(key.into(), value),
            None => self.0.remove(key),
        };
    }

    pub fn id(&self, key: &str) -> Option<u64> {
        u64::from_str_radix(self.get(key), 16).ok()
    }

    pub fn storage_id(&self) -> Option<u64> {
        self.id(STORAGE_ID).or(self.id(DIRECTORY_ID))
    }

    /// Says why `node` cannot use the directory that has these, if it cannot.
    pub fn check(&self, node: NodeId) -> Result<(), String> {
        if self.get("product") != "minikafka" {
            return Err(format!("its {FILE} was not written by minikafka; point log.dirs at an empty directory"));
        }
        if self.format_level().is_none_or(|level| level > FormatLevel::NEWEST) {
            let (version, newest) = (self.get("version"), FormatLevel::NEWEST);
            return Err(format!("its {FILE} has version {version:?}, and this release reads up to version {newest}"));
        }
        if self.get("node.id") != node.to_string() {
            return Err(format!("it belongs to node {:?}, but node.id is {node}", self.get("node.id")));
        }
        self.id(DIRECTORY_ID).map(drop).ok_or_else(|| format!("its {FILE} has no valid {DIRECTORY_ID}"))
    }

    /// The file's version, which keeps older releases out.
    pub fn format_level(&self) -> Option<FormatLevel> {
        self.get("version").parse().ok().filter(|version| *version > 0).map(FormatLevel::new)
    }

    pub fn revision(&self) -> u64 {
        self.get(REVISION).parse().unwrap_or(0)
    }

    pub fn revise(&mut self) {
        self.set(REVISION, Some(self.revision().saturating_add(1).to_string()));
    }

    pub fn clean_stop(&self) -> Option<CleanStop> {
        let (epoch, replicas) = self.get(CLEAN_STOP).split_once('/')?;
        Some(CleanStop { broker_epoch: epoch.parse().ok()?, replicas: replicas.parse().ok()? })
    }

    pub fn voters(&self) -> Vec<Voter> {
        let voter = |text: &str| {
            let (id, address) = text.split_once('@')?;
            Some(Voter { raft_id: id.parse().ok()?, address: address.into() })
        };
        self.get("voters").split(',').filter_map(voter).collect()
    }

    pub fn seen(&self) -> Option<HistoryMark> {
        let mut parts = self.get("metadata.seen").split('/');
        Some(HistoryMark {
            version: parts.next()?.parse().ok()?,
            event_sequence: parts.next()?.parse().ok()?,
            event_time: parts.next()?.parse().ok()?,
        })
    }

    pub fn generation(&self) -> u64 {
        self.get(GENERATION).parse().unwrap_or(0)
    }

    /// Absent unless the node was still watching at about `now`.
    pub fn ending(&self, now: i64) -> Option<Ending> {
        let [time, watched_at, voters] = Vec::from_iter(self.get(ENDING).split('/')).try_into().ok()?;
        let ending = Ending { time: time.parse().ok()?, voters: voters.split(',').flat_map(str::parse).collect() };
        (now.abs_diff(watched_at.parse().ok()?) <= MAX_ABSENCE_MS).then_some(ending)
    }

    pub fn set_ending(&mut self, ending: Option<&Ending>, now: i64) {
        let ids = |ending: &Ending| Vec::from_iter(ending.voters.iter().map(u64::to_string)).join(",");
        self.set(ENDING, ending.map(|ending| format!("{}/{now}/{}", ending.time, ids(ending))));
    }

    /// Takes note of `image`, unless a later one is noted already.
    pub fn remember(&mut self, image: &Image) {
        if image.version > self.seen().unwrap_or_default().version {
            let voters =
                Vec::from_iter(image.voters.iter().map(|voter| format!("{}@{}", voter.raft_id, voter.address)));
            let HistoryMark { version, event_sequence, event_time } = image.mark();
            self.set("version", Some(image.format_level.to_string()));
            self.set("voters", Some(voters.join(",")));
            self.set("metadata.seen", Some(format!("{version}/{event_sequence}/{event_time}")));
        }
    }

    /// Empty on a node that has never had a second directory.
    pub fn members(&self) -> BTreeMap<u64, PathBuf> {
        let member = |(key, path): (&String, &String)| {
            Some((u64::from_str_radix(key.strip_prefix(MEMBER)?, 16).ok()?, path.into()))
        };
        self.0.iter().filter_map(member).collect()
    }

    pub fn set_member(&mut self, id: u64, path: Option<&Path>) {
        self.set(&format!("{MEMBER}{}", hex(id)), path.map(|path| path.display().to_string()));
    }

    pub fn has_failed(&self, id: u64) -> bool {
        self.0.contains_key(&format!("{FAILED}{}", hex(id)))
    }

    pub fn set_failed(&mut self, id: u64, has_failed: bool) {
        self.set(&format!("{FAILED}{}", hex(id)), has_failed.then(|| "true".into()));
    }
}
