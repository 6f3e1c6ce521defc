//! Taking many partitions' new pointers to the controller in one call.

use crate::broker::Broker;
use minikafka_runtime::sleep_ms;
use minikafka_types::internal::{RemoteLogChange, RemoteLogChanges, bucket_change::Kind};
use minikafka_types::{Millis, Result};
use parking_lot::Mutex;

/// Each call is a change of the metadata, which every node and client hears of.
const GATHER_MS: Millis = 100;

#[derive(Default)]
pub struct Commits {
    waiting: Mutex<Vec<RemoteLogChange>>,
    turn: tokio::sync::Mutex<()>,
}

impl Commits {
    /// Another caller may send it, so only the image tells whether it was made.
    pub async fn propose(&self, broker: &Broker, change: RemoteLogChange) -> Result<()> {
        self.waiting.lock().push(change);
        let _turn = self.turn.lock().await;
        if self.waiting.lock().is_empty() {
            return Ok(());
        }
        sleep_ms(GATHER_MS).await;
        let changes = std::mem::take(&mut *self.waiting.lock());
        broker.change_bucket(Kind::Logs(RemoteLogChanges { changes })).await
    }
}
