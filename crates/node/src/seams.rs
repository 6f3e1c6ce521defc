//! The parts of a node that the simulator replaces.

use crate::{mirrors::Sources, peers::Network};
use minikafka_log::Disk;

use std::sync::Arc;

pub struct Seams {
    pub network: Arc<dyn Network>,
    pub sources: Arc<dyn Sources>,
    pub disk: Arc<dyn Disk>,

    /// Runs heartbeats and Raft, so that neither clients nor a slow disk can starve them.
    pub control: tokio::runtime::Handle,
}
