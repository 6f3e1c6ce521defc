//! The broker role: replicas, and the tasks that copy, review, sync and clean them.

mod aside;
mod cleaner;
mod create;
mod dirty_set;
mod feed;
mod fetchers;
mod follow;
mod kept;
mod lifecycle;
mod offline;
mod recovery;
mod relocation;
mod remote;
mod replica;
mod review;
mod roles;
mod scrub;
mod shared;
mod testimony;
mod watchdog;
mod writer;

pub use dirty_set::DirtySet;
pub use replica::{
    Appended, Asked, COLD_WAIT_MS, CommitPoint, Cut, Replica, ReplicaFacts, SEALED_MS, Served, ServedBy, Standing,
    Watcher,
};

use crate::context::Context;
use crate::peers::unexpected;
use dashmap::DashMap;
use minikafka_metadata::{Image, TopicImage};
use minikafka_replica::Throttle;
use minikafka_runtime::{Task, spawn, spawn_on};
use minikafka_types::internal::{controller_request::Call, peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::{BrokerEpoch, Millis, NodeId, Result, error};
use offline::Offline;
use parking_lot::Mutex;
use shared::{LogDisk, ReplicaContext};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use writer::Writer;

pub struct Broker {
    shared: Arc<ReplicaContext>,
    /// Those that worked at the start.
    disks: Vec<Arc<LogDisk>>,
    replicas: DashMap<PartitionKey, Arc<Replica>>,
    epoch: OnceLock<BrokerEpoch>,
    /// The epoch of the last run, if it stopped cleanly and all its logs are whole.
    clean_epoch: Option<BrokerEpoch>,
    producer_ids: tokio::sync::Mutex<std::ops::Range<i64>>,
    stream_numbers: AtomicU64,
    /// When each follower last answered, on any of its streams.
    contacts: Mutex<BTreeMap<NodeId, Millis>>,
    move_throttle: Mutex<Throttle>,
    /// Held while replica directories are made, renamed or closed. True once the broker has stopped.
    layout: tokio::sync::Mutex<bool>,
    /// Replicas whose damaged copy was set aside, and that are not back in sync.
    quarantined: Mutex<BTreeSet<PartitionKey>>,
    /// Replicas that were, or may have been, on a disk that is out of service, and have not been made again.
    offline: Mutex<BTreeMap<PartitionKey, Offline>>,
    /// By name, the directories that the metadata does not know.
    strays: Mutex<BTreeMap<String, Arc<LogDisk>>>,
    /// Likewise those that are named as a partition is, and do not say whose they are.
    unidentified: Mutex<BTreeMap<String, Arc<LogDisk>>>,
    kept: kept::Kept,
    to_relocate: DirtySet,
    /// Notified when a replica has been set aside and must be made again.
    remake: tokio::sync::Notify,
}

impl Broker {
    pub fn spawn_tasks(self: &Arc<Self>, control: &tokio::runtime::Handle) -> Vec<Task> {
        let pulse = watchdog::Pulse::new();
        let mut tasks = vec![
            spawn_on(control, self.clone().register()),
            spawn_on(control, self.clone().watch_over(pulse.clone())),
            spawn(self.clone().take_roles()),
            spawn(self.clone().review_replicas()),
            spawn(pulse.beat()),
            spawn(self.clone().clean_logs()),
            spawn(self.clone().scrub_logs()),
            spawn(self.clone().tend_disks()),
            spawn(self.clone().tend_kept()),
            spawn(self.clone().relocate_replicas()),
        ];
        tasks.extend(
            self.disks.iter().flat_map(|disk| Writer { broker: self.clone(), disk: disk.clone() }.spawn_tasks()),
        );
        tasks
    }

    fn context(&self) -> &Arc<Context> {
        &self.shared.context
    }

    /// Absent until it has registered.
    pub fn epoch(&self) -> Option<BrokerEpoch> {
        self.epoch.get().copied()
    }

    pub fn replica(&self, key: PartitionKey) -> Option<Arc<Replica>> {
        self.replicas.get(&key).map(|replica| replica.clone())
    }

    /// In key order, which keeps the simulator's runs repeatable.
    pub fn all_replicas(&self) -> Vec<Arc<Replica>> {
        let mut all: Vec<_> = self.replicas.iter().map(|entry| (*entry.key(), entry.value().clone())).collect();
        all.sort_unstable_by_key(|(key, _)| *key);
        all.into_iter().map(|(_, replica)| replica).collect()
    }

    pub fn replica_count(&self) -> usize {
        self.replicas.len()
    }

    /// The replica of a partition that `image` says this broker leads.
    pub fn led(&self, image: &Image, topic: &TopicImage, partition: &Partition) -> Result<Arc<Replica>> {
        let id = self.shared.broker_id();
        match partition.leader {
            None => Err(error!(
                LeaderNotAvailable,
                "{} is offline; `minikafka cluster status` says why",
                topic.label(partition)
            )),
            Some(leader) if leader != id || image.live_epoch(id) != self.epoch() => {
                Err(error!(NotLeader, "broker {id} does not lead {}; broker {leader} does", topic.label(partition)))
            }
            Some(_) => self.replica(partition.key()).ok_or_else(|| self.why_missing(topic, partition)),
        }
    }

    /// A replica goes before the image that takes it away is published, and that is no fault of the disk.
    fn why_missing(&self, topic: &TopicImage, partition: &Partition) -> minikafka_types::Error {
        let id = self.shared.broker_id();
        let label = topic.label(partition);
        match self.context().received.borrow().partition(partition.key()) {
            None => error!(NotLeader, "{label} has been deleted"),
            Some((_, latest)) if latest.leader != Some(id) => error!(NotLeader, "broker {id} no longer leads {label}"),
            Some(_) if self.offline.lock().contains_key(&partition.key()) => {
                error!(NotLeader, "broker {id} has lost the disk of {label}")
            }
            Some(_) => error!(Storage, "broker {id} has no room for {label}"),
        }
    }

    async fn ask_controller(&self, peers: &crate::peers::Peers, call: Call) -> Result<ControllerResponse> {
        let context = self.context();
        let request = ControllerRequest {
            broker: self.shared.broker_id(),
            broker_epoch: self.epoch().unwrap_or_default(),
            call: Some(call),
        };
        match context.ask_controller(peers, Body::Controller(request)).await? {
            Answer::Controller(response) => Ok(response),
            _ => Err(unexpected()),
        }
    }

    /// Returns once this broker has acted on all metadata that was committed before the call.
    pub async fn confirm_metadata(&self) -> Result<()> {
        const CATCH_UP_MS: Millis = 2000;
        let context = self.context();
        let version = self.ask_controller(&context.data_peers, Call::Reports(ReplicaReports::default())).await?.version;
        context.catch_up_with(version, CATCH_UP_MS).await.map(drop)
    }

    /// Returns once this broker has acted on the change.
    pub async fn have_changed(&self, call: Call) -> Result<()> {
        const CATCH_UP_MS: Millis = 10_000;
        let context = self.context();
        let version = self.ask_controller(&context.data_peers, call).await?.version;
        context.catch_up_with(version, CATCH_UP_MS).await.map(drop)
    }

    pub async fn change_mirror(&self, name: &str, kind: mirror_change::Kind) -> Result<()> {
        self.have_changed(Call::Mirror(MirrorChange { name: name.into(), kind: Some(kind) })).await
    }

    /// Returns once every live broker knows.
    pub async fn end_session(&self, session: ConsoleSession) -> Result<()> {
        self.context().image().allows_logouts()?;
        self.ask_controller(&self.context().data_peers, Call::EndSession(session)).await.map(drop)
    }

    pub async fn report_group_events(&self, group_events: Vec<minikafka_types::api::Event>) -> Result<()> {
        let reports = ReplicaReports { group_events, ..Default::default() };
        self.ask_controller(&self.context().data_peers, Call::Reports(reports)).await.map(drop)
    }

    pub async fn next_producer_id(&self) -> Result<i64> {
        let mut ids = self.producer_ids.lock().await;
        if ids.is_empty() {
            let block = self.ask_controller(&self.context().data_peers, Call::ProducerIds(ProducerIdsRequest {})).await;
            let block = block.map_err(|cause| error!(CoordinatorNotAvailable, "cannot get a producer id: {cause}"))?;
            *ids = block.first_producer_id..block.end_producer_id;
        }
        ids.next().ok_or_else(unexpected)
    }
}
