//! The parts of a node that the simulator replaces.

use crate::{bucket::ObjectStore, log_dirs::DiskAt, mirrors::Sources, peers::Network};
use std::sync::Arc;

pub struct Seams {
    pub network: Arc<dyn Network>,
    pub sources: Arc<dyn Sources>,
    /// Absent without `remote.storage.url`.
    pub store: Option<Arc<dyn ObjectStore>>,
    /// For each path in `log.dirs`.
    pub disk_at: Box<DiskAt>,
    /// Runs heartbeats and Raft, so that neither clients nor a slow disk can starve them.
    pub control: tokio::runtime::Handle,
}
