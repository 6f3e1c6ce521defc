//! What a replica does while it follows: store what the leader sends, and repair a log that has diverged.

use super::watchers::Watchers;
use super::{Replica, Role, State};
use crate::broker::dirty_set::DirtySet;
use crate::broker::shared::RETRY_MS;
use bytes::Bytes;
use minikafka_log::{Caching, FileChange, Log};
use minikafka_replica::{CatchUp, Follower, Repair, Room, Round, Step};
use minikafka_runtime::{detach, now_ms, sleep_ms, wall_ms};
use minikafka_types::internal::{ReplicaChunk, ReplicaPosition};
use minikafka_types::{Offset, Result, ensure, error};
use std::sync::Arc;

pub(super) struct Following {
    pub rules: Follower,
    /// Partitions whose position the leader should hear.
    pub fetcher: Arc<DirtySet>,
    /// Of consumers in this broker's rack.
    pub watchers: Watchers,
    catch_up: CatchUp,
}

impl Following {
    pub fn new(rules: Follower, fetcher: Arc<DirtySet>) -> Self {
        Self { rules, fetcher, watchers: Watchers::default(), catch_up: CatchUp::default() }
    }
}

impl Role {
    fn follower_on(&mut self, fetcher: &Arc<DirtySet>) -> Option<&mut Follower> {
        match self {
            Self::Follower(following) if Arc::ptr_eq(&following.fetcher, fetcher) => Some(&mut following.rules),
            _ => None,
        }
    }

    fn awaits_repair(&self, round: Round) -> bool {
        matches!(self, Self::Follower(following) if following.rules.awaits_repair(round))
    }
}

impl Replica {
    pub(crate) fn on_new_stream(&self, fetcher: &Arc<DirtySet>) {
        if let Some(follower) = self.lock().role.follower_on(fetcher) {
            follower.on_new_stream();
            fetcher.add_quietly(self.key);
        }
    }

    pub(crate) fn position(&self, fetcher: &Arc<DirtySet>) -> Option<ReplicaPosition> {
        let State { log, role, .. } = &mut *self.lock();
        role.follower_on(fetcher)?.position(&log.view())
    }

    /// After an error later chunks no longer fit, so the stream must begin anew.
    pub(crate) fn on_chunk(self: &Arc<Self>, fetcher: &Arc<DirtySet>, chunk: ReplicaChunk, room: Room) -> Result<()> {
        let state = &mut *self.lock();
        let follows_this_leader =
            matches!(state.role, Role::Follower(_)) && state.partition.leader_epoch == chunk.leader_epoch;
        let Some(follower) = state.role.follower_on(fetcher) else {
            // Only the end of the old stream keeps the leader from sending everything twice.
            ensure!(!follows_this_leader, NotLeader, "{self} has changed streams");
            return Ok(());
        };
        match follower.on_chunk(chunk, &state.log.view(), room) {
            Step::Ignore => {}
            Step::Refuse => return Err(error!(InvalidRequest, "the leader of {self} sent a senseless chunk")),
            Step::AskAgain => fetcher.add_quietly(self.key),
            Step::Repair(repair) => drop(detach(self.clone().repair(repair, follower.round()))),
            Step::Store { batches, marks } => {
                if let Some(batches) = batches {
                    fetcher.add_quietly(self.key);
                    let stored = self.store(state, batches);
                    self.sync_if_catching_up(state);
                    stored?;
                    if let Role::Follower(following) = &mut state.role {
                        following.catch_up.on_stored(state.log.end(), marks.high_watermark, now_ms());
                    }
                }
                let has_news = state.log.commit(marks.high_watermark) | state.log.advance_start(marks.start);
                if let (true, Role::Follower(following)) = (has_news, &mut state.role) {
                    following.watchers.wake();
                }
                state.log.note_all_compacted_to(marks.all_compacted_to);
                self.plan_flushes(state);
            }
        }
        Ok(())
    }

    /// A late position on a stream that it has left can hide its latest from the leader, and an idle one sends no other.
    pub(super) fn ask_again_to_join(&self, state: &State) {
        if let Role::Follower(following) = &state.role
            && !state.partition.isr.contains(&self.shared.broker_id())
        {
            following.fetcher.add(self.key);
        }
    }

    /// The caller must plan flushes.
    pub(super) fn sync_if_catching_up(&self, state: &mut State) {
        let Role::Follower(following) = &state.role else { return };
        let is_in_sync = state.partition.isr.contains(&self.shared.broker_id());
        if !is_in_sync && following.catch_up.must_sync(now_ms()) {
            state.log.require_sync();
        }
    }

    fn store(&self, state: &mut State, batches: Bytes) -> Result<()> {
        let batches = state.log.fit(batches).map_err(|cause| {
            tracing::warn!("{self}: refused what the leader sent: {cause}");
            error!(Storage, "{self} cannot take the leader's batches: {cause}")
        })?;
        state.log.append(batches, Caching::Skip, wall_ms()).map_err(|fault| self.on_fault(state, fault))
    }

    async fn repair(self: Arc<Self>, repair: Repair, round: Round) {
        // A compaction may be putting its files in place.
        self.files_at_rest().await;
        let begun = match repair {
            Repair::TruncateTo(offset) => self.truncate(offset, round).await,
            Repair::RestartAt { offset, snapshot } => {
                self.begin_repair(round, |log| {
                    tracing::info!("{self}: starting again at offset {offset}, to match the leader");
                    Some(log.restart_at(offset, snapshot))
                });
                Ok(())
            }
        };
        if begun.is_err() {
            sleep_ms(RETRY_MS).await;
        }
        if let Role::Follower(following) = &mut self.lock().role {
            following.rules.on_repaired(round);
            following.fetcher.add(self.key);
        }
    }

    async fn truncate(self: &Arc<Self>, offset: Offset, round: Round) -> Result<()> {
        let disk = self.disk();
        let _turn = disk.repairs.acquire().await;
        let (search, basis) = {
            let state = self.lock();
            // Its oldest segments may have gone while it waited, and then it asks its leader again.
            if !state.role.awaits_repair(round) || offset < state.log.first_stored() {
                return Ok(());
            }
            (state.log.find_truncation(offset), state.log.basis())
        };
        let point = self.check_outcome(self.read_on_disk(move || search.run()).await, basis)?;
        self.begin_repair(round, |log| {
            tracing::info!("{self}: truncating the log from offset {} to {offset}, to match the leader", log.end());
            log.truncate(point)
        });
        Ok(())
    }

    /// The replica may have come to lead, or to follow another, since the repair was called for. Then it is not made.
    fn begin_repair(self: &Arc<Self>, round: Round, edit: impl FnOnce(&mut Log) -> Option<FileChange>) {
        let state = &mut *self.lock();
        if state.role.awaits_repair(round)
            && !state.log.is_changing()
            && let Some(change) = edit(&mut state.log)
        {
            self.carry_out(state, change);
        }
    }
}
