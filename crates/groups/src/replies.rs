//! What classic members are told, often long after they have asked.

use bytes::Bytes;

#[derive(Debug, Default)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol: String,
    pub leader: String,
    /// For the leader: each member's id, instance id and metadata.
    pub members: Vec<(String, Option<String>, Bytes)>,
    pub skip_assignment: bool,
}

#[derive(Debug)]
pub enum Reply {
    RetryWithId(String),
    Joined(Joined),
    Synced { protocol_type: String, protocol: String, assignment: Bytes },
}
