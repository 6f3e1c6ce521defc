//! The messages of Kafka 4.4 that the `kafka_protocol` crate lacks, or has only in an older version.
//!
//! A test holds every field of every version to the definitions in Kafka's client jar.

mod field;

use anyhow::Result;
use field::{Field, Nullable, Sink, requests, skip_tags, structs};
use kafka_protocol::protocol::{self, StrBytes, buf::ByteBuf};

pub struct Shape {
    pub message: &'static str,
    pub version: i16,
    pub fields: String,
}

requests! {
    94 UnregisterControllerRequest UnregisterControllerResponse 0 0;
}

structs! {
    UnregisterControllerRequest { controller_id: i32 }
    UnregisterControllerResponse { throttle_time_ms: i32, error_code: i16, error_message: Option<StrBytes> }
}
