//! What a replica shows of itself: to status, to the ISR review and to the simulator.

use super::{Replica, Role, State};
use bytes::Bytes;
use minikafka_replica::{Epochs, Leader};
use minikafka_types::internal::PartitionKey;
use minikafka_types::{LeaderEpoch, Offset, api::ReplicaInfo};
use std::ops::Range;

/// A replica as the simulator's checks see it.
pub struct ReplicaFacts {
    pub key: PartitionKey,
    pub leads_in_epoch: Option<LeaderEpoch>,
    pub stored: Range<Offset>,
    pub high_watermark: Offset,
    pub synced_end: Offset,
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
    pub fn describe(&self, leaders_only: bool) -> Option<ReplicaInfo> {
        let state = &mut *self.lock();
        let end_offset = state.log.end();
        let lag = state.leader().map(|leader| leader.worst_lag(end_offset));
        (lag.is_some() || !leaders_only).then(|| ReplicaInfo {
            topic: self.topic.clone(),
            partition: self.key.index,
            start_offset: state.log.start().0,
            high_watermark: state.log.high_watermark().0,
            end_offset: end_offset.0,
            bytes: state.log.bytes(),
            follower_lag: lag.unwrap_or(0),
        })
    }

    pub fn facts(&self) -> Option<ReplicaFacts> {
        let State { log, role, partition, .. } = &*self.lock();
        (!role.is_closed()).then(|| ReplicaFacts {
            key: self.key,
            leads_in_epoch: matches!(role, Role::Leader(_)).then_some(partition.leader_epoch),
            stored: log.first_stored()..log.end(),
            high_watermark: log.high_watermark(),
            synced_end: log.synced_end(),
            epochs: log.derived().epochs.clone(),
            damaged: log.damage().is_some(),
        })
    }

    /// Stored batches, read without acting on any fault.
    pub fn peek(&self, offsets: Range<Offset>) -> Option<Bytes> {
        self.lock().log.read(offsets, usize::MAX).run(true).ok()
    }
}
