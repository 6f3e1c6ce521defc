//! Noticing a disk that hangs, and a broker whose heartbeats go on while its last disk or its request threads do not.

use super::Broker;
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::Millis;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BEAT_MS: Millis = 250;
const CHECK_MS: Millis = 2 * BEAT_MS;

/// When the runtime that serves requests last ran.
pub struct Pulse(AtomicU64);

impl Pulse {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(AtomicU64::new(now_ms())))
    }

    pub async fn beat(self: Arc<Self>) {
        loop {
            self.0.store(now_ms(), Relaxed);
            sleep_ms(BEAT_MS).await;
        }
    }
}

/// Counted in turns of the watchdog, so that a pause of the whole process is no stall.
#[derive(Clone, Default)]
struct Standstill {
    since: Option<Millis>,
    lasted_ms: Millis,
}

impl Standstill {
    /// `since` is when the work that is under way began.
    fn observe(&mut self, since: Option<Millis>) -> Millis {
        self.lasted_ms = if since.is_some() && since == self.since { self.lasted_ms + CHECK_MS } else { 0 };
        self.since = since;
        self.lasted_ms
    }
}

impl Broker {
    pub(super) async fn watch_over(self: Arc<Self>, pulse: Arc<Pulse>) {
        let context = self.context();
        let timeout_ms = context.config.disk_timeout_ms;
        let mut of_runtime = Standstill::default();
        let mut of_disks = vec![Standstill::default(); self.disks.len()];
        loop {
            sleep_ms(CHECK_MS).await;
            let mut is_stalled = of_runtime.observe(Some(pulse.0.load(Relaxed))) >= timeout_ms;
            for (disk, standstill) in self.disks.iter().zip(&mut of_disks).filter(|(disk, _)| !disk.dir.has_failed()) {
                let dir = &disk.dir;
                let stuck_ms = standstill.observe(dir.oldest_job_began());
                // If all of them hang, the cause is more likely the machine, and may pass.
                let others_work = || self.disks.iter().any(|other| other.dir.id != dir.id && other.dir.is_online());
                let can_spare = stuck_ms > 0 && context.can_spare(dir);
                context.log_dirs.set_stalled(
                    dir,
                    can_spare && stuck_ms >= context.config.policy.replica_lag_ms.min(timeout_ms / 2),
                );
                if stuck_ms >= timeout_ms && can_spare && others_work() {
                    context.fail_disk(dir, format!("it has not answered for {stuck_ms} ms"));
                } else if stuck_ms >= timeout_ms {
                    is_stalled = true;
                }
            }
            context.edit_status(|status| status.stalled = is_stalled);
        }
    }
}
