//! Running a log's jobs. Each is planned under the replica's lock, run without it, and taken note of under it again.

use super::{Replica, Role, State};
use bytes::Bytes;
use minikafka_log::{Basis, Depth, Fault, FileChange, Log, Read};
use minikafka_runtime::{detach, now_ms, sleep_ms};
use minikafka_types::{Error, Millis, Offset, Result, error};
use std::ops::Range;
use std::sync::Arc;
use tokio::{task::JoinHandle, time::Instant};

/// Bounds what a restart after a crash has to read again.
const SAVE_AFTER_BYTES: u64 = 128 << 20;

/// After a shortage of files or of room.
pub(super) const RETRY_MS: Millis = 100;
const RETRY_SAVE_MS: Millis = 1000;

pub(crate) struct PlannedRead {
    pub(super) read: Read,
    pub(super) basis: Basis,
}

impl PlannedRead {
    pub(super) fn of(log: &Log, offsets: Range<Offset>, max_bytes: usize) -> Self {
        Self { read: log.read(offsets, max_bytes), basis: log.basis() }
    }
}

#[derive(PartialEq)]
enum Flushed {
    Done,
    Failed,
}

impl Replica {
    /// Plans the sync and the checkpoint that a change to the log calls for.
    pub(super) fn plan_flushes(self: &Arc<Self>, state: &mut State) {
        let log = &state.log;
        if log.safe_end() < log.end() && !state.syncing {
            state.syncing = true;
            detach(self.clone().sync_records());
        }
        // The end of the change comes back here.
        if log.is_changing() {
            return;
        }
        if log.unsaved_bytes() > SAVE_AFTER_BYTES || log.saved_start() < log.start() {
            self.shared.to_save.lock().insert(self.key, 0);
            self.shared.save_now.notify_one();
        } else if !state.save_planned && !log.is_saved() {
            state.save_planned = true;
            self.shared.to_save.lock().entry(self.key).or_insert(now_ms().saturating_add(state.config.flush_ms));
        }
    }

    /// A sync that failed is never tried again: the kernel may have dropped the data and would report success.
    fn may_sync(&self, state: &State) -> bool {
        !state.role.is_closed() && !self.shared.context.has_failed()
    }

    /// One sync covers every append that came while the last one ran.
    async fn sync_records(self: Arc<Self>) {
        if self.flush(Depth::Records).await == Flushed::Failed {
            sleep_ms(RETRY_MS).await;
        }
        let state = &mut *self.lock();
        state.syncing = false;
        if self.may_sync(state) {
            self.plan_flushes(state);
        }
    }

    pub(crate) async fn save(self: &Arc<Self>) {
        self.lock().save_planned = false;
        match self.flush(Depth::Checkpoint).await {
            Flushed::Done => self.plan_flushes(&mut self.lock()),
            Flushed::Failed => drop(self.shared.to_save.lock().insert(self.key, now_ms() + RETRY_SAVE_MS)),
        }
    }

    async fn flush(self: &Arc<Self>, depth: Depth) -> Flushed {
        let begun = {
            let state = &mut *self.lock();
            if !self.may_sync(state) {
                return Flushed::Failed;
            }
            state.log.begin_flush(depth)
        };
        let began = Instant::now();
        let ran = match begun {
            Ok(mut flush) => self.shared.on_disk(move || flush.run().map(|()| flush)).await,
            Err(fault) => Err(fault),
        };
        self.shared.context.metrics.sync_seconds.observe(began.elapsed().as_secs_f64());
        let state = &mut *self.lock();
        match ran {
            Ok(_) if self.shared.context.has_failed() => return Flushed::Failed,
            Ok(flush) => state.log.finish_flush(flush),
            Err(fault) => {
                self.on_fault(state, fault);
                return Flushed::Failed;
            }
        }
        self.announce_durability(state);
        Flushed::Done
    }

    fn announce_durability(self: &Arc<Self>, state: &mut State) {
        self.advance(state);
        self.changed.notify_waiters();
        if let Role::Follower(following) = &state.role {
            following.fetcher.add(self.key);
        }
    }

    /// Brings the files into line with the log. It cannot stop halfway, so it is a task of its own and outwaits shortages.
    pub(super) fn carry_out(self: &Arc<Self>, mut change: FileChange) -> JoinHandle<()> {
        let replica = self.clone();
        detach(async move {
            while !replica.shared.context.has_failed() {
                let outcome;
                (outcome, change) = {
                    let _turn = replica.shared.repairs.acquire().await;
                    replica.shared.on_disk(move || (change.run(), change)).await
                };
                match outcome {
                    Ok(()) => return replica.finish_change(change),
                    Err(fault) if fault.is_shortage() => drop(replica.on_fault(&mut replica.lock(), fault)),
                    Err(fault) => return drop(replica.on_fault(&mut replica.lock(), fault.into_fatal())),
                }
                sleep_ms(RETRY_MS).await;
            }
        })
    }

    fn finish_change(self: &Arc<Self>, change: FileChange) {
        if self.shared.context.has_failed() {
            return;
        }
        let state = &mut *self.lock();
        state.log.finish_change(change);
        self.announce_durability(state);
        if self.may_sync(state) {
            self.plan_flushes(state);
        }
    }

    /// Returns once no change to the files is under way.
    pub(crate) async fn files_at_rest(&self) {
        loop {
            let changed = self.changed.notified();
            if !self.lock().log.is_changing() {
                return;
            }
            changed.await;
        }
    }

    /// Makes a retired replica durable. It waits for the disk.
    pub(crate) fn save_for_stop(&self) -> Result<(), Fault> {
        let flush = {
            let log = &mut self.lock().log;
            if log.is_changing() {
                return Err(Fault::Io(std::io::Error::other(format!("the files of {self} are still being changed"))));
            }
            if log.is_saved() { None } else { Some(log.begin_flush(Depth::Checkpoint)?) }
        };
        if let Some(mut flush) = flush {
            flush.run()?;
        }
        self.release_directory();
        Ok(())
    }

    /// Waits for the disk until no job of a retired replica can touch its directory any more.
    pub(crate) fn release_directory(&self) {
        let closing = self.lock().log.close();
        closing.run();
    }

    /// Acts on a storage fault, and says what to tell whoever met it.
    pub(super) fn on_fault(&self, state: &mut State, fault: Fault) -> Error {
        let id = self.shared.broker_id();
        match &fault {
            _ if state.role.is_closed() => return error!(NotLeader, "broker {id} no longer holds {self}"),
            Fault::Full => self.shared.context.set_disk_full(true),
            Fault::Cold | Fault::NoFiles | Fault::Truncating => {}
            Fault::Damaged(_) if state.log.damage().is_some() => {}
            Fault::Damaged(cause) => {
                tracing::error!("{self} is damaged: {cause}");
                state.log.mark_damaged(cause.clone());
                self.shared.to_review.add(self.key);
            }
            Fault::NewerFormat(_) | Fault::Io(_) => {
                self.shared.context.fail(format!("storage failed under {self}: {fault}"));
                self.give_up_role(state, Role::Closed);
            }
        }
        error!(Storage, "{self} on broker {id}: {fault}")
    }

    /// Runs a read, waiting for the disk only off the runtime.
    pub(crate) async fn finish_read(&self, planned: PlannedRead) -> Result<Bytes> {
        let PlannedRead { read, basis } = planned;
        let outcome = match read.run(false) {
            Err(Fault::Cold) => self.shared.on_disk(move || read.run(true)).await,
            outcome => outcome,
        };
        self.check_outcome(outcome, basis)
    }

    /// Passes on the outcome of a job, unless the files changed beneath it.
    pub(super) fn check_outcome<T>(&self, outcome: Result<T, Fault>, basis: Basis) -> Result<T> {
        let state = &mut *self.lock();
        match outcome {
            Ok(value) if state.log.still_holds(basis) => Ok(value),
            Err(fault) if !state.log.excuses_failure(basis) => Err(self.on_fault(state, fault)),
            _ => Err(error!(OffsetNotAvailable, "{self} changed during the read")),
        }
    }
}
