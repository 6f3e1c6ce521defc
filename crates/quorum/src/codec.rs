//! Between openraft's types and our own messages, which are what is stored and sent.

use crate::Types;
use bytes::Bytes;
use minikafka_types::internal::{raft_entry::Payload, *};
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{BasicNode, EntryPayload, Membership, StoredMembership};
use std::collections::BTreeMap;

pub type Snapshot = SnapshotOf<Types, Bytes>;

/// An encoded `MetadataBatch`. Voters store and pass on these bytes, so that none drops a field that it does not know.
#[derive(Clone, Debug)]
pub struct Proposal(pub Bytes);

impl std::fmt::Display for Proposal {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} bytes of metadata", self.0.len())
    }
}

pub fn put_id(id: &LogIdOf<Types>) -> RaftLogId {
    RaftLogId { term: id.leader_id.term, index: id.index }
}

pub fn get_id(id: RaftLogId) -> LogIdOf<Types> {
    LogIdOf::<Types>::new_term_index(id.term, id.index)
}

pub fn put_vote(vote: &VoteOf<Types>) -> RaftVote {
    RaftVote { term: vote.leader_id.term, voted_for: vote.leader_id.voted_for, committed: vote.committed }
}

pub fn get_vote(RaftVote { term, voted_for, committed }: RaftVote) -> VoteOf<Types> {
    openraft::Vote { leader_id: LeaderId { term, voted_for }, committed }
}

fn put_membership(membership: &Membership<u64, BasicNode>) -> RaftMembership {
    RaftMembership {
        sets: membership
            .get_joint_config()
            .iter()
            .map(|ids| RaftVoterSet { ids: ids.iter().copied().collect() })
            .collect(),
        nodes: membership.nodes().map(|(id, node)| Voter { raft_id: *id, address: node.addr.clone() }).collect(),
    }
}

fn get_membership(RaftMembership { sets, nodes }: RaftMembership) -> Membership<u64, BasicNode> {
    let nodes: BTreeMap<_, _> = nodes.into_iter().map(|node| (node.raft_id, BasicNode::new(node.address))).collect();
    Membership::new(sets.into_iter().map(|set| set.ids.into_iter().collect()).collect(), nodes).unwrap_or_default()
}

pub fn put_entry(entry: &EntryOf<Types>) -> RaftEntry {
    let payload = match &entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(proposal) => Some(Payload::Batch(proposal.0.clone())),
        EntryPayload::Membership(membership) => Some(Payload::Membership(put_membership(membership))),
    };
    RaftEntry { id: Some(put_id(&entry.log_id)), payload }
}

pub fn get_entry(entry: RaftEntry) -> EntryOf<Types> {
    let payload = match entry.payload {
        None => EntryPayload::Blank,
        Some(Payload::Batch(batch)) => EntryPayload::Normal(Proposal(batch)),
        Some(Payload::Membership(membership)) => EntryPayload::Membership(get_membership(membership)),
    };
    openraft::Entry { log_id: get_id(entry.id.unwrap_or_default()), payload }
}

pub fn put_snapshot(meta: &SnapshotMetaOf<Types>, image: Bytes) -> RaftSnapshot {
    RaftSnapshot {
        last: meta.last_log_id.as_ref().map(put_id),
        membership_id: meta.last_membership.log_id().as_ref().map(put_id),
        membership: Some(put_membership(meta.last_membership.membership())),
        image,
    }
}

pub fn get_snapshot(snapshot: RaftSnapshot) -> Snapshot {
    let membership = get_membership(snapshot.membership.unwrap_or_default());
    let last_membership = StoredMembership::new(snapshot.membership_id.map(get_id), membership);
    let meta = openraft::SnapshotMeta { last_log_id: snapshot.last.map(get_id), last_membership };
    openraft::Snapshot { meta, snapshot: snapshot.image }
}

#[test]
fn c9_an_entry_keeps_fields_that_this_release_does_not_know() {
    use minikafka_types::Typed;
    use prost::Message;
    let unknown_field = [0xf8, 0x07, 42];
    let batch = [&MetadataBatch { version: 1, records: Vec::new() }.encode()[..], &unknown_field].concat();
    let sent =
        RaftEntry { id: Some(RaftLogId::default()), payload: Some(Payload::Batch(batch.into())) }.encode_to_vec();
    assert_eq!(put_entry(&get_entry(RaftEntry::decode(&sent[..]).unwrap())).encode_to_vec(), sent);
}
