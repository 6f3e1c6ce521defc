//! Measuring a log against the part of it that is in a bucket.

use super::Log;
use minikafka_types::Offset;

impl Log {
    /// Where its last closed segment ends.
    pub fn closed_end(&self) -> Offset {
        self.segments.active().info.base_offset
    }

    /// So that what it holds now can be deleted without what comes later.
    pub fn close_segment(&mut self, wall_ms: i64) {
        if self.segments.active().info.bytes > 0 && !self.is_truncating() {
            self.segments.roll(wall_ms);
        }
    }

    /// Of the segments that begin at `offset` or later.
    pub fn least_bytes_from(&self, offset: Offset) -> u64 {
        let later = self.segments.list.iter().rev().take_while(|segment| segment.info.base_offset >= offset);
        later.map(|segment| segment.info.bytes).sum()
    }

    /// It takes the records of the segment around `offset` for being of one size.
    pub fn likely_bytes_from(&self, offset: Offset) -> u64 {
        let around = self.segments.list[self.segments.number_at(offset)].info;
        let mut part = 0;
        if around.base_offset < offset && offset < around.end_offset {
            let share = (around.end_offset - offset) as f64 / (around.end_offset - around.base_offset) as f64;
            part = (around.bytes as f64 * share).ceil() as u64;
        }
        part + self.least_bytes_from(offset)
    }

    /// The ends and sizes of the closed segments before `offset`, the oldest first.
    pub fn segments_before(&self, offset: Offset) -> impl Iterator<Item = (Offset, u64)> {
        let infos = self.segments.list.iter().map(|segment| segment.info);
        let limit = offset.min(self.closed_end());
        infos.take_while(move |info| info.end_offset <= limit).map(|info| (info.end_offset, info.bytes))
    }
}
