//! Finding the partitions whose part of the bucket needs work, and giving each a turn.

use super::Archive;
use super::revision::Revision;
use super::troubles::Activity;
use crate::broker::{Replica, Standing};
use futures::{StreamExt, TryStreamExt};
use minikafka_metadata::Tiering;
use minikafka_runtime::{Task, now_ms, sleep_ms, spawn, wall_ms};
use minikafka_tier::due;
use minikafka_types::internal::PartitionKey;
use minikafka_types::{LeaderEpoch, Millis, Offset, Result, TopicId, ensure, error};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A job that fails keeps its turn this long, which bounds what a store that is gone costs.
const AFTER_FAILURE_MS: Millis = 1000;
const TOPIC_JOBS_AT_ONCE: usize = 32;

/// Since when a partition has had something to upload.
#[derive(Clone, Copy)]
struct Waiting {
    /// Where the bucket's segments ended then.
    uploaded_end: Offset,
    since: Millis,
}

fn expiry_is_due(Standing { remote, config, backlog, .. }: &Standing) -> bool {
    let total_bytes = remote.whole.bytes + backlog.least_bytes;
    remote.oldest.is_some_and(|oldest| due::expiry(&oldest, remote.start_offset, total_bytes, config, wall_ms()))
}

impl Archive {
    pub(super) fn upload_is_due(&self, standing: &Standing, waited_ms: Millis) -> bool {
        due::upload(&standing.backlog, &standing.config, waited_ms, self.sizes())
    }

    fn compaction_may_be_due(&self, Standing { remote, config, .. }: &Standing) -> bool {
        self.context.config.compacts && due::compaction(remote, remote.dirty_bytes, config, wall_ms())
    }

    pub(super) async fn schedule_uploads(self: Arc<Self>) {
        let mut jobs = BTreeMap::<PartitionKey, Task>::new();
        let mut waiting = BTreeMap::<PartitionKey, Waiting>::new();
        loop {
            self.pause(self.round_ms()).await;
            jobs.retain(|_, job| !job.is_finished());
            let waited = std::mem::take(&mut waiting);
            for replica in if self.may_write() { self.broker.all_replicas() } else { Vec::new() } {
                let Some(standing) = replica.standing() else { continue };
                let uploaded_end = standing.remote.whole.end_offset;
                let earlier = waited.get(&replica.key).filter(|earlier| earlier.uploaded_end == uploaded_end);
                let since = earlier.map_or(now_ms(), |earlier| earlier.since);
                if !standing.backlog.offsets.is_empty() {
                    waiting.insert(replica.key, Waiting { uploaded_end, since });
                }
                let waited_ms = now_ms() - since;
                if self.upload_is_due(&standing, waited_ms)
                    || expiry_is_due(&standing)
                    || self.compaction_may_be_due(&standing)
                {
                    jobs.entry(replica.key).or_insert_with(|| spawn(self.clone().work_on(replica, waited_ms)));
                }
            }
            self.troubles.retain(|activity| !matches!(activity, Activity::Uploading(key) if !jobs.contains_key(&key)));
        }
    }

    /// It goes on for as long as whole segments wait, but lets other partitions in between.
    async fn work_on(self: Arc<Self>, replica: Arc<Replica>, mut waited_ms: Millis) {
        loop {
            let _turn = self.jobs.acquire().await;
            let outcome = self.revise(&replica, std::mem::take(&mut waited_ms)).await;
            if !self.troubles.note(Activity::Uploading(replica.key), outcome) {
                return sleep_ms(AFTER_FAILURE_MS).await;
            }
            let is_behind =
                |next: Standing| self.upload_is_due(&next, 0) && next.backlog.bytes >= self.sizes().segment_bytes;
            if !replica.standing().is_some_and(is_behind) {
                return;
            }
        }
    }

    async fn revise(&self, replica: &Replica, waited_ms: Millis) -> Result<()> {
        let Some(standing) = replica.standing() else { return Ok(()) };
        let uploads = self.upload_is_due(&standing, waited_ms);
        if uploads || expiry_is_due(&standing) {
            // What is uploaded now must not count twice.
            let unlisted_bytes = if uploads { 0 } else { standing.backlog.least_bytes };
            let mut revision = Revision::open(self, standing).await?;
            if uploads {
                revision.upload(replica).await?;
            }
            revision.expire(unlisted_bytes).await?;
            revision.commit().await?;
        }
        if let Some(standing) = replica.standing().filter(|standing| self.compaction_may_be_due(standing))
            && let Ok(_turn) = self.compacting.try_lock()
        {
            let mut revision = Revision::open(self, standing).await?;
            revision.compact().await?;
            revision.commit().await?;
        }
        Ok(())
    }

    /// Before a topic is deleted. Its leaders here take no more writes. It fails unless all that they have is in segments.
    pub async fn upload_topic(&self, id: TopicId) -> Result<()> {
        ensure!(self.may_write(), Storage, "broker {} cannot write to the bucket", self.context.config.id);
        let image = self.context.image();
        let topic = image.topics.get(&id).ok_or_else(|| error!(UnknownTopicId, "the topic is not known here"))?;
        let led = topic.partitions.iter().filter(|partition| partition.leader == Some(self.context.config.id));
        let uploads = led.map(|partition| self.upload_all(partition.key(), partition.leader_epoch));
        futures::stream::iter(Vec::from_iter(uploads)).buffer_unordered(TOPIC_JOBS_AT_ONCE).try_collect().await
    }

    async fn upload_all(&self, key: PartitionKey, epoch: LeaderEpoch) -> Result<()> {
        const ATTEMPTS: usize = 3;
        let replica = self.broker.replica(key).ok_or_else(|| error!(NotLeader, "the partition is not here"))?;
        replica.seal(epoch)?;
        replica.all_committed(epoch).await?;
        let end = replica.commit_point(epoch)?.high_watermark;
        let mut failures = 0;
        loop {
            let standing = replica.standing().ok_or_else(|| error!(NotLeader, "{replica} is no longer led here"))?;
            if standing.remote.covered_end() >= end {
                return Ok(());
            }
            let can_upload = standing.config.tiering == Tiering::On && !standing.backlog.offsets.is_empty();
            ensure!(can_upload, OffsetNotAvailable, "{replica} has an open transaction, or is not copied");
            let attempt = async {
                let mut revision = Revision::open(self, standing).await?;
                revision.upload(&replica).await?;
                revision.commit().await
            };
            // The partition's own job may have got there first.
            if let Err(error) = attempt.await {
                failures += 1;
                ensure!(failures < ATTEMPTS, Storage, "{error}");
            }
        }
    }
}
