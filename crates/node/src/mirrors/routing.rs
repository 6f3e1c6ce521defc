//! Which partitions a link copies, and from which brokers of the source.

use super::Link;
use super::fetcher::{Fetcher, Route};
use minikafka_metadata::{Image, mirrors::Tied};
use minikafka_mirror::SourceMetadata;
use minikafka_runtime::{Task, now_ms, sleep_ms, spawn};
use minikafka_types::api::MirrorState;
use minikafka_types::internal::{Mirroring, PartitionKey};
use minikafka_types::{Millis, Result, error};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::watch;

const LAYOUT_MS: Millis = 5000;

/// While a partition cannot be fetched.
const RETRY_LAYOUT_MS: Millis = 200;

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
    pub(super) async fn run(self: Arc<Self>) {
        let (found, mut layouts) = watch::channel(Err(error!(LeaderNotAvailable, "the source has not answered yet")));
        let mut applied = self.context.applied.subscribe();
        let mut fetchers = BTreeMap::new();
        let mut watching = None;
        loop {
            let image = applied.borrow_and_update().clone();
            let due = self.due(&image);
            if due.is_empty() {
                watching = None;
            } else if watching.is_none() {
                watching = Some(spawn(self.clone().watch_layout(found.clone())));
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
    async fn watch_layout(self: Arc<Self>, found: watch::Sender<Result<Arc<SourceMetadata>>>) {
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
