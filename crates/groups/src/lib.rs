//! The coordinator of the groups in one partition of `__consumer_offsets`.
//!
//! There is no clock or I/O here. Each call leaves its [`Effects`]; the caller appends the records, and gives no answer
//! until they are committed.
//!
//! Each of the four protocols has a type of its own. All keep a `Roster`. The three in which the server assigns share a
//! `Reconciler`, which is generic over what is assigned.

mod change;
mod classic;
mod consumer;
mod consumer_protocol;
mod coordinator;
mod effects;
mod group;
mod limits;
mod pending;
mod protocol;
mod reconcile;
mod replies;
mod roster;
pub mod share;
pub mod streams;
mod subscription;
mod surroundings;
#[cfg(test)]
mod tests;

pub use classic::{Assignments, Join};
pub use coordinator::{Coordinator, check_name};
pub use effects::{Effects, key_of};
pub use limits::{Limits, Migration};
pub use minikafka_types::coordinator::{Now, Ticket};
pub use pending::PendingTransaction;
pub use replies::{Joined, Reply};
pub use roster::{Profile, Sender};
pub use surroundings::{Surroundings, Timing};
