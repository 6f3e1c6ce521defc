//! The sequences of idempotent producers. Followers keep them too, so a retry is known after a failover.

use crate::Beginning;
use minikafka_record::batch::Header;
use minikafka_record::control::Marker;
use minikafka_types::internal::{ProducerBatch, ProducerHistory, ProducerIdAndEpoch};
use minikafka_types::when_broken;
use minikafka_types::{LeaderEpoch, Offset, Result, ensure};
use std::collections::BTreeMap;
use std::ops::Range;

/// Five can be in flight, and one more is left when all of those are truncated.
const BATCHES_KEPT: usize = 6;
/// Per partition. Beyond it, those that were quiet longest are forgotten.
const MAX_PRODUCERS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Producers {
    pub by_id: BTreeMap<i64, ProducerHistory>,
    /// A producer below this may have been forgotten. It is told so, and goes on in a new epoch.
    pub forgotten_below: i64,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    New,
    /// The log holds this batch already, at these offsets.
    Duplicate(Range<Offset>),
}

impl Producers {
    pub fn admit(&self, batch: &Header) -> Result<Admission> {
        self.admit_from(batch, Beginning::AtZero)
    }

    pub fn admit_from(&self, batch: &Header, beginning: Beginning) -> Result<Admission> {
        let id = batch.producer_id;
        let epoch = i32::from(batch.producer_epoch);
        let sequence = batch.base_sequence;
        when_broken!(DropDuplicates => return Ok(Admission::New));
        if id < 0 {
            return Ok(Admission::New);
        }
        let known = self.by_id.get(&id).map_or(&[][..], |history| &history.batches);
        let same = |old: &&ProducerBatch| {
            (old.epoch, old.first_sequence, old.last_offset_delta) == (epoch, sequence, batch.last_offset_delta)
        };
        if let Some(old) = known.iter().find(same) {
            return Ok(Admission::Duplicate(old.base_offset..old.base_offset + i64::from(old.last_offset_delta) + 1));
        }
        let expected = match known.last() {
            None if id < self.forgotten_below => {
                when_broken!(RefuseForgottenProducer => return Ok(Admission::New));
                // It may as well be a new one whose first batch is still to come.
                ensure!(
                    sequence == 0,
                    UnknownProducerId,
                    "producer {id} sent sequence {sequence}, but is not known here any more"
                );
                sequence
            }
            None if beginning == Beginning::Anywhere => sequence,
            Some(last) if epoch <= last.epoch => {
                ensure!(
                    epoch == last.epoch,
                    InvalidProducerEpoch,
                    "producer {id} has moved on from epoch {epoch} to {}",
                    last.epoch
                );
                last.first_sequence.wrapping_add(last.last_offset_delta).wrapping_add(1) & i32::MAX
            }
            _ => 0,
        };
        ensure!(
            sequence == expected,
            OutOfOrderSequence,
            "producer {id} sent sequence {sequence}, but {expected} is next"
        );
        Ok(Admission::New)
    }

    /// Refuses a producer that a batch or a marker of a later epoch has fenced.
    pub fn check_epoch(&self, producer: ProducerIdAndEpoch) -> Result<()> {
        let ProducerIdAndEpoch { id, epoch } = producer;
        let latest = self.by_id.get(&id).and_then(|history| history.batches.last()).map_or(epoch, |last| last.epoch);
        when_broken!(FenceAtPartition => return Ok(()));
        ensure!(epoch >= latest, InvalidProducerEpoch, "producer {id} has moved on from epoch {epoch} to {latest}");
        Ok(())
    }

    pub fn coordinator_epoch(&self, id: i64) -> Option<LeaderEpoch> {
        self.by_id.get(&id)?.coordinator_epoch
    }

    /// Refuses a marker whose coordinator has a successor that has written here.
    pub fn check_coordinator(&self, id: i64, epoch: LeaderEpoch) -> Result<()> {
        let latest = self.coordinator_epoch(id).unwrap_or(epoch);
        when_broken!(FenceOldCoordinator => return Ok(()));
        ensure!(
            epoch >= latest,
            TransactionCoordinatorFenced,
            "the coordinator of producer {id} has moved on from epoch {epoch} to {latest}"
        );
        Ok(())
    }

    pub(crate) fn observe_coordinator(&mut self, marker: &Marker) {
        if let Some(history) = self.by_id.get_mut(&marker.producer.id) {
            history.coordinator_epoch = Some(marker.coordinator_epoch);
        }
    }

    /// A marker that raises the epoch counts as a batch with sequence -1, so that 0 is next.
    pub fn observe(&mut self, batch: &Header, wall_ms: i64) {
        let Header { producer_id: id, base_offset, last_offset_delta, .. } = *batch;
        // A source's producers never write here, and forgetting one would put all of ours in doubt.
        if id < 0 || minikafka_types::mirrors::is_mirrored_producer(id) {
            return;
        }
        let history = self.by_id.entry(id).or_insert_with(|| ProducerHistory { id, ..Default::default() });
        let epoch = batch.producer_epoch.into();
        history.last_seen = wall_ms;
        if batch.is_control() && history.batches.last().is_some_and(|last| last.epoch >= epoch) {
            return;
        }
        if history.batches.len() >= BATCHES_KEPT {
            history.batches.remove(0);
            history.has_older = true;
        }
        let first_sequence = batch.base_sequence;
        history.batches.push(ProducerBatch { epoch, first_sequence, last_offset_delta, base_offset });
        if self.by_id.len() > MAX_PRODUCERS {
            self.keep_latest(MAX_PRODUCERS * 9 / 10);
        }
    }

    /// Forgets all but the `count` producers that wrote last.
    pub fn keep_latest(&mut self, count: usize) {
        let latest = |history: &ProducerHistory| history.batches.last().map(|batch| batch.base_offset);
        let mut offsets: Vec<_> = self.by_id.values().map(latest).collect();
        if let Some(last_to_go) = offsets.len().checked_sub(count + 1) {
            let limit = *offsets.select_nth_unstable(last_to_go).1;
            self.forget(|history| latest(history) <= limit);
        }
    }

    pub fn forget(&mut self, unwanted: impl Fn(&ProducerHistory) -> bool) {
        for (id, _) in self.by_id.extract_if(.., |_, history| unwanted(history)) {
            self.forgotten_below = self.forgotten_below.max(id.saturating_add(1));
        }
    }

    /// The producers whose earlier batches must be read from the log if it loses the batch that holds `offset`, and
    /// all after it.
    pub fn lost_by_truncation(&self, offset: Offset) -> Vec<i64> {
        let goes = |batch: &ProducerBatch| batch.base_offset + i64::from(batch.last_offset_delta) >= offset;
        let is_lost = |history: &&ProducerHistory| history.has_older && history.batches.iter().all(goes);
        self.by_id.values().filter(is_lost).map(|history| history.id).collect()
    }

    /// Drops the batches from `offset` on.
    pub fn truncate(&mut self, offset: Offset) {
        self.by_id.retain(|_, history| {
            history.batches.retain(|batch| batch.base_offset < offset);
            !history.batches.is_empty()
        });
    }

    /// Takes back what the log still had of the `lost` producers. The rest of them count as forgotten.
    pub fn restore(&mut self, lost: &[i64], mut found: Producers) {
        for id in lost.iter().filter(|id| !found.by_id.contains_key(id)) {
            self.forgotten_below = self.forgotten_below.max(id.saturating_add(1));
        }
        self.by_id.append(&mut found.by_id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use minikafka_types::{Code, guards::Guard, guards::proven_by};

    fn batch(producer_epoch: i16, base_sequence: i32, base_offset: i64) -> Header {
        Header {
            producer_id: 7,
            producer_epoch,
            base_sequence,
            base_offset: Offset(base_offset),
            last_offset_delta: 1,
            ..Header::default()
        }
    }

    #[test]
    fn r10_a_retry_gets_its_first_offsets_until_they_are_cut() {
        proven_by(Guard::DropDuplicates, "left: Ok(New)", || {
            let mut producers = Producers::default();
            for batch in [batch(0, 0, 10), batch(0, 2, 12)].iter() {
                producers.observe(batch, 0);
            }
            assert_eq!(producers.admit(&batch(0, 2, 0)), Ok(Admission::Duplicate(Offset(12)..Offset(14))));
            assert_eq!(producers.lost_by_truncation(Offset(12)), []);
            producers.truncate(Offset(12));
            assert_eq!(producers.admit(&batch(0, 2, 0)), Ok(Admission::New));
            assert_eq!(producers.admit(&batch(0, 4, 0)).unwrap_err().code, Code::OutOfOrderSequence);
        });
    }

    #[test]
    fn a_truncation_within_its_oldest_remembered_batch_loses_a_producer() {
        let mut producers = Producers::default();
        for number in 0..7 {
            producers.observe(&batch(0, number * 2, i64::from(number) * 2), 0);
        }
        assert_eq!([2, 3, 4].map(|offset| producers.lost_by_truncation(Offset(offset)).len()), [1, 1, 0]);
    }

    #[test]
    fn sequences_wrap_and_old_epochs_are_fenced() {
        let mut producers = Producers::default();
        producers.observe(&batch(1, i32::MAX, 0), 0);
        assert_eq!(producers.admit(&batch(1, 1, 0)), Ok(Admission::New));
        assert_eq!(producers.admit(&batch(2, 0, 0)), Ok(Admission::New));
        assert_eq!(producers.admit(&batch(0, 0, 0)).unwrap_err().code, Code::InvalidProducerEpoch);
    }

    #[test]
    fn the_table_is_bounded_and_a_forgotten_producer_goes_on_in_a_new_epoch() {
        let mut producers = Producers::default();
        for id in 0..30_000 {
            producers.observe(&Header { producer_id: id, ..batch(0, 0, id * 2) }, 0);
        }
        assert!(producers.by_id.len() <= MAX_PRODUCERS);
        assert_eq!(producers.admit(&batch(0, 2, 0)).unwrap_err().code, Code::UnknownProducerId);
        assert_eq!(producers.admit(&batch(1, 0, 0)), Ok(Admission::New));
    }

    #[test]
    fn r10_forgetting_one_producer_lets_no_other_skip_its_first_batch() {
        proven_by(Guard::RefuseForgottenProducer, ".is_err()", || {
            let mut producers = Producers::default();
            producers.observe(&Header { producer_id: 1000, ..batch(0, 0, 0) }, 0);
            producers.forget(|_| true);
            assert!(producers.admit(&batch(0, 2, 0)).is_err());
            assert_eq!(producers.admit(&batch(0, 0, 0)), Ok(Admission::New));
        });
    }
}
