//! Replicas whose disk has failed, is missing, hangs or is full, while the broker's other disks work.
//!
//! A lost replica is made again only once its partition has a leader without it. Until then its disk may come back
//! with the only complete copy.

use super::Broker;
use super::create::Replacement;
use minikafka_metadata::{Fate, Image};
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::internal::{Partition, PartitionKey, ReplicaReports, controller_request::Call};
use minikafka_types::{Millis, Result, ensure, text::sample, when_broken};
use std::collections::btree_map::Entry;
use std::sync::Arc;

const REPORT_AGAIN_MS: Millis = 50;

/// What the controller knows of a replica that is lost.
#[derive(Clone, Copy, PartialEq)]
pub enum Offline {
    Unreported,
    /// From this metadata version on, nothing counts on it.
    KnownAt(u64),
}

/// Whether a replica that the broker lacks is made now.
pub enum Creation {
    Wait,
    Make(Option<Replacement>),
}

impl Broker {
    pub(super) async fn tend_disks(self: Arc<Self>) {
        let context = self.context();
        let mut changes = context.log_dirs.changes.subscribe();
        // Two brokers whose disks are both full must not pass leadership to and fro without a pause.
        let mut quiet_until = 0;
        loop {
            self.close_replicas_of_failed_disks().await;
            let is_impaired = self.disks.iter().any(|disk| !disk.dir.has_failed() && !disk.dir.takes_records());
            let unwritable = if is_impaired && now_ms() >= quiet_until { self.unwritable() } else { Vec::new() };
            let lag_ms = context.config.policy.replica_lag_ms;
            let has_unwritable = !unwritable.is_empty();
            if self.report_disks(unwritable).await.is_err() {
                sleep_ms(REPORT_AGAIN_MS).await;
                continue;
            }
            if has_unwritable {
                quiet_until = now_ms() + lag_ms;
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_ms(lag_ms), if is_impaired => {}
            }
        }
    }

    async fn close_replicas_of_failed_disks(&self) {
        if !self.context().log_dirs.lacks_any() {
            return;
        }
        let _layout = self.layout.lock().await;
        for replica in self.all_replicas().into_iter().filter(|replica| replica.log_dir().has_failed()) {
            self.offline.lock().insert(replica.key, Offline::Unreported);
            self.replicas.remove(&replica.key);
            replica.retire();
        }
    }

    /// Those in sync on a disk that takes no records. If no disk does, the broker's heartbeats say so instead.
    fn unwritable(&self) -> Vec<PartitionKey> {
        if !self.context().uses_several_disks() || !self.disks.iter().any(|disk| disk.dir.takes_records()) {
            return Vec::new();
        }
        let id = self.shared.broker_id();
        let mut replicas = self.all_replicas();
        replicas.retain(|replica| !replica.log_dir().takes_records() && replica.partition().isr.contains(&id));
        replicas.iter().map(|replica| replica.key).collect()
    }

    async fn report_disks(&self, unwritable: Vec<PartitionKey>) -> Result<()> {
        let is_unreported = |(key, state): (&PartitionKey, &Offline)| (*state == Offline::Unreported).then_some(*key);
        let offline = Vec::from_iter(self.offline.lock().iter().filter_map(is_unreported));
        if offline.is_empty() && unwritable.is_empty() {
            return Ok(());
        }
        let reports = ReplicaReports { offline: offline.clone(), unwritable, ..Default::default() };
        let version = self.ask_controller(&self.context().data_peers, Call::Reports(reports)).await?.version;
        if !offline.is_empty() {
            self.offline.lock().extend(offline.into_iter().map(|key| (key, Offline::KnownAt(version))));
            self.remake.notify_one();
        }
        Ok(())
    }

    pub(super) fn decide_creation(&self, image: &Image, partition: &Partition) -> Creation {
        // The disk has gone since a restore counted on it. An empty log must not pass for a complete one.
        let is_counted_on = partition.isr.iter().chain(&partition.eligible).any(|id| *id == self.shared.broker_id());
        let can_take_back = self.kept.disk_of(partition.key()).map(|disk| self.can_take_from(&disk));
        if is_counted_on && can_take_back == Some(false) {
            if let Entry::Vacant(unknown) = self.offline.lock().entry(partition.key()) {
                unknown.insert(Offline::Unreported);
                self.context().log_dirs.changes.send_modify(|_| ());
            }
            return Creation::Wait;
        }
        if !self.context().log_dirs.lacks_any() || (can_take_back == Some(true) && partition.leader.is_none()) {
            return Creation::Make(None);
        }
        // One that was missing at the start needs no report: the broker has registered as after a crash.
        let state = *self.offline.lock().entry(partition.key()).or_insert(Offline::KnownAt(0));
        let mut is_dispensable =
            partition.leader.is_some() && matches!(state, Offline::KnownAt(version) if version <= image.version);
        when_broken!(AwaitLostReplicas => is_dispensable = true);
        let mut was_complete = partition.last_known_eligible.contains(&self.shared.broker_id());
        when_broken!(AwaitLostReplicas => was_complete = false);
        if is_dispensable {
            Creation::Make(Some(Replacement { metadata_version: image.version, was_complete }))
        } else {
            Creation::Wait
        }
    }

    pub(super) fn drop_released_offline(&self, image: &Image) {
        let id = self.shared.broker_id();
        self.offline
            .lock()
            .retain(|key, state| *state == Offline::Unreported || image.fate(*key, id) == Fate::Assigned);
    }

    /// Refuses while a disk that is out of service may hold something that the cluster needs.
    pub fn check_nothing_awaits_disks(&self) -> Result<()> {
        let id = self.shared.broker_id();
        let context = self.context();
        let is_closed = self.all_replicas().iter().all(|replica| !replica.log_dir().has_failed());
        ensure!(
            context.status.borrow().caught_up && is_closed,
            LeaderNotAvailable,
            "broker {id} does not know yet what it lacks"
        );
        let image = context.image();
        let label = |key: &PartitionKey| image.partition(*key).map(|(topic, partition)| topic.label(partition));
        let awaited = Vec::from_iter(self.offline.lock().keys().filter_map(label));
        ensure!(
            awaited.is_empty(),
            InvalidRequest,
            "broker {id} has not replaced its replicas of {}: wait for that, or for a partition that is offline run \
             `minikafka partition elect --accept-data-loss`",
            sample(&awaited)
        );
        Ok(())
    }
}
