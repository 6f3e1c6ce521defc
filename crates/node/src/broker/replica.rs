//! One replica: its log, its present role, and keeping it durable.

use super::{Shared, follow::Following, leading::Leading, todo::Todo};
use bytes::Bytes;
use minikafka_log::{Fault, Limits, Log, Read};
use minikafka_metadata::TopicConfig;
use minikafka_replica::Leader;
use minikafka_runtime::{detach, now_ms, sleep_ms};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::internal::{Partition, PartitionKey};
use minikafka_types::{Error, Result, api::ReplicaInfo, error};
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use tokio::sync::Notify;

/// Bounds what a restart after a crash has to read again.
const SAVE_AFTER_BYTES: u64 = 128 << 20;

const RETRY_SYNC_MS: u64 = 100;

pub struct Replica {
    pub key: PartitionKey,
    pub topic: String,
    /// It was on disk when the broker started.
    pub(super) recovered: bool,
    pub(super) shared: Arc<Shared>,
    state: Mutex<State>,
    /// Rings when the high watermark, the start or the role changes.
    pub changed: Notify,
}

pub(super) struct State {
    pub log: Log,
    pub config: Arc<TopicConfig>,
    pub partition: Arc<Partition>,
    pub role: Role,
    /// Counts the times that it asked a leader to check its log.
    pub round: u64,
    syncing: bool,
    save_planned: bool,
}

pub(super) enum Role {
    Idle,
    Leader(Box<Leading>),
    Follower(Following),
    /// Its directory is no longer its own.
    Closed,
}

pub fn limits(config: &TopicConfig) -> Limits {
    Limits { segment_bytes: config.segment_bytes, segment_ms: config.segment_ms, flush_messages: config.flush_messages }
}

impl std::fmt::Display for Replica {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.topic, self.key.index)
    }
}

impl Replica {
    pub(super) fn new(shared: &Arc<Shared>, key: PartitionKey, topic: &str, log: Log, recovered: bool) -> Arc<Self> {
        let (config, partition) = Default::default();
        let state = State { log, config, partition, role: Role::Idle, round: 0, syncing: false, save_planned: false };
        Arc::new(Self {
            key,
            topic: topic.into(),
            recovered,
            shared: shared.clone(),
            state: Mutex::new(state),
            changed: Notify::new(),
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.lock().config.clone()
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
        fetcher: Option<Arc<Todo>>,
    ) {
        let (mut guard, id) = (self.lock(), self.shared.context.config.id);
        let state = &mut *guard;
        let old = std::mem::replace(&mut state.partition, partition.clone());
        let (same_epoch, metrics) = (old.leader_epoch == partition.leader_epoch, &self.shared.context.metrics);
        if partition.leader == Some(id) {
            metrics.leader_elections.inc_by((!same_epoch).into());
            metrics.isr_changes.inc_by((old.isr != partition.isr && !old.replicas.is_empty()).into());
        }
        (state.log.limits, state.config) = (limits(config), config.clone());
        match (&mut state.role, fetcher) {
            (Role::Closed, _) => return,
            (Role::Leader(leading), _) if same_epoch => {
                leading.rules.update(partition, min_isr, state.log.end(), now_ms())
            }
            (Role::Follower(following), Some(fetcher)) if same_epoch && Arc::ptr_eq(&following.fetcher, &fetcher) => {
                fetcher.add(self.key)
            }
            (_, Some(fetcher)) => {
                fetcher.add(self.key);
                self.change_role(state, Role::Follower(Following::new(fetcher)));
            }
            _ if partition.leader == Some(id) => {
                let rules = Leader::new(id, partition, min_isr, state.log.end(), now_ms());
                self.change_role(state, Role::Leader(Box::new(Leading::new(rules))));
            }
            _ => self.change_role(state, Role::Idle),
        }
        self.advance(state);
        self.after_change(state);
        if matches!(state.role, Role::Leader(_)) || state.log.damage().is_some() {
            self.shared.to_review.add(self.key);
        }
    }

    pub(super) fn change_role(&self, state: &mut State, role: Role) {
        if let Role::Leader(old) = std::mem::replace(&mut state.role, role) {
            // The offsets that they wait for may be cut and filled again under another leader.
            let lost =
                error!(NotLeader, "broker {} stopped leading {self} during the write", self.shared.context.config.id);
            old.release_waiters(if holds(Guard::FailWaitersOnNewEpoch) {
                Err(lost.with_unknown_outcome(true))
            } else {
                Ok(())
            });
        }
        self.changed.notify_waiters();
    }

    /// Plans the sync and the checkpoint that a change to the log calls for.
    pub(super) fn after_change(self: &Arc<Self>, state: &mut State) {
        if state.log.safe_end() < state.log.end() && !std::mem::replace(&mut state.syncing, true) {
            detach(self.clone().sync_records());
        }
        if state.log.unsaved_bytes() > SAVE_AFTER_BYTES || state.log.saved_start() < state.log.start() {
            self.shared.to_save.lock().insert(self.key, 0);
            self.shared.save_now.notify_one();
        } else if !state.save_planned && !state.log.is_saved() {
            state.save_planned = true;
            self.shared.to_save.lock().entry(self.key).or_insert(now_ms().saturating_add(state.config.flush_ms));
        }
    }

    /// One sync covers every append that came while the last one ran.
    async fn sync_records(self: Arc<Self>) {
        if !self.flush(false).await {
            // There may be files to spare by then.
            sleep_ms(RETRY_SYNC_MS).await;
        }
        let mut state = self.lock();
        state.syncing = false;
        if !matches!(state.role, Role::Closed) && !self.shared.context.has_failed() {
            self.after_change(&mut state);
        }
    }

    pub(super) async fn save(self: &Arc<Self>) {
        self.lock().save_planned = false;
        if !self.flush(true).await {
            self.shared.to_save.lock().insert(self.key, now_ms() + 1000);
            return;
        }
        self.after_change(&mut self.lock());
    }

    /// Returns whether it is worth going on.
    async fn flush(self: &Arc<Self>, checkpoint: bool) -> bool {
        let begun = {
            let mut state = self.lock();
            // A sync that failed is never tried again: the kernel may have dropped the data and would report success.
            if matches!(state.role, Role::Closed) || self.shared.context.has_failed() {
                return false;
            }
            state.log.begin_flush(checkpoint)
        };
        let ran = match begun {
            Ok(mut flush) => self.shared.on_disk(move || flush.run().map(|()| flush)).await,
            Err(fault) => Err(fault),
        };
        let mut state = self.lock();
        match ran {
            Ok(_) if self.shared.context.has_failed() => return false,
            Ok(flush) => state.log.finish_flush(flush),
            Err(fault) => {
                self.on_fault(&mut state, fault);
                return false;
            }
        }
        self.advance(&mut state);
        self.changed.notify_waiters();
        if let Role::Follower(following) = &state.role {
            following.fetcher.add(self.key);
        }
        true
    }

    /// Acts on a storage fault, and says what to tell whoever met it.
    pub(super) fn on_fault(&self, state: &mut State, fault: Fault) -> Error {
        let id = self.shared.context.config.id;
        match &fault {
            _ if matches!(state.role, Role::Closed) => return error!(NotLeader, "broker {id} no longer holds {self}"),
            Fault::Full => self.shared.context.set_disk_full(true),
            Fault::Cold | Fault::NoFiles => {}
            Fault::Damaged(_) if state.log.damage().is_some() => {}
            Fault::Damaged(cause) => {
                tracing::error!("{self} is damaged: {cause}");
                state.log.mark_damaged(cause.clone());
                self.shared.to_review.add(self.key);
            }
            Fault::NewerFormat(_) | Fault::Io(_) => {
                self.shared.context.fail(format!("storage failed under {self}: {fault}"));
                self.change_role(state, Role::Closed);
            }
        }
        error!(Storage, "{self} on broker {id}: {fault}")
    }

    /// Runs a read, waiting for the disk only off the runtime.
    pub(super) async fn finish_read(&self, read: Read, planned: Planned) -> Result<Bytes> {
        let outcome = match read.run(false) {
            Err(Fault::Cold) => self.shared.on_disk(move || read.run(true)).await,
            outcome => outcome,
        };
        self.vouch(outcome, planned)
    }

    /// Passes on the outcome of a job, unless the files changed beneath it.
    pub(super) fn vouch<T>(&self, outcome: Result<T, Fault>, (generation, start): Planned) -> Result<T> {
        let mut state = self.lock();
        if state.log.generation() != generation || outcome.is_err() && state.log.start() != start {
            return Err(error!(OffsetNotAvailable, "{self} changed during the read"));
        }
        outcome.map_err(|fault| self.on_fault(&mut state, fault))
    }

    pub fn describe(&self, leaders_only: bool) -> Option<ReplicaInfo> {
        let State { log, role, .. } = &*self.lock();
        let lag = if let Role::Leader(leading) = role { Some(leading.rules.worst_lag(log.end())) } else { None };
        (lag.is_some() || !leaders_only).then(|| ReplicaInfo {
            topic: self.topic.clone(),
            partition: self.key.index,
            start_offset: log.start(),
            high_watermark: log.high_watermark(),
            end_offset: log.end(),
            bytes: log.bytes(),
            follower_lag: lag.unwrap_or(0),
        })
    }
}

/// The log's generation and start when a job was planned.
pub(super) type Planned = (u64, minikafka_types::Offset);

impl State {
    pub fn planned(&self) -> Planned {
        (self.log.generation(), self.log.start())
    }
}

/// A replica as the simulator's checks see it.
pub struct ReplicaFacts {
    pub key: PartitionKey,
    pub leads_in_epoch: Option<i32>,
    pub stored: std::ops::Range<minikafka_types::Offset>,
    pub high_watermark: minikafka_types::Offset,
    pub epochs: minikafka_replica::Epochs,
    pub damaged: bool,
}

impl Replica {
    pub fn facts(&self) -> Option<ReplicaFacts> {
        let State { log, role, partition, .. } = &*self.lock();
        (!matches!(role, Role::Closed)).then(|| ReplicaFacts {
            key: self.key,
            leads_in_epoch: matches!(role, Role::Leader(_)).then_some(partition.leader_epoch),
            stored: log.first_stored()..log.end(),
            high_watermark: log.high_watermark(),
            epochs: log.epochs().clone(),
            damaged: log.damage().is_some(),
        })
    }

    /// Stored batches, read without acting on any fault.
    pub fn peek(&self, offsets: std::ops::Range<minikafka_types::Offset>) -> Option<Bytes> {
        self.lock().log.read(offsets, usize::MAX).run(true).ok()
    }
}
