//! The tasks that take one disk's appends from memory to its files, its journal and its checkpoints.
//!
//! A large append that must be synced has a job of its own instead (`replica/storage.rs`).

use super::dirty_set::DirtySet;
use super::shared::{LogDisk, RETRY_MS};
use super::{Broker, Replica};
use futures::StreamExt;
use minikafka_log::Fault;
use minikafka_runtime::{DiskAccess, Task, now_ms, sleep_ms, spawn, within};
use minikafka_types::{Millis, internal::PartitionKey};
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::time::Instant;

/// What the journal holds is written to its segments this much later, many appends at once.
const WRITE_LATER_MS: Millis = 500;
/// No record stays in the journal's files for much more than two of these.
const RENEW_JOURNAL_MS: Millis = 300_000;
const WRITES_PER_JOB: usize = 256;
const CHECKPOINT_CHECK_MS: Millis = 250;
const CHECKPOINTS_PER_JOB: usize = 64;
const MAX_CHECKPOINT_JOBS: usize = 8;

#[derive(Clone)]
pub struct Writer {
    pub broker: Arc<Broker>,
    pub disk: Arc<LogDisk>,
}

impl Writer {
    pub fn spawn_tasks(self) -> [Task; 5] {
        [
            spawn(self.clone().commit_journal()),
            spawn(self.clone().renew_journal()),
            spawn(self.clone().write_at_once()),
            spawn(self.clone().write_later()),
            spawn(self.save_logs()),
        ]
    }

    fn replicas(&self, keys: impl IntoIterator<Item = PartitionKey>) -> Vec<Arc<Replica>> {
        keys.into_iter().filter_map(|key| self.broker.replica(key)).collect()
    }

    /// One sync covers every append, to any log, that came while the last one ran.
    async fn commit_journal(self) {
        let journal = &self.disk.store.journal;
        let mut pass = journal.pass_number();
        let mut in_this_pass = BTreeSet::new();
        loop {
            self.disk.to_journal.woken().await;
            let keys = self.disk.to_journal.take();
            if self.commit().await.is_err() {
                return;
            }
            for replica in self.replicas(keys.iter().copied()) {
                replica.on_journal_committed();
            }
            if std::mem::replace(&mut pass, journal.pass_number()) != pass {
                std::mem::take(&mut in_this_pass).into_iter().for_each(|key| self.disk.to_sync.add_quietly(key));
            }
            in_this_pass.extend(keys);
        }
    }

    async fn renew_journal(self) {
        loop {
            sleep_ms(RENEW_JOURNAL_MS).await;
            self.disk.store.journal.renew();
            if self.commit().await.is_err() {
                return;
            }
        }
    }

    async fn commit(&self) -> Result<(), Fault> {
        let context = self.broker.context();
        if !self.disk.store.journal.has_uncommitted() {
            return Ok(());
        }
        loop {
            let began = Instant::now();
            let committed = self.disk.run(DiskAccess::Sync, |store| store.journal.commit()).await;
            context.metrics.sync_seconds.observe(began.elapsed().as_secs_f64());
            match &committed {
                Ok(()) => return committed,
                Err(Fault::Full) => context.set_disk_full(&self.disk.dir, true),
                Err(fault) if fault.is_shortage() => {}
                Err(fault) => {
                    context.fail_disk(&self.disk.dir, format!("storage failed under the shared journal: {fault}"));
                    return committed;
                }
            }
            sleep_ms(RETRY_MS).await;
        }
    }

    async fn write_at_once(self) {
        loop {
            self.disk.to_write.woken().await;
            self.write(&self.disk.to_write).await;
        }
    }

    async fn write_later(self) {
        loop {
            self.disk.to_write_later.woken().await;
            sleep_ms(WRITE_LATER_MS).await;
            self.write(&self.disk.to_write_later).await;
        }
    }

    async fn write(&self, due: &DirtySet) {
        for replicas in self.replicas(due.take()).chunks(WRITES_PER_JOB) {
            let (replicas, writes): (Vec<_>, Vec<_>) =
                replicas.iter().filter_map(|replica| Some((replica, replica.begin_write(&self.disk)?))).unzip();
            if writes.is_empty() {
                continue;
            }
            let job = move |_: &_| Ok(Vec::from_iter(writes.into_iter().map(|write| write.run().map(|()| write))));
            let Ok(outcomes) = self.disk.run(DiskAccess::Write, job).await else { return };
            for (replica, outcome) in replicas.into_iter().zip(outcomes) {
                replica.finish_write(&self.disk, outcome);
            }
            self.disk.progress.notify_waiters();
        }
    }

    async fn save_logs(self) {
        loop {
            within(CHECKPOINT_CHECK_MS, self.disk.save_now.notified()).await;
            self.for_each(self.disk.to_sync.take(), |replica| async move { replica.release_journal().await }).await;
            let now = now_ms();
            let due = Vec::from_iter(self.disk.to_save.lock().extract_if(.., |_, due| *due <= now).map(|(key, _)| key));
            self.for_each(due, |replica| async move { replica.save().await }).await;
        }
    }

    /// Many at once share the file system's commits. A few go one by one, and leave the disk to others.
    async fn for_each<F: Future<Output = ()>>(
        &self,
        keys: impl IntoIterator<Item = PartitionKey>,
        flush: impl Fn(Arc<Replica>) -> F,
    ) {
        let replicas = self.replicas(keys);
        let at_once = replicas.len().div_ceil(CHECKPOINTS_PER_JOB).clamp(1, MAX_CHECKPOINT_JOBS);
        futures::stream::iter(replicas).for_each_concurrent(at_once, flush).await;
    }
}
