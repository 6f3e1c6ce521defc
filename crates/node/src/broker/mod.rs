//! The broker role: replicas, and the tasks that copy, review, sync and clean them.

mod aside;
mod feed;
mod follow;
mod janitor;
mod leading;
mod lifecycle;
mod replica;
mod review;
mod roles;
mod scrub;
mod todo;

pub use leading::{Appended, CommitPoint};
pub use replica::{Replica, ReplicaFacts};

use crate::context::Context;
use crate::peers::unexpected;
use dashmap::DashMap;
use minikafka_log::Store;
use minikafka_metadata::{Image, TopicImage};
use minikafka_runtime::{Task, spawn, spawn_on};
use minikafka_types::internal::{controller_request::Call, peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::{Millis, NodeId, Result, error};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use todo::Todo;

pub struct Broker {
    shared: Arc<Shared>,
    replicas: DashMap<PartitionKey, Arc<Replica>>,
    epoch: OnceLock<u64>,
    /// The epoch of the last run, if it stopped cleanly and all its logs are whole.
    clean_epoch: Option<u64>,
    producer_ids: tokio::sync::Mutex<std::ops::Range<i64>>,
    /// The latest answer of each follower, on the stream for all its partitions.
    contacts: Mutex<BTreeMap<NodeId, feed::Contact>>,
    /// Until when the rate limit holds back copies for moves.
    moves_paused_until: Mutex<f64>,
    /// Held while replica directories are made, renamed or closed. True once the broker has stopped.
    layout: tokio::sync::Mutex<bool>,
    /// Replicas whose damaged copy was set aside, and that are not back in sync.
    quarantined: Mutex<BTreeSet<PartitionKey>>,
    /// The names of the directories that the metadata does not know.
    strays: Mutex<BTreeSet<String>>,
    /// Rings when a replica has been set aside and must be made again.
    remake: tokio::sync::Notify,
}

/// What replicas need of their broker.
struct Shared {
    context: Arc<Context>,
    store: Arc<Store>,
    to_review: Todo,
    /// When each changed log is to be checkpointed.
    to_save: Mutex<BTreeMap<PartitionKey, Millis>>,
    save_now: tokio::sync::Notify,
    /// Deleted directories go one at a time.
    removing: tokio::sync::Mutex<()>,
    /// Lookups by time go a few at once, since each may unpack a whole batch.
    searches: tokio::sync::Semaphore,
    /// When each running disk job began.
    jobs: Mutex<BTreeMap<u64, Millis>>,
    job_numbers: AtomicU64,
}

impl Shared {
    /// Runs disk work off the runtime, where the watchdog can see how long it takes.
    async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        struct Running<'a>(&'a Shared, u64);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.jobs.lock().remove(&self.1);
            }
        }
        let running = Running(self, self.job_numbers.fetch_add(1, Relaxed));
        self.jobs.lock().insert(running.1, minikafka_runtime::now_ms());
        minikafka_runtime::blocking(work).await
    }
}

impl Broker {
    pub fn spawn_tasks(self: &Arc<Self>, control: &tokio::runtime::Handle) -> Vec<Task> {
        let pulse = Arc::new(AtomicU64::new(minikafka_runtime::now_ms()));
        vec![
            spawn_on(control, self.clone().register()),
            spawn_on(control, self.clone().watch_over(pulse.clone())),
            spawn(self.clone().take_roles()),
            spawn(self.clone().review_replicas()),
            spawn(self.clone().save_logs(pulse)),
            spawn(self.clone().clean_logs()),
            spawn(self.clone().scrub_logs()),
        ]
    }

    fn context(&self) -> &Arc<Context> {
        &self.shared.context
    }

    /// Absent until it has registered.
    pub fn epoch(&self) -> Option<u64> {
        self.epoch.get().copied()
    }

    pub fn replica(&self, key: PartitionKey) -> Option<Arc<Replica>> {
        self.replicas.get(&key).map(|replica| replica.clone())
    }

    /// In key order, which keeps the simulator's runs repeatable.
    pub fn all_replicas(&self) -> Vec<Arc<Replica>> {
        let mut all: Vec<_> = self.replicas.iter().map(|replica| replica.clone()).collect();
        all.sort_unstable_by_key(|replica| replica.key);
        all
    }

    /// The replica of a partition that `image` says this broker leads.
    pub fn led(&self, image: &Image, topic: &TopicImage, partition: &Partition) -> Result<Arc<Replica>> {
        let id = self.context().config.id;
        match partition.leader {
            None => Err(error!(
                LeaderNotAvailable,
                "{} is offline; `minikafka cluster status` says why",
                topic.label(partition)
            )),
            Some(leader) if leader != id || image.live_epoch(id) != self.epoch() => {
                Err(error!(NotLeader, "broker {id} does not lead {}; broker {leader} does", topic.label(partition)))
            }
            Some(_) => self
                .replica(partition.key())
                .ok_or_else(|| error!(Storage, "broker {id} has no room for {}", topic.label(partition))),
        }
    }

    async fn ask_controller(&self, peers: &crate::peers::Peers, call: Call) -> Result<ControllerResponse> {
        let context = self.context();
        let request =
            ControllerRequest { broker: context.config.id, broker_epoch: self.epoch().unwrap_or(0), call: Some(call) };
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
        let current = context.image_where(CATCH_UP_MS, |image| image.version >= version).await;
        current.map(drop).ok_or_else(|| error!(TimedOut, "broker {} is behind the controller", context.config.id))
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

    pub fn log_ends(&self, keys: &[PartitionKey]) -> LogEnds {
        let quarantined = self.quarantined.lock().clone();
        let ends = keys.iter().filter_map(|key| self.replica(*key)).map(|replica| {
            let state = replica.lock();
            LogEnd {
                key: Some(replica.key),
                last_epoch: state.log.epochs().last(),
                end_offset: state.log.end(),
                high_watermark: state.log.high_watermark(),
                lost_data: state.log.damage().is_some() || quarantined.contains(&replica.key),
                intact: self.shared.store.intact && replica.recovered,
            }
        });
        LogEnds { broker_epoch: self.epoch().unwrap_or(0), ends: ends.collect() }
    }
}
