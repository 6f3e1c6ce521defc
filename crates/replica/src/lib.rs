//! The rules of one partition: who is in sync, what is committed, where two logs part, and which batch is a retry.
//!
//! There is no clock or I/O here. Offsets and the time go in; decisions come out.

mod epochs;
mod leader;
mod producers;

pub use epochs::{Epochs, Verdict};
pub use leader::{Leader, Peer};
pub use producers::{Admission, Producers};
