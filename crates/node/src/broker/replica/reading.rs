//! What a leading replica shows to consumers and coordinators.

use super::Replica;
use super::storage::PlannedRead;
use bytes::Bytes;
use minikafka_log::{Found, Log};
use minikafka_types::api::{FoundOffset, Record, Seek};
use minikafka_types::{LeaderEpoch, Offset, Result, batch, ensure, error, records};
use std::ops::Range;

const REPLAY_BYTES: usize = 1 << 20;

/// What a consumer may see of a log.
#[derive(Clone, Copy)]
pub struct Readable {
    pub start: Offset,
    pub high_watermark: Offset,
    /// An earlier leader may have shown a higher one.
    pub watermark_trails: bool,
}

/// A leader's answer to a read. Even one that is refused says what there is to read.
pub struct Served {
    pub readable: Readable,
    pub batches: Result<Bytes>,
}

fn found(offset: Offset, leader_epoch: LeaderEpoch) -> FoundOffset {
    FoundOffset { error: None, offset: offset.0, timestamp: -1, leader_epoch: leader_epoch.0 }
}

/// Kafka's OffsetForLeaderEpoch.
fn epoch_end(log: &Log, asked: i64, current: LeaderEpoch) -> FoundOffset {
    let Some(asked) = i32::try_from(asked).ok().filter(|asked| (0..=current.0).contains(asked)).map(LeaderEpoch) else {
        return found(Offset::NONE, LeaderEpoch::NONE);
    };
    let end = log.derived().epochs.end_of(asked, log.end());
    let epoch = if end.epoch == LeaderEpoch::NONE || asked == current { asked } else { end.epoch };
    found(end.offset, epoch)
}

impl Replica {
    /// Committed batches from `offset`. With a `max_bytes` of 0 it only checks the offset.
    ///
    /// It reads on past batches that compaction has emptied: some clients do not move on an answer without a record.
    pub async fn read(&self, mut offset: Offset, epoch: Option<LeaderEpoch>, max_bytes: usize) -> Result<Served> {
        loop {
            let served = self.read_once(offset, epoch, max_bytes).await?;
            let Ok(batches) = &served.batches else { return Ok(served) };
            let emptied_to = batch::headers(batches)
                .try_fold(None, |_, batch| (batch.count == 0).then_some(Some(batch.end_offset())));
            match emptied_to.flatten() {
                Some(end) if end < served.readable.high_watermark => offset = end,
                _ => return Ok(served),
            }
            tokio::task::yield_now().await;
        }
    }

    async fn read_once(&self, offset: Offset, epoch: Option<LeaderEpoch>, max_bytes: usize) -> Result<Served> {
        let (readable, planned) = {
            let state = &mut *self.lock();
            let (leading, log) = self.leading(state, epoch)?;
            let start = log.start();
            let high_watermark = log.high_watermark();
            let readable =
                Readable { start, high_watermark, watermark_trails: !leading.rules.can_show(high_watermark) };
            if !(start..=log.end()).contains(&offset) {
                let error = error!(
                    OffsetOutOfRange,
                    "offset {offset} is out of range: {self} starts at {start} and ends at {high_watermark}"
                );
                return Ok(Served { readable, batches: Err(error) });
            }
            if offset >= high_watermark || max_bytes == 0 {
                return Ok(Served { readable, batches: Ok(Bytes::new()) });
            }
            (readable, PlannedRead::of(log, offset..high_watermark, max_bytes))
        };
        Ok(Served { readable, batches: self.finish_read(planned).await })
    }

    /// Shows `each` the records at `offsets`, committed or not.
    pub async fn replay(
        &self,
        epoch: LeaderEpoch,
        mut offsets: Range<Offset>,
        mut each: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        while !offsets.is_empty() {
            let planned = {
                let state = &mut *self.lock();
                let (_, log) = self.leading(state, Some(epoch))?;
                PlannedRead::of(log, offsets.clone(), REPLAY_BYTES)
            };
            for batch in batch::split(self.finish_read(planned).await?) {
                let (header, batch) = batch?;
                for record in records::decode(&header, &batch, offsets.start)? {
                    each(record)?;
                }
                offsets.start = header.end_offset();
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub async fn find_offset(&self, seek: Seek, timestamp: i64, epoch: Option<LeaderEpoch>) -> Result<FoundOffset> {
        let (search, basis) = {
            let state = &mut *self.lock();
            let current = state.partition.leader_epoch;
            let (leading, log) = self.leading(state, epoch)?;
            let rests_on_watermark = !matches!(seek, Seek::Start | Seek::EpochEnd);
            ensure!(
                !rests_on_watermark || leading.rules.can_show(log.high_watermark()),
                OffsetNotAvailable,
                "the new leader of {self} is waiting for its followers to learn where the log ends"
            );
            let search = match seek {
                Seek::Start if log.start() == log.end() => return Ok(found(log.start(), current)),
                Seek::Start => return Ok(found(log.start(), log.derived().epochs.at(log.start()))),
                Seek::End => return Ok(found(log.high_watermark(), current)),
                Seek::EpochEnd => return Ok(epoch_end(log, timestamp, current)),
                Seek::Time => log.search(Some(timestamp), log.high_watermark()),
                Seek::MaxTime => log.search(None, log.high_watermark()),
            };
            (search, log.basis())
        };
        let _turn = self.shared.searches.acquire().await;
        let outcome = self.shared.on_disk(move || search.run()).await;
        let Some(Found { offset, timestamp }) = self.check_outcome(outcome, basis)? else {
            return Ok(found(Offset::NONE, LeaderEpoch::NONE));
        };
        Ok(FoundOffset { timestamp, ..found(offset, self.lock().log.derived().epochs.at(offset)) })
    }
}
