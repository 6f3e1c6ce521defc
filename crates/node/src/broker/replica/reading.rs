//! What a replica shows to consumers and coordinators.

use super::cold_reading::COLD_WAIT_MS;
use super::storage::PlannedRead;
use super::{Replica, Role, State, Watcher};
use bytes::Bytes;
use minikafka_log::{Basis, Found, Log, Search};
use minikafka_record::batch::Header;
use minikafka_record::{batch, records};
use minikafka_runtime::{now_ms, within};
use minikafka_types::api::{FoundOffset, Isolation, OffsetQuery, Record, Seek};
use minikafka_types::internal::AbortedRange;
use minikafka_types::when_broken;
use minikafka_types::{LeaderEpoch, Offset, Result, ensure, error};
use std::ops::Range;
use std::sync::Arc;

const REPLAY_BYTES: usize = 1 << 20;
/// A larger record is given the time of its batch.
const FIRST_RECORD_BYTES: usize = 64 << 10;

/// What a consumer may see of a log.
#[derive(Clone, Copy)]
pub struct Readable {
    pub start: Offset,
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    /// One of those two, by the reader's isolation.
    pub end: Offset,
    /// An earlier leader may have shown a higher one.
    pub watermark_trails: bool,
}

/// A leader's answer to a read. Even one that is refused says what there is to read.
pub struct Served {
    pub readable: Readable,
    pub batches: Result<Bytes>,
    /// For a reader of committed records: the aborted transactions among the batches.
    pub aborted: Vec<AbortedRange>,
    /// The batches are on their way from there, and the watcher is woken when asking again may help.
    pub awaits_bucket: bool,
}

/// What a consumer asks of a log.
#[derive(Clone, Copy)]
pub struct Asked {
    pub offset: Offset,
    /// No batch is wanted that begins here or later.
    pub before: Option<Offset>,
    pub leader_epoch: Option<LeaderEpoch>,
    /// 0 only checks the offset.
    pub max_bytes: usize,
    pub isolation: Isolation,
    pub served_by: ServedBy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ServedBy {
    Leader,
    InSyncFollower,
}

fn readable_end(log: &Log, isolation: Isolation) -> Offset {
    match isolation {
        Isolation::Committed => log.last_stable_offset(),
        Isolation::Uncommitted => log.high_watermark(),
    }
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
    /// It reads on past batches that compaction has emptied: some clients do not move on an answer without a record.
    /// `watcher` is woken once the same read would give another answer.
    pub async fn read(&self, mut asked: Asked, watcher: &Arc<Watcher>) -> Result<Served> {
        loop {
            let served = self.read_once(asked, watcher).await?;
            let Ok(batches) = &served.batches else { return Ok(served) };
            let emptied_to = batch::headers(batches)
                .try_fold(None, |_, batch| (batch.count == 0).then_some(Some(batch.end_offset())));
            match emptied_to.flatten() {
                Some(end) if end < served.readable.end => asked.offset = end,
                _ => return Ok(served),
            }
            tokio::task::yield_now().await;
        }
    }

    /// For a reader that has nothing else to do while the bucket answers.
    pub async fn read_patiently(&self, asked: Asked) -> Result<Served> {
        let watcher = Arc::new(Watcher::new(&Arc::default(), 0));
        let deadline = now_ms() + COLD_WAIT_MS;
        loop {
            let served = self.read(asked, &watcher).await?;
            if !served.awaits_bucket || now_ms() >= deadline {
                return Ok(served);
            }
            within(deadline.saturating_sub(now_ms()), watcher.changed_slots.woken()).await;
        }
    }

    /// Registers `watcher`, if this replica has the role that the reader counts on.
    fn readable(&self, state: &mut State, asked: Asked, watcher: &Arc<Watcher>) -> Result<Readable> {
        let id = self.shared.broker_id();
        let watermark_trails = if asked.served_by == ServedBy::Leader {
            let (leading, log) = self.leading(state, asked.leader_epoch)?;
            leading.watchers.add(watcher);
            !leading.rules.can_show(log.high_watermark())
        } else {
            self.check_epoch(state, asked.leader_epoch)?;
            // Only the leader can tell that an offset is out of range.
            let can_serve = state.partition.isr.contains(&id)
                && state.log.damage().is_none()
                && (state.log.start().max(self.start(state))..=state.log.end()).contains(&asked.offset);
            match &mut state.role {
                Role::Follower(following) if can_serve => following.watchers.add(watcher),
                _ => return Err(error!(NotLeader, "broker {id} cannot stand in for the leader of {self}")),
            }
            true
        };
        let log = &state.log;
        let start = self.start(state);
        let mut end = readable_end(log, asked.isolation).max(start.min(log.high_watermark()));
        when_broken!(FollowerShowsOnlyCommitted => if asked.served_by == ServedBy::InSyncFollower { end = log.end() });
        Ok(Readable {
            start,
            high_watermark: log.high_watermark(),
            last_stable_offset: log.last_stable_offset(),
            end: asked.before.map_or(end, |before| before.min(end)),
            watermark_trails,
        })
    }

    async fn read_once(&self, asked: Asked, watcher: &Arc<Watcher>) -> Result<Served> {
        let Asked { offset, max_bytes, isolation, .. } = asked;
        let (mut served, planned, may_be_aborted) = {
            let state = &mut *self.lock();
            let readable @ Readable { start, high_watermark, .. } = self.readable(state, asked, watcher)?;
            let log = &state.log;
            let nothing = Served { readable, batches: Ok(Bytes::new()), aborted: Vec::new(), awaits_bucket: false };
            if !(start..=log.end()).contains(&offset) {
                let error = error!(
                    OffsetOutOfRange,
                    "offset {offset} is out of range: {self} starts at {start} and ends at {high_watermark}"
                );
                return Ok(Served { batches: Err(error), ..nothing });
            }
            if offset >= readable.end || max_bytes == 0 {
                return Ok(nothing);
            }
            if offset < log.start() {
                return Ok(match self.read_cold(offset..readable.end, max_bytes, watcher) {
                    Ok(piece) if isolation == Isolation::Committed => {
                        Served { batches: Ok(piece.batches), aborted: piece.aborted, ..nothing }
                    }
                    Ok(piece) => Served { batches: Ok(piece.batches), ..nothing },
                    Err(cause) => Served { batches: Err(cause), awaits_bucket: true, ..nothing },
                });
            }
            let may_be_aborted = isolation == Isolation::Committed && log.has_aborts();
            (nothing, PlannedRead::of(log, offset..readable.end, max_bytes), may_be_aborted)
        };
        let basis = planned.basis;
        served.batches = self.finish_read(planned).await;
        if may_be_aborted && let Ok(batches) = &served.batches {
            match self.aborted_among(batches, basis).await {
                Ok(aborted) => served.aborted = aborted,
                Err(error) => served.batches = Err(error),
            }
        }
        Ok(served)
    }

    pub(super) async fn aborted_among(&self, batches: &[u8], basis: Basis) -> Result<Vec<AbortedRange>> {
        let mut transactional = batch::headers(batches).filter(Header::is_transactional);
        let Some(first) = transactional.next() else { return Ok(Vec::new()) };
        let offsets = first.base_offset..transactional.last().unwrap_or(first).end_offset();
        let lookup = {
            let log = &self.lock().log;
            // The index forgets what retention has taken.
            ensure!(offsets.start >= log.first_stored(), OffsetNotAvailable, "{self} changed during the read");
            log.find_aborted(offsets.clone())
        };
        let found = if lookup.needs_disk() {
            self.read_on_disk(move || lookup.run(offsets)).await
        } else {
            lookup.run(offsets)
        };
        self.check_outcome(found, basis)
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

    async fn first_record_from(&self, offset: Offset, query: &OffsetQuery) -> Result<FoundOffset> {
        let disk = self.disk();
        let start = self.start(&self.lock());
        let leader_epoch = query.leader_epoch.map(LeaderEpoch);
        let (offset, isolation) = (offset.max(start), query.isolation());
        let asked = Asked { offset, before: None, leader_epoch, max_bytes: 1, isolation, served_by: ServedBy::Leader };
        // A slow bucket must not take the turns of those who read the disk.
        let is_local = offset >= self.lock().log.start();
        let _turn = if is_local { Some(disk.searches.acquire().await) } else { None };
        let served = self.read_patiently(asked).await?;
        let batches = if offset < served.readable.end { served.batches? } else { Bytes::new() };
        let Some((header, batch)) = batch::split(batches).next().transpose()? else {
            return Ok(found(Offset::NONE, LeaderEpoch::NONE));
        };
        // A marker, or a batch that compaction has emptied, still has a time.
        let first = records::decode_within(&header, &batch, offset, FIRST_RECORD_BYTES)?.records.into_iter().next();
        let timestamp = first.as_ref().and_then(|record| record.timestamp).unwrap_or(header.max_timestamp);
        let offset = first.map_or(offset.max(header.base_offset), |record| Offset(record.offset));
        Ok(FoundOffset { timestamp, ..found(offset, header.leader_epoch) })
    }

    pub async fn find_offset(&self, seek: Seek, query: &OffsetQuery) -> Result<FoundOffset> {
        let timestamp = query.timestamp;
        if seek == Seek::Offset {
            return self.first_record_from(Offset(timestamp), query).await;
        }
        let (search, basis, cold) = {
            let state = &mut *self.lock();
            let current = state.partition.leader_epoch;
            let start = self.start(state);
            let (leading, log) = self.leading(state, query.leader_epoch.map(LeaderEpoch))?;
            let end = readable_end(log, query.isolation());
            let rests_on_watermark = !matches!(seek, Seek::Start | Seek::LocalStart | Seek::EpochEnd);
            ensure!(
                !rests_on_watermark || leading.rules.can_show(log.high_watermark()),
                OffsetNotAvailable,
                "the new leader of {self} is waiting for its followers to learn where the log ends"
            );
            let at =
                |offset| found(offset, if offset == log.end() { current } else { log.derived().epochs.at(offset) });
            let search = match seek {
                Seek::Start => return Ok(at(start)),
                Seek::LocalStart => return Ok(at(start.max(log.start()))),
                Seek::LastUploaded => return Ok(self.last_uploaded()),
                Seek::End => return Ok(found(end, current)),
                Seek::EpochEnd => return Ok(epoch_end(log, timestamp, current)),
                Seek::Time | Seek::Offset => log.search(Some(timestamp), end),
                Seek::MaxTime => log.search(None, end),
            };
            (search.not_before(start), log.basis(), start..log.start())
        };
        if seek == Seek::Time
            && let Some(found) = self.find_cold(cold.clone(), timestamp).await?
        {
            return Ok(found);
        }
        let local = self.search_disk(search, basis).await?;
        if seek == Seek::MaxTime
            && let Some(found) = self.find_cold_highest(cold, local.timestamp).await?
        {
            return Ok(found);
        }
        Ok(local)
    }

    async fn search_disk(&self, search: Search, basis: Basis) -> Result<FoundOffset> {
        let disk = self.disk();
        let _turn = disk.searches.acquire().await;
        let outcome = self.read_on_disk(move || search.run()).await;
        let Some(Found { offset, timestamp }) = self.check_outcome(outcome, basis)? else {
            return Ok(found(Offset::NONE, LeaderEpoch::NONE));
        };
        Ok(FoundOffset { timestamp, ..found(offset, self.lock().log.derived().epochs.at(offset)) })
    }
}
