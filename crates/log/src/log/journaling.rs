//! A log's part in the shared journal.

use super::{Caching, Log};
use crate::journal::{Lease, Leftover, Ticket};
use bytes::Bytes;
use minikafka_record::batch::Header;
use minikafka_types::Offset;
use std::collections::VecDeque;

/// More than this syncs the log's own file, so that bulk data is written once.
const MAX_JOURNALED_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Journaling {
    /// The appends since the last one that a flush or the journal took, while they are few.
    fresh: Option<Fresh>,
    uncommitted: VecDeque<Entry>,
    /// The log is durable up to here, though its files may not be.
    pub committed_end: Offset,
    /// Each with the offset up to which the files must be synced before it is given up.
    leases: VecDeque<(Lease, Offset)>,
}

struct Fresh {
    first_offset: Offset,
    runs: Vec<Bytes>,
    bytes: usize,
}

struct Entry {
    ticket: Ticket,
    end: Offset,
}

impl Journaling {
    pub fn on_append(&mut self, first_offset: Offset, batches: &Bytes) {
        let fresh = self.fresh.get_or_insert(Fresh { first_offset, runs: Vec::new(), bytes: 0 });
        fresh.bytes += batches.len();
        fresh.runs.push(batches.clone());
        if fresh.bytes > MAX_JOURNALED_BYTES {
            self.drop_fresh();
        }
    }

    pub fn drop_fresh(&mut self) {
        self.fresh = None;
    }

    pub fn on_files_synced(&mut self, end: Offset) {
        self.leases.retain(|(_, needed_to)| *needed_to > end);
    }

    pub fn truncate(&mut self, offset: Offset) {
        self.drop_fresh();
        self.committed_end = self.committed_end.min(offset);
        let ends = self.uncommitted.iter_mut().map(|entry| &mut entry.end);
        for end in ends.chain(self.leases.iter_mut().map(|(_, needed_to)| needed_to)) {
            *end = offset.min(*end);
        }
    }

    fn hold(&mut self, lease: Lease, needed_to: Offset) {
        self.leases.pop_back_if(|(held, _)| held.is_same(&lease));
        self.leases.push_back((lease, needed_to));
    }
}

impl Log {
    /// What is durable, or will be with the journal's next commit.
    pub(super) fn journaled_end(&self) -> Offset {
        self.journaling.uncommitted.back().map_or(Offset::ZERO, |entry| entry.end).max(self.durable_end())
    }

    /// Hands all that is not durable to the journal, and says whether it could.
    pub fn journal(&mut self) -> bool {
        let end = self.end();
        // A replay needs the log's directory, and all that lies before the entry.
        let has_directory = self.durability.synced_base.is_some() && !self.durability.is_in_doubt;
        let can_replay = |fresh: &&Fresh| has_directory && fresh.first_offset <= self.journaled_end();
        let Some(fresh) = self.journaling.fresh.as_ref().filter(can_replay) else { return false };
        let Some((ticket, lease)) = self.segments.store.journal.append(self.segments.name(), &fresh.runs) else {
            return false;
        };
        self.journaling.drop_fresh();
        self.journaling.uncommitted.push_back(Entry { ticket, end });
        self.journaling.hold(lease, end);
        true
    }

    /// Takes note of the journal's commits.
    pub fn finish_journaling(&mut self) {
        let Journaling { uncommitted, committed_end, .. } = &mut self.journaling;
        let journal = &self.segments.store.journal;
        while let Some(entry) = uncommitted.pop_front_if(|entry| journal.is_committed(entry.ticket)) {
            *committed_end = entry.end.max(*committed_end);
        }
    }

    /// Whether the journal waits for a sync of this log's files.
    pub fn holds_up_journal(&self) -> bool {
        !self.journaling.leases.is_empty()
    }

    /// Appends what the journal has beyond the end of the files.
    pub(super) fn replay_journal(&mut self, wall_ms: i64) {
        let Some(Leftover { batches, lease }) = self.segments.store.journal.take_leftover(self.segments.name()) else {
            return;
        };
        for batch in batches {
            let is_next =
                |header: Header| header.base_offset == self.end() && header.leader_epoch >= self.derived.epochs.last();
            if Header::parse(&batch).is_ok_and(is_next) {
                // A copy, so that no log keeps the whole journal in memory.
                self.take(Bytes::copy_from_slice(&batch), Caching::Skip, wall_ms);
            }
        }
        // What the files have of it may not be synced either.
        self.journaling.hold(lease, self.end());
        self.journaling.on_files_synced(self.durability.synced_end);
    }
}
