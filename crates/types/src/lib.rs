//! What every other crate shares: messages, the error table and the Kafka v2 record batch.

mod amounts;
pub mod batch;
#[doc(hidden)]
pub mod bounded;
#[doc(hidden)]
pub mod buffers;
pub mod compression;
#[doc(hidden)]
pub mod coordinator;
mod error;
pub mod format;
pub mod guards;
mod ids;
pub mod intake;
#[doc(hidden)]
pub mod losses;
#[doc(hidden)]
pub mod mirrors;
pub mod records;
#[doc(hidden)]
pub mod rpc;
pub mod scram;
#[doc(hidden)]
pub mod sealing;
mod start;
pub mod text;
#[doc(hidden)]
pub mod transaction;
mod typed;

pub use error::{Code, Error, Result};
pub use ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, TopicId};
pub use start::Start;
pub use typed::Typed;

#[allow(clippy::large_enum_variant)]
mod generated {
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/minikafka.v1.rs"));
    }
    pub mod internal {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/minikafka.internal.v1.rs"));
        }
    }
}

/// The messages of the public API, `minikafka.v1`.
pub use generated::v1 as api;

/// The messages that nodes exchange and store, as they are encoded.
#[doc(hidden)]
pub use generated::internal::v1 as wire;

/// The same messages as the rules see them: see [`Typed`]. One that needs no check is its own typed form.
#[doc(hidden)]
#[allow(clippy::large_enum_variant)]
pub mod internal {
    pub use crate::wire::*;
    include!(concat!(env!("OUT_DIR"), "/typed.rs"));
}

/// The encoded descriptors of `minikafka.v1`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.bin"));

/// A reading of the monotonic clock, or a span of it.
pub type Millis = u64;

/// The largest gRPC message or Kafka frame.
pub const MAX_MESSAGE_BYTES: usize = 100 << 20;

/// The topic that holds the state of consumer groups.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The topic that holds the state of transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Whether only the cluster itself makes a topic of this name.
pub fn is_reserved_topic(name: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&name)
}

impl From<Result<api::CreateTopicResponse>> for api::TopicOutcome {
    fn from(outcome: Result<api::CreateTopicResponse>) -> Self {
        Self { created: outcome.as_ref().ok().copied(), error: outcome.err().map(Into::into) }
    }
}

impl api::TopicOutcome {
    pub fn into_result(self) -> Result<api::CreateTopicResponse> {
        Error::check(self.error).map(|()| self.created.unwrap_or_default())
    }
}

impl internal::Partition {
    pub fn key(&self) -> internal::PartitionKey {
        internal::PartitionKey { topic_id: self.topic_id, index: self.index }
    }

    /// Its replicas, without those that a move is adding.
    pub fn present_replicas(&self) -> &[NodeId] {
        if self.origin.is_empty() { &self.replicas } else { &self.origin }
    }
}

impl api::GroupKind {
    /// As Kafka writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Consumer => "consumer",
            Self::Share => "share",
            Self::Streams => "streams",
        }
    }
}

impl api::GroupInfo {
    /// Kafka's name for its type.
    pub fn type_name(&self) -> &'static str {
        if self.classic { "classic" } else { self.kind().name() }
    }
}

impl Ord for internal::PartitionKey {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (self.topic_id, self.index).cmp(&(other.topic_id, other.index))
    }
}

impl PartialOrd for internal::PartitionKey {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl internal::Voter {
    /// Names a voter by node and directory, so that one with a wiped disk is a stranger to Raft.
    pub fn raft_id_of(node: NodeId, directory_id: u64) -> u64 {
        (node.0 as u64) << 32 | directory_id & 0xffff_ffff
    }

    pub fn node_of(raft_id: u64) -> NodeId {
        NodeId((raft_id >> 32) as i32)
    }

    pub fn node(&self) -> NodeId {
        Self::node_of(self.raft_id)
    }
}

/// The partition that Kafka's Java client picks for `key`: its murmur2 hash, made positive.
pub fn partition_for_key(key: &[u8], partitions: usize) -> i32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !rest.is_empty() {
        let tail = rest.iter().rev().fold(0, |tail, &byte| tail << 8 | u32::from(byte));
        hash = (hash ^ tail).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    (((hash ^ hash >> 15) & 0x7fff_ffff) as usize % partitions.max(1)) as i32
}
