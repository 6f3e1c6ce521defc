//! The table of Kafka APIs: versions, request layouts and handlers.

use super::layout::Layout;
use super::{
    Answer, Exchange, access, classic, cluster, configs, fetch, groups, login, metadata, offsets, produce, topics, wire,
};
use crate::{metering::Meter, weight};
use bytes::{Buf, Bytes};
use futures::FutureExt;
use kafka_protocol::messages::{api_versions_response::ApiVersion, *};
use kafka_protocol::protocol::{Decodable, Request};
use minikafka_node::{Caller, Node};
use minikafka_types::{Code, Error, Result, ensure, error};
use std::sync::{Arc, LazyLock};

fn malformed<R: Request>(version: i16, cause: impl std::fmt::Display) -> Error {
    error!(InvalidRequest, "a request of API {} version {version} is malformed: {cause}", R::KEY)
}

/// Must come before [`parse`], which takes the counts in a request on trust.
fn weigh<R: Request>(frame: &[u8], version: i16, layout: &Layout) -> Result<usize> {
    ensure!(
        R::VERSIONS.min <= version,
        UnsupportedVersion,
        "version {version} of API {} is too old; upgrade the client",
        R::KEY
    );
    let flexible = R::header_version(version) > 1;
    let body = super::layout::skip_header(frame, flexible)
        .ok_or_else(|| malformed::<R>(version, "its header is cut short or has too many tags"))?;
    weight::check(
        layout.weigh(body, version, flexible).ok_or_else(|| malformed::<R>(version, "a length or count is false"))?,
    )
}

fn parse<R: Request>(mut frame: Bytes, version: i16) -> Result<(RequestHeader, R)> {
    let header = RequestHeader::decode(&mut frame, R::header_version(version));
    let header = header.map_err(|cause| malformed::<R>(version, cause))?;
    Ok((header, R::decode(&mut frame, version).map_err(|cause| malformed::<R>(version, cause))?))
}

pub fn decode<R: Request>(frame: Bytes, version: i16, layout: &Layout) -> Result<(RequestHeader, R)> {
    weigh::<R>(&frame, version, layout)?;
    parse(frame, version)
}

pub fn key_and_version(mut frame: &[u8]) -> Result<(i16, i16, i32)> {
    ensure!(frame.len() >= 8, InvalidRequest, "a request of {} bytes has no header", frame.len());
    Ok((frame.get_i16(), frame.get_i16(), frame.get_i32()))
}

macro_rules! apis {
    ($($request:ident $min:literal $max:literal $layout:literal $when:ident $handler:path;)*) => {
        /// Each API's key, with its lowest and highest version.
        pub const API_VERSIONS: &[(i16, i16, i16)] = &[$(($request::KEY, $min, $max)),*];

        /// Whether `frame` is a request that would reach a handler. For fuzzing.
        pub fn parses(frame: Bytes) -> bool {
            match key_and_version(&frame) {
                $(Ok(($request::KEY, version @ $min..=$max, _)) => decode::<$request>(frame, version, &Layout::new($layout)).is_ok(),)*
                _ => false,
            }
        }

        /// Does what must happen in the order of arrival, and returns the rest.
        pub async fn begin(node: &Arc<Node>, caller: &Arc<Caller>, meter: &Meter, frame: Bytes) -> Result<Answer> {
            let (key, version, correlation) = key_and_version(&frame)?;
            match (key, version) {
                $(($request::KEY, $min..=$max) => {
                    static LAYOUT: LazyLock<Layout> = LazyLock::new(|| Layout::new($layout));
                    let weight = meter.reserve(weigh::<$request>(&frame, version, &LAYOUT)?).await?;
                    let (header, request) = parse::<$request>(frame, version)?;
                    let exchange = Exchange {
                        node: node.clone(),
                        caller: caller.clone(),
                        version,
                        client_id: header.client_id.unwrap_or_default(),
                        _weight: weight,
                        gathered: meter.answers.charge(0).into(),
                    };
                    Ok(apis!(@$when $handler, exchange, request, correlation, version))
                })*
                // A client that is newer than we are reads this in version 0, and asks again.
                (ApiVersionsRequest::KEY, _) => {
                    let refusal = supported().with_error_code(Code::UnsupportedVersion as i16);
                    Ok(std::future::ready(wire::frame(correlation, 0, &refusal)).boxed())
                }
                _ => Err(error!(UnsupportedVersion, "version {version} of API {key} is not supported")),
            }
        }
    };
    (@in_turn $handler:path, $exchange:ident, $request:ident, $correlation:ident, $version:ident) => {
        async move { wire::frame($correlation, $version, &$handler($exchange, $request).await) }.boxed()
    };
    (@framing $handler:path, $exchange:ident, $request:ident, $correlation:ident, $version:ident) => {
        async move { fetch::frame_without_copying($correlation, $version, $handler($exchange, $request).await) }.boxed()
    };
    (@on_arrival $handler:path, $exchange:ident, $request:ident, $correlation:ident, $version:ident) => {{
        let rest = $handler($exchange, $request).await;
        async move { rest.await?.map_or(Ok(Vec::new()), |response| wire::frame($correlation, $version, &response)) }.boxed()
    }};
}

// Produce is listed from version 0, as by Kafka 4, because older librdkafka otherwise turns compression off.
apis! {
    ProduceRequest 0 13 "s 2 4 [ s@0-12 16@13 [ 4 b ] ]" on_arrival produce::produce;
    FetchRequest 4 18 "4@0-14 13 8@7 [ s@0-12 16@13 [ 4 4@9 8 4@12 8@5 4 ] ] [@7 s@0-12 16@13 I ]" framing fetch::fetch;
    ListOffsetsRequest 1 10 "4 1@2 [ s [ 4 4@4 8 ] ]" in_turn fetch::list_offsets;
    OffsetForLeaderEpochRequest 2 4 "4@3 [ s [ 12 ] ]" in_turn fetch::offset_for_leader_epoch;
    InitProducerIdRequest 0 5 "s 4 10@3" in_turn produce::init_producer_id;
    ApiVersionsRequest 0 4 "s@3 s@3" in_turn api_versions;
    MetadataRequest 0 13 "[ 16@10 s ] 1@4 1@8-10 1@8" in_turn metadata::metadata;
    DescribeTopicPartitionsRequest 0 0 "[ s ]" in_turn metadata::describe_topic_partitions;
    DescribeClusterRequest 0 2 "" in_turn metadata::describe_cluster;
    FindCoordinatorRequest 0 6 "s@0-3 1@1 S@4" in_turn groups::find_coordinator;
    JoinGroupRequest 0 9 "s 4 4@1 s s@5 s [ s b ]" in_turn classic::join_group;
    SyncGroupRequest 0 5 "s 4 s s@3 s@5 s@5 [ s b ]" in_turn classic::sync_group;
    HeartbeatRequest 0 4 "" in_turn classic::heartbeat;
    LeaveGroupRequest 0 5 "s s@0-2 [@3 s s s@5 ]" in_turn classic::leave_group;
    DescribeGroupsRequest 0 6 "S" in_turn classic::describe_groups;
    ConsumerGroupHeartbeatRequest 0 1 "s s 4 s s 4 S s@1 s [ 16 I ]" in_turn groups::heartbeat;
    ConsumerGroupDescribeRequest 0 1 "S" in_turn groups::describe;
    ListGroupsRequest 0 5 "S@4 S@5" in_turn groups::list_groups;
    DeleteGroupsRequest 0 2 "S" in_turn groups::delete_groups;
    OffsetCommitRequest 2 9 "s 4 s s@7 8@0-4 [ s [ 12 4@6 s ] ]" in_turn offsets::commit;
    OffsetFetchRequest 1 9 "s@0-7 [@0-7 s I ] [@8 s s@9 4@9 [ s I ] ]" in_turn offsets::fetch;
    OffsetDeleteRequest 0 0 "s [ s [ 4 ] ]" in_turn offsets::delete;
    CreateTopicsRequest 2 7 "[ s 6 [ 4 I ] [ s s ] ]" in_turn topics::create_topics;
    DeleteTopicsRequest 1 6 "[@6 s 16 ] S@0-5" in_turn topics::delete_topics;
    CreatePartitionsRequest 0 3 "[ s 4 [ I ] ]" in_turn topics::create_partitions;
    DeleteRecordsRequest 0 2 "[ s [ 12 ] ]" in_turn topics::delete_records;
    DescribeConfigsRequest 1 4 "[ 1 s S ]" in_turn configs::describe;
    AlterConfigsRequest 0 2 "[ 1 s [ s s ] ]" in_turn configs::replace;
    IncrementalAlterConfigsRequest 0 1 "[ 1 s [ s 1 s ] ]" in_turn configs::alter;
    DescribeLogDirsRequest 1 4 "[ s I ]" in_turn cluster::describe_log_dirs;
    DescribeQuorumRequest 0 2 "[ s [ 4 ] ]" in_turn cluster::describe_quorum;
    ElectLeadersRequest 0 2 "1@1 [ s I ]" in_turn cluster::elect_leaders;
    AlterPartitionReassignmentsRequest 0 1 "4 1@1 [ s [ 4 I ] ]" in_turn cluster::reassign;
    ListPartitionReassignmentsRequest 0 0 "4 [ s I ]" in_turn cluster::list_reassignments;
    SaslHandshakeRequest 0 1 "" in_turn login::late_handshake;
    SaslAuthenticateRequest 0 2 "" in_turn login::late_authenticate;
    CreateAclsRequest 1 3 "[ 1 s 1 s s 2 ]" in_turn access::create_acls;
    DescribeAclsRequest 1 3 "" in_turn access::describe_acls;
    DeleteAclsRequest 1 3 "[ 1 s 1 s s 2 ]" in_turn access::delete_acls;
    DescribeUserScramCredentialsRequest 0 0 "[ s ]" in_turn access::describe_users;
    AlterUserScramCredentialsRequest 0 0 "[ s 1 ] [ s 5 b b ]" in_turn access::alter_users;
}

fn supported() -> ApiVersionsResponse {
    let api = |&(key, min, max)| ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max);
    ApiVersionsResponse::default().with_api_keys(API_VERSIONS.iter().map(api).collect())
}

async fn api_versions(_: Exchange, _: ApiVersionsRequest) -> ApiVersionsResponse {
    supported()
}

/// A count that got through would have the decoder reserve gigabytes, and abort this test.
#[test]
fn no_frame_panics_or_exhausts_the_decoder() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut parsed = 0;
    for &(key, min, max) in API_VERSIONS {
        for version in (min..=max).cycle().take(3000) {
            let mut frame = [key.to_be_bytes(), version.to_be_bytes(), [0; 2], [0; 2], [0; 2]].concat();
            for _ in 0..random.usize(..60) {
                let pieces: [&[u8]; 8] = [
                    &[0],
                    &[0],
                    &[1],
                    &[2],
                    &[0, 0],
                    &[0, 0, 0, 1],
                    &[0x7f, 0xff, 0xff, 0xff],
                    &[0xff, 0xff, 0xff, 0xff, 7],
                ];
                frame.extend(pieces[random.usize(..pieces.len())]);
            }
            parsed += usize::from(parses(frame.into()));
        }
    }
    assert!(parsed > 1000, "only {parsed} frames got as far as the decoder");
}
