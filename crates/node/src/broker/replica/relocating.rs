//! A replica's part in its move to another disk of the broker.

use super::storage::{PlannedRead, WritePlan};
use super::{Replica, State};
use crate::broker::shared::LogDisk;
use bytes::Bytes;
use minikafka_log::{Basis, Limits, Log};
use minikafka_replica::Marks;
use minikafka_types::internal::LogSummary;
use minikafka_types::{Offset, Result, ensure};
use std::sync::Arc;

const COPY_BYTES: usize = 1 << 20;

pub(super) struct Moving {
    pub destination: Arc<LogDisk>,
    /// How far the copy has come.
    pub copied_to: Offset,
    pub copied_bytes: u64,
}

/// The log as it was when a copy of it began.
#[derive(Clone)]
pub(crate) struct CopyOrigin {
    pub first_offset: Offset,
    pub snapshot: LogSummary,
    pub end: Offset,
    pub limits: Limits,
    basis: Basis,
}

impl State {
    fn is_as_at(&self, origin: &CopyOrigin) -> bool {
        self.log.still_holds(origin.basis) && self.log.damage().is_none() && !self.role.is_closed()
    }
}

impl Replica {
    pub(crate) fn set_destination(&self, destination: Option<&Arc<LogDisk>>) {
        let state = &mut *self.lock();
        let destination = destination.filter(|disk| !Arc::ptr_eq(disk, &state.disk));
        let (copied_to, copied_bytes) = (state.log.first_stored(), 0);
        if state.moving.as_ref().map(|moving| moving.destination.dir.id) != destination.map(|disk| disk.dir.id) {
            state.moving =
                destination.map(|disk| Box::new(Moving { destination: disk.clone(), copied_to, copied_bytes }));
        }
    }

    pub(crate) fn destination(&self) -> Option<Arc<LogDisk>> {
        self.lock().moving.as_ref().map(|moving| moving.destination.clone())
    }

    pub(crate) fn copy_origin(&self) -> CopyOrigin {
        let State { log, moving, .. } = &mut *self.lock();
        if let Some(moving) = moving {
            moving.copied_bytes = 0;
        }
        let first_offset = log.first_stored();
        let snapshot = log.derived().snapshot_before(first_offset);
        CopyOrigin { first_offset, snapshot, end: log.end(), limits: log.limits, basis: log.basis() }
    }

    /// The next batches, or none at the end.
    pub(crate) async fn read_for_copy(&self, origin: &CopyOrigin, next: Offset) -> Result<(Bytes, Marks)> {
        let (planned, marks) = {
            let state = &*self.lock();
            let log = &state.log;
            ensure!(
                state.is_as_at(origin) && next >= log.first_stored(),
                OffsetNotAvailable,
                "it changed during the move"
            );
            ((next < log.end()).then(|| PlannedRead::of(log, next..log.end(), COPY_BYTES)), log.view().marks)
        };
        let Some(planned) = planned else { return Ok((Bytes::new(), marks)) };
        let batches = self.finish_read(planned).await?;
        if let Some(moving) = &mut self.lock().moving {
            moving.copied_to = next;
            moving.copied_bytes += batches.len() as u64;
        }
        Ok((batches, marks))
    }

    /// Takes no appends until [`Self::go_on`], and says whether it does so.
    pub(crate) fn hold_still(&self, origin: &CopyOrigin) -> bool {
        let state = &mut *self.lock();
        state.is_held_still = state.is_as_at(origin) && state.log.freeze();
        state.is_held_still
    }

    /// With its own log, or with the complete copy on another disk.
    pub(crate) fn go_on(self: &Arc<Self>, copy: Option<(Log, Arc<LogDisk>)>) {
        let state = &mut *self.lock();
        state.is_held_still = false;
        state.log.thaw();
        state.disk.progress.notify_waiters();
        if let Some((mut log, disk)) = copy {
            log.succeed(&state.log);
            state.log = log;
            state.moving.take_if(|moving| Arc::ptr_eq(&moving.destination, &disk));
            state.disk = disk;
            state.write_plan = WritePlan::None;
            state.save_planned = false;
        }
        self.on_stored(state);
    }
}
