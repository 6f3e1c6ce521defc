//! One replica: its log and its present role, behind one lock.
//!
//! The rules are in `minikafka_replica`. The files here put questions to them and carry out the answers.

mod cleaning;
mod cold_reading;
mod facts;
mod feeding;
mod following;
mod leading;
mod mirroring;
mod reading;
mod relocating;
mod resuming;
mod storage;
mod tiering;
mod transactions;
mod undoing;
mod uploading;
mod watchers;

pub use cold_reading::COLD_WAIT_MS;
pub use facts::ReplicaFacts;
pub(crate) use feeding::{Feed, Outgoing, Placement, Sent};
pub use leading::{Appended, CommitPoint};
pub use reading::{Asked, Served, ServedBy};
pub(crate) use relocating::CopyOrigin;
pub use undoing::SEALED_MS;
pub use uploading::{Cut, Standing};
pub use watchers::Watcher;

use super::dirty_set::DirtySet;
use super::shared::{LogDisk, ReplicaContext};
use crate::log_dirs::LogDir;
use following::Following;
use leading::Leading;
use minikafka_log::{Limits, Log};
use minikafka_metadata::TopicConfig;
use minikafka_replica::{Follower, Leader, Round};
use minikafka_runtime::now_ms;
use minikafka_types::internal::{Partition, PartitionKey};
use minikafka_types::{Offset, error, when_broken};
use parking_lot::{Mutex, MutexGuard};
use relocating::Moving;
use std::sync::Arc;
use storage::WritePlan;
use tokio::sync::Notify;

pub struct Replica {
    pub key: PartitionKey,
    pub topic: String,
    /// It is from before the broker's start, and the machine has kept its unsynced writes.
    pub(super) is_intact: bool,
    shared: Arc<ReplicaContext>,
    state: Mutex<State>,
    /// Notified when the high watermark, the start, the role or the files change.
    pub changed: Notify,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// It was on disk when the broker started.
    Recovered,
    Created,
}

pub(super) struct State {
    pub log: Log,
    disk: Arc<LogDisk>,
    moving: Option<Box<Moving>>,
    /// For the last step of a move between disks.
    is_held_still: bool,
    pub partition: Arc<Partition>,
    config: Arc<TopicConfig>,
    role: Role,
    /// Of the last time that it followed.
    last_round: Round,
    syncing: bool,
    write_plan: WritePlan,
    save_planned: bool,
    /// Retention or a mirror's source has moved the start here, and the controller is yet to be told.
    wanted_start: Offset,
    /// A restore point is yet to read its records, as they were at the cut.
    is_cut: bool,
}

enum Role {
    Idle,
    Leader(Box<Leading>),
    Follower(Following),
    /// Its directory is no longer its own.
    Closed,
}

impl Role {
    fn is_active(&self) -> bool {
        matches!(self, Self::Leader(_) | Self::Follower(_))
    }

    fn is_closed(&self) -> bool {
        matches!(self, Self::Closed)
    }
}

pub fn limits(config: &TopicConfig) -> Limits {
    let must_close_ms = if config.compact { config.max_compaction_lag_ms } else { u64::MAX };
    Limits {
        segment_bytes: config.segment_bytes,
        segment_ms: config.segment_ms.min(must_close_ms),
        flush_messages: config.unsynced_limit(),
    }
}

impl std::fmt::Display for Replica {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.topic, self.key.index)
    }
}

impl Replica {
    pub(super) fn new(
        shared: &Arc<ReplicaContext>,
        disk: &Arc<LogDisk>,
        key: PartitionKey,
        topic: &str,
        log: Log,
        origin: Origin,
    ) -> Arc<Self> {
        let state = State {
            log,
            partition: Default::default(),
            config: Default::default(),
            role: Role::Idle,
            last_round: Round::default(),
            syncing: false,
            write_plan: WritePlan::None,
            disk: disk.clone(),
            moving: None,
            is_held_still: false,
            save_planned: false,
            wanted_start: Offset::ZERO,
            is_cut: false,
        };
        Arc::new(Self {
            key,
            topic: topic.into(),
            is_intact: disk.store.intact && origin == Origin::Recovered,
            shared: shared.clone(),
            state: Mutex::new(state),
            changed: Notify::new(),
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn disk(&self) -> Arc<LogDisk> {
        self.lock().disk.clone()
    }

    pub(crate) fn log_dir(&self) -> Arc<LogDir> {
        self.lock().disk.dir.clone()
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.lock().config.clone()
    }

    /// The state that it acts on.
    pub fn partition(&self) -> Arc<Partition> {
        self.lock().partition.clone()
    }

    pub(super) fn directory_name(&self) -> String {
        format!("{}-{}", self.topic, self.key.index)
    }

    /// Takes up the role that `partition` gives it. `fetcher` belongs to the leader, if that is another broker.
    pub(super) fn assume(
        self: &Arc<Self>,
        partition: &Arc<Partition>,
        config: &Arc<TopicConfig>,
        min_isr: usize,
        fetcher: Option<Arc<DirtySet>>,
    ) {
        let state = &mut *self.lock();
        let id = self.shared.broker_id();
        let leads = partition.leader == Some(id);
        let old = std::mem::replace(&mut state.partition, partition.clone());
        let same_epoch = old.leader_epoch == partition.leader_epoch;
        if leads {
            let metrics = &self.shared.context.metrics;
            metrics.leader_elections.inc_by((!same_epoch).into());
            metrics.isr_changes.inc_by((old.isr != partition.isr && !old.replicas.is_empty()).into());
        }
        // A topic that opts out from now on is owed its sync within `flush.ms`.
        state.save_planned &= state.log.limits.flush_messages == config.unsynced_limit();
        state.log.limits = limits(config);
        state.config = config.clone();
        let can_lead = leads && !self.trails_bucket(state);
        if leads && !can_lead {
            self.shared.to_resume.add(self.key);
        }
        match (&mut state.role, fetcher) {
            (Role::Closed, _) => return,
            (Role::Leader(leading), _) if same_epoch => {
                leading.rules.update(partition, min_isr, state.log.end(), now_ms())
            }
            (Role::Follower(following), Some(fetcher)) if same_epoch && Arc::ptr_eq(&following.fetcher, &fetcher) => {
                following.rules.update(partition);
                // Only a follower that wants in must show that it knows the new state.
                if !partition.isr.contains(&id) {
                    fetcher.add(self.key);
                    following.watchers.wake();
                }
            }
            (_, Some(fetcher)) => {
                fetcher.add(self.key);
                self.give_up_role(state, Role::Idle);
                let rules = Follower::new(partition, state.last_round);
                state.role = Role::Follower(Following::new(rules, fetcher));
            }
            _ if can_lead => {
                let rules = Leader::new(id, partition, min_isr, state.log.end(), now_ms());
                self.give_up_role(state, Role::Leader(Box::new(Leading::new(rules))));
            }
            _ => self.give_up_role(state, Role::Idle),
        }
        self.sync_if_catching_up(state);
        self.advance(state);
        self.settle_mirroring(state);
        self.end_restored_transactions(state);
        self.plan_flushes(state);
        let is_unsettled = |leader: &mut Leader| leader.needs_review() || leader.has_candidate();
        if state.leader().is_some_and(is_unsettled) || state.log.damage().is_some() {
            self.shared.to_review.add(self.key);
        }
    }

    /// It takes no more writes, and begins no more jobs.
    pub(super) fn retire(&self) {
        self.give_up_role(&mut self.lock(), Role::Closed);
    }

    fn give_up_role(&self, state: &mut State, next: Role) {
        match std::mem::replace(&mut state.role, next) {
            Role::Leader(old) => {
                // The offsets that they wait for may be truncated and filled again under another leader.
                let id = self.shared.broker_id();
                let lost = error!(NotLeader, "broker {id} stopped leading {self} during the write");
                let mut outcome = Err(lost.with_unknown_outcome(true));
                when_broken!(FailWaitersOnNewEpoch => outcome = Ok(()));
                old.release_waiters(outcome);
            }
            Role::Follower(old) => state.last_round = old.rules.round(),
            Role::Idle | Role::Closed => {}
        }
        self.changed.notify_waiters();
    }
}
