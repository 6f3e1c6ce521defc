//! A broker's last minutes, second by second.

use minikafka_runtime::wall_ms;
use minikafka_types::api::{Amounts, TrafficSample};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const SECONDS_KEPT: usize = 300;
/// Two for each doubling, from 2 microseconds to over two minutes.
const BUCKETS: usize = 54;

pub struct History {
    /// The writes since the last sample, by how long they took.
    writes: [AtomicU64; BUCKETS],
    past: Mutex<Past>,
}

#[derive(Default)]
struct Past {
    total: Amounts,
    samples: VecDeque<TrafficSample>,
}

impl Default for History {
    fn default() -> Self {
        Self { writes: std::array::from_fn(|_| AtomicU64::new(0)), past: Mutex::default() }
    }
}

fn bucket_of(micros: u64) -> usize {
    let micros = micros.max(2);
    let doublings = micros.ilog2() - 1;
    let upper_half = (micros >> doublings) & 1;
    (2 * doublings as usize + upper_half as usize).min(BUCKETS - 1)
}

fn end_of(bucket: usize) -> u64 {
    (3 + bucket as u64 % 2) << (bucket / 2)
}

fn percentile(counts: &[u64; BUCKETS], percent: u64) -> u64 {
    let wanted = (counts.iter().sum::<u64>() * percent).div_ceil(100);
    let mut seen = 0;
    let bucket = counts.iter().position(|count| {
        seen += count;
        seen > 0 && seen >= wanted
    });
    bucket.map_or(0, end_of)
}

impl History {
    pub fn note_write(&self, took: Duration) {
        self.writes[bucket_of(took.as_micros() as u64)].fetch_add(1, Relaxed);
    }

    pub fn sample(&self, total: Amounts, elapsed_ms: u64) {
        let writes = self.writes.each_ref().map(|count| count.swap(0, Relaxed));
        let past = &mut *self.past.lock();
        let before = std::mem::replace(&mut past.total, total);
        if past.samples.len() == SECONDS_KEPT {
            past.samples.pop_front();
        }
        past.samples.push_back(TrafficSample {
            time: wall_ms(),
            per_second: Some(total.combine(before, |now, then| (now - then) * 1000 / elapsed_ms)),
            produce_p50_micros: percentile(&writes, 50),
            produce_p99_micros: percentile(&writes, 99),
        });
    }

    pub fn samples(&self) -> Vec<TrafficSample> {
        self.past.lock().samples.iter().copied().collect()
    }
}

#[test]
fn a_duration_is_rounded_up_by_at_most_a_half() {
    for micros in (2..5000).chain([999_999, 60_000_000]) {
        let rounded = end_of(bucket_of(micros));
        assert!(micros < rounded && 2 * rounded <= 3 * micros, "{micros} became {rounded}");
    }
    let mut counts = [0; BUCKETS];
    assert_eq!(percentile(&counts, 99), 0);
    counts[bucket_of(100)] = 98;
    counts[bucket_of(9000)] = 2;
    assert_eq!([percentile(&counts, 50), percentile(&counts, 99)], [128, 12_288]);
}
