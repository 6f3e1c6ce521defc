//! Consumer groups: finding the coordinator, and the calls that it answers.

use super::Caller;
use crate::Node;
use crate::coordinator::{Coordinators, Reading, Shard, partition_of};
use minikafka_groups::{Assignments, Coordinator, Join, Reply, Sender, Surroundings, Timing};
use minikafka_metadata::group_config::*;
use minikafka_metadata::{Image, TopicImage};
use minikafka_runtime::random;
use minikafka_types::api::*;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{Partition, PartitionKey, Subscribed};
use minikafka_types::rpc::{Request, Response};
use minikafka_types::transaction::Protocol;
use minikafka_types::{NodeId, OFFSETS_TOPIC, Result, TopicId, ensure, error};
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) const MAX_LISTING_BYTES: usize = 64 << 20;

pub fn fresh_member_id(client_id: &str) -> String {
    format!("{}-{:016x}{:016x}", &client_id[..client_id.floor_char_boundary(200)], random(), random())
}

/// Absent for an empty pattern.
pub fn whole_name_pattern(pattern: &str) -> Result<Option<regex_lite::Regex>> {
    let compile = || regex_lite::RegexBuilder::new(&format!("^(?:{pattern})$")).size_limit(1 << 16).build();
    (!pattern.is_empty())
        .then(compile)
        .transpose()
        .map_err(|cause| error!(InvalidRegularExpression, "bad pattern: {cause}"))
}

pub(super) fn outcomes(results: Vec<Result<()>>) -> OffsetOutcomes {
    OffsetOutcomes {
        outcomes: results.into_iter().map(|result| OffsetOutcome { error: result.err().map(Into::into) }).collect(),
    }
}

fn subscribed(topic: &TopicImage) -> Subscribed {
    Subscribed { topic_id: topic.id, name: topic.name.clone(), partitions: topic.partitions.len() as i32 }
}

pub(super) fn topic_of(image: &Image, key: PartitionKey) -> Result<Subscribed> {
    let unknown = || error!(UnknownTopicId, "the coordinator does not know the topic");
    image.partition(key).map(|(topic, _)| subscribed(topic)).ok_or_else(unknown)
}

/// The group that a call is for, if it is for one.
pub(super) fn group_of(request: &Request) -> Option<&String> {
    match request {
        Request::GroupHeartbeat(GroupHeartbeatRequest { group, .. })
        | Request::ShareGroupHeartbeat(ShareGroupHeartbeatRequest { group, .. })
        | Request::ResetShareOffsets(ResetShareOffsetsRequest { group, .. })
        | Request::CommitOffsets(CommitOffsetsRequest { group, .. })
        | Request::FetchOffsets(FetchOffsetsRequest { group })
        | Request::DeleteOffsets(DeleteOffsetsRequest { group, .. })
        | Request::DescribeGroup(DescribeGroupRequest { group })
        | Request::DeleteGroup(DeleteGroupRequest { group }) => Some(group),
        Request::CommitOffsetsInTransaction(request) => request.offsets.as_ref().map(|offsets| &offsets.group),
        _ => None,
    }
}

impl Node {
    pub async fn find_coordinator(&self, caller: &Caller, group: &str) -> Result<NodeId> {
        self.require(caller, Operation::Describe, Resource::Group, group)?;
        minikafka_groups::check_name(group)?;
        self.coordinator_of::<Coordinator>(group).await
    }

    pub(super) fn coordinators(&self) -> Result<&Arc<Coordinators<Coordinator>>> {
        Ok(&self.coordination()?.groups)
    }

    /// For a caller who may do `operation` with its topic.
    pub(super) fn partition_for(
        &self,
        caller: &Caller,
        operation: Operation,
        name: &str,
        partition: i32,
    ) -> Result<Arc<Partition>> {
        self.require(caller, operation, Resource::Topic, name)?;
        self.image().topic(name)?.partition(partition).cloned()
    }

    fn subscription(&self, caller: &Caller, image: &Image, names: &[String], pattern: &str) -> Result<Vec<Subscribed>> {
        names.iter().try_for_each(|name| self.require(caller, Operation::Describe, Resource::Topic, name))?;
        let regex = whole_name_pattern(pattern)?;
        let matches = |topic: &&Arc<TopicImage>| {
            // As on Kafka, its clients' patterns match internal topics too.
            (caller.routes_itself || !image.is_internal(&topic.name))
                && regex.as_ref().is_some_and(|regex| regex.is_match(&topic.name))
        };
        let matching = image
            .topics
            .values()
            .take_while(|_| regex.is_some())
            .filter(matches)
            .filter(|topic| self.sees(caller, &topic.name));
        let ids: BTreeSet<TopicId> =
            names.iter().filter_map(|name| image.topic(name).ok()).chain(matching).map(|topic| topic.id).collect();
        Ok(ids.iter().map(|id| subscribed(&image.topics[id])).collect())
    }

    /// Shows `call` what a member of a group of this kind must know of the cluster.
    pub(super) fn around<T>(
        &self,
        caller: &Caller,
        group: &str,
        kind: GroupKind,
        call: impl FnOnce(&Surroundings) -> T,
    ) -> T {
        let image = self.image();
        let config = self.config().of_group(&image, group);
        let (heartbeat, session) = match kind {
            GroupKind::Consumer => (CONSUMER_HEARTBEAT, CONSUMER_SESSION),
            GroupKind::Share => (SHARE_HEARTBEAT, SHARE_SESSION),
            GroupKind::Streams => (STREAMS_HEARTBEAT, STREAMS_SESSION),
        };
        call(&Surroundings {
            host: &caller.host,
            resolve: &|names, pattern| self.subscription(caller, &image, names, pattern),
            timing: Timing { heartbeat_ms: config.number(&heartbeat), session_ms: config.number(&session) },
            may_mix: image.format_level >= FormatLevel::FOURTH,
        })
    }

    pub(super) fn check_kind_is_on(&self, kind: GroupKind) -> Result<()> {
        let image = self.known_image().map_err(|cause| error!(CoordinatorNotAvailable, "{cause}"))?;
        image.format_level.allows(&format!("{} groups", kind.name()), FormatLevel::FOURTH)
    }

    pub(super) async fn coordinate(&self, caller: &Caller, group: String, request: Request) -> Result<Response> {
        if matches!(request, Request::ShareGroupHeartbeat(_) | Request::ResetShareOffsets(_)) {
            self.check_kind_is_on(GroupKind::Share)?;
        }
        let coordinator = self.find_coordinator(caller, &group).await?;
        if coordinator != self.config().id && !caller.forwarded && !caller.routes_itself {
            return self.pass_on(caller, coordinator, request).await;
        }
        let needed =
            if matches!(request, Request::CommitOffsets(_) | Request::DeleteOffsets(_) | Request::ResetShareOffsets(_))
            {
                Operation::Read
            } else {
                Operation::Describe
            };
        let coordinators = self.coordinators()?;
        let index = partition_of::<Coordinator>(&group);
        let lookup = |topic: &str, partition| self.partition_for(caller, needed, topic, partition);
        match request {
            Request::FetchOffsets(_) => {
                let read = |groups: &Coordinator| {
                    let unstable = groups.unstable(&group, &lookup);
                    Ok(FetchOffsetsResponse { offsets: groups.offsets(&group, &lookup), unstable })
                };
                return Ok(Response::FetchOffsets(coordinators.read(index, Reading::Latest(&group), read).await?));
            }
            Request::CommitOffsetsInTransaction(request) => {
                let outcomes = self.commit_in_transaction(caller, request, Protocol::Second).await?;
                return Ok(Response::CommitOffsetsInTransaction(outcomes));
            }
            Request::DescribeGroup(_) => {
                let described =
                    coordinators.read(index, Reading::Description, |groups| groups.describe(&group, &lookup));
                return Ok(Response::DescribeGroup(self.shown(caller, described.await?)));
            }
            _ => {}
        }
        let shard = coordinators.shard(index).await?;
        let answer = shard.run(|groups, now| {
            if !matches!(request, Request::GroupHeartbeat(_) | Request::ShareGroupHeartbeat(_)) {
                groups.evict_overdue(&group, now);
            }
            Ok(match request {
                Request::GroupHeartbeat(mut request) => {
                    if request.member_id.is_empty() && request.member_epoch == 0 {
                        request.member_id = fresh_member_id(&request.client_id);
                    }
                    let beat = |around: &Surroundings| groups.heartbeat(request, around, now);
                    Response::GroupHeartbeat(self.around(caller, &group, GroupKind::Consumer, beat)?)
                }
                Request::ShareGroupHeartbeat(request) => {
                    let beat = |around: &Surroundings| groups.share_heartbeat(request, around, now);
                    Response::ShareGroupHeartbeat(self.around(caller, &group, GroupKind::Share, beat)?)
                }
                Request::ResetShareOffsets(request) => Response::ResetShareOffsets(outcomes(groups.reset_queues(
                    request,
                    &lookup,
                    &|key| topic_of(&self.image(), key),
                    now,
                )?)),
                Request::CommitOffsets(request) => {
                    Response::CommitOffsets(outcomes(groups.commit(request, &lookup, now)?))
                }
                Request::DeleteOffsets(request) => Response::DeleteOffsets(outcomes(groups.delete_offsets(
                    &group,
                    &request.partitions,
                    &lookup,
                    now,
                )?)),
                _ => Response::DeleteGroup(groups.delete(&group).map(|()| Done {})?),
            })
        });
        answer.await
    }

    /// A group that this broker coordinates, without the topics that the caller may not know of.
    fn shown(&self, caller: &Caller, mut group: GroupInfo) -> GroupInfo {
        for member in &mut group.members {
            let before = member.topics.len() + member.partitions.len();
            member.topics.retain(|topic| self.sees(caller, topic));
            for partitions in [&mut member.partitions, &mut member.target] {
                partitions.retain(|at| self.sees(caller, &at.topic));
            }
            if member.topics.len() + member.partitions.len() < before {
                member.classic_metadata = Default::default();
                member.classic_assignment = Default::default();
                member.topic_regex = None;
                group.is_partly_hidden = true;
            }
        }
        GroupInfo { coordinator: self.config().id.0, ..group }
    }

    pub(super) async fn list_groups(&self, caller: &Caller, request: ListGroupsRequest) -> Result<ListGroupsResponse> {
        let image = self.known_image()?;
        let mut groups = Vec::new();
        let Ok(topic) = image.topic(OFFSETS_TOPIC) else { return Ok(ListGroupsResponse::default()) };
        let lookup = |topic: &str, partition| self.partition_for(caller, Operation::Describe, topic, partition);
        let limit = if request.limit == 0 { usize::MAX } else { request.limit as usize };
        let sought = request.containing.to_lowercase();
        let is_sought = |name: &str| sought.is_empty() || name.to_lowercase().contains(&sought);
        let is_wanted =
            |name: &&String| is_sought(name) && self.may(caller, Operation::Describe, Resource::Group, name);
        let mut bytes = 0;
        for index in self.coordinators().map_or(Ok(Vec::new()), |coordinators| coordinators.led(topic))? {
            let listed = self.coordinators()?.read(index, Reading::Description, |all| {
                let describe = |name: &String| {
                    let group = if request.details { all.describe(name, &lookup)? } else { all.outline(name)? };
                    bytes += prost::Message::encoded_len(&group);
                    ensure!(bytes <= MAX_LISTING_BYTES, MessageTooLarge, "the groups are too large to list in detail");
                    Ok(group)
                };
                all.names_after(&request.after).filter(is_wanted).take(limit).map(describe).collect()
            });
            let listed: Vec<GroupInfo> = listed.await?;
            groups.extend(listed.into_iter().map(|group| self.shown(caller, group)));
        }
        for leader in if request.local { BTreeSet::new() } else { self.other_coordinators(topic)? } {
            let theirs = self.forward(caller, leader, ListGroupsRequest { local: true, ..request.clone() }).await?;
            // A broker of the last release gives all.
            groups.extend(theirs.groups.into_iter().filter(|one| one.group > request.after && is_sought(&one.group)));
        }
        groups.sort_by(|one, other| one.group.cmp(&other.group));
        groups.truncate(limit);
        Ok(ListGroupsResponse { groups })
    }

    /// For the calls that only Kafka's clients make, which are never passed on.
    pub(super) async fn shard_for_member(&self, caller: &Caller, group: &str) -> Result<Arc<Shard<Coordinator>>> {
        self.require(caller, Operation::Read, Resource::Group, group)?;
        self.coordinators()?.shard(partition_of::<Coordinator>(group)).await
    }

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
        self.shard_for_member(caller, group)
            .await?
            .run(|groups, now| {
                self.around(caller, group, GroupKind::Consumer, |around| {
                    groups.classic_heartbeat(group, &sender, around, now)
                })
            })
            .await
    }

    /// Refuses a member of a group in which the server assigns, unless it is in `epoch`.
    pub async fn check_member(&self, caller: &Caller, group: &str, member: &str, epoch: i32) -> Result<()> {
        self.require(caller, Operation::Describe, Resource::Group, group)?;
        let index = partition_of::<Coordinator>(group);
        self.coordinators()?.read(index, Reading::Description, |groups| groups.check_member(group, member, epoch)).await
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
