//! The segments of one log, in order.

use crate::Store;
use crate::segment::{self, Segment, View};
use crate::store::Handle;
use crate::write_queue::{Piece, PieceKind, WriteQueue};
use bytes::Bytes;
use minikafka_types::{Offset, internal::SegmentInfo};
use std::path::PathBuf;
use std::sync::Arc;

pub struct Segments {
    pub store: Arc<Store>,
    pub dir: PathBuf,
    pub queue: Arc<WriteQueue>,
    /// Never empty. The last one takes the appends.
    pub list: Vec<Segment>,
    /// Before the start, and deleted once a checkpoint says so.
    pub expired: Vec<Arc<Segment>>,
}

impl Segments {
    pub fn starting_at(store: &Arc<Store>, dir: PathBuf, base: Offset) -> Self {
        let queue = WriteQueue::new(store);
        let list = vec![Segment::new(store, &dir, &queue, segment::empty(base, 0), "")];
        Self { store: store.clone(), dir, queue, list, expired: Vec::new() }
    }

    /// Of the directory.
    pub fn name(&self) -> &str {
        self.dir.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Queues the whole of a small file beside the segments.
    pub fn queue_file(&self, name: &str, bytes: Bytes, kind: PieceKind) {
        let file = Arc::new(Handle::new(&self.store, &self.dir, name.into()));
        self.queue.push(Piece { file, position: 0, bytes, kind });
    }

    /// A segment in this directory. Its files are not touched.
    pub fn describe(&self, info: SegmentInfo) -> Segment {
        Segment::new(&self.store, &self.dir, &self.queue, info, "")
    }

    pub fn first_offset(&self) -> Offset {
        self.list[0].info.base_offset
    }

    pub fn end(&self) -> Offset {
        self.active().info.end_offset
    }

    pub fn bytes(&self) -> u64 {
        self.list.iter().map(|segment| segment.info.bytes).sum()
    }

    pub fn active(&self) -> &Segment {
        &self.list[self.list.len() - 1]
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        let last = self.list.len() - 1;
        &mut self.list[last]
    }

    /// The place in the list of the segment that holds `offset`, or of the nearest one.
    pub fn number_at(&self, offset: Offset) -> usize {
        self.list.partition_point(|segment| segment.info.base_offset <= offset).saturating_sub(1)
    }

    /// The segment that holds `offset`, ready for a search for it.
    pub fn view_at(&self, offset: Offset) -> View {
        self.list[self.number_at(offset)].view(|entry| entry.offset <= offset)
    }

    /// Begins a new active segment.
    pub fn roll(&mut self, wall_ms: i64) {
        let next = self.describe(segment::empty(self.end(), wall_ms));
        next.queue_batches(Bytes::new());
        self.list.push(next);
    }

    /// Gives up the segments that lie wholly before `offset`.
    pub fn expire_before(&mut self, offset: Offset) {
        let count = self.number_at(offset);
        self.expired.extend(self.list.drain(..count).map(Arc::new));
    }
}
