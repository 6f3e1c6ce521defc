//! Running a log's jobs. Each is planned under the replica's lock, run without it, and taken note of under it again.

use super::{Replica, Role, State};
use crate::broker::shared::{LogDisk, RETRY_MS};
use bytes::Bytes;
use minikafka_log::{Basis, Depth, Fault, FileChange, Log, Need, Read, Write};
use minikafka_runtime::{DiskAccess, detach, now_ms, sleep_ms, within};
use minikafka_types::{Error, Millis, Offset, Result, error};
use std::ops::Range;
use std::sync::Arc;
use tokio::{task::JoinHandle, time::Instant};

/// Bounds what a restart after a crash has to read again.
const SAVE_AFTER_BYTES: u64 = 128 << 20;

/// Whatever `flush.ms` says. The records of such a log are durable, so its checkpoint only shortens a recovery and
/// frees the journal.
const SAVE_SYNCED_MS: Millis = 30_000;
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

/// Which of its disk's writers knows that a log has bytes queued.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum WritePlan {
    None,
    Later,
    Now,
}

#[derive(PartialEq)]
enum Flushed {
    Done,
    Failed,
}

impl Replica {
    /// Plans the write, the sync and the checkpoint that a change to the log calls for.
    pub(super) fn plan_flushes(self: &Arc<Self>, state: &mut State) {
        if state.log.need() == Need::Sync && !state.syncing {
            let held_up_journal = state.log.holds_up_journal();
            if self.shared.context.uses_shared_journal() && state.log.journal() {
                // The checkpoint that is planned may be further off than the journal can wait.
                state.save_planned &= held_up_journal;
                state.disk.to_journal.add(self.key);
            } else {
                state.syncing = true;
                detach(self.clone().sync_records());
            }
        }
        self.plan_write(state);
        let State { log, disk, .. } = state;
        // The end of the change comes back here.
        if log.is_changing() {
            return;
        }
        if log.unsaved_bytes() > SAVE_AFTER_BYTES || log.saved_start() < log.start() {
            disk.to_save.lock().insert(self.key, 0);
            disk.save_now.notify_one();
        } else if !state.save_planned && !log.is_saved() {
            state.save_planned = true;
            let delay_ms = match log.holds_up_journal() {
                true if log.limits.flush_messages == 1 => SAVE_SYNCED_MS,
                true => state.config.flush_ms.min(SAVE_SYNCED_MS),
                false => state.config.flush_ms,
            };
            let due = now_ms().saturating_add(delay_ms);
            disk.to_save.lock().entry(self.key).and_modify(|earlier| *earlier = due.min(*earlier)).or_insert(due);
        }
    }

    pub(super) fn plan_write(&self, state: &mut State) {
        match state.log.need() {
            Need::Write => self.write_soon(state, WritePlan::Now),
            Need::WriteLater => self.write_soon(state, WritePlan::Later),
            Need::Sync | Need::Nothing => {}
        }
    }

    pub(super) fn write_soon(&self, state: &mut State, plan: WritePlan) {
        if state.write_plan < plan {
            state.write_plan = plan;
            let due = if plan == WritePlan::Now { &state.disk.to_write } else { &state.disk.to_write_later };
            due.add(self.key);
        }
    }

    /// Returns once an append would neither be refused for a move nor add to a backlog, or after `limit_ms`.
    pub async fn await_room(&self, limit_ms: Millis) {
        let holding_up = || {
            let State { log, disk, role, is_held_still, .. } = &*self.lock();
            let must_wait = *is_held_still || (log.is_backed_up() && disk.dir.takes_records());
            (must_wait && !role.is_closed()).then(|| disk.clone())
        };
        let mut deadline = None;
        while let Some(disk) = holding_up()
            && now_ms() < *deadline.get_or_insert_with(|| now_ms() + limit_ms)
        {
            let progress = disk.progress.notified();
            if holding_up().is_some() {
                within(RETRY_MS, progress).await;
            }
        }
    }

    /// A sync that failed is never tried again: the kernel may have dropped the data and would report success.
    fn may_sync(&self, state: &State) -> bool {
        !state.role.is_closed() && self.is_sound(&state.disk)
    }

    fn is_sound(&self, disk: &LogDisk) -> bool {
        !disk.dir.has_failed() && !self.shared.context.has_failed()
    }

    pub(crate) fn begin_write(&self, disk: &Arc<LogDisk>) -> Option<Write> {
        let state = &mut *self.lock();
        if !Arc::ptr_eq(&state.disk, disk) || !self.may_sync(state) {
            return None;
        }
        state.write_plan = WritePlan::None;
        Some(state.log.begin_write())
    }

    pub(crate) fn finish_write(self: &Arc<Self>, disk: &Arc<LogDisk>, outcome: Result<Write, Fault>) {
        let state = &mut *self.lock();
        if !Arc::ptr_eq(&state.disk, disk) || !self.may_sync(state) {
            return;
        }
        match outcome {
            Ok(write) => {
                let safe_end = state.log.safe_end();
                state.log.finish_write(write);
                if state.log.safe_end() == safe_end {
                    self.advance(state);
                    self.plan_write(state);
                } else {
                    self.on_stored(state);
                }
            }
            Err(fault) => {
                self.on_fault(state, fault);
                self.write_soon(state, WritePlan::Later);
            }
        }
    }

    pub(crate) fn on_journal_committed(self: &Arc<Self>) {
        let state = &mut *self.lock();
        if self.may_sync(state) {
            state.log.finish_journaling();
            self.on_stored(state);
        }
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

    /// If this fails, the next checkpoint does it.
    pub(crate) async fn release_journal(self: &Arc<Self>) {
        if self.lock().log.holds_up_journal() {
            self.flush(Depth::Records).await;
        }
    }

    pub(crate) async fn save(self: &Arc<Self>) {
        self.lock().save_planned = false;
        if self.flush(Depth::Checkpoint).await == Flushed::Failed {
            self.disk().to_save.lock().insert(self.key, now_ms() + RETRY_SAVE_MS);
        }
    }

    async fn flush(self: &Arc<Self>, depth: Depth) -> Flushed {
        let (mut flush, disk, is_unread) = {
            let state = &mut *self.lock();
            if !self.may_sync(state) {
                return Flushed::Failed;
            }
            let config = &self.shared.context.config;
            let serves_its_rack = config.rack.is_some() && config.selects_by_rack;
            let is_unread = matches!(state.role, Role::Follower(_)) && !serves_its_rack;
            (state.log.begin_flush(depth), state.disk.clone(), is_unread)
        };
        let began = Instant::now();
        let job = move |_: &_| {
            flush.run()?;
            if is_unread {
                flush.uncache();
            }
            Ok(flush)
        };
        let ran = disk.run(DiskAccess::Sync, job).await;
        self.shared.context.metrics.sync_seconds.observe(began.elapsed().as_secs_f64());
        disk.progress.notify_waiters();
        let state = &mut *self.lock();
        match ran {
            _ if !Arc::ptr_eq(&state.disk, &disk) => return Flushed::Done,
            Ok(_) if !self.is_sound(&disk) => return Flushed::Failed,
            Ok(flush) => state.log.finish_flush(flush),
            Err(fault) => {
                self.on_fault(state, fault);
                return Flushed::Failed;
            }
        }
        self.on_stored(state);
        Flushed::Done
    }

    /// Tells whoever waits that more of the log is written or synced, and plans what is still to do.
    pub(super) fn on_stored(self: &Arc<Self>, state: &mut State) {
        self.advance(state);
        self.changed.notify_waiters();
        if let Role::Follower(following) = &state.role {
            following.fetcher.add(self.key);
        }
        if self.may_sync(state) {
            self.plan_flushes(state);
        }
    }

    /// Brings the files into line with the log. It cannot stop halfway, so it is a task of its own and outwaits shortages.
    pub(super) fn carry_out(self: &Arc<Self>, state: &State, mut change: FileChange) -> JoinHandle<()> {
        let replica = self.clone();
        let disk = state.disk.clone();
        detach(async move {
            while replica.is_sound(&disk) {
                let ran = {
                    let _turn = disk.repairs.acquire().await;
                    disk.run(DiskAccess::Sync, move |_| Ok((change.run(), change))).await
                };
                let Ok((outcome, unfinished)) = ran else { return };
                change = unfinished;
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
        let state = &mut *self.lock();
        if self.is_sound(&state.disk) {
            state.log.finish_change(change);
            self.on_stored(state);
        }
    }

    /// Returns once no change to the files is under way.
    pub(crate) async fn files_at_rest(&self) {
        loop {
            let changed = self.changed.notified();
            if !self.lock().log.is_changing() || self.log_dir().has_failed() {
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
            if log.is_saved() { None } else { Some(log.begin_flush(Depth::Checkpoint)) }
        };
        if let Some(mut flush) = flush {
            flush.run()?;
        }
        self.release_directory();
        Ok(())
    }

    /// Puts all that a retired replica holds into its own files. It waits for the disk.
    pub(crate) fn sync_for_good(&self) -> Result<(), Fault> {
        let mut flush = self.lock().log.begin_flush(Depth::Records);
        flush.run()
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
            Fault::Full => self.shared.context.set_disk_full(&state.disk.dir, true),
            Fault::Cold | Fault::NoFiles | Fault::Truncating | Fault::Backlog => {}
            // At the end of a move, its files are taken away.
            Fault::Damaged(_) if state.log.damage().is_some() || state.is_held_still => {}
            Fault::Damaged(cause) => {
                tracing::error!("{self} is damaged: {cause}");
                state.log.mark_damaged(cause.clone());
                self.shared.to_review.add(self.key);
                self.write_soon(state, WritePlan::Now);
            }
            Fault::NewerFormat(_) | Fault::Io(_) => {
                self.shared.context.fail_disk(&state.disk.dir, format!("storage failed under {self}: {fault}"));
                self.give_up_role(state, Role::Closed);
            }
        }
        error!(Storage, "{self} on broker {id}: {fault}")
    }

    pub(super) async fn read_on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.log_dir().run(DiskAccess::Read, work).await
    }

    /// Runs a read, waiting for the disk only off the runtime.
    pub(crate) async fn finish_read(&self, planned: PlannedRead) -> Result<Bytes> {
        let PlannedRead { read, basis } = planned;
        let outcome = match read.run(false) {
            Err(Fault::Cold) => self.read_on_disk(move || read.run(true)).await,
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
