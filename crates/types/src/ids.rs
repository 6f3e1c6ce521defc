//! Numbers that must not be taken for each other. The public API has them plain, and they print as they do there.

use crate::{Result, Typed};
use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, Sub};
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
    /// A place in a partition. Two of them are a number of records apart.
    Offset(i64);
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

impl Offset {
    pub const ZERO: Self = Self(0);
    /// Before every record: not known, or not found.
    pub const NONE: Self = Self(-1);
    pub const MAX: Self = Self(i64::MAX);

    /// Whether a log may begin or end here, far below where arithmetic could overflow.
    pub fn is_plausible(self) -> bool {
        (0..1 << 56).contains(&self.0)
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub<i64> for Offset {
    type Output = Self;

    fn sub(self, records: i64) -> Self {
        Self(self.0 - records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}
