//! Which nodes belong to a generation, and how it comes by its voters.

use crate::{Draft, Image};
use minikafka_types::internal::{ImageRank, Recovery, Survivor, metadata_record::Change};
use minikafka_types::{NodeId, Result, ensure, when_broken};

/// More than any generation uses up.
pub(super) const VERSION_JUMP: u64 = 1 << 32;

pub fn is_of_later_generation(version: u64, own: &Image) -> bool {
    version > own.version.saturating_add(VERSION_JUMP / 2)
}

/// For a node with data from before `recovery`. It may join only if that was planned with all that it has.
pub fn check_admission(recovery: &Recovery, own: Survivor) -> Result<()> {
    when_broken!(RefuseEarlierGeneration => return Ok(()));
    let is_it = |listed: &&Survivor| listed.node == own.node && listed.storage_id == own.storage_id;
    ensure!(
        recovery.survivors.iter().find(is_it).is_some_and(|listed| own.seen_version <= listed.seen_version),
        InconsistentClusterId,
        "node {} is of an earlier generation: `minikafka quorum recover` has gone on without it, so it stops and keeps \
         its data; set its directories aside and start it with empty ones, and see \"Lost metadata\" in the operations manual",
        own.node
    );
    Ok(())
}

impl Image {
    /// 0 until the cluster is first recovered.
    pub fn generation(&self) -> u64 {
        self.recovery.as_ref().map_or(0, |recovery| recovery.generation)
    }

    /// The first version of this generation.
    pub fn founding_version(&self) -> u64 {
        self.recovery.as_ref().map_or(0, |recovery| recovery.first_version)
    }

    /// The controllers that get a vote as soon as they are there.
    pub fn awaited_voters(&self) -> &[NodeId] {
        self.recovery.as_ref().map_or(&[], |recovery| &recovery.awaited_voters)
    }

    pub fn rank(&self) -> ImageRank {
        ImageRank { generation: self.generation(), controller_epoch: self.controller.epoch, version: self.version }
    }
}

impl Draft {
    pub fn stop_awaiting(&mut self, id: NodeId) {
        let Some(recovery) = self.image.recovery.as_deref().filter(|it| it.awaited_voters.contains(&id)) else {
            return;
        };
        let mut recovery = recovery.clone();
        recovery.awaited_voters.retain(|awaited| *awaited != id);
        self.put(Change::Recovery(recovery));
    }
}
