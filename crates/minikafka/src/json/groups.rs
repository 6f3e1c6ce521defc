//! Groups and their offsets.

use super::topics::Place;
use minikafka_inspect::groups::lag::GroupLag;
use minikafka_inspect::groups::reset::Step;
use minikafka_types::api::MemberInfo;
use serde::Serialize;

/// `group list`: a list of these.
#[derive(Serialize)]
pub struct Listed<'a> {
    pub group: &'a str,
    /// classic, consumer, share or streams.
    pub r#type: &'a str,
    pub state: &'a str,
    pub members: usize,
    /// In records. Null if any part of it is unknown or hidden.
    pub lag: Option<i64>,
    /// The age of the oldest record that it has not read.
    pub lag_ms: Option<i64>,
    pub committed_at: Option<i64>,
}

impl<'a> From<&'a GroupLag> for Listed<'a> {
    fn from(group: &'a GroupLag) -> Self {
        Self {
            group: &group.info.group,
            r#type: group.info.type_name(),
            state: &group.info.state,
            members: group.info.members.len(),
            lag: group.records().known(),
            lag_ms: group.millis().known(),
            committed_at: group.last_commit(),
        }
    }
}

/// `group describe`.
#[derive(Serialize)]
pub struct Group<'a> {
    pub group: &'a str,
    pub r#type: &'a str,
    pub state: &'a str,
    pub coordinator: i32,
    /// It reads topics that the caller may not describe.
    pub is_partly_hidden: bool,
    pub members: Vec<Member<'a>>,
    pub offsets: Vec<Offset<'a>>,
}

impl<'a> From<&'a GroupLag> for Group<'a> {
    fn from(group: &'a GroupLag) -> Self {
        Self {
            group: &group.info.group,
            r#type: group.info.type_name(),
            state: &group.info.state,
            coordinator: group.info.coordinator,
            is_partly_hidden: group.info.is_partly_hidden,
            members: group.info.members.iter().map(Into::into).collect(),
            offsets: offsets(group),
        }
    }
}

#[derive(Serialize)]
pub struct Member<'a> {
    pub id: &'a str,
    pub client_id: &'a str,
    pub host: &'a str,
    pub partitions: Vec<Place<'a>>,
}

impl<'a> From<&'a MemberInfo> for Member<'a> {
    fn from(member: &'a MemberInfo) -> Self {
        Self {
            id: &member.id,
            client_id: &member.client_id,
            host: &member.host,
            partitions: member.partitions.iter().map(Into::into).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Offset<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub committed: Option<i64>,
    pub lag: Option<i64>,
    pub end_offset: Option<i64>,
    pub lag_ms: Option<i64>,
    pub committed_at: Option<i64>,
}

fn offsets(group: &GroupLag) -> Vec<Offset<'_>> {
    let offsets = group.partitions.iter().map(|(place, lag)| Offset {
        topic: &place.topic,
        partition: place.partition,
        committed: lag.committed,
        lag: lag.records,
        end_offset: lag.end,
        lag_ms: lag.millis,
        committed_at: lag.committed_at,
    });
    offsets.collect()
}

/// `group reset`: a list of these.
#[derive(Serialize)]
pub struct Reset<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub old_offset: Option<i64>,
}

impl<'a> From<&'a Step> for Reset<'a> {
    fn from(step: &'a Step) -> Self {
        Self { topic: &step.place.topic, partition: step.place.partition, offset: step.new, old_offset: step.old }
    }
}

/// `group delete`.
#[derive(Serialize)]
pub struct Deleted<'a> {
    pub group: &'a str,
}
