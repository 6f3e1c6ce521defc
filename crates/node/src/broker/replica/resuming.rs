//! A replica that is to lead, and whose log lacks what the bucket has: after a restore, or an election that accepted loss.
//!
//! It stays idle until its log has been made to go on from the bucket's. Its followers then begin again as after any reset.

use super::uploading::nameless;
use super::{Replica, Role, State};
use crate::broker::shared::RETRY_MS;
use bytes::Bytes;
use minikafka_log::{Caching, FileChange, Log};
use minikafka_runtime::wall_ms;
use minikafka_types::internal::{LogSummary, RemoteLog};
use minikafka_types::{LeaderEpoch, Offset, Result, ensure, error, when_broken};
use parking_lot::MutexGuard;
use std::sync::Arc;

fn trails(log: &Log, remote: &RemoteLog) -> bool {
    when_broken!(ResumeAtRemoteEnd => return false);
    let end = remote.whole.end_offset;
    // A damaged log may have lost the epoch with the batch, and holds later records that must stay.
    let can_compare = remote.has_records() && end > log.first_stored() && log.damage().is_none();
    log.end() < remote.needed_end() || (can_compare && log.derived().epochs.at(end - 1) != remote.last_epoch)
}

impl Replica {
    pub(super) fn trails_bucket(&self, state: &State) -> bool {
        self.remote().is_some_and(|remote| trails(&state.log, &remote))
    }

    /// Its leader epoch and the bucket's log, if it waits to be resumed.
    ///
    /// Both are from one image: beside a later leader's pointer, a complete log would seem to trail too.
    pub fn awaited_log(&self) -> Option<(LeaderEpoch, Arc<RemoteLog>)> {
        let image = self.shared.context.received.borrow().clone();
        let remote = image.bucket.logs.get(&self.key)?;
        let epoch = image.partition(self.key)?.1.leader_epoch;
        let state = self.resuming_in(epoch).ok()?;
        trails(&state.log, remote).then(|| (epoch, remote.clone()))
    }

    fn resuming_in(&self, epoch: LeaderEpoch) -> Result<MutexGuard<'_, State>> {
        let state = self.lock();
        let is_to_lead =
            state.partition.leader == Some(self.shared.broker_id()) && state.partition.leader_epoch == epoch;
        ensure!(is_to_lead && matches!(state.role, Role::Idle), NotLeader, "a partition has changed its leader");
        Ok(state)
    }

    /// Drops all that it holds, and begins at `offset`.
    pub async fn begin_again(self: &Arc<Self>, epoch: LeaderEpoch, offset: Offset, summary: LogSummary) -> Result<()> {
        self.files_at_rest().await;
        let planned = {
            let log = &self.resuming_in(epoch)?.log;
            (log.first_stored() < log.end()).then(|| (log.find_truncation(log.first_stored()), log.basis()))
        };
        if let Some((search, basis)) = planned {
            tracing::warn!("{self} lacks records that the bucket has: it goes on from offset {offset}");
            let point = self.check_outcome(self.read_on_disk(move || search.run()).await, basis).map_err(nameless)?;
            self.change_files(epoch, |log| log.truncate(point)).await?;
        }
        let restart = |log: &mut Log| {
            log.forget_damage();
            (log.first_stored() == log.end()).then(|| log.restart_at(offset, summary))
        };
        self.change_files(epoch, restart).await
    }

    async fn change_files(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        edit: impl FnOnce(&mut Log) -> Option<FileChange>,
    ) -> Result<()> {
        let changing = {
            let state = &mut *self.resuming_in(epoch)?;
            let change = if state.log.is_changing() { None } else { edit(&mut state.log) };
            self.carry_out(state, change.ok_or_else(|| error!(OffsetNotAvailable, "a partition's files have changed"))?)
        };
        changing.await.map_err(|_| error!(Storage, "the node is stopping"))
    }

    /// Appends batches from the bucket, and returns the new end. They are committed once followers have them too.
    pub async fn refill(self: &Arc<Self>, epoch: LeaderEpoch, batches: Bytes) -> Result<Offset> {
        self.await_room(100 * RETRY_MS).await;
        let state = &mut *self.resuming_in(epoch)?;
        let batches = state.log.fit(batches)?;
        state.log.append(batches, Caching::Skip, wall_ms()).map_err(|fault| nameless(self.on_fault(state, fault)))?;
        self.plan_flushes(state);
        Ok(state.log.end())
    }
}
