//! A node's disks as an operator sees them: their room, their faults, and draining or forgetting one.

mod calls;
mod findings;
mod space;

pub use space::make_room_to_start;

use crate::context::Context;
use crate::local_replicas::LocalReplicas;
use crate::log_dirs::{Health, LogDir};
use minikafka_runtime::{Task, spawn};
use minikafka_types::api::{AlterDiskRequest, DiskAction, DiskInfo, DiskState, MoveReplicaRequest};
use minikafka_types::format::FormatLevel;
use minikafka_types::{Result, ensure, error};
use std::sync::Arc;

pub fn spawn_tasks(context: &Arc<Context>) -> Vec<Task> {
    let watchers = context.log_dirs.working().into_iter().map(|dir| spawn(space::watch(context.clone(), dir)));
    watchers.chain([spawn(findings::keep_current(context.clone()))]).collect()
}

/// Without the count of its replicas.
pub fn describe(context: &Context, dir: &LogDir) -> DiskInfo {
    let health = dir.health();
    let state = match health {
        Health::Failed(_) => DiskState::Failed,
        Health::Stalled => DiskState::Stalled,
        Health::Online if !context.log_dirs.counts_on(dir) => DiskState::Drained,
        Health::Online if dir.is_draining.get() => DiskState::Draining,
        Health::Online if dir.is_full.get() => DiskState::Full,
        Health::Online => DiskState::Online,
    };
    let space = dir.space.lock().filter(|_| health == Health::Online);
    DiskInfo {
        path: dir.path.display().to_string(),
        state: state.into(),
        cause: if let Health::Failed(cause) = health { cause } else { String::new() },
        total_bytes: space.map(|space| space.total_bytes),
        free_bytes: space.map(|space| space.free_bytes),
        holds_metadata: dir.holds_metadata.get(),
        replicas: 0,
    }
}

pub struct Disks {
    pub(crate) context: Arc<Context>,
    pub(crate) replicas: LocalReplicas,
}

impl Disks {
    fn find(&self, path: &str) -> Result<Arc<LogDir>> {
        let log_dirs = &self.context.log_dirs;
        let id = self.context.config.id;
        let unknown = || error!(LogDirNotFound, "broker {id} has no directory {path:?}; it has {}", log_dirs.paths());
        log_dirs.find(path.as_ref()).ok_or_else(unknown)
    }

    fn check_format_level(&self) -> Result<()> {
        self.context.image().format_level.allows("several disks", FormatLevel::SEVERAL_DISKS)
    }

    async fn alter(&self, request: &AlterDiskRequest) -> Result<()> {
        let path = &request.path;
        let dir = self.find(path)?;
        let log_dirs = &self.context.log_dirs;
        let changed = match request.action() {
            DiskAction::Unspecified => return Err(error!(InvalidRequest, "say what is to be done with {path}")),
            DiskAction::Forget => {
                ensure!(dir.has_failed(), InvalidRequest, "{path} works: drain it, and then take it out of log.dirs");
                self.replicas.broker()?.check_nothing_awaits_disks()?;
                log_dirs.release(&dir).await
            }
            DiskAction::Drain => {
                self.check_format_level()?;
                ensure!(log_dirs.has_other_than(&dir), InvalidRequest, "no other disk could take what is on {path}");
                log_dirs.set_draining(&dir, true).await
            }
            DiskAction::Resume if dir.is_draining.get() => log_dirs.set_draining(&dir, false).await,
            DiskAction::Resume => Ok(()),
        };
        changed.map_err(|fault| error!(Storage, "cannot change {path}: {fault}"))
    }

    fn move_replica(&self, request: &MoveReplicaRequest) -> Result<()> {
        let dir = self.find(&request.path)?;
        let image = self.context.known_image()?;
        let partition = image.topic(&request.topic).and_then(|topic| topic.partition(request.partition));
        let broker = self.replicas.broker()?;
        let Some(replica) = partition.ok().and_then(|partition| broker.replica(partition.key())) else {
            let MoveReplicaRequest { broker, topic, partition, .. } = request;
            return Err(error!(ReplicaNotAvailable, "broker {broker} has no replica of {topic}/{partition}"));
        };
        if replica.log_dir().id != dir.id {
            self.check_format_level()?;
            let is_fit = dir.is_in_service() && dir.takes_records();
            ensure!(is_fit, Storage, "{} takes no replicas; `minikafka disk list` says why", request.path);
        }
        broker.relocate(&replica, &dir);
        Ok(())
    }
}
