//! Work in the background: checkpoints, retention, compaction, and watching the disk.

use super::Broker;
use super::replica::{Replica, Role};
use minikafka_metadata::TopicConfig;
use minikafka_runtime::{now_ms, sleep_ms, spawn, wall_ms, within};
use minikafka_types::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const TICK_MS: u64 = 250;

impl Broker {
    pub(super) async fn save_logs(self: Arc<Self>, pulse: Arc<AtomicU64>) {
        // Shows the watchdog that the runtime which serves requests still runs.
        let _pulse = spawn(async move {
            loop {
                pulse.store(now_ms(), Relaxed);
                sleep_ms(TICK_MS).await;
            }
        });
        loop {
            within(TICK_MS, self.shared.save_now.notified()).await;
            let now = now_ms();
            let due: Vec<_> = self.shared.to_save.lock().extract_if(.., |_, due| *due <= now).collect();
            for replica in due.into_iter().filter_map(|(key, _)| self.replica(key)) {
                replica.save().await;
            }
        }
    }

    /// Reports a broker whose heartbeats go on while its disk or its request threads do not.
    pub(super) async fn watch_over(self: Arc<Self>, pulse: Arc<AtomicU64>) {
        let (timeout, mut stuck) = (self.context().config.disk_timeout_ms, (0, 0));
        loop {
            sleep_ms(2 * TICK_MS).await;
            let oldest = self.shared.jobs.lock().values().copied().fold(pulse.load(Relaxed), u64::min);
            // Counted in turns of this loop, so that a pause of the whole process is no stall.
            stuck = (oldest, if oldest == stuck.0 { stuck.1 + 2 * TICK_MS } else { 0 });
            self.context().edit_status(|status| status.stalled = stuck.1 >= timeout);
        }
    }

    pub(super) async fn clean_logs(self: Arc<Self>) {
        let mut compacting: Option<minikafka_runtime::Task> = None;
        loop {
            // Thousands of partitions are looked at less often, so that an idle broker stays idle.
            sleep_ms(self.context().config.retention_check_ms.max(self.replicas.len() as u64)).await;
            self.report_strays().await;
            let compacted: Vec<_> =
                self.all_replicas().into_iter().filter(|replica| replica.expire().compact).collect();
            if !compacted.is_empty() && compacting.as_ref().is_none_or(|task| task.is_finished()) {
                compacting = Some(spawn(async move {
                    for replica in compacted {
                        if let Err(error) = replica.compact().await {
                            tracing::debug!("compaction stopped: {error}");
                        }
                    }
                }));
            }
        }
    }
}

impl Replica {
    /// Applies retention on a leader; followers take their start from it.
    fn expire(self: &Arc<Self>) -> Arc<TopicConfig> {
        let state = &mut *self.lock();
        let (config, now) = (state.config.clone(), wall_ms());
        if matches!(state.role, Role::Leader(_) | Role::Follower(_))
            && let Err(fault) = state.log.age(now)
        {
            self.on_fault(state, fault);
        }
        if config.delete && matches!(state.role, Role::Leader(_)) {
            self.advance_start(state, state.log.retained_from(config.retention_ms, config.retention_bytes, now));
        }
        config
    }

    async fn compact(self: &Arc<Self>) -> Result<()> {
        let (pass, mut planned) = {
            let state = self.lock();
            // A replica that is away would keep the old value for ever if it missed the tombstone.
            let tombstone_ms = (state.partition.isr.len() == state.partition.replicas.len())
                .then_some(state.config.delete_retention_ms);
            let active =
                matches!(state.role, Role::Leader(_) | Role::Follower(_)) && !self.shared.context.is_disk_full();
            (
                active.then(|| state.log.compaction(state.config.min_dirty_ratio, tombstone_ms, wall_ms())).flatten(),
                state.planned(),
            )
        };
        let Some(mut pass) = pass else { return Ok(()) };
        loop {
            // Not watched: a step over a large segment may rightly take long.
            let step = minikafka_runtime::blocking(move || pass.step().map(|rewritten| (pass, rewritten))).await;
            let (rest, Some(rewritten)) = self.vouch(step, planned)? else { return Ok(()) };
            let replica = self.clone();
            let swapped = self.shared.on_disk(move || {
                let state = &mut *replica.lock();
                if state.log.generation() != planned.0 || matches!(state.role, Role::Closed) {
                    return Ok(None);
                }
                state
                    .log
                    .swap_in(rewritten)
                    .map(|swapped| swapped.then(|| state.planned()))
                    .map_err(|fault| replica.on_fault(state, fault))
            });
            let Some(now) = swapped.await? else { return Ok(()) };
            (pass, planned) = (rest, now);
        }
    }
}
