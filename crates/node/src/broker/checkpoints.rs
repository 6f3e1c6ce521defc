//! Writing the checkpoints of logs as they fall due.

use super::Broker;
use minikafka_runtime::{now_ms, within};
use std::sync::Arc;

const CHECK_MS: u64 = 250;

impl Broker {
    pub(super) async fn save_logs(self: Arc<Self>) {
        loop {
            within(CHECK_MS, self.shared.save_now.notified()).await;
            let now = now_ms();
            let due: Vec<_> = self.shared.to_save.lock().extract_if(.., |_, due| *due <= now).collect();
            for replica in due.into_iter().filter_map(|(key, _)| self.replica(key)) {
                replica.save().await;
            }
        }
    }
}
