//! The rules of one partition: who is in sync, what is committed, where two logs part, and which batch is a retry.
//!
//! There is no clock or I/O here. Offsets and the time go in; decisions come out. `tests/scripts` shows them at work.

mod catch_up;
mod cursor;
mod derived;
mod epochs;
mod follower;
mod inbox;
mod leader;
mod log_view;
mod outbox;
mod pipeline;
mod producers;
mod throttle;
mod transactions;

pub use catch_up::CatchUp;
pub use cursor::{Carrying, Sending, Stream, Traffic};
pub use derived::DerivedState;
pub use epochs::{Epochs, Verdict};
pub use follower::{Follower, Repair, Room, Round, Step};
pub use inbox::Inbox;
pub use leader::{Leader, Peer, PositionEffects};
pub use log_view::{LogCondition, LogView, Marks};
pub use outbox::{MESSAGE_BYTES, Outbox, Packing};
pub use pipeline::{Beginning, Pipeline};
pub use producers::{Admission, Producers};
pub use throttle::Throttle;
pub use transactions::Transactions;
