//! Whether a topic can be promoted with nothing left behind.

use crate::Bounds;
use minikafka_types::api::{Holdup, HoldupKind};
use minikafka_types::{Millis, Offset, Result, ensure};

/// For this long nothing may be written at the source.
pub const WATCH_MS: Millis = 2000;

/// One partition, at the source before and after the watch, and here after it.
pub struct Standing {
    pub before: Result<Bounds>,
    pub after: Result<Bounds>,
    /// -1 if its leader has not told.
    pub copied_to: Offset,
}

#[derive(Default)]
struct Totals {
    written: i64,
    left: i64,
    has_open_transaction: bool,
}

impl Totals {
    fn add(&mut self, standing: &Standing) -> Result<()> {
        let before = standing.before.clone()?.high_watermark;
        let Bounds { high_watermark: end, last_stable_offset, start } = standing.after.clone()?;
        let copied_to = standing.copied_to;
        ensure!(copied_to >= Offset::ZERO, LeaderNotAvailable, "its leader here has not told where it ends");
        ensure!(
            end >= before.max(copied_to),
            OffsetNotAvailable,
            "the source has moved on or back; it last ended at {end}"
        );
        self.written = self.written.saturating_add(end - before);
        // Offsets that the source has deleted count as one, since they only have to be skipped.
        self.left = self.left.saturating_add(end - copied_to.max(start.min(end) - 1));
        self.has_open_transaction |= last_stable_offset < end;
        Ok(())
    }
}

pub fn holdup(topic: &str, partitions: &[Standing]) -> Option<Holdup> {
    let mut totals = Totals::default();
    let failures =
        partitions.iter().enumerate().filter_map(|(index, standing)| Some((index, totals.add(standing).err()?)));
    let failure = failures.reduce(|first, _| first);
    let Totals { written, left, has_open_transaction } = totals;
    let (kind, text) = if let Some((index, cause)) = failure {
        (HoldupKind::Unanswered, format!("{topic}/{index}: {cause}"))
    } else if written > 0 {
        let seconds = WATCH_MS / 1000;
        (
            HoldupKind::StillWritten,
            format!("{topic} is still being written at the source: {written} records in {seconds} s"),
        )
    } else if left > 0 {
        (HoldupKind::Behind, format!("{topic} has {left} records left to copy"))
    } else if has_open_transaction {
        (HoldupKind::OpenTransaction, format!("{topic} has an open transaction at the source"))
    } else {
        return None;
    };
    Some(Holdup { topic: topic.into(), kind: kind.into(), text, records_left: left })
}
