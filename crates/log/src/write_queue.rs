//! Bytes that a log has taken and its files do not have yet.
//!
//! They are queued under the log's lock, and written by jobs in that order. So the files are always a prefix of the
//! log, and a truncation, which first empties the queue, is never overtaken by an append.

use crate::store::Handle;
use crate::{File, Store, is_shortage};
use bytes::Bytes;
use minikafka_record::buffers::Buffer;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Neighbouring small pieces are copied together up to this size, to save calls.
const JOINED_BYTES: usize = 64 << 10;

pub struct WriteQueue {
    store: Arc<Store>,
    queued: Mutex<Queued>,
    /// Held by the job that writes.
    writing: Mutex<()>,
}

#[derive(Default)]
struct Queued {
    /// A piece stays until it is written, so a reader finds it here or in the file.
    pieces: VecDeque<Piece>,
    bytes: usize,
    /// What the last attempt to write lacked.
    shortage: Option<ErrorKind>,
}

#[derive(Clone)]
pub struct Piece {
    pub file: Arc<Handle>,
    /// At 0 it begins the file anew.
    pub position: u64,
    pub bytes: Bytes,
    pub kind: PieceKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PieceKind {
    Required,
    /// It is left out for want of room, since what follows it may be what frees some.
    Hint,
    /// The file is deleted instead.
    Removal,
}

impl Piece {
    fn end(&self) -> u64 {
        self.position + self.bytes.len() as u64
    }

    fn continues(&self, before: &Self) -> bool {
        Arc::ptr_eq(&self.file, &before.file) && self.kind == before.kind && self.position == before.end()
    }
}

impl WriteQueue {
    pub fn new(store: &Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), queued: Mutex::default(), writing: Mutex::default() })
    }

    pub fn push(&self, piece: Piece) {
        self.store.queued_bytes.fetch_add(piece.bytes.len(), Relaxed);
        let mut queued = self.queued.lock();
        queued.bytes += piece.bytes.len();
        queued.pieces.push_back(piece);
    }

    pub fn is_empty(&self) -> bool {
        self.queued.lock().pieces.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.queued.lock().bytes
    }

    /// Fails while the queue is held up by a shortage.
    pub fn check_flows(&self) -> io::Result<()> {
        self.queued.lock().shortage.map_or(Ok(()), |kind| Err(kind.into()))
    }

    /// Writes all that is queued now. It waits for the disk, and after a shortage it may be run again.
    pub fn drain(&self) -> io::Result<()> {
        let _turn = self.writing.lock();
        let mut left = self.queued.lock().pieces.len();
        while left > 0 {
            let run = self.next_run(left);
            match self.write(&run) {
                Err(cause) if is_shortage(&cause) && run[0].kind == PieceKind::Hint => {}
                Err(cause) => {
                    self.queued.lock().shortage = is_shortage(&cause).then_some(cause.kind());
                    return Err(cause);
                }
                Ok(()) => {}
            }
            self.forget(run.len());
            left -= run.len();
        }
        Ok(())
    }

    /// The first piece, with those of the next `limit` that can be written in one with it.
    fn next_run(&self, limit: usize) -> Vec<Piece> {
        let mut run: Vec<Piece> = Vec::new();
        for piece in self.queued.lock().pieces.iter().take(limit) {
            let fits = |first: &Piece| piece.end() - first.position <= JOINED_BYTES as u64;
            if run.last().is_some_and(|last| !piece.continues(last) || !fits(&run[0])) {
                break;
            }
            run.push(piece.clone());
        }
        run
    }

    fn write(&self, run: &[Piece]) -> io::Result<()> {
        let first = &run[0];
        if first.kind == PieceKind::Removal {
            return self.store.disk.remove(&first.file.path);
        }
        let file = first.file.open(true)?;
        if first.position == 0 && file.size()? > 0 {
            file.resize(0)?;
        }
        match run {
            [only] => file.write_at(only.position, &only.bytes),
            _ => file.write_at(first.position, &Buffer::joining(&Vec::from_iter(run.iter().map(|piece| &piece.bytes)))),
        }
    }

    fn forget(&self, count: usize) {
        let mut queued = self.queued.lock();
        let bytes: usize = queued.pieces.drain(..count).map(|piece| piece.bytes.len()).sum();
        queued.bytes -= bytes;
        queued.shortage = None;
        if queued.pieces.is_empty() {
            queued.pieces = VecDeque::new();
        }
        self.store.queued_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Waits for a write that is under way, and drops the rest.
    pub fn discard(&self) {
        let _turn = self.writing.lock();
        let count = self.queued.lock().pieces.len();
        self.forget(count);
    }

    fn holds_start_of(&self, file: &Arc<Handle>) -> bool {
        self.queued.lock().pieces.iter().any(|piece| piece.position == 0 && Arc::ptr_eq(&piece.file, file))
    }

    /// The queued bytes of `file` within `span`. Those are always its end.
    fn within(&self, file: &Arc<Handle>, span: Range<u64>) -> Overlay {
        let mut overlay = Overlay { begins_at: span.end, parts: Vec::new() };
        for piece in self.queued.lock().pieces.iter().filter(|piece| Arc::ptr_eq(&piece.file, file)) {
            let shared = span.start.max(piece.position)..span.end.min(piece.end());
            if !shared.is_empty() {
                overlay.begins_at = overlay.begins_at.min(shared.start);
                let [from, to] = [shared.start, shared.end].map(|position| (position - piece.position) as usize);
                overlay.parts.push(piece.bytes.slice(from..to));
            }
        }
        overlay
    }
}

impl Drop for WriteQueue {
    fn drop(&mut self) {
        self.store.queued_bytes.fetch_sub(self.queued.get_mut().bytes, Relaxed);
    }
}

struct Overlay {
    begins_at: u64,
    parts: Vec<Bytes>,
}

/// A segment's file as it will be once the queue is written.
pub struct Reader {
    queue: Arc<WriteQueue>,
    handle: Arc<Handle>,
    /// Absent if the file may not exist yet.
    file: Option<Arc<dyn File>>,
    wait: bool,
}

impl Reader {
    /// Without `wait`, this and every read fail with `WouldBlock` sooner than wait for the disk.
    pub fn open(queue: &Arc<WriteQueue>, handle: &Arc<Handle>, wait: bool) -> io::Result<Self> {
        let file = if queue.holds_start_of(handle) { None } else { Some(handle.open_to_read(wait)?) };
        Ok(Self { queue: queue.clone(), handle: handle.clone(), file, wait })
    }

    /// Up to `length` bytes, fewer only at the end.
    pub fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let Overlay { begins_at, mut parts } = self.queue.within(&self.handle, position..position + length as u64);
        let stored = (begins_at - position) as usize;
        if stored > 0 {
            let file = self.file.clone().map_or_else(|| self.handle.open_to_read(self.wait), Ok)?;
            let front = file.read_at(position, stored, self.wait)?;
            if front.len() < stored {
                parts.clear();
            }
            parts.insert(0, front.into());
        }
        Ok(join(&parts))
    }
}

pub fn join(parts: &[Bytes]) -> Bytes {
    match parts {
        [only] => only.clone(),
        _ => Buffer::joining(parts).into(),
    }
}
