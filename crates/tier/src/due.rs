//! When a partition's part of the bucket needs work. These look at its pointer alone, and so cost no request.

use crate::Sizes;
use minikafka_metadata::{Tiering, TopicConfig};
use minikafka_types::internal::{RemoteExtent, RemoteLog};
use minikafka_types::{Millis, Offset};
use std::ops::Range;

/// As on the disk, what has just been written stays this long, however old its timestamps.
const RETENTION_GRACE_MS: u64 = 300_000;

/// What a leader could upload now.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// They are committed, and every transaction among them is decided.
    pub offsets: Range<Offset>,
    /// About how many there are up to the end of the log.
    pub bytes: u64,
    /// There are certainly this many.
    pub least_bytes: u64,
    /// A closed segment, or `local.retention.*`, waits for them.
    pub is_awaited: bool,
}

fn age_ms(time: i64, wall_ms: i64) -> u64 {
    wall_ms.saturating_sub(time).max(0) as u64
}

fn newest_time(extent: &RemoteExtent) -> i64 {
    if extent.max_timestamp >= 0 { extent.max_timestamp } else { extent.uploaded_at }
}

pub fn upload(backlog: &Backlog, config: &TopicConfig, waited_ms: Millis, sizes: &Sizes) -> bool {
    let is_worth_a_segment = backlog.bytes >= sizes.segment_bytes || waited_ms >= sizes.segment_ms;
    config.tiering == Tiering::On && !backlog.offsets.is_empty() && (backlog.is_awaited || is_worth_a_segment)
}

/// Whether the oldest segment goes. `total_bytes` counts each record of the partition once, in whichever tier.
pub fn expiry(oldest: &RemoteExtent, start: Offset, total_bytes: u64, config: &TopicConfig, wall_ms: i64) -> bool {
    let is_old = config.retention_ms.is_some_and(|limit| {
        age_ms(newest_time(oldest), wall_ms) > limit
            && age_ms(oldest.uploaded_at, wall_ms) > limit.min(RETENTION_GRACE_MS)
    });
    let is_surplus = config.retention_bytes.is_some_and(|limit| total_bytes.saturating_sub(oldest.bytes) >= limit);
    oldest.end_offset <= start || (config.delete && (is_old || is_surplus))
}

pub fn may_compact(extent: &RemoteExtent, config: &TopicConfig, wall_ms: i64) -> bool {
    age_ms(extent.max_timestamp, wall_ms) >= config.min_compaction_lag_ms
}

pub fn tombstones_expire(extent: &RemoteExtent, config: &TopicConfig, wall_ms: i64) -> bool {
    extent.tombstones_since > 0 && age_ms(extent.tombstones_since, wall_ms) >= config.delete_retention_ms
}

/// `dirty_bytes` are those that are new since the last pass, and old enough.
pub fn compaction(log: &RemoteLog, dirty_bytes: u64, config: &TopicConfig, wall_ms: i64) -> bool {
    let first_dirty = log.first_dirty.filter(|first| may_compact(first, config, wall_ms));
    let clean_bytes = log.whole.bytes.saturating_sub(log.dirty_bytes);
    let is_dirty = dirty_bytes as f64 >= (clean_bytes + dirty_bytes) as f64 * config.min_dirty_ratio;
    let is_overdue = |first: RemoteExtent| age_ms(newest_time(&first), wall_ms) >= config.max_compaction_lag_ms;
    let has_news = first_dirty.is_some_and(|first| is_dirty || is_overdue(first));
    config.compact && log.has_records() && (has_news || tombstones_expire(&log.whole, config, wall_ms))
}
