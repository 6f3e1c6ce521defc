//! Telling the partitions of a transaction how it has ended.

use super::barrier::{Barrier, Passage};
use crate::broker::Broker;
use crate::context::Context;
use crate::coordinator::{Coordinators, Shard};
use crate::peers::unexpected;
use futures::future::join_all;
use minikafka_metadata::Image;
use minikafka_record::control::Marker;
use minikafka_runtime::{sleep_ms, within};
use minikafka_txn::Decision;
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::transaction::Outcome;
use minikafka_types::when_broken;
use minikafka_types::{Millis, NodeId, OFFSETS_TOPIC, Result, error};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// For a marker to be committed, before it is sent again.
pub const MARKER_MS: Millis = 5000;
const FIRST_RETRY_MS: Millis = 4;
const LAST_RETRY_MS: Millis = 500;

pub struct Markers {
    pub context: Arc<Context>,
    pub broker: Arc<Broker>,
    pub groups: Arc<Coordinators<minikafka_groups::Coordinator>>,
    pub barrier: Barrier,
}

impl Markers {
    /// On the coordinator. It goes on until the transaction is complete, or is another coordinator's to complete.
    pub async fn deliver(
        self: Arc<Self>,
        shard: Arc<Shard<minikafka_txn::Coordinator>>,
        decision: Decision,
        passage: Option<Passage>,
    ) {
        let _passage = match passage {
            Some(passage) => passage,
            None => self.barrier.pass().await,
        };
        while shard.committed().await.is_err() {
            if !shard.is_serving() {
                return;
            }
            sleep_ms(LAST_RETRY_MS).await;
        }
        let mut untold: BTreeSet<PartitionKey> = decision.partitions.iter().copied().collect();
        let mut pause_ms = FIRST_RETRY_MS;
        loop {
            // In this order, so that it never sends to a leader that was elected after its own successor.
            let image = self.context.image();
            if !shard.is_serving() {
                return;
            }
            for key in self.send_round(&image, &decision, &untold).await {
                untold.remove(&key);
            }
            self.skip_deleted(shard.leadership(), &decision, &mut untold).await;
            if untold.is_empty() {
                break;
            }
            self.context.image_where(pause_ms, |newer| newer.version > image.version).await;
            pause_ms = LAST_RETRY_MS.min(2 * pause_ms);
        }
        // If this write is refused, the next machine hands the decision out again.
        let _ = shard.run_ahead(|machine, now| machine.complete(&decision, now));
    }

    /// Returns the partitions that have committed the marker.
    async fn send_round(
        &self,
        image: &Image,
        decision: &Decision,
        untold: &BTreeSet<PartitionKey>,
    ) -> Vec<PartitionKey> {
        let mut by_leader = BTreeMap::<NodeId, Vec<MarkerTarget>>::new();
        for (_, partition) in untold.iter().filter_map(|key| image.partition(*key)) {
            if let Some(leader) = partition.leader {
                let target = MarkerTarget { key: partition.key(), leader_epoch: partition.leader_epoch };
                by_leader.entry(leader).or_default().push(target);
            }
        }
        let sent = by_leader.into_iter().map(|(leader, targets)| {
            let commit = decision.outcome == Outcome::Commit;
            self.send(leader, WriteMarkers { producer: decision.producer, commit, token: decision.token, targets })
        });
        join_all(sent).await.into_iter().flatten().flat_map(|written| written.done).collect()
    }

    async fn send(&self, leader: NodeId, request: WriteMarkers) -> Result<MarkersWritten> {
        let context = &self.context;
        if leader == context.config.id {
            return Ok(self.write(request).await);
        }
        match context.ask_broker(&context.marker_peers, leader, Body::Markers(request), 2 * MARKER_MS).await? {
            Answer::Markers(written) => Ok(written),
            _ => Err(unexpected()),
        }
    }

    /// Those that may be restored have the outcome kept for them.
    async fn skip_deleted(&self, coordinator: MarkerTarget, decision: &Decision, untold: &mut BTreeSet<PartitionKey>) {
        when_broken!(SkipDeletedTopics => return);
        let is_known = |key: &PartitionKey| self.context.image().partition(*key).is_some();
        // It could also be too new for this broker to know.
        if untold.iter().all(is_known) || self.broker.confirm_metadata().await.is_err() {
            return;
        }
        let producer_id = decision.producer.id;
        let image = self.context.image();
        let awaits_end = |key: &PartitionKey| image.awaits_end(key.topic_id, producer_id);
        untold.retain(|key| image.partition(*key).is_some() || awaits_end(key));
        let mut topics = Vec::from_iter(untold.iter().filter(|key| awaits_end(key)).map(|key| key.topic_id));
        topics.dedup();
        if !topics.is_empty() {
            let request =
                EndInDeleted { producer_id, commit: decision.outcome == Outcome::Commit, topics, coordinator };
            // The next round shows what has come of it.
            let _ = self.broker.have_changed(controller_request::Call::EndInDeleted(request)).await;
        }
    }

    /// On a leader.
    pub async fn write(&self, request: WriteMarkers) -> MarkersWritten {
        let WriteMarkers { producer, commit, token, targets } = request;
        let marker =
            Marker { producer, outcome: Outcome::of_commit_flag(commit), coordinator_epoch: token.coordinator_epoch };
        let writes = targets.into_iter().map(|target| async move {
            let written = within(MARKER_MS, self.write_one(marker, token, target)).await?;
            written.inspect_err(|error| tracing::debug!("a marker was not written: {error}")).ok().map(|()| target.key)
        });
        MarkersWritten { done: join_all(writes).await.into_iter().flatten().collect() }
    }

    async fn write_one(&self, marker: Marker, token: FencingToken, target: MarkerTarget) -> Result<()> {
        let replica = self.broker.replica(target.key).ok_or_else(|| error!(NotLeader, "the partition is not here"))?;
        if replica.topic == OFFSETS_TOPIC {
            let shard = self.groups.shard(target.key.index).await?;
            let end = |groups: &mut minikafka_groups::Coordinator, _| {
                groups.end_transaction(marker.producer.id, token, marker.outcome);
                // With nothing to write, a deposed coordinator would answer for offsets that only its successor has.
                if groups.effects.records.is_empty() {
                    groups.write_barrier();
                }
                Ok(())
            };
            return shard.run(end).await;
        }
        replica.append_marker(marker, token, target.leader_epoch)?;
        replica.all_committed(target.leader_epoch).await
    }
}
