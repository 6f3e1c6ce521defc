//! The disks of brokers.

use minikafka_types::api::DiskInfo;
use serde::Serialize;

/// Each item of `disk list`.
#[derive(Serialize)]
pub struct Disk {
    pub broker: i32,
    pub path: String,
    /// `online`, `full`, `stalled`, `failed`, `draining` or `drained`.
    pub state: String,
    /// Why it has failed.
    pub cause: Option<String>,
    pub replicas: u32,
    /// These two are of its file system, and null while it does not answer.
    pub total_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub holds_metadata: bool,
}

impl Disk {
    pub fn new(broker: i32, disk: DiskInfo) -> Self {
        let state = disk.state().as_str_name().trim_start_matches("DISK_STATE_").to_lowercase();
        let DiskInfo { path, cause, replicas, total_bytes, free_bytes, holds_metadata, .. } = disk;
        let cause = Some(cause).filter(|cause| !cause.is_empty());
        Self { broker, path, state, cause, replicas, total_bytes, free_bytes, holds_metadata }
    }
}

/// `disk drain`, `disk forget` and `disk move`.
#[derive(Serialize)]
pub struct Changed<'a> {
    pub broker: i32,
    pub path: &'a str,
}
