//! What a cluster keeps in its bucket, and the rules for adding and dropping it. There is no clock or I/O here.
//!
//! No object is ever changed, and no name is used twice. Only the pointer that the controller holds for each partition
//! says which objects count, so nothing rests on the store's conditional writes.

mod compaction;
pub mod due;
pub mod garbage;
pub mod manifest;
pub mod names;
pub mod pieces;
mod sealed;
mod segment;
mod tail;
#[cfg(test)]
mod tests;

pub use compaction::Pass;
pub use sealed::{Stored, seal, unseal};
pub use segment::{Segment, SegmentBuilder};
pub use tail::{Tail, TailBuilder, TailLedger};

use minikafka_types::Millis;

/// The simulator makes these tiny.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub block_bytes: usize,
    pub segment_bytes: u64,
    /// A partition that fills no segment in this time gets a smaller one. It sets what slow partitions cost in requests.
    pub segment_ms: Millis,
    pub page_spans: usize,
    /// A pass of compaction takes no further segment once it has this many keys, at about 50 bytes each.
    pub pass_keys: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            block_bytes: 1 << 20,
            segment_bytes: 8 << 20,
            segment_ms: 1_200_000,
            page_spans: 128,
            pass_keys: 900_000,
        }
    }
}
