//! Whether a node serves, whether the next one may stop, and whether this one may.

use crate::{broker::Broker, context::Context, controller::CurrentController};
use minikafka_metadata::rolling::{self, Hindrance};
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::Millis;
use std::sync::Arc;

const LOOK_MS: Millis = 100;
/// A broker that was stopped on purpose is either back at once, or the whole cluster is being stopped.
const RESTART_MS: Millis = 3000;

pub struct Readiness {
    pub(crate) context: Arc<Context>,
    pub(crate) broker: Option<Arc<Broker>>,
    pub(crate) controller: Option<CurrentController>,
}

impl Readiness {
    /// Absent unless the node is a controller.
    pub fn raft_id(&self) -> Option<u64> {
        self.controller.as_ref().map(|controller| controller.get().quorum.raft_id)
    }
    /// For how long the node has known no active controller.
    pub fn adrift_ms(&self) -> Option<Millis> {
        self.context.adrift_ms()
    }

    pub fn knows_controller(&self) -> bool {
        self.context.view.borrow().active().is_some()
    }

    /// Whether it has never been in a cluster, and has met none: not even one that turned it away.
    pub fn awaits_founding(&self) -> bool {
        let context = &self.context;
        context.log_dirs.cluster_id().is_empty() && !context.status.borrow().was_refused
    }

    /// Why the node cannot do its work now, if it cannot.
    pub fn unreadiness(&self) -> Option<&'static str> {
        let image = self.context.image();
        let id = self.context.config.id;
        let serving = self
            .broker
            .as_ref()
            .is_none_or(|broker| broker.epoch().is_some_and(|epoch| image.live_epoch(id) == Some(epoch)));
        match self.context.view.borrow().active() {
            None => Some("no active controller is known"),
            Some(_) => (!serving).then_some("the broker is fenced or still catching up"),
        }
    }

    /// What the node has yet to catch up on before another may stop, if anything.
    pub fn arrears(&self) -> Option<String> {
        let not_ready = self.unreadiness().map(String::from);
        not_ready.or_else(|| rolling::arrears(&self.context.image(), self.context.config.id, self.raft_id()))
    }

    /// Waits, within its limit, while this broker's leaving would stop writes that another replica could keep going.
    pub async fn await_relief(&self) {
        let began = now_ms();
        let limit_ms = self.context.config.stop_wait_ms;
        let mut has_said_why = false;
        // Without a controller no replica can join an ISR.
        while self.knows_controller() {
            let Some(Hindrance { partitions, awaits_only_stopped }) =
                rolling::hindrance(&self.context.image(), self.context.config.id)
            else {
                return;
            };
            let patience_ms = if awaits_only_stopped { limit_ms.min(RESTART_MS) } else { limit_ms };
            if now_ms() - began >= patience_ms {
                return tracing::warn!("stopping now, although that puts {partitions} below min.insync.replicas");
            }
            if !std::mem::replace(&mut has_said_why, true) {
                tracing::info!(
                    "waiting up to {patience_ms} ms, since stopping would put {partitions} below min.insync.replicas; \
                     a second signal stops at once"
                );
            }
            sleep_ms(LOOK_MS).await;
        }
    }
}
