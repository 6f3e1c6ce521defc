//! The leader's end of a replication stream: everything that one follower lacks, for all its partitions.

use super::replica::{Planned, Replica, Role};
use super::{Broker, todo::Todo};
use crate::peers::Reception;
use minikafka_log::Read;
use minikafka_replica::Verdict;
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, replica_chunk::Content, *};
use minikafka_types::{Millis, NodeId, Offset, Result, batch, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Messages that may be unanswered.
const WINDOW: u32 = 3;
const MESSAGE_BYTES: usize = 1 << 20;
/// Small, so that a move does not hold up live traffic on the same stream.
const MOVE_CHUNK_BYTES: usize = 128 << 10;
/// A new high watermark waits this long for records to travel with.
const MARK_DELAY_MS: Millis = 5;

pub struct Feed {
    follower: NodeId,
    broker_epoch: u64,
    /// Partitions with something to send now, and those whose marks alone have moved.
    pub data: Todo,
    pub marks: Todo,
}

/// How far one partition has been sent down a feed.
pub struct Cursor {
    pub feed: Arc<Feed>,
    round: u64,
    next: Next,
    sent_marks: (Offset, Offset),
}

enum Next {
    From(Offset),
    Diverging(EpochStart),
    Reset,
    /// The follower has been told what to do, and will ask again.
    Nothing,
}

/// A chunk, and the read that is to fill it.
type Plan = (ReplicaChunk, Option<(Read, Planned)>, bool);

impl Replica {
    /// Returns false if the position may yet apply, under later metadata.
    fn on_position(self: &Arc<Self>, feed: &Arc<Feed>, position: ReplicaPosition) -> bool {
        let mut guard = self.lock();
        let state = &mut *guard;
        let current = position.leader_epoch == state.partition.leader_epoch || !holds(Guard::CheckLeaderEpoch);
        let leading = match &mut state.role {
            Role::Leader(leading) if current && state.partition.replicas.contains(&feed.follower) => leading,
            _ => return position.leader_epoch < state.partition.leader_epoch,
        };
        let (log, own) = (&state.log, |cursor: &Cursor| Arc::ptr_eq(&cursor.feed, feed));
        if position.restart {
            let next = match log.epochs().judge(log.first_stored()..log.end(), position.last_epoch, position.end_offset)
            {
                Verdict::Matches => Next::From(position.end_offset),
                Verdict::Diverges(common) => Next::Diverging(common),
                Verdict::OutOfRange => Next::Reset,
            };
            leading.cursors.retain(|cursor| !own(cursor));
            leading.cursors.push(Cursor { feed: feed.clone(), round: position.round, next, sent_marks: (-1, -1) });
            feed.data.add(self.key);
        }
        let matched = |cursor: &Cursor| matches!(cursor.next, Next::From(sent) if position.safe_offset <= sent);
        if leading.cursors.iter().any(|cursor| own(cursor) && cursor.round == position.round && matched(cursor)) {
            leading.rules.on_progress(feed.follower, feed.broker_epoch, position, log.end(), now_ms());
            if !leading.rules.is_in_sync(feed.follower) && position.safe_offset >= log.high_watermark() {
                self.shared.to_review.add(self.key);
            }
            if log.start() > 0 {
                self.changed.notify_waiters();
            }
            self.advance(state);
        }
        true
    }

    /// What to send next, and whether it belongs to a move. Such a chunk has no records while moves are `paused`.
    fn plan_chunk(&self, feed: &Arc<Feed>, max_bytes: usize, paused: bool) -> Option<Plan> {
        let mut guard = self.lock();
        let (planned, state) = (guard.planned(), &mut *guard);
        let (Role::Leader(leading), log) = (&mut state.role, &state.log) else { return None };
        let for_move = leading.rules.is_newcomer(feed.follower);
        let cursor = leading.cursors.iter_mut().find(|cursor| Arc::ptr_eq(&cursor.feed, feed))?;
        let marks = (log.high_watermark(), log.start());
        let (high_watermark, start_offset, leader_epoch) = (marks.0, marks.1, state.partition.leader_epoch);
        let mut chunk = ReplicaChunk {
            key: Some(self.key),
            leader_epoch,
            high_watermark,
            start_offset,
            round: cursor.round,
            content: None,
        };
        let mut read = None;
        match cursor.next {
            Next::From(next) if next >= log.first_stored() => {
                let max_bytes = if for_move { MOVE_CHUNK_BYTES } else { max_bytes };
                if next == log.end() && cursor.sent_marks == marks {
                    return None;
                }
                // Near the end a newcomer keeps up like any follower, or it would never join under load.
                let for_move = for_move && next < high_watermark && !log.is_recent(next);
                if for_move && paused {
                    return Some((chunk, None, true));
                }
                read = (next < log.end()).then(|| (log.read(next..log.end(), max_bytes), planned));
                cursor.sent_marks = marks;
                return Some((chunk, read, for_move));
            }
            Next::From(_) | Next::Reset => {
                let offset = log.first_stored();
                let summary = holds(Guard::ResetKeepsProducers).then(|| log.summary_before(offset));
                chunk.content = Some(Content::Reset(Reset { offset, summary }));
            }
            Next::Diverging(common) => chunk.content = Some(Content::Diverging(common)),
            Next::Nothing => return None,
        }
        cursor.next = Next::Nothing;
        Some((chunk, read.take(), false))
    }

    /// Notes that everything before `end` is on its way, and says whether there is more.
    fn mark_sent(&self, feed: &Arc<Feed>, end: Offset) -> Option<bool> {
        let state = &mut *self.lock();
        let Role::Leader(leading) = &mut state.role else { return None };
        leading.cursors.iter_mut().find(|cursor| Arc::ptr_eq(&cursor.feed, feed))?.next = Next::From(end);
        Some(end < state.log.end())
    }
}

/// One stream's own state.
struct Stream<'a> {
    broker: &'a Broker,
    feed: Arc<Feed>,
    unanswered: u32,
    /// Positions that rest on metadata which this broker does not have yet.
    parked: BTreeMap<PartitionKey, ReplicaPosition>,
    /// The rest of the current turn through the partitions, so that none starves.
    turn: BTreeSet<PartitionKey>,
    /// To be looked at again after a short while.
    later: BTreeSet<PartitionKey>,
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        for replica in self.broker.all_replicas() {
            if let Role::Leader(leading) = &mut replica.lock().role {
                leading.cursors.retain(|cursor| !Arc::ptr_eq(&cursor.feed, &self.feed));
            }
        }
    }
}

impl Stream<'_> {
    fn take_in(&mut self, fetch: ReplicaFetch) -> Result<()> {
        let (image, follower) = (self.broker.context().image(), self.feed.follower);
        let current = image.brokers.get(&follower).is_none_or(|known| known.epoch <= self.feed.broker_epoch);
        ensure!(current, StaleBrokerEpoch, "broker {follower} has registered again since");
        self.unanswered = self.unanswered.saturating_sub(fetch.answers);
        fetch.positions.into_iter().for_each(|position| self.place(position, fetch.metadata_version > image.version));
        ensure!(
            self.parked.len() <= self.broker.context().config.policy.max_partitions,
            InvalidRequest,
            "too many unknown partitions"
        );
        Ok(())
    }

    fn place(&mut self, mut position: ReplicaPosition, ahead: bool) {
        let key = position.key.unwrap_or_default();
        position.restart |= self.parked.remove(&key).is_some_and(|earlier| earlier.restart);
        let placed = self.broker.replica(key).is_some_and(|replica| replica.on_position(&self.feed, position));
        if !placed && (ahead || self.broker.context().image().partition(key).is_some()) {
            self.parked.insert(key, position);
        }
    }

    async fn next_message(&mut self) -> Vec<ReplicaChunk> {
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        if self.turn.is_empty() {
            self.turn = self.feed.data.take();
        }
        while bytes < MESSAGE_BYTES
            && let Some(key) = self.turn.pop_first()
        {
            let paused = *self.broker.moves_paused_until.lock() > now_ms() as f64;
            let Some(replica) = self.broker.replica(key) else { continue };
            let Some((mut chunk, read, for_move)) = replica.plan_chunk(&self.feed, MESSAGE_BYTES, paused) else {
                continue;
            };
            if for_move && paused {
                self.later.insert(key);
                continue;
            }
            if let Some((read, planned)) = read {
                let Ok(batches) = replica.finish_read(read, planned).await else {
                    self.later.insert(key);
                    continue;
                };
                let end = batch::headers(&batches).last().map_or(0, |last| last.end_offset());
                match replica.mark_sent(&self.feed, end) {
                    None => continue,
                    Some(true) => self.feed.data.add(key),
                    Some(false) => {}
                }
                if for_move {
                    let (mut until, rate) =
                        (self.broker.moves_paused_until.lock(), self.broker.context().config.move_bytes_per_second);
                    *until = until.max(now_ms().saturating_sub(2 * MARK_DELAY_MS) as f64)
                        + batches.len() as f64 * 1000.0 / rate as f64;
                }
                bytes += batches.len();
                chunk.content = Some(Content::Batches(batches));
            }
            chunks.push(chunk);
        }
        chunks
    }
}

impl Broker {
    pub async fn feed(&self, first: ReplicaFetch, peer: &mut Reception) -> Result<()> {
        let (data, marks) = Default::default();
        let feed = Arc::new(Feed { follower: first.broker, broker_epoch: first.broker_epoch, data, marks });
        let (parked, turn, later) = Default::default();
        let mut stream = Stream { broker: self, feed: feed.clone(), unanswered: 0, parked, turn, later };
        let mut applied = self.context().applied.subscribe();
        let (mut delay, mut delaying) = (Box::pin(sleep_ms(0)), false);
        stream.take_in(first)?;
        loop {
            if stream.unanswered < WINDOW {
                let chunks = stream.next_message().await;
                stream.unanswered += u32::from(chunks.iter().any(|chunk| chunk.content.is_some()));
                if !chunks.is_empty()
                    && peer
                        .sender
                        .send(PeerResponse { body: Some(Answer::ReplicaData(ReplicaData { chunks })) })
                        .await
                        .is_err()
                {
                    return Ok(());
                }
            }
            let mut start_delay = !stream.later.is_empty();
            tokio::select! {
                biased;
                request = peer.receiver.recv() => match request {
                    Some(PeerRequest { body: Some(Body::ReplicaFetch(fetch)), .. }) => stream.take_in(fetch)?,
                    _ => return Ok(()),
                },
                _ = applied.changed(), if !stream.parked.is_empty() => {
                    std::mem::take(&mut stream.parked).into_values().for_each(|position| stream.place(position, true));
                }
                () = &mut delay, if delaying => {
                    (delaying, start_delay) = (false, false);
                    feed.marks.take().into_iter().chain(std::mem::take(&mut stream.later)).for_each(|key| feed.data.add(key));
                }
                () = std::future::ready(()), if start_delay && !delaying || !stream.turn.is_empty() && stream.unanswered < WINDOW => {}
                () = feed.data.woken(), if stream.unanswered < WINDOW => {}
                () = feed.marks.woken(), if !delaying => start_delay = true,
            }
            if start_delay && !std::mem::replace(&mut delaying, true) {
                delay.set(sleep_ms(MARK_DELAY_MS));
            }
        }
    }
}
