//! The messages of Kafka 4.4 that the `kafka_protocol` crate lacks, or has only in an older version.
//!
//! A test holds every field of every version to the definitions in Kafka's client jar.

mod field;
pub mod share;
pub mod streams;

use anyhow::Result;
use field::{Field, Nullable, Sink, requests, skip_tags, structs};
use kafka_protocol::protocol::{self, StrBytes, buf::ByteBuf};
use share::*;
use streams::*;

pub struct Shape {
    pub message: &'static str,
    pub version: i16,
    pub fields: String,
}

requests! {
    78 ShareFetchRequest ShareFetchResponse 1 2;
    79 ShareAcknowledgeRequest ShareAcknowledgeResponse 1 2;
    88 StreamsGroupHeartbeatRequest StreamsGroupHeartbeatResponse 0 1;
    89 StreamsGroupDescribeRequest StreamsGroupDescribeResponse 0 1;
    90 DescribeShareGroupOffsetsRequest DescribeShareGroupOffsetsResponse 0 1;
    94 UnregisterControllerRequest UnregisterControllerResponse 0 0;
}

structs! {
    UnregisterControllerRequest { controller_id: i32 }
    UnregisterControllerResponse { throttle_time_ms: i32, error_code: i16, error_message: Option<StrBytes> }
}
