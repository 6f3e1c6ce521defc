//! What a leader gives to the bucket: batches for segments and tails, and its place in a restore point.
//!
//! Errors from here end up in the cluster's status, so they name no topic.

use super::storage::PlannedRead;
use super::{Replica, State};
use minikafka_metadata::{Tiering, TopicConfig};
use minikafka_tier::due::Backlog;
use minikafka_tier::pieces;
use minikafka_types::internal::{LogSummary, Piece, RemoteLog, Restoring};
use minikafka_types::{Error, LeaderEpoch, Offset, Result, ensure, error, when_broken};
use std::ops::Range;
use std::sync::Arc;

/// A leader beside its part of the bucket, at one moment.
pub struct Standing {
    pub leader_epoch: LeaderEpoch,
    /// With the partition's true start.
    pub remote: RemoteLog,
    pub config: Arc<TopicConfig>,
    pub backlog: Backlog,
}

/// A partition's place in a restore point. Until this is dropped, its records stay on the disk as they are.
pub struct Cut {
    pub replica: Arc<Replica>,
    pub log: RemoteLog,
}

impl Drop for Cut {
    fn drop(&mut self) {
        self.replica.lock().is_cut = false;
    }
}

pub(super) fn nameless(cause: Error) -> Error {
    tracing::debug!("a replica is not ready for the bucket: {cause}");
    Error { message: "a partition has changed its leader or its files".into(), ..cause }
}

impl Replica {
    fn remote_with_start(&self, state: &State) -> RemoteLog {
        RemoteLog { start_offset: self.start(state), ..RemoteLog::clone(&self.remote_or_empty()) }
    }

    /// Absent unless it leads, and has to do with the bucket.
    pub fn standing(&self) -> Option<Standing> {
        let state = &mut *self.lock();
        state.leader()?;
        let remote = self.remote_with_start(state);
        if state.config.tiering == Tiering::Off && remote.oldest.is_none() {
            return None;
        }
        let (log, next) = (&state.log, remote.covered_end());
        let backlog = Backlog {
            offsets: next..log.last_stable_offset(),
            bytes: log.likely_bytes_from(next),
            least_bytes: log.least_bytes_from(next),
            is_awaited: log.closed_end().max(self.locally_retained_from(state)) > next,
        };
        Some(Standing { leader_epoch: state.partition.leader_epoch, remote, config: state.config.clone(), backlog })
    }

    /// Checked batches from the first offset on, which must be committed, with the aborts that are known.
    pub async fn read_piece(&self, epoch: LeaderEpoch, offsets: Range<Offset>, max_bytes: usize) -> Result<Piece> {
        let read = async {
            let planned = {
                let state = &mut *self.lock();
                let (_, log) = self.leading(state, Some(epoch))?;
                ensure!(offsets.start >= log.first_stored(), OffsetNotAvailable, "{self} has been trimmed");
                PlannedRead::of(log, offsets.clone(), max_bytes)
            };
            let basis = planned.basis;
            let batches = pieces::following(&self.finish_read(planned).await?, offsets.start);
            let has_aborts = self.lock().log.has_aborts();
            when_broken!(UploadAborts => return Ok(Piece { key: self.key, batches, aborted: Vec::new() }));
            let aborted = if has_aborts { self.aborted_among(&batches, basis).await? } else { Vec::new() };
            // A compaction between the two reads would have forgotten aborts whose records are among the batches.
            self.check_outcome(Ok(Piece { key: self.key, batches, aborted }), basis)
        };
        read.await.map_err(nameless)
    }

    pub fn summary_before(&self, epoch: LeaderEpoch, offset: Offset) -> Result<LogSummary> {
        let state = &mut *self.lock();
        let (_, log) = self.leading(state, Some(epoch)).map_err(nameless)?;
        // Its epochs are forgotten with its files.
        ensure!(offset >= log.first_stored(), OffsetNotAvailable, "a partition was trimmed during its upload");
        Ok(log.derived().snapshot_before(offset))
    }

    /// At its high watermark. The pointer is from no later, so its segments hold nothing from after the cut.
    pub fn cut(self: &Arc<Self>, leader_epoch: LeaderEpoch) -> Result<Cut> {
        let log = {
            let state = &mut *self.lock();
            let remote = self.remote_with_start(state);
            let (leading, log) = self.leading(state, Some(leader_epoch)).map_err(nameless)?;
            let end_offset = log.high_watermark();
            if !leading.rules.can_show(end_offset) {
                return Err(error!(OffsetNotAvailable, "a partition's new leader does not know yet what is committed"));
            }
            state.is_cut = true;
            let restoring = Some(Restoring { end_offset, leader_epoch, has_tail: state.config.tiering == Tiering::On });
            match state.config.tiering {
                Tiering::Off => RemoteLog { start_offset: end_offset, ..RemoteLog::empty(self.key) },
                Tiering::Frozen | Tiering::On => RemoteLog { restoring, ..remote },
            }
        };
        Ok(Cut { replica: self.clone(), log })
    }
}
