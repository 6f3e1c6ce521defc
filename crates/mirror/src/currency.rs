//! Whether the source may have dropped a tombstone or a marker before it was copied.
//!
//! Compaction keeps both for `delete.retention.ms` at least. So a gap in the source's log is harmless while less time than
//! that has passed since the source last held nothing that the copy lacks.

use minikafka_types::when_broken;
use minikafka_types::{Millis, Offset};

/// The time is put on record this many times in each `delete.retention.ms`, for the next leader to go on from.
const RECORDS_PER_RETENTION: Millis = 8;
const LEAST_RECORD_MS: Millis = 5000;

/// Where the source ended when it was asked.
#[derive(Clone, Copy, Debug)]
struct Aim {
    end: Offset,
    asked_at: i64,
}

/// Its times are milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
pub struct Currency {
    /// All that the copy lacks was written after this, or else all that it holds was read after this.
    pub as_of: i64,
    aim: Option<Aim>,
}

impl Currency {
    /// For a time that is on record, and for the present while the copy is empty.
    pub fn raise_to(&mut self, time: i64) {
        self.as_of = self.as_of.max(time);
    }

    pub fn on_heard(&mut self, source_end: Offset, asked_at: i64) {
        // An older aim stays, or a copy that is always a little behind would never reach one.
        if self.aim.is_none_or(|aim| aim.end >= source_end) {
            self.aim = Some(Aim { end: source_end, asked_at });
        }
    }

    pub fn on_committed(&mut self, high_watermark: Offset) {
        if let Some(aim) = self.aim.take_if(|aim| aim.end <= high_watermark) {
            self.raise_to(aim.asked_at);
        }
    }

    pub fn is_outrun(&self, tombstone_ms: Millis, now: i64) -> bool {
        when_broken!(StopWhenOutrun => return false);
        now >= self.as_of.saturating_add_unsigned(tombstone_ms)
    }

    pub fn is_worth_recording(&self, recorded: i64, tombstone_ms: Millis) -> bool {
        self.as_of >= recorded.saturating_add_unsigned(LEAST_RECORD_MS.max(tombstone_ms / RECORDS_PER_RETENTION))
    }
}

#[test]
fn a_copy_is_as_current_as_the_last_end_that_it_has_reached() {
    let mut currency = Currency::default();
    currency.on_heard(Offset(10), 1000);
    currency.on_heard(Offset(20), 2000);
    currency.on_committed(Offset(9));
    assert_eq!(currency.as_of, 0);
    currency.on_committed(Offset(15));
    assert_eq!([1499, 1500].map(|now| currency.is_outrun(500, now)), [false, true]);
}
