//! The transactions in one partition that readers must not pass yet.

use minikafka_record::batch::Header;
use minikafka_types::Offset;
use minikafka_types::internal::{ProducerIdAndEpoch, TransactionSpan};
use minikafka_types::when_broken;
use std::collections::{BTreeMap, VecDeque};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transactions {
    /// By producer.
    open: BTreeMap<i64, TransactionSpan>,
    /// Their markers may yet be truncated. In the order of those.
    ended: VecDeque<TransactionSpan>,
    /// Those whose markers lie before this have been forgotten.
    settled_to: Offset,
}

impl Transactions {
    pub(crate) fn restored(spans: Vec<TransactionSpan>, settled_to: Offset) -> Self {
        let (ended, open): (Vec<_>, Vec<_>) = spans.into_iter().partition(|span| span.marker_offset.is_some());
        Self { open: open.into_iter().map(|span| (span.producer.id, span)).collect(), ended: ended.into(), settled_to }
    }

    pub(crate) fn unsettled(&self) -> impl Iterator<Item = &TransactionSpan> {
        self.open.values().chain(&self.ended)
    }

    pub(crate) fn settled_to(&self) -> Offset {
        self.settled_to
    }

    pub fn open(&self) -> impl Iterator<Item = &TransactionSpan> {
        self.open.values()
    }

    pub fn open_of(&self, producer_id: i64) -> Option<&TransactionSpan> {
        self.open.get(&producer_id)
    }

    /// Whether the producer writes on in a transaction that it has opened in this epoch.
    pub fn continues(&self, producer: ProducerIdAndEpoch) -> bool {
        self.open_of(producer.id).is_some_and(|span| span.producer == producer)
    }

    /// Takes in the next batch of the log, and returns the transaction that it ends.
    pub fn observe(&mut self, batch: &Header, wall_ms: i64) -> Option<TransactionSpan> {
        if !batch.is_transactional() {
            return None;
        }
        let producer = batch.producer();
        if batch.is_control() {
            let ended = TransactionSpan { marker_offset: Some(batch.base_offset), ..self.open.remove(&producer.id)? };
            self.ended.push_back(ended);
            return Some(ended);
        }
        let opened =
            TransactionSpan { producer, first_offset: batch.base_offset, marker_offset: None, began_at: wall_ms };
        self.open.entry(producer.id).or_insert(opened).producer = producer;
        None
    }

    /// Forgets those whose markers are committed.
    pub fn settle(&mut self, high_watermark: Offset) {
        while let Some(span) = self.ended.pop_front_if(|span| span.marker_offset < Some(high_watermark)) {
            self.settled_to = span.marker_offset.map_or(self.settled_to, |marker| marker + 1);
        }
    }

    /// Before this, the outcome of every record is known and committed.
    pub fn stable_offset(&self, high_watermark: Offset) -> Offset {
        self.unsettled().map(|span| span.first_offset).fold(high_watermark, Offset::min)
    }

    /// Whether a truncation takes markers that have been forgotten, so that the log must be read for what it reopens.
    pub fn are_lost_by_truncation(&self, offset: Offset) -> bool {
        offset < self.settled_to
    }

    /// Drops the batches from `offset` on.
    pub fn truncate(&mut self, offset: Offset) {
        self.open.retain(|_, span| span.first_offset < offset);
        while let Some(span) = self.ended.pop_back_if(|span| span.marker_offset >= Some(offset)) {
            when_broken!(ReopenOnTruncation => continue);
            if span.first_offset < offset {
                self.open.insert(span.producer.id, TransactionSpan { marker_offset: None, ..span });
            }
        }
        self.settled_to = self.settled_to.min(offset);
    }

    /// Takes back those that a reading of the whole log has left open.
    pub fn reopen(&mut self, found: Self) {
        for (id, span) in found.open {
            self.open.entry(id).or_insert(span);
        }
    }
}
