//! The data directory: whose it is, and how its last run ended.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use minikafka_log::Disk;
use minikafka_metadata::Image;
use minikafka_runtime::random;
use minikafka_types::format::FormatLevel;
use minikafka_types::{BrokerEpoch, NodeId, internal::HistoryMark, internal::Voter};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::{io, path::PathBuf};

const FILE: &str = "meta.properties";

/// Why a node does not start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub String);

/// How the broker stood when it last stopped with every log saved.
#[derive(Clone, Copy)]
pub struct CleanStop {
    pub broker_epoch: BrokerEpoch,
    pub replicas: usize,
}

impl CleanStop {
    fn parse(text: &str) -> Option<Self> {
        let (epoch, replicas) = text.split_once('/')?;
        Some(Self { broker_epoch: epoch.parse().ok()?, replicas: replicas.parse().ok()? })
    }
}

pub struct Directory {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    pub id: u64,
    pub clean_stop: Option<CleanStop>,
    /// Nothing that was written can have been lost with the page cache.
    pub intact: bool,
    cluster_id: Arc<OnceLock<String>>,
    remembered: Mutex<Remembered>,
    /// Held through a write of the above, which must stay readable meanwhile.
    remembering: Mutex<()>,
    fields: Mutex<BTreeMap<String, String>>,
}

/// What the file says of the cluster's metadata.
struct Remembered {
    /// The file's version, which keeps older releases out.
    format_level: FormatLevel,
    voters: Vec<Voter>,
    seen: HistoryMark,
}

impl Remembered {
    fn of(image: &Image) -> Self {
        Self { format_level: image.format_level, voters: image.voters.clone(), seen: image.mark() }
    }
}

/// In the form that Kafka gives its ids.
pub fn fresh_cluster_id() -> String {
    BASE64_URL_SAFE_NO_PAD.encode([(random() >> 1).to_be_bytes(), random().to_be_bytes()].concat())
}

fn parse_mark(text: &str) -> Option<HistoryMark> {
    let mut parts = text.split('/');
    Some(HistoryMark {
        version: parts.next()?.parse().ok()?,
        event_sequence: parts.next()?.parse().ok()?,
        event_time: parts.next()?.parse().ok()?,
    })
}

impl Directory {
    pub fn open(disk: Arc<dyn Disk>, path: PathBuf, node: NodeId) -> Result<Self, StartError> {
        let refuse = |why: String| StartError(format!("cannot use the directory {}: {why}", path.display()));
        let text = disk
            .create_dir(&path)
            .and_then(|()| disk.read(&path.join(FILE)))
            .map_err(|cause| refuse(cause.to_string()))?;
        let is_new = text.is_none();
        let fresh = || format!("version=1\nproduct=minikafka\nnode.id={node}\ndirectory.id={:016x}", random());
        let text = text.map_or_else(fresh, |text| minikafka_types::text::decode(&text));
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let fields: BTreeMap<String, String> =
            pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect();
        let field = |key: &str| fields.get(key).map_or("", String::as_str);

        if field("product") != "minikafka" {
            return Err(refuse(format!(
                "its {FILE} was not written by minikafka; point log.dirs at an empty directory"
            )));
        }
        let level = field("version").parse().ok().filter(|version| *version > 0).map(FormatLevel::new);
        let Some(format_level) = level.filter(|level| *level <= FormatLevel::NEWEST) else {
            return Err(refuse(format!(
                "its {FILE} has version {:?}, and this release reads up to version {}",
                field("version"),
                FormatLevel::NEWEST
            )));
        };
        if field("node.id") != node.to_string() {
            return Err(refuse(format!("it belongs to node {:?}, but node.id is {node}", field("node.id"))));
        }
        let id = u64::from_str_radix(field("directory.id"), 16)
            .map_err(|_| refuse(format!("its {FILE} has no valid directory.id")))?;
        let logs_without_owner = |names: Vec<String>| {
            names.iter().any(|name| disk.open(&path.join(name).join("partition.metadata"), false).is_ok())
        };
        if is_new && disk.list(&path).is_ok_and(logs_without_owner) {
            return Err(refuse(format!(
                "it holds partitions but no {FILE}; restore that file, or empty the directory"
            )));
        }
        let voter = |text: &str| {
            text.split_once('@')
                .and_then(|(id, address)| Some(Voter { raft_id: id.parse().ok()?, address: address.into() }))
        };
        let cluster_id = OnceLock::new();
        fields.get("cluster.id").map(|id| cluster_id.set(id.clone()));
        let directory = Self {
            id,
            clean_stop: CleanStop::parse(field("clean.stop")),
            intact: disk.boot_id(&path).is_some_and(|boot| boot == field("boot.id")),
            cluster_id: Arc::new(cluster_id),
            remembered: Mutex::new(Remembered {
                format_level,
                voters: field("voters").split(',').filter_map(voter).collect(),
                seen: parse_mark(field("metadata.seen")).unwrap_or_default(),
            }),
            remembering: Mutex::default(),
            fields: Mutex::new(fields.clone()),
            disk: disk.clone(),
            path: path.clone(),
        };
        if is_new {
            // It may have been made just now, with any of its parents. One that cannot be opened was not.
            for parent in std::path::absolute(&path).unwrap_or_default().ancestors().skip(1) {
                let _ = disk.sync_dir(parent);
            }
            directory.set("boot.id", disk.boot_id(&path)).map_err(|cause| refuse(cause.to_string()))?;
        }
        Ok(directory)
    }

    fn set(&self, key: &str, value: Option<String>) -> io::Result<()> {
        self.rewrite(|fields| {
            match value {
                Some(value) => fields.insert(key.into(), value),
                None => fields.remove(key),
            };
        })
    }

    fn rewrite(&self, edit: impl FnOnce(&mut BTreeMap<String, String>)) -> io::Result<()> {
        let mut fields = self.fields.lock();
        let mut changed = fields.clone();
        edit(&mut changed);
        let text: String = changed.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
        self.disk.replace(&self.path, FILE, text.as_bytes())?;
        *fields = changed;
        Ok(())
    }

    pub fn cluster_id(&self) -> String {
        self.cluster_id.get().cloned().unwrap_or_default()
    }

    pub fn shared_cluster_id(&self) -> Arc<OnceLock<String>> {
        self.cluster_id.clone()
    }

    pub fn join_cluster(&self, id: String) -> io::Result<()> {
        self.set("cluster.id", Some(id.clone()))?;
        self.cluster_id.get_or_init(|| id);
        Ok(())
    }

    /// The voters as last seen, so that a node finds a quorum that has moved since its settings were written.
    pub fn voters(&self) -> Vec<Voter> {
        self.remembered.lock().voters.clone()
    }

    /// The newest metadata that was remembered.
    pub fn seen(&self) -> HistoryMark {
        self.remembered.lock().seen
    }

    /// Takes note of `image`, unless a later one is noted already.
    pub fn remember(&self, image: &Image) -> io::Result<()> {
        let _turn = self.remembering.lock();
        if image.version <= self.seen().version {
            return Ok(());
        }
        let new = Remembered::of(image);
        let voters: Vec<String> =
            new.voters.iter().map(|voter| format!("{}@{}", voter.raft_id, voter.address)).collect();
        self.rewrite(|fields| {
            fields.insert("version".into(), new.format_level.to_string());
            fields.insert("voters".into(), voters.join(","));
            let HistoryMark { version, event_sequence, event_time } = new.seen;
            fields.insert("metadata.seen".into(), format!("{version}/{event_sequence}/{event_time}"));
        })?;
        *self.remembered.lock() = new;
        Ok(())
    }

    /// Must be cleared before the first write of a run.
    pub fn set_clean_stop(&self, stop: Option<CleanStop>) -> io::Result<()> {
        self.set("clean.stop", stop.map(|stop| format!("{}/{}", stop.broker_epoch, stop.replicas)))
    }

    /// Says whether the next run may rely on the page cache, if the machine stays up.
    pub fn set_intact(&self, intact: bool) -> io::Result<()> {
        self.set("boot.id", self.disk.boot_id(&self.path).filter(|_| intact))
    }
}
