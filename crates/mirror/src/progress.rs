//! How far a partition lies behind its source.

use minikafka_types::{Millis, Offset};

/// A source with nothing new answers well within this.
const CURRENT_MS: Millis = 2000;

#[derive(Clone, Debug, Default)]
pub struct CopyProgress {
    pub source_end: Option<Offset>,
    /// Why the last attempt failed.
    pub trouble: String,
    pub currency: crate::Currency,
    caught_up_at: Option<Millis>,
    is_caught_up: bool,
    newest_timestamp: Option<i64>,
}

impl CopyProgress {
    pub fn on_heard(&mut self, copier: &crate::Copier, now: Millis) {
        self.trouble.clear();
        self.source_end = copier.source_end.or(self.source_end);
        self.newest_timestamp = copier.newest_timestamp.or(self.newest_timestamp);
        self.is_caught_up = copier.source_end == Some(copier.end);
        if self.is_caught_up {
            self.caught_up_at = Some(now);
        }
    }

    /// It grows while the source is silent. Until the copy has first caught up, it is the age of its newest record.
    pub fn lag_ms(&self, now: Millis, wall_ms: i64) -> Option<Millis> {
        match self.caught_up_at.map(|time| now.saturating_sub(time)) {
            Some(age) if self.is_caught_up && age < CURRENT_MS => Some(0),
            Some(age) => Some(age),
            None => Some(wall_ms.saturating_sub(self.newest_timestamp?).max(0) as Millis),
        }
    }
}
