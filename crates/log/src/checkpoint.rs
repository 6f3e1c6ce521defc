//! Making a log durable. A checkpoint describes synced data only, so recovery need not read what it covers.

use crate::store::{Handle, IDENTITY};
use crate::{Fault, Log, Result, Store, segment::Segment};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::{Offset, batch::crc32c, internal::LogCheckpoint};
use parking_lot::Mutex;
use prost::Message;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const FILE: &str = "checkpoint";
const VERSION: u8 = 1;

/// Keeps a slow flush from writing its checkpoint over a later one.
#[derive(Default)]
pub struct Gate {
    /// Flushes up to this number are void.
    pub passed: u64,
    /// The end of the log in the checkpoint on disk.
    pub covered: Offset,
}

/// The file is a CRC-32C of the rest, a version byte and the message. An unreadable one counts as absent.
pub fn load(store: &Store, dir: &Path) -> Result<Option<LogCheckpoint>> {
    let data = store.disk.read(&dir.join(FILE))?.unwrap_or_default();
    match data.split_first_chunk().filter(|(crc, rest)| u32::from_be_bytes(**crc) == crc32c(rest)) {
        Some((_, [VERSION, message @ ..])) => Ok(LogCheckpoint::decode(message).ok().filter(is_plausible)),
        Some((_, [version, ..])) => {
            Err(Fault::NewerFormat(format!("{}/{FILE} has version {version}, from a newer release", dir.display())))
        }
        _ => Ok(None),
    }
}

fn is_plausible(checkpoint: &LogCheckpoint) -> bool {
    let segments = &checkpoint.segments;
    let sane = segments.iter().all(|info| {
        0 <= info.base_offset
            && info.base_offset <= info.end_offset
            && (info.end_offset as u64 | info.bytes | info.index_entries) < 1 << 56
    });
    sane && !segments.is_empty() && segments.windows(2).all(|pair| pair[0].end_offset == pair[1].base_offset)
}

/// The syncs that make a log durable up to where it ended when this was made.
pub struct Flush {
    store: Arc<Store>,
    dir: PathBuf,
    files: Vec<Arc<Handle>>,
    synced_base: Option<Offset>,
    active_base: Offset,
    end: Offset,
    bytes: u64,
    generation: u64,
    pub(crate) checkpoint: Option<LogCheckpoint>,
    expired: Vec<Arc<Segment>>,
    gate: Arc<Mutex<Gate>>,
    number: u64,
}

impl Flush {
    pub fn run(&mut self) -> Result<()> {
        let disk = &self.store.disk;
        if holds(Guard::SyncBeforeCheckpoint) || self.checkpoint.is_none() {
            for file in &self.files {
                match file.open(false) {
                    // A cut or a deletion got there first.
                    Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
                    file => file?.sync()?,
                }
            }
        }
        let mut gate = self.gate.lock();
        if gate.passed >= self.number {
            (self.checkpoint, self.generation) = (None, u64::MAX);
            return Ok(());
        }
        if self.synced_base.is_none() {
            disk.open(&self.dir.join(IDENTITY), false)?.sync()?;
            disk.sync_dir(&self.store.root)?;
        }
        if self.synced_base != Some(self.active_base) {
            disk.sync_dir(&self.dir)?;
        }
        if let Some(checkpoint) = &self.checkpoint {
            let body = [&[VERSION], &checkpoint.encode_to_vec()[..]].concat();
            disk.replace(&self.dir, FILE, &[&crc32c(&body).to_be_bytes()[..], &body].concat())?;
            *gate = Gate { passed: self.number, covered: self.end };
            self.expired.iter().try_for_each(|segment| segment.remove(&self.store))?;
        }
        Ok(())
    }
}

impl Log {
    /// Without `checkpoint` only the records are synced.
    pub fn begin_flush(&mut self, checkpoint: bool) -> Result<Flush> {
        let from = if checkpoint { self.saved[2].min(self.synced_end) } else { self.synced_end };
        let (first, end, mut files) = (self.segment_at(from - 1), self.end(), Vec::new());
        for (number, segment) in self.segments.iter_mut().enumerate() {
            if checkpoint && (number >= first || !segment.unwritten.is_empty()) {
                segment.write_index()?;
                files.extend((segment.info.index_entries > 0).then(|| segment.index.clone()));
            }
            files.extend((segment.info.end_offset > self.synced_end).then(|| segment.data.clone()));
        }
        self.flushes += 1;
        Ok(Flush {
            store: self.store.clone(),
            dir: self.dir.clone(),
            files,
            synced_base: self.synced_base,
            active_base: self.active().info.base_offset,
            end,
            bytes: self.unsaved_bytes,
            generation: self.generation,
            checkpoint: checkpoint.then(|| LogCheckpoint {
                start_offset: self.start,
                high_watermark: self.high_watermark,
                segments: self.segments.iter().map(|segment| segment.info).collect(),
                summary: Some(self.summary_before(end)),
                swap: None,
                compacted_to: self.compacted_to,
            }),
            expired: self.expired.clone(),
            gate: self.gate.clone(),
            number: self.flushes,
        })
    }

    /// Takes note of a flush that ran without error.
    pub fn finish_flush(&mut self, flush: Flush) {
        if flush.generation != self.generation {
            return;
        }
        self.synced_end = self.synced_end.max(flush.end);
        self.synced_base = self.synced_base.max(Some(flush.active_base));
        if let Some(checkpoint) = flush.checkpoint {
            self.saved = [checkpoint.start_offset, checkpoint.high_watermark, flush.end];
            self.unsaved_bytes = self.unsaved_bytes.saturating_sub(flush.bytes);
            self.expired.retain(|segment| !flush.expired.iter().any(|removed| Arc::ptr_eq(removed, segment)));
            self.uncache(checkpoint.high_watermark);
        }
    }

    /// Syncs and checkpoints in one go.
    pub fn save(&mut self) -> Result<()> {
        let mut flush = self.begin_flush(true)?;
        flush.run()?;
        self.finish_flush(flush);
        Ok(())
    }

    /// Voids the jobs that are under way, before files are changed beneath them. Returns what the checkpoint covers.
    pub fn void_jobs(&mut self) -> Offset {
        self.generation += 1;
        let mut gate = self.gate.lock();
        gate.passed = self.flushes;
        gate.covered
    }
}
