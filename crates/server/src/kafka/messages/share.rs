//! ShareFetch, ShareAcknowledge and DescribeShareGroupOffsets.

use super::field::{Field, Nullable, Sink, skip_tags, structs};
use anyhow::Result;
use kafka_protocol::protocol::{StrBytes, buf::ByteBuf};
use uuid::Uuid;

structs! {
    AcknowledgementBatch { first_offset: i64, last_offset: i64, acknowledge_types: Vec<i8> }
    AskedPartition { partition_index: i32, acknowledgement_batches: Vec<AcknowledgementBatch> }
    AskedTopic { topic_id: Uuid, partitions: Vec<AskedPartition> }
    ForgottenTopic { topic_id: Uuid, partitions: Vec<i32> }
    CurrentLeader { leader_id: i32, leader_epoch: i32 }
    NodeEndpoint { node_id: i32, host: StrBytes, port: i32, rack: Option<StrBytes> }

    ShareFetchRequest {
        group_id: Option<StrBytes>,
        member_id: Option<StrBytes>,
        share_session_epoch: i32,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        max_records: i32,
        batch_size: i32,
        share_acquire_mode: i8 [2..],
        is_renew_ack: bool [2..],
        topics: Vec<AskedTopic>,
        forgotten_topics_data: Vec<ForgottenTopic>,
    }
    AcquiredRecords { first_offset: i64, last_offset: i64, delivery_count: i16 }
    FetchedPartition {
        partition_index: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        acknowledge_error_code: i16,
        acknowledge_error_message: Option<StrBytes>,
        current_leader: CurrentLeader,
        records: bytes::Bytes,
        acquired_records: Vec<AcquiredRecords>,
    }
    FetchedTopic { topic_id: Uuid, partitions: Vec<FetchedPartition> }
    ShareFetchResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        acquisition_lock_timeout_ms: i32,
        responses: Vec<FetchedTopic>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    ShareAcknowledgeRequest {
        group_id: Option<StrBytes>,
        member_id: Option<StrBytes>,
        share_session_epoch: i32,
        is_renew_ack: bool [2..],
        topics: Vec<AskedTopic>,
    }
    AcknowledgedPartition {
        partition_index: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        current_leader: CurrentLeader,
    }
    AcknowledgedTopic { topic_id: Uuid, partitions: Vec<AcknowledgedPartition> }
    ShareAcknowledgeResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        acquisition_lock_timeout_ms: i32 [2..],
        responses: Vec<AcknowledgedTopic>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    OffsetsOfTopic { topic_name: StrBytes, partitions: Vec<i32> }
    OffsetsOfGroup { group_id: StrBytes, topics: Option<Vec<OffsetsOfTopic>> }
    DescribeShareGroupOffsetsRequest { groups: Vec<OffsetsOfGroup> }
    DescribedPartition {
        partition_index: i32,
        start_offset: i64,
        leader_epoch: i32,
        lag: i64 [1..] = -1,
        error_code: i16,
        error_message: Option<StrBytes>,
    }
    DescribedTopic { topic_name: StrBytes, topic_id: Uuid, partitions: Vec<DescribedPartition> }
    DescribedOffsets { group_id: StrBytes, topics: Vec<DescribedTopic>, error_code: i16, error_message: Option<StrBytes> }
    DescribeShareGroupOffsetsResponse { throttle_time_ms: i32, groups: Vec<DescribedOffsets> }
}
