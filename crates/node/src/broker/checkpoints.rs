//! Writing the checkpoints of logs as they fall due.

use super::Broker;
use futures::StreamExt;
use minikafka_runtime::{now_ms, within};
use std::sync::Arc;

const CHECK_MS: u64 = 250;
const DUE_PER_JOB: usize = 64;
const MAX_JOBS: usize = 8;

impl Broker {
    pub(super) async fn save_logs(self: Arc<Self>) {
        loop {
            within(CHECK_MS, self.shared.save_now.notified()).await;
            let now = now_ms();
            let due: Vec<_> = self.shared.to_save.lock().extract_if(.., |_, due| *due <= now).collect();
            // Many at once share the file system's commits. A few go one by one, and leave the disk to others.
            let at_once = due.len().div_ceil(DUE_PER_JOB).clamp(1, MAX_JOBS);
            let replicas = Vec::from_iter(due.into_iter().filter_map(|(key, _)| self.replica(key)));
            futures::stream::iter(replicas)
                .for_each_concurrent(at_once, |replica| async move { replica.save().await })
                .await;
        }
    }
}
