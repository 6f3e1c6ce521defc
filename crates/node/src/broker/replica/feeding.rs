//! A leading replica's part in the streams to its followers.

use super::storage::PlannedRead;
use super::{Replica, Role, State};
use crate::broker::dirty_set::DirtySet;
use minikafka_replica::{Carrying, Sending, Stream, Traffic};
use minikafka_runtime::now_ms;
use minikafka_types::internal::{ReplicaChunk, ReplicaPosition};
use minikafka_types::{NodeId, Offset};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How replicas wake a stream.
pub(crate) struct Feed {
    pub stream: Stream,
    /// Partitions with something to send now.
    pub data: DirtySet,
    /// Partitions whose marks alone have moved.
    pub marks: DirtySet,
    /// The follower's disk took no records when it last asked for some.
    pub is_full: AtomicBool,
}

#[derive(PartialEq)]
pub(crate) enum Placement {
    Done,
    /// The position may yet apply, under later metadata.
    TooEarly,
}

pub(crate) enum Outgoing {
    Nothing,
    Later,
    Ready(ReplicaChunk),
    AfterRead { chunk: ReplicaChunk, read: Box<PlannedRead>, traffic: Traffic },
}

#[derive(PartialEq)]
pub(crate) enum Sent {
    All,
    NotAll,
    /// The replica has stopped leading since the read was planned.
    Void,
}

impl State {
    /// Those whose disk for this partition takes no records.
    pub fn full_followers(&self) -> Vec<NodeId> {
        let Role::Leader(leading) = &self.role else { return Vec::new() };
        // A replica that has changed disks has changed streams, so only a follower's latest counts.
        let latest = |id: NodeId| leading.feeds.iter().rfind(|feed| feed.stream.follower == id);
        self.partition
            .replicas
            .iter()
            .copied()
            .filter(|id| latest(*id).is_some_and(|feed| feed.is_full.load(Relaxed)))
            .collect()
    }
}

impl Replica {
    pub(crate) fn on_position(self: &Arc<Self>, feed: &Arc<Feed>, position: ReplicaPosition) -> Placement {
        let state = &mut *self.lock();
        let is_stale = position.leader_epoch < state.partition.leader_epoch;
        let unplaced = if is_stale { Placement::Done } else { Placement::TooEarly };
        let Role::Leader(leading) = &mut state.role else { return unplaced };
        let Some(effects) = leading.rules.on_position(feed.stream, position, &state.log.view(), now_ms()) else {
            return unplaced;
        };
        if effects.send {
            leading.feeds.retain(|known| known.stream != feed.stream);
            leading.feeds.push(feed.clone());
            feed.data.add(self.key);
        }
        if effects.review {
            self.shared.to_review.add(self.key);
        }
        if effects.advance {
            // A trim waits for the followers' starts.
            if state.log.start() > Offset::ZERO {
                self.changed.notify_waiters();
            }
            self.advance(state);
        }
        Placement::Done
    }

    pub(crate) fn next_send(&self, feed: &Feed, carrying: Carrying) -> Outgoing {
        let State { role: Role::Leader(leading), log, .. } = &mut *self.lock() else { return Outgoing::Nothing };
        match leading.rules.next_send(feed.stream, &log.view(), carrying) {
            Sending::Nothing => Outgoing::Nothing,
            Sending::Later => Outgoing::Later,
            Sending::Ready(chunk) => Outgoing::Ready(chunk),
            Sending::Batches { chunk, offsets, max_bytes, traffic } => {
                Outgoing::AfterRead { chunk, read: PlannedRead::of(log, offsets, max_bytes).into(), traffic }
            }
        }
    }

    /// Notes that everything before `end` is on its way.
    pub(crate) fn on_sent(&self, feed: &Feed, end: Offset) -> Sent {
        let State { role: Role::Leader(leading), log, .. } = &mut *self.lock() else { return Sent::Void };
        if !leading.is_fed_by(feed) {
            return Sent::Void;
        }
        leading.rules.on_sent(feed.stream, end);
        if end < log.end() { Sent::NotAll } else { Sent::All }
    }

    pub(crate) fn on_stream_end(&self, feed: &Feed) {
        if let Role::Leader(leading) = &mut self.lock().role {
            leading.rules.close_stream(feed.stream);
            leading.feeds.retain(|known| known.stream != feed.stream);
        }
    }
}
