//! The batches of one partition, from the first record to the acknowledgement. No I/O happens here.

use super::{Delivery, Outcome, Stored};
use crate::{backoff::backoff_ms, client::closed};
use bytes::Bytes;
use minikafka_record::batch::Header;
use minikafka_record::compression::Compression;
use minikafka_record::records::Builder;
use minikafka_types::api::Record;
use minikafka_types::internal::ProducerIdAndEpoch;
use minikafka_types::{Code, Error, Millis, error};
use std::collections::VecDeque;
use std::sync::Arc;

/// As many as a broker remembers, so that any of them can be sent again.
const IN_FLIGHT: usize = 5;
/// With this many under way, an open batch goes on filling instead.
const EAGER_IN_FLIGHT: usize = 2;

struct Batch {
    outcome: Arc<Outcome>,
    deadline: Millis,
    /// Its share of the buffer.
    cost: usize,
    count: i32,
    data: Bytes,
    sequenced: bool,
    /// The request that carries it now, and when that was sent.
    request: Option<(u64, Millis)>,
    maybe_stored: bool,
}

impl Batch {
    fn complete(&self, result: Result<Stored, Error>) {
        self.outcome.first.get_or_init(|| result);
        self.outcome.known.notify_waiters();
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if self.outcome.first.get().is_none() {
            self.complete(Err(closed()));
        }
    }
}

pub struct PartitionQueue {
    partition: i32,
    open: Option<(Builder, Batch)>,
    queue: VecDeque<Batch>,
    epoch: i16,
    next_sequence: i32,
    /// Whose transaction all its batches are in.
    transaction: Option<ProducerIdAndEpoch>,
    /// Why the first batch failed that did.
    pub failure: Option<Error>,
    /// The address and leader epoch that requests under way were sent to.
    pub leader: Option<(String, i32)>,
    pub retry_at: Millis,
    failures: u32,
    last_error: Option<Error>,
    /// Buffer space of batches that are done with.
    pub freed: usize,
}

pub struct Pushed {
    pub delivery: Delivery,
    pub opened_batch: bool,
}

impl PartitionQueue {
    pub fn new(partition: i32, transaction: Option<ProducerIdAndEpoch>) -> Self {
        let queue = VecDeque::new();
        Self {
            partition,
            open: None,
            queue,
            epoch: 0,
            next_sequence: 0,
            transaction,
            failure: None,
            leader: None,
            retry_at: 0,
            failures: 0,
            last_error: None,
            freed: 0,
        }
    }

    pub fn push(&mut self, record: &Record, cost: usize, wall_ms: i64, deadline: impl FnOnce() -> Millis) -> Pushed {
        let (builder, batch) = self.open.get_or_insert_with(|| {
            let (outcome, data) = Default::default();
            (
                Builder::default(),
                Batch {
                    outcome,
                    deadline: deadline(),
                    cost: 0,
                    count: 0,
                    data,
                    sequenced: false,
                    request: None,
                    maybe_stored: false,
                },
            )
        });
        builder.push(record, wall_ms);
        batch.cost += cost;
        batch.count += 1;
        let delivery = Delivery { batch: batch.outcome.clone(), index: i64::from(batch.count) - 1 };
        Pushed { delivery, opened_batch: batch.count == 1 }
    }

    pub fn close_if_over(&mut self, bytes: usize, compression: Compression) -> bool {
        let Some((builder, mut batch)) = self.open.take_if(|(builder, _)| builder.bytes() > bytes) else {
            return false;
        };
        batch.data = builder.finish(compression).into();
        self.queue.push_back(batch);
        true
    }

    fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.queue.iter().chain(self.open.iter().map(|(_, batch)| batch))
    }

    pub fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        self.batches().map(|batch| Delivery { batch: batch.outcome.clone(), index: 0 })
    }

    /// When the oldest batch runs out of time, if there is one.
    pub fn deadline(&self) -> Option<Millis> {
        self.batches().next().map(|batch| batch.deadline)
    }

    pub fn oldest_request(&self) -> Option<Millis> {
        self.queue.front()?.request.map(|(_, sent)| sent)
    }

    pub fn has_open_batch(&self) -> bool {
        self.open.is_some()
    }

    /// The next batch to send, which is then known by `request_id`.
    pub fn next(&mut self, producer_id: i64, compression: Compression, request_id: u64, now: Millis) -> Option<Bytes> {
        if self.queue.len() < EAGER_IN_FLIGHT {
            self.close_if_over(0, compression);
        }
        let batch = self
            .queue
            .iter_mut()
            .take(IN_FLIGHT)
            .find(|batch| batch.request.is_none() && batch.outcome.first.get().is_none())?;
        if !std::mem::replace(&mut batch.sequenced, true) {
            let mut data = Vec::from(std::mem::take(&mut batch.data));
            let base_sequence = self.next_sequence;
            match self.transaction {
                Some(producer) => minikafka_record::control::claim(&mut data, producer, base_sequence).ok()?,
                None => Header { producer_id, producer_epoch: self.epoch, base_sequence, ..Header::parse(&data).ok()? }
                    .seal(&mut data),
            }
            batch.data = data.into();
            self.next_sequence = self.next_sequence.wrapping_add(batch.count) & i32::MAX;
        }
        batch.request = Some((request_id, now));
        Some(batch.data.clone())
    }

    /// Sends everything again from the oldest batch, after a pause. Answers still to come are ignored.
    pub fn rewind(&mut self, error: Error, now: Millis) {
        for batch in &mut self.queue {
            batch.maybe_stored |= batch.request.take().is_some();
        }
        self.retry_at = now + backoff_ms(self.failures);
        self.failures += 1;
        // A broker's own words say more than a refused dial.
        if error.code != Code::Network || self.last_error.is_none() {
            self.last_error = Some(error);
        }
    }

    pub fn on_answer(&mut self, request_id: u64, answer: Result<i64, Error>, may_duplicate: bool, now: Millis) {
        let Some(place) =
            self.queue.iter().take(IN_FLIGHT).position(|batch| batch.request.is_some_and(|(id, _)| id == request_id))
        else {
            return;
        };
        let batch = &mut self.queue[place];
        batch.request = None;
        let error = match answer {
            Err(error) => error,
            Ok(offset) => {
                batch.complete(Ok(Stored { partition: self.partition, offset }));
                self.failures = 0;
                self.last_error = None;
                return self.drop_settled();
            }
        };
        batch.maybe_stored |= error.outcome_unknown;
        let log_changed = error.code == Code::OutOfOrderSequence;
        if error.code.is_retriable() || place > 0 {
            let cause = self.last_error.clone().filter(|_| log_changed).unwrap_or(error);
            self.rewind(cause, now);
        } else if log_changed && self.transaction.is_none() && (may_duplicate || !batch.maybe_stored) {
            // The broker has lost or never had this producer's last batch, so none after it can be there.
            self.rewind(error, now);
            self.begin_epoch();
        } else {
            self.fail_front(error);
        }
    }

    fn drop_settled(&mut self) {
        while let Some(batch) = self.queue.pop_front_if(|batch| batch.outcome.first.get().is_some()) {
            self.freed += batch.cost;
        }
    }

    /// A new epoch starts the sequences afresh, and keeps stragglers of the old one from landing behind it.
    fn begin_epoch(&mut self) {
        self.epoch = self.epoch.saturating_add(1);
        self.next_sequence = 0;
        for batch in self.queue.iter_mut() {
            batch.sequenced = false;
        }
    }

    /// Gives up on the oldest batch, and on those numbered after it, which could not be sent again without risk.
    fn fail_front(&mut self, error: Error) {
        let numbered = self.queue.iter().take_while(|batch| batch.sequenced).count();
        let front_unknown = self.queue.front().is_some_and(|front| front.maybe_stored || front.request.is_some());
        for batch in self.queue.iter().take(numbered.max(1)) {
            batch.complete(Err(error
                .clone()
                .with_unknown_outcome(front_unknown && (batch.maybe_stored || batch.request.is_some()))));
        }
        self.drop_settled();
        self.failure.get_or_insert(error);
        // Only the coordinator gives a transaction's producer another epoch.
        if numbered > 0 && self.transaction.is_none() {
            self.begin_epoch();
        }
    }

    pub fn expire(&mut self, compression: Compression, now: Millis) {
        while self.deadline().is_some_and(|deadline| now >= deadline) {
            if self.queue.is_empty() {
                self.close_if_over(0, compression);
            }
            let silent = || error!(TimedOut, "partition {} did not acknowledge the records in time", self.partition);
            self.fail_front(self.last_error.clone().unwrap_or_else(silent));
        }
    }

    pub fn fail_all(&mut self, compression: Compression, error: Error) {
        self.last_error = Some(error);
        self.expire(compression, Millis::MAX);
    }
}
