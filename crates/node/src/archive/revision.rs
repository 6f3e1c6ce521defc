//! A partition's next manifest, in the making. Nothing of it counts until the controller has moved the pointer.

use super::Archive;
use crate::broker::{Replica, Standing};
use crate::bucket::Loaded;
use minikafka_runtime::{Task, random, spawn, wall_ms};
use minikafka_tier::manifest::{self, is_page, whole_object};
use minikafka_tier::{Segment, SegmentBuilder, due, pieces, seal};
use minikafka_types::internal::{Manifest, RemoteLogChange, Span};
use minikafka_types::{Offset, Result, ensure, error};
use std::collections::VecDeque;
use std::ops::Range;
use tokio::sync::OwnedSemaphorePermit;

/// After so many segments the pointer moves, and they can be evicted.
const MAX_NEW_SEGMENTS: usize = 16;
const PUTS_AT_ONCE: usize = 4;

pub struct Revision<'a> {
    pub archive: &'a Archive,
    pub standing: Standing,
    pub manifest: Manifest,
    pub start: Offset,
    pub is_changed: bool,
}

impl<'a> Revision<'a> {
    pub async fn open(archive: &'a Archive, standing: Standing) -> Result<Self> {
        let remote = &standing.remote;
        let manifest = match remote.has_records() {
            true => Manifest::clone(&*archive.bucket.manifest(remote).await?),
            false => Manifest {
                end_offset: remote.whole.end_offset,
                compacted_to: remote.compacted_to,
                ..Default::default()
            },
        };
        let is_changed = manifest.spans.is_empty() && remote.oldest.is_some();
        Ok(Self { archive, start: remote.start_offset, standing, manifest, is_changed })
    }

    fn fresh_name(&self, kind: &str) -> String {
        self.archive.names().log_object(&self.standing.remote, self.standing.leader_epoch, random(), kind)
    }

    /// `buffer` is given back once the segment has left memory.
    pub fn begin_put(&self, segment: Segment, buffer: Option<OwnedSemaphorePermit>) -> Task<Result<Span>> {
        let span = Span { object: self.fresh_name("segment"), ..segment.span };
        let (requests, parts) = (self.archive.bucket.requests.clone(), segment.parts);
        spawn(async move {
            let _buffer = buffer;
            requests.put(&span.object, parts).await.map(|()| span)
        })
    }

    /// Lists a segment that is stored.
    pub async fn push(&mut self, segment: Span) -> Result<()> {
        self.is_changed = true;
        self.manifest.spans.push(segment);
        if let Some(page) = manifest::take_page(&mut self.manifest, self.archive.sizes().page_spans) {
            let span =
                Span { object: self.fresh_name("page"), extent: manifest::extent_of(&page.spans), blocks: Vec::new() };
            self.archive.bucket.requests.put(&span.object, vec![seal(page)]).await?;
            self.manifest.spans.push(span);
        }
        Ok(())
    }

    async fn read_segment(&self, replica: &Replica, offsets: &mut Range<Offset>) -> Result<Segment> {
        let sizes = self.archive.sizes();
        let nothing = || error!(OffsetNotAvailable, "a partition has changed during its upload");
        let mut builder = SegmentBuilder::default();
        while offsets.start < offsets.end && builder.bytes() < sizes.segment_bytes {
            let piece = replica.read_piece(self.standing.leader_epoch, offsets.clone(), sizes.block_bytes).await?;
            offsets.start = pieces::offsets_of(&piece.batches).ok_or_else(nothing)?.end;
            builder.push(piece);
            tokio::task::yield_now().await;
        }
        builder.finish(wall_ms()).ok_or_else(nothing)
    }

    pub async fn upload(&mut self, replica: &Replica) -> Result<()> {
        let mut offsets = self.standing.backlog.offsets.clone();
        let mut puts = VecDeque::new();
        for _ in 0..MAX_NEW_SEGMENTS {
            if offsets.is_empty() {
                break;
            }
            let buffer = self.archive.segment_buffers.clone().acquire_owned().await.ok();
            let segment = self.read_segment(replica, &mut offsets).await?;
            puts.push_back(self.begin_put(segment, buffer));
            if puts.len() >= PUTS_AT_ONCE
                && let Some(oldest) = puts.pop_front()
            {
                self.push(oldest.await?).await?;
            }
        }
        self.manifest.end_offset = offsets.start;
        self.manifest.summary = Some(replica.summary_before(self.standing.leader_epoch, offsets.start)?);
        for put in puts {
            self.push(put.await?).await?;
        }
        Ok(())
    }

    /// Drops the segments that are trimmed or past retention. The first span that stays is never a page.
    pub async fn expire(&mut self, unlisted_bytes: u64) -> Result<()> {
        let mut total_bytes = manifest::extent_of(&self.manifest.spans).bytes + unlisted_bytes;
        while let Some(oldest) = self.manifest.spans.first() {
            let extent = oldest.extent;
            if is_page(oldest) && extent.end_offset > self.start {
                let page = self.archive.bucket.page(oldest).await?;
                self.manifest.spans.splice(..1, page.spans.iter().cloned());
            } else if due::expiry(&extent, self.start, total_bytes, &self.standing.config, wall_ms()) {
                self.manifest.spans.remove(0);
                self.start = self.start.max(extent.end_offset);
                total_bytes = total_bytes.saturating_sub(extent.bytes);
            } else {
                break;
            }
            self.is_changed = true;
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        if !self.is_changed {
            return Ok(());
        }
        let object = self.fresh_name("manifest");
        let Self { archive, standing, manifest, start, .. } = self;
        let next = manifest::pointer(&standing.remote, &manifest, object.clone());
        let sealed = seal(manifest.clone());
        let bytes = sealed.len();
        archive.bucket.requests.put(&object, vec![sealed]).await?;
        archive.bucket.cache.keep(&whole_object(&object), Loaded { value: manifest, bytes });

        let key = next.key;
        let change =
            RemoteLogChange { key, leader_epoch: standing.leader_epoch, start_offset: start, next: Some(next) };
        archive.commits.propose(&archive.broker, change).await?;
        let is_made = archive.context.image().bucket.logs.get(&key).is_some_and(|log| log.manifest == object);
        ensure!(is_made, NotLeader, "the controller has not taken a partition's new manifest");
        Ok(())
    }
}
