//! Groups as an operator sees them.

use super::Coordinator;
use crate::consumer_protocol::MAX_ITEMS;
use crate::group::Membership;
use crate::streams;
use crate::surroundings::Lookup;
use minikafka_types::api::{GroupInfo, GroupKind};
use minikafka_types::{Code, Error, Result};
use std::cell::Cell;
use std::ops::Bound;

impl Coordinator {
    pub fn describe(&self, name: &str, lookup: Lookup) -> Result<GroupInfo> {
        let group = self.existing(name)?;
        let is_partly_hidden = Cell::new(false);
        let note_denial =
            |error: &Error| is_partly_hidden.update(|was| was || error.code == Code::TopicAuthorizationFailed);
        let lookup: Lookup = &|topic, partition| lookup(topic, partition).inspect_err(note_denial);
        let mut offsets = self.offsets(name, lookup);
        for at in &mut offsets {
            at.committed_at = group.offsets.get(&(at.topic.clone(), at.partition)).map(|stored| stored.committed_at);
        }
        offsets.extend(group.queues().into_iter().flat_map(|queues| queues.offsets(lookup)));
        let members = group.protocol().describe_members(&Cell::new(MAX_ITEMS));
        Ok(GroupInfo { members, offsets, is_partly_hidden: is_partly_hidden.get(), ..group.outline(name) })
    }

    /// Without members and offsets.
    pub fn list(&self) -> impl Iterator<Item = GroupInfo> {
        self.groups.iter().map(|(name, group)| group.outline(name))
    }

    /// Those that come after `name`, in order.
    pub fn names_after(&self, name: &str) -> impl Iterator<Item = &String> {
        self.groups.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(name, _)| name)
    }

    pub fn outline(&self, name: &str) -> Result<GroupInfo> {
        Ok(self.existing(name)?.outline(name))
    }

    pub fn streams_group(&self, name: &str) -> Result<streams::Description> {
        let group = self.existing(name)?;
        let Membership::Streams(threads) = &group.membership else { return Err(group.not_of_kind(GroupKind::Streams)) };
        Ok(threads.description())
    }
}
