//! Which disk holds the metadata log, and carrying on when that one fails or is drained, or after a recovery.

use super::Controller;
use crate::context::Context;
use crate::log_dirs::{LogDir, StartError};
use minikafka_quorum::{FirstVoter, Storage};
use minikafka_types::error;
use minikafka_types::internal::{Founding, Voter};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot, watch};

pub const METADATA_DIR: &str = "__cluster_metadata";

/// The node's controller, which is replaced when its log changes disks or generations.
#[derive(Clone)]
pub struct CurrentController {
    current: watch::Sender<Arc<Controller>>,
    renewals: mpsc::Sender<Renewal>,
}

/// What takes the place of a log of an earlier generation.
pub enum NewLog {
    Empty,
    Founding(Founding),
}

struct Renewal {
    log: NewLog,
    done: oneshot::Sender<()>,
}

pub(super) struct Home {
    pub dir: Arc<LogDir>,
    pub storage: Storage,
}

fn path_in(dir: &LogDir) -> PathBuf {
    dir.path.join(METADATA_DIR)
}

impl Home {
    fn open(dir: Arc<LogDir>) -> io::Result<Self> {
        Ok(Self { storage: Storage::open(dir.disk.clone(), path_in(&dir))?, dir })
    }

    fn erase(self) -> io::Result<()> {
        self.dir.disk.remove(&path_in(&self.dir))?;
        self.dir.disk.sync_dir(&self.dir.path)
    }

    /// It waits for the disks.
    pub fn find(context: &Context) -> io::Result<Self> {
        let log_dirs = &context.log_dirs;
        let dirs = log_dirs.working();
        let mut found = Vec::new();
        for dir in &dirs {
            if dirs.len() > 1 {
                // A killed process may have left the deletion of a copy unsynced.
                dir.disk.sync_dir(&dir.path)?;
            }
            if dir.disk.list(&dir.path)?.iter().any(|name| name == METADATA_DIR) {
                found.push(Self::open(dir.clone())?);
            }
        }
        let best_dir = dirs
            .iter()
            .filter(|dir| dir.is_in_service())
            .min_by_key(|dir| (dir.is_full.get(), dir.id != log_dirs.storage_id));
        let home = match Self::choose(context, found)? {
            Some(home) => home,
            None => Self::open(best_dir.or(dirs.first()).cloned().ok_or_else(|| io::Error::other("no disk works"))?)?,
        };
        match best_dir.filter(|target| home.dir.is_draining.get() && !target.is_full.get()) {
            Some(target) => {
                home.storage.copy_to(target.disk.clone(), &path_in(target))?;
                home.erase()?;
                Self::open(target.clone())
            }
            None => Ok(home),
        }
    }

    /// A disk that was away may also bring back a log from before a recovery, which must never vote again.
    pub fn renewed(self, context: &Context, new_log: Option<NewLog>) -> io::Result<Self> {
        let generation = context.log_dirs.generation();
        let is_outdated = generation > 0 && self.storage.generation()?.is_some_and(|stored| stored < generation);
        match new_log.or(is_outdated.then_some(NewLog::Empty)) {
            Some(NewLog::Empty) => self.storage.begin_again(None)?,
            Some(NewLog::Founding(founding)) => {
                let address = context.config.controller_address.clone().unwrap_or_default();
                self.storage.begin_again(Some(&FirstVoter { node: context.config.id, address, founding }))?;
            }
            None => {}
        }
        Ok(self)
    }

    /// A disk that was away may bring a log back. The one that the quorum counts on wins.
    fn choose(context: &Context, found: Vec<Self>) -> io::Result<Option<Self>> {
        let voters = context.log_dirs.voters();
        let mut ranked = Vec::new();
        for home in found {
            let raft_id = Voter::raft_id_of(context.config.id, home.storage.identity()?);
            ranked.push((voters.iter().any(|voter| voter.raft_id == raft_id), raft_id, home));
        }
        ranked.sort_by_key(|(votes, _, home)| (*votes, home.dir.is_in_service()));
        let Some((votes, raft_id, winner)) = ranked.pop() else { return Ok(None) };
        // A copy that stayed would go stale, and one day vote as if it had promised nothing since.
        for (_, _, loser) in ranked.into_iter().filter(|(_, other_id, _)| votes || *other_id == raft_id) {
            loser.erase()?;
        }
        Ok(Some(winner))
    }
}

impl CurrentController {
    /// The future runs it.
    pub async fn start(context: Arc<Context>) -> Result<(Self, impl Future<Output = ()>), StartError> {
        let (renewals, asked) = mpsc::channel(1);
        let own = Self { current: watch::Sender::new(Controller::start(context, None).await?), renewals };
        Ok((own.clone(), own.run(asked)))
    }

    pub fn get(&self) -> Arc<Controller> {
        self.current.borrow().clone()
    }

    /// Returns once the controller is another voter, with that log.
    pub async fn begin_again(&self, log: NewLog) -> minikafka_types::Result<()> {
        let (done, is_done) = oneshot::channel();
        let _ = self.renewals.send(Renewal { log, done }).await;
        is_done.await.map_err(|_| error!(NotController, "the controller has failed"))
    }

    async fn run(self, mut renewals: mpsc::Receiver<Renewal>) {
        let context = self.get().context.clone();
        loop {
            let controller = self.get();
            let home = controller.home.clone();
            let mut changes = context.log_dirs.changes.subscribe();
            let has_room = |dir: &Arc<LogDir>| dir.is_in_service() && dir.takes_records();
            let must_leave = || home.is_draining.get() && context.log_dirs.working().iter().any(has_room);
            let drained = async {
                while !must_leave() {
                    let _ = changes.changed().await;
                }
                controller.step_aside().await;
            };
            let mut renewal = None;
            tokio::select! {
                cause = controller.clone().run() => match controller.quorum.has_disk_failed() {
                    true => context.fail_disk(&home, cause),
                    false => context.fail(cause),
                },
                () = home.failure() => {}
                () = drained => {}
                asked = renewals.recv() => renewal = asked,
            }
            if home.has_failed() && context.voters().len() < 2 {
                context.fail(format!("the disk at {} has failed, with the only metadata log", home.path.display()));
            }
            if context.has_failed() {
                return;
            }
            controller.retire().await;
            let (new_log, done) = renewal.map(|Renewal { log, done }| (log, done)).unzip();
            match Controller::start(context.clone(), new_log).await {
                Ok(successor) => drop(self.current.send_replace(successor)),
                Err(StartError(cause)) => return context.fail(cause),
            }
            match done {
                Some(done) => drop(done.send(())),
                None => tracing::info!("the metadata log is now in {}", self.get().home.path.display()),
            }
        }
    }
}
