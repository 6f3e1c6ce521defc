//! Where a tail goes on. It passes over nothing without saying so.

use minikafka_inspect::partitions::places::Located;
use std::ops::Range;

/// In one partition. A tail that is further behind jumps ahead, to the last few.
const MAX_BACKLOG: i64 = 10_000;
const KEPT_AT_A_JUMP: i64 = 100;

#[derive(Debug, PartialEq)]
pub enum Break {
    /// They can still be read.
    Skipped(Range<i64>),
    /// By retention or a trim, before the tail came to them.
    Deleted(Range<i64>),
    /// The log has lost them, and their offsets will come again.
    Lost(Range<i64>),
}

pub struct Resumption {
    pub offsets: Range<i64>,
    pub breaks: Vec<Break>,
}

/// For a tail that has shown all before `left_off`, or nothing of this partition.
pub fn resume(left_off: Option<i64>, Located { start, end, .. }: Located) -> Resumption {
    let left_off = left_off.unwrap_or(start);
    let mut from = left_off.clamp(start, end);
    let mut breaks = Vec::new();
    if left_off < start {
        breaks.push(Break::Deleted(left_off..start));
    } else if left_off > end {
        breaks.push(Break::Lost(end..left_off));
    }
    if end - from > MAX_BACKLOG {
        breaks.push(Break::Skipped(from..end - KEPT_AT_A_JUMP));
        from = end - KEPT_AT_A_JUMP;
    }
    Resumption { offsets: from..end, breaks }
}

#[test]
fn every_offset_is_read_or_named() {
    let log = Located { start: 100, end: 20_000, offset: 0 };
    let outcome = |left_off| Some(resume(left_off, log)).map(|one| (one.offsets, one.breaks)).unwrap();
    assert_eq!(outcome(Some(15_000)), (15_000..20_000, vec![]));
    assert_eq!(outcome(Some(7)), (19_900..20_000, vec![Break::Deleted(7..100), Break::Skipped(100..19_900)]));
    assert_eq!(outcome(Some(20_005)), (20_000..20_000, vec![Break::Lost(20_000..20_005)]));
    assert_eq!(outcome(None), (19_900..20_000, vec![Break::Skipped(100..19_900)]));
}
