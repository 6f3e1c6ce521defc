//! Who is asking, whichever protocol the call came in by.

use minikafka_runtime::now_ms;
use minikafka_types::Millis;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// No user's or certificate's principal can look like this.
const NODE: &str = "Node";
const MAX_CLIENT_ID_BYTES: usize = 128;

#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub principal: String,
    /// A token or a certificate has named it, and no password.
    pub is_vouched_for: bool,
    pub host: String,
    /// The listener that it came in on.
    pub listener: String,
    /// What its connection first called itself.
    pub client_id: OnceLock<String>,
    /// Another node took the call first, so it goes no further.
    pub forwarded: bool,
    /// It finds coordinators by itself, and wants to be told when it has the wrong one.
    pub routes_itself: bool,
    /// Of its connection, if it sends batches as Kafka's producers do.
    pub pipeline: Option<Arc<parking_lot::Mutex<minikafka_replica::Pipeline>>>,
    /// When the quotas that its connection has overspent are paid off.
    pub throttled_until: Arc<AtomicU64>,
}

impl Caller {
    /// The node, acting for itself.
    pub fn node() -> Self {
        Self { principal: NODE.into(), ..Self::default() }
    }

    pub fn introduce(&self, client_id: &str) {
        self.client_id.get_or_init(|| client_id[..client_id.floor_char_boundary(MAX_CLIENT_ID_BYTES)].into());
    }

    pub fn client_id(&self) -> &str {
        self.client_id.get().map_or("", String::as_str)
    }

    pub fn is_node(&self) -> bool {
        self.principal == NODE
    }

    /// How long a Kafka connection is not to be read from (KIP-219).
    pub fn throttle_ms(&self) -> Millis {
        match self.throttled_until.load(Relaxed) {
            0 => 0,
            until => until.saturating_sub(now_ms()),
        }
    }
}
