//! A log: its segments, what of them is durable, and what its batches imply.
//!
//! This file has the changes that need no wait: appends, the high watermark and the start.

mod flush;
mod jobs;
mod journaling;
mod moving;
mod recovery;
mod tiering;
mod truncate;

pub use flush::Need;
pub use jobs::{Basis, Cleaning};
pub use truncate::{TruncationPoint, TruncationSearch};

use crate::aborts::AbortIndex;
use crate::cache::TailCache;
use crate::durability::{Changing, Durability, Extent};
use crate::epoch_hints::EpochHints;
use crate::producer_share::ProducerShare;
use crate::segments::Segments;
use crate::write_queue::PieceKind;
use crate::{Fault, Result};
use bytes::Bytes;
use journaling::Journaling;
use minikafka_record::batch::{self, Header};
use minikafka_replica::{DerivedState, LogCondition, LogView, Marks};
use minikafka_types::when_broken;
use minikafka_types::{Offset, error};

/// Longer than Kafka's day, since a producer that was forgotten has to begin a new epoch, which not all clients do.
const PRODUCER_EXPIRY_MS: i64 = 7 * 24 * 3600 * 1000;
/// What has just been written stays this long, however old its timestamps. It is how often Kafka applies retention.
const RETENTION_GRACE_MS: u64 = 300_000;
const DAMAGE_NOTE: &str = "damaged";

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub segment_bytes: u64,
    pub segment_ms: u64,
    pub flush_messages: u64,
}

/// Whether appended batches also stay in memory, as a leader's should.
#[derive(Clone, Copy, PartialEq)]
pub enum Caching {
    Keep,
    Skip,
}

pub struct Log {
    pub limits: Limits,
    pub(crate) segments: Segments,
    durability: Durability,
    journaling: Journaling,
    derived: DerivedState,
    aborts: AbortIndex,
    producer_share: ProducerShare,
    epoch_hints: EpochHints,
    cache: TailCache,
    start: Offset,
    high_watermark: Offset,
    /// Before this, each key occurs once, and no record is aborted or needs a marker.
    compacted_to: Offset,
    /// The same of every replica, as far as it is known.
    all_compacted_to: Offset,
    damage: Option<String>,
}

impl Log {
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The first offset in its files, which may lie before the start. A new follower copies from here.
    pub fn first_stored(&self) -> Offset {
        self.segments.first_offset()
    }

    /// For the rules of replication.
    pub fn view(&self) -> LogView<'_> {
        let condition = match self.damage {
            Some(_) => LogCondition::Damaged,
            None if self.is_truncating() => LogCondition::Truncating,
            None => LogCondition::Sound,
        };
        LogView {
            first_stored: self.first_stored(),
            marks: Marks {
                start: self.start,
                high_watermark: self.high_watermark,
                all_compacted_to: self.markers_needed_from(),
            },
            compacted_to: self.compacted_to,
            saved_start: self.saved_start(),
            safe_end: self.safe_end(),
            end: self.end(),
            first_cached: self.cache.first_offset(),
            derived: &self.derived,
            condition,
        }
    }

    /// The start that a crash would not undo.
    pub fn saved_start(&self) -> Offset {
        self.durability.checkpointed.start
    }

    pub fn end(&self) -> Offset {
        self.segments.end()
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Before this, the outcome of every transaction is known and committed.
    pub fn last_stable_offset(&self) -> Offset {
        self.derived.transactions.stable_offset(self.high_watermark).max(self.start)
    }

    pub fn has_aborts(&self) -> bool {
        !self.aborts.is_empty()
    }

    pub fn compacted_to(&self) -> Offset {
        self.compacted_to
    }

    fn markers_needed_from(&self) -> Offset {
        self.all_compacted_to.min(self.compacted_to)
    }

    /// Lets compaction drop the markers before `offset`, and says whether that is news.
    pub fn note_all_compacted_to(&mut self, offset: Offset) -> bool {
        let is_news = offset > self.all_compacted_to;
        self.all_compacted_to = self.all_compacted_to.max(offset);
        is_news
    }

    fn extent(&self) -> Extent {
        Extent { start: self.start, high_watermark: self.high_watermark, end: self.end() }
    }

    pub fn bytes(&self) -> u64 {
        self.segments.bytes()
    }

    pub fn unsaved_bytes(&self) -> u64 {
        self.durability.bytes_since_checkpoint
    }

    pub fn is_saved(&self) -> bool {
        self.durability.checkpointed == self.extent() && self.segments.expired.is_empty() && !self.is_changing()
    }

    /// Whether a [`FileChange`](crate::FileChange) is under way.
    pub fn is_changing(&self) -> bool {
        self.durability.changing.is_some()
    }

    /// Whether that is a truncation or a restart, during which nothing can be appended.
    fn is_truncating(&self) -> bool {
        self.durability.changing == Some(Changing::TheEnd)
    }

    pub fn derived(&self) -> &DerivedState {
        &self.derived
    }

    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }

    /// Remembers, across restarts too, that records are missing from this copy.
    pub fn mark_damaged(&mut self, cause: String) {
        // Without the note the damage is only found again later.
        self.segments.queue_file(DAMAGE_NOTE, cause.clone().into(), PieceKind::Hint);
        self.damage = Some(cause);
    }

    /// For after a trim. Damage that is still in the log is found again by the next read of it.
    pub fn forget_damage(&mut self) {
        if self.damage.take().is_some() {
            self.segments.queue_file(DAMAGE_NOTE, Bytes::new(), PieceKind::Removal);
        }
    }

    /// Accounts for a batch that lies at the end of the active segment's file. `data` begins with it.
    fn observe(&mut self, header: &Header, data: &[u8], wall_ms: i64) {
        if let Some(aborted) = self.derived.observe(header, data, wall_ms) {
            self.aborts.recent.push_back(aborted);
        }
        // A lost record would tear its transaction, and after a lost abort marker the next commit would take its records.
        let mut must_sync = header.is_transactional();
        when_broken!(SyncTransactions => must_sync = false);
        if must_sync {
            self.durability.sync_required_to = header.end_offset();
        }
        if !self.producer_share.is_current(&self.derived.producers) {
            self.producer_share.enforce(&mut self.derived.producers);
        }
        self.durability.bytes_since_checkpoint += header.bytes as u64;
        let segment = self.segments.active_mut();
        if segment.info.bytes == 0 {
            segment.info.created_at = wall_ms;
        }
        segment.appended_at = wall_ms;
        segment.observe(header);
    }

    /// Appends checked batches that begin at the end of the log: all of them, or after an error none.
    pub fn append(&mut self, batches: Bytes, caching: Caching, wall_ms: i64) -> Result<()> {
        if self.is_truncating() {
            return Err(Fault::Truncating);
        }
        self.segments.store.check_backlog()?;
        self.segments.queue.check_flows()?;
        if self.limits.flush_messages == 1 {
            self.journaling.on_append(self.end(), &batches);
        } else {
            self.journaling.drop_fresh();
        }
        self.take(batches, caching, wall_ms);
        Ok(())
    }

    fn take(&mut self, batches: Bytes, caching: Caching, wall_ms: i64) {
        self.epoch_hints.announce(&batches, &self.derived.epochs, &self.segments);
        let first = self.end();
        let mut rest = batches.clone();
        while !rest.is_empty() {
            let fitting = self.fitting_bytes(&rest);
            if self.segments.active().info.bytes > 0 && (fitting == 0 || self.is_aged(wall_ms)) {
                self.segments.roll(wall_ms);
                continue;
            }
            assert!(fitting > 0, "only whole batches are appended");
            let run = rest.split_to(fitting);
            self.segments.active().queue_batches(run.clone());
            let mut position = 0;
            for header in batch::headers(&run) {
                assert_eq!(header.base_offset, self.end(), "a log has no gaps");
                self.observe(&header, &run[position..], wall_ms);
                position += header.bytes;
            }
        }
        if caching == Caching::Keep {
            self.cache.keep(first..self.segments.end(), batches);
        }
    }

    /// How much of `batches` the active segment takes. An empty one takes a batch of any size.
    fn fitting_bytes(&self, batches: &[u8]) -> usize {
        let used = self.segments.active().info.bytes;
        let mut size = used;
        for header in batch::headers(batches) {
            if size > 0 && size + header.bytes as u64 > self.limits.segment_bytes {
                break;
            }
            size += header.bytes as u64;
        }
        (size - used) as usize
    }

    fn is_aged(&self, wall_ms: i64) -> bool {
        let info = &self.segments.active().info;
        info.bytes > 0 && wall_ms.saturating_sub(info.created_at) >= self.limits.segment_ms as i64
    }

    /// Raises the high watermark, and says whether it moved.
    pub fn commit(&mut self, offset: Offset) -> bool {
        let offset = offset.min(self.end());
        if offset <= self.high_watermark {
            return false;
        }
        // What is committed just now stays, since waiting consumers are about to read it.
        self.cache.drop_before(self.high_watermark);
        self.high_watermark = offset;
        self.derived.transactions.settle(offset);
        true
    }

    /// Gives up the committed records before `offset`, and says whether the start moved.
    pub fn advance_start(&mut self, offset: Offset) -> bool {
        let offset = offset.min(self.high_watermark);
        if offset <= self.start {
            return false;
        }
        self.start = offset;
        // During a truncation, the old segment goes at a later attempt.
        if offset == self.end() && self.segments.active().info.bytes > 0 && !self.is_truncating() {
            self.segments.roll(0);
        }
        self.segments.expire_before(offset);
        self.derived.epochs.forget_before(self.segments.first_offset());
        self.aborts.forget_before(self.segments.first_offset());
        true
    }

    /// Where the log should start under the given retention.
    pub fn retained_from(&self, retention_ms: Option<u64>, retention_bytes: Option<u64>, wall_ms: i64) -> Offset {
        let mut start = self.start;
        let mut bytes_after = self.bytes();
        for segment in &self.segments.list {
            let info = segment.info;
            bytes_after -= info.bytes;
            let newest = if info.max_timestamp >= 0 { info.max_timestamp } else { info.created_at };
            let is_past = |time: i64, span_ms: u64| wall_ms.saturating_sub(time) > span_ms as i64;
            let written_at = segment.appended_at.max(info.created_at);
            let is_old = retention_ms
                .is_some_and(|limit| is_past(newest, limit) && is_past(written_at, limit.min(RETENTION_GRACE_MS)));
            let is_surplus = retention_bytes.is_some_and(|limit| bytes_after >= limit);
            if info.end_offset > self.high_watermark || !(is_old || is_surplus) {
                break;
            }
            start = info.end_offset;
        }
        start
    }

    /// Lets go of what a quiet log would keep for ever: cached records, old producers and an old open segment.
    pub fn age(&mut self, wall_ms: i64) {
        self.cache.drop_before(self.high_watermark);
        self.derived.producers.forget(|history| wall_ms.saturating_sub(history.last_seen) > PRODUCER_EXPIRY_MS);
        self.producer_share.enforce(&mut self.derived.producers);
        if self.is_aged(wall_ms) && !self.is_truncating() {
            self.segments.roll(wall_ms);
        }
    }

    /// Makes batches from a leader fit onto this log: checked, without a gap, and with no offset twice.
    pub fn fit(&self, batches: Bytes) -> minikafka_types::Result<Bytes> {
        let mut next = self.end();
        let mut epoch = self.derived.epochs.last();
        let mut fitted = batches.clone();
        for (number, batch) in batch::split(batches.clone()).enumerate() {
            let (header, _) = batch?;
            // The leader has compacted away a stretch that this log holds the first part of.
            if number == 0 && header.count == 0 && (header.base_offset + 1..header.end_offset()).contains(&next) {
                let rest_of_stretch = batch::filler(next..header.end_offset(), header.leader_epoch);
                fitted = [&rest_of_stretch, &batches[header.bytes..]].concat().into();
            } else if header.base_offset != next || header.leader_epoch < epoch {
                return Err(error!(CorruptMessage, "got offset {} where {next} is next", header.base_offset));
            }
            next = header.end_offset();
            epoch = header.leader_epoch;
        }
        Ok(fitted)
    }
}
