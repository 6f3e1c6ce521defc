//! All the queues of one share group.

use super::queue::{GivenUp, Queue};
use crate::change::quoted;
use crate::effects::Effects;
use crate::surroundings::Lookup;
use minikafka_types::api::{Event, GroupOffset};
use minikafka_types::coordinator::{Now, Successors};
use minikafka_types::internal::{Death, GroupKey, PartitionKey, QueueWork, StoredQueue, Subscribed};
use minikafka_types::{Millis, Result, TopicId};
use prost::Message;
use std::collections::{BTreeMap, BTreeSet};

/// Gives the topic of a partition that exists.
pub type Naming<'a> = &'a dyn Fn(PartitionKey) -> Result<Subscribed>;

fn tell_given_up(group: &str, topic: &str, partition: i32, given_up: GivenUp) -> Event {
    let GivenUp { records, offset, death } = given_up;
    let cause = if death == Death::Rejected { "was rejected" } else { "reached share.delivery.count.limit" };
    let text = format!(
        "group {}: gave up {records} of the records in {topic}/{partition}; the first, at offset {offset}, {cause}",
        quoted(group)
    );
    Event { kind: "records_given_up".into(), text, topic: topic.into(), group: group.into(), ..Event::default() }
}

#[derive(Default)]
pub(crate) struct Queues {
    pub all: BTreeMap<PartitionKey, Queue>,
    /// Those that the present call may have changed.
    touched: BTreeSet<PartitionKey>,
}

impl Queues {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn restore(&mut self, key: PartitionKey, stored: Option<StoredQueue>, now: Millis) {
        match stored {
            Some(stored) => self.all.insert(key, Queue::restored(stored, now)),
            None => self.all.remove(&key),
        };
    }

    pub fn store_changes(&mut self, group: &str, now: Now, effects: &mut Effects) {
        for key in std::mem::take(&mut self.touched) {
            let value = match self.all.get_mut(&key) {
                Some(queue) if !queue.is_changed => continue,
                Some(queue) => {
                    queue.is_changed = false;
                    if let Some(given_up) = queue.given_up.take() {
                        effects.events.push(tell_given_up(group, &queue.topic, key.index, given_up));
                        effects.records_given_up += given_up.records;
                    }
                    queue.used_at = now.wall_ms;
                    Some(queue.stored().encode_to_vec())
                }
                None => None,
            };
            let topic_id = Some(key.topic_id.0);
            effects.store_under(
                GroupKey { group: group.into(), partition: key.index, topic_id, ..Default::default() },
                value,
            );
        }
    }

    pub fn get(&mut self, key: PartitionKey) -> Option<&mut Queue> {
        let queue = self.all.get_mut(&key)?;
        self.touched.insert(key);
        Some(queue)
    }

    fn of_topic(&self, topic_id: TopicId) -> impl Iterator<Item = &Queue> {
        let partitions = PartitionKey { topic_id, index: 0 }..=PartitionKey { topic_id, index: i32::MAX };
        self.all.range(partitions).map(|(_, queue)| queue)
    }

    /// How many partitions the topic had when the group began to read it. All its queues agree on that.
    pub fn first_partitions(&self, topic_id: TopicId) -> Option<i32> {
        self.of_topic(topic_id).next()?.first_partitions
    }

    /// Begins a queue where the group is new to a partition, if it is known where.
    ///
    /// `share.auto.offset.reset` is about what was there before the group. All of a later partition is the group's work.
    pub fn begin_if_new(&mut self, work: &QueueWork, naming: Naming) {
        let key = work.key;
        let is_settled = self.all.get(&key).is_some_and(|queue| queue.first_partitions.is_some());
        let Some(fetchable) = work.fetchable.filter(|_| !is_settled) else { return };
        let Ok(topic) = naming(key) else { return };
        let first_partitions = self.first_partitions(key.topic_id).unwrap_or(topic.partitions);
        let begin = if key.index >= first_partitions { Some(fetchable.start_offset) } else { fetchable.begin_offset };
        let fresh = || Some(Queue::beginning_at(topic.name, begin?, &work.losses));
        if let Some(mut queue) = self.all.remove(&key).or_else(fresh) {
            queue.first_partitions = Some(first_partitions);
            queue.is_changed = true;
            self.insert(key, queue);
        }
    }

    /// For a topic that was made while a member waited for it.
    pub fn begin_at_start(&mut self, topic: &Subscribed) {
        if self.of_topic(topic.topic_id).next().is_none() {
            let mut queue = Queue::beginning_at(topic.name.clone(), 0, &[]);
            queue.first_partitions = Some(0);
            self.insert(PartitionKey { topic_id: topic.topic_id, index: 0 }, queue);
        }
    }

    pub fn insert(&mut self, key: PartitionKey, queue: Queue) {
        self.all.insert(key, queue);
        self.touched.insert(key);
    }

    pub fn remove(&mut self, key: PartitionKey) {
        self.touched.extend(self.all.remove(&key).map(|_| key));
    }

    pub fn keep_topics(&mut self, keeps: impl Fn(TopicId) -> bool) {
        self.touched.extend(self.all.extract_if(.., |key, _| !keeps(key.topic_id)).map(|(key, _)| key));
    }

    pub fn follow_restores(&mut self, successors: &Successors) {
        let has_moved = |key: &PartitionKey, queue: &mut Queue| {
            successors.get(&key.topic_id).is_some_and(|successor| !successor.is(key.topic_id, &queue.topic))
        };
        for (key, mut queue) in Vec::from_iter(self.all.extract_if(.., has_moved)) {
            let successor = &successors[&key.topic_id];
            queue.topic.clone_from(&successor.name);
            queue.is_changed = true;
            self.touched.insert(key);
            self.insert(PartitionKey { topic_id: successor.id, ..key }, queue);
        }
    }

    fn edit_all(&mut self, edit: impl Fn(&mut Queue)) {
        for (key, queue) in &mut self.all {
            edit(queue);
            self.touched.extend(queue.is_changed.then_some(*key));
        }
    }

    pub fn release_all_of(&mut self, member: &str) {
        self.edit_all(|queue| queue.release_all_of(member));
    }

    pub fn has_expired_locks(&self, now: Millis) -> bool {
        self.all.values().any(|queue| queue.has_expired_locks(now))
    }

    pub fn expire_locks(&mut self, now: Millis) {
        self.edit_all(|queue| queue.expire_locks(now));
    }

    pub fn offsets(&self, lookup: Lookup) -> Vec<GroupOffset> {
        let describe = |(key, queue): (&PartitionKey, &Queue)| {
            let state = lookup(&queue.topic, key.index).ok().filter(|state| state.topic_id == key.topic_id)?;
            let mut queue = queue.clone();
            queue.rewind(&state.losses);
            Some(GroupOffset {
                partition: key.index,
                offset: queue.start(),
                settled: queue.settled(),
                committed_at: Some(queue.used_at),
                topic: queue.topic,
                ..Default::default()
            })
        };
        let mut offsets = Vec::from_iter(self.all.iter().filter_map(describe));
        offsets.sort_by(|one, other| one.topic.cmp(&other.topic));
        offsets
    }
}
