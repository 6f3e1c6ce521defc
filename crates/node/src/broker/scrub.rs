//! Reading every log now and then, so that damage is found while there are still good copies.

use super::Broker;
use minikafka_runtime::{now_ms, random, sleep_ms};
use minikafka_types::when_broken;
use minikafka_types::{Millis, Offset};
use std::sync::Arc;

/// What a step counts for at least, so that many small logs are not read in a rush.
const MIN_STEP_BYTES: usize = 64 << 10;
/// Waking costs more than checking a small log.
const MIN_PAUSE_MS: Millis = 100;
/// After a pass it rests for this many times as long, within the two bounds below.
const REST_FACTOR: u64 = 10;
const MIN_REST_MS: Millis = 10_000;
const MAX_REST_MS: Millis = 7 * 86_400_000;

impl Broker {
    pub(super) async fn scrub_logs(self: Arc<Self>) {
        let rate = self.context().config.scrub_bytes_per_second;
        let mut rest_ms = MIN_REST_MS;
        when_broken!(Scrub => return);
        if rate == 0 {
            return;
        }
        loop {
            sleep_ms(rest_ms).await;
            let began = now_ms();
            let mut keys: Vec<_> = self.all_replicas().iter().map(|replica| replica.key).collect();
            // A broker that often restarts must not check the same logs each time.
            let first = random() as usize % keys.len().max(1);
            keys.rotate_left(first);
            let mut owed_ms = 0;
            for replica in keys.into_iter().filter_map(|key| self.replica(key)) {
                // What is written meanwhile waits for the next pass, or a busy log would never end.
                let end = replica.lock().log.high_watermark();
                let mut next = Offset::ZERO;
                while let Some(step) = replica.scrub(next, end).await {
                    next = step.next;
                    owed_ms += step.bytes.max(MIN_STEP_BYTES) as u64 * 1000 / rate;
                    if owed_ms >= MIN_PAUSE_MS {
                        sleep_ms(std::mem::take(&mut owed_ms)).await;
                    }
                }
                tokio::task::coop::consume_budget().await;
            }
            rest_ms = (REST_FACTOR * (now_ms() - began)).clamp(MIN_REST_MS, MAX_REST_MS);
        }
    }
}
