//! Running a pass of compaction over a partition's segments in the bucket.

use super::revision::Revision;
use minikafka_runtime::{in_background, wall_ms};
use minikafka_tier::manifest::{blocks_from, extent_of, spans_from, whole_object};
use minikafka_tier::{Pass, Segment, due, unseal};
use minikafka_types::internal::{Block, Piece, Span};
use minikafka_types::{Offset, Result, error};

impl Revision<'_> {
    /// It makes nothing unless a pass is due.
    pub async fn compact(&mut self) -> Result<()> {
        let (config, now) = (self.standing.config.clone(), wall_ms());
        let segments = self.archive.bucket.segments_in(spans_from(&self.manifest.spans, self.start)).await?;
        let clean_count = segments.len() - spans_from(&segments, self.manifest.compacted_to).len();
        let dirty = &segments[clean_count..];
        let dirty = &dirty[..dirty.iter().take_while(|span| due::may_compact(&span.extent, &config, now)).count()];
        if !due::compaction(&self.standing.remote, extent_of(dirty).bytes, &config, now) {
            return Ok(());
        }
        let mut pass = Pass::new(self.standing.remote.key, *self.archive.sizes());
        let mut count = clean_count;
        for segment in dirty {
            pass = self.show(pass, segment, Pass::learn_keys).await?;
            count += 1;
            if pass.is_full() {
                break;
            }
        }

        let (passed, later) = segments.split_at(count);
        self.manifest.spans.clear();
        self.manifest.compacted_to = extent_of(passed).end_offset.max(self.manifest.compacted_to);
        for (place, segment) in passed.iter().enumerate() {
            let extent = &segment.extent;
            let tombstones_since = match place < clean_count {
                true => Some(extent.tombstones_since).filter(|_| !due::tombstones_expire(extent, &config, now)),
                false => Some(now.max(1)),
            };
            self.store(pass.turn_to(extent, tombstones_since)).await?;
            pass = self.show(pass, segment, Pass::sift).await?;
        }
        self.store(pass.finish()).await?;
        for segment in later {
            self.push(segment.clone()).await?;
        }
        Ok(())
    }

    async fn store(&mut self, output: Option<Segment>) -> Result<()> {
        let Some(segment) = output else { return Ok(()) };
        let span = self.begin_put(segment, None).await?;
        self.push(span).await
    }

    /// Reads a segment in one request, past the cache, and has `step` take each of its pieces.
    async fn show(&self, mut pass: Pass, segment: &Span, step: fn(&mut Pass, &Piece) -> Result<()>) -> Result<Pass> {
        let segment = segment.clone();
        let stored = self.archive.bucket.requests.get(&whole_object(&segment.object)).await?;
        let mut stored = stored.ok_or_else(|| error!(Storage, "the bucket lacks {}", segment.object))?;
        in_background(move || {
            for block in blocks_from(&segment, Offset::NONE) {
                let sealed = stored.split_to(stored.len().min(block.part.bytes as usize));
                unseal::<Block>(&segment.object, sealed)?.pieces.iter().try_for_each(|piece| step(&mut pass, piece))?;
            }
            Ok(pass)
        })
        .await
    }
}
