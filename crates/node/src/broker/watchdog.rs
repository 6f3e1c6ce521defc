//! Reporting a broker whose heartbeats go on while its disk or its request threads do not.

use super::Broker;
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::Millis;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BEAT_MS: Millis = 250;
const CHECK_MS: Millis = 2 * BEAT_MS;

/// When the runtime that serves requests last ran.
pub struct Pulse(AtomicU64);

impl Pulse {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(AtomicU64::new(now_ms())))
    }

    pub async fn beat(self: Arc<Self>) {
        loop {
            self.0.store(now_ms(), Relaxed);
            sleep_ms(BEAT_MS).await;
        }
    }
}

impl Broker {
    pub(super) async fn watch_over(self: Arc<Self>, pulse: Arc<Pulse>) {
        let timeout_ms = self.context().config.disk_timeout_ms;
        let mut last_oldest = 0;
        // Counted in turns of this loop, so that a pause of the whole process is no stall.
        let mut stuck_ms = 0;
        loop {
            sleep_ms(CHECK_MS).await;
            let last_beat = pulse.0.load(Relaxed);
            let oldest = self.shared.oldest_job_began().map_or(last_beat, |began| began.min(last_beat));
            stuck_ms = if oldest == last_oldest { stuck_ms + CHECK_MS } else { 0 };
            last_oldest = oldest;
            self.context().edit_status(|status| status.stalled = stuck_ms >= timeout_ms);
        }
    }
}
