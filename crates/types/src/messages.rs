//! What the generated messages can say of themselves.

use crate::{Error, NodeId, Result, api, internal};
use bytes::Bytes;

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

impl Ord for internal::ImageRank {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let fields = |rank: &Self| (rank.generation, rank.controller_epoch, rank.version);
        fields(self).cmp(&fields(other))
    }
}

impl PartialOrd for internal::ImageRank {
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

impl api::Header {
    /// A header whose key is text.
    pub fn new(key: impl Into<String>, value: Option<Bytes>) -> Self {
        Self { key: key.into(), value, raw_key: None }
    }

    /// The key as it is stored.
    pub fn key_bytes(&self) -> &[u8] {
        self.raw_key.as_deref().unwrap_or(self.key.as_bytes())
    }
}

impl std::fmt::Display for api::Acl {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { principal, host, name, .. } = self;
        let verdict = if self.deny { "deny" } else { "allow" };
        let pattern = if self.prefixed { "prefixed " } else { "" };
        write!(out, "{verdict} {principal} at {host} to {:?} {pattern}{:?} {name}", self.operation(), self.resource())
    }
}
