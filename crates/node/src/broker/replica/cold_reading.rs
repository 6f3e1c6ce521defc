//! A leader's reads of the records that only the bucket has.

use super::{Replica, Watcher};
use futures::FutureExt;
use minikafka_runtime::{detach, sleep_ms, within};
use minikafka_types::api::FoundOffset;
use minikafka_types::internal::Piece;
use minikafka_types::{Error, Millis, Offset, Result, error};
use std::ops::Range;
use std::sync::Arc;

/// How long a reader with nothing else to get waits for the bucket, before it is told to try again.
pub const COLD_WAIT_MS: Millis = 5000;
const RETRY_MS: Millis = 300;

impl Replica {
    fn cold_failure(&self, cause: Option<&Error>) -> Error {
        let cause = cause.map_or("it has not answered yet", |cause| &cause.message);
        error!(Storage, "these records of {self} are in the bucket only: {cause}")
    }

    /// It never waits, so that a fetch's other partitions do not. After an error, `watcher` is woken for another try.
    pub(super) fn read_cold(&self, offsets: Range<Offset>, max_bytes: usize, watcher: &Watcher) -> Result<Piece> {
        let shared_wait = watcher.cold_wait.get_or_init(Arc::default).clone();
        let wait = &mut *shared_wait.lock();
        if wait.is_loading {
            return Err(self.cold_failure(wait.last_failure.as_ref()));
        }
        let (bucket, remote) = (self.shared.bucket.clone(), self.remote_or_empty());
        let mut read = Box::pin(async move { bucket.read(&remote, offsets, max_bytes).await });
        let failure = match (&mut read).now_or_never() {
            Some(Ok(piece)) => {
                wait.last_failure = None;
                return Ok(piece);
            }
            at_once => at_once.and_then(Result::err),
        };
        wait.is_loading = true;
        let (shared_wait, changed_slots, number) = (shared_wait.clone(), watcher.changed_slots.clone(), watcher.number);
        // What it reads stays in the cache alone, where it counts against the limit.
        detach(async move {
            let failure = if failure.is_some() { failure } else { read.await.err() };
            if failure.is_some() {
                shared_wait.lock().last_failure = failure;
                sleep_ms(RETRY_MS).await;
            }
            shared_wait.lock().is_loading = false;
            changed_slots.add(number);
        });
        Err(self.cold_failure(wait.last_failure.as_ref()))
    }

    async fn in_time<T>(&self, search: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = within(2 * COLD_WAIT_MS, search).await.ok_or_else(|| self.cold_failure(None))?;
        outcome.map_err(|cause| self.cold_failure(Some(&cause)))
    }

    /// The first record among `offsets` with this timestamp, or a later one.
    pub(super) async fn find_cold(&self, offsets: Range<Offset>, timestamp: i64) -> Result<Option<FoundOffset>> {
        self.in_time(self.shared.bucket.find_time(&self.remote_or_empty(), offsets, timestamp)).await
    }

    /// The first with the partition's highest timestamp, if that is among `offsets`.
    pub(super) async fn find_cold_highest(
        &self,
        offsets: Range<Offset>,
        highest_on_disk: i64,
    ) -> Result<Option<FoundOffset>> {
        let remote = self.remote_or_empty();
        if offsets.is_empty() || remote.whole.max_timestamp < highest_on_disk {
            return Ok(None);
        }
        let highest = self.in_time(self.shared.bucket.highest_timestamp(&remote, offsets.start)).await?;
        self.find_cold(offsets, highest.max(highest_on_disk)).await
    }

    /// Kafka's latest tiered offset.
    pub(super) fn last_uploaded(&self) -> FoundOffset {
        let remote = self.remote_or_empty();
        let (offset, leader_epoch) = match remote.has_records() {
            true => (remote.whole.end_offset.0 - 1, remote.last_epoch.0),
            false => (-1, -1),
        };
        FoundOffset { error: None, offset, timestamp: -1, leader_epoch }
    }
}
