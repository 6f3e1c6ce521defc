//! Noticing a transaction whose marker the source compacted away. It would take the outcome of its producer's next one.

use minikafka_record::batch::Header;
use minikafka_record::control::Marker;
use minikafka_types::Offset;
use minikafka_types::internal::{ProducerIdAndEpoch, TransactionSpan};
use minikafka_types::mirrors::mirrored_producer;
use minikafka_types::transaction::Outcome;
use std::collections::BTreeMap;

struct Open {
    first_offset: Offset,
    producer_epoch: i32,
}

/// Those of the copy, by their producers.
#[derive(Default)]
pub struct OpenTransactions {
    open: BTreeMap<i64, Open>,
    last_gap: Option<Offset>,
    /// Those of the second protocol that were seen to commit, since this was last emptied.
    pub(crate) commits: Vec<ProducerIdAndEpoch>,
}

impl OpenTransactions {
    pub fn of<'a>(spans: impl Iterator<Item = &'a TransactionSpan>) -> Self {
        let entry = |span: &TransactionSpan| {
            (span.producer.id, Open { first_offset: span.first_offset, producer_epoch: span.producer.epoch })
        };
        Self { open: spans.map(entry).collect(), ..Self::default() }
    }

    pub(crate) fn on_gap(&mut self, offset: Offset) {
        self.last_gap = Some(offset);
    }

    /// Returns where the transaction begins that this batch shows to have ended in a gap.
    pub(crate) fn on_batch(&mut self, batch: &Header, data: &[u8]) -> Option<Offset> {
        if !batch.is_transactional() {
            return None;
        }
        let id = mirrored_producer(batch.producer_id);
        let producer_epoch = i32::from(batch.producer_epoch);
        let open = self.open.remove(&id).unwrap_or(Open { first_offset: batch.base_offset, producer_epoch });
        // A marker may carry the next epoch.
        let epochs_passed = producer_epoch - open.producer_epoch - i32::from(batch.is_control());
        let has_gap = self.last_gap > Some(open.first_offset);
        let has_ended = epochs_passed > 0 && has_gap;
        let is_commit = || Marker::parse(batch, data).is_some_and(|marker| marker.outcome == Outcome::Commit);
        if producer_epoch == open.producer_epoch + 1 && !has_gap && is_commit() {
            self.commits.push(ProducerIdAndEpoch { id, epoch: open.producer_epoch });
        }
        if !batch.is_control() {
            self.open.insert(id, Open { producer_epoch, ..open });
        }
        has_ended.then_some(open.first_offset)
    }
}
