//! What the rules need to know of a log.

use crate::DerivedState;
use minikafka_types::Offset;

#[derive(Clone, Copy)]
pub struct LogView<'a> {
    /// The first offset in its files, which may lie before the start. A new follower copies from here.
    pub first_stored: Offset,
    pub marks: Marks,
    /// The start that a crash would not undo.
    pub saved_start: Offset,
    /// The end of what is as durable as the topic asks.
    pub safe_end: Offset,
    pub end: Offset,
    pub compacted_to: Offset,
    /// The first offset of the latest appends, which are still in memory.
    pub first_cached: Option<Offset>,
    pub derived: &'a DerivedState,
    pub condition: LogCondition,
}

/// The offsets that a leader sets for all replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marks {
    pub start: Offset,
    pub high_watermark: Offset,
    /// Before this, no replica has a batch that needs a marker.
    pub all_compacted_to: Offset,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LogCondition {
    Sound,
    /// Its files still hold records that it has given up.
    Truncating,
    Damaged,
}
