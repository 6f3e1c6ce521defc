//! The runtime for state machines that are kept in an internal topic: one for each partition that this broker leads.
//!
//! It loads a machine from its log, appends what each call writes, and answers after the commit. A refused write is
//! rolled back by loading again. While a partition can commit nothing, its committed state can still be read.

mod frozen;
mod locator;
mod machine;
mod shard;

pub use locator::Locator;
pub use machine::{Effects, Machine};
pub use shard::Shard;

use crate::broker::{Broker, Replica};
use crate::context::Context;
use frozen::Frozen;
use minikafka_metadata::TopicImage;
use minikafka_runtime::sleep_ms;
use minikafka_types::{LeaderEpoch, Result, ensure, error};
use shard::{Runner, unavailable};
use std::sync::Arc;
use tokio::sync::Mutex;

const TICK_MS: u64 = 200;
const CLEAN_UP_TICKS: u64 = 300;

pub fn partition_of<M: Machine>(owner: &str) -> i32 {
    minikafka_record::partition_for_key(owner.as_bytes(), M::PARTITIONS)
}

pub struct Coordinators<M: Machine> {
    context: Arc<Context>,
    broker: Arc<Broker>,
    /// By partition.
    slots: Vec<Slot<M>>,
    runner: Runner<M>,
}

/// Each is locked while it loads, so that nobody is answered from half a state.
struct Slot<M: Machine> {
    shard: Mutex<Option<Arc<Shard<M>>>>,
    frozen: Mutex<Option<Frozen<M>>>,
}

/// How current a read must be.
#[derive(Clone, Copy)]
pub enum Reading<'a> {
    /// With every write for this owner that any coordinator has acknowledged.
    Latest(&'a str),
    /// For people, to whom a deposed coordinator's answer does no harm.
    Description,
}

impl<M: Machine> Coordinators<M> {
    pub fn new(context: Arc<Context>, broker: Arc<Broker>, runner: Runner<M>) -> Arc<Self> {
        let slots = (0..M::PARTITIONS).map(|_| Slot { shard: Mutex::default(), frozen: Mutex::default() }).collect();
        Arc::new(Self { context, broker, slots, runner })
    }

    /// The replica of a partition that this broker leads, and its leader epoch.
    fn led_replica(&self, index: i32) -> Result<(Arc<Replica>, LeaderEpoch)> {
        let image = self.context.image();
        let topic = image.topic(M::TOPIC)?;
        let partition = topic.partition(index)?;
        Ok((self.broker.led(&image, topic, partition)?, partition.leader_epoch))
    }

    fn is_frozen(&self, index: i32) -> bool {
        let point = self.led_replica(index).and_then(|(replica, epoch)| replica.commit_point(epoch));
        point.is_ok_and(|point| !point.can_advance)
    }

    /// Answers from committed state, also while the disk is full or the partition lacks replicas.
    pub async fn read<T>(&self, index: i32, reading: Reading<'_>, call: impl FnOnce(&M) -> Result<T>) -> Result<T> {
        if self.is_frozen(index) {
            return self.read_frozen(index, reading, call).await;
        }
        let answer = |machine: &mut M, _| {
            if matches!(reading, Reading::Latest(_)) {
                machine.write_barrier();
            }
            call(machine)
        };
        self.shard(index).await?.run(answer).await
    }

    async fn read_frozen<T>(&self, index: i32, reading: Reading<'_>, call: impl FnOnce(&M) -> Result<T>) -> Result<T> {
        if matches!(reading, Reading::Latest(_)) {
            // In the place of the barrier, the controller confirms that nobody else leads.
            self.broker.confirm_metadata().await.map_err(unavailable::<M>)?;
        }
        let mut slot = self.slots[index as usize].frozen.lock().await;
        let (replica, epoch) = self.led_replica(index).map_err(unavailable::<M>)?;
        let point = replica.commit_point(epoch).map_err(unavailable::<M>)?;
        let frozen = match slot.take().filter(|frozen| frozen.is_at(epoch, point)) {
            Some(frozen) => frozen,
            None => Frozen::load(&replica, epoch, point, &self.context.config).await.map_err(unavailable::<M>)?,
        };
        let frozen = slot.insert(frozen);
        if let Reading::Latest(owner) = reading {
            ensure!(
                !frozen.in_doubt.contains(owner),
                CoordinatorNotAvailable,
                "the last commit of {} {owner:?} is in doubt until {replica} has enough replicas in sync",
                M::OWNER
            );
        }
        frozen.machine.follow_restores(&self.context.image().successors, machine::now());
        call(&frozen.machine)
    }

    pub async fn shard(&self, index: i32) -> Result<Arc<Shard<M>>> {
        let shard = self.load(index).await?;
        if !self.context.image().successors.is_empty() {
            shard.run_ahead(|machine, now| machine.follow_restores(&self.context.image().successors, now))?;
        }
        Ok(shard)
    }

    async fn load(&self, index: i32) -> Result<Arc<Shard<M>>> {
        let slot = self.slots.get(index as usize).ok_or_else(|| error!(InvalidRequest, "no such coordinator"))?;
        let mut slot = slot.shard.lock().await;
        let led = self.led_replica(index);
        let is_current = |shard: &Shard<M>| led.as_ref().is_ok_and(|(_, epoch)| shard.serves_in(*epoch));
        if let Some(stale) = slot.take_if(|shard| !is_current(shard)) {
            stale.unload();
        }
        let (replica, epoch) = led.map_err(unavailable::<M>)?;
        if let Some(shard) = &*slot {
            return Ok(shard.clone());
        }
        let loaded = Box::pin(Shard::load(replica, epoch, &self.context.config, self.runner.clone())).await;
        Ok(slot.insert(loaded.map_err(unavailable::<M>)?).clone())
    }

    /// Those that are at hand, by partition.
    pub fn loaded(&self) -> impl Iterator<Item = (i32, Arc<Shard<M>>)> {
        (0..).zip(&self.slots).filter_map(|(index, slot)| Some((index, slot.shard.try_lock().ok()?.clone()?)))
    }

    /// The partitions that `topic` says this broker leads.
    pub fn led(&self, topic: &TopicImage) -> Result<Vec<i32>> {
        ensure!(
            topic.partitions.len() == M::PARTITIONS,
            CoordinatorNotAvailable,
            "{} must have {} partitions",
            M::TOPIC,
            M::PARTITIONS
        );
        let led = topic.partitions.iter().filter(|partition| partition.leader == Some(self.context.config.id));
        Ok(led.map(|partition| partition.index).collect())
    }

    /// Lets time pass for every machine, and lets go of partitions that have moved.
    pub async fn run(self: Arc<Self>) {
        for turn in 1u64.. {
            sleep_ms(TICK_MS).await;
            let image = self.context.image();
            let topic = image.topic(M::TOPIC).ok().filter(|_| image.is_internal(M::TOPIC));
            let Some(led) = topic.and_then(|topic| self.led(topic).ok()) else { continue };
            let mut ticks = Vec::new();
            for (index, slot) in (0..).zip(&self.slots) {
                if let Ok(mut frozen) = slot.frozen.try_lock() {
                    frozen.take_if(|_| !self.is_frozen(index));
                }
                if slot.shard.try_lock().is_ok_and(|shard| shard.is_some() || led.contains(&index)) {
                    ticks.push(self.tick(index, turn));
                }
            }
            futures::future::join_all(ticks).await;
        }
    }

    async fn tick(&self, index: i32, turn: u64) -> Result<()> {
        self.shard(index).await?.run_ahead(|machine, now| {
            machine.tick(now);
            if turn.is_multiple_of(CLEAN_UP_TICKS) {
                machine.clean_up(&self.context.image(), now);
            }
        })
    }
}
