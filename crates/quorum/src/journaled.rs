//! A voter's store as plain messages: for looking into a stopped node, and for beginning again.

use crate::journal::{self, Contents};
use crate::keys::*;
use crate::stored::{Stored, fresh_contents};
use minikafka_log::Disk;
use minikafka_metadata::{Batch, Image};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{raft_entry::Payload, *};
use prost::Message;
use std::{io, path::Path};

pub struct Journaled {
    pub vote: Option<RaftVote>,
    pub snapshot: Option<RaftSnapshot>,
    /// The last ones may not be committed.
    pub entries: Vec<RaftEntry>,
}

/// A log that begins with `image`, and has one voter.
pub struct FirstVoter {
    pub node: minikafka_types::NodeId,
    pub address: String,
    pub founding: Founding,
}

/// Batches that do not follow change nothing, as when they are committed.
pub(crate) fn with_batches<'a>(mut image: Image, batches: impl Iterator<Item = &'a bytes::Bytes>) -> io::Result<Image> {
    for encoded in batches {
        image.apply(&Batch::decode(encoded).map_err(io::Error::other)?);
    }
    Ok(image)
}

impl Journaled {
    /// Changes nothing. Absent if `dir` has no journal.
    pub fn read(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Self>> {
        journal::peek(disk, dir)?.map(|contents| Self::of(&Stored(contents))).transpose()
    }

    pub(crate) fn of(stored: &Stored) -> io::Result<Self> {
        let (vote, snapshot) = (stored.get(VOTE_KEY)?, stored.get(SNAPSHOT_KEY)?);
        Ok(Self { vote, snapshot, entries: stored.scan(ENTRY_PREFIX)? })
    }

    pub(crate) fn snapshot_image(&self) -> io::Result<Image> {
        let encoded = self.snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.image);
        Ok(Image::from_snapshot(&Batch::decode(encoded).map_err(io::Error::other)?))
    }

    pub fn newest_image(&self) -> io::Result<Image> {
        let batches = self.entries.iter().filter_map(|entry| match &entry.payload {
            Some(Payload::Batch(batch)) => Some(batch),
            _ => None,
        });
        with_batches(self.snapshot_image()?, batches)
    }
}

impl FirstVoter {
    /// With a new identity, and a snapshot in place of all entries, which is what every later voter is sent.
    pub(crate) fn contents(&self) -> io::Result<Contents> {
        let fresh = Stored(fresh_contents());
        let raft_id = Voter::raft_id_of(self.node, fresh.identity()?);
        let term = self.founding.term;
        let last = RaftLogId { term, index: 1 };
        let membership = RaftMembership {
            sets: vec![RaftVoterSet { ids: vec![raft_id] }],
            nodes: vec![Voter { raft_id, address: self.address.clone() }],
        };
        let image = self.founding.image.clone();
        let snapshot =
            RaftSnapshot { last: Some(last), membership_id: Some(last), membership: Some(membership), image };
        let mut contents = fresh.0;
        contents.extend([
            (VERSION_KEY.into(), FormatLevel::NEWEST.number().encode_to_vec()),
            (VOTE_KEY.into(), RaftVote { term, voted_for: raft_id, committed: false }.encode_to_vec()),
            (PURGED_KEY.into(), last.encode_to_vec()),
            (SNAPSHOT_KEY.into(), snapshot.encode_to_vec()),
        ]);
        Ok(contents)
    }
}
