//! How many transactional ids each user has, and which one makes way for a new one.
//!
//! Flink takes a new id for every checkpoint, so refusing at the limit would stop it for days. A user's new id pushes
//! out that user's oldest, and never another's: that could be the one on which a recovery rests.

use crate::{Coordinator, Now};
use minikafka_types::internal::StoredTransaction;
use minikafka_types::{Result, ensure, error};
use std::collections::{BTreeMap, BTreeSet};

/// All users together have room for this many times what one may have.
const FULL_OWNERS: usize = 10;

#[derive(Default)]
struct Owned {
    count: usize,
    /// Those without an unfinished transaction, the longest unused first.
    idle: BTreeSet<IdleId>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IdleId {
    updated_at: i64,
    id: String,
}

#[derive(Default)]
pub(crate) struct IdsByOwner(BTreeMap<String, Owned>);

impl IdsByOwner {
    pub fn add(&mut self, id: &str, transaction: &StoredTransaction) {
        let owned = self.0.entry(transaction.owner.clone()).or_default();
        owned.count += 1;
        if !transaction.state.is_unfinished() {
            owned.idle.insert(IdleId { updated_at: transaction.updated_at, id: id.into() });
        }
    }

    pub fn remove(&mut self, id: &str, transaction: &StoredTransaction) {
        let Some(owned) = self.0.get_mut(&transaction.owner) else { return };
        owned.count -= 1;
        owned.idle.remove(&IdleId { updated_at: transaction.updated_at, id: id.into() });
        if owned.count == 0 {
            self.0.remove(&transaction.owner);
        }
    }
}

impl Coordinator {
    pub(crate) fn check_room_for(&self, owner: &str) -> Result<()> {
        let max_ids = self.limits.max_ids;
        let is_below_limit = self.by_owner.0.get(owner).is_none_or(|owned| owned.count < max_ids);
        ensure!(
            is_below_limit && self.by_id.len() < max_ids.saturating_mul(FULL_OWNERS),
            PolicyViolation,
            "this coordinator has all the transactional ids that transactional.id.max.count={max_ids} allows"
        );
        Ok(())
    }

    /// Makes sure that `owner` may have one more id.
    pub(crate) fn make_room_for(&mut self, owner: &str, now: Now) -> Result<()> {
        let Err(full) = self.check_room_for(owner) else { return Ok(()) };
        let oldest = self.by_owner.0.get(owner).and_then(|owned| owned.idle.first()).map(|idle| idle.id.clone());
        let oldest = oldest.ok_or_else(|| error!(PolicyViolation, "{full}, and none of this user's is finished"))?;
        self.forget(&oldest, now);
        Ok(())
    }
}
