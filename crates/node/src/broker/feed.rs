//! The leader's end of a replication stream: everything that one follower lacks, for all its partitions.

use super::replica::{Planned, Replica, Role};
use super::{Broker, todo::Todo};
use crate::peers::Reception;
use bytes::Bytes;
use minikafka_log::Read;
use minikafka_replica::Verdict;
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::format::FormatLevel;
use minikafka_types::guards::{Guard, holds};
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, replica_chunk::Content, *};
use minikafka_types::{Millis, NodeId, Offset, Result, batch, ensure};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// Messages that may be unanswered.
const WINDOW: u32 = 3;
const MESSAGE_BYTES: usize = 1 << 20;
/// Small, so that a move does not hold up live traffic on the same stream.
const MOVE_CHUNK_BYTES: usize = 128 << 10;
/// A new high watermark waits this long for records to travel with.
const MARK_DELAY_MS: Millis = 5;

/// A quiet stream is probed this many times in each `replica.lag.time.max.ms`.
const PROBES_PER_LAG: u64 = 5;

#[derive(Clone, Copy)]
pub struct Contact {
    pub answered_at: Millis,
    pub disk_full: bool,
}

/// Which records a stream carries now.
#[derive(Clone, Copy, PartialEq)]
enum Carrying {
    All,
    /// The rate limit is holding back those of moves.
    AllButMoves,
    /// The follower has no room. Marks still tell it what it may delete.
    None,
}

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

    /// What to send next, and whether it belongs to a move. Such a chunk has no records while moves are held back.
    fn plan_chunk(&self, feed: &Arc<Feed>, carrying: Carrying) -> Option<Plan> {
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
                let max_bytes = if for_move { MOVE_CHUNK_BYTES } else { MESSAGE_BYTES };
                let has_records = next < log.end() && carrying != Carrying::None;
                if !has_records && cursor.sent_marks == marks {
                    return None;
                }
                // Near the end a newcomer keeps up like any follower, or it would never join under load.
                let for_move = for_move && next < high_watermark && !log.is_recent(next);
                if for_move && carrying == Carrying::AllButMoves {
                    return Some((chunk, None, true));
                }
                read = has_records.then(|| (log.read(next..log.end(), max_bytes), planned));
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
    follower_is_full: bool,
    /// The rest of the current turn through the partitions that have news, so that none starves.
    turn: BTreeSet<PartitionKey>,
    /// Partitions with more than one chunk to send. They get every other message, so that the rest need not wait.
    backlog: VecDeque<PartitionKey>,
    in_backlog: BTreeSet<PartitionKey>,
    backlog_goes_first: bool,
    oversized: Option<Oversized>,
    /// To be looked at again after a short while.
    later: BTreeSet<PartitionKey>,
}

/// A batch that is being sent in parts.
struct Oversized {
    chunk: ReplicaChunk,
    unsent: Bytes,
    /// Partitions with another such batch.
    waiting: BTreeSet<PartitionKey>,
}

#[derive(Default)]
struct Message {
    chunks: Vec<ReplicaChunk>,
    bytes: usize,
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
        self.follower_is_full = fetch.disk_full;
        if fetch.answers > 0 && image.brokers.contains_key(&follower) {
            self.broker.contacts.lock().insert(follower, Contact { answered_at: now_ms(), disk_full: fetch.disk_full });
        }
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

    fn has_more(&self) -> bool {
        !self.turn.is_empty() || !self.backlog.is_empty()
    }

    async fn next_message(&mut self) -> Vec<ReplicaChunk> {
        let mut message = Message::default();
        if self.turn.is_empty() {
            self.turn = self.feed.data.take();
        }
        self.backlog_goes_first = !self.backlog_goes_first;
        if self.backlog_goes_first {
            self.fill_from_backlog(&mut message).await;
        }
        while message.bytes < MESSAGE_BYTES
            && let Some(key) = self.turn.pop_first()
        {
            if !self.in_backlog.contains(&key) {
                self.add_chunk(key, &mut message).await;
            }
        }
        if message.bytes == 0 {
            self.fill_from_backlog(&mut message).await;
        }
        message.chunks
    }

    async fn fill_from_backlog(&mut self, message: &mut Message) {
        for _ in 0..self.backlog.len() {
            let Some(key) = self.backlog.pop_front_if(|_| message.bytes < MESSAGE_BYTES) else { return };
            self.in_backlog.remove(&key);
            self.add_chunk(key, message).await;
        }
    }

    fn add_to_backlog(&mut self, key: PartitionKey) {
        if self.in_backlog.insert(key) {
            self.backlog.push_back(key);
        }
    }

    fn carrying(&self) -> Carrying {
        if self.follower_is_full {
            Carrying::None
        } else if *self.broker.moves_paused_until.lock() > now_ms() as f64 {
            Carrying::AllButMoves
        } else {
            Carrying::All
        }
    }

    async fn add_chunk(&mut self, key: PartitionKey, message: &mut Message) {
        match &self.oversized {
            Some(oversized) if oversized.chunk.key == Some(key) => return self.add_part(key, message),
            Some(oversized) if oversized.waiting.contains(&key) => return,
            _ => {}
        }
        let (carrying, Some(replica)) = (self.carrying(), self.broker.replica(key)) else { return };
        let Some((mut chunk, read, for_move)) = replica.plan_chunk(&self.feed, carrying) else { return };
        if for_move && carrying == Carrying::AllButMoves {
            self.later.insert(key);
            return;
        }
        let Some((read, planned)) = read else { return message.chunks.push(chunk) };
        let Ok(batches) = replica.finish_read(read, planned).await else {
            self.later.insert(key);
            return;
        };
        let in_parts = batches.len() > 2 * MESSAGE_BYTES
            && self.broker.context().image().format_level >= FormatLevel::SECOND
            && holds(Guard::SendInParts);
        if in_parts && let Some(other) = &mut self.oversized {
            other.waiting.insert(key);
            return;
        }
        let end = batch::headers(&batches).last().map_or(0, |last| last.end_offset());
        let Some(has_more) = replica.mark_sent(&self.feed, end) else { return };
        if for_move {
            let rate = self.broker.context().config.move_bytes_per_second;
            let mut until = self.broker.moves_paused_until.lock();
            *until = until.max(now_ms().saturating_sub(2 * MARK_DELAY_MS) as f64)
                + batches.len() as f64 * 1000.0 / rate as f64;
        }
        if in_parts {
            self.oversized = Some(Oversized { chunk, unsent: batches, waiting: BTreeSet::new() });
            return self.add_part(key, message);
        }
        if has_more {
            self.add_to_backlog(key);
        }
        message.bytes += batches.len();
        chunk.content = Some(Content::Batches(batches));
        message.chunks.push(chunk);
    }

    fn add_part(&mut self, key: PartitionKey, message: &mut Message) {
        let Some(Oversized { chunk, unsent, .. }) = &mut self.oversized else { return };
        let data = unsent.split_to(unsent.len().min(MESSAGE_BYTES));
        message.bytes += data.len();
        let part = BatchPart { data, last: unsent.is_empty() };
        message.chunks.push(ReplicaChunk { content: Some(Content::Part(part)), ..chunk.clone() });
        if let Some(sent) = self.oversized.take_if(|oversized| oversized.unsent.is_empty()) {
            for other in sent.waiting {
                self.add_to_backlog(other);
            }
        }
        self.add_to_backlog(key);
    }
}

impl Broker {
    pub async fn feed(&self, first: ReplicaFetch, peer: &mut Reception) -> Result<()> {
        let (data, marks) = Default::default();
        let feed = Arc::new(Feed { follower: first.broker, broker_epoch: first.broker_epoch, data, marks });
        let mut stream = Stream {
            broker: self,
            feed: feed.clone(),
            unanswered: 0,
            parked: BTreeMap::new(),
            follower_is_full: false,
            turn: BTreeSet::new(),
            backlog: VecDeque::new(),
            in_backlog: BTreeSet::new(),
            backlog_goes_first: false,
            oversized: None,
            later: BTreeSet::new(),
        };
        let mut applied = self.context().applied.subscribe();
        let (mut delay, mut delaying) = (Box::pin(sleep_ms(0)), false);
        let probe_ms = self.context().config.policy.replica_lag_ms / PROBES_PER_LAG;
        let (mut probe_timer, mut probe_is_due) = (Box::pin(sleep_ms(0)), false);
        stream.take_in(first)?;
        loop {
            if stream.unanswered < WINDOW {
                let mut chunks = stream.next_message().await;
                if std::mem::take(&mut probe_is_due) && stream.unanswered == 0 {
                    // It is about no partition, but has content, so it is answered.
                    chunks.push(ReplicaChunk { content: Some(Content::Batches(Bytes::new())), ..Default::default() });
                }
                stream.unanswered += u32::from(chunks.iter().any(|chunk| chunk.content.is_some()));
                if !chunks.is_empty() {
                    let data = PeerResponse { body: Some(Answer::ReplicaData(ReplicaData { chunks })) };
                    if peer.sender.send(data).await.is_err() {
                        return Ok(());
                    }
                }
            }
            let has_room = stream.unanswered < WINDOW;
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
                () = std::future::ready(()), if (start_delay && !delaying) || (stream.has_more() && has_room) => {}
                () = feed.data.woken(), if has_room => {}
                () = feed.marks.woken(), if !delaying => start_delay = true,
                () = &mut probe_timer => {
                    probe_is_due = true;
                    probe_timer.set(sleep_ms(probe_ms));
                }
            }
            if start_delay && !std::mem::replace(&mut delaying, true) {
                delay.set(sleep_ms(MARK_DELAY_MS));
            }
        }
    }
}
