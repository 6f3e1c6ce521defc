//! The rate limit on a broker's copies for moves.

use minikafka_types::Millis;

/// Time that went unused counts for this long, since a held stream looks again only now and then.
const CREDIT_MS: Millis = 10;

pub struct Throttle {
    bytes_per_second: u64,
    paused_until_ms: f64,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second, paused_until_ms: 0.0 }
    }

    pub fn is_paused(&self, now: Millis) -> bool {
        self.paused_until_ms > now as f64
    }

    pub fn on_sent(&mut self, bytes: usize, now: Millis) {
        let began_ms = self.paused_until_ms.max(now.saturating_sub(CREDIT_MS) as f64);
        self.paused_until_ms = began_ms + bytes as f64 * 1000.0 / self.bytes_per_second as f64;
    }
}
