//! Where each leader epoch begins in a log, and from that, where two logs part.

use minikafka_types::internal::EpochStart;
use minikafka_types::when_broken;
use minikafka_types::{LeaderEpoch, Offset};
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Epochs(pub Vec<EpochStart>);

/// A leader's answer to the end of a follower's log.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Matches,
    /// The follower must truncate, and ask again.
    Diverges(EpochStart),
    /// The follower must begin again at the leader's start.
    OutOfRange,
}

impl Epochs {
    pub fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if epoch > self.last() {
            self.0.push(EpochStart { epoch, offset });
        }
    }

    pub fn last(&self) -> LeaderEpoch {
        self.0.last().map_or(LeaderEpoch::NONE, |start| start.epoch)
    }

    /// The epoch of the batch that holds `offset`.
    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        self.0[..self.0.partition_point(|start| start.offset <= offset)]
            .last()
            .map_or(LeaderEpoch::NONE, |start| start.epoch)
    }

    /// The latest epoch up to `epoch`, with the offset at which it ends.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> EpochStart {
        let (earlier, later) = self.0.split_at(self.0.partition_point(|start| start.epoch <= epoch));
        EpochStart {
            epoch: earlier.last().map_or(LeaderEpoch::NONE, |start| start.epoch),
            offset: later.first().map_or(log_end, |next| next.offset),
        }
    }

    pub fn truncate(&mut self, offset: Offset) {
        self.0.retain(|start| start.offset < offset);
    }

    /// Keeps the epoch just before `offset`, against which a follower that ends there is checked.
    pub fn forget_before(&mut self, offset: Offset) {
        self.0.drain(..self.0.partition_point(|start| start.offset < offset).saturating_sub(1));
    }

    /// On the leader, whose log holds `offsets`.
    pub fn judge(&self, offsets: Range<Offset>, last_epoch: LeaderEpoch, follower_end: Offset) -> Verdict {
        if follower_end < offsets.start {
            return Verdict::OutOfRange;
        }
        let is_blank = last_epoch <= LeaderEpoch::NONE;
        if is_blank {
            return if follower_end == offsets.start { Verdict::Matches } else { Verdict::OutOfRange };
        }
        let mut common = self.end_of(last_epoch, offsets.end);
        when_broken!(TruncateByEpoch => common = EpochStart { epoch: last_epoch, offset: offsets.end });
        let mut same_epoch = common.epoch == last_epoch;
        when_broken!(StepBackToCommonEpoch => same_epoch = true);
        if same_epoch && follower_end <= common.offset { Verdict::Matches } else { Verdict::Diverges(common) }
    }

    /// On the follower: where to truncate after [`Verdict::Diverges`].
    pub fn truncation_point(&self, leaders: EpochStart, log_end: Offset) -> Offset {
        let mut own = self.end_of(leaders.epoch, log_end).offset;
        when_broken!(StepBackToCommonEpoch => own = log_end);
        own.min(leaders.offset)
    }
}
