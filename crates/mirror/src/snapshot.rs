//! When the offsets of a source's groups, and its finished transactions, may follow.
//!
//! An offset says that its input is dealt with, and nothing tells in which topics the output went. So offsets wait until
//! the copy of every partition has all that the source had once they were read. Otherwise a forced promotion would skip
//! input whose output is missing.

use crate::SourceGroup;
use crate::plan::Ends;
use minikafka_types::Offset;
use minikafka_types::internal::FinishedTransaction;
use minikafka_types::when_broken;

pub struct Snapshot {
    /// In milliseconds since 1970.
    pub read_at: i64,
    pub groups: Vec<SourceGroup>,
    pub transactions: Vec<FinishedTransaction>,
    /// Read after those two.
    pub source_ends: Ends,
    /// A promotion aborts open transactions, after which a copy's stable end proves nothing of an earlier snapshot.
    pub promoted_topics: usize,
}

impl Snapshot {
    pub fn is_empty(&self) -> bool {
        self.transactions.is_empty() && self.groups.iter().all(|group| group.offsets.as_ref().is_ok_and(Vec::is_empty))
    }

    /// A topic whose copy is short. Stable ends count, since a group's marker can be written before that of its output.
    pub fn awaited(&self, stable_ends: &Ends) -> Option<&String> {
        when_broken!(FollowAfterOutputs => return None);
        let is_short = |(topic, ends): &(&String, &Vec<Offset>)| {
            let copied = stable_ends.get(*topic).map_or(&[][..], Vec::as_slice);
            ends.iter().enumerate().any(|(index, end)| *end > copied.get(index).copied().unwrap_or(Offset::ZERO))
        };
        self.source_ends.iter().find(is_short).map(|(topic, _)| topic)
    }

    /// Stops waiting for what the source no longer has.
    pub fn fit_to(&mut self, later: &Self) {
        self.source_ends.retain(|topic, ends| {
            let Some(later_ends) = later.source_ends.get(topic) else { return false };
            *ends = ends.iter().zip(later_ends).map(|(end, later)| *end.min(later)).collect();
            true
        });
    }
}
