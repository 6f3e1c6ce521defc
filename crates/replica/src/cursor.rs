//! How far a leader has sent one partition down one stream, and what goes next.

use crate::{LogView, MESSAGE_BYTES, Marks, Verdict};
use minikafka_types::internal::{replica_chunk::Content, *};
use minikafka_types::when_broken;
use minikafka_types::{BrokerEpoch, NodeId, Offset};
use std::ops::Range;

/// Small, so that a move does not hold up live traffic on the same stream.
const MOVE_CHUNK_BYTES: usize = 128 << 10;

/// A follower's connection to a leader, for all the partitions that they share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stream {
    /// Tells it from an earlier one of the same follower, which may not have ended yet.
    pub number: u64,
    pub follower: NodeId,
    pub broker_epoch: BrokerEpoch,
}

/// Which records a stream carries now.
#[derive(Clone, Copy, PartialEq)]
pub enum Carrying {
    All,
    /// The rate limit is holding back those of moves.
    AllButMoves,
    /// The follower has no room. Marks still tell it what it may delete.
    None,
}

/// Why records are being copied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    Replication,
    /// To a replica that a move adds. This counts against the rate limit.
    Move,
}

/// What a partition has for a stream.
#[derive(Debug, PartialEq)]
pub enum Sending {
    Nothing,
    /// Ask again once the rate limit allows.
    Later,
    Ready(ReplicaChunk),
    /// Fill the chunk from the log, then call [`Leader::on_sent`](crate::Leader::on_sent).
    Batches {
        chunk: ReplicaChunk,
        offsets: Range<Offset>,
        max_bytes: usize,
        traffic: Traffic,
    },
}

pub(crate) struct Cursor {
    pub stream: Stream,
    round: u64,
    next: Next,
    sent_marks: Option<Marks>,
}

enum Next {
    From(Offset),
    Diverging(EpochStart),
    Reset,
    /// The follower has been told what to do, and will ask again.
    Nothing,
}

impl Cursor {
    /// Checks the follower's log against the leader's, at the beginning of a round.
    pub fn after_check(stream: Stream, position: &ReplicaPosition, log: &LogView) -> Self {
        let next = match log.derived.epochs.judge(log.first_stored..log.end, position.last_epoch, position.end_offset) {
            Verdict::Matches => Next::From(position.end_offset),
            Verdict::Diverges(common) => Next::Diverging(common),
            Verdict::OutOfRange => Next::Reset,
        };
        Self { stream, round: position.round, next, sent_marks: None }
    }

    /// Whether all that `position` claims is known to be the leader's own records.
    pub fn confirms(&self, position: &ReplicaPosition) -> bool {
        self.round == position.round && matches!(self.next, Next::From(sent) if position.safe_offset <= sent)
    }

    pub fn on_sent(&mut self, end: Offset) {
        self.next = Next::From(end);
    }

    pub fn next_send(&mut self, partition: &Partition, log: &LogView, traffic: Traffic, carrying: Carrying) -> Sending {
        let chunk = ReplicaChunk {
            key: Some(partition.key()),
            leader_epoch: partition.leader_epoch,
            high_watermark: log.marks.high_watermark,
            start_offset: log.marks.start,
            all_compacted_to: log.marks.all_compacted_to,
            round: self.round,
            content: None,
        };
        let order = match self.next {
            Next::Nothing => return Sending::Nothing,
            Next::From(next) if next >= log.first_stored => return self.copy(chunk, next, log, traffic, carrying),
            Next::From(_) | Next::Reset => {
                let offset = log.first_stored;
                let mut summary = log.derived.snapshot_before(offset);
                when_broken!(ResetKeepsProducers => summary.producers.clear());
                Content::Reset(Reset { offset, summary: Some(summary) })
            }
            Next::Diverging(common) => Content::Diverging(common),
        };
        self.next = Next::Nothing;
        Sending::Ready(ReplicaChunk { content: Some(order), ..chunk })
    }

    fn copy(
        &mut self,
        chunk: ReplicaChunk,
        next: Offset,
        log: &LogView,
        traffic: Traffic,
        carrying: Carrying,
    ) -> Sending {
        let has_records = next < log.end && carrying != Carrying::None;
        if !has_records && self.sent_marks == Some(log.marks) {
            return Sending::Nothing;
        }
        let max_bytes = if traffic == Traffic::Move { MOVE_CHUNK_BYTES } else { MESSAGE_BYTES };
        // Near the end a newcomer keeps up like any follower, or it would never join under load.
        let is_near_end = next >= log.marks.high_watermark || log.first_cached.is_some_and(|first| first <= next);
        let traffic = if is_near_end { Traffic::Replication } else { traffic };
        if traffic == Traffic::Move && carrying == Carrying::AllButMoves {
            return Sending::Later;
        }
        self.sent_marks = Some(log.marks);
        if has_records {
            Sending::Batches { chunk, offsets: next..log.end, max_bytes, traffic }
        } else {
            Sending::Ready(chunk)
        }
    }
}
