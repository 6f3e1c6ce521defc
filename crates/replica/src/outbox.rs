//! The leader's end of a stream: which partition goes next, and how much may be under way.
//!
//! Partitions with news take turns, so that none starves. Those with more than one chunk to send form a backlog, which
//! gets every other message, so that the rest need not wait for it.

use bytes::Bytes;
use minikafka_types::internal::{replica_chunk::Content, *};
use minikafka_types::when_broken;
use std::collections::{BTreeSet, VecDeque};

/// A message takes no further chunk once it is this large.
pub const MESSAGE_BYTES: usize = 1 << 20;
/// Messages that may be unanswered.
const WINDOW: u32 = 3;

#[derive(Default)]
pub struct Outbox {
    unanswered: u32,
    probe_is_due: bool,
    /// The rest of the current turn.
    turn: BTreeSet<PartitionKey>,
    backlog: Backlog,
    backlog_goes_first: bool,
    oversized: Option<Oversized>,
    message: Message,
}

#[derive(Default)]
struct Backlog {
    order: VecDeque<PartitionKey>,
    members: BTreeSet<PartitionKey>,
}

/// A batch that is being sent in parts.
struct Oversized {
    key: PartitionKey,
    chunk: ReplicaChunk,
    unsent: Bytes,
    /// Partitions with another such batch.
    waiting: BTreeSet<PartitionKey>,
}

/// The one being filled.
#[derive(Default)]
struct Message {
    chunks: Vec<ReplicaChunk>,
    bytes: usize,
    source: NextPartition,
}

/// Where a message takes its next partition from. None gets two places in one pass over the backlog.
#[derive(Default)]
enum NextPartition {
    BacklogBeforeTurn {
        places: usize,
    },
    #[default]
    Turn,
    BacklogAfterTurn {
        places: usize,
    },
}

/// How batches travel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Whole,
    InParts,
}

impl Backlog {
    fn push(&mut self, key: PartitionKey) {
        if self.members.insert(key) {
            self.order.push_back(key);
        }
    }

    fn pop(&mut self) -> Option<PartitionKey> {
        let key = self.order.pop_front()?;
        self.members.remove(&key);
        Some(key)
    }
}

impl Outbox {
    pub fn has_room(&self) -> bool {
        self.unanswered < WINDOW
    }

    pub fn has_more(&self) -> bool {
        !self.turn.is_empty() || !self.backlog.order.is_empty()
    }

    pub fn on_answers(&mut self, count: u32) {
        self.unanswered = self.unanswered.saturating_sub(count);
    }

    /// Has the next message ask for an answer, unless one is outstanding anyway.
    pub fn probe(&mut self) {
        self.probe_is_due = true;
    }

    /// `take_news` gives the partitions for a new turn, if one is due.
    pub fn begin_message(&mut self, take_news: impl FnOnce() -> BTreeSet<PartitionKey>) {
        if self.turn.is_empty() {
            self.turn = take_news();
        }
        self.backlog_goes_first = !self.backlog_goes_first;
        let places = if self.backlog_goes_first { self.backlog.order.len() } else { 0 };
        self.message.source = NextPartition::BacklogBeforeTurn { places };
    }

    /// The partition to ask for a chunk now. Absent once the message is ready.
    pub fn next_partition(&mut self) -> Option<PartitionKey> {
        while self.message.bytes < MESSAGE_BYTES {
            let key = self.next_in_line()?;
            match &self.oversized {
                Some(oversized) if oversized.key == key => self.add_part(),
                Some(oversized) if oversized.waiting.contains(&key) => {}
                _ => return Some(key),
            }
        }
        None
    }

    fn next_in_line(&mut self) -> Option<PartitionKey> {
        loop {
            match &mut self.message.source {
                NextPartition::BacklogBeforeTurn { places: 0 } => self.message.source = NextPartition::Turn,
                NextPartition::BacklogAfterTurn { places: 0 } => return None,
                NextPartition::BacklogBeforeTurn { places } | NextPartition::BacklogAfterTurn { places } => {
                    *places -= 1;
                    return self.backlog.pop();
                }
                NextPartition::Turn => match self.turn.pop_first() {
                    Some(key) if self.backlog.members.contains(&key) => {}
                    Some(key) => return Some(key),
                    None => {
                        let places = if self.message.bytes == 0 { self.backlog.order.len() } else { 0 };
                        self.message.source = NextPartition::BacklogAfterTurn { places };
                    }
                },
            }
        }
    }

    /// For a chunk without batches.
    pub fn add(&mut self, chunk: ReplicaChunk) {
        self.message.chunks.push(chunk);
    }

    /// Absent if the batches must wait for another partition's parts. The partition then comes up again by itself.
    pub fn admit(&mut self, key: PartitionKey, batches: &Bytes) -> Option<Packing> {
        when_broken!(SendInParts => return Some(Packing::Whole));
        let needs_parts = batches.len() > 2 * MESSAGE_BYTES;
        if !needs_parts {
            return Some(Packing::Whole);
        }
        let Some(other) = &mut self.oversized else { return Some(Packing::InParts) };
        other.waiting.insert(key);
        None
    }

    pub fn add_batches(&mut self, key: PartitionKey, chunk: ReplicaChunk, batches: Bytes, packing: Packing) {
        match packing {
            Packing::Whole => {
                self.message.bytes += batches.len();
                self.add(ReplicaChunk { content: Some(Content::Batches(batches)), ..chunk });
            }
            Packing::InParts => {
                self.oversized = Some(Oversized { key, chunk, unsent: batches, waiting: BTreeSet::new() });
                self.add_part();
            }
        }
    }

    /// For a partition that has more to send than the chunk that it just gave.
    pub fn add_to_backlog(&mut self, key: PartitionKey) {
        self.backlog.push(key);
    }

    fn add_part(&mut self) {
        let Some(oversized) = &mut self.oversized else { return };
        let key = oversized.key;
        let data = oversized.unsent.split_to(oversized.unsent.len().min(MESSAGE_BYTES));
        self.message.bytes += data.len();
        let part = BatchPart { data, last: oversized.unsent.is_empty() };
        self.message.chunks.push(ReplicaChunk { content: Some(Content::Part(part)), ..oversized.chunk.clone() });
        if let Some(sent) = self.oversized.take_if(|oversized| oversized.unsent.is_empty()) {
            for other in sent.waiting {
                self.backlog.push(other);
            }
        }
        self.backlog.push(key);
    }

    /// Absent if there is nothing to say.
    pub fn finish_message(&mut self) -> Option<ReplicaData> {
        let mut chunks = std::mem::take(&mut self.message).chunks;
        if std::mem::take(&mut self.probe_is_due) && self.unanswered == 0 {
            // It is about no partition, but has content, so it is answered.
            chunks.push(ReplicaChunk { content: Some(Content::Batches(Bytes::new())), ..Default::default() });
        }
        self.unanswered += u32::from(wants_answer(&chunks));
        (!chunks.is_empty()).then_some(ReplicaData { chunks })
    }
}

/// A message of marks alone takes no place in the window.
pub(crate) fn wants_answer(chunks: &[ReplicaChunk]) -> bool {
    chunks.iter().any(|chunk| chunk.content.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Inbox;
    use minikafka_types::TopicId;
    use std::collections::BTreeMap;

    /// Sends batches of the given sizes, by partition, and returns the partitions in the order that they arrive whole.
    fn arrivals(sizes: &[&[usize]]) -> Vec<i32> {
        let keys = (0..).map(|index| PartitionKey { topic_id: TopicId(1), index });
        let mut unsent: BTreeMap<_, _> = keys.zip(sizes.iter().map(|sizes| sizes.iter())).collect();
        let mut news: BTreeSet<_> = unsent.keys().copied().collect();
        let mut outbox = Outbox::default();
        let mut inbox = Inbox::default();
        let mut arrived = Vec::new();
        while !news.is_empty() || outbox.has_more() {
            outbox.begin_message(|| std::mem::take(&mut news));
            while let Some(key) = outbox.next_partition() {
                let Some(size) = unsent[&key].clone().next() else { continue };
                let batches = Bytes::from(vec![0; *size]);
                let Some(packing) = outbox.admit(key, &batches) else { continue };
                unsent.get_mut(&key).unwrap().next();
                outbox.add_batches(key, ReplicaChunk { key: Some(key), ..Default::default() }, batches, packing);
                outbox.add_to_backlog(key);
            }
            for (key, chunk) in inbox.open(outbox.finish_message().unwrap_or_default()).unwrap() {
                let Some(Content::Batches(batches)) = chunk.content else { panic!("{chunk:?}") };
                assert!(sizes[key.index as usize].contains(&batches.len()));
                arrived.push(key.index);
            }
            outbox.on_answers(inbox.take_answers());
            assert!(outbox.has_room());
        }
        arrived
    }

    #[test]
    fn a_long_backlog_does_not_hold_up_other_partitions() {
        assert_eq!(arrivals(&[&[MESSAGE_BYTES; 4], &[10], &[10]]), [0, 1, 2, 0, 0, 0]);
    }

    #[test]
    fn large_batches_go_in_parts_one_at_a_time_and_small_ones_pass_them() {
        assert_eq!(arrivals(&[&[5 * MESSAGE_BYTES], &[3 * MESSAGE_BYTES], &[10]]), [2, 0, 1]);
    }
}
