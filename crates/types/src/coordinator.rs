//! What every coordinator's state machine shares with the runtime that hosts it.

use crate::Millis;

/// Names a request that is answered later.
pub type Ticket = u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub ms: Millis,
    pub wall_ms: i64,
}
