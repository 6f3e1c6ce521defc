//! A simulated process: a set of tasks that can be paused or killed as one.

use crate::HOST;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::Instant;

/// What a job mostly asks of a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskAccess {
    Read,
    Write,
    Sync,
    /// Making, renaming and removing files.
    Create,
}

impl DiskAccess {
    pub const ALL: [Self; 4] = [Self::Read, Self::Write, Self::Sync, Self::Create];
}

/// Owns every task spawned from within it, with their randomness and wall clock.
pub struct Host {
    pub(crate) born: Instant,
    state: Mutex<State>,
}

struct State {
    random: fastrand::Rng,
    wall_at_birth: i64,
    disk_stalled_until: Instant,
    accesses_stalled_until: BTreeMap<(PathBuf, DiskAccess), Instant>,
    tasks: Vec<AbortHandle>,
    killed: bool,
    /// While paused: the tasks that wanted to run.
    parked: Option<Vec<Waker>>,
}

/// Now and then a job is slow, so that later jobs and other tasks get between its plan, its work and its result.
const SLOW_JOB_ODDS: u32 = 16;
const SLOW_JOB_MS: u64 = 30;

pub(crate) struct JobTiming {
    pub before: Duration,
    /// From the end of the work until its caller hears of it.
    pub after: Option<Duration>,
}

impl Host {
    pub fn new(seed: u64, wall_ms: i64) -> Arc<Self> {
        let born = Instant::now();
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            wall_at_birth: wall_ms,
            disk_stalled_until: born,
            accesses_stalled_until: BTreeMap::new(),
            tasks: Vec::new(),
            killed: false,
            parked: None,
        };
        Arc::new(Self { born, state: Mutex::new(state) })
    }

    pub fn spawn<F: Future<Output: Send> + Send + 'static>(self: &Arc<Self>, future: F) -> JoinHandle<F::Output> {
        let host = self.clone();
        let mut future = Box::pin(future);
        let gated = std::future::poll_fn(move |context| {
            if let Some(parked) = &mut host.state.lock().parked {
                parked.push(context.waker().clone());
                return Poll::Pending;
            }
            future.as_mut().poll(context)
        });
        let task = tokio::spawn(HOST.scope(self.clone(), gated));
        let mut state = self.state.lock();
        if state.killed {
            task.abort();
        }
        if state.tasks.len() == state.tasks.capacity() {
            state.tasks.retain(|task| !task.is_finished());
        }
        state.tasks.push(task.abort_handle());
        task
    }

    /// Runs `future` with this host's clock and randomness, but not as one of its tasks.
    pub async fn enter<T>(self: Arc<Self>, future: impl Future<Output = T>) -> T {
        HOST.scope(self, future).await
    }

    pub fn kill(&self) {
        let mut state = self.state.lock();
        state.killed = true;
        for task in state.tasks.drain(..) {
            task.abort();
        }
    }

    pub fn pause(&self) {
        self.state.lock().parked.get_or_insert_default();
    }

    pub fn resume(&self) {
        for waker in self.state.lock().parked.take().into_iter().flatten() {
            waker.wake();
        }
    }

    pub fn jump_wall_clock(&self, millis: i64) {
        self.state.lock().wall_at_birth += millis;
    }

    /// Holds up all blocking work that starts within `span`.
    pub fn stall_disk(&self, span: Duration) {
        self.state.lock().disk_stalled_until = Instant::now() + span;
    }

    /// The same for one kind of work on one disk.
    pub fn stall_access(&self, disk: &Path, access: DiskAccess, span: Duration) {
        self.state.lock().accesses_stalled_until.insert((disk.into(), access), Instant::now() + span);
    }

    pub(crate) fn job_timing(&self, job: Option<(&Path, DiskAccess)>) -> JobTiming {
        let mut state = self.state.lock();
        let of_access = job.and_then(|(disk, access)| state.accesses_stalled_until.get(&(disk.into(), access)));
        let stall =
            state.disk_stalled_until.max(of_access.copied().unwrap_or(self.born)).duration_since(Instant::now());
        let random = &mut state.random;
        let mut draw = |usual: std::ops::Range<u64>| {
            let is_slow = random.u32(..SLOW_JOB_ODDS) == 0;
            Duration::from_millis(random.u64(if is_slow { 0..SLOW_JOB_MS } else { usual }))
        };
        JobTiming { before: stall + draw(1..4), after: Some(draw(0..1)).filter(|after| !after.is_zero()) }
    }

    pub(crate) fn wall_ms(&self) -> i64 {
        self.state.lock().wall_at_birth + self.born.elapsed().as_millis() as i64
    }

    pub(crate) fn random(&self) -> u64 {
        self.state.lock().random.u64(..)
    }
}
