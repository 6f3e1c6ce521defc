//! One mirror on one broker: which partitions it copies, and from which brokers of the source.

use super::coordinator::{Agenda, Round};
use super::fetcher::{Fetcher, Pace, Route};
use super::{SourceCluster, Sources};
use crate::{broker::Broker, context::Context};
use minikafka_metadata::{Image, mirrors::Tied};
use minikafka_mirror::{CopyProgress, RecentCommits, SourceMetadata};
use minikafka_runtime::{Task, now_ms, sleep_ms, spawn};
use minikafka_types::api::MirrorState;
use minikafka_types::internal::{FoundCommits, Mirror, Mirroring, PartitionKey, ProducerIdAndEpoch};
use minikafka_types::{Millis, Result, error};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use tokio::sync::{Notify, watch};

const LAYOUT_MS: Millis = 5000;
/// While a partition cannot be fetched.
const RETRY_LAYOUT_MS: Millis = 200;

pub struct Link {
    pub name: String,
    pub source: SourceCluster,
    retry_token: u64,
    pub(super) context: Arc<Context>,
    pub(super) broker: Arc<Broker>,
    pub(super) progress: Mutex<BTreeMap<PartitionKey, CopyProgress>>,
    pub(super) pace: Mutex<Pace>,
    pub(super) commits: Mutex<RecentCommits>,
    pub copied_bytes: AtomicU64,
    /// Rings when the layout seems to be out of date.
    pub(super) misrouted: Notify,
    /// Held by a round of the mirror coordinator, and by a promotion.
    pub(super) turn: tokio::sync::Mutex<Agenda>,
    /// The latest, if this broker is the mirror coordinator.
    pub(super) round: Mutex<Round>,
}

/// A partition that this broker leads, and should be asking the source for.
struct Due<'a> {
    tied: Tied<'a>,
    key: PartitionKey,
}

struct RunningFetcher {
    routes: watch::Sender<Vec<Route>>,
    _task: Task,
}

/// A stopped topic still asks whether the source only seemed to be short.
fn is_asked_for(mirroring: &Mirroring, partition: i32) -> bool {
    match mirroring.state() {
        MirrorState::Copying => true,
        MirrorState::Stopped => mirroring.divergences.get(&partition).is_some_and(|divergence| !divergence.is_final),
        _ => false,
    }
}

impl Link {
    pub(super) fn new(
        context: Arc<Context>,
        broker: Arc<Broker>,
        sources: Arc<dyn Sources>,
        mirror: &Mirror,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: mirror.name.clone(),
            source: SourceCluster::new(sources, mirror, context.config.sealing_key.clone()),
            retry_token: mirror.retry_token,
            context,
            broker,
            progress: Mutex::default(),
            pace: Mutex::default(),
            commits: Mutex::default(),
            copied_bytes: AtomicU64::new(0),
            misrouted: Notify::new(),
            turn: Default::default(),
            round: Mutex::default(),
        })
    }

    /// Otherwise it was altered, or is another mirror of the same name.
    pub(super) fn serves(&self, mirror: &Mirror) -> bool {
        self.source.settings == mirror.source && self.retry_token == mirror.retry_token
    }

    pub fn find_commits(&self, in_doubt: &[ProducerIdAndEpoch]) -> FoundCommits {
        let image = self.context.image();
        let partitions = image.topics_tied_to(&self.name).flat_map(|tied| tied.topic.partitions.iter());
        let led = partitions.filter(|partition| partition.leader == Some(self.context.config.id));
        let open = led
            .filter_map(|partition| self.broker.replica(partition.key()))
            .flat_map(|replica| replica.open_from_source());
        let open = open.collect();
        let commits = self.commits.lock();
        FoundCommits { open, committed: in_doubt.iter().copied().filter(|one| commits.has(one)).collect() }
    }

    pub(super) async fn run(self: Arc<Self>) {
        let (found, mut layouts) = watch::channel(Err(error!(LeaderNotAvailable, "the source has not answered yet")));
        let mut applied = self.context.applied.subscribe();
        let mut fetchers = BTreeMap::new();
        let mut scout = None;
        loop {
            let image = applied.borrow_and_update().clone();
            let due = self.due(&image);
            if due.is_empty() {
                scout = None;
            } else if scout.is_none() {
                scout = Some(spawn(self.clone().scout(found.clone())));
            }
            let layout = layouts.borrow_and_update().clone();
            self.assign(self.routes(&image, &due, &layout), &mut fetchers);
            tokio::select! {
                _ = applied.changed() => {}
                _ = layouts.changed() => {}
            }
        }
    }

    /// Keeps the layout fresh. Fetchers go on by the last one while the source does not tell.
    async fn scout(self: Arc<Self>, found: watch::Sender<Result<Arc<SourceMetadata>>>) {
        loop {
            let began = now_ms();
            let layout = self.source.layout().await;
            let has_failed = layout.is_err();
            if !has_failed || found.borrow().is_err() {
                drop(found.send_replace(layout));
            }
            // A large cluster takes long to describe, and is asked less often.
            sleep_ms((now_ms() - began).clamp(RETRY_LAYOUT_MS, LAYOUT_MS)).await;
            if !has_failed {
                minikafka_runtime::within(LAYOUT_MS, self.misrouted.notified()).await;
            }
        }
    }

    fn due<'a>(&'a self, image: &'a Image) -> Vec<Due<'a>> {
        let mut due = Vec::new();
        for tied in image.topics_tied_to(&self.name) {
            let led = tied.topic.partitions.iter().filter(|partition| partition.leader == Some(self.context.config.id));
            let asked = led.filter(|partition| is_asked_for(tied.mirroring, partition.index));
            due.extend(asked.map(|partition| Due { tied, key: partition.key() }));
        }
        due
    }

    /// By the address of their leaders at the source.
    fn routes(&self, image: &Image, due: &[Due], layout: &Result<Arc<SourceMetadata>>) -> BTreeMap<String, Vec<Route>> {
        let mut routes = BTreeMap::<String, Vec<Route>>::new();
        let keys = BTreeSet::from_iter(due.iter().map(|due| due.key));
        let mut progress = self.progress.lock();
        progress.retain(|key, _| keys.contains(key));
        for Due { tied: Tied { topic, mirroring }, key } in due {
            let mut add_route = || {
                let partition = topic.partition(key.index)?;
                let replica = self.broker.led(image, topic, partition)?;
                let located =
                    layout.as_ref().map_err(Clone::clone)?.locate(&topic.name, &mirroring.source_id, key.index)?;
                let route = Route { replica, epoch: partition.leader_epoch, source: located.partition };
                routes.entry(located.address.into()).or_default().push(route);
                Result::<()>::Ok(())
            };
            let progress = progress.entry(*key).or_default();
            if let Err(error) = add_route() {
                progress.trouble = error.message;
                self.misrouted.notify_one();
            }
        }
        routes
    }

    fn assign(self: &Arc<Self>, routes: BTreeMap<String, Vec<Route>>, fetchers: &mut BTreeMap<String, RunningFetcher>) {
        fetchers.retain(|address, _| routes.contains_key(address));
        for (address, routes) in routes {
            let fetcher = fetchers.entry(address.clone()).or_insert_with(|| {
                let (routes, given) = watch::channel(Vec::new());
                RunningFetcher { routes, _task: spawn(Fetcher::new(self.clone(), address).run(given)) }
            });
            if *fetcher.routes.borrow() != routes {
                fetcher.routes.send_replace(routes);
            }
        }
    }
}
