//! Raft's calls, on both ends of the wire.

use crate::codec::*;
use crate::{Quorum, Types, codec::Snapshot};
use minikafka_types::internal::{raft_request::Call, *};
use minikafka_types::{Result, ensure, error};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption, RaftNetworkFactory, v2::RaftNetworkV2};
use openraft::raft::*;
use openraft::type_config::alias::VoteOf;
use std::{sync::Arc, time::Duration};

#[async_trait::async_trait]
pub trait RaftTransport: Send + Sync {
    /// Must give up by itself, as soon as `timeout_ms` have passed.
    async fn call(&self, address: &str, request: RaftRequest, timeout_ms: u64) -> Result<RaftResponse>;
}

pub struct Dialer(pub Arc<dyn RaftTransport>);

pub struct Link {
    transport: Arc<dyn RaftTransport>,
    target: Voter,
}

impl RaftNetworkFactory<Types> for Dialer {
    type Network = Link;

    async fn new_client(&mut self, raft_id: u64, node: &openraft::BasicNode) -> Link {
        Link { transport: self.0.clone(), target: Voter { raft_id, address: node.addr.clone() } }
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl Link {
    async fn call(
        &self,
        vote: &VoteOf<Types>,
        call: Call,
        option: &RPCOption,
    ) -> Result<RaftResponse, Unreachable<Types>> {
        let request = RaftRequest { target: self.target.raft_id, vote: Some(put_vote(vote)), call: Some(call) };
        let timeout_ms = (option.hard_ttl().as_millis() as u64).max(crate::CALL_MS);
        self.transport.call(&self.target.address, request, timeout_ms).await.map_err(|cause| Unreachable::new(&cause))
    }

    async fn ballot(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
        option: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        let ballot = RaftBallot {
            last: request.last_log_id.as_ref().map(put_id),
            pre_vote,
            transfer: request.leadership_transfer_from.is_some(),
        };
        let answer = self.call(&request.vote, Call::Ballot(ballot), &option).await?;
        Ok(VoteResponse::new(get_vote(answer.vote.unwrap_or_default()), answer.last.map(get_id), answer.accepted))
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = bytes::Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        let append = RaftAppend {
            previous: request.prev_log_id.as_ref().map(put_id),
            entries: request.entries.iter().map(put_entry).collect(),
            committed: request.leader_commit.as_ref().map(put_id),
        };
        let answer = self.call(&request.vote, Call::Append(append), &option).await?;
        match (answer.vote, request.prev_log_id) {
            (Some(vote), _) => Ok(Err(AppendError::HigherVote(get_vote(vote)))),
            (None, previous) if answer.accepted => Ok(Ok(request.entries.last().map(|last| last.log_id).or(previous))),
            (None, Some(log_id)) => Ok(Err(AppendError::Conflict { log_id, hint: None })),
            (None, None) => {
                Err(Unreachable::new(&error!(InvalidRequest, "a voter refused a log's first entries")).into())
            }
        }
    }

    async fn vote(&mut self, request: VoteRequest<Types>, option: RPCOption) -> Answer<VoteResponse<Types>> {
        self.ballot(request, false, option).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, option: RPCOption) -> Answer<VoteResponse<Types>> {
        self.ballot(request, true, option).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Snapshot,
        _cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let answer = self.call(&vote, Call::Snapshot(put_snapshot(&snapshot.meta, snapshot.snapshot)), &option).await?;
        Ok(SnapshotResponse::new(get_vote(answer.vote.unwrap_or_default())))
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        let transfer = RaftTransfer { to: *request.to_node_id(), last: request.last_log_id().map(put_id) };
        self.call(request.from_leader(), Call::Transfer(transfer), &option).await?;
        Ok(Ok(()))
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(Duration::from_millis(100))))
    }
}

impl Quorum {
    /// Raft takes it for granted that a leader has all that is committed. Voters from an old backup can elect one that has not.
    fn check_keeps_history<'a>(&self, mut offered: impl Iterator<Item = &'a RaftLogId>) -> Result<()> {
        let Some(applied) = self.raft.metrics().borrow_watched().last_applied.as_ref().map(put_id) else {
            return Ok(());
        };
        let replaces_applied = offered.any(|id| id.index <= applied.index && id.term > applied.term);
        ensure!(!replaces_applied, NotController, "the leader lacks entries that this voter has applied");
        Ok(())
    }

    /// Answers another member.
    pub async fn serve(&self, request: RaftRequest) -> Result<RaftResponse> {
        let node = Voter::node_of(self.raft_id);
        ensure!(
            request.target == self.raft_id,
            NotController,
            "this is node {node}, with another metadata log than the one called"
        );
        let vote = get_vote(request.vote.unwrap_or_default());
        let mut response = RaftResponse::default();
        let stopped = |cause: &dyn std::fmt::Display| error!(NotController, "controller {node} has stopped: {cause}");
        match request.call.ok_or_else(|| error!(InvalidRequest, "unknown Raft call"))? {
            Call::Append(RaftAppend { previous, entries, committed }) => {
                let first = previous.map_or(0, |id| id.index.saturating_add(1));
                let ordered = entries
                    .iter()
                    .enumerate()
                    .all(|(n, entry)| entry.id.map(|id| id.index) == first.checked_add(n as u64));
                ensure!(ordered && vote.committed, InvalidRequest, "malformed Raft append");
                self.check_keeps_history(previous.iter().chain(entries.iter().flat_map(|entry| &entry.id)))?;
                let prev_log_id = previous.map(get_id);
                let leader_commit = committed.map(get_id);
                let append = AppendEntriesRequest {
                    vote,
                    prev_log_id,
                    entries: entries.into_iter().map(get_entry).collect(),
                    leader_commit,
                };
                match self.raft.append_entries(append).await.map_err(|cause| stopped(&cause))? {
                    Ok(_) => response.accepted = true,
                    Err(AppendError::HigherVote(vote)) => response.vote = Some(put_vote(&vote)),
                    Err(AppendError::Conflict { .. }) => {}
                }
            }
            Call::Ballot(RaftBallot { last, pre_vote, transfer }) => {
                // A term has one leader, and only that of the term before can have handed over to this candidate.
                let followed = self.raft.metrics().borrow_watched().vote;
                let has_handed_over = transfer && followed.leader_id.term.checked_add(1) == Some(vote.leader_id.term);
                let leadership_transfer_from = has_handed_over.then_some(followed);
                let ballot = VoteRequest { vote, last_log_id: last.map(get_id), leadership_transfer_from };
                let answer = if pre_vote { self.raft.pre_vote(ballot).await } else { self.raft.vote(ballot).await };
                let answer = answer.map_err(|cause| stopped(&cause))?;
                response.accepted = answer.vote_granted;
                response.vote = Some(put_vote(&answer.vote));
                response.last = answer.last_log_id.as_ref().map(put_id);
            }
            Call::Snapshot(snapshot) => {
                let answer = self.raft.install_full_snapshot(vote, get_snapshot(snapshot)).await;
                response.vote = Some(put_vote(&answer.map_err(|cause| stopped(&cause))?.vote));
            }
            Call::Transfer(RaftTransfer { to, last }) => {
                let transfer = TransferLeaderRequest::new(vote, to, last.map(get_id));
                response.accepted =
                    self.raft.handle_transfer_leader(transfer).await.map_err(|cause| stopped(&cause))?.is_ok();
            }
        }
        Ok(response)
    }
}
