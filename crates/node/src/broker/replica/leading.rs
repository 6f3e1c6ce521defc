//! What a replica does while it leads: take writes, and commit them.

use super::storage::WritePlan;
use super::watchers::Watchers;
use super::{Feed, Replica, Role, State};
use bytes::Bytes;
use minikafka_log::{Caching, Log};
use minikafka_record::batch;
use minikafka_record::buffers::Buffer;
use minikafka_record::intake::Checked;
use minikafka_replica::{Admission, Beginning, Leader};
use minikafka_runtime::{now_ms, wall_ms};
use minikafka_types::api::Acks;
use minikafka_types::internal::PartitionKey;
use minikafka_types::transaction::Gate;
use minikafka_types::{LeaderEpoch, Offset, Result, ensure, error};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::oneshot;

pub(super) struct Leading {
    pub rules: Leader,
    /// The streams that carry this partition.
    pub feeds: Vec<Arc<Feed>>,
    /// In the order of their offsets.
    waiters: VecDeque<Waiter>,
    /// Those with `acks=1`, which wait only until the record would outlast this process.
    hasty_waiters: VecDeque<Waiter>,
    pub gate: Gate,
    pub watchers: Watchers,
    pub sealed_until: Option<minikafka_types::Millis>,
}

/// A producer, and the offset that the high watermark must reach for it.
struct Waiter {
    end: Offset,
    answer: oneshot::Sender<Result<()>>,
}

impl Waiter {
    fn join(queue: &mut VecDeque<Self>, end: Offset) -> oneshot::Receiver<Result<()>> {
        let (answer, outcome) = oneshot::channel();
        while queue.pop_front_if(|waiter| waiter.answer.is_closed()).is_some() {}
        queue.insert(queue.partition_point(|waiter| waiter.end <= end), Self { end, answer });
        outcome
    }

    fn release_to(queue: &mut VecDeque<Self>, reached: Offset) {
        while let Some(waiter) = queue.pop_front_if(|waiter| waiter.end <= reached) {
            waiter.release(Ok(()));
        }
    }
    fn release(self, outcome: Result<()>) {
        // The producer may have given up.
        let _ = self.answer.send(outcome);
    }
}

impl Leading {
    pub fn new(rules: Leader) -> Self {
        Self {
            rules,
            feeds: Vec::new(),
            waiters: VecDeque::new(),
            hasty_waiters: VecDeque::new(),
            gate: Gate::default(),
            watchers: Watchers::default(),
            sealed_until: None,
        }
    }

    pub fn is_fed_by(&self, feed: &Feed) -> bool {
        self.feeds.iter().any(|known| known.stream == feed.stream)
    }

    fn send_marks(&self, key: PartitionKey) {
        for feed in &self.feeds {
            feed.marks.add(key);
        }
    }

    pub fn wait_for(&mut self, end: Offset) -> oneshot::Receiver<Result<()>> {
        Waiter::join(&mut self.waiters, end)
    }

    pub fn release_waiters(self, outcome: Result<()>) {
        for waiter in self.waiters.into_iter().chain(self.hasty_waiters) {
            waiter.release(outcome.clone());
        }
    }
}

/// A batch in the leader's log.
pub struct Appended {
    pub base_offset: Offset,
    /// Of the log.
    pub start: Offset,
    pub append_time: Option<i64>,
    /// Absent if there is nothing to wait for.
    pub committed: Option<oneshot::Receiver<Result<()>>>,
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
    pub(super) fn leading<'a>(
        &self,
        state: &'a mut State,
        epoch: Option<LeaderEpoch>,
    ) -> Result<(&'a mut Leading, &'a mut Log)> {
        self.check_epoch(state, epoch)?;
        match &mut state.role {
            Role::Leader(leading) => Ok((leading, &mut state.log)),
            _ => Err(error!(NotLeader, "broker {} does not lead {self}", self.shared.broker_id())),
        }
    }

    pub(super) fn check_epoch(&self, state: &State, epoch: Option<LeaderEpoch>) -> Result<()> {
        let id = self.shared.broker_id();
        let current = state.partition.leader_epoch;
        let asked = epoch.filter(|epoch| *epoch > LeaderEpoch::NONE).unwrap_or(current);
        ensure!(asked >= current, FencedLeaderEpoch, "{self} has moved on from leader epoch {asked} to {current}");
        ensure!(
            asked == current,
            UnknownLeaderEpoch,
            "broker {id} has not heard of leader epoch {asked} of {self} yet"
        );
        Ok(())
    }

    /// Appends a producer's batch, or finds that it is there already.
    pub fn append(
        self: &Arc<Self>,
        batch: Checked,
        acks: Acks,
        epoch: Option<LeaderEpoch>,
        beginning: Beginning,
    ) -> Result<Appended> {
        let Checked { mut header, mut data } = batch;
        let state = &mut *self.lock();
        let wait_for_all = acks == Acks::All;
        let leader_epoch = state.partition.leader_epoch;
        let append_time = state.config.intake.append_time.then(wall_ms);
        if wait_for_all {
            self.check_min_isr(state, epoch)?;
        }
        if header.is_transactional() {
            self.end_missed_transactions(state)?;
        }
        let start = self.start(state);
        let (leading, log) = self.leading(state, epoch)?;
        self.check_is_unsealed(leading.sealed_until)?;

        // In a later epoch, the producer's first batch may have gone to another leader.
        let beginning = if leader_epoch == LeaderEpoch::default() { beginning } else { Beginning::AtZero };
        let offsets = match log.derived().admit(&header, beginning, &leading.gate)? {
            Admission::Duplicate(offsets) => offsets,
            Admission::New => {
                if let Some(now) = append_time {
                    header.set_append_time(now);
                    header.seal(&mut data);
                }
                self.append_new(state, data)?
            }
        };
        let (leading, log) = self.leading(state, epoch)?;
        let committed = match acks {
            Acks::All if log.high_watermark() < offsets.end => Some(leading.wait_for(offsets.end)),
            Acks::Leader if log.kept_end() < offsets.end => {
                let kept = Waiter::join(&mut leading.hasty_waiters, offsets.end);
                self.write_soon(state, WritePlan::Now);
                Some(kept)
            }
            _ => None,
        };
        self.advance(state);
        self.plan_flushes(state);
        Ok(Appended { base_offset: offsets.start, start, append_time, committed })
    }

    pub(super) fn check_min_isr(&self, state: &mut State, epoch: Option<LeaderEpoch>) -> Result<()> {
        let in_sync = state.partition.isr.len();
        let enough = self.leading(state, epoch)?.0.rules.has_min_isr();
        ensure!(enough, NotEnoughReplicas, "{self} has {in_sync} replicas in sync, fewer than its min.insync.replicas");
        Ok(())
    }

    /// Gives a batch the next offsets, and wakes the followers. The caller must plan flushes.
    pub(super) fn append_new(&self, state: &mut State, mut data: Buffer) -> Result<Range<Offset>> {
        self.check_takes_writes(&state.config)?;
        batch::place(&mut data, state.log.end(), state.partition.leader_epoch);
        self.append_placed(state, data.into())
    }

    pub(super) fn append_placed(&self, state: &mut State, batches: Bytes) -> Result<Range<Offset>> {
        let id = self.shared.broker_id();
        let has_room = !state.disk.dir.is_full.get();
        ensure!(has_room, Storage, "the disk of broker {id} is nearly full: free some space or delete data");
        let (leading, log) = self.leading(state, None)?;
        let base = log.end();
        if let Err(fault) = log.append(batches, Caching::Keep, wall_ms()) {
            return Err(self.on_fault(state, fault));
        }
        if !leading.rules.needs_review() {
            self.shared.to_review.add_quietly(self.key);
        }
        leading.rules.on_append(log.end(), now_ms());
        for feed in &leading.feeds {
            feed.data.add(self.key);
        }
        Ok(base..log.end())
    }

    pub fn commit_point(&self, epoch: LeaderEpoch) -> Result<CommitPoint> {
        let state = &mut *self.lock();
        let has_room = state.disk.dir.takes_records();
        let (leading, log) = self.leading(state, Some(epoch))?;
        Ok(CommitPoint {
            high_watermark: log.high_watermark(),
            in_doubt_to: leading.rules.epoch_start().max(log.high_watermark()),
            can_advance: leading.rules.has_min_isr() && has_room,
        })
    }

    /// Tells when all that is in the log now is committed, unless it is already.
    fn when_committed(self: &Arc<Self>, epoch: LeaderEpoch) -> Result<Option<oneshot::Receiver<Result<()>>>> {
        let state = &mut *self.lock();
        let (leading, log) = self.leading(state, Some(epoch))?;
        let committed = (log.high_watermark() < log.end()).then(|| leading.wait_for(log.end()));
        self.advance(state);
        Ok(committed)
    }

    /// Returns once all that is in the log now is committed. The caller bounds the wait.
    pub async fn all_committed(self: &Arc<Self>, epoch: LeaderEpoch) -> Result<()> {
        let Some(committed) = self.when_committed(epoch)? else { return Ok(()) };
        committed.await.unwrap_or_else(|_| Err(error!(NotLeader, "{self} was closed during the write")))
    }

    /// Moves the high watermark as far as the ISR allows, and answers whoever waited for that.
    pub(super) fn advance(self: &Arc<Self>, state: &mut State) {
        let Role::Leader(leading) = &mut state.role else { return };
        Waiter::release_to(&mut leading.hasty_waiters, state.log.kept_end());
        let compacted_to = state.log.compacted_to();
        if compacted_to > Offset::ZERO && state.log.note_all_compacted_to(leading.rules.all_compacted_to(compacted_to))
        {
            leading.send_marks(self.key);
        }
        let Some(committed) = leading.rules.committed(state.log.safe_end()) else {
            for waiter in leading.waiters.drain(..) {
                waiter.release(Err(error!(
                    NotEnoughReplicasAfterAppend,
                    "{self} fell below its min.insync.replicas during the write"
                )));
            }
            return;
        };
        if state.log.commit(committed) {
            Waiter::release_to(&mut leading.waiters, committed);
            leading.send_marks(self.key);
            leading.watchers.wake();
            self.changed.notify_waiters();
            self.start_as_source_does(state);
            self.plan_flushes(state);
        }
    }

    /// Where a trim before `offset` would let it start. Without one, that is at the high watermark.
    pub(crate) fn check_trim(&self, offset: Option<Offset>) -> Result<Offset> {
        let state = &mut *self.lock();
        ensure!(
            state.config.delete,
            PolicyViolation,
            "{self} is only compacted: add delete to its cleanup.policy to trim it"
        );
        let end = self.leading(state, None)?.1.high_watermark();
        let start = offset.unwrap_or(end);
        ensure!(
            (Offset::ZERO..=end).contains(&start),
            OffsetOutOfRange,
            "cannot trim {self} before offset {start}: its high watermark is {end}"
        );
        Ok(start)
    }

    /// Gives up the records before `offset`, and returns the new start once every replica in sync has saved it.
    pub(crate) async fn trim(self: &Arc<Self>, offset: Offset) -> Result<Offset> {
        let start = {
            let state = &mut *self.lock();
            self.leading(state, None)?.1.forget_damage();
            self.advance_start(state, offset);
            self.start(state)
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
            if let Role::Leader(leading) = &mut state.role {
                leading.send_marks(self.key);
                leading.watchers.wake();
            }
            self.plan_flushes(state);
        }
    }
}
