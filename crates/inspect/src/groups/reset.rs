//! Moving a group's offsets: first the plan, then the commit.

use crate::Place;
use crate::partitions::places::locate;
use minikafka_types::api::*;
use minikafka_types::{Code, Error, Millis, Result, Start, ensure, rpc::Calls, text::list};
use std::collections::{BTreeMap, BTreeSet};

pub struct Wish {
    pub group: String,
    /// Empty means all for which the group has an offset.
    pub topics: Vec<String>,
    /// Empty means all.
    pub partitions: Vec<i32>,
    pub to: Start,
}

pub struct Step {
    pub place: Place,
    pub old: Option<i64>,
    pub new: i64,
}

pub struct Plan {
    pub steps: Vec<Step>,
    pub warning: Option<String>,
}

async fn warn_of_new(calls: &impl Calls, group: &str) -> String {
    let known = calls.call(ListGroupsRequest::default()).await.unwrap_or_default().groups;
    let distances = known.iter().map(|other| (strsim::damerau_levenshtein(&other.group, group), &other.group));
    let nearest = distances.filter(|(distance, _)| *distance <= 3).min();
    let hint = nearest.map(|(_, name)| format!("; did you mean {name:?}?")).unwrap_or_default();
    format!("group {group:?} does not exist, so this makes a new one{hint}")
}

async fn chosen_places(calls: &impl Calls, wish: &Wish, topics: BTreeSet<String>) -> Result<Vec<Place>> {
    let mut places = Vec::new();
    for topic in calls.call(MetadataRequest { topics: Vec::from_iter(topics), ..Default::default() }).await?.topics {
        Error::check(topic.error)?;
        let count = topic.partitions.len();
        if let Some(missing) = wish.partitions.iter().find(|partition| **partition as usize >= count) {
            return Err(Error::no_such_partition(&topic.name, *missing, count));
        }
        let chosen = (0..count as i32).filter(|index| wish.partitions.is_empty() || wish.partitions.contains(index));
        places.extend(chosen.map(|index| Place::new(&topic.name, index)));
    }
    Ok(places)
}

pub async fn plan(calls: &impl Calls, wish: &Wish, patience_ms: Millis) -> Result<Plan> {
    let group = &wish.group;
    let (info, warning) = match calls.call(DescribeGroupRequest { group: group.clone() }).await {
        Ok(info) if info.members.is_empty() => (info, None),
        Ok(info) => {
            let hosts = list(BTreeSet::from_iter(info.members.iter().map(|member| &member.host)));
            (info, Some(format!("group {group:?} has members, on {hosts}; stop them first")))
        }
        Err(error) if error.code == Code::GroupIdNotFound && !wish.topics.is_empty() => {
            (GroupInfo::default(), Some(warn_of_new(calls, group).await))
        }
        Err(error) => return Err(error),
    };
    let old: BTreeMap<_, _> = info.offsets.iter().map(|at| (Place::new(&at.topic, at.partition), at.offset)).collect();
    let mut topics = BTreeSet::from_iter(wish.topics.iter().cloned());
    if topics.is_empty() {
        topics.extend(old.keys().map(|place| place.topic.clone()));
    }
    ensure!(!topics.is_empty(), InvalidRequest, "group {group:?} has no offsets yet, so name a topic");
    let places = chosen_places(calls, wish, topics).await?;
    // An open transaction holds readers back, and has no say in where they are sent.
    let located = locate(calls, &places, wish.to, Isolation::Uncommitted, patience_ms).await;
    let mut steps = Vec::new();
    for (place, located) in places.into_iter().zip(located) {
        steps.push(Step { old: old.get(&place).copied(), new: located?.within_log(&place)?, place });
    }
    Ok(Plan { steps, warning })
}

pub async fn commit(calls: &impl Calls, group: &str, offsets: Vec<(Place, i64)>) -> Result<()> {
    let offset = |(Place { topic, partition }, offset)| GroupOffset { topic, partition, offset, ..Default::default() };
    let offsets = Vec::from_iter(offsets.into_iter().map(offset));
    let known = calls.call(DescribeGroupRequest { group: group.into() }).await;
    let all_or_none = true;
    let answer = match known.map(|info| info.kind()) {
        Ok(GroupKind::Share) => {
            calls.call(ResetShareOffsetsRequest { group: group.into(), offsets, all_or_none }).await?
        }
        _ => {
            calls.call(CommitOffsetsRequest { group: group.into(), offsets, all_or_none, ..Default::default() }).await?
        }
    };
    answer.outcomes.into_iter().try_for_each(|outcome| Error::check(outcome.error))
}
