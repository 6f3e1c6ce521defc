//! A broker's writes to the bucket: segments, restore points and the collection of garbage.

mod calls;
mod commits;
mod compacting;
mod cuts;
mod joining;
mod points;
mod restorer;
mod resuming;
mod revision;
mod sweep;
mod tending;
mod troubles;
mod uploads;

pub use restorer::Restorer;

use crate::broker::Broker;
use crate::bucket::Bucket;
use crate::config::BucketUse;
use crate::context::Context;
use crate::transactions::Transactions;
use minikafka_runtime::{Task, sleep_ms, spawn};
use minikafka_tier::Sizes;
use minikafka_tier::names::Names;
use minikafka_types::Millis;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::Semaphore;

/// So many segments are in memory on their way to the bucket.
const SEGMENTS_AT_ONCE: usize = 6;
/// So many partitions upload at once.
const JOBS_AT_ONCE: usize = 8;

pub struct Archive {
    context: Arc<Context>,
    broker: Arc<Broker>,
    bucket: Bucket,
    transactions: Arc<Transactions>,
    /// The cluster's token, once this broker has found it in its own bucket.
    found_token: AtomicU64,
    troubles: troubles::Troubles,
    commits: commits::Commits,
    jobs: Semaphore,
    segment_buffers: Arc<Semaphore>,
    /// One pass at a time, so that they never take the turns of uploads.
    compacting: tokio::sync::Mutex<()>,
    /// Held through a cut.
    tails: tokio::sync::Mutex<cuts::Tails>,
}

impl Archive {
    pub fn new(
        context: Arc<Context>,
        broker: Arc<Broker>,
        bucket: Bucket,
        transactions: Arc<Transactions>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context,
            broker,
            bucket,
            transactions,
            found_token: AtomicU64::default(),
            troubles: Default::default(),
            commits: Default::default(),
            jobs: Semaphore::new(JOBS_AT_ONCE),
            segment_buffers: Arc::new(Semaphore::new(SEGMENTS_AT_ONCE)),
            compacting: Default::default(),
            tails: Default::default(),
        })
    }

    pub fn spawn_tasks(self: &Arc<Self>) -> [Task; 7] {
        [
            spawn(self.clone().keep_joined()),
            spawn(self.clone().tend_starts()),
            spawn(self.clone().make_room()),
            spawn(self.clone().schedule_uploads()),
            spawn(self.clone().resume_leaders()),
            spawn(self.clone().make_points()),
            spawn(self.clone().collect_garbage()),
        ]
    }

    fn names(&self) -> Names {
        Names::of(&self.context.log_dirs.cluster_id())
    }

    fn sizes(&self) -> &Sizes {
        &self.context.config.bucket.sizes
    }

    /// A broker that was given another bucket would put records where no other finds them.
    fn may_write(&self) -> bool {
        let is_found = self.context.image().bucket.own.is_some_and(|own| own.token == self.found_token.load(Relaxed));
        is_found && self.context.config.bucket.usage == BucketUse::Full
    }

    fn coordinates_backup(&self) -> bool {
        self.may_write() && self.context.image().backup_coordinator() == Some(self.context.config.id)
    }

    /// A cluster without a bucket wakes none of these tasks.
    async fn pause(&self, pause_ms: Millis) {
        let _ = self.context.applied.subscribe().wait_for(|image| image.bucket.is_used()).await;
        sleep_ms(pause_ms).await;
    }

    /// Thousands of partitions are looked at less often, so that an idle broker stays idle.
    fn round_ms(&self) -> Millis {
        self.context.config.retention_check_ms.max(self.broker.replica_count() as Millis)
    }
}
