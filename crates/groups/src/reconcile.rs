//! Assignment by the server (KIP-848), for Kafka's new consumers and for gRPC members alike.
//!
//! A partition goes to its next owner only after the last one has handed it back or has been evicted.

use crate::news::Departure;
use crate::{Coordinator, Effects, Limits, Now, assignor, group::Group};
use minikafka_types::api::{GroupHeartbeatRequest, GroupHeartbeatResponse};
use minikafka_types::internal::{Member, PartitionKey, Subscribed};
use minikafka_types::{Millis, Result, TopicId, ensure, error};
use std::collections::BTreeSet;

const AWAY: i32 = -2;
/// While a member waits for partitions.
const EAGER_HEARTBEAT_MS: Millis = 100;

/// Gives the topics that a member's names and pattern stand for.
pub type Resolve<'a> = &'a dyn Fn(&[String], &str) -> Result<Vec<Subscribed>>;

/// What a group sets in place of the node's [`Limits`].
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub heartbeat_ms: Option<Millis>,
    pub session_ms: Option<Millis>,
}

impl Group {
    pub(crate) fn retarget(&mut self, reason: &str) {
        self.tell_rebalance(reason);
        self.stored.epoch = self.stored.epoch.checked_add(1).unwrap_or(1);
        self.changed = true;
        let mut members: Vec<&mut Member> = self.stored.members.values_mut().collect();
        if self.stored.protocol == "range" { assignor::range(&mut members) } else { assignor::uniform(&mut members) }
    }

    /// The member as it stands before this heartbeat.
    fn identify(
        &self,
        request: &GroupHeartbeatRequest,
        owned: Option<&BTreeSet<PartitionKey>>,
        limits: &Limits,
    ) -> Result<Member> {
        let id = &request.member_id;
        let instance = request.instance_id.as_deref();
        let epoch = request.member_epoch;
        if epoch != 0 {
            ensure!(self.stored.server_assigns, UnknownMemberId, "member {id:?} is not in the group");
            let member = self.member(id, instance)?;
            let missed_answer = epoch == member.previous_epoch
                && owned.is_some_and(|owned| owned.iter().all(|key| member.assigned.contains(key)));
            ensure!(
                epoch < 0 || epoch == member.epoch || missed_answer,
                FencedMemberEpoch,
                "the member is in epoch {}, not {epoch}",
                member.epoch
            );
            return Ok(member.clone());
        }
        let known = self.by_instance(instance).or(self.stored.members.get(id));
        ensure!(
            known.is_none_or(|known| known.id == *id || known.epoch == AWAY),
            UnreleasedInstanceId,
            "another member still holds this instance id"
        );
        let max = limits.max_members;
        ensure!(
            known.is_some() || self.stored.members.len() < max,
            GroupMaxSizeReached,
            "the group has the {max} members that group.max.size allows"
        );
        ensure!(
            request.topics.is_some() || request.topic_regex.is_some(),
            InvalidRequest,
            "a member joins with its topics"
        );
        let fresh = || Member { rebalance_timeout_ms: 300_000, ..Member::default() };
        Ok(Member { epoch: 0, assigned: Vec::new(), revoking: Vec::new(), ..known.cloned().unwrap_or_else(fresh) })
    }

    /// Moves one member a step towards its target.
    fn reconcile(&mut self, id: &str, owned: Option<&BTreeSet<PartitionKey>>, now: Millis) {
        let Some(mut member) = self.stored.members.get(id).cloned() else { return };
        if !member.revoking.is_empty()
            && !owned.is_some_and(|owned| member.revoking.iter().all(|key| !owned.contains(key)))
        {
            return;
        }
        let target: BTreeSet<PartitionKey> = member.target.iter().copied().collect();
        (member.assigned, member.revoking) = member.assigned.iter().partition(|key| target.contains(key));
        if member.revoking.is_empty() {
            self.revocations.remove(id);
            if member.epoch != self.stored.epoch {
                member.previous_epoch = member.epoch;
                member.epoch = self.stored.epoch;
            }
            if member.assigned.len() < target.len() {
                let others = self.stored.members.values().filter(|other| other.id != id);
                let mut free = target;
                for taken in others.flat_map(|other| other.assigned.iter().chain(&other.revoking)) {
                    free.remove(taken);
                }
                member.assigned = free.into_iter().collect();
            }
        } else {
            self.revocations.insert(id.into(), now + member.rebalance_timeout_ms);
        }
        self.changed |= self.stored.members.insert(id.into(), member.clone()) != Some(member);
    }

    fn beat(
        &mut self,
        request: GroupHeartbeatRequest,
        host: &str,
        resolve: Resolve,
        limits: &Limits,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<()> {
        let keys = |owned: &minikafka_types::api::Partitions| {
            owned
                .partitions
                .iter()
                .map(|at| PartitionKey { topic_id: TopicId(at.topic_id), index: at.partition })
                .collect()
        };
        let (owned, id): (Option<BTreeSet<_>>, _) = (request.owned.as_ref().map(keys), request.member_id.clone());
        let mut member = self.identify(&request, owned.as_ref(), limits)?;
        if request.member_epoch == AWAY && member.instance_id.is_some() {
            self.revocations.remove(&id);
            self.stored
                .members
                .insert(id, Member { epoch: AWAY, assigned: Vec::new(), revoking: Vec::new(), ..member });
            self.changed = true;
            return Ok(());
        } else if request.member_epoch < 0 {
            self.evict(&[id], Departure::Left(""), now, effects);
            return Ok(());
        }
        member.topics = request.topics.map_or(member.topics, |topics| topics.names);
        member.topic_regex = request.topic_regex.unwrap_or(member.topic_regex);
        member.rebalance_timeout_ms = request.rebalance_timeout_ms.map_or(member.rebalance_timeout_ms, Millis::from);
        let subscribed = resolve(&member.topics, &member.topic_regex)?;
        self.adopt_protocol(true)?;

        let mut stale =
            member.id.is_empty() || std::mem::replace(&mut member.subscribed, subscribed.clone()) != subscribed;
        if request.member_epoch == 0 {
            self.take(&member.id, effects, error!(FencedInstanceId, "another member has taken over this instance id"));
            let assignor = request
                .assignor
                .or(self.stored.members.is_empty().then(|| "uniform".into()))
                .unwrap_or(self.stored.protocol.clone());
            stale |= std::mem::replace(&mut self.stored.protocol, assignor) != self.stored.protocol;
            self.stored.protocol_type = "consumer".into();
            member = Member {
                id: id.clone(),
                instance_id: request.instance_id,
                client_id: request.client_id,
                host: host.into(),
                ..member
            };
        }
        member = Member { subscribed, session_timeout_ms: limits.session_ms, ..member };
        let joining = (request.member_epoch == 0).then(|| self.tell_join(&member));
        self.changed |= self.stored.members.insert(id.clone(), member.clone()) != Some(member);
        self.renew(&id, now);
        if stale {
            self.retarget(joining.as_deref().unwrap_or("a member's topics, or their partitions, changed"));
        }
        self.reconcile(&id, owned.as_ref(), now);
        Ok(())
    }
}

impl Coordinator {
    pub fn heartbeat(
        &mut self,
        request: GroupHeartbeatRequest,
        host: &str,
        resolve: Resolve,
        timing: Timing,
        now: Now,
    ) -> Result<GroupHeartbeatResponse> {
        let session_ms = timing.session_ms.unwrap_or(self.limits.session_ms);
        let heartbeat_ms = timing.heartbeat_ms.unwrap_or(self.limits.heartbeat_ms).min(session_ms / 2);
        let limits = Limits { session_ms, heartbeat_ms, ..self.limits };
        let name = request.group.clone();
        let member_id = request.member_id.clone();
        let asked_epoch = request.member_epoch;
        ensure!((1..=1024).contains(&member_id.len()), InvalidRequest, "a member id has 1 to 1024 bytes");
        ensure!(prost::Message::encoded_len(&request) <= 4 << 20, InvalidRequest, "the heartbeat is over 4 MiB");
        let known = request.assignor.as_deref().is_none_or(|assignor| ["uniform", "range"].contains(&assignor));
        ensure!(known, UnsupportedAssignor, "the assignors are uniform and range");
        self.change(&name, now, |group, effects| {
            group.beat(request, host, resolve, &limits, now.ms, effects)?;
            let Some(member) = group.stored.members.get(&member_id).filter(|_| asked_epoch >= 0) else {
                return Ok(GroupHeartbeatResponse { member_id, member_epoch: asked_epoch, ..Default::default() });
            };
            let settled = member.epoch == group.stored.epoch && member.assigned.len() == member.target.len();
            Ok(GroupHeartbeatResponse {
                member_id,
                member_epoch: member.epoch,
                heartbeat_interval_ms: limits.heartbeat_ms.min(if settled { Millis::MAX } else { EAGER_HEARTBEAT_MS })
                    as u32,
                session_timeout_ms: limits.session_ms as u32,
                assigned: crate::describe::named(member, &member.assigned),
                settled,
            })
        })
    }
}
