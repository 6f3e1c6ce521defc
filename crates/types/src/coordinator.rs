//! What every coordinator's state machine shares with the runtime that hosts it.

use crate::{Millis, TopicId};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Names a request that is answered later.
pub type Ticket = u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub ms: Millis,
    pub wall_ms: i64,
}

/// A restored topic, as it is now.
#[derive(Clone, Debug, PartialEq)]
pub struct Successor {
    pub id: TopicId,
    pub name: String,
}

impl Successor {
    pub fn is(&self, id: TopicId, name: &str) -> bool {
        self.id == id && self.name == name
    }
}

/// By each id that they have had.
pub type Successors = Arc<BTreeMap<TopicId, Successor>>;
