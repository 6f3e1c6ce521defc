//! Share groups (KIP-932). The coordinator keeps every lock, so a partition's leader holds nothing that it could lose.

mod following;
mod queue;

pub(crate) use queue::GivenUp;
pub use queue::Rules;

use crate::offsets::Lookup;
use crate::reconcile::{Beat, Surroundings};
use crate::{Coordinator, Effects, Now, group::Group, news};
use minikafka_types::api::*;
use minikafka_types::internal::*;
use minikafka_types::{Millis, Result, TopicId, ensure, error};
use prost::Message;
use queue::{Lock, Queue, Room};
use std::collections::{BTreeMap, BTreeSet};

const MAX_MEMBER_ID_BYTES: usize = 256;

/// Gives the topic of a partition that exists.
pub type Naming<'a> = &'a dyn Fn(PartitionKey) -> Result<Subscribed>;

/// Consecutive records that a group has given up.
pub struct DeadLetters {
    pub group: String,
    pub topic: String,
    pub key: PartitionKey,
    pub records: Delivery,
    pub death: Death,
}

#[derive(Default)]
pub(crate) struct Queues {
    all: BTreeMap<PartitionKey, Queue>,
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
                        effects.events.push(news::given_up(group, &queue.topic, key.index, given_up));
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

    fn get(&mut self, key: PartitionKey) -> Option<&mut Queue> {
        let queue = self.all.get_mut(&key)?;
        self.touched.insert(key);
        Some(queue)
    }

    fn of_topic(&self, topic_id: TopicId) -> impl Iterator<Item = &Queue> {
        let partitions = PartitionKey { topic_id, index: 0 }..=PartitionKey { topic_id, index: i32::MAX };
        self.all.range(partitions).map(|(_, queue)| queue)
    }

    /// How many partitions the topic had when the group began to read it. All its queues agree on that.
    fn first_partitions(&self, topic_id: TopicId) -> Option<i32> {
        self.of_topic(topic_id).next()?.first_partitions
    }

    /// Begins a queue where the group is new to a partition, if it is known where.
    ///
    /// `share.auto.offset.reset` is about what was there before the group. All of a later partition is the group's work.
    fn begin_if_new(&mut self, work: &QueueWork, naming: Naming) {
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
    fn begin_at_start(&mut self, topic: &Subscribed) {
        if self.of_topic(topic.topic_id).next().is_none() {
            let mut queue = Queue::beginning_at(topic.name.clone(), 0, &[]);
            queue.first_partitions = Some(0);
            self.insert(PartitionKey { topic_id: topic.topic_id, index: 0 }, queue);
        }
    }

    fn insert(&mut self, key: PartitionKey, queue: Queue) {
        self.all.insert(key, queue);
        self.touched.insert(key);
    }

    pub fn remove(&mut self, key: PartitionKey) {
        self.touched.extend(self.all.remove(&key).map(|_| key));
    }

    pub fn keep_topics(&mut self, keeps: impl Fn(TopicId) -> bool) {
        self.touched.extend(self.all.extract_if(.., |key, _| !keeps(key.topic_id)).map(|(key, _)| key));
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

/// The topics that a member has asked for, and those that there were.
#[derive(Default)]
struct Awaited {
    names: BTreeSet<String>,
    known: BTreeSet<TopicId>,
}

impl Awaited {
    fn is_new(&self, topic: &Subscribed) -> bool {
        self.names.contains(&topic.name) && !self.known.contains(&topic.topic_id)
    }
}

fn check_order(acknowledgements: &[Acknowledgement]) -> Result<()> {
    let mut before = -1;
    for Acknowledgement { first_offset, last_offset, .. } in acknowledgements {
        let is_in_order = before < *first_offset && first_offset <= last_offset;
        ensure!(is_in_order, InvalidRequest, "acknowledgements come in the order of their offsets, and do not overlap");
        before = *last_offset;
    }
    Ok(())
}

/// One call, as it goes from queue to queue.
struct Acquisition<'a> {
    lock: Lock,
    room: Room,
    rules: &'a Rules,
    now: Millis,
}

impl Acquisition<'_> {
    fn work_on(&mut self, queue: &mut Queue, work: &QueueWork) -> QueueOutcome {
        let member = &*self.lock.holder;
        for unsent in &work.unsent {
            queue.give_back(member, unsent.first_offset..unsent.end_offset);
        }
        for void in &work.void {
            queue.finish(void.first_offset..void.end_offset);
        }
        let acknowledged = check_order(&work.acknowledgements)
            .and_then(|()| queue.acknowledge(member, &work.acknowledgements, self.rules, self.now));
        let mut outcome = QueueOutcome { refusal: acknowledged.err().map(Into::into), ..Default::default() };
        if work.fetchable.is_some() {
            queue.undo(&self.lock);
        }
        if work.release_rest {
            queue.release_all_of(member);
        }
        queue.give_up_exhausted(self.rules);
        if let Some(fetchable) = work.fetchable.as_ref().filter(|fetchable| !queue.is_past(fetchable)) {
            queue.rewind(&work.losses);
            queue.trim(fetchable.start_offset);
            outcome.deliveries = queue.take(&self.lock, fetchable, &mut self.room, self.rules);
            outcome.has_more = queue.has_more(fetchable, self.rules);
            queue.is_followed &= outcome.deliveries.is_empty();
        }
        outcome
    }
}

impl Group {
    fn become_share_group(&mut self) -> Result<()> {
        self.adopt_protocol(GroupKind::Share, true)?;
        self.stored.protocol_type = GroupKind::Share.name().into();
        self.stored.protocol = Self::first_assignor(GroupKind::Share).into();
        self.stored.epoch = self.stored.epoch.max(1);
        self.record_if_new();
        Ok(())
    }
}

impl Coordinator {
    pub fn share_heartbeat(
        &mut self,
        request: ShareGroupHeartbeatRequest,
        around: &Surroundings,
        now: Now,
    ) -> Result<GroupHeartbeatResponse> {
        let ShareGroupHeartbeatRequest { group, member_id, member_epoch, topics, client_id, rack } = request;
        ensure!(member_epoch >= -1, InvalidRequest, "{member_epoch} is no member epoch");
        ensure!(rack.as_ref().is_none_or(|rack| rack.len() <= 1024), InvalidRequest, "a rack has at most 1024 bytes");
        let name = group.clone();
        let awaited = self.awaited_topics(&name, &member_id);
        let request = GroupHeartbeatRequest { group, member_id, member_epoch, topics, client_id, ..Default::default() };
        let answer = self.take_beat(Beat { request, kind: GroupKind::Share, rack, streams: None }, around, now)?;
        self.change(&name, now, |group, _| {
            let subscribed = group.stored.members.get(&answer.member_id).map_or(&[][..], |member| &member.subscribed);
            for topic in subscribed.iter().filter(|topic| awaited.is_new(topic)) {
                group.queues.begin_at_start(topic);
            }
            Ok(answer)
        })
    }

    fn awaited_topics(&self, group: &str, member_id: &str) -> Awaited {
        let member = self.groups.get(group).and_then(|group| group.stored.members.get(member_id));
        member.map_or_else(Awaited::default, |member| Awaited {
            names: member.topics.iter().cloned().collect(),
            known: member.subscribed.iter().map(|topic| topic.topic_id).collect(),
        })
    }

    pub fn work_on_queues(
        &mut self,
        call: &QueueCall,
        rules: &Rules,
        naming: Naming,
        now: Now,
    ) -> Result<QueueOutcomes> {
        let fits = (1..=MAX_MEMBER_ID_BYTES).contains(&call.member_id.len());
        ensure!(fits, InvalidRequest, "a member id has 1 to {MAX_MEMBER_ID_BYTES} bytes");
        let lock = Lock {
            holder: call.member_id.as_str().into(),
            retry_token: call.retry_token,
            ends_at: now.ms + rules.lock_ms,
        };
        let mut acquisition = Acquisition { lock, room: Room::new(call.max_records), rules, now: now.ms };
        self.change(&call.group, now, |group, _| {
            group.check_can_be(GroupKind::Share)?;
            let mut outcomes = QueueOutcomes::default();
            for work in &call.queues {
                let had_queues = !group.queues.is_empty();
                group.queues.begin_if_new(work, naming);
                if !had_queues && !group.queues.is_empty() {
                    group.become_share_group()?;
                }
                let untaken = || error!(InvalidRecordState, "the group has taken nothing from this partition").into();
                outcomes.queues.push(match group.queues.get(work.key) {
                    Some(queue) => acquisition.work_on(queue, work),
                    None => QueueOutcome {
                        refusal: (!work.acknowledgements.is_empty()).then(untaken),
                        needs_begin_offset: work.fetchable.is_some(),
                        ..Default::default()
                    },
                });
            }
            Ok(outcomes)
        })
    }

    pub fn reset_queues(
        &mut self,
        request: ResetShareOffsetsRequest,
        lookup: Lookup,
        naming: Naming,
        now: Now,
    ) -> Result<Vec<Result<()>>> {
        let name = &request.group;
        let check = |GroupOffset { topic, partition: index, offset, .. }: &GroupOffset| {
            let state = lookup(topic, *index)?;
            ensure!((0..1 << 62).contains(offset), InvalidRequest, "{offset} is no offset");
            let mut queue = Queue::beginning_at(topic.clone(), *offset, &state.losses);
            queue.first_partitions = Some(naming(state.key())?.partitions);
            Ok((state.key(), queue))
        };
        let checked = Vec::from_iter(request.offsets.iter().map(check));
        crate::offsets::check_all(&checked, request.all_or_none)?;
        self.change(name, now, |group, _| {
            group.check_can_be(GroupKind::Share)?;
            ensure!(group.stored.members.is_empty(), NonEmptyGroup, "group {name:?} has members; stop them first");
            group.become_share_group()?;
            let reset = |checked: Result<(PartitionKey, Queue)>| {
                let (key, mut queue) = checked?;
                queue.first_partitions = group.queues.first_partitions(key.topic_id).or(queue.first_partitions);
                group.queues.insert(key, queue);
                Ok(())
            };
            Ok(checked.into_iter().map(reset).collect())
        })
    }

    /// Each stays until [`Self::bury`] is called for it.
    pub fn dead_letters(&self) -> impl Iterator<Item = DeadLetters> {
        let queues =
            self.groups.iter().flat_map(|(name, group)| group.queues.all.iter().map(move |queue| (name, queue)));
        queues.flat_map(|(group, (key, queue))| {
            queue.dead().map(|(records, death)| DeadLetters {
                group: group.clone(),
                topic: queue.topic.clone(),
                key: *key,
                records,
                death,
            })
        })
    }

    pub fn bury(&mut self, letters: &DeadLetters, now: Now) -> Result<()> {
        self.change(&letters.group, now, |group, _| {
            if let Some(queue) = group.queues.get(letters.key) {
                queue.bury(letters.records.first_offset..letters.records.end_offset);
            }
            Ok(())
        })
    }
}
