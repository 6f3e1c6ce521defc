//! The round of all replicas for retention and compaction.

use super::{Broker, Replica};
use minikafka_runtime::{Task, sleep_ms, spawn};
use std::sync::Arc;

impl Broker {
    pub(super) async fn clean_logs(self: Arc<Self>) {
        let mut compacting: Option<Task> = None;
        loop {
            // Thousands of partitions are looked at less often, so that an idle broker stays idle.
            sleep_ms(self.context().config.retention_check_ms.max(self.replicas.len() as u64)).await;
            self.report_strays().await;
            let mut replicas = self.all_replicas();
            for replica in &replicas {
                replica.expire();
            }
            replicas.retain(|replica| replica.config().compact && self.context().config.compacts);
            if !replicas.is_empty() && compacting.as_ref().is_none_or(Task::is_finished) {
                compacting = Some(spawn(compact_each(replicas)));
            }
        }
    }
}

async fn compact_each(replicas: Vec<Arc<Replica>>) {
    for replica in replicas {
        if let Err(error) = replica.compact().await {
            tracing::debug!("compaction stopped: {error}");
        }
    }
}
