//! One path of `log.dirs`: whose it is, how its disk does, and the jobs that wait for that disk.

use super::properties::{BOOT_ID, CLEAN_STOP, CleanStop, DIRECTORY_ID, DRAINING, Properties};
use minikafka_log::{Disk, Fault, Space};
use minikafka_runtime::{DiskAccess, blocking_on, now_ms};
use minikafka_types::Millis;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// Of each kind of job. So a disk that hangs takes no thread that the others need, and no kind waits for another.
const THREADS: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Online,
    /// A job has taken too long. Only a node with other disks tells this from `Online`.
    Stalled,
    /// It is not used again in this run.
    Failed(String),
}

/// A yes or no that the path of every write asks for.
#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Says whether that is a change.
    pub(super) fn set(&self, value: bool) -> bool {
        self.0.swap(value, Relaxed) != value
    }
}

pub struct LogDir {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    /// 0 for a path that was never read.
    pub id: u64,
    pub clean_stop: Option<CleanStop>,
    /// Nothing that was written can have been lost with the page cache.
    pub intact: bool,
    /// It was formatted at this start.
    pub is_new: bool,
    pub is_full: Flag,
    pub is_draining: Flag,
    pub holds_metadata: Flag,
    /// As last measured.
    pub space: Mutex<Option<Space>>,
    pub(super) health: watch::Sender<Health>,
    /// Held through a write of the file.
    own: Mutex<Properties>,
    common: Arc<Mutex<Properties>>,
    threads: [Arc<Semaphore>; DiskAccess::ALL.len()],
    /// When each running job began.
    jobs: Mutex<BTreeMap<u64, Millis>>,
    job_numbers: AtomicU64,
}

struct RunningJob {
    dir: Arc<LogDir>,
    number: u64,
    _thread: Option<OwnedSemaphorePermit>,
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        self.dir.jobs.lock().remove(&self.number);
    }
}

impl LogDir {
    pub(super) fn new(disk: Arc<dyn Disk>, path: PathBuf, own: Properties, common: &Arc<Mutex<Properties>>) -> Self {
        Self {
            id: own.id(DIRECTORY_ID).unwrap_or(0),
            clean_stop: own.clean_stop(),
            intact: false,
            is_new: false,
            is_full: Flag::default(),
            is_draining: Flag((own.get(DRAINING) == "true").into()),
            holds_metadata: Flag::default(),
            space: Mutex::default(),
            health: watch::Sender::new(Health::Online),
            own: Mutex::new(own),
            common: common.clone(),
            threads: DiskAccess::ALL.map(|_| Arc::new(Semaphore::new(THREADS))),
            jobs: Mutex::default(),
            job_numbers: AtomicU64::default(),
            disk,
            path,
        }
    }

    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }

    pub fn is_online(&self) -> bool {
        *self.health.borrow() == Health::Online
    }

    pub fn has_failed(&self) -> bool {
        matches!(*self.health.borrow(), Health::Failed(_))
    }

    pub fn takes_records(&self) -> bool {
        self.is_online() && !self.is_full.get()
    }

    /// Whether it can be given new replicas, now or once it has room.
    pub fn is_in_service(&self) -> bool {
        !self.has_failed() && !self.is_draining.get()
    }

    pub fn free_bytes(&self) -> u64 {
        self.space.lock().map_or(0, |space| space.free_bytes)
    }

    pub async fn failure(&self) {
        let _ = self.health.subscribe().wait_for(|health| matches!(health, Health::Failed(_))).await;
    }

    /// Runs `work` off the runtime, where the watchdog can see how long it takes.
    ///
    /// Nobody waits for a disk that has failed, and no reader for one that has stalled.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        access: DiskAccess,
        work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let job = async {
            let thread = self.threads[access as usize].clone().acquire_owned().await.ok();
            let running =
                RunningJob { dir: self.clone(), number: self.job_numbers.fetch_add(1, Relaxed), _thread: thread };
            self.jobs.lock().insert(running.number, now_ms());
            blocking_on(&self.path, access, move || (work(), running).0).await
        };
        let mut health = self.health.subscribe();
        let given_up = health.wait_for(|health| match health {
            Health::Online => false,
            Health::Stalled => access == DiskAccess::Read,
            Health::Failed(_) => true,
        });
        let given_up = async { drop(given_up.await) };
        tokio::select! {
            biased;
            () = given_up => Err(if self.has_failed() { Fault::Io(io::Error::other("its disk has failed")) } else { Fault::Cold }),
            outcome = job => outcome,
        }
    }

    pub fn oldest_job_began(&self) -> Option<Millis> {
        self.jobs.lock().values().next().copied()
    }

    /// Writes the file with `edit` made to this directory's part, and returns the common part that went with it.
    pub(super) fn save(&self, edit: impl FnOnce(&mut Properties)) -> io::Result<Properties> {
        let mut own = self.own.lock();
        let mut changed = own.clone();
        edit(&mut changed);
        let common = self.common.lock().clone();
        changed.store(&common, &*self.disk, &self.path)?;
        *own = changed;
        Ok(common)
    }

    /// Must be cleared before the first write of a run. It waits for the disk.
    pub fn set_clean_stop(&self, stop: Option<CleanStop>) -> io::Result<()> {
        let text = stop.map(|stop| format!("{}/{}", stop.broker_epoch, stop.replicas));
        self.save(|own| own.set(CLEAN_STOP, text)).map(drop)
    }

    /// Says whether the next run may rely on the page cache, if the machine stays up. It waits for the disk.
    pub fn set_intact(&self, intact: bool) -> io::Result<()> {
        self.save(|own| own.set(BOOT_ID, self.disk.boot_id(&self.path).filter(|_| intact))).map(drop)
    }
}
