//! The journal through which small appends to many logs share one sync. Recovery replays it into the segments.
//!
//! Logs queue records under their own locks, so the journal has each log's changes in order. A log holds a [`Lease`]
//! on a pass until its own files are synced past what it put there. Then the pass's file is written over, which syncs
//! faster than a file that grows.

mod files;
mod format;

use crate::{Disk, Result};
use bytes::Bytes;
use files::{Files, Step};
use format::{HEADER_BYTES, Pass, Record};
use minikafka_types::{Offset, when_broken};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// While this many are leased, logs sync their own files.
const MAX_PASSES: usize = 2;

/// The place of a record in the order of all. It is durable once the journal is committed that far.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) struct Ticket(u64);

/// Keeps a pass, and all later ones, from being written over.
#[derive(Clone)]
pub(crate) struct Lease(Arc<Pass>);

impl Lease {
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The batches of one log that an earlier run left.
pub(crate) struct Leftover {
    pub batches: Vec<Bytes>,
    pub lease: Lease,
}

pub struct Journal {
    pass_bytes: u64,
    state: Mutex<State>,
    /// Held through a commit.
    files: Mutex<Files>,
    committed: AtomicU64,
}

struct State {
    /// Oldest first.
    passes: VecDeque<LivePass>,
    steps: Vec<Step>,
    last_ticket: Ticket,
    /// Of the last step that erases a pass.
    last_erasure: Ticket,
    sequence: u64,
    salts: fastrand::Rng,
    leftovers: BTreeMap<String, Vec<Bytes>>,
}

struct LivePass {
    lease: Lease,
    /// Absent once it takes no more, as one from an earlier run must not: behind a torn record, its file may hold whole ones.
    length: Option<u64>,
    logs: BTreeSet<String>,
    /// Its file is deleted, and not written over.
    is_aged: bool,
}

impl LivePass {
    fn is_leased(&self) -> bool {
        when_broken!(LeaseJournal => return false);
        Arc::strong_count(&self.lease.0) > 1
    }
}

impl State {
    fn next_ticket(&mut self) -> Ticket {
        self.last_ticket.0 += 1;
        self.last_ticket
    }

    /// Gives up the oldest passes that no log needs.
    fn retire(&mut self) -> Vec<LivePass> {
        std::iter::from_fn(|| self.passes.pop_front_if(|pass| !pass.is_leased())).collect()
    }

    fn erase(&mut self, retired: Vec<LivePass>) {
        self.steps.extend(retired.iter().map(|pass| Step::Erase(pass.lease.0.slot)));
        self.last_erasure = self.next_ticket();
    }

    fn begin_pass(&mut self) {
        let mut retired = self.retire();
        let is_free = |slot: &u32| self.passes.iter().all(|pass| pass.lease.0.slot != *slot);
        let slot = retired
            .pop_if(|pass| !pass.is_aged)
            .map(|pass| pass.lease.0.slot)
            .or_else(|| (0..).find(is_free))
            .unwrap_or_default();
        self.erase(retired);
        self.sequence = self.sequence.saturating_add(1);
        let pass = Pass { slot, sequence: self.sequence, salt: self.salts.u32(..) };
        self.steps.push(Step::Begin(pass));
        self.passes.push_back(LivePass {
            lease: Lease(pass.into()),
            length: Some(HEADER_BYTES),
            logs: BTreeSet::new(),
            is_aged: false,
        });
    }

    fn length(&self) -> Option<u64> {
        self.passes.back()?.length
    }

    /// The last pass must be of this run.
    fn push(&mut self, log: &str, record: Record) -> Option<(Ticket, Lease)> {
        let LivePass { lease, length: Some(length), logs, .. } = self.passes.back_mut()? else { return None };
        if !matches!(self.steps.last(), Some(Step::Write { .. })) {
            self.steps.push(Step::Write { position: *length, bytes: Vec::new() });
        }
        if let Some(Step::Write { position, bytes }) = self.steps.last_mut() {
            lease.0.encode(log, record, bytes);
            *length = *position + bytes.len() as u64;
        }
        if !logs.contains(log) {
            logs.insert(log.into());
        }
        let lease = lease.clone();
        Some((self.next_ticket(), lease))
    }
}

impl Journal {
    /// It waits for the disk. `seed` must not be one that a client could guess.
    pub(crate) fn open(disk: Arc<dyn Disk>, root: &Path, pass_bytes: u64, seed: u64) -> Result<Self> {
        let format::Contents { passes, unused_slots, logs } = format::read(&*disk, root)?;
        let files = Files::new(disk, root, pass_bytes);
        files.take_over(&passes, &unused_slots)?;
        // Any of them may name any of the logs.
        let names = BTreeSet::from_iter(logs.keys().cloned());
        let live =
            |pass: &Pass| LivePass { lease: Lease(Arc::new(*pass)), length: None, logs: names.clone(), is_aged: true };
        let state = State {
            passes: passes.iter().map(live).collect(),
            steps: Vec::new(),
            last_ticket: Ticket::default(),
            last_erasure: Ticket::default(),
            sequence: passes.last().map_or(0, |pass| pass.sequence),
            salts: fastrand::Rng::with_seed(seed),
            leftovers: logs,
        };
        Ok(Self { pass_bytes, state: Mutex::new(state), files: Mutex::new(files), committed: AtomicU64::new(0) })
    }

    pub(crate) fn take_leftover(&self, log: &str) -> Option<Leftover> {
        let mut state = self.state.lock();
        Some(Leftover { batches: state.leftovers.remove(log)?, lease: state.passes.front()?.lease.clone() })
    }

    /// Once every log of the directory is open, and before any is appended to.
    pub fn end_recovery(&self) {
        self.state.lock().leftovers.clear();
    }

    /// Rises with each new pass. Logs should then sync their files, so that the last one can be used again.
    pub fn pass_number(&self) -> u64 {
        self.state.lock().sequence
    }

    /// Absent if there is no room.
    pub(crate) fn append(&self, log: &str, batches: &[Bytes]) -> Option<(Ticket, Lease)> {
        let mut state = self.state.lock();
        if state.length().is_none_or(|length| length >= self.pass_bytes) {
            if state.passes.iter().skip_while(|pass| !pass.is_leased()).count() >= MAX_PASSES {
                return None;
            }
            state.begin_pass();
        }
        state.push(log, Record::Append(batches))
    }

    /// Once the ticket is committed, no replay gives `log` anything from `offset` on.
    pub(crate) fn void(&self, log: &str, offset: Offset) -> Ticket {
        let mut state = self.state.lock();
        when_broken!(VoidJournal => return Ticket::default());
        if !state.passes.iter().any(|pass| pass.logs.contains(log)) {
            return state.last_erasure;
        }
        // A full pass takes it all the same, or a truncation would wait for every other log.
        if state.length().is_none() {
            state.begin_pass();
        }
        state.push(log, Record::Void(offset));
        state.last_ticket
    }

    /// Must come before another directory gets the name `log`. It waits for the disk.
    pub fn forget(&self, log: &str) -> Result<()> {
        self.commit_to(self.void(log, Offset::ZERO))
    }

    pub(crate) fn is_committed(&self, ticket: Ticket) -> bool {
        self.committed.load(Ordering::Acquire) >= ticket.0
    }

    pub fn has_uncommitted(&self) -> bool {
        !self.is_committed(self.state.lock().last_ticket)
    }

    pub(crate) fn commit_to(&self, ticket: Ticket) -> Result<()> {
        if self.is_committed(ticket) { Ok(()) } else { self.commit() }
    }

    /// Makes all that is queued durable. It waits for the disk, and after a shortage it may be run again.
    pub fn commit(&self) -> Result<()> {
        let mut files = self.files.lock();
        let (steps, ticket) = {
            let mut state = self.state.lock();
            (std::mem::take(&mut state.steps), state.last_ticket)
        };
        if let Err(unfinished) = files.carry_out(steps) {
            self.state.lock().steps.splice(..0, unfinished.steps);
            return Err(unfinished.cause.into());
        }
        self.committed.store(ticket.0, Ordering::Release);
        Ok(())
    }

    /// Queues the deletion of the files that no log needs, which after a clean stop is all. The others go once they are
    /// not needed, so that records which were trimmed or deleted do not linger here.
    pub fn renew(&self) {
        let mut state = self.state.lock();
        let retired = state.retire();
        if !retired.is_empty() {
            state.erase(retired);
        }
        for pass in &mut state.passes {
            pass.is_aged = true;
            pass.length = None;
        }
    }
}

/// What the journal beside the partition directory `dir` holds of it. The last of these may be missing from its segments.
pub fn journaled_batches(disk: &dyn Disk, dir: &Path) -> Result<Vec<Bytes>> {
    let (Some(root), Some(name)) = (dir.parent(), dir.file_name()) else { return Ok(Vec::new()) };
    Ok(format::read(disk, root)?.logs.remove(&*name.to_string_lossy()).unwrap_or_default())
}
