//! One segment: its two files, and a way to walk its batches.

use crate::index::{self, Entry};
use crate::write_queue::{Piece, PieceKind, Reader, WriteQueue};
use crate::{Fault, Result, Store, store::Handle};
use bytes::Bytes;
use minikafka_record::batch::{HEADER_BYTES, Header};
use minikafka_types::when_broken;
use minikafka_types::{Offset, internal::SegmentInfo};
use std::{path::Path, sync::Arc};

const LARGE_BATCH_BYTES: usize = 64 << 10;
/// For finding a batch. A page holds many small headers, and a large batch is skipped unread.
const SEEK_AHEAD_BYTES: usize = 4 << 10;

pub struct Segment {
    /// `index_entries` counts only those that are in the file, or queued for it.
    pub info: SegmentInfo,
    pub data: Arc<Handle>,
    pub index: Arc<Handle>,
    queue: Arc<WriteQueue>,
    pub unwritten: Vec<Entry>,
    pub indexed_position: u64,
    /// The time of the last append in this run, or 0.
    pub appended_at: i64,
}

pub fn base_of(file_name: &str) -> Option<Offset> {
    file_name
        .strip_suffix(".log")
        .filter(|digits| digits.len() == 20)?
        .parse()
        .ok()
        .filter(|base| (0..1 << 62).contains(base))
        .map(Offset)
}

pub fn empty(base_offset: Offset, created_at: i64) -> SegmentInfo {
    SegmentInfo { base_offset, end_offset: base_offset, max_timestamp: -1, created_at, ..Default::default() }
}

impl Segment {
    pub fn new(store: &Arc<Store>, dir: &Path, queue: &Arc<WriteQueue>, info: SegmentInfo, suffix: &str) -> Self {
        let handle = |kind| Arc::new(Handle::new(store, dir, format!("{:020}.{kind}{suffix}", info.base_offset)));
        Self {
            info,
            data: handle("log"),
            index: handle("index"),
            queue: queue.clone(),
            unwritten: Vec::new(),
            indexed_position: 0,
            appended_at: 0,
        }
    }

    /// Accounts for a batch that lies at the end of the file.
    pub fn observe(&mut self, batch: &Header) {
        let info = &mut self.info;
        if info.bytes >= self.indexed_position + index::INTERVAL_BYTES {
            self.unwritten.push(Entry {
                offset: batch.base_offset,
                position: info.bytes,
                max_timestamp: info.max_timestamp,
            });
            self.indexed_position = info.bytes;
        }
        info.bytes += batch.bytes as u64;
        info.end_offset = batch.end_offset();
        info.max_timestamp = info.max_timestamp.max(batch.max_timestamp);
    }

    /// Forgets the batches from `at` on. `index` is what the index file has before that.
    pub fn truncate(&mut self, at: Entry, index: index::Prefix) {
        self.unwritten.retain(|entry| entry.offset < at.offset);
        self.indexed_position = self.unwritten.last().or(index.last.as_ref()).map_or(0, |entry| entry.position);
        self.info.end_offset = at.offset;
        self.info.bytes = at.position;
        self.info.max_timestamp = at.max_timestamp;
        self.info.index_entries = index.count;
    }

    /// Queues batches for the end of the file. They must then be observed.
    pub fn queue_batches(&self, bytes: Bytes) {
        self.queue.push(Piece { file: self.data.clone(), position: self.info.bytes, bytes, kind: PieceKind::Required });
    }

    pub fn queue_index(&mut self) {
        let entries = std::mem::take(&mut self.unwritten);
        if !entries.is_empty() {
            let position = self.info.index_entries * index::ENTRY_BYTES;
            let bytes = index::encode(&entries).into();
            self.queue.push(Piece { file: self.index.clone(), position, bytes, kind: PieceKind::Hint });
            self.info.index_entries += entries.len() as u64;
        }
    }

    pub fn queue_removal(&self, queue: &WriteQueue) {
        for file in [self.data.clone(), self.index.clone()] {
            queue.push(Piece { file, position: 0, bytes: Bytes::new(), kind: PieceKind::Removal });
        }
    }

    pub fn remove(&self, store: &Store) -> Result<()> {
        [&self.data, &self.index].iter().try_for_each(|file| Ok(store.disk.remove(&file.path)?))
    }

    /// The segment as it is now, for a walk from its start.
    pub fn whole(&self) -> View {
        self.view(|_| false)
    }

    /// The segment as it is now, for a search that begins at the last `early` index entry.
    pub fn view(&self, early: impl Fn(&Entry) -> bool) -> View {
        let hint = self.unwritten[..self.unwritten.partition_point(early)].last().copied();
        View { info: self.info, data: self.data.clone(), index: self.index.clone(), queue: self.queue.clone(), hint }
    }
}

#[derive(Clone)]
pub struct View {
    pub info: SegmentInfo,
    pub data: Arc<Handle>,
    index: Arc<Handle>,
    queue: Arc<WriteQueue>,
    hint: Option<Entry>,
}

impl View {
    pub fn walk(&self) -> Result<Walk> {
        self.walk_from(Entry::first(self.info.base_offset), true, 1 << 20)
    }

    pub fn walk_from(&self, at: Entry, wait: bool, read_ahead: usize) -> Result<Walk> {
        let file = Reader::open(&self.queue, &self.data, wait)?;
        Ok(Walk { file, at, end: self.info.bytes, buffer: Bytes::new(), read_ahead })
    }

    /// Opens what a read needs, so that only the page cache decides whether that is cold.
    pub fn open_files(&self) {
        // The read reports what is wrong.
        let _ = [&self.data, &self.index].map(|file| file.open(false));
    }

    /// A walk from the last `early` index entry that the segment bears out.
    pub fn seek(&self, wait: bool, early: impl Fn(&Entry) -> bool) -> Result<Walk> {
        let mut hint = self.hint;
        if hint.is_none() && self.info.index_entries > 0 {
            match self.index.open_to_read(wait) {
                Ok(index) => hint = index::search(&*index, self.info.index_entries, wait, early)?.last,
                Err(_) if !wait => return Err(Fault::Cold),
                Err(_) => {}
            }
        }
        if let Some(hint) = hint {
            let mut walk = self.walk_from(hint, wait, SEEK_AHEAD_BYTES)?;
            match walk.peek() {
                Ok(Some(_)) => return Ok(walk),
                Ok(None) | Err(Fault::Damaged(_)) => {}
                Err(fault) => return Err(fault),
            }
        }
        self.walk_from(Entry::first(self.info.base_offset), wait, SEEK_AHEAD_BYTES)
    }

    pub fn index_before(&self, offset: Offset) -> Result<index::Prefix> {
        if self.info.index_entries == 0 {
            return Ok(index::Prefix::default());
        }
        index::search(&*self.index.open(true)?, self.info.index_entries, true, |entry| entry.offset < offset)
    }

    /// A walk that stands before the batch holding `offset`.
    pub fn locate(&self, offset: Offset, wait: bool) -> Result<Walk> {
        let mut walk = self.seek(wait, |entry| entry.offset <= offset)?;
        while let Some(header) = walk.peek()?.filter(|header| header.end_offset() <= offset) {
            walk.skip(&header);
        }
        Ok(walk)
    }
}

pub struct Walk {
    file: Reader,
    pub at: Entry,
    pub end: u64,
    buffer: Bytes,
    read_ahead: usize,
}

impl Walk {
    pub fn damage(&self, cause: impl std::fmt::Display) -> Fault {
        Fault::Damaged(format!(
            "the batch at offset {} (byte {} of its segment) is damaged: {cause}",
            self.at.offset, self.at.position
        ))
    }

    /// The next `length` bytes, or as many as there are.
    pub fn look(&mut self, length: usize) -> Result<Bytes> {
        let left = self.end.saturating_sub(self.at.position).min(usize::MAX as u64) as usize;
        if self.buffer.len() < length.min(left) {
            self.buffer = self.file.read_at(self.at.position, length.max(self.read_ahead).min(left))?;
        }
        Ok(self.buffer.slice(..length.min(self.buffer.len())))
    }

    /// How much to read, from `first` on. Large batches are measured, since a part of one would be copied in vain.
    pub fn whole_batches_within(&self, first: &Header, max_bytes: usize) -> usize {
        let mut length = first.bytes;
        let mut last = first.bytes;
        while last >= LARGE_BATCH_BYTES {
            let position = self.at.position + length as u64;
            if length >= max_bytes || position >= self.end {
                return length;
            }
            let front = self.file.read_at(position, HEADER_BYTES).ok();
            let Some(next) = front.and_then(|front| Header::parse(&front).ok()) else { break };
            if length + next.bytes > max_bytes {
                return length;
            }
            length += next.bytes;
            last = next.bytes;
        }
        max_bytes.max(first.bytes)
    }

    /// The next header. Its CRC is not checked.
    pub fn peek(&mut self) -> Result<Option<Header>> {
        if self.at.position >= self.end {
            return Ok(None);
        }
        let header = Header::parse(&self.look(HEADER_BYTES)?).map_err(|cause| self.damage(cause))?;
        let fits = header.base_offset == self.at.offset && self.at.position + header.bytes as u64 <= self.end;
        if fits { Ok(Some(header)) } else { Err(self.damage("its offset or length is wrong")) }
    }

    pub fn skip(&mut self, header: &Header) {
        self.advance(header.bytes);
        self.at.offset = header.end_offset();
        self.at.max_timestamp = self.at.max_timestamp.max(header.max_timestamp);
    }

    pub fn advance(&mut self, bytes: usize) {
        self.buffer = self.buffer.slice(bytes.min(self.buffer.len())..);
        self.at.position += bytes as u64;
    }

    /// The next batch, checked.
    pub fn next_batch(&mut self) -> Result<Option<(Header, Bytes)>> {
        let Some(header) = self.peek()? else { return Ok(None) };
        let batch = self.look(header.bytes)?;
        let mut checked = Header::verify(&batch);
        when_broken!(VerifyReads => if batch.len() >= header.bytes { checked = Ok(header) });
        checked.map_err(|cause| self.damage(cause))?;
        self.skip(&header);
        Ok(Some((header, batch)))
    }
}
