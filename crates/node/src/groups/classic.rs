//! The calls of the classic protocol, which only Kafka's clients make and which are never passed on.

use super::Groups;
use crate::caller::Caller;
use minikafka_groups::{Assignments, Join, Reply, Sender};
use minikafka_types::{
    Result,
    api::{GroupKind, Operation, Resource},
};

impl Groups {
    pub async fn join_group(&self, caller: &Caller, group: &str, join: Join) -> Result<Reply> {
        self.shard_for_member(caller, group)
            .await?
            .run_deferred(|groups, ticket, now| {
                self.around(caller, group, GroupKind::Consumer, |around| groups.join(group, join, around, ticket, now))
            })
            .await
    }

    pub async fn sync_group(
        &self,
        caller: &Caller,
        group: &str,
        sender: Sender<'_>,
        assignments: Assignments<'_>,
    ) -> Result<Reply> {
        self.shard_for_member(caller, group)
            .await?
            .run_deferred(|groups, ticket, now| groups.sync(group, &sender, assignments, ticket, now))
            .await
    }

    pub async fn classic_heartbeat(&self, caller: &Caller, group: &str, sender: Sender<'_>) -> Result<()> {
        self.authorizer.require(caller, Operation::Read, Resource::Group, group)?;
        self.take_heartbeat(caller, group, GroupKind::Consumer, |all, around, now| {
            all.classic_heartbeat(group, &sender, around, now)
        })
        .await
    }

    pub async fn leave_group(
        &self,
        caller: &Caller,
        group: &str,
        member: &str,
        instance: Option<&str>,
        reason: &str,
    ) -> Result<()> {
        self.shard_for_member(caller, group)
            .await?
            .run(|groups, now| groups.leave(group, member, instance, reason, now))
            .await
    }
}
