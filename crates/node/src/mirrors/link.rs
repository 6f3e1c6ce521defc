//! One mirror on one broker: what its fetchers and its coordinator share.

use super::pace::Pace;
use super::round::{Agenda, Round};
use super::{SourceCluster, Sources};
use crate::{broker::Broker, context::Context};
use minikafka_mirror::{CopyProgress, RecentCommits};
use minikafka_types::internal::{FoundCommits, Mirror, PartitionKey, ProducerIdAndEpoch};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use tokio::sync::Notify;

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
    /// Notified when the layout seems to be out of date.
    pub(super) misrouted: Notify,
    /// Held by a round of the mirror coordinator, and by a promotion.
    pub(super) turn: tokio::sync::Mutex<Agenda>,
    /// The latest, if this broker is the mirror coordinator.
    pub(super) round: Mutex<Round>,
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
}
