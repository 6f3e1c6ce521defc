//! Numbers that must not be taken for each other. The public API has them plain, and they print as they do there.

use crate::{Result, Typed};
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($plain:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $plain);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(&self.0, out)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(&self.0, out)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }

        impl Typed for $name {
            type Wire = $plain;

            fn from_wire(wire: $plain) -> Result<Self> {
                Ok(Self(wire))
            }

            fn into_wire(self) -> $plain {
                self.0
            }
        }
    )*};
}

numbers! {
    /// A broker, a controller or both.
    NodeId(i32);
    /// Tells a topic from an earlier one of the same name.
    TopicId(u64);
    /// Rises with every registration of a broker.
    BrokerEpoch(u64);
    /// Rises with every change of a partition's leader.
    LeaderEpoch(i32);
}

impl NodeId {
    /// The nodes that a public request names.
    pub fn all(numbers: &[i32]) -> Vec<Self> {
        numbers.iter().copied().map(Self).collect()
    }
}

impl LeaderEpoch {
    /// Of a log without batches.
    pub const NONE: Self = Self(-1);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}
