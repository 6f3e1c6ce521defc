//! One partition's follower, for one leader epoch.
//!
//! It works in rounds. A round begins with a position that asks the leader to check the log. If the logs match, batches
//! follow for as long as the stream lasts. If not, the follower makes one repair and begins another round.

use crate::{LogCondition, LogView, Marks};
use bytes::Bytes;
use minikafka_types::internal::{replica_chunk::Content, *};
use minikafka_types::when_broken;
use minikafka_types::{LeaderEpoch, Offset};

pub struct Follower {
    key: PartitionKey,
    leader_epoch: LeaderEpoch,
    partition_epoch: i32,
    round: Round,
    phase: Phase,
}

/// Comes back in each chunk, so that those still on their way from an earlier round can be told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Round(u64);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Its next position begins a round.
    Unchecked,
    Copying,
    Repairing,
}

/// Whether the follower's disk takes records.
#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    Enough,
    Full,
}

/// What to do with a chunk.
#[derive(Debug, PartialEq)]
pub enum Step {
    Ignore,
    /// It makes no sense, so the stream must begin anew.
    Refuse,
    /// Append the batches, then take the marks.
    Store {
        batches: Option<Bytes>,
        marks: Marks,
    },
    /// Do this, then call [`Follower::on_repaired`].
    Repair(Repair),
    /// Send the next position.
    AskAgain,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Repair {
    /// The offset lies within the log.
    TruncateTo(Offset),
    /// The log is empty.
    RestartAt { offset: Offset, snapshot: LogSummary },
}

impl Follower {
    /// `last_round` is that of the replica's previous follower, whose chunks may share a stream with this one's.
    pub fn new(partition: &Partition, last_round: Round) -> Self {
        Self {
            key: partition.key(),
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.partition_epoch,
            round: last_round,
            phase: Phase::Unchecked,
        }
    }

    /// Takes in a confirmed state of the same leader epoch.
    pub fn update(&mut self, partition: &Partition) {
        self.partition_epoch = partition.partition_epoch;
    }

    pub fn round(&self) -> Round {
        self.round
    }

    /// The leader keeps nothing of an earlier stream.
    pub fn on_new_stream(&mut self) {
        if self.phase == Phase::Copying {
            self.phase = Phase::Unchecked;
        }
    }

    /// What to tell the leader. A copy that is damaged or under repair must not be counted as holding anything.
    pub fn position(&mut self, log: &LogView) -> Option<ReplicaPosition> {
        if log.condition != LogCondition::Sound || self.phase == Phase::Repairing {
            return None;
        }
        let begins_round = self.phase == Phase::Unchecked;
        if begins_round {
            self.round.0 += 1;
            self.phase = Phase::Copying;
        }
        Some(ReplicaPosition {
            key: self.key,
            leader_epoch: self.leader_epoch,
            partition_epoch: self.partition_epoch,
            end_offset: log.end,
            safe_offset: log.safe_end,
            last_epoch: log.derived.epochs.last(),
            start_offset: log.saved_start,
            compacted_to: log.compacted_to,
            restart: begins_round,
            round: self.round.0,
        })
    }

    fn expects(&self, chunk: &ReplicaChunk) -> bool {
        let mut is_current = chunk.round == self.round.0 && chunk.leader_epoch == self.leader_epoch;
        when_broken!(CheckLeaderEpoch => is_current = true);
        self.phase == Phase::Copying && is_current
    }

    pub fn on_chunk(&mut self, chunk: ReplicaChunk, log: &LogView, room: Room) -> Step {
        if !self.expects(&chunk) {
            return Step::Ignore;
        }
        let ReplicaChunk { start_offset: start, high_watermark, all_compacted_to, .. } = chunk;
        let marks = Marks { start, high_watermark, all_compacted_to };
        let repair = match chunk.content {
            None | Some(Content::Batches(_)) if let Some(offset) = orphaned_from(log, all_compacted_to) => {
                Some(Repair::TruncateTo(offset))
            }
            Some(Content::Batches(batches)) if room == Room::Enough => {
                return Step::Store { batches: Some(batches), marks };
            }
            // On a full disk the marks still count, since they say what may be deleted.
            None | Some(Content::Batches(_)) => return Step::Store { batches: None, marks },
            Some(Content::Part(_)) => return Step::Refuse,
            Some(Content::Reset(reset)) if !reset.offset.is_plausible() => return Step::Refuse,
            Some(Content::Reset(reset)) => Some(restart(log, reset.offset, reset.summary.unwrap_or_default())),
            Some(Content::Diverging(common)) => reconcile(log, common),
        };
        self.phase = if repair.is_some() { Phase::Repairing } else { Phase::Unchecked };
        repair.map_or(Step::AskAgain, Step::Repair)
    }

    /// Whether the repair that was called for in `round` is still wanted.
    pub fn awaits_repair(&self, round: Round) -> bool {
        self.phase == Phase::Repairing && self.round == round
    }

    /// Also for a repair that could not be made: the next round calls for it again.
    pub fn on_repaired(&mut self, round: Round) {
        if self.awaits_repair(round) {
            self.phase = Phase::Unchecked;
        }
    }
}

/// Where a transaction begins whose marker the leader may have dropped. Only a copy that was no replica meanwhile has one.
fn orphaned_from(log: &LogView, all_compacted_to: Offset) -> Option<Offset> {
    let firsts = log.derived.transactions.open().map(|span| span.first_offset);
    firsts.filter(|first| (log.first_stored..all_compacted_to).contains(first)).min()
}

fn reconcile(log: &LogView, leaders_epoch_end: EpochStart) -> Option<Repair> {
    let offset = log.derived.epochs.truncation_point(leaders_epoch_end, log.end);
    let mut leader_has_none_of_it = offset < log.first_stored;
    when_broken!(RestartPastLeader => leader_has_none_of_it = false);
    if leader_has_none_of_it {
        return Some(restart(log, Offset::ZERO, LogSummary::default()));
    }
    let offset = offset.max(log.first_stored);
    (offset < log.end).then_some(Repair::TruncateTo(offset))
}

/// It takes two rounds if the log has records, so that no crash leaves old batches beside a new start.
fn restart(log: &LogView, offset: Offset, snapshot: LogSummary) -> Repair {
    if log.first_stored < log.end {
        Repair::TruncateTo(log.first_stored)
    } else {
        Repair::RestartAt { offset, snapshot }
    }
}
