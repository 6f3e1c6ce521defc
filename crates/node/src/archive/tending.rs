//! Taking records off the disks. None of this waits for the store.

use super::Archive;
use crate::log_dirs::LogDir;
use minikafka_runtime::sleep_ms;
use minikafka_types::Millis;
use minikafka_types::internal::{RemoteLogChanges, bucket_change::Kind};
use std::cmp::Reverse;
use std::sync::Arc;

const ROOM_CHECK_MS: Millis = 250;
/// A disk evicts once it has less room than so many times `log.dir.min.free.bytes`, at which it refuses writes.
const HEADROOM: u64 = 16;

impl Archive {
    pub(super) async fn tend_starts(self: Arc<Self>) {
        loop {
            self.pause(self.round_ms()).await;
            self.report_troubles();
            let replicas = self.broker.all_replicas();
            let changes = Vec::from_iter(replicas.iter().filter_map(|replica| replica.wanted_change_of_start()));
            if !changes.is_empty()
                && let Err(error) = self.broker.change_bucket(Kind::Logs(RemoteLogChanges { changes })).await
            {
                tracing::debug!("retention has to wait for the controller: {error}");
            }
            let may_evict = self.may_write();
            for replica in replicas {
                replica.follow_remote_start();
                if may_evict {
                    replica.evict_expired();
                }
            }
        }
    }

    fn missing_bytes(&self, dir: &LogDir) -> u64 {
        let Some(space) = *dir.space.lock() else { return 0 };
        let wanted = HEADROOM.saturating_mul(self.context.config.min_free_bytes).min(space.total_bytes / 2);
        wanted.saturating_sub(space.free_bytes)
    }

    /// The largest replicas give first.
    pub(super) async fn make_room(self: Arc<Self>) {
        loop {
            self.pause(ROOM_CHECK_MS).await;
            for dir in self.context.log_dirs.working() {
                let mut missing_bytes = self.missing_bytes(&dir);
                if missing_bytes == 0 || !self.bucket.requests.has_store() {
                    continue;
                }
                let mut replicas = self.broker.all_replicas();
                replicas.retain(|replica| replica.log_dir().id == dir.id);
                replicas.sort_by_cached_key(|replica| Reverse(replica.describe(false, &[]).map(|log| log.bytes)));
                for replica in &replicas {
                    if missing_bytes > 0 {
                        missing_bytes = missing_bytes.saturating_sub(replica.evict_for_room(missing_bytes));
                    }
                }
                // Until the files are gone, and the room is measured again.
                sleep_ms(ROOM_CHECK_MS + replicas.len() as Millis / 10).await;
            }
        }
    }
}
