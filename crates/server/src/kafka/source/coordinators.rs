//! Asking a broker of a source for the groups and the transactional ids that it coordinates.
//!
//! It never asks who coordinates what, since that could make the source create its internal topics.

use super::connection::{Connection, check};
use super::in_order;
use crate::kafka::wire::{build, text};
use kafka_protocol::messages::DescribeShareGroupOffsetsRequest;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as OffsetsOfGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::DescribeShareGroupOffsetsResponseGroup as DescribedOffsets;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, GroupId, ListGroupsRequest, ListTransactionsRequest, OffsetFetchRequest,
};
use minikafka_mirror::SourceGroup;
use minikafka_types::api::GroupOffset;
use minikafka_types::internal::FinishedTransaction;
use minikafka_types::{Code, Result};

const NAMES_PER_REQUEST: usize = 100;
/// The first version of OffsetFetch that takes several groups. Kafka has it from 3.0.
const MANY_GROUPS: i16 = 8;
const COMMITTED: [&str; 2] = ["PrepareCommit", "CompleteCommit"];
const ABORTED: [&str; 2] = ["PrepareAbort", "CompleteAbort"];

type Offsets = Result<Vec<GroupOffset>>;

/// The answers for one group and for several have the same fields, in different types.
macro_rules! committed {
    ($answer:expr) => {{
        let partitions = $answer.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |one| (topic, one)));
        let offsets = partitions.map(|(topic, one)| {
            check(one.error_code, None).map(|()| GroupOffset {
                topic: topic.name.to_string(),
                partition: one.partition_index,
                offset: one.committed_offset,
                metadata: one.metadata.as_deref().unwrap_or_default().into(),
                ..Default::default()
            })
        });
        check($answer.error_code, None).and_then(|()| offsets.collect::<Offsets>())
    }};
}

async fn offsets(connection: &mut Connection, groups: &[GroupId]) -> Result<Vec<Offsets>> {
    if !connection.offers::<OffsetFetchRequest>(MANY_GROUPS) {
        let requests = groups.iter().map(|group| build!(OffsetFetchRequest { group_id: group.clone(), topics: None }));
        let answers = connection.ask_all(&Vec::from_iter(requests), 2..=MANY_GROUPS - 1).await?;
        return Ok(answers.iter().map(|answer| committed!(answer)).collect());
    }
    let whole = |group: &GroupId| build!(OffsetFetchRequestGroup { group_id: group.clone(), topics: None });
    let requests = groups
        .chunks(NAMES_PER_REQUEST)
        .map(|some| build!(OffsetFetchRequest { groups: some.iter().map(whole).collect() }));
    let answers = connection.ask_all(&Vec::from_iter(requests), MANY_GROUPS..=MANY_GROUPS).await?;
    let found = answers.iter().flat_map(|answer| &answer.groups).map(|group| (&group.group_id, committed!(group)));
    Ok(in_order(groups.iter(), found))
}

fn starts(group: &DescribedOffsets) -> Offsets {
    check(group.error_code, group.error_message.as_deref())?;
    let mut offsets = Vec::new();
    for topic in &group.topics {
        for one in &topic.partitions {
            check(one.error_code, one.error_message.as_deref())?;
            let name = topic.topic_name.to_string();
            let offset = if one.lag == 0 && one.start_offset >= 0 { SourceGroup::DRAINED } else { one.start_offset };
            offsets.push(GroupOffset { topic: name, partition: one.partition_index, offset, ..Default::default() });
        }
    }
    Ok(offsets)
}

async fn share_offsets(connection: &mut Connection, groups: &[GroupId]) -> Result<Vec<Offsets>> {
    if let Err(too_old) = connection.version_of::<DescribeShareGroupOffsetsRequest>(0..=1) {
        return Ok(vec![Err(minikafka_types::Error { code: Code::InvalidRequest, ..too_old }); groups.len()]);
    }
    let whole = |group: &GroupId| build!(OffsetsOfGroup { group_id: group.clone(), topics: None });
    let requests = groups
        .chunks(NAMES_PER_REQUEST)
        .map(|some| build!(DescribeShareGroupOffsetsRequest { groups: some.iter().map(whole).collect() }));
    let answers = connection.ask_all(&Vec::from_iter(requests), 0..=1).await?;
    let found = answers.iter().flat_map(|answer| &answer.groups).map(|group| (&group.group_id.0, starts(group)));
    Ok(in_order(groups.iter().map(|group| &group.0), found))
}

pub async fn groups(connection: &mut Connection) -> Result<Vec<SourceGroup>> {
    let listed = connection.ask(&ListGroupsRequest::default(), 0..=4).await?;
    check(listed.error_code, None)?;
    let mut groups = Vec::new();
    for is_share in [false, true] {
        let of_kind = listed.groups.iter().filter(|group| (group.protocol_type.as_str() == "share") == is_share);
        let ids = Vec::from_iter(
            of_kind.filter(|group| group.protocol_type.as_str() != "connect").map(|group| group.group_id.clone()),
        );
        let found = if is_share { share_offsets(connection, &ids).await? } else { offsets(connection, &ids).await? };
        groups.extend(ids.iter().zip(found).map(|(id, offsets)| SourceGroup {
            name: id.to_string(),
            is_share,
            offsets,
        }));
    }
    Ok(groups)
}

pub async fn transactions(connection: &mut Connection) -> Result<Vec<FinishedTransaction>> {
    let request =
        build!(ListTransactionsRequest { state_filters: COMMITTED.into_iter().chain(ABORTED).map(text).collect() });
    let listed = connection.ask(&request, 0..=0).await?;
    check(listed.error_code, None)?;
    let requests = listed.transaction_states.chunks(NAMES_PER_REQUEST).map(|some| {
        build!(DescribeTransactionsRequest {
            transactional_ids: some.iter().map(|one| one.transactional_id.clone()).collect()
        })
    });
    let mut finished = Vec::new();
    for one in
        connection.ask_all(&Vec::from_iter(requests), 0..=0).await?.iter().flat_map(|answer| &answer.transaction_states)
    {
        match check(one.error_code, None) {
            Err(error) if error.code == Code::TransactionalIdNotFound => continue,
            checked => checked?,
        }
        let state = one.transaction_state.as_str();
        finished.extend((COMMITTED.contains(&state) || ABORTED.contains(&state)).then(|| FinishedTransaction {
            transactional_id: one.transactional_id.to_string(),
            producer_id: one.producer_id.0,
            producer_epoch: one.producer_epoch.into(),
            is_committed: COMMITTED.contains(&state),
        }));
    }
    Ok(finished)
}
