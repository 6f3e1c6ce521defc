//! A log's state, and the changes that need no wait: appends, the high watermark and the start.

use crate::checkpoint::Gate;
use crate::segment::{self, Segment};
use crate::{Fault, Result, Store};
use bytes::Bytes;
use minikafka_replica::{Epochs, Producers};
use minikafka_types::batch::{self, Header};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::{Offset, internal::LogSummary};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// Over all logs of a node.
const MAX_CACHED_BYTES: usize = 8 << 20;
/// Longer than Kafka's day, since a producer that was forgotten has to begin a new epoch, which not all clients do.
const PRODUCER_EXPIRY_MS: i64 = 7 * 24 * 3600 * 1000;
pub(crate) const DAMAGE_NOTE: &str = "damaged";

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub segment_bytes: u64,
    pub segment_ms: u64,
    pub flush_messages: u64,
}

pub struct Log {
    pub(crate) store: Arc<Store>,
    pub(crate) dir: PathBuf,
    pub limits: Limits,
    /// Never empty. The last one takes the appends.
    pub(crate) segments: Vec<Segment>,
    /// Before the start, and deleted once a checkpoint says so.
    pub(crate) expired: Vec<Arc<Segment>>,
    pub(crate) start: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) compacted_to: Offset,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
    /// How many of them the store has been told of.
    pub(crate) counted_producers: usize,
    /// The epoch whose batches can be appended without telling the witness.
    pub(crate) witnessed: Option<minikafka_types::LeaderEpoch>,
    /// The latest appends, which followers and live consumers share.
    pub(crate) tail: VecDeque<(Range<Offset>, Bytes)>,
    pub(crate) damage: Option<String>,
    /// Rises whenever bytes that were handed to a job may have been replaced.
    pub(crate) generation: u64,
    pub(crate) synced_end: Offset,
    /// The directory is synced with the segments up to this base offset in it.
    pub(crate) synced_base: Option<Offset>,
    /// The start, high watermark and end in the latest checkpoint.
    pub(crate) saved: [Offset; 3],
    pub(crate) unsaved_bytes: u64,
    pub(crate) gate: Arc<Mutex<Gate>>,
    pub(crate) flushes: u64,
}

impl Log {
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The first offset in its files, which may lie before the start. A new follower copies from here.
    pub fn first_stored(&self) -> Offset {
        self.segments[0].info.base_offset
    }

    /// Whether `offset` is among the latest appends, which are still in memory.
    pub fn is_recent(&self, offset: Offset) -> bool {
        self.tail.front().is_some_and(|(held, _)| held.start <= offset)
    }

    /// The start that a crash would not undo.
    pub fn saved_start(&self) -> Offset {
        self.saved[0]
    }

    pub fn end(&self) -> Offset {
        self.active().info.end_offset
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// The end of what is as durable as `flush.messages` asks.
    pub fn safe_end(&self) -> Offset {
        let overdue = (self.end() - self.synced_end) as u64 >= self.limits.flush_messages;
        if overdue && holds(Guard::SyncBeforeAck) { self.synced_end } else { self.end() }
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.info.bytes).sum()
    }

    pub fn unsaved_bytes(&self) -> u64 {
        self.unsaved_bytes
    }

    pub fn is_saved(&self) -> bool {
        self.saved == [self.start, self.high_watermark, self.end()] && self.expired.is_empty()
    }

    pub fn epochs(&self) -> &Epochs {
        &self.epochs
    }

    pub fn producers(&self) -> &Producers {
        &self.producers
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }

    /// Remembers, across restarts too, that records are missing from this copy.
    pub fn mark_damaged(&mut self, cause: String) {
        // Without the note the damage is only found again later.
        let _ =
            self.store.disk.open(&self.dir.join(DAMAGE_NOTE), true).and_then(|note| note.write_at(0, cause.as_bytes()));
        self.damage = Some(cause);
    }

    /// For after a trim. Damage that is still in the log is found again by the next read of it.
    pub fn forget_damage(&mut self) {
        if self.damage.take().is_some() {
            let _ = self.store.disk.remove(&self.dir.join(DAMAGE_NOTE));
        }
    }

    pub(crate) fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    pub(crate) fn active_mut(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    pub(crate) fn segment_at(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.info.base_offset <= offset).saturating_sub(1)
    }

    pub(crate) fn observe(&mut self, header: &Header, wall_ms: i64) {
        self.epochs.observe(header.leader_epoch, header.base_offset);
        self.producers.observe(header, wall_ms);
        if self.producers.by_id.len() != self.counted_producers {
            self.budget_producers();
        }
        self.unsaved_bytes += header.bytes as u64;
        let segment = self.active_mut();
        if segment.info.bytes == 0 {
            segment.info.created_at = wall_ms;
        }
        segment.observe(header);
    }

    /// While the node has too many producers, each log keeps no more than an even share.
    fn budget_producers(&mut self) {
        let (store, budget) = (&self.store, self.store.budgets.producer_states);
        let share = (budget / store.logs.load(Relaxed).max(1)).max(2);
        if self.producers.by_id.len() > share && store.producer_states.load(Relaxed) >= budget {
            // A tenth at a time, so that not every append has to sort them.
            self.producers.keep_latest(self.producers.by_id.len() * 9 / 10);
        }
        store.producer_states.fetch_add(self.producers.by_id.len(), Relaxed);
        store.producer_states.fetch_sub(self.counted_producers, Relaxed);
        self.counted_producers = self.producers.by_id.len();
    }

    /// Appends checked batches that begin at the end of the log. After an error, a prefix of them is in it.
    pub fn append(&mut self, batches: Bytes, cache: bool, wall_ms: i64) -> Result<()> {
        self.witness(&batches)?;
        let (first, mut rest) = (self.end(), &batches[..]);
        while !rest.is_empty() {
            let used = self.active().info.bytes;
            let mut length = 0;
            for header in batch::headers(rest) {
                if used + length > 0 && used + length + header.bytes as u64 > self.limits.segment_bytes {
                    break;
                }
                length += header.bytes as u64;
            }
            if used > 0 && (length == 0 || self.is_aged(wall_ms)) {
                self.roll(wall_ms)?;
                continue;
            }
            assert!(length > 0, "only whole batches are appended");
            let (run, file) = (&rest[..length as usize], self.active().data.open(true)?);
            if let Err(cause) = file.write_at(used, run) {
                file.resize(used).map_err(Fault::Io)?;
                return Err(cause.into());
            }
            for header in batch::headers(run) {
                assert_eq!(header.base_offset, self.end(), "a log has no gaps");
                self.observe(&header, wall_ms);
            }
            rest = &rest[run.len()..];
        }
        if cache && self.store.cached_bytes.load(Relaxed) < MAX_CACHED_BYTES {
            self.store.cached_bytes.fetch_add(batches.len(), Relaxed);
            self.tail.push_back((first..self.end(), batches));
        }
        Ok(())
    }

    fn is_aged(&self, wall_ms: i64) -> bool {
        let info = &self.active().info;
        info.bytes > 0 && wall_ms.saturating_sub(info.created_at) >= self.limits.segment_ms as i64
    }

    pub(crate) fn roll(&mut self, wall_ms: i64) -> Result<()> {
        let next = Segment::new(&self.store, &self.dir, segment::empty(self.end(), wall_ms), "");
        next.data.open(true)?.resize(0)?;
        self.segments.push(next);
        Ok(())
    }

    pub(crate) fn uncache(&mut self, before: Offset) {
        while let Some((_, batches)) = self.tail.pop_front_if(|(offsets, _)| offsets.end <= before) {
            self.store.cached_bytes.fetch_sub(batches.len(), Relaxed);
        }
    }

    /// Raises the high watermark, and says whether it moved.
    pub fn commit(&mut self, offset: Offset) -> bool {
        let (old, new) = (self.high_watermark, offset.min(self.end()));
        if new > old {
            // What was committed just now is what waiting consumers are about to read.
            self.uncache(old);
            self.high_watermark = new;
        }
        new > old
    }

    /// Gives up the committed records before `offset`.
    pub fn advance_start(&mut self, offset: Offset) -> bool {
        let offset = offset.min(self.high_watermark);
        if offset <= self.start {
            return false;
        }
        self.start = offset;
        // Without room for a new segment, the old one goes at a later attempt.
        if offset == self.end() && self.active().info.bytes > 0 {
            let _ = self.roll(0);
        }
        let gone = self.segment_at(offset);
        self.expired.extend(self.segments.drain(..gone).map(Arc::new));
        self.epochs.forget_before(self.segments[0].info.base_offset);
        true
    }

    /// Where the log should start under the given retention.
    pub fn retained_from(&self, retention_ms: Option<u64>, retention_bytes: Option<u64>, wall_ms: i64) -> Offset {
        let mut left = self.bytes();
        let expired = self.segments.iter().map(|segment| segment.info).take_while(|info| {
            left -= info.bytes;
            let newest = if info.max_timestamp >= 0 { info.max_timestamp } else { info.created_at };
            let old = retention_ms.is_some_and(|limit| wall_ms.saturating_sub(newest) > limit as i64);
            info.end_offset <= self.high_watermark && (old || retention_bytes.is_some_and(|limit| left >= limit))
        });
        expired.last().map_or(self.start, |info| info.end_offset)
    }

    /// Lets go of what a quiet log would keep for ever: cached records, old producers and an old open segment.
    pub fn age(&mut self, wall_ms: i64) -> Result<()> {
        self.uncache(self.high_watermark);
        self.producers.forget(|history| wall_ms.saturating_sub(history.last_seen) > PRODUCER_EXPIRY_MS);
        self.budget_producers();
        if self.is_aged(wall_ms) { self.roll(wall_ms) } else { Ok(()) }
    }

    /// What the batches before `offset` imply.
    pub fn summary_before(&self, offset: Offset) -> LogSummary {
        let (mut epochs, mut producers) = (self.epochs.clone(), self.producers.clone());
        epochs.truncate(offset);
        producers.truncate(offset);
        LogSummary {
            epochs: epochs.0,
            producers: producers.by_id.into_values().collect(),
            forgotten_below: producers.forgotten_below,
        }
    }

    pub(crate) fn adopt(&mut self, summary: LogSummary) {
        self.witnessed = None;
        let by_id = summary.producers.into_iter().map(|history| (history.id, history)).collect();
        (self.epochs, self.producers) =
            (Epochs(summary.epochs), Producers { by_id, forgotten_below: summary.forgotten_below });
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.uncache(Offset::MAX);
        self.store.producer_states.fetch_sub(self.counted_producers, Relaxed);
        self.store.logs.fetch_sub(1, Relaxed);
    }
}
