//! Arithmetic on amounts of traffic.

use crate::api::{Amounts, Traffic};

impl Amounts {
    /// Puts each of the four amounts together with its like in `other`.
    #[doc(hidden)]
    pub fn combine(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            produced_bytes: combine(self.produced_bytes, other.produced_bytes),
            produced_records: combine(self.produced_records, other.produced_records),
            fetched_bytes: combine(self.fetched_bytes, other.fetched_bytes),
            fetched_records: combine(self.fetched_records, other.fetched_records),
        }
    }

    /// Those produced and those fetched.
    pub fn bytes(self) -> u64 {
        self.produced_bytes.saturating_add(self.fetched_bytes)
    }

    #[doc(hidden)]
    pub fn rate_of(traffic: Option<Traffic>) -> Self {
        traffic.and_then(|traffic| traffic.per_second).unwrap_or_default()
    }
}

impl std::ops::AddAssign for Amounts {
    fn add_assign(&mut self, more: Self) {
        *self = self.combine(more, u64::saturating_add);
    }
}
