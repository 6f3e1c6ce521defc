//! Retention, compaction and scrubbing of one replica.

use super::storage::PlannedRead;
use super::{Replica, Role};
use minikafka_log::{Basis, Cleaning, Compaction, Rewritten};
use minikafka_record::batch;
use minikafka_runtime::{in_background, wall_ms};
use minikafka_types::{Offset, Result};
use std::sync::Arc;

const SCRUB_BYTES: usize = 1 << 20;

pub(crate) struct Scrubbed {
    pub next: Offset,
    pub bytes: usize,
}

impl Replica {
    /// Applies retention on a leader; followers take their start from it.
    pub(crate) fn expire(self: &Arc<Self>) {
        let state = &mut *self.lock();
        let now = wall_ms();
        if state.role.is_active() {
            state.log.age(now);
            self.plan_write(state);
        }
        self.settle_mirroring(state);
        self.end_restored_transactions(state);
        self.ask_again_to_join(state);
        if state.config.delete && matches!(state.role, Role::Leader(_)) {
            // By age, records go in their order, so those that only the bucket has go first.
            let retention_ms = state.config.retention_ms.filter(|_| self.start(state) >= state.log.start());
            let start = state.log.retained_from(retention_ms, state.config.retention_bytes, now);
            if start > state.log.start() {
                self.give_up_before(state, start);
            }
        }
    }

    pub(crate) async fn compact(self: &Arc<Self>) -> Result<()> {
        let Some((pass, basis)) = self.plan_compaction() else { return Ok(()) };
        let began = tokio::time::Instant::now();
        let outcome = self.run_pass(pass, basis).await;
        self.shared.context.metrics.compaction_seconds.observe(began.elapsed().as_secs_f64());
        outcome
    }

    async fn run_pass(self: &Arc<Self>, mut pass: Compaction, mut basis: Basis) -> Result<()> {
        loop {
            // Not watched: a step over a large segment may rightly take long.
            let step = in_background(move || pass.step().map(|rewritten| (pass, rewritten)));
            let dir = self.log_dir();
            let step = tokio::select! { step = step => step, () = dir.failure() => return Ok(()) };
            let (rest, Some(rewritten)) = self.check_outcome(step, basis)? else { return Ok(()) };
            let Some(new_basis) = self.swap_in(rewritten, basis).await else { return Ok(()) };
            pass = rest;
            basis = new_basis;
        }
    }

    fn plan_compaction(&self) -> Option<(Compaction, Basis)> {
        let state = self.lock();
        if !state.role.is_active() || !state.disk.dir.takes_records() || state.moving.is_some() || state.is_cut {
            return None;
        }
        // A replica that is away would keep the old value for ever if it missed the tombstone.
        let all_in_sync = state.partition.isr.len() == state.partition.replicas.len();
        let cleaning = Cleaning {
            min_dirty_ratio: state.config.min_dirty_ratio,
            min_lag_ms: state.config.min_compaction_lag_ms,
            max_lag_ms: state.config.max_compaction_lag_ms,
            tombstone_ms: all_in_sync.then_some(state.config.delete_retention_ms),
            endings_needed_from: self.endings_needed_from(&state),
        };
        let pass = state.log.compaction(cleaning, wall_ms())?;
        Some((pass, state.log.basis()))
    }

    /// Returns the basis on which the pass can go on, if it can.
    async fn swap_in(self: &Arc<Self>, rewritten: Rewritten, basis: Basis) -> Option<Basis> {
        let (change, new_basis) = {
            let state = &mut *self.lock();
            if !state.log.still_holds(basis) || state.role.is_closed() {
                return None;
            }
            let Some(change) = state.log.swap_in(rewritten) else {
                self.plan_write(state);
                return None;
            };
            (self.carry_out(state, change), state.log.basis())
        };
        change.await.is_ok().then_some(new_basis)
    }

    /// Checks some batches from `next` on. Damage is acted on as after any other read.
    pub(crate) async fn scrub(&self, next: Offset, end: Offset) -> Option<Scrubbed> {
        let PlannedRead { read, basis } = {
            let state = self.lock();
            let offsets = next.max(state.log.start())..end.min(state.log.high_watermark());
            if offsets.is_empty()
                || state.role.is_closed()
                || state.log.damage().is_some()
                || !state.disk.dir.is_online()
            {
                return None;
            }
            PlannedRead::of(&state.log, offsets, SCRUB_BYTES)
        };
        match self.check_outcome(self.read_on_disk(move || read.run_in_passing()).await, basis) {
            Ok(batches) => Some(Scrubbed { next: batch::headers(&batches).last()?.end_offset(), bytes: batches.len() }),
            // The log changed beneath the read, or is now known to be damaged.
            Err(_) => Some(Scrubbed { next, bytes: SCRUB_BYTES }),
        }
    }
}
