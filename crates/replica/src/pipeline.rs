//! The first batches that were refused on one connection.
//!
//! A producer that a partition does not know may be one that wrote to an earlier topic of the same name, and then goes
//! on with its sequence. Or it is new, and its first batch was refused while the second was on its way behind it. Taking
//! that second one would put the two out of order.

use minikafka_record::batch::Header;
use minikafka_types::when_broken;
use std::collections::BTreeSet;

const MAX_REFUSALS: usize = 1000;

/// Where a producer that a partition does not know may begin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Beginning {
    AtZero,
    Anywhere,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Refusal {
    producer_id: i64,
    partition: i32,
    topic: String,
}

#[derive(Debug, Default)]
pub struct Pipeline {
    refusals: BTreeSet<Refusal>,
    has_overflowed: bool,
}

impl Pipeline {
    /// The topic is left out, since a batch may have been refused for naming it by an id that was not known yet.
    pub fn beginning(&self, batch: &Header, partition: i32) -> Beginning {
        when_broken!(AwaitFirstBatch => return Beginning::Anywhere);
        let first = Refusal { producer_id: batch.producer_id, partition, topic: String::new() };
        let next = self.refusals.range(&first..).next();
        let is_awaited = next.is_some_and(|next| next.producer_id == first.producer_id && next.partition == partition);
        if is_awaited || self.has_overflowed { Beginning::AtZero } else { Beginning::Anywhere }
    }

    fn refusal(batch: &Header, topic: &str, partition: i32) -> Option<Refusal> {
        let is_first = batch.producer_id >= 0 && batch.base_sequence == 0;
        is_first.then(|| Refusal {
            producer_id: batch.producer_id,
            partition,
            topic: topic.chars().take(250).collect(),
        })
    }

    pub fn on_refused(&mut self, batch: &Header, topic: &str, partition: i32) {
        if let Some(refusal) = Self::refusal(batch, topic, partition) {
            self.has_overflowed |= self.refusals.len() >= MAX_REFUSALS;
            self.refusals.extend((!self.has_overflowed).then_some(refusal));
        }
    }

    pub fn on_taken(&mut self, batch: &Header, topic: &str, partition: i32) {
        if let Some(refusal) = Self::refusal(batch, topic, partition) {
            self.refusals.remove(&refusal);
        }
    }
}

#[test]
fn r10_a_second_batch_does_not_overtake_a_first_that_was_refused() {
    minikafka_types::guards::proven_by(minikafka_types::guards::Guard::AwaitFirstBatch, "left: Anywhere", || {
        let batch = |base_sequence| Header { producer_id: 7, base_sequence, ..Header::default() };
        let mut pipeline = Pipeline::default();
        pipeline.on_refused(&batch(40), "t", 0);
        pipeline.on_refused(&batch(0), "t", 1);
        assert_eq!(pipeline.beginning(&batch(40), 0), Beginning::Anywhere);
        assert_eq!(pipeline.beginning(&batch(2), 1), Beginning::AtZero);
        pipeline.on_taken(&batch(0), "t", 1);
        assert_eq!(pipeline.beginning(&batch(2), 1), Beginning::Anywhere);
    });
}
