//! What a call needs to know of the cluster.

use minikafka_types::internal::{Partition, Subscribed};
use minikafka_types::{Millis, Result};
use std::sync::Arc;

/// Gives a topic's partition, if it exists and the caller may use it.
pub type Lookup<'a> = &'a dyn Fn(&str, i32) -> Result<Arc<Partition>>;

/// Gives the topics that a member's names and pattern stand for.
pub type Resolve<'a> = &'a dyn Fn(&[String], &str) -> Result<Vec<Subscribed>>;

#[derive(Clone, Copy)]
pub struct Timing {
    pub heartbeat_ms: Millis,
    pub session_ms: Millis,
}

/// For a member's call.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub host: &'a str,
    pub resolve: Resolve<'a>,
    pub timing: Timing,
}
