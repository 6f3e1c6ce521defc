//! Pauses between attempts.

use minikafka_types::Millis;

/// Short at first, since most failovers are.
pub fn backoff_ms(failures: u32) -> Millis {
    (2 << failures.min(6)).min(100)
}
