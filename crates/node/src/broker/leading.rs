//! What a replica does while it leads: take writes, commit them, and serve reads.

use super::feed::Cursor;
use super::replica::{Replica, Role, State};
use bytes::Bytes;
use minikafka_log::Log;
use minikafka_replica::{Admission, Leader};
use minikafka_runtime::{now_ms, wall_ms};
use minikafka_types::api::{FoundOffset, Record, Seek};
use minikafka_types::batch::{self, Checked};

use minikafka_types::{LeaderEpoch, Offset, Result, ensure, error, records};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::oneshot;

pub struct Leading {
    pub rules: Leader,
    pub cursors: Vec<Cursor>,
    /// Producers, by the offset that the high watermark must reach.
    waiters: VecDeque<(Offset, oneshot::Sender<Result<()>>)>,
}

impl Leading {
    pub fn new(rules: Leader) -> Self {
        Self { rules, cursors: Vec::new(), waiters: VecDeque::new() }
    }

    fn wait_for(&mut self, offset: Offset) -> oneshot::Receiver<Result<()>> {
        let (waiter, committed) = oneshot::channel();
        while self.waiters.pop_front_if(|(_, waiter)| waiter.is_closed()).is_some() {}
        self.waiters.insert(self.waiters.partition_point(|(end, _)| *end <= offset), (offset, waiter));
        committed
    }

    pub fn release_waiters(self, outcome: Result<()>) {
        self.waiters.into_iter().for_each(|(_, waiter)| drop(waiter.send(outcome.clone())));
    }
}

/// A batch in the leader's log.
pub struct Appended {
    pub base_offset: Offset,
    pub append_time: Option<i64>,
    /// Absent if there is nothing to wait for.
    pub committed: Option<oneshot::Receiver<Result<()>>>,
}

/// What a consumer may see of a log.
#[derive(Clone, Copy)]
pub struct Readable {
    pub start: Offset,
    pub high_watermark: Offset,
    pub settled: bool,
}

/// How far a leader's log is known to be committed.
#[derive(Clone, Copy, PartialEq)]
pub struct CommitPoint {
    pub high_watermark: Offset,
    /// From the high watermark to here, an earlier leader may have committed the records.
    pub in_doubt_to: Offset,
    /// There is room for a write, and there are enough replicas to commit it.
    pub can_advance: bool,
}

impl Replica {
    /// The leader's state, if it leads in `epoch`, or in any if none is given.
    fn leading<'a>(&self, state: &'a mut State, epoch: Option<LeaderEpoch>) -> Result<(&'a mut Leading, &'a mut Log)> {
        let (id, current) = (self.shared.context.config.id, state.partition.leader_epoch);
        let asked = epoch.filter(|epoch| *epoch >= 0).unwrap_or(current);
        ensure!(asked >= current, FencedLeaderEpoch, "{self} has moved on from leader epoch {asked} to {current}");
        ensure!(
            asked == current,
            UnknownLeaderEpoch,
            "broker {id} has not heard of leader epoch {asked} of {self} yet"
        );
        match &mut state.role {
            Role::Leader(leading) => Ok((leading, &mut state.log)),
            _ => Err(error!(NotLeader, "broker {id} does not lead {self}")),
        }
    }

    /// Appends a producer's batch, or finds that it is there already.
    pub fn append(
        self: &Arc<Self>,
        batch: Checked,
        wait_for_all: bool,
        epoch: Option<LeaderEpoch>,
    ) -> Result<Appended> {
        let Checked { mut header, mut data, has_null_key } = batch;
        let mut guard = self.lock();
        let state = &mut *guard;
        let (leader_epoch, in_sync, id) =
            (state.partition.leader_epoch, state.partition.isr.len(), self.shared.context.config.id);
        let append_time = state.config.append_time.then(wall_ms);
        ensure!(
            !has_null_key || !state.config.compact,
            InvalidRecord,
            "{self} is compacted, so every record needs a key"
        );
        let (leading, log) = self.leading(state, epoch)?;
        let enough = !wait_for_all || leading.rules.has_min_isr();
        ensure!(enough, NotEnoughReplicas, "{self} has {in_sync} replicas in sync, fewer than its min.insync.replicas");

        let offsets = match log.producers().admit(&header)? {
            Admission::Duplicate(offsets) => offsets,
            Admission::New => {
                ensure!(
                    !self.shared.context.is_disk_full(),
                    Storage,
                    "the disk of broker {id} is nearly full: free some space or delete data"
                );
                if let Some(now) = append_time {
                    header.set_append_time(now);
                    header.seal(&mut data);
                }
                let base = log.end();
                batch::place(&mut data, base, leader_epoch);
                if let Err(fault) = log.append(data.into(), true, wall_ms()) {
                    let unknown = !fault.is_shortage();
                    return Err(self.on_fault(state, fault).with_unknown_outcome(unknown));
                }
                if !leading.rules.needs_review() {
                    self.shared.to_review.add_quietly(self.key);
                }
                leading.rules.on_append(log.end(), now_ms());
                leading.cursors.iter().for_each(|cursor| cursor.feed.data.add(self.key));
                base..log.end()
            }
        };
        let committed = (wait_for_all && log.high_watermark() < offsets.end).then(|| leading.wait_for(offsets.end));
        self.advance(state);
        self.after_change(state);
        Ok(Appended { base_offset: offsets.start, append_time, committed })
    }

    pub fn commit_point(&self, epoch: LeaderEpoch) -> Result<CommitPoint> {
        let state = &mut *self.lock();
        let (leading, log) = self.leading(state, Some(epoch))?;
        Ok(CommitPoint {
            high_watermark: log.high_watermark(),
            in_doubt_to: leading.rules.epoch_start().max(log.high_watermark()),
            can_advance: leading.rules.has_min_isr() && !self.shared.context.is_disk_full(),
        })
    }

    /// Shows `each` the records at `offsets`, committed or not.
    pub async fn replay(
        &self,
        epoch: LeaderEpoch,
        mut offsets: Range<Offset>,
        mut each: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        while !offsets.is_empty() {
            let (read, planned) = {
                let state = &mut *self.lock();
                let planned = state.planned();
                (self.leading(state, Some(epoch))?.1.read(offsets.clone(), 1 << 20), planned)
            };
            for batch in batch::split(self.finish_read(read, planned).await?) {
                let (header, batch) = batch?;
                records::decode(&header, &batch, offsets.start)?.into_iter().try_for_each(&mut each)?;
                offsets.start = header.end_offset();
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Tells when all that is in the log now is committed, unless it is already.
    pub fn when_committed(self: &Arc<Self>, epoch: LeaderEpoch) -> Result<Option<oneshot::Receiver<Result<()>>>> {
        let state = &mut *self.lock();
        let (leading, log) = self.leading(state, Some(epoch))?;
        let committed = (log.high_watermark() < log.end()).then(|| leading.wait_for(log.end()));
        self.advance(state);
        Ok(committed)
    }

    /// Moves the high watermark as far as the ISR allows, and answers whoever waited for that.
    pub(super) fn advance(self: &Arc<Self>, state: &mut State) {
        let Role::Leader(leading) = &mut state.role else { return };
        let Some(committed) = leading.rules.committed(state.log.safe_end()) else {
            for (_, waiter) in leading.waiters.drain(..) {
                let _ = waiter.send(Err(error!(
                    NotEnoughReplicasAfterAppend,
                    "{self} fell below its min.insync.replicas during the write"
                )));
            }
            return;
        };
        if state.log.commit(committed) {
            while let Some((_, waiter)) = leading.waiters.pop_front_if(|(end, _)| *end <= committed) {
                let _ = waiter.send(Ok(()));
            }
            leading.cursors.iter().for_each(|cursor| cursor.feed.marks.add(self.key));
            self.changed.notify_waiters();
            self.after_change(state);
        }
    }

    /// Committed batches from `offset`. With a `max_bytes` of 0 it only checks the offset.
    pub async fn read(
        &self,
        offset: Offset,
        epoch: Option<LeaderEpoch>,
        max_bytes: usize,
    ) -> (Option<Readable>, Result<Bytes>) {
        let (readable, read) = {
            let mut state = self.lock();
            let planned = state.planned();
            let (leading, log) = match self.leading(&mut state, epoch) {
                Ok(leading) => leading,
                Err(error) => return (None, Err(error)),
            };
            let (start, high_watermark) = (log.start(), log.high_watermark());
            let readable = Some(Readable { start, high_watermark, settled: leading.rules.can_show(high_watermark) });
            if !(start..=log.end()).contains(&offset) {
                let error = error!(
                    OffsetOutOfRange,
                    "offset {offset} is out of range: {self} starts at {start} and ends at {high_watermark}"
                );
                return (readable, Err(error));
            }
            (
                readable,
                (offset < high_watermark && max_bytes > 0)
                    .then(|| (log.read(offset..high_watermark, max_bytes), planned)),
            )
        };
        match read {
            Some((read, planned)) => (readable, self.finish_read(read, planned).await),
            None => (readable, Ok(Bytes::new())),
        }
    }

    pub async fn find_offset(&self, seek: Seek, timestamp: i64, epoch: Option<LeaderEpoch>) -> Result<FoundOffset> {
        let found = |offset, timestamp, leader_epoch| FoundOffset { error: None, offset, timestamp, leader_epoch };
        let (search, planned) = {
            let mut state = self.lock();
            let (planned, current) = (state.planned(), state.partition.leader_epoch);
            let (leading, log) = self.leading(&mut state, epoch)?;
            let settled = matches!(seek, Seek::Start | Seek::EpochEnd) || leading.rules.can_show(log.high_watermark());
            ensure!(
                settled,
                OffsetNotAvailable,
                "the new leader of {self} is waiting for its followers to learn where the log ends"
            );
            match seek {
                Seek::Start => return Ok(found(log.start(), -1, log.epochs().at(log.start()))),
                Seek::End => return Ok(found(log.high_watermark(), -1, current)),
                Seek::EpochEnd if !(0..=current.into()).contains(&timestamp) => return Ok(found(-1, -1, -1)),
                Seek::EpochEnd => {
                    let (asked, end) =
                        (timestamp as LeaderEpoch, log.epochs().end_of(timestamp as LeaderEpoch, log.end()));
                    return Ok(found(
                        end.offset,
                        -1,
                        if end.epoch < 0 || asked == current { asked } else { end.epoch },
                    ));
                }
                Seek::Time | Seek::MaxTime => (log.search((seek == Seek::Time).then_some(timestamp)), planned),
            }
        };
        let _turn = self.shared.searches.acquire().await;
        let (offset, timestamp) =
            self.vouch(self.shared.on_disk(move || search.run()).await, planned)?.unwrap_or((-1, -1));
        Ok(found(offset, timestamp, self.lock().log.epochs().at(offset)))
    }

    /// Gives up the records before `offset`, and returns the new start once every replica in sync has saved it.
    pub async fn trim(self: &Arc<Self>, offset: Option<Offset>) -> Result<Offset> {
        let start = {
            let mut state = self.lock();
            ensure!(
                state.config.delete,
                PolicyViolation,
                "{self} is only compacted: add delete to its cleanup.policy to trim it"
            );
            let (_, log) = self.leading(&mut state, None)?;
            let (end, start) = (log.high_watermark(), offset.unwrap_or(log.high_watermark()));
            ensure!(
                (0..=end).contains(&start),
                OffsetOutOfRange,
                "cannot trim {self} before offset {start}: its high watermark is {end}"
            );
            log.forget_damage();
            self.advance_start(&mut state, start);
            state.log.start()
        };
        loop {
            let changed = self.changed.notified();
            if self
                .leading(&mut self.lock(), None)
                .map(|(leading, log)| log.saved_start() >= start && leading.rules.all_start_at(start))?
            {
                return Ok(start);
            }
            changed.await;
        }
    }

    pub(super) fn advance_start(self: &Arc<Self>, state: &mut State, offset: Offset) {
        if state.log.advance_start(offset) {
            if let Role::Leader(leading) = &state.role {
                leading.cursors.iter().for_each(|cursor| cursor.feed.marks.add(self.key));
            }
            self.after_change(state);
        }
    }
}
