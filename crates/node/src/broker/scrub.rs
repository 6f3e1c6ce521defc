//! Reading every log now and then, so that damage is found while there are still good copies.

use super::Broker;
use super::replica::{Replica, Role};
use minikafka_runtime::{now_ms, random, sleep_ms};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::{Millis, Offset, batch};
use std::sync::Arc;

const STEP_BYTES: usize = 1 << 20;
/// What a step counts for at least, so that many small logs are not read in a rush.
const MIN_STEP_BYTES: usize = 64 << 10;
/// After a pass it rests for this many times as long, within the two bounds below.
const REST_FACTOR: u64 = 10;
const MIN_REST_MS: Millis = 10_000;
const MAX_REST_MS: Millis = 7 * 86_400_000;

struct Step {
    next: Offset,
    bytes: usize,
}

impl Broker {
    pub(super) async fn scrub_logs(self: Arc<Self>) {
        let rate = self.context().config.scrub_bytes_per_second;
        let mut rest_ms = MIN_REST_MS;
        while rate > 0 && holds(Guard::Scrub) {
            sleep_ms(rest_ms).await;
            let began = now_ms();
            let mut keys: Vec<_> = self.all_replicas().iter().map(|replica| replica.key).collect();
            // A broker that often restarts must not check the same logs each time.
            let first = random() as usize % keys.len().max(1);
            keys.rotate_left(first);
            for replica in keys.into_iter().filter_map(|key| self.replica(key)) {
                // What is written meanwhile waits for the next pass, or a busy log would never end.
                let (mut next, end) = (0, replica.lock().log.high_watermark());
                while let Some(step) = replica.scrub(next, end).await {
                    next = step.next;
                    sleep_ms(step.bytes.max(MIN_STEP_BYTES) as u64 * 1000 / rate).await;
                }
            }
            rest_ms = (REST_FACTOR * (now_ms() - began)).clamp(MIN_REST_MS, MAX_REST_MS);
        }
    }
}

impl Replica {
    /// Checks some batches from `next` on. Damage is acted on as after any other read.
    async fn scrub(&self, next: Offset, end: Offset) -> Option<Step> {
        let (read, planned) = {
            let state = self.lock();
            let offsets = next.max(state.log.start())..end.min(state.log.high_watermark());
            if offsets.is_empty() || matches!(state.role, Role::Closed) || state.log.damage().is_some() {
                return None;
            }
            (state.log.read(offsets, STEP_BYTES), state.planned())
        };
        match self.vouch(self.shared.on_disk(move || read.run_in_passing()).await, planned) {
            Ok(batches) => Some(Step { next: batch::headers(&batches).last()?.end_offset(), bytes: batches.len() }),
            // The log changed beneath the read, or is now known to be damaged.
            Err(_) => Some(Step { next, bytes: STEP_BYTES }),
        }
    }
}
