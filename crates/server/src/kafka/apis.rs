//! The table of Kafka APIs: versions and handlers.

use super::features::{self, Feature};
use super::layout::Layout;
use super::{
    Answer, Exchange, access, classic, cluster, configs, fetch, groups, late_login, log_dirs, membership, metadata,
    offsets, produce, quotas, share, share_groups, streams, streams_describe, topics, transaction_admin, transactions,
    wire,
};
use crate::listener::metering::Meter;
use bytes::{Buf, Bytes};
use futures::FutureExt;
use kafka_protocol::messages::{api_versions_response::*, *};
use kafka_protocol::protocol::{Decodable, Request};
use minikafka_node::weight;
use minikafka_node::{Caller, Node};
use minikafka_types::{Code, Error, Result, ensure, error};
use std::sync::{Arc, OnceLock};

const MAX_HEADER_TAGS: usize = 100;

/// What every request begins with.
#[derive(Clone, Copy)]
pub struct Head {
    pub key: i16,
    pub version: i16,
    pub correlation: i32,
}

impl Head {
    pub fn of(mut frame: &[u8]) -> Result<Self> {
        ensure!(frame.len() >= 8, InvalidRequest, "a request of {} bytes has no header", frame.len());
        Ok(Self { key: frame.get_i16(), version: frame.get_i16(), correlation: frame.get_i32() })
    }

    fn malformed(self, cause: impl std::fmt::Display) -> Error {
        error!(InvalidRequest, "a request of API {} version {} is malformed: {cause}", self.key, self.version)
    }
}

/// Of one version of a request.
pub struct Layouts {
    pub header: Layout,
    pub body: Layout,
}

impl Layouts {
    /// Absent if the version is too old to be decoded.
    fn of<R: Request>(version: i16) -> Option<Self> {
        Some(Self { header: Layout::of::<RequestHeader>(R::header_version(version))?, body: Layout::of::<R>(version)? })
    }
}

/// Must come before [`parse`], which takes the counts in a request on trust.
fn weigh(mut frame: &[u8], head: Head) -> Result<usize> {
    let Some(Layouts { header, body }) = layouts(head) else {
        let Head { key, version, .. } = head;
        return Err(error!(UnsupportedVersion, "version {version} of API {key} is not supported; upgrade the client"));
    };
    let header_weight = header.weigh(&mut frame).filter(|weight| *weight <= MAX_HEADER_TAGS * weight::ITEM_BYTES);
    header_weight.ok_or_else(|| head.malformed("its header is cut short or has too many tags"))?;
    weight::check(body.weigh(&mut frame).ok_or_else(|| head.malformed("a length or count is false"))?)
}

fn parse<R: Request>(mut frame: Bytes, head: Head) -> Result<(RequestHeader, R)> {
    let header = RequestHeader::decode(&mut frame, R::header_version(head.version));
    let header = header.map_err(|cause| head.malformed(cause))?;
    Ok((header, R::decode(&mut frame, head.version).map_err(|cause| head.malformed(cause))?))
}

pub fn decode<R: Request>(frame: Bytes, head: Head) -> Result<R> {
    weigh(&frame, head)?;
    parse(frame, head).map(|(_, request)| request)
}

macro_rules! apis {
    ($($name:ident $request:ident $min:literal $max:literal $when:ident $handler:path;)*) => {
        /// The APIs that are served, by Kafka's names.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Api { $($name),* }

        impl Api {
            pub fn with_key(key: i16) -> Option<Self> {
                match key { $($request::KEY => Some(Self::$name),)* _ => None }
            }
        }

        /// Each API's key, with its lowest and highest version.
        pub const API_VERSIONS: &[(i16, i16, i16)] = &[$(($request::KEY, $min, $max)),*];

        /// They are learned when they are first needed.
        pub fn layouts(head: Head) -> Option<&'static Layouts> {
            match (head.key, head.version) {
                $(($request::KEY, version @ $min..=$max) => {
                    static BY_VERSION: [OnceLock<Option<Layouts>>; $max + 1] = [const { OnceLock::new() }; $max + 1];
                    BY_VERSION[version as usize].get_or_init(|| Layouts::of::<$request>(version)).as_ref()
                })*
                _ => None,
            }
        }

        /// Whether `frame` is a request that would reach a handler. For fuzzing.
        #[inline] // So that it is compiled only where it is used.
        pub fn parses(frame: Bytes) -> bool {
            match Head::of(&frame) {
                $(Ok(head @ Head { key: $request::KEY, .. }) => decode::<$request>(frame, head).is_ok(),)*
                _ => false,
            }
        }

        /// Does what must happen in the order of arrival, and returns the rest.
        pub async fn begin(node: &Arc<Node>, caller: &Arc<Caller>, meter: &Meter, frame: Bytes) -> Result<Answer> {
            let head @ Head { key, version, correlation } = Head::of(&frame)?;
            match (key, version) {
                $(($request::KEY, $min..=$max) => {
                    let weight = meter.reserve(weigh(&frame, head)?).await?;
                    let (header, request) = parse::<$request>(frame, head)?;
                    caller.introduce(header.client_id.as_deref().unwrap_or_default());
                    let exchange = Exchange {
                        node: node.clone(),
                        caller: caller.clone(),
                        api: Api::$name,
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
    (@unthrottled $handler:path, $exchange:ident, $request:ident, $correlation:ident, $version:ident) => {
        async move { wire::frame($correlation, $version, &$handler($exchange, $request).await) }.boxed()
    };
    (@in_turn $handler:path, $exchange:ident, $request:ident, $correlation:ident, $version:ident) => {
        async move {
            let caller = $exchange.caller.clone();
            wire::frame($correlation, $version, &apis!(@throttled caller, $handler($exchange, $request).await))
        }.boxed()
    };
    (@or_hang_up $handler:path, $exchange:ident, $request:ident, $correlation:ident, $version:ident) => {
        async move {
            let caller = $exchange.caller.clone();
            wire::frame($correlation, $version, &apis!(@throttled caller, $handler($exchange, $request).await?))
        }.boxed()
    };
    (@framing $handler:path, $exchange:ident, $request:ident, $correlation:ident, $version:ident) => {
        async move {
            let caller = $exchange.caller.clone();
            let response = apis!(@throttled caller, $handler($exchange, $request).await);
            fetch::frame_without_copying($correlation, $version, response)
        }.boxed()
    };
    (@on_arrival $handler:path, $exchange:ident, $request:ident, $correlation:ident, $version:ident) => {{
        let caller = $exchange.caller.clone();
        let rest = $handler($exchange, $request).await;
        async move {
            let Some(response) = rest.await? else { return Ok(Vec::new()) };
            wire::frame($correlation, $version, &apis!(@throttled caller, response))
        }.boxed()
    }};
    (@throttled $caller:ident, $response:expr) => {{
        let mut response = $response;
        response.throttle_time_ms = $caller.throttle_ms() as i32;
        response
    }};
}

// Produce is listed from version 0, as by Kafka 4, because older librdkafka otherwise turns compression off.
// The later versions of AddPartitionsToTxn are for the calls between Kafka's brokers.
apis! {
    Produce ProduceRequest 0 13 on_arrival produce::produce;
    Fetch FetchRequest 4 18 framing fetch::fetch;
    ListOffsets ListOffsetsRequest 1 10 in_turn fetch::list_offsets;
    OffsetForLeaderEpoch OffsetForLeaderEpochRequest 2 4 in_turn fetch::offset_for_leader_epoch;
    InitProducerId InitProducerIdRequest 0 5 in_turn transactions::init_producer_id;
    AddPartitionsToTxn AddPartitionsToTxnRequest 0 3 in_turn transactions::add_partitions;
    AddOffsetsToTxn AddOffsetsToTxnRequest 0 4 in_turn transactions::add_offsets;
    TxnOffsetCommit TxnOffsetCommitRequest 0 5 in_turn offsets::commit_in_transaction;
    EndTxn EndTxnRequest 0 5 in_turn transactions::end;
    DescribeProducers DescribeProducersRequest 0 0 in_turn transaction_admin::describe_producers;
    ListTransactions ListTransactionsRequest 0 2 in_turn transaction_admin::list;
    DescribeTransactions DescribeTransactionsRequest 0 0 in_turn transaction_admin::describe;
    WriteTxnMarkers WriteTxnMarkersRequest 1 1 unthrottled transaction_admin::write_markers;
    ApiVersions ApiVersionsRequest 0 4 in_turn api_versions;
    Metadata MetadataRequest 0 13 or_hang_up metadata::metadata;
    DescribeTopicPartitions DescribeTopicPartitionsRequest 0 0 or_hang_up metadata::describe_topic_partitions;
    DescribeCluster DescribeClusterRequest 0 2 or_hang_up metadata::describe_cluster;
    FindCoordinator FindCoordinatorRequest 0 6 in_turn groups::find_coordinator;
    JoinGroup JoinGroupRequest 0 9 in_turn classic::join_group;
    SyncGroup SyncGroupRequest 0 5 in_turn classic::sync_group;
    Heartbeat HeartbeatRequest 0 4 in_turn classic::heartbeat;
    LeaveGroup LeaveGroupRequest 0 5 in_turn classic::leave_group;
    DescribeGroups DescribeGroupsRequest 0 6 in_turn classic::describe_groups;
    ConsumerGroupHeartbeat ConsumerGroupHeartbeatRequest 0 1 in_turn groups::heartbeat;
    ConsumerGroupDescribe ConsumerGroupDescribeRequest 0 1 in_turn groups::describe;
    ShareGroupHeartbeat ShareGroupHeartbeatRequest 1 1 in_turn share_groups::heartbeat;
    ShareGroupDescribe ShareGroupDescribeRequest 1 1 in_turn share_groups::describe;
    ShareFetch ShareFetchRequest 1 2 in_turn share::fetch;
    ShareAcknowledge ShareAcknowledgeRequest 1 2 in_turn share::acknowledge;
    DescribeShareGroupOffsets DescribeShareGroupOffsetsRequest 0 1 in_turn share_groups::describe_offsets;
    AlterShareGroupOffsets AlterShareGroupOffsetsRequest 0 0 in_turn share_groups::alter_offsets;
    DeleteShareGroupOffsets DeleteShareGroupOffsetsRequest 0 0 in_turn share_groups::delete_offsets;
    StreamsGroupHeartbeat StreamsGroupHeartbeatRequest 0 1 in_turn streams::heartbeat;
    StreamsGroupDescribe StreamsGroupDescribeRequest 0 1 in_turn streams_describe::describe;
    ListGroups ListGroupsRequest 0 5 in_turn groups::list_groups;
    DeleteGroups DeleteGroupsRequest 0 2 in_turn groups::delete_groups;
    OffsetCommit OffsetCommitRequest 2 9 in_turn offsets::commit;
    OffsetFetch OffsetFetchRequest 1 9 in_turn offsets::fetch;
    OffsetDelete OffsetDeleteRequest 0 0 in_turn offsets::delete;
    CreateTopics CreateTopicsRequest 2 7 in_turn topics::create_topics;
    DeleteTopics DeleteTopicsRequest 1 6 in_turn topics::delete_topics;
    CreatePartitions CreatePartitionsRequest 0 3 in_turn topics::create_partitions;
    DeleteRecords DeleteRecordsRequest 0 2 in_turn topics::delete_records;
    DescribeConfigs DescribeConfigsRequest 1 4 in_turn configs::describe;
    AlterConfigs AlterConfigsRequest 0 2 in_turn configs::replace;
    IncrementalAlterConfigs IncrementalAlterConfigsRequest 0 1 in_turn configs::alter;
    DescribeLogDirs DescribeLogDirsRequest 1 4 in_turn log_dirs::describe;
    AlterReplicaLogDirs AlterReplicaLogDirsRequest 1 2 in_turn log_dirs::alter;
    DescribeQuorum DescribeQuorumRequest 0 2 unthrottled cluster::describe_quorum;
    ElectLeaders ElectLeadersRequest 0 2 in_turn cluster::elect_leaders;
    AlterPartitionReassignments AlterPartitionReassignmentsRequest 0 1 in_turn cluster::reassign;
    ListPartitionReassignments ListPartitionReassignmentsRequest 0 0 in_turn cluster::list_reassignments;
    SaslHandshake SaslHandshakeRequest 0 1 unthrottled late_login::handshake;
    SaslAuthenticate SaslAuthenticateRequest 0 2 unthrottled late_login::authenticate;
    CreateAcls CreateAclsRequest 1 3 in_turn access::create_acls;
    DescribeAcls DescribeAclsRequest 1 3 in_turn access::describe_acls;
    DeleteAcls DeleteAclsRequest 1 3 in_turn access::delete_acls;
    DescribeUserScramCredentials DescribeUserScramCredentialsRequest 0 0 in_turn access::describe_users;
    AlterUserScramCredentials AlterUserScramCredentialsRequest 0 0 in_turn access::alter_users;
    DescribeClientQuotas DescribeClientQuotasRequest 0 1 in_turn quotas::describe;
    AlterClientQuotas AlterClientQuotasRequest 0 1 in_turn quotas::alter;
    UpdateFeatures UpdateFeaturesRequest 0 2 in_turn features::update;
    ListConfigResources ListConfigResourcesRequest 0 1 in_turn configs::list_resources;
    UnregisterBroker UnregisterBrokerRequest 0 0 in_turn membership::unregister_broker;
    UnregisterController UnregisterControllerRequest 0 0 in_turn membership::unregister_controller;
    AddRaftVoter AddRaftVoterRequest 0 0 in_turn membership::add_voter;
    RemoveRaftVoter RemoveRaftVoterRequest 0 0 in_turn membership::remove_voter;
}

fn supported() -> ApiVersionsResponse {
    let api = |&(key, min, max)| ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max);
    ApiVersionsResponse::default().with_api_keys(API_VERSIONS.iter().map(api).collect())
}

async fn api_versions(exchange: Exchange, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let is_plain = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    if exchange.version >= 3 && !(is_plain(&request.client_software_name) && is_plain(&request.client_software_version))
    {
        return ApiVersionsResponse::default().with_error_code(Code::InvalidRequest as i16);
    }
    let mut response = supported();
    let image = exchange.node.image();
    for Feature { name, level, newest } in
        features::of(image.format_level).into_iter().filter(|_| exchange.version >= 3)
    {
        let name = wire::text(name);
        response.supported_features.push(wire::build!(SupportedFeatureKey {
            name: name.clone(),
            min_version: 1,
            max_version: newest
        }));
        response.finalized_features.push(wire::build!(FinalizedFeatureKey {
            name: name,
            min_version_level: level,
            max_version_level: level
        }));
        response.finalized_features_epoch = image.version as i64;
    }
    response
}

#[test]
fn every_version_that_can_be_decoded_has_its_layout() {
    for &(key, min, max) in API_VERSIONS {
        for version in min..=max {
            let is_only_listed = key == ProduceRequest::KEY && version < 3;
            let found = layouts(Head { key, version, correlation: 0 });
            assert_eq!(found.is_none(), is_only_listed, "API {key}, version {version}");
        }
    }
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
