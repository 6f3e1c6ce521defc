//! The Raft quorum over the metadata log. The types of openraft and sled stop here.

mod codec;
mod decoded;
mod journal;
mod journaled;
mod keys;
mod level_1;
mod log_store;
mod machine;
mod network;
mod runtime;
mod storage;
#[cfg(test)]
mod storage_suite;
mod stored;

pub use decoded::{Decoded, LONG_WORK_BYTES};
pub use journaled::{FirstVoter, Journaled};
pub use machine::Applied;
pub use network::RaftTransport;
pub use storage::Storage;

use futures::future::BoxFuture;
use minikafka_metadata::{Batch, Fit, Image};
use minikafka_types::internal::Voter;
use minikafka_types::when_broken;
use minikafka_types::{Error, NodeId, Result, ensure, error};
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::{BasicNode, ChangeMembers, Instant, ServerState, SnapshotPolicy};
use std::collections::{BTreeMap, BTreeSet};
use std::{io, sync::Arc};
use tokio::sync::watch;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = codec::Proposal,
        R = Fit,
        NodeId = u64,
        Node = BasicNode,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, u64>,
        AsyncRuntime = runtime::Runtime,
);

/// A leader that no majority has answered for this long stops acting as one, and until then its followers refuse to
/// vote. It outlasts a broken connection at a round trip of 200 ms. Deaths are noticed sooner, through sessions.
const LEASE_MS: u64 = 1500;
/// For a dial and an answer on a long link, or for a slow sync.
const CALL_MS: u64 = 1200;
const COMMIT_TIMEOUT_MS: u64 = 5000;
const STOP_MS: u64 = 1000;
const SNAPSHOT_EVERY: u64 = 200;
/// A few failovers of a large cluster come to more than this, in far fewer entries.
const MAX_LOG_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Quorum {
    raft: openraft::Raft<Types, machine::Machine>,
    log: log_store::LogStore,
    decoded: Arc<Decoded>,
    /// Made of the node id and a number kept in the Raft storage, so that an amnesiac is a stranger.
    pub raft_id: u64,
    pub applied: watch::Receiver<Applied>,
}

/// What this member knows of the quorum.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RaftStatus {
    pub term: u64,
    pub leader: Option<u64>,
    /// It leads, and a majority still answers.
    pub leading: bool,
    pub voters: Vec<Voter>,
    /// A change of voters is not finished.
    pub changing: bool,
    pub formed: bool,
    /// Why it has stopped for good.
    pub failure: Option<String>,
}

/// How far the leader's log has been copied.
pub struct Replication {
    pub log_length: u64,
    /// The length that each member is known to hold, by Raft id. Empty on all but the leader.
    pub held: BTreeMap<u64, u64>,
}

fn refused(cause: impl std::fmt::Display) -> Error {
    error!(NotController, "the quorum did not commit the change: {cause}").with_unknown_outcome(true)
}

async fn in_time<T, E: std::fmt::Display>(change: impl Future<Output = Result<T, E>>) -> Result<T> {
    let outcome = minikafka_runtime::within(COMMIT_TIMEOUT_MS, change).await;
    outcome.ok_or_else(|| refused("no majority of the controllers answers"))?.map_err(refused)
}

impl Quorum {
    pub fn start(
        node: NodeId,
        storage: Storage,
        transport: Arc<dyn RaftTransport>,
        decoded: Arc<Decoded>,
    ) -> BoxFuture<'static, io::Result<Self>> {
        Box::pin(async move {
            let log = log_store::LogStore::open(storage)?;
            let (machine, applied) = machine::Machine::open(log.clone(), decoded.clone())?;
            let mut raft_id = Voter::raft_id_of(node, log.identity());
            when_broken!(VotersByDirectory => raft_id = Voter::raft_id_of(node, 1));
            let mut config = openraft::Config {
                heartbeat_interval: 100,
                election_timeout_min: 500,
                election_timeout_max: LEASE_MS,
                enable_pre_vote: Some(true),
                quorum_loss_probe_interval: Some(2 * LEASE_MS),
                // A restart must show as a new epoch.
                enable_leader_restore: Some(false),
                // A voter that has lost the end of its log is sent it again.
                allow_log_reversion: Some(true),
                snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_EVERY),
                max_in_snapshot_log_to_keep: SNAPSHOT_EVERY / 4,
                max_payload_entries: 16,
                install_snapshot_timeout: 10_000,
                api_channel_size: Some(256),
                notification_channel_size: Some(1024),
                ..Default::default()
            };
            when_broken!(PreVote => config.enable_pre_vote = Some(false));
            when_broken!(ResendLostEntries => config.allow_log_reversion = Some(false));
            let config = Arc::new(config.validate().map_err(io::Error::other)?);
            let raft = openraft::Raft::new(raft_id, config, network::Dialer(transport), log.clone(), machine).await;
            Ok(Self { raft: raft.map_err(io::Error::other)?, log, decoded, raft_id, applied })
        })
    }

    pub fn raft_status(&self) -> RaftStatus {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let membership = metrics.membership_config.membership();
        let voter = |raft_id| Some(Voter { raft_id, address: membership.get_node(&raft_id)?.addr.clone() });
        let voters: Vec<Voter> = membership.voter_ids().filter_map(voter).collect();
        let alone = voters.iter().all(|voter| voter.raft_id == self.raft_id);
        let answered = metrics.last_quorum_acked.as_ref().is_some_and(|at| at.elapsed().as_millis() < LEASE_MS.into());
        RaftStatus {
            term: metrics.current_term,
            leader: metrics.current_leader,
            leading: metrics.state == ServerState::Leader && (alone || answered),
            voters,
            changing: membership.get_joint_config().len() > 1
                || metrics.membership_config != metrics.committed_membership_config,
            formed: metrics.last_log_index.is_some(),
            failure: metrics
                .running_state
                .as_ref()
                .err()
                .filter(|cause| !matches!(cause, openraft::errors::Fatal::Stopped))
                .map(ToString::to_string),
        }
    }

    /// With the entries that are not known to be committed.
    pub fn newest_image(&self) -> io::Result<Image> {
        let applied = Image::clone(&self.applied.borrow().image);
        minikafka_runtime::compute(applied.is_large(), || journaled::with_batches(applied, self.log.batches().iter()))
    }

    pub fn replication(&self) -> Replication {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let length = |last_index: Option<u64>| last_index.map_or(0, |index| index + 1);
        let members = metrics.replication.iter().flatten();
        Replication {
            log_length: length(metrics.last_log_index),
            held: members.map(|(id, matched)| (*id, length(matched.map(|last| last.index)))).collect(),
        }
    }

    /// Returns once [`Self::raft_status`] differs from `known`, unless only by the passing of time.
    pub async fn changed(&self, known: &RaftStatus) {
        let mut metrics = self.raft.metrics();
        while self.raft_status() == *known {
            if metrics.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// If the log is large, drops what the snapshot covers, or else has a snapshot made for the next call.
    pub async fn shorten_log(&self) {
        if self.log.bytes() <= MAX_LOG_BYTES {
            return;
        }
        let metrics = self.raft.metrics().borrow_watched().clone();
        let _ = match metrics.snapshot.filter(|snapshot| Some(*snapshot) > metrics.purged) {
            Some(snapshot) => self.raft.trigger().purge_log(snapshot.index).await,
            None => self.raft.trigger().snapshot().await,
        };
    }

    /// Takes a step towards files that hold nothing of the entries up to `index` but their outcome. True once they do.
    pub async fn erase_history(&self, index: u64) -> bool {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let _ = if metrics.snapshot.is_none_or(|snapshot| snapshot.index < index) {
            self.raft.trigger().snapshot().await
        } else if metrics.purged.is_none_or(|purged| purged.index < index) {
            self.raft.trigger().purge_log(index).await
        } else {
            return self.log.rewrite().await.is_ok();
        };
        false
    }

    /// Begins a new cluster. It does nothing if this member's log has begun meanwhile.
    pub async fn form(&self, voters: &[Voter]) {
        let members: BTreeMap<u64, BasicNode> =
            voters.iter().map(|voter| (voter.raft_id, BasicNode::new(&voter.address))).collect();
        if let Err(cause) = self.raft.initialize(members).await {
            tracing::debug!("did not form a cluster: {cause}");
        }
    }

    /// Commits `batch`, and applies it if it still fits.
    pub async fn commit(&self, batch: Batch) -> Result<Fit> {
        let is_long = self.applied.borrow().image.is_large();
        let encoded = minikafka_runtime::compute(is_long, || batch.encode());
        self.decoded.put(encoded.clone(), batch);
        in_time(self.raft.client_write(codec::Proposal(encoded))).await.map(|response| response.data)
    }

    /// Succeeds if a majority still follows this leader, and all that it has committed is applied.
    pub async fn confirm_leadership(&self) -> Result<()> {
        in_time(self.raft.ensure_linearizable(openraft::ReadPolicy::ReadIndex)).await.map(drop)
    }

    /// Stops waiting for a leader that is known to be gone, so that an election need not wait for a timeout.
    pub async fn give_up_on(&self, leader: NodeId) {
        let vote = self.raft.metrics().borrow_watched().vote;
        if Voter::node_of(vote.leader_id.voted_for) == leader {
            // A transfer to nobody ends the lease and nothing else.
            let _ = self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, u64::MAX, None)).await;
        }
    }

    /// Stands for election, beginning with a pre-vote unless it is the only voter.
    pub async fn campaign(&self) {
        let mut with_pre_vote = true;
        when_broken!(PreVote => with_pre_vote = false);
        let _ = self.raft.trigger().elect(with_pre_vote).await;
    }

    pub async fn hand_over(&self, to: u64) {
        let _ = self.raft.trigger().transfer_leader(to).await;
    }

    /// Makes `voter` a voter once it has caught up, in place of any earlier directory of the same node.
    pub async fn promote(&self, voter: Voter) -> Result<()> {
        let id = voter.raft_id;
        let node = BasicNode::new(&voter.address);
        in_time(self.raft.change_membership(ChangeMembers::SetNodes([(id, node)].into()), true)).await?;
        let wanted = self.raft.metrics().borrow_watched().last_log_index;
        let mut metrics = self.raft.metrics();
        let caught_up = metrics
            .wait_until(|now| now.replication.as_ref().and_then(|all| *all.get(&id)?).map(|at| at.index) >= wanted);
        if !matches!(minikafka_runtime::within(COMMIT_TIMEOUT_MS, caught_up).await, Some(Ok(_))) {
            let _ = in_time(self.raft.change_membership(ChangeMembers::RemoveNodes([id].into()), false)).await;
            return Err(error!(TimedOut, "controller {} did not catch up at {}", voter.node(), voter.address));
        }
        let others = self.raft_status().voters.into_iter().filter(|other| other.node() != voter.node());
        self.set_voters(others.map(|other| other.raft_id).chain([id]).collect()).await
    }

    pub async fn set_voters(&self, ids: BTreeSet<u64>) -> Result<()> {
        ensure!(!ids.is_empty(), InvalidRequest, "the last controller cannot be removed");
        in_time(self.raft.change_membership(ChangeMembers::ReplaceAllVoters(ids), false)).await.map(drop)
    }

    /// Completes a change of voters that a leader left halfway.
    pub async fn finish_change(&self) -> Result<()> {
        let sets = self.raft.metrics().borrow_watched().membership_config.membership().get_joint_config().clone();
        match &sets[..] {
            [_, goal] => self.set_voters(goal.clone()).await,
            _ => Ok(()),
        }
    }

    /// Whether it has stopped because its disk did not take a write.
    pub fn has_disk_failed(&self) -> bool {
        self.log.storage.has_failed()
    }

    /// After a stop. Once this returns, its files can be copied. It waits for the disk.
    pub fn close_storage(&self) {
        self.log.storage.close();
    }

    pub async fn stop(&self) {
        // openraft panics in every later call if its shutdown is dropped halfway.
        let raft = self.raft.clone();
        let shutdown = minikafka_runtime::detach(async move { raft.shutdown().await });
        // It may be waiting for room on the disk.
        minikafka_runtime::within(STOP_MS, shutdown).await;
    }
}
