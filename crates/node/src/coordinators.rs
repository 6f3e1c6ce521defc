//! The group coordinators of this broker: one for each partition of `__consumer_offsets` that it leads.

use crate::broker::{Broker, CommitPoint, Replica};
use crate::context::Context;
use minikafka_groups::{Coordinator, Now, Reply, Ticket};
use minikafka_metadata::TopicImage;
use minikafka_runtime::{now_ms, random, sleep_ms, wall_ms, within};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::{
    Code, Error, LeaderEpoch, OFFSETS_TOPIC, Result, batch, compression::Compression, ensure, error, records,
};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::oneshot;

pub const OFFSETS_PARTITIONS: usize = 16;
const TICK_MS: u64 = 200;
const CLEAN_UP_TICKS: u64 = 300;
const COMMIT_MS: u64 = 10_000;

pub fn partition_of(group: &str) -> i32 {
    minikafka_types::partition_for_key(group.as_bytes(), OFFSETS_PARTITIONS)
}

pub struct Coordinators {
    context: Arc<Context>,
    broker: Arc<Broker>,
    /// Locked while loading, so that nobody is answered from half a state.
    shards: [tokio::sync::Mutex<Option<Arc<Shard>>>; OFFSETS_PARTITIONS],
    frozen: [tokio::sync::Mutex<Option<Frozen>>; OFFSETS_PARTITIONS],
}

/// The committed state of a partition that can commit nothing more for now.
struct Frozen {
    epoch: LeaderEpoch,
    point: CommitPoint,
    coordinator: Coordinator,
    /// Groups with later records that may have been acknowledged.
    in_doubt: BTreeSet<String>,
}

/// What a read is about.
#[derive(Clone, Copy)]
pub enum Reading<'a> {
    /// A group's offsets, which must include every commit that any coordinator has acknowledged.
    Offsets(&'a str),
    /// For people, to whom a deposed coordinator's answer does no harm.
    Description,
}

/// A coordinator for the length of one leader epoch.
pub struct Shard {
    replica: Arc<Replica>,
    epoch: LeaderEpoch,
    /// Absent once it has failed to write, and so is ahead of its log.
    state: Mutex<Option<State>>,
}

struct State {
    coordinator: Coordinator,
    waiting: BTreeMap<Ticket, oneshot::Sender<Result<Reply>>>,
}

fn now() -> Now {
    Now { ms: now_ms(), wall_ms: wall_ms() }
}

/// Group clients know these two, and look for the coordinator again after either.
fn unavailable(cause: Error) -> Error {
    let moved = matches!(cause.code, Code::NotLeader | Code::FencedLeaderEpoch | Code::UnknownLeaderEpoch);
    let code = if moved { Code::NotCoordinator } else { Code::CoordinatorNotAvailable };
    Error { code, message: format!("the group's coordinator is not available: {cause}"), ..cause }
}

impl Frozen {
    async fn load(replica: &Replica, epoch: LeaderEpoch, point: CommitPoint, context: &Context) -> Result<Self> {
        let (mut coordinator, mut in_doubt) = (Coordinator::new(context.config.groups), BTreeSet::new());
        replica.replay(epoch, 0..point.high_watermark, |record| coordinator.replay(record, now())).await?;
        let doubt = |record| {
            in_doubt.insert(minikafka_groups::key_of(&record)?.group);
            Ok(())
        };
        replica.replay(epoch, point.high_watermark..point.in_doubt_to, doubt).await?;
        Ok(Self { epoch, point, coordinator, in_doubt })
    }
}

impl Shard {
    async fn load(replica: Arc<Replica>, epoch: LeaderEpoch, context: &Context) -> Result<Self> {
        let shard = Self { replica, epoch, state: Mutex::default() };
        shard.committed().await?;
        let mut coordinator = Coordinator::new(context.config.groups);
        let end = shard.replica.commit_point(epoch)?.high_watermark;
        shard.replica.replay(epoch, 0..end, |record| coordinator.replay(record, now())).await?;
        *shard.state.lock() = Some(State { coordinator, waiting: BTreeMap::new() });
        Ok(shard)
    }

    /// Waits until all that this coordinator has written is committed.
    async fn committed(&self) -> Result<()> {
        let Some(committed) = self.replica.when_committed(self.epoch)?.filter(|_| holds(Guard::ReplyAfterCommit))
        else {
            return Ok(());
        };
        within(COMMIT_MS, committed)
            .await
            .and_then(Result::ok)
            .ok_or_else(|| error!(TimedOut, "its replicas do not answer"))?
    }

    fn step<T>(&self, step: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut slot = self.state.lock();
        let state = slot.as_mut().ok_or_else(|| error!(NotCoordinator, "the group's coordinator has moved"))?;
        let outcome = step(state);
        let effects = std::mem::take(&mut state.coordinator.effects);
        if !effects.records.is_empty() {
            let encoded = records::encode(&effects.records, Compression::None, wall_ms());
            let appended =
                batch::check(&encoded, 64 << 20).and_then(|batch| self.replica.append(batch, true, Some(self.epoch)));
            if let Err(cause) = appended {
                *slot = None;
                return Err(unavailable(cause));
            }
        }
        for (ticket, reply) in effects.replies {
            state.waiting.remove(&ticket).map(|waiter| waiter.send(reply));
        }
        Ok(outcome)
    }

    /// Runs `call`, and answers once everything that the answer rests on is committed.
    pub async fn run<T>(&self, call: impl FnOnce(&mut Coordinator, Now) -> Result<T>) -> Result<T> {
        let outcome = self.step(|state| call(&mut state.coordinator, now()))?;
        self.committed().await.map_err(unavailable).and(outcome)
    }

    /// Like [`Self::run`], for a call whose answer waits for other members.
    pub async fn run_deferred(&self, call: impl FnOnce(&mut Coordinator, Ticket, Now)) -> Result<Reply> {
        let ((waiter, reply), ticket) = (oneshot::channel(), random());
        self.step(|state| {
            state.waiting.insert(ticket, waiter);
            call(&mut state.coordinator, ticket, now());
        })?;
        let reply = reply.await.map_err(|_| error!(NotCoordinator, "the group's coordinator has moved"))?;
        self.committed().await.map_err(unavailable).and(reply)
    }
}

impl Coordinators {
    pub fn new(context: Arc<Context>, broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { context, broker, shards: Default::default(), frozen: Default::default() })
    }

    /// The replica of a partition that this broker leads, and its leader epoch.
    fn led_replica(&self, index: i32) -> Result<(Arc<Replica>, LeaderEpoch)> {
        let image = self.context.image();
        let topic = image.topic(OFFSETS_TOPIC)?;
        let partition = topic.partition(index)?;
        Ok((self.broker.led(&image, topic, partition)?, partition.leader_epoch))
    }

    fn is_frozen(&self, index: i32) -> bool {
        let point = self.led_replica(index).and_then(|(replica, epoch)| replica.commit_point(epoch));
        point.is_ok_and(|point| !point.can_advance)
    }

    /// Answers from committed state, also while the disk is full or the partition lacks replicas.
    pub async fn read<T>(
        &self,
        index: i32,
        reading: Reading<'_>,
        call: impl FnOnce(&Coordinator) -> Result<T>,
    ) -> Result<T> {
        if !self.is_frozen(index) {
            let answer = |coordinator: &mut Coordinator, _| {
                if matches!(reading, Reading::Offsets(_)) {
                    coordinator.write_barrier();
                }
                call(coordinator)
            };
            return self.shard(index).await?.run(answer).await;
        }
        if matches!(reading, Reading::Offsets(_)) {
            // In the place of the barrier, the controller vouches that nobody else leads.
            self.broker.confirm_metadata().await.map_err(unavailable)?;
        }
        let mut slot = self.frozen[index as usize].lock().await;
        let (replica, epoch) = self.led_replica(index).map_err(unavailable)?;
        let point = replica.commit_point(epoch).map_err(unavailable)?;
        let frozen = match slot.take().filter(|frozen| frozen.epoch == epoch && frozen.point == point) {
            Some(frozen) => slot.insert(frozen),
            None => slot.insert(Frozen::load(&replica, epoch, point, &self.context).await.map_err(unavailable)?),
        };
        if let Reading::Offsets(group) = reading {
            ensure!(
                !frozen.in_doubt.contains(group),
                CoordinatorNotAvailable,
                "the last commit of group {group:?} is in doubt until {replica} has enough replicas in sync"
            );
        }
        call(&frozen.coordinator)
    }

    pub async fn shard(&self, index: i32) -> Result<Arc<Shard>> {
        let mut slot = self.shards[index as usize].lock().await;
        let led = self.led_replica(index);
        let current =
            |shard: &Shard| led.as_ref().is_ok_and(|(_, epoch)| *epoch == shard.epoch) && shard.state.lock().is_some();
        if let Some(stale) = slot.take_if(|shard| !current(shard)) {
            stale.state.lock().take();
        }
        let (replica, epoch) = led.map_err(unavailable)?;
        if slot.is_none() {
            *slot = Some(Arc::new(Shard::load(replica, epoch, &self.context).await.map_err(unavailable)?));
        }
        slot.clone().ok_or_else(crate::peers::unexpected)
    }

    /// The partitions that `topic` says this broker leads.
    pub fn led(&self, topic: &TopicImage) -> Result<Vec<i32>> {
        ensure!(
            topic.partitions.len() == OFFSETS_PARTITIONS,
            CoordinatorNotAvailable,
            "{OFFSETS_TOPIC} must have {OFFSETS_PARTITIONS} partitions"
        );
        Ok(topic
            .partitions
            .iter()
            .filter(|partition| partition.leader == Some(self.context.config.id))
            .map(|partition| partition.index)
            .collect())
    }

    /// Ends sessions and old groups, and lets go of partitions that have moved.
    pub async fn run(self: Arc<Self>) {
        for turn in 1u64.. {
            sleep_ms(TICK_MS).await;
            let image = self.context.image();
            let Ok(led) = image.topic(OFFSETS_TOPIC).and_then(|topic| self.led(topic)) else { continue };
            for (index, slot) in (0..).zip(&self.frozen) {
                if let Ok(mut slot) = slot.try_lock() {
                    slot.take_if(|_| !self.is_frozen(index));
                }
            }
            let held = |index: &i32| {
                self.shards[*index as usize].try_lock().is_ok_and(|slot| slot.is_some() || led.contains(index))
            };
            let ticks = (0..OFFSETS_PARTITIONS as i32).filter(held).map(|index| {
                let coordinators = &self;
                async move {
                    coordinators.shard(index).await?.step(|State { coordinator, .. }| {
                        coordinator.tick(now());
                        if turn % CLEAN_UP_TICKS == 0 {
                            let image = coordinators.context.image();
                            coordinator.clean_up(|id| image.topics.contains_key(&id), now());
                        }
                    })
                }
            });
            futures::future::join_all(ticks).await;
        }
    }
}
