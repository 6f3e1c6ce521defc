//! What must hold at every moment, checked inside the running nodes.

use super::World;
use minikafka_node::{Replica, ReplicaFacts};
use minikafka_record::batch;
use minikafka_runtime::sleep_ms;
use minikafka_types::api::LogLoss;
use minikafka_types::internal::PartitionKey;
use minikafka_types::{BrokerEpoch, LeaderEpoch, NodeId, Offset};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
struct Committed {
    /// The highest high watermark so far, and the leader epoch of the record before it.
    end: (Offset, LeaderEpoch),
    /// By base offset: the leader epoch and the CRC.
    batches: BTreeMap<Offset, (LeaderEpoch, u32)>,
    leaders: BTreeMap<LeaderEpoch, NodeId>,
    /// The last one that has been allowed for.
    loss: Option<LogLoss>,
    /// How far each run of each broker has been compared.
    compared: BTreeMap<(NodeId, BrokerEpoch), Offset>,
}

impl Committed {
    /// For a topic that has opted out of syncs, or that a recovery has named. The judge decides whether it lost too much.
    fn allow_for(&mut self, loss: LogLoss, from: Offset) {
        if self.loss.replace(loss) != Some(loss) {
            self.batches.split_off(&from);
            self.compared.clear();
            self.end = Default::default();
        }
    }

    /// Whether the replica may still hold some of what the partition has lost.
    fn is_from_before_loss(&self, facts: &ReplicaFacts) -> bool {
        self.loss.is_some_and(|loss| facts.epochs.last().0 < loss.leader_epoch)
    }

    fn compare(&mut self, run: (NodeId, BrokerEpoch), replica: &Replica, facts: &ReplicaFacts, compacted: bool) {
        if let Some(epoch) = facts.leads_in_epoch {
            assert_eq!(
                *self.leaders.entry(epoch).or_insert(run.0),
                run.0,
                "{replica} has two leaders in epoch {epoch}"
            );
        }
        let next = self.compared.entry(run).or_default();
        *next = facts.stored.start.max(*next).min(facts.high_watermark);
        while *next < facts.high_watermark
            && let Some(batches) = replica.peek(*next..facts.high_watermark)
        {
            for header in batch::headers(&batches) {
                let own = (header.leader_epoch, if compacted { 0 } else { header.crc });
                let agreed = *self.batches.entry(header.base_offset).or_insert(own);
                assert_eq!(
                    own, agreed,
                    "{replica} on broker {} differs below its high watermark, at {}",
                    run.0, header.base_offset
                );
                *next = header.end_offset();
            }
        }
        if facts.high_watermark > self.end.0 {
            self.end = (facts.high_watermark, facts.epochs.at(facts.high_watermark - 1));
        }
    }
}

pub async fn run(world: Arc<World>) {
    let mut partitions = BTreeMap::<PartitionKey, Committed>::new();
    let mut told = 0;
    let mut cluster = None;
    let mut newest = world.image();
    loop {
        sleep_ms(20).await;
        newest = std::cmp::max_by_key(world.image(), newest, |image| image.version);
        for event in newest.events.iter().filter(|event| event.sequence > told) {
            world.note(&event.text);
        }
        told = newest.last_event();
        for (id, node) in world.ids().into_iter().filter_map(|id| Some((NodeId(id), world.node(id)?))) {
            let minikafka_node::Inspection { image, broker_epoch: epoch, replicas, .. } = node.inspect();
            if image.version > 0 {
                assert_eq!(
                    cluster.get_or_insert_with(|| image.cluster_id.clone()),
                    &image.cluster_id,
                    "node {id} is in a second cluster"
                );
            }
            if image.generation() < newest.generation() {
                continue;
            }
            for (replica, facts) in replicas.iter().filter_map(|replica| Some((replica, replica.facts()?))) {
                let (Some(epoch), Some((topic, partition))) = (epoch, newest.partition(facts.key)) else { continue };
                let committed = partitions.entry(facts.key).or_default();
                if let Some(loss) = partition.losses.last() {
                    let is_recovered = newest.generation() > 0;
                    let may_lose = is_recovered || topic.configs.contains_key("flush.messages");
                    assert!(may_lose, "{replica} may have lost records: {loss:?}");
                    committed.allow_for(*loss, if is_recovered { Offset::ZERO } else { Offset(loss.offset) });
                }
                if committed.is_from_before_loss(&facts) {
                    continue;
                }
                committed.compare((id, epoch), replica, &facts, topic.configs.contains_key("cleanup.policy"));
                let (end, last_epoch) = committed.end;
                // After a restore, replicas begin empty.
                let in_bucket = newest.bucket.logs.get(&facts.key).map_or(Offset::ZERO, |log| log.covered_end());
                let is_in_sync = partition.isr.contains(&id) && newest.live_epoch(id) == Some(epoch);
                if is_in_sync && end > facts.stored.start.max(in_bucket) {
                    let holds = facts.stored.end >= end && facts.epochs.at(end - 1) == last_epoch;
                    assert!(
                        holds,
                        "{replica}: broker {id} is in sync with {:?}, but {end} offsets are committed",
                        facts.stored
                    );
                }
            }
        }
    }
}
