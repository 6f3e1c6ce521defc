//! What a replica shows of itself: to status, to the ISR review and to the simulator.

use super::{Replica, Role, State};
use crate::broker::shared::LogDisk;
use crate::log_dirs::LogDir;
use bytes::Bytes;
use minikafka_metadata::Tiering;
use minikafka_replica::{Epochs, Leader};
use minikafka_types::internal::PartitionKey;
use minikafka_types::{LeaderEpoch, Offset, api::ReplicaCopy, api::ReplicaInfo};
use std::ops::Range;
use std::sync::Arc;

/// A replica as the simulator's checks see it.
pub struct ReplicaFacts {
    pub key: PartitionKey,
    pub leads_in_epoch: Option<LeaderEpoch>,
    pub stored: Range<Offset>,
    pub high_watermark: Offset,
    pub durable_end: Offset,
    pub epochs: Epochs,
    pub damaged: bool,
}

impl State {
    pub fn leader(&mut self) -> Option<&mut Leader> {
        match &mut self.role {
            Role::Leader(leading) => Some(&mut leading.rules),
            _ => None,
        }
    }
}

impl Replica {
    /// Disks are given by their places in `dirs`.
    pub fn describe(&self, leaders_only: bool, dirs: &[Arc<LogDir>]) -> Option<ReplicaInfo> {
        let place = |disk: &LogDisk| dirs.iter().position(|dir| dir.id == disk.dir.id).unwrap_or(0) as u32;
        let state = &mut *self.lock();
        let end_offset = state.log.end();
        let lag = state.leader().map(|leader| leader.worst_lag(end_offset));
        let remote = self.remote_or_empty();
        let is_copied = state.config.tiering == Tiering::On;
        (lag.is_some() || !leaders_only).then(|| ReplicaInfo {
            topic: self.topic.clone(),
            partition: self.key.index,
            start_offset: self.start(state).0,
            local_start_offset: self.start(state).max(state.log.start()).0,
            remote_bytes: remote.whole.bytes,
            backlog_bytes: if is_copied { state.log.likely_bytes_from(remote.covered_end()) } else { 0 },
            high_watermark: state.log.high_watermark().0,
            end_offset: end_offset.0,
            bytes: state.log.bytes(),
            follower_lag: lag.unwrap_or(0),
            disk: place(&state.disk),
            copy: state.moving.as_ref().map(|moving| ReplicaCopy {
                disk: place(&moving.destination),
                end_offset: moving.copied_to.0,
                bytes: moving.copied_bytes,
            }),
        })
    }

    pub fn facts(&self) -> Option<ReplicaFacts> {
        let State { log, role, partition, .. } = &*self.lock();
        (!role.is_closed()).then(|| ReplicaFacts {
            key: self.key,
            leads_in_epoch: matches!(role, Role::Leader(_)).then_some(partition.leader_epoch),
            stored: log.first_stored()..log.end(),
            high_watermark: log.high_watermark(),
            durable_end: log.durable_end(),
            epochs: log.derived().epochs.clone(),
            damaged: log.damage().is_some(),
        })
    }

    /// Stored batches, read without acting on any fault.
    pub fn peek(&self, offsets: Range<Offset>) -> Option<Bytes> {
        self.lock().log.read(offsets, usize::MAX).run(true).ok()
    }
}
