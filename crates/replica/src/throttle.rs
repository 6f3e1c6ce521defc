//! The rate limit on a broker's copies for moves.

use minikafka_types::Millis;

/// Time that went unused counts for this long, since a held stream looks again only now and then.
const CREDIT_MS: Millis = 10;
/// So that a rate that is raised again takes hold within minutes.
const MIN_BYTES_PER_SECOND: u64 = 1024;

#[derive(Default)]
pub struct Throttle {
    paused_until_ms: f64,
}

impl Throttle {
    pub fn is_paused(&self, now: Millis) -> bool {
        self.paused_until_ms > now as f64
    }

    pub fn on_sent(&mut self, bytes: usize, bytes_per_second: u64, now: Millis) {
        let began_ms = self.paused_until_ms.max(now.saturating_sub(CREDIT_MS) as f64);
        self.paused_until_ms = began_ms + bytes as f64 * 1000.0 / bytes_per_second.max(MIN_BYTES_PER_SECOND) as f64;
    }
}
