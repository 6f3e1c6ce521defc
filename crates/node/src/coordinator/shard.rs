//! One partition's machine, for the length of one leader epoch.

use super::machine::{Effects, Machine, now};
use crate::broker::Replica;
use crate::config::NodeConfig;
use minikafka_record::compression::Compression;
use minikafka_record::{intake, records};
use minikafka_runtime::{random, sleep_ms, wall_ms, within};
use minikafka_types::api::Acks;
use minikafka_types::coordinator::{Now, Ticket};
use minikafka_types::internal::MarkerTarget;
use minikafka_types::when_broken;
use minikafka_types::{Code, Error, LeaderEpoch, Offset, Result, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::{Notify, oneshot};

const COMMIT_MS: u64 = 10_000;
/// How long postponed records wait for further changes.
const GATHER_MS: u64 = 10;
const MAX_WRITE_BYTES: usize = 64 << 20;

pub struct Shard<M: Machine> {
    replica: Arc<Replica>,
    epoch: LeaderEpoch,
    /// A refused write leaves the machine ahead of its log. It is then dropped, and the next call loads another.
    state: Mutex<Option<State<M>>>,
    runner: Runner<M>,
    /// Notified when the machine has written something, or is gone.
    pub changed: Notify,
}

/// Sets a side effect going. It is called under the shard's lock.
pub type Runner<M> = Arc<dyn Fn(Arc<Shard<M>>, <M as Machine>::SideEffect) + Send + Sync>;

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
    pub(super) async fn load(
        replica: Arc<Replica>,
        epoch: LeaderEpoch,
        config: &NodeConfig,
        runner: Runner<M>,
    ) -> Result<Arc<Self>> {
        let shard = Arc::new(Self { replica, epoch, state: Mutex::default(), runner, changed: Notify::new() });
        shard.await_commit().await?;
        let mut machine = M::new(config, epoch);
        let end = shard.replica.commit_point(epoch)?.high_watermark;
        shard.replica.replay(epoch, Offset::ZERO..end, |record| machine.replay(record, now())).await?;
        *shard.state.lock() = Some(State { machine, waiting: BTreeMap::new() });
        // For the side effects that its predecessor left undone.
        shard.step(|_| ())?;
        Ok(shard)
    }

    /// Whether it is still the coordinator, as far as this node knows.
    pub fn is_serving(&self) -> bool {
        self.state.lock().is_some() && self.replica.commit_point(self.epoch).is_ok()
    }

    pub fn leadership(&self) -> MarkerTarget {
        MarkerTarget { key: self.replica.key, leader_epoch: self.epoch }
    }

    /// Looks at the machine as it is, committed or not.
    pub fn peek<T>(&self, look: impl FnOnce(&M) -> T) -> Option<T> {
        self.state.lock().as_ref().map(|state| look(&state.machine))
    }

    pub(super) fn serves_in(&self, epoch: LeaderEpoch) -> bool {
        self.epoch == epoch && self.state.lock().is_some()
    }

    /// Fails the callers that wait, and all later ones.
    pub(super) fn unload(&self) {
        *self.state.lock() = None;
        self.changed.notify_waiters();
    }

    /// Waits until all that this coordinator has written is committed. After an error it may yet be.
    pub async fn committed(self: &Arc<Self>) -> Result<()> {
        if self.peek(M::has_postponed) != Some(false) {
            sleep_ms(GATHER_MS).await;
            self.step(|state| state.machine.store_postponed()).map_err(|cause| cause.with_unknown_outcome(true))?;
        }
        self.await_commit().await.map_err(|cause| unavailable::<M>(cause.with_unknown_outcome(true)))
    }

    async fn await_commit(&self) -> Result<()> {
        when_broken!(ReplyAfterCommit => return Ok(()));
        let outcome = within(COMMIT_MS, self.replica.all_committed(self.epoch)).await;
        outcome.ok_or_else(|| error!(TimedOut, "its replicas do not answer"))?
    }

    fn append(&self, effects: &Effects<M>) -> Result<()> {
        if effects.records.is_empty() {
            return Ok(());
        }
        self.changed.notify_waiters();
        let rules = intake::Rules { max_batch_bytes: MAX_WRITE_BYTES, ..Default::default() };
        let batch = intake::check(&records::encode(&effects.records, Compression::None, wall_ms()), &rules, wall_ms())?;
        self.replica.append(batch, Acks::All, Some(self.epoch), minikafka_replica::Beginning::AtZero).map(drop)
    }

    fn step<T>(self: &Arc<Self>, step: impl FnOnce(&mut State<M>) -> T) -> Result<T> {
        let mut slot = self.state.lock();
        let state = slot.as_mut().ok_or_else(moved::<M>)?;
        let outcome = step(state);
        let effects = state.machine.take_effects();
        if let Err(cause) = self.append(&effects) {
            *slot = None;
            return Err(unavailable::<M>(cause));
        }
        for (ticket, reply) in effects.replies {
            if let Some(waiter) = state.waiting.remove(&ticket) {
                let _ = waiter.send(reply);
            }
        }
        for side_effect in effects.side_effects {
            (self.runner)(self.clone(), side_effect);
        }
        Ok(outcome)
    }

    /// Runs `work` without waiting for the commit, so what it returns is no answer for a client yet.
    pub fn run_ahead<T>(self: &Arc<Self>, work: impl FnOnce(&mut M, Now) -> T) -> Result<T> {
        self.step(|state| work(&mut state.machine, now()))
    }

    /// Runs `call`, and answers once everything that the answer rests on is committed.
    pub async fn run<T>(self: &Arc<Self>, call: impl FnOnce(&mut M, Now) -> Result<T>) -> Result<T> {
        let outcome = self.run_ahead(call)?;
        self.committed().await?;
        outcome
    }

    /// Like [`Self::run`], for a call whose answer waits for other callers.
    pub async fn run_deferred(self: &Arc<Self>, call: impl FnOnce(&mut M, Ticket, Now)) -> Result<M::Reply> {
        let (waiter, reply) = oneshot::channel();
        let ticket = random();
        self.step(|state| {
            state.waiting.insert(ticket, waiter);
            call(&mut state.machine, ticket, now());
        })?;
        let reply = reply.await.map_err(|_| moved::<M>())?;
        self.committed().await?;
        reply
    }
}
