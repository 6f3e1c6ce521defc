//! A partition's list of segments. Most of a long one is in pages, so that an upload rewrites little.

use minikafka_types::internal::{Manifest, ObjectPart, Page, RemoteExtent, RemoteLog, Span};
use minikafka_types::{LeaderEpoch, Offset};

pub fn is_page(span: &Span) -> bool {
    span.blocks.is_empty()
}

pub fn whole_object(object: &str) -> ObjectPart {
    ObjectPart { object: object.into(), position: 0, bytes: 0 }
}

/// From the one that holds `offset` on.
pub fn spans_from(spans: &[Span], offset: Offset) -> &[Span] {
    &spans[spans.partition_point(|span| span.extent.end_offset <= offset)..]
}

/// A block, and where it lies.
pub struct Located {
    pub part: ObjectPart,
    pub end_offset: Offset,
    pub max_timestamp: i64,
}

/// The blocks of a segment, from the one that holds `offset` on.
pub fn blocks_from(segment: &Span, offset: Offset) -> impl Iterator<Item = Located> {
    let positions = segment.blocks.iter().scan(0u64, |end, block| {
        let position = std::mem::replace(end, end.saturating_add(block.bytes));
        Some((position, block))
    });
    positions.filter(move |(_, block)| block.end_offset > offset).map(|(position, block)| Located {
        part: ObjectPart { object: segment.object.clone(), position, bytes: block.bytes },
        end_offset: block.end_offset,
        max_timestamp: block.max_timestamp,
    })
}

pub fn extent_of(spans: &[Span]) -> RemoteExtent {
    let extents = || spans.iter().map(|span| span.extent);
    RemoteExtent {
        end_offset: spans.last().map_or(Offset::ZERO, |last| last.extent.end_offset),
        bytes: extents().map(|extent| extent.bytes).fold(0, u64::saturating_add),
        max_timestamp: extents().map(|extent| extent.max_timestamp).fold(-1, i64::max),
        uploaded_at: extents().map(|extent| extent.uploaded_at).fold(0, i64::max),
        tombstones_since: extents().map(|extent| extent.tombstones_since).filter(|since| *since > 0).min().unwrap_or(0),
    }
}

/// Takes the last segments out once they fill a page. The first ones stay, since retention works on those.
pub fn take_page(manifest: &mut Manifest, page_spans: usize) -> Option<Page> {
    let first = manifest.spans.len().checked_sub(page_spans).filter(|first| *first >= page_spans)?;
    let are_segments = !manifest.spans[first..].iter().any(is_page);
    are_segments.then(|| Page { spans: manifest.spans.split_off(first) })
}

/// The pointer that follows `old`, once `manifest` is stored as `object`.
pub fn pointer(old: &RemoteLog, manifest: &Manifest, object: String) -> RemoteLog {
    let dirty = spans_from(&manifest.spans, manifest.compacted_to);
    let last_epoch = manifest.summary.as_ref().and_then(|summary| summary.epochs.last());
    RemoteLog {
        manifest: object,
        revision: old.revision + 1,
        whole: RemoteExtent { end_offset: manifest.end_offset, ..extent_of(&manifest.spans) },
        last_epoch: last_epoch.map_or(LeaderEpoch::NONE, |start| start.epoch),
        oldest: manifest.spans.first().map(|span| span.extent),
        compacted_to: manifest.compacted_to,
        dirty_bytes: extent_of(dirty).bytes,
        first_dirty: dirty.first().map(|span| span.extent),
        ..old.clone()
    }
}
