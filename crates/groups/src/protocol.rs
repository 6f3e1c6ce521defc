//! What the coordinator asks of a group, whichever protocol its members speak.

use crate::change::Change;
use crate::roster::{AnyRoster, Departure, Sender};
use minikafka_types::api::{GroupInfo, MemberInfo};
use minikafka_types::internal::{PartitionKey, StoredGroup};
use minikafka_types::{Millis, Result};
use std::cell::Cell;

pub trait GroupProtocol {
    fn roster(&self) -> &dyn AnyRoster;

    /// Checks that a member may act for the partitions that it believes to have.
    fn check_current(&self, sender: &Sender) -> Result<()>;

    fn check_commit(&self, sender: &Sender, _partitions: &[PartitionKey]) -> Result<()> {
        self.check_current(sender)
    }

    fn evict(&mut self, ids: &[String], departure: Departure, change: &mut Change);

    /// Whether [`Self::expire`] would do anything.
    fn is_due(&self, now: Millis) -> bool;

    fn expire(&mut self, change: &mut Change);

    /// Without its name, members and offsets.
    fn outline(&self) -> GroupInfo;

    /// Topics and partitions that come from the members' own bytes are taken off `room`.
    fn describe_members(&self, room: &Cell<usize>) -> Vec<MemberInfo>;

    fn stored(&self) -> StoredGroup;
}
