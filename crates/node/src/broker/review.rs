//! Telling the controller who has fallen behind or caught up, and which copies are damaged.

use super::{Broker, aside::Aside};
use crate::findings::Concern;
use minikafka_metadata::{damage, health::problem};
use minikafka_replica::Peer;
use minikafka_runtime::{now_ms, sleep_ms, within};
use minikafka_types::internal::{controller_request::Call, *};
use minikafka_types::{NodeId, text::list};
use std::collections::BTreeSet;
use std::sync::Arc;

const REVIEW_MS: u64 = 250;
/// A follower that has been behind for this long is not made leader by choice.
const SLOW_MS: u64 = 1000;

impl Broker {
    pub(super) async fn review_replicas(self: Arc<Self>) {
        let context = self.context();
        loop {
            within(REVIEW_MS, self.shared.to_review.woken()).await;
            let reports = self.collect_reports();
            if reports == ReplicaReports::default() {
                continue;
            }
            let damaged = reports.damaged.clone();
            let answer = self.ask_controller(&context.data_peers, Call::Reports(reports)).await;
            let version = answer.as_ref().map_or(u64::MAX, |answer| answer.version);
            if context.image_where(REVIEW_MS, |image| image.version >= version).await.is_some() {
                self.quarantine(damaged).await;
                // Lets more changes gather, and keeps a proposal that changed nothing from being sent in a loop.
                sleep_ms(2).await;
            }
        }
    }

    fn collect_reports(&self) -> ReplicaReports {
        let context = self.context();
        let image = context.image();
        let max_lag = context.config.policy.replica_lag_ms;
        let now = now_ms();
        let mut contacts = self.contacts.lock().clone();
        contacts.retain(|_, answered_at| now < *answered_at + max_lag);
        let mut reports = ReplicaReports::default();
        let mut damaged = 0;
        let mut slow = BTreeSet::new();
        let mut overdue = BTreeSet::new();
        for replica in self.shared.to_review.take().into_iter().filter_map(|key| self.replica(key)) {
            let state = &mut *replica.lock();
            let is_damaged = state.log.damage().is_some();
            damaged += usize::from(is_damaged);
            if is_damaged && damage::can_be_replaced(&image, &state.partition, self.shared.broker_id()) {
                reports.damaged.push(replica.key);
            }
            let high_watermark = state.log.high_watermark();
            let full = state.full_followers();
            let peer = |id: NodeId| Peer {
                is_full: full.contains(&id),
                live_epoch: image.live_epoch(id),
                is_copying: contacts.contains_key(&id) && !full.contains(&id),
            };
            let mut again = is_damaged;
            if let Some(leader) = state.leader() {
                reports.changes.extend(leader.propose(high_watermark, max_lag, now, peer).cloned());
                slow.extend(leader.behind_for(SLOW_MS, now));
                overdue.extend(leader.behind_for(max_lag, now).filter(|id| peer(*id).is_copying));
                // A follower that has caught up may still be waiting to be unfenced.
                again |= leader.needs_review() || leader.has_candidate();
            }
            if again {
                self.shared.to_review.add_quietly(replica.key);
            }
        }
        context.edit_status(|status| {
            status.condition.in_touch = contacts.keys().copied().collect();
            status.condition.slow = slow.into_iter().collect();
        });
        reports.condition = (!reports.changes.is_empty()).then(|| context.status.borrow().condition.clone());
        let finding = (!overdue.is_empty()).then(|| {
            problem(
                format!(
                    "broker {} copies from broker {} more slowly than that is written to",
                    list(overdue),
                    self.shared.broker_id()
                ),
                "writes with acks=all wait for it, and a failover would lose more of those with acks=1",
                "write less, or look at its disk and at the link between them".into(),
            )
        });
        context.report(Concern::SlowFollowers, finding);
        let finding = (damaged > 0).then(|| {
            problem(
                format!("broker {} holds damaged replicas, {damaged} in all; its log names them", self.shared.broker_id()),
                "some of their records cannot be read there",
                "each is copied afresh once another replica leads; if there is none, `minikafka topic trim` moves past the damage"
                    .into(),
            )
        });
        context.report(Concern::Damage, finding);
        reports
    }

    /// Replaces damaged copies with empty ones, now that the controller counts on them no longer.
    async fn quarantine(&self, damaged: Vec<PartitionKey>) {
        for replica in damaged.into_iter().filter_map(|key| self.replica(key)) {
            let stopped = self.layout.lock().await;
            let is_current = self.replica(replica.key).is_some_and(|now| Arc::ptr_eq(&now, &replica));
            let may_discard = damage::may_discard(&replica.lock().partition, self.shared.broker_id());
            if !*stopped && is_current && may_discard {
                tracing::warn!("{replica}: setting the damaged copy aside, and copying it afresh from the leader");
                self.quarantined.lock().insert(replica.key);
                self.set_aside(&replica, Aside::Corrupt).await;
                self.remake.notify_one();
            }
        }
    }
}
