//! Reading a partition's records from the bucket, by offset and by time. The archive is what writes them.

mod cache;
mod requests;
mod store;

pub use requests::{Loaded, Requests};
pub use store::{Filter, ObjectStore};

use cache::Cache;
use minikafka_tier::manifest::{Located, blocks_from, is_page, spans_from, whole_object};
use minikafka_tier::pieces;
use minikafka_types::api::FoundOffset;
use minikafka_types::internal::{Block, Manifest, ObjectPart, Page, Piece, RemoteLog, Span};
use minikafka_types::{Offset, Result, ensure, error};
use std::ops::Range;
use std::sync::Arc;

/// For a reader that has gone from one block to the next. Any other gets one.
const BLOCKS_AHEAD: usize = 32;

#[derive(Clone)]
pub struct Bucket {
    pub requests: Requests,
    pub cache: Cache,
}

/// The blocks that a walk of a manifest is after.
#[derive(Clone, Copy)]
struct Wanted {
    offset: Offset,
    least_timestamp: i64,
    count: usize,
}

impl Wanted {
    fn all_from(offset: Offset, count: usize) -> Self {
        Self { offset, least_timestamp: i64::MIN, count }
    }

    fn spans(self, all: &[Span]) -> impl Iterator<Item = &Span> {
        spans_from(all, self.offset).iter().filter(move |span| span.extent.max_timestamp >= self.least_timestamp)
    }

    fn blocks(self, segment: &Span) -> impl Iterator<Item = Located> {
        blocks_from(segment, self.offset).filter(move |block| block.max_timestamp >= self.least_timestamp)
    }
}

impl Bucket {
    pub fn new(store: Option<Arc<dyn ObjectStore>>) -> Self {
        let requests = Requests::new(store);
        Self { cache: Cache::new(requests.clone()), requests }
    }

    pub async fn manifest(&self, log: &RemoteLog) -> Result<Arc<Manifest>> {
        self.cache.get(&whole_object(&log.manifest)).await
    }

    pub async fn page(&self, span: &Span) -> Result<Arc<Page>> {
        self.cache.get(&whole_object(&span.object)).await
    }

    /// With the segments of each page in its place.
    pub async fn segments_in(&self, spans: &[Span]) -> Result<Vec<Span>> {
        let mut segments = Vec::new();
        for span in spans {
            if is_page(span) {
                segments.extend_from_slice(&self.page(span).await?.spans);
            } else {
                segments.push(span.clone());
            }
        }
        Ok(segments)
    }

    /// It waits for no further page once it has a block.
    async fn locate(&self, log: &RemoteLog, wanted: Wanted) -> Result<Vec<Located>> {
        let manifest = self.manifest(log).await?;
        let mut found = Vec::new();
        for span in wanted.spans(&manifest.spans) {
            if found.len() >= wanted.count || (is_page(span) && !found.is_empty()) {
                break;
            } else if is_page(span) {
                let page = self.page(span).await?;
                found.extend(wanted.spans(&page.spans).flat_map(|segment| wanted.blocks(segment)).take(wanted.count));
            } else {
                found.extend(wanted.blocks(span));
            }
        }
        found.truncate(wanted.count);
        Ok(found)
    }

    /// The one piece of a segment's block.
    pub async fn piece(&self, block: &Located) -> Result<Piece> {
        let loaded = self.cache.get::<Block>(&block.part).await?;
        let is_meant =
            |piece: &&Piece| pieces::offsets_of(&piece.batches).is_some_and(|all| all.end == block.end_offset);
        let piece = loaded.pieces.first().filter(is_meant).cloned();
        piece.ok_or_else(|| error!(Storage, "{} in the bucket is not what its manifest says", block.part.object))
    }

    /// As many as there is room for.
    pub fn read_ahead<'a>(&self, blocks: impl Iterator<Item = &'a ObjectPart>) {
        let _ = blocks.take(BLOCKS_AHEAD).all(|part| self.cache.read_ahead::<Block>(part));
    }

    /// Whole batches from the one that holds the first offset: at least one, and none from a later block.
    pub async fn read(&self, log: &RemoteLog, offsets: Range<Offset>, max_bytes: usize) -> Result<Piece> {
        let blocks = self.locate(log, Wanted::all_from(offsets.start, 1 + BLOCKS_AHEAD)).await?;
        let lacks = || error!(Storage, "{} in the bucket lacks offset {}", log.manifest, offsets.start);
        let (block, later) = blocks.split_first().ok_or_else(lacks)?;
        let depth = if self.cache.was_read_ahead(&block.part) { BLOCKS_AHEAD } else { 1 };
        self.read_ahead(later.iter().take(depth).map(|block| &block.part));
        let excerpt = pieces::excerpt(&self.piece(block).await?, offsets.clone(), max_bytes);
        let holds_it = pieces::offsets_of(&excerpt.batches).is_some_and(|held| held.contains(&offsets.start));
        ensure!(holds_it, Storage, "{}", lacks());
        Ok(excerpt)
    }

    /// The first record among `offsets` with this timestamp, or a later one.
    pub async fn find_time(
        &self,
        log: &RemoteLog,
        offsets: Range<Offset>,
        timestamp: i64,
    ) -> Result<Option<FoundOffset>> {
        let mut wanted = Wanted { offset: offsets.start, least_timestamp: timestamp, count: 1 };
        while log.whole.max_timestamp >= timestamp
            && wanted.offset < offsets.end
            && let Some(block) = self.locate(log, wanted).await?.pop()
        {
            if let Some(found) = pieces::first_at(&self.piece(&block).await?, offsets.start, timestamp)? {
                return Ok(Some(found).filter(|found| Offset(found.offset) < offsets.end));
            }
            wanted.offset = block.end_offset;
        }
        Ok(None)
    }

    /// Of all its records from `start` on, or -1.
    pub async fn highest_timestamp(&self, log: &RemoteLog, start: Offset) -> Result<i64> {
        let manifest = self.manifest(log).await?;
        let Some((first, later)) = spans_from(&manifest.spans, start).split_at_checked(1) else { return Ok(-1) };
        let segments = self.segments_in(first).await?;
        let blocks = Vec::from_iter(segments.iter().flat_map(|segment| blocks_from(segment, start)));
        let Some((first_block, later_blocks)) = blocks.split_first() else { return Ok(-1) };
        let in_first = pieces::highest_timestamp(&self.piece(first_block).await?.batches, start);
        let in_later = later.iter().map(|span| span.extent.max_timestamp);
        Ok(later_blocks.iter().map(|block| block.max_timestamp).chain(in_later).fold(in_first, i64::max))
    }
}
