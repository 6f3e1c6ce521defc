//! How Raft's calls reach the other voters.

use crate::peers::{Peers, unexpected};
use minikafka_metadata::Sessions;
use minikafka_runtime::now_ms;
use minikafka_types::internal::{RaftRequest, RaftResponse, Voter, peer_request::Body, peer_response::Body as Answer};
use minikafka_types::{Millis, Result};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct VoterTransport {
    pub peers: Peers,
    pub sessions: Arc<Mutex<Sessions>>,
}

#[async_trait::async_trait]
impl minikafka_quorum::RaftTransport for VoterTransport {
    async fn call(&self, address: &str, request: RaftRequest, timeout_ms: Millis) -> Result<RaftResponse> {
        let stored = Voter { raft_id: request.target, address: address.into() };
        let address = self.sessions.lock().current_address(stored, now_ms());
        match self.peers.call(&address, Body::Raft(request), timeout_ms).await? {
            Answer::Raft(response) => Ok(response),
            _ => Err(unexpected()),
        }
    }
}
