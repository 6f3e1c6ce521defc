//! The calls of members. Each finds its protocol in the group, or has the group take it up.

use super::Coordinator;
use crate::change::Change;
use crate::classic::{Assignments, ClassicGroup, Join};
use crate::consumer::{ConsumerGroup, PartitionAssignor};
use crate::group::{Group, Membership};
use crate::replies::Reply;
use crate::roster::{Departure, Roster, Sender, unknown_member};
use crate::streams::{self, StreamsContext, StreamsGroup};
use crate::surroundings::Surroundings;
use minikafka_types::api::{GroupHeartbeatRequest, GroupHeartbeatResponse, GroupKind, ShareGroupHeartbeatRequest};
use minikafka_types::coordinator::{Now, Ticket};
use minikafka_types::{Code, Error, Result, ensure, error};

fn check_form(request: &GroupHeartbeatRequest) -> Result<()> {
    ensure!((1..=1024).contains(&request.member_id.len()), InvalidRequest, "a member id has 1 to 1024 bytes");
    ensure!(prost::Message::encoded_len(request) <= 4 << 20, InvalidRequest, "the heartbeat is over 4 MiB");
    request.assignor.as_deref().map(PartitionAssignor::named).transpose().map(drop)
}

fn refuse_mixing(theirs: &str) -> Error {
    error!(
        InconsistentGroupProtocol,
        "the group's members use {theirs}; mixing the two needs group.consumer.migration.policy"
    )
}

/// The server takes over assigning for a classic group with members.
fn take_over(
    classic: &mut ClassicGroup,
    request: &GroupHeartbeatRequest,
    around: &Surroundings,
    change: &mut Change,
) -> Result<(ConsumerGroup, GroupHeartbeatResponse)> {
    if request.member_epoch != 0 {
        return Err(unknown_member(&request.member_id));
    } else if !change.limits.migration.up {
        return Err(refuse_mixing("the classic protocol"));
    }
    let mut successor = ConsumerGroup::taking_over(classic, around, change.now)?;
    let answer = successor.heartbeat(request, around, change)?;
    classic.release_all(change, |_, _| Err(error!(RebalanceInProgress, "the group is changing its protocol")));
    Ok((successor, answer))
}

fn join_group(
    group: &mut Group,
    join: Join,
    around: &Surroundings,
    ticket: Ticket,
    change: &mut Change,
) -> Result<Option<Reply>> {
    join.check(change)?;
    let fits = group.check_can_be(GroupKind::Consumer);
    fits.map_err(|refusal| Error { code: Code::InconsistentGroupProtocol, ..refusal })?;
    let has_members = group.has_members();
    let may_mix = change.limits.migration.up || change.limits.migration.down;
    match &mut group.membership {
        Membership::Classic(classic) => classic.join(join, ticket, change),
        Membership::Consumer(consumers) if has_members && may_mix => {
            consumers.classic_join(join, around, change).map(Some)
        }
        _ if has_members => Err(refuse_mixing("assignment by the server")),
        _ => {
            let successor = ClassicGroup::new(Roster::succeeding(group.roster()));
            group.succeed(successor, Membership::Classic, |classic| classic.join(join, ticket, change))
        }
    }
}

impl Coordinator {
    pub fn heartbeat(
        &mut self,
        request: GroupHeartbeatRequest,
        around: &Surroundings,
        now: Now,
    ) -> Result<GroupHeartbeatResponse> {
        check_form(&request)?;
        self.change(&request.group, now, |group, change| {
            group.check_can_be(GroupKind::Consumer)?;
            let has_members = group.has_members();
            match &mut group.membership {
                Membership::Consumer(consumers) => consumers.heartbeat(&request, around, change),
                Membership::Classic(classic) if has_members => {
                    let (successor, answer) = take_over(classic, &request, around, change)?;
                    group.membership = Membership::Consumer(successor);
                    Ok(answer)
                }
                _ => {
                    let successor = ConsumerGroup::succeeding(group.roster());
                    group.succeed(successor, Membership::Consumer, |new| new.heartbeat(&request, around, change))
                }
            }
        })
    }

    pub fn share_heartbeat(
        &mut self,
        request: ShareGroupHeartbeatRequest,
        around: &Surroundings,
        now: Now,
    ) -> Result<GroupHeartbeatResponse> {
        let ShareGroupHeartbeatRequest { group, member_id, member_epoch, topics, client_id, rack } = request;
        ensure!(member_epoch >= -1, InvalidRequest, "{member_epoch} is no member epoch");
        ensure!(rack.as_ref().is_none_or(|rack| rack.len() <= 1024), InvalidRequest, "a rack has at most 1024 bytes");
        let request = GroupHeartbeatRequest { group, member_id, member_epoch, topics, client_id, ..Default::default() };
        check_form(&request)?;
        self.change(&request.group, now, |group, change| {
            group.as_share_group(|sharers| sharers.heartbeat(&request, rack, around, change))
        })
    }

    pub fn streams_heartbeat(
        &mut self,
        heartbeat: streams::Heartbeat,
        around: &Surroundings,
        streams_context: &StreamsContext,
        now: Now,
    ) -> Result<streams::Answer> {
        check_form(&heartbeat.member)?;
        self.change(&heartbeat.member.group.clone(), now, |group, change| {
            group.check_can_be(GroupKind::Streams)?;
            let call = |threads: &mut StreamsGroup| threads.heartbeat(heartbeat, around, streams_context, change);
            match &mut group.membership {
                Membership::Streams(threads) => call(threads),
                _ => group.succeed(StreamsGroup::succeeding(group.roster()), Membership::Streams, call),
            }
        })
    }

    fn answer(&mut self, ticket: Ticket, outcome: Result<Option<Reply>>) {
        self.effects.replies.extend(outcome.transpose().map(|reply| (ticket, reply)));
    }

    pub fn join(&mut self, name: &str, join: Join, around: &Surroundings, ticket: Ticket, now: Now) {
        let outcome = self.change(name, now, |group, change| join_group(group, join, around, ticket, change));
        self.answer(ticket, outcome);
    }

    pub fn sync(&mut self, name: &str, sender: &Sender, given: Assignments, ticket: Ticket, now: Now) {
        let outcome = self.change(name, now, |group, change| match &mut group.membership {
            Membership::Classic(classic) => classic.sync(sender, given, ticket, change),
            Membership::Consumer(consumers) => consumers.classic_sync(sender, now.ms).map(Some),
            Membership::Share(_) | Membership::Streams(_) => Err(unknown_member(sender.member)),
        });
        self.answer(ticket, outcome);
    }

    pub fn classic_heartbeat(&mut self, name: &str, sender: &Sender, around: &Surroundings, now: Now) -> Result<()> {
        self.change(name, now, |group, change| match &mut group.membership {
            Membership::Classic(classic) => classic.heartbeat(sender, now.ms),
            Membership::Consumer(consumers) => {
                consumers.classic_heartbeat(sender, around, now.ms)?;
                let Some(mut classic) = consumers.handing_back(change) else { return Ok(()) };
                let answer = classic.heartbeat(sender, now.ms);
                group.membership = Membership::Classic(classic);
                answer
            }
            Membership::Share(_) | Membership::Streams(_) => Err(unknown_member(sender.member)),
        })
    }

    /// An operator may name a static member by its instance id alone.
    pub fn leave(&mut self, name: &str, id: &str, instance: Option<&str>, reason: &str, now: Now) -> Result<()> {
        self.change(name, now, |group, change| {
            let roster = group.roster();
            let id = roster.holder_of(instance).filter(|_| id.is_empty()).unwrap_or(id).to_owned();
            let known = roster.check_known(&id, instance);
            // An id that was only handed out is forgotten too.
            if known.is_ok() || !roster.contains(&id) {
                group.protocol_mut().evict(&[id], Departure::Left(reason), change);
            }
            known
        })
    }

    /// Refuses a member of a group in which the server assigns, unless it is in `epoch`.
    pub fn check_member(&self, name: &str, member: &str, epoch: i32) -> Result<()> {
        let group = self.groups.get(name).filter(|group| !matches!(group.membership, Membership::Classic(_)));
        let sender = Sender { member, instance: None, generation: epoch };
        group.map_or(Ok(()), |group| group.protocol().check_current(&sender))
    }
}
