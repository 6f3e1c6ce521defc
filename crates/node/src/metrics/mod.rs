//! What a node counts.

mod history;
#[path = "../prometheus.rs"]
mod page;
mod process;
mod traffic;

use crate::Caller;
use history::History;
use minikafka_metadata::quotas::Allowance;
use minikafka_types::{Millis, Result, api::Amounts, batch};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use std::sync::atomic::AtomicU64;
use tokio::time::Instant;
use traffic::Ledger;

type Label<T> = [(&'static str, T); 1];

#[derive(Clone, Copy)]
pub enum Direction {
    Produced,
    Fetched,
}

pub struct Metrics {
    produced: Counters,
    fetched: Counters,
    pub isr_changes: Counter,
    pub leader_elections: Counter,
    pub share_records_given_up: Counter,
    pub sync_seconds: Histogram,
    pub compaction_seconds: Histogram,
    seconds: Family<Label<&'static str>, Histogram>,
    errors: Family<[(&'static str, String); 2], Counter>,
    connections: Family<Label<String>, Gauge>,
    throttle_seconds: Family<Label<&'static str>, Counter<f64, AtomicU64>>,
    pub ledger: Ledger,
    pub history: History,
}

#[derive(Default)]
struct Counters {
    bytes: Counter,
    records: Counter,
}

fn durations() -> Histogram {
    Histogram::new(exponential_buckets(0.00025, 4.0, 9))
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            produced: Counters::default(),
            fetched: Counters::default(),
            isr_changes: Counter::default(),
            leader_elections: Counter::default(),
            share_records_given_up: Counter::default(),
            sync_seconds: durations(),
            compaction_seconds: Histogram::new(exponential_buckets(0.01, 4.0, 9)),
            seconds: Family::new_with_constructor(durations),
            errors: Family::default(),
            connections: Family::default(),
            throttle_seconds: Family::default(),
            ledger: Ledger::default(),
            history: History::default(),
        }
    }
}

impl Metrics {
    pub fn answered<T>(&self, method: &'static str, began: Instant, outcome: &Result<T>) {
        let took = began.elapsed();
        self.seconds.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
        if method == "Produce" {
            self.history.note_write(took);
        }
        if let Err(error) = outcome {
            self.errors.get_or_create(&[("method", method.into()), ("code", format!("{:?}", error.code))]).inc();
        }
    }

    pub fn count(&self, direction: Direction, caller: &Caller, topic: &str, partition: i32, batches: &[u8]) {
        let bytes = batches.len() as u64;
        let records = batch::headers(batches).map(|header| header.count as u64).sum();
        let (counters, amounts) = match direction {
            Direction::Produced => {
                (&self.produced, Amounts { produced_bytes: bytes, produced_records: records, ..Amounts::default() })
            }
            Direction::Fetched => {
                (&self.fetched, Amounts { fetched_bytes: bytes, fetched_records: records, ..Amounts::default() })
            }
        };
        counters.bytes.inc_by(bytes);
        counters.records.inc_by(records);
        self.ledger.add(caller, topic, partition, amounts);
    }

    pub fn throttled(&self, allowance: Allowance, millis: Millis) {
        self.throttle_seconds.get_or_create(&[("quota", allowance.key())]).inc_by(millis as f64 / 1000.0);
    }

    pub fn connections_to(&self, listener: &str) -> Gauge {
        self.connections.get_or_create(&[("listener", page::label(listener))]).clone()
    }

    /// About once a second.
    pub fn tick(&self, elapsed_ms: u64) {
        let total = Amounts {
            produced_bytes: self.produced.bytes.get(),
            produced_records: self.produced.records.get(),
            fetched_bytes: self.fetched.bytes.get(),
            fetched_records: self.fetched.records.get(),
        };
        self.history.sample(total, elapsed_ms);
        self.ledger.tick(elapsed_ms);
    }
}
