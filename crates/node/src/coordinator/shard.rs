//! One partition's machine, for the length of one leader epoch.

use super::machine::{Machine, now};
use crate::broker::Replica;
use crate::config::NodeConfig;
use minikafka_runtime::{random, wall_ms, within};
use minikafka_types::api::{Acks, Record};
use minikafka_types::coordinator::{Now, Ticket};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::{Code, Error, LeaderEpoch, Offset, Result, compression::Compression, error, intake, records};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::oneshot;

const COMMIT_MS: u64 = 10_000;
const MAX_WRITE_BYTES: usize = 64 << 20;

pub struct Shard<M: Machine> {
    replica: Arc<Replica>,
    epoch: LeaderEpoch,
    /// A refused write leaves the machine ahead of its log. It is then dropped, and the next call loads another.
    state: Mutex<Option<State<M>>>,
}

struct State<M: Machine> {
    machine: M,
    waiting: BTreeMap<Ticket, oneshot::Sender<Result<M::Reply>>>,
}

/// Clients know these two codes, and look for the coordinator again after either.
pub fn unavailable<M: Machine>(cause: Error) -> Error {
    let has_moved = matches!(cause.code, Code::NotLeader | Code::FencedLeaderEpoch | Code::UnknownLeaderEpoch);
    let code = if has_moved { Code::NotCoordinator } else { Code::CoordinatorNotAvailable };
    Error { code, message: format!("the {}'s coordinator is not available: {cause}", M::OWNER), ..cause }
}

fn moved<M: Machine>() -> Error {
    error!(NotCoordinator, "the {}'s coordinator has moved", M::OWNER)
}

impl<M: Machine> Shard<M> {
    pub(super) async fn load(replica: Arc<Replica>, epoch: LeaderEpoch, config: &NodeConfig) -> Result<Self> {
        let shard = Self { replica, epoch, state: Mutex::default() };
        shard.committed().await?;
        let mut machine = M::new(config);
        let end = shard.replica.commit_point(epoch)?.high_watermark;
        shard.replica.replay(epoch, Offset::ZERO..end, |record| machine.replay(record, now())).await?;
        *shard.state.lock() = Some(State { machine, waiting: BTreeMap::new() });
        Ok(shard)
    }

    pub(super) fn serves_in(&self, epoch: LeaderEpoch) -> bool {
        self.epoch == epoch && self.state.lock().is_some()
    }

    /// Fails the callers that wait, and all later ones.
    pub(super) fn unload(&self) {
        *self.state.lock() = None;
    }

    /// Waits until all that this coordinator has written is committed.
    async fn committed(&self) -> Result<()> {
        let committed = self.replica.when_committed(self.epoch)?;
        let Some(committed) = committed.filter(|_| holds(Guard::ReplyAfterCommit)) else { return Ok(()) };
        let outcome = within(COMMIT_MS, committed).await.and_then(Result::ok);
        outcome.ok_or_else(|| error!(TimedOut, "its replicas do not answer"))?
    }

    fn append(&self, records: &[Record]) -> Result<()> {
        if !records.is_empty() {
            let rules = intake::Rules { max_batch_bytes: MAX_WRITE_BYTES, ..Default::default() };
            let batch = intake::check(&records::encode(records, Compression::None, wall_ms()), &rules, wall_ms())?;
            self.replica.append(batch, Acks::All, Some(self.epoch), minikafka_replica::Beginning::AtZero)?;
        }
        Ok(())
    }

    fn step<T>(&self, step: impl FnOnce(&mut State<M>) -> T) -> Result<T> {
        let mut slot = self.state.lock();
        let state = slot.as_mut().ok_or_else(moved::<M>)?;
        let outcome = step(state);
        let effects = state.machine.take_effects();
        if let Err(cause) = self.append(&effects.records) {
            *slot = None;
            return Err(unavailable::<M>(cause));
        }
        for (ticket, reply) in effects.replies {
            if let Some(waiter) = state.waiting.remove(&ticket) {
                let _ = waiter.send(reply);
            }
        }
        Ok(outcome)
    }

    /// For work that nobody waits for.
    pub(super) fn run_unasked(&self, work: impl FnOnce(&mut M, Now)) -> Result<()> {
        self.step(|state| work(&mut state.machine, now()))
    }

    /// Runs `call`, and answers once everything that the answer rests on is committed.
    pub async fn run<T>(&self, call: impl FnOnce(&mut M, Now) -> Result<T>) -> Result<T> {
        let outcome = self.step(|state| call(&mut state.machine, now()))?;
        self.committed().await.map_err(unavailable::<M>)?;
        outcome
    }

    /// Like [`Self::run`], for a call whose answer waits for other callers.
    pub async fn run_deferred(&self, call: impl FnOnce(&mut M, Ticket, Now)) -> Result<M::Reply> {
        let (waiter, reply) = oneshot::channel();
        let ticket = random();
        self.step(|state| {
            state.waiting.insert(ticket, waiter);
            call(&mut state.machine, ticket, now());
        })?;
        let reply = reply.await.map_err(|_| moved::<M>())?;
        self.committed().await.map_err(unavailable::<M>)?;
        reply
    }
}
