//! One pass of compaction over segments in the bucket: first the new ones are read for their keys, then all are sifted.
//!
//! It begins at the partition's start, and one manifest takes all that it makes. So a tombstone never goes while the
//! value that it deleted stays. Every transaction here is decided, so aborted records and all markers go too.

use crate::Sizes;
use crate::segment::{Segment, SegmentBuilder};
use bytes::Bytes;
use minikafka_record::batch::{self, Header};
use minikafka_record::control::Aborted;
use minikafka_record::records;
use minikafka_record::thinning::{Fingerprint, Gap, Survivors, fingerprint, is_tombstone};
use minikafka_types::internal::{PartitionKey, Piece, RemoteExtent};
use minikafka_types::{Offset, Result};
use std::collections::HashMap;
use std::hash::RandomState;

pub struct Pass {
    key: PartitionKey,
    sizes: Sizes,
    hasher: RandomState,
    latest: HashMap<Fingerprint, Offset>,
    /// Of the segment that is being sifted. Absent if its tombstones go.
    tombstones_since: Option<i64>,
    output: Output,
}

#[derive(Default)]
struct Output {
    segment: SegmentBuilder,
    block: Vec<u8>,
    gap: Gap,
    uploaded_at: i64,
    tombstones_since: i64,
}

impl Pass {
    pub fn new(key: PartitionKey, sizes: Sizes) -> Self {
        let (hasher, latest) = Default::default();
        Self { key, sizes, hasher, latest, tombstones_since: None, output: Output::default() }
    }

    pub fn is_full(&self) -> bool {
        self.latest.len() >= self.sizes.pass_keys
    }

    pub fn learn_keys(&mut self, piece: &Piece) -> Result<()> {
        let aborted = Aborted::new(&piece.aborted);
        for batch in batch::split(piece.batches.clone()) {
            let (header, batch) = batch?;
            if !header.is_control() && !aborted.covers(&header) {
                records::each(&header, &batch, |record| {
                    self.latest.extend(record.key.map(|key| (fingerprint(&self.hasher, key), record.offset)))
                })?;
            }
        }
        Ok(())
    }

    /// Must come before the pieces of each segment. Returns a segment of output that has to end here.
    ///
    /// `tombstones_since` is when a pass first saw that segment's tombstones, or absent if their time is up.
    pub fn turn_to(&mut self, input: &RemoteExtent, tombstones_since: Option<i64>) -> Option<Segment> {
        // Merging waiting tombstones with newer ones would put their end off for ever.
        let waiting = self.output.tombstones_since;
        let would_mix = waiting > 0 && tombstones_since.is_some_and(|since| since > 0 && since != waiting);
        let is_full = self.output.segment.bytes() + self.output.block.len() as u64 >= self.sizes.segment_bytes;
        let finished = if would_mix || is_full { self.finish() } else { None };
        self.tombstones_since = tombstones_since;
        self.output.uploaded_at = self.output.uploaded_at.max(input.uploaded_at);
        finished
    }

    pub fn sift(&mut self, piece: &Piece) -> Result<()> {
        let aborted = Aborted::new(&piece.aborted);
        for batch in batch::split(piece.batches.clone()) {
            let (header, batch) = batch?;
            let is_hidden = header.is_control() || aborted.covers(&header);
            let kept = if is_hidden { Survivors::default() } else { self.survivors(&header, &batch)? };
            if kept.count == 0 {
                self.output.block.extend(self.output.gap.widen(&header).unwrap_or_default());
                continue;
            }
            if kept.has_tombstone {
                self.output.tombstones_since = self.tombstones_since.unwrap_or(0);
            }
            let batch = kept.into_batch(header, batch)?;
            self.output.block.extend(self.output.gap.close().unwrap_or_default());
            if self.output.block.len() + batch.len() > self.sizes.block_bytes {
                self.close_block();
            }
            self.output.block.extend_from_slice(&batch);
        }
        Ok(())
    }

    fn survivors(&self, header: &Header, batch: &Bytes) -> Result<Survivors> {
        let mut kept = Survivors::default();
        records::each(header, batch, |record| {
            let latest = record.key.and_then(|key| self.latest.get(&fingerprint(&self.hasher, key)));
            let has_expired = is_tombstone(&record) && self.tombstones_since.is_none();
            if latest.is_none_or(|latest| *latest <= record.offset) && !has_expired {
                kept.keep(&record);
            }
        })?;
        Ok(kept)
    }

    fn close_block(&mut self) {
        let batches = std::mem::take(&mut self.output.block).into();
        self.output.segment.push(Piece { key: self.key, batches, aborted: Vec::new() });
    }

    /// The output so far, if there is any.
    pub fn finish(&mut self) -> Option<Segment> {
        self.output.block.extend(self.output.gap.close().unwrap_or_default());
        self.close_block();
        let Output { segment, uploaded_at, tombstones_since, .. } = std::mem::take(&mut self.output);
        let mut segment = segment.finish(uploaded_at)?;
        segment.span.extent.tombstones_since = tombstones_since;
        Some(segment)
    }
}
