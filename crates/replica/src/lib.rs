//! The rules of one partition: who is in sync, what is committed, where two logs part, and which batch is a retry.
//!
//! There is no clock or I/O here. Offsets and the time go in; decisions come out.

mod epochs;
mod inbox;
mod leader;
mod outbox;
mod producers;
mod throttle;

pub use epochs::{Epochs, Verdict};
pub use inbox::Inbox;
pub use leader::{Leader, Peer};
pub use outbox::{MESSAGE_BYTES, Outbox, Packing};
pub use producers::{Admission, Producers};
pub use throttle::Throttle;
