//! Tasks, clocks and randomness.
//!
//! Nodes and the client get all three from here. Inside a [`Host`] they are simulated and repeatable; anywhere
//! else they are the real thing.

mod host;

pub use host::{DiskAccess, Host};

use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::mpsc;
use tokio::{task::JoinHandle, time::Instant};

tokio::task_local!(static HOST: Arc<Host>);

/// A spawned task that ends when this handle is dropped.
#[must_use = "dropping a task ends it"]
pub struct Task<T = ()>(JoinHandle<T>);

impl<T> Task<T> {
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        match std::task::ready!(Pin::new(&mut self.0).poll(context)) {
            Ok(output) => Poll::Ready(output),
            Err(cause) if cause.is_panic() => std::panic::resume_unwind(cause.into_panic()),
            // Only the end of its runtime or host cancels a task that is still held, and that ends the waiter too.
            Err(_) => Poll::Pending,
        }
    }
}

/// Spawns a task that runs to its end.
pub fn detach<F: Future<Output: Send> + Send + 'static>(future: F) -> JoinHandle<F::Output> {
    detach_on(&Handle::current(), future)
}

fn detach_on<F: Future<Output: Send> + Send + 'static>(runtime: &Handle, future: F) -> JoinHandle<F::Output> {
    match HOST.try_with(Arc::clone) {
        Ok(host) => host.spawn(future),
        Err(_) => runtime.spawn(future),
    }
}

pub fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> Task<F::Output> {
    Task(detach(future))
}

pub fn spawn_on<F: Future<Output: Send> + Send + 'static>(runtime: &Handle, future: F) -> Task<F::Output> {
    Task(detach_on(runtime, future))
}

/// Runs `work`, which may wait for the disk, away from the runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    run_job(None, work).await
}

/// Like [`blocking`], for work that the simulator can hold up by its disk and its kind.
pub async fn blocking_on<T: Send + 'static>(
    disk: &Path,
    access: DiskAccess,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    run_job(Some((disk, access)), work).await
}

async fn run_job<T: Send + 'static>(job: Option<(&Path, DiskAccess)>, work: impl FnOnce() -> T + Send + 'static) -> T {
    match HOST.try_with(|host| host.job_timing(job)) {
        Ok(timing) => {
            tokio::time::sleep(timing.before).await;
            let outcome = work();
            if let Some(after) = timing.after {
                tokio::time::sleep(after).await;
            }
            outcome
        }
        Err(_) => Task(tokio::task::spawn_blocking(work)).await,
    }
}

/// Like [`blocking`], for long work that nobody waits for. It gives way to requests where cores are short.
pub async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    const NICENESS: i32 = 10;
    if HOST.try_with(|_| ()).is_ok() || !cfg!(target_os = "linux") {
        return blocking(work).await;
    }
    // On Linux this is a thread's own, and cannot be taken back. So it needs a thread that ends with it.
    let humbly = || {
        let _ = rustix::process::nice(NICENESS);
        work()
    };
    blocking(|| std::thread::spawn(humbly).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).await
}

/// Runs `work` in this task. If it `is_long`, the thread's other tasks go on without it meanwhile.
pub fn compute<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    let can_hand_over = is_long && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    if can_hand_over { tokio::task::block_in_place(work) } else { work() }
}

/// The monotonic clock, for every timeout.
pub fn now_ms() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    HOST.try_with(|host| host.born).unwrap_or_else(|_| *START).elapsed().as_millis() as u64
}

/// Milliseconds since 1970, for timestamps only: it can jump.
pub fn wall_ms() -> i64 {
    HOST.try_with(|host| host.wall_ms())
        .unwrap_or_else(|_| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64))
}

/// A random number for ids and jitter, not for secrets.
pub fn random() -> u64 {
    use std::hash::BuildHasher;
    HOST.try_with(|host| host.random()).unwrap_or_else(|_| std::hash::RandomState::new().hash_one(0))
}

pub async fn sleep_ms(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// The output of `future`, unless it takes longer than `millis`.
pub async fn within<T>(millis: u64, future: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(Duration::from_millis(millis), future).await.ok()
}

/// One end of an ordered conversation. Dropping it hangs up.
pub struct Duplex<Out, In> {
    pub sender: mpsc::Sender<Out>,
    pub receiver: mpsc::Receiver<In>,
}

/// Both ends of a conversation that buffers `capacity` messages each way.
pub fn duplex<A, B>(capacity: usize) -> (Duplex<A, B>, Duplex<B, A>) {
    let (to_far, from_near) = mpsc::channel(capacity);
    let (to_near, from_far) = mpsc::channel(capacity);
    (Duplex { sender: to_far, receiver: from_far }, Duplex { sender: to_near, receiver: from_near })
}
