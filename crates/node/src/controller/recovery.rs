//! Comparing the logs of offline partitions.

use super::Controller;
use minikafka_metadata::{Image, Reports};
use minikafka_runtime::sleep_ms;
use minikafka_types::NodeId;
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, *};
use std::sync::Arc;

/// What brokers said, and the image under which they were asked.
pub struct LogEndReports {
    asked_under: Arc<Image>,
    answers: Vec<(NodeId, LogEnds)>,
}

impl LogEndReports {
    /// The answers that still hold: from the same run of the broker, with no leader in between.
    pub fn reports(&self, image: &Image) -> Reports {
        let mut reports = Reports::new();
        for (id, answer) in
            self.answers.iter().filter(|(id, answer)| image.live_epoch(*id) == Some(answer.broker_epoch))
        {
            for end in &answer.ends {
                let key = end.key;
                let epoch = |image: &Image| image.partition(key).map(|(_, partition)| partition.leader_epoch);
                if epoch(image) == epoch(&self.asked_under) {
                    reports.entry(key).or_default().push((*id, *end));
                }
            }
        }
        reports
    }
}

impl Controller {
    pub(super) async fn collect_log_ends(&self) -> LogEndReports {
        let image = self.image();
        let asked = image.logs_to_compare().into_iter().map(|(id, keys)| {
            let broker = &image.brokers[&id];
            let request = LogEndsRequest { keys, metadata_version: image.version };
            async move {
                let address = broker.addresses.get(&broker.peer_listener)?;
                match self.context.control_peers.call(address, Body::LogEnds(request), 1000).await {
                    Ok(Answer::LogEnds(ends)) => Some((id, ends)),
                    _ => None,
                }
            }
        });
        let answers = futures::future::join_all(asked).await.into_iter().flatten().collect();
        LogEndReports { asked_under: image, answers }
    }

    pub(super) async fn revive_offline_partitions(self: Arc<Self>) {
        let mut applied = self.quorum.applied.clone();
        let mut active = self.active.subscribe();
        loop {
            let image = applied.borrow_and_update().image.clone();
            let waiting = active.borrow_and_update().is_some() && image.awaits_comparison();
            if waiting {
                let log_ends = self.collect_log_ends().await;
                let elected = self.decide(|draft, _| {
                    draft.elect_best_logs(&log_ends.reports(&draft.image));
                    Ok(())
                });
                if let Err(error) = elected.await {
                    tracing::debug!("could not revive offline partitions: {error}");
                }
            }
            tokio::select! {
                Ok(()) = applied.changed() => {}
                _ = active.changed() => {}
                () = sleep_ms(500), if waiting => {}
            }
        }
    }
}
