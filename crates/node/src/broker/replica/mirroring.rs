//! What a leader does for a topic that is, or was, a copy of another cluster's.

use super::storage::PlannedRead;
use super::{Replica, Role, State};
use bytes::Bytes;
use minikafka_metadata::{TopicConfig, mirrors::read_only};
use minikafka_mirror::{Copier, Held, LastBatch, OpenTransactions};
use minikafka_record::batch::Header;
use minikafka_record::control::Marker;
use minikafka_types::api::MirrorState;
use minikafka_types::internal::{FencingToken, ProducerIdAndEpoch};
use minikafka_types::mirrors::is_mirrored_producer;
use minikafka_types::transaction::Outcome;
use minikafka_types::when_broken;
use minikafka_types::{LeaderEpoch, Offset, Result, ensure, error};
use std::sync::Arc;
use tokio::sync::oneshot;

fn open_from_source(state: &State) -> Vec<ProducerIdAndEpoch> {
    let open = state.log.derived().transactions.open().map(|span| span.producer);
    open.filter(|producer| is_mirrored_producer(producer.id)).collect()
}

impl Replica {
    pub fn open_from_source(&self) -> Vec<ProducerIdAndEpoch> {
        open_from_source(&self.lock())
    }

    pub fn check_takes_writes(&self, config: &TopicConfig) -> Result<()> {
        when_broken!(RefuseWritesToMirror => return Ok(()));
        config.mirrored().map_or(Ok(()), |mirroring| Err(read_only(&self.topic, &mirroring.mirror)))
    }

    /// One that goes on from the end of the log.
    pub async fn copier(&self, epoch: LeaderEpoch) -> Result<Copier> {
        let (end, open, planned) = {
            let state = &mut *self.lock();
            let (_, log) = self.leading(state, Some(epoch))?;
            let end = log.end();
            let open = OpenTransactions::of(log.derived().transactions.open());
            (end, open, (log.first_stored() < end).then(|| PlannedRead::of(log, end - 1..end, 1)))
        };
        let last = match planned {
            Some(planned) => LastBatch::of(&self.finish_read(planned).await?)?,
            None => None,
        };
        Ok(Copier::new(epoch, end, last).with_open(open))
    }

    /// Fails unless a copy could be appended.
    pub fn held(&self, epoch: LeaderEpoch) -> Result<Held> {
        let state = &mut *self.lock();
        self.check_min_isr(state, Some(epoch))?;
        let mirroring =
            state.config.mirrored().ok_or_else(|| error!(InvalidRequest, "{self} is no longer mirrored"))?;
        Ok(Held {
            high_watermark: state.log.high_watermark(),
            oldest_open: state.log.derived().transactions.open().map(|span| span.first_offset).min(),
            resumption: mirroring.resumption(self.key.index),
            is_in_doubt: mirroring.divergences.contains_key(&self.key.index),
            is_outrun: false,
        })
    }

    /// Appends what a copier of `epoch` has given out, and tells when that is committed.
    pub fn append_copies(
        self: &Arc<Self>,
        batches: Bytes,
        epoch: LeaderEpoch,
    ) -> Result<oneshot::Receiver<Result<()>>> {
        let state = &mut *self.lock();
        self.check_min_isr(state, Some(epoch))?;
        let is_copying = state.config.mirrored().is_some_and(|mirroring| mirroring.state() == MirrorState::Copying);
        ensure!(is_copying, InvalidRequest, "{self} is no longer being copied");
        ensure!(
            Header::parse(&batches)?.base_offset == state.log.end(),
            OffsetNotAvailable,
            "{self} has grown during the fetch"
        );
        let end = self.append_placed(state, batches)?.end;
        let committed = self.leading(state, None)?.0.wait_for(end);
        self.advance(state);
        self.plan_flushes(state);
        Ok(committed)
    }

    /// Gives up the records that the source has, unless the copy is stopped.
    pub fn trim_as_source(self: &Arc<Self>, start: Offset, epoch: LeaderEpoch) {
        let state = &mut *self.lock();
        let is_copying = state.config.mirrored().is_some_and(|mirroring| mirroring.state() == MirrorState::Copying);
        if is_copying && self.leading(state, Some(epoch)).is_ok() {
            let start = start.min(state.log.high_watermark());
            self.give_up_before(state, start);
        }
    }

    /// The offsets before the source's start are only held by empty batches, which go once they are committed.
    pub(super) fn start_as_source_does(self: &Arc<Self>, state: &mut State) {
        let Some(mirroring) = &state.config.mirroring else { return };
        let start = mirroring.resumption(self.key.index).start;
        if start <= state.log.high_watermark() {
            self.give_up_before(state, start);
        }
    }

    /// Does what an earlier leader, or an earlier attempt, may have left undone.
    pub(super) fn settle_mirroring(self: &Arc<Self>, state: &mut State) {
        if !matches!(state.role, Role::Leader(_)) {
            return;
        }
        self.start_as_source_does(state);
        when_broken!(AbortOnPromotion => return);
        if state.config.mirrored().is_some() {
            return;
        }
        // No marker will come from the source any more, and readers would wait for ever.
        for producer in open_from_source(state) {
            let is_committed =
                state.config.mirroring.as_ref().is_some_and(|mirroring| mirroring.committed.contains(&producer));
            let marker = Marker {
                producer,
                outcome: Outcome::of_commit_flag(is_committed),
                coordinator_epoch: LeaderEpoch::default(),
            };
            if self.end_transaction(state, marker, FencingToken::default()).is_err() {
                return;
            }
            self.advance(state);
        }
    }
}
