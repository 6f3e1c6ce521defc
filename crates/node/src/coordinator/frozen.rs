//! The committed state of a partition that can commit nothing more for now.

use super::machine::{Machine, now};
use crate::broker::{CommitPoint, Replica};
use crate::config::NodeConfig;
use minikafka_types::{LeaderEpoch, Offset, Result};
use std::collections::BTreeSet;

pub struct Frozen<M> {
    epoch: LeaderEpoch,
    point: CommitPoint,
    pub machine: M,
    /// The owners of later records that may have been acknowledged.
    pub in_doubt: BTreeSet<String>,
}

impl<M: Machine> Frozen<M> {
    pub async fn load(replica: &Replica, epoch: LeaderEpoch, point: CommitPoint, config: &NodeConfig) -> Result<Self> {
        let mut machine = M::new(config, epoch);
        replica.replay(epoch, Offset::ZERO..point.high_watermark, |record| machine.replay(record, now())).await?;
        let mut in_doubt = BTreeSet::new();
        let doubt = |record| {
            in_doubt.insert(M::owner_of(&record)?);
            Ok(())
        };
        replica.replay(epoch, point.high_watermark..point.in_doubt_to, doubt).await?;
        Ok(Self { epoch, point, machine, in_doubt })
    }

    pub fn is_at(&self, epoch: LeaderEpoch, point: CommitPoint) -> bool {
        self.epoch == epoch && self.point == point
    }
}
