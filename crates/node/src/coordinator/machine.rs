//! What the runtime asks of a state machine.

use crate::config::NodeConfig;
use minikafka_metadata::Image;
use minikafka_runtime::{now_ms, wall_ms};
use minikafka_types::coordinator::{Now, Successors, Ticket};
use minikafka_types::{LeaderEpoch, Result, api::Record};

/// The state of one partition of an internal topic. It has no clock and does no I/O.
pub trait Machine: Sized + Send + Sync + 'static {
    const TOPIC: &'static str;
    const PARTITIONS: usize;
    /// About the most that is not compacted yet when it is loaded.
    const SEGMENT_BYTES: usize;
    /// What its records belong to, for messages.
    const OWNER: &'static str;

    /// An answer that waits for other callers.
    type Reply: Send;

    /// Work outside the machine, which must wait until its records are committed.
    type SideEffect: Send;

    /// `epoch` is the leader epoch of its partition.
    fn new(config: &NodeConfig, epoch: LeaderEpoch) -> Self;

    /// Takes in a committed record while it is being loaded.
    fn replay(&mut self, record: Record, now: Now) -> Result<()>;

    /// The name of whatever a stored record belongs to.
    fn owner_of(record: &Record) -> Result<String>;

    /// What the calls since the last time have left to do.
    fn take_effects(&mut self) -> Effects<Self>;

    /// Whether it holds back records, so as to write them once for several calls. No answer is given before them.
    fn has_postponed(&self) -> bool {
        false
    }

    fn store_postponed(&mut self) {}

    /// Leaves a record that changes nothing. Its commit proves that this is still the coordinator.
    fn write_barrier(&mut self);

    /// Called before it is used, while any topic has been restored.
    fn follow_restores(&mut self, _: &Successors, _: Now) {}

    /// Called several times a second.
    fn tick(&mut self, now: Now);

    /// Called about once a minute.
    fn clean_up(&mut self, image: &Image, now: Now);
}

pub struct Effects<M: Machine> {
    /// Any number, under any keys. They go into one batch, so all of them are stored or none.
    pub records: Vec<Record>,
    pub replies: Vec<(Ticket, Result<M::Reply>)>,
    pub side_effects: Vec<M::SideEffect>,
}

pub fn now() -> Now {
    Now { ms: now_ms(), wall_ms: wall_ms() }
}
