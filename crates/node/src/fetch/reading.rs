//! A consumer's read of many partitions. After the first look, only those that have changed cost anything.

use super::Fetch;
use crate::broker::{Asked, COLD_WAIT_MS, DirtySet, Replica, Served, ServedBy, Watcher};
use crate::metrics::Direction;
use crate::{call::MAX_WAIT_MS, caller::Caller, context::Context};
use minikafka_record::batch;
use minikafka_record::control::Aborted;
use minikafka_runtime::{now_ms, within};
use minikafka_types::api::{AbortedTransaction, Isolation, Operation, PartitionBatches};
use minikafka_types::{Code, Error, LeaderEpoch, NodeId, Offset, Result, TopicId, error};
use std::collections::BTreeMap;
use std::sync::Arc;

const DEFAULT_FETCH_BYTES: usize = 1 << 20;
const MAX_FETCH_BYTES: usize = 16 << 20;
/// After copying and checking this much, a fetch lets the writes that share its thread go first.
const LONG_READ_BYTES: usize = 128 << 10;

pub fn limit(max_bytes: u32) -> usize {
    if max_bytes == 0 { DEFAULT_FETCH_BYTES } else { MAX_FETCH_BYTES.min(max_bytes as usize) }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(Arc<str>),
    /// Kafka's form, of which a [`TopicId`] is the first half.
    Id(u128),
}

impl TopicRef {
    pub(crate) fn name(&self, context: &Context) -> Result<Arc<str>> {
        match self {
            Self::Name(name) => Ok(name.clone()),
            Self::Id(id) => {
                let image = context.known_image()?;
                let found = image.topics.get(&TopicId((id >> 64) as u64)).map(|topic| topic.name.as_str().into());
                found.ok_or_else(|| error!(UnknownTopicId, "no topic has the id {id:032x}"))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionRef {
    pub topic: TopicRef,
    pub partition: i32,
}

pub struct Wanted {
    pub partition_ref: PartitionRef,
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    pub max_bytes: u32,
}

/// What a fetch asks of its answer as a whole.
#[derive(Clone, Copy)]
pub struct Terms {
    pub max_wait_ms: u32,
    pub min_bytes: u32,
    pub max_bytes: u32,
    pub isolation: Isolation,
    pub as_stored: bool,
}

/// In the order in which the partitions were added.
pub type SlotNumber = u64;

struct Slot {
    wanted: Wanted,
    watcher: Arc<Watcher>,
    /// Its place among those that are due.
    turn: Option<u64>,
}

#[derive(Default)]
pub struct Reading {
    slots: BTreeMap<SlotNumber, Slot>,
    /// The slots that may have something to say, by turn. Every other one's watcher waits at its leader.
    due: BTreeMap<u64, SlotNumber>,
    changed_slots: Arc<DirtySet<SlotNumber>>,
    /// Numbers both slots and turns.
    counter: u64,
    /// The consumer's, or empty.
    pub rack: String,
}

impl Reading {
    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn add(&mut self, wanted: Wanted) -> SlotNumber {
        let number = self.next_number();
        let watcher = Arc::new(Watcher::new(&self.changed_slots, number));
        self.slots.insert(number, Slot { wanted, watcher, turn: None });
        self.queue(number);
        number
    }

    pub fn change(&mut self, number: SlotNumber, wanted: Wanted) {
        if let Some(slot) = self.slots.get_mut(&number) {
            slot.wanted = wanted;
        }
        self.queue(number);
    }

    pub fn remove(&mut self, number: SlotNumber) {
        self.unqueue(number);
        self.slots.remove(&number);
    }

    pub fn partition_ref(&self, number: SlotNumber) -> &PartitionRef {
        &self.slots[&number].wanted.partition_ref
    }

    pub fn queue_all(&mut self) {
        for number in Vec::from_iter(self.slots.keys().copied()) {
            self.queue(number);
        }
    }

    fn queue(&mut self, number: SlotNumber) {
        let turn = self.next_number();
        if let Some(slot) = self.slots.get_mut(&number).filter(|slot| slot.turn.is_none()) {
            slot.turn = Some(turn);
            self.due.insert(turn, number);
        }
    }

    fn unqueue(&mut self, number: SlotNumber) {
        if let Some(turn) = self.slots.get_mut(&number).and_then(|slot| slot.turn.take()) {
            self.due.remove(&turn);
        }
    }
}

/// One look at the partitions that are due.
#[derive(Default)]
struct Round {
    bytes: usize,
    /// Those whose records are in the answer.
    served: Vec<SlotNumber>,
    /// Records were left out for want of room in the budget.
    starved: bool,
    /// A partition has more than what was read of it.
    has_more: bool,
    /// Or one that is to be read elsewhere.
    has_error: bool,
    /// The files changed beneath a read, which nothing will announce.
    was_disturbed: bool,
    /// Those that wait for the bucket, each with what to say if that takes too long.
    cold: Vec<(SlotNumber, Error)>,
}

/// Its batches, and what the reader must be told of them.
fn shown(served: Served, as_stored: bool) -> Result<PartitionBatches> {
    let batches = served.batches?;
    if !as_stored {
        let batches = Aborted::new(&served.aborted).blank_out(batches);
        return Ok(PartitionBatches { batches, ..Default::default() });
    }
    let aborted = served.aborted.iter();
    let aborted =
        aborted.map(|range| AbortedTransaction { producer_id: range.producer_id, first_offset: range.first_offset.0 });
    Ok(PartitionBatches { batches, aborted: aborted.collect(), ..Default::default() })
}

fn marks_of(served: &Result<Served>) -> PartitionBatches {
    let Ok(Served { readable, .. }) = served else {
        return PartitionBatches { high_watermark: -1, last_stable_offset: -1, start_offset: -1, ..Default::default() };
    };
    PartitionBatches {
        high_watermark: readable.high_watermark.0,
        last_stable_offset: readable.last_stable_offset.0,
        start_offset: readable.start.0,
        unsettled: readable.watermark_trails,
        ..Default::default()
    }
}

impl Fetch {
    /// Waits as `terms` say, and answers for each partition that it has looked at.
    pub(crate) async fn read(
        &self,
        caller: &Caller,
        reading: &mut Reading,
        terms: Terms,
    ) -> BTreeMap<SlotNumber, PartitionBatches> {
        const DISTURBED_MS: u64 = 5;
        let began = now_ms();
        let asked_ms = MAX_WAIT_MS.min(terms.max_wait_ms.into());
        let mut answers = BTreeMap::new();
        loop {
            let round = self.read_due(caller, reading, terms, &mut answers).await;
            // Records that are there, but in the bucket, must not look like none. Any others still end the wait.
            let awaits_bucket = !round.cold.is_empty() && round.bytes == 0;
            let deadline = began + if awaits_bucket { asked_ms.max(COLD_WAIT_MS) } else { asked_ms };
            if awaits_bucket && now_ms() >= deadline {
                for (number, cause) in round.cold {
                    answers.entry(number).and_modify(|part: &mut PartitionBatches| part.error = Some(cause.into()));
                }
                return answers;
            }
            let enough = round.bytes >= (terms.min_bytes as usize).clamp(1, limit(terms.max_bytes));
            let sendable = enough || round.has_more || round.has_error || (round.starved && round.bytes > 0);
            if sendable || now_ms() >= deadline || reading.slots.is_empty() {
                for number in round.served {
                    let PartitionRef { topic, partition } = reading.partition_ref(number);
                    if let Ok(topic) = topic.name(&self.context) {
                        self.context.metrics.count(
                            Direction::Fetched,
                            caller,
                            &topic,
                            *partition,
                            &answers[&number].batches,
                        );
                    }
                    // The others go first next time, so that none starves.
                    reading.unqueue(number);
                    reading.queue(number);
                }
                return answers;
            }
            // Records that wait for company are read again, and hold no memory meanwhile.
            for number in round.served {
                answers.remove(&number);
            }
            let left_ms = deadline.saturating_sub(now_ms());
            let patience_ms = if round.was_disturbed { left_ms.min(DISTURBED_MS) } else { left_ms };
            let news = async {
                if round.starved {
                    self.context.answer_budget.room().await
                } else {
                    reading.changed_slots.woken().await
                }
            };
            within(patience_ms, news).await;
        }
    }

    async fn read_due(
        &self,
        caller: &Caller,
        reading: &mut Reading,
        terms: Terms,
        answers: &mut BTreeMap<SlotNumber, PartitionBatches>,
    ) -> Round {
        for number in reading.changed_slots.take() {
            reading.queue(number);
        }
        let mut charge = self.context.answer_budget.account().charge(0);
        let mut room = self.quotas.fetch_room(caller, limit(terms.max_bytes));
        let mut round = Round::default();
        for number in Vec::from_iter(reading.due.values().copied()) {
            let slot = &reading.slots[&number];
            let nearer = self.nearer_replica(&slot.wanted.partition_ref, &reading.rack);
            let room_here = if nearer.is_some() { 0 } else { room };
            let served = self.read_slot(caller, slot, &reading.rack, terms.isolation, room_here).await;
            let mut part = marks_of(&served);
            let readable_end = served.as_ref().map_or(Offset::NONE, |served| served.readable.end);
            let is_cold = served.as_ref().is_ok_and(|served| served.awaits_bucket);
            match served.and_then(|served| shown(served, terms.as_stored)) {
                Err(cause) if is_cold => round.cold.push((number, cause)),
                Ok(_) if nearer.is_some() => {
                    round.has_error = true;
                    part.preferred_replica = nearer.map(|id| id.0);
                }
                Ok(_) if Offset(slot.wanted.offset) >= readable_end => reading.unqueue(number),
                Ok(read) if read.batches.is_empty() => {}
                Ok(read) if !charge.grow(read.batches.len()) => {
                    room = 0;
                    round.starved = true;
                }
                // Only the first batch of an answer may be over the limit; that one must be, or its consumer would be stuck.
                Ok(PartitionBatches { batches, aborted, .. }) if round.served.is_empty() || batches.len() <= room => {
                    room = room.saturating_sub(batches.len());
                    round.bytes += batches.len();
                    round.served.push(number);
                    round.has_more |=
                        batch::headers(&batches).last().is_some_and(|last| last.end_offset() < readable_end);
                    part.batches = batches;
                    part.aborted = aborted;
                }
                // The answer is as good as full.
                Ok(_) => {
                    room = 0;
                    round.has_more = true;
                }
                Err(error) if error.code == Code::OffsetNotAvailable => round.was_disturbed = true,
                Err(error) => {
                    round.has_error = true;
                    part.error = Some(error.into());
                }
            }
            if part.batches.len() > LONG_READ_BYTES {
                tokio::task::yield_now().await;
            }
            answers.insert(number, part);
        }
        round
    }

    /// The follower to which this broker, as the leader, sends a consumer in `rack`.
    fn nearer_replica(&self, partition_ref: &PartitionRef, rack: &str) -> Option<NodeId> {
        let image = (!rack.is_empty() && self.context.config.selects_by_rack).then(|| self.context.image())?;
        let partition = image
            .topic(&partition_ref.topic.name(&self.context).ok()?)
            .ok()?
            .partition(partition_ref.partition)
            .ok()?;
        image.nearer_replica(partition, rack).filter(|_| partition.leader == Some(self.context.config.id))
    }

    /// The replica that follows here, for a consumer in this broker's rack.
    fn standing_in(&self, topic: &str, partition: i32, rack: &str) -> Option<Arc<Replica>> {
        let image = (self.context.config.rack.as_deref() == Some(rack) && self.context.is_in_touch())
            .then(|| self.context.image())?;
        self.replicas.broker.as_ref()?.replica(image.topic(topic).ok()?.partition(partition).ok()?.key())
    }

    async fn read_slot(
        &self,
        caller: &Caller,
        slot: &Slot,
        rack: &str,
        isolation: Isolation,
        room: usize,
    ) -> Result<Served> {
        let Wanted { partition_ref, offset, leader_epoch, max_bytes } = &slot.wanted;
        let topic = partition_ref.topic.name(&self.context)?;
        let (replica, served_by) = match self.replicas.led(caller, Operation::Read, &topic, partition_ref.partition) {
            Err(error) if error.code == Code::NotLeader => {
                (self.standing_in(&topic, partition_ref.partition, rack).ok_or(error)?, ServedBy::InSyncFollower)
            }
            led => (led?, ServedBy::Leader),
        };
        let asked = Asked {
            offset: Offset(*offset),
            before: None,
            leader_epoch: leader_epoch.map(LeaderEpoch),
            max_bytes: limit(*max_bytes).min(room),
            isolation,
            served_by,
        };
        replica.read(asked, &slot.watcher).await
    }
}
