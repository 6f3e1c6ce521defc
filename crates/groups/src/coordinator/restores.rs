//! Offsets follow a topic that was restored under another name or id.

use super::Coordinator;
use crate::pending::Place;
use minikafka_types::coordinator::{Now, Successors};
use minikafka_types::internal::StoredOffset;
use std::sync::Arc;

impl Coordinator {
    pub fn follow_restores(&mut self, successors: &Successors, now: Now) {
        if Arc::ptr_eq(&self.successors, successors) {
            return;
        }
        self.successors = successors.clone();
        let mut moving = Vec::new();
        for (name, group) in &mut self.groups {
            let has_moved = |(topic, _): &(String, i32), stored: &mut StoredOffset| {
                successors.get(&stored.topic_id).is_some_and(|successor| !successor.is(stored.topic_id, topic))
            };
            for ((topic, partition), stored) in group.offsets.extract_if(.., has_moved) {
                self.effects.store_offset(name, &topic, partition, None);
                moving.push((Place { group: name.clone(), topic, partition }, stored));
            }
            if let Some(queues) = group.queues_mut() {
                queues.follow_restores(successors);
                queues.store_changes(name, now, &mut self.effects);
            }
        }
        for (place, stored) in moving {
            self.store_following_restores(place, stored);
        }
    }

    /// For an offset that was taken some time ago.
    pub(super) fn store_following_restores(&mut self, mut place: Place, mut stored: StoredOffset) {
        if let Some(successor) = self.successors.get(&stored.topic_id) {
            place.topic.clone_from(&successor.name);
            stored.topic_id = successor.id;
        }
        self.store_offset(place, stored);
    }
}
