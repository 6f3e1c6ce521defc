//! Describing and listing groups, without what the caller may not know of.

use super::Groups;
use crate::call::MAX_LISTING_BYTES;
use crate::caller::Caller;
use crate::coordinator::{Reading, partition_of};
use minikafka_groups::Coordinator;
use minikafka_types::api::*;
use minikafka_types::{OFFSETS_TOPIC, Result, ensure};
use std::collections::BTreeSet;

impl Groups {
    pub(crate) async fn describe(&self, caller: &Caller, group: &str) -> Result<GroupInfo> {
        let lookup = self.lookup(caller, Operation::Describe);
        let describe = |groups: &Coordinator| groups.describe(group, &lookup);
        let described = self.coordinators()?.read(partition_of::<Coordinator>(group), Reading::Description, describe);
        Ok(self.shown(caller, described.await?))
    }

    /// A group that this broker coordinates, without the topics that the caller may not know of.
    fn shown(&self, caller: &Caller, mut group: GroupInfo) -> GroupInfo {
        for member in &mut group.members {
            let before = member.topics.len() + member.partitions.len();
            member.topics.retain(|topic| self.authorizer.sees(caller, topic));
            for partitions in [&mut member.partitions, &mut member.target] {
                partitions.retain(|at| self.authorizer.sees(caller, &at.topic));
            }
            if member.topics.len() + member.partitions.len() < before {
                member.classic_metadata = Default::default();
                member.classic_assignment = Default::default();
                member.topic_regex = None;
                group.is_partly_hidden = true;
            }
        }
        GroupInfo { coordinator: self.context.config.id.0, ..group }
    }

    pub(crate) async fn list_groups(&self, caller: &Caller, request: ListGroupsRequest) -> Result<ListGroupsResponse> {
        let image = self.context.known_image()?;
        let mut groups = Vec::new();
        let Ok(topic) = image.topic(OFFSETS_TOPIC) else { return Ok(ListGroupsResponse::default()) };
        let lookup = self.lookup(caller, Operation::Describe);
        let limit = if request.limit == 0 { usize::MAX } else { request.limit as usize };
        let sought = request.containing.to_lowercase();
        let is_sought = |name: &str| sought.is_empty() || name.to_lowercase().contains(&sought);
        let is_wanted =
            |name: &&String| is_sought(name) && self.authorizer.may(caller, Operation::Describe, Resource::Group, name);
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
        for leader in if request.local { BTreeSet::new() } else { self.locator.other_coordinators(topic)? } {
            let theirs =
                self.forwarder.forward(caller, leader, ListGroupsRequest { local: true, ..request.clone() }).await?;
            // A broker of the last release gives all.
            groups.extend(theirs.groups.into_iter().filter(|one| one.group > request.after && is_sought(&one.group)));
        }
        groups.sort_by(|one, other| one.group.cmp(&other.group));
        groups.truncate(limit);
        Ok(ListGroupsResponse { groups })
    }
}
