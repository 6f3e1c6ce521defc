//! How far the moves of replicas have come.

use crate::{Figure, Place, ask_each};
use minikafka_types::api::{DescribeReplicasRequest, Move, TopicInfo};
use minikafka_types::{Millis, rpc::Calls, text::list};
use std::collections::{BTreeMap, BTreeSet};

const PATIENCE_MS: Millis = 1000;

pub struct MeasuredMove {
    pub step: Move,
    /// The bytes that it has to copy, and those that it has copied.
    pub total: Figure<u64>,
    pub copied: Figure<u64>,
    /// Why it cannot finish, if it cannot.
    pub hindrance: Option<String>,
}

impl MeasuredMove {
    pub fn left(&self) -> Option<u64> {
        Some(self.total.known()? - self.copied.known()?)
    }
}

fn hindrance(step: &Move, answering: &BTreeSet<i32>) -> Option<String> {
    let silent = Vec::from_iter(step.to.iter().filter(|id| !answering.contains(id)));
    if step.from.iter().all(|id| !answering.contains(id)) {
        Some(format!("none of the brokers that have it answers: {}", list(&step.from)))
    } else {
        (!silent.is_empty()).then(|| format!("it waits for broker {}, which does not answer", list(silent)))
    }
}

pub async fn measure_moves(calls: &impl Calls, moves: Vec<Move>) -> Vec<MeasuredMove> {
    let brokers: BTreeSet<i32> = moves.iter().flat_map(|step| step.from.iter().chain(&step.to)).copied().collect();
    let request = |broker| DescribeReplicasRequest { broker, ..Default::default() };
    let mut sizes = BTreeMap::new();
    let mut answering = BTreeSet::new();
    for (broker, answer) in ask_each(calls, &Vec::from_iter(brokers), request, PATIENCE_MS).await {
        answering.insert(broker);
        sizes.extend(answer.replicas.iter().map(|log| ((broker, Place::new(&log.topic, log.partition)), log.bytes)));
    }
    let measured = moves.into_iter().map(|step| {
        let size = |broker: &i32| sizes.get(&(*broker, Place::new(&step.topic, step.partition))).copied().unwrap_or(0);
        let whole = step.from.iter().map(size).max().unwrap_or(0);
        let added = step.to.iter().filter(|id| !step.from.contains(id));
        let has_source = step.from.iter().any(|id| answering.contains(id));
        let has_targets = added.clone().all(|id| answering.contains(id));
        MeasuredMove {
            total: Figure::part_unless(has_source, whole * added.clone().count() as u64),
            copied: Figure::part_unless(has_source && has_targets, added.map(|id| size(id).min(whole)).sum()),
            hindrance: hindrance(&step, &answering),
            step,
        }
    });
    measured.collect()
}

/// The moves under way, from any broker's metadata.
pub fn running_moves(topics: &[TopicInfo]) -> Vec<Move> {
    let partitions = topics.iter().flat_map(|topic| topic.partitions.iter().map(move |state| (topic, state)));
    let moves =
        partitions.filter(|(_, state)| !state.adding.is_empty() || !state.removing.is_empty()).map(|(topic, state)| {
            let without = |ids: &[i32]| state.replicas.iter().copied().filter(|id| !ids.contains(id)).collect();
            Move {
                topic: topic.name.clone(),
                partition: state.partition,
                from: without(&state.adding),
                to: without(&state.removing),
            }
        });
    moves.collect()
}
