//! What ties a restored topic to the time before: its earlier ids, and the transactions that ended while it was deleted.

use crate::{Draft, Image, TopicImage};
use minikafka_types::coordinator::Successor;
use minikafka_types::internal::{metadata_record::Change, *};
use minikafka_types::{Result, TopicId, ensure};
use std::sync::Arc;

const MAX_EARLIER_IDS: usize = 8;
/// Of one topic. The oldest are from earlier deletions, and have long been written.
const MAX_MISSED_ENDS: usize = 10_000;

fn ids_of(topic: &TopicImage) -> impl Iterator<Item = TopicId> {
    topic.past.iter().flat_map(|past| past.earlier_ids.iter().copied().chain([topic.id]))
}

fn push_bounded<T>(list: &mut Vec<T>, latest: T, limit: usize) {
    list.push(latest);
    list.drain(..list.len().saturating_sub(limit));
}

/// The bucket cannot tell whose marker it lacks, so every transaction that is open there is aborted.
pub(crate) fn past_from_bucket(deleted: &RestorableTopic) -> Past {
    let mut past = deleted.topic.past.clone().unwrap_or_default();
    push_bounded(&mut past.earlier_ids, deleted.topic.id, MAX_EARLIER_IDS);
    past.missed_ends = vec![MissedEnd { producer_id: None, commit: false, leader_epoch: deleted.leader_epoch }];
    past
}

impl Image {
    pub(crate) fn note_successor(&mut self, topic: &TopicImage) {
        for id in ids_of(topic) {
            let successor = Successor { id: topic.id, name: topic.name.clone() };
            if self.successors.get(&id) != Some(&successor) {
                Arc::make_mut(&mut self.successors).insert(id, successor);
            }
        }
    }

    pub(crate) fn forget_successor(&mut self, topic: &TopicImage) {
        for id in ids_of(topic) {
            Arc::make_mut(&mut self.successors).remove(&id);
        }
    }

    /// Whether the topic that had this id exists, or can be restored.
    pub fn has_or_keeps(&self, id: TopicId) -> bool {
        let had_it =
            |deleted: &Arc<RestorableTopic>| deleted.topic.past.iter().any(|past| past.earlier_ids.contains(&id));
        let restorable = &self.bucket.restorable;
        self.topics.contains_key(&id) || restorable.contains_key(&id) || restorable.values().any(had_it)
    }

    /// Whether the topic is deleted, and a restore would need to know how the producer's transaction has ended.
    ///
    /// Only the first end counts: no later transaction can have written to it.
    pub fn awaits_end(&self, topic: TopicId, producer_id: i64) -> bool {
        self.keeps_on_disks(topic).is_some_and(|deleted| {
            let mut ends = deleted.topic.past.iter().flat_map(|past| &past.missed_ends);
            !ends.any(|end| end.producer_id == Some(producer_id) && end.leader_epoch == deleted.leader_epoch)
        })
    }
}

impl Draft {
    pub fn end_in_deleted(&mut self, request: &EndInDeleted) -> Result<()> {
        let EndInDeleted { producer_id, commit, ref topics, coordinator } = *request;
        let image = self.image.clone();
        // A deposed one may speak of an earlier transaction.
        let is_current =
            image.partition(coordinator.key).is_some_and(|(_, now)| now.leader_epoch == coordinator.leader_epoch);
        ensure!(is_current, TransactionCoordinatorFenced, "producer {producer_id} has a later coordinator");
        for id in topics.iter().filter(|id| image.awaits_end(**id, producer_id)) {
            let Some(mut deleted) = image.keeps_on_disks(*id).cloned() else { continue };
            let end = MissedEnd { producer_id: Some(producer_id), commit, leader_epoch: deleted.leader_epoch };
            push_bounded(&mut deleted.topic.past.get_or_insert_default().missed_ends, end, MAX_MISSED_ENDS);
            self.put(Change::RestorableTopic(deleted));
        }
        Ok(())
    }
}
