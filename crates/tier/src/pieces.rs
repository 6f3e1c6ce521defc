//! Finding batches and records within a piece, whose block has been checked.

use bytes::Bytes;
use minikafka_record::batch::{self, Header};
use minikafka_record::records;
use minikafka_types::api::FoundOffset;
use minikafka_types::internal::Piece;
use minikafka_types::{Offset, Result};
use std::ops::Range;

/// Each batch that ends after `offset`, with its place.
fn batches_from(batches: &[u8], offset: Offset) -> impl Iterator<Item = (Header, Range<usize>)> {
    let placed = batch::headers(batches).scan(0, |position, header| {
        *position += header.bytes;
        Some((header, *position - header.bytes..*position))
    });
    placed.skip_while(move |(header, _)| header.end_offset() <= offset)
}

/// Absent if there is no batch.
pub fn offsets_of(batches: &[u8]) -> Option<Range<Offset>> {
    Some(batch::headers(batches).next()?.base_offset..batch::headers(batches).last()?.end_offset())
}

/// Those that follow `offset`. Compaction may have merged the batches around it into one empty one, which is cut.
pub fn following(batches: &Bytes, offset: Offset) -> Bytes {
    let Some((first, place)) = batches_from(batches, offset).next() else { return Bytes::new() };
    if first.base_offset < offset && first.count == 0 {
        return [&batch::filler(offset..first.end_offset(), first.leader_epoch), &batches[place.end..]].concat().into();
    }
    batches.slice(place.start..)
}

/// Whole batches from the one that holds the first offset: at least one, however large.
pub fn excerpt(piece: &Piece, offsets: Range<Offset>, max_bytes: usize) -> Piece {
    let mut wanted = batches_from(&piece.batches, offsets.start);
    let Some((first, mut place)) = wanted.next() else { return Piece::default() };
    let mut end = first.end_offset();
    let limit = place.start.saturating_add(max_bytes);
    for (header, next) in wanted.take_while(|(header, next)| header.base_offset < offsets.end && next.end <= limit) {
        place.end = next.end;
        end = header.end_offset();
    }
    // A client that was told of a range whose marker it never sees would drop the producer's later records too.
    let aborted =
        piece.aborted.iter().filter(|range| range.first_offset < end && range.marker_offset >= first.base_offset);
    Piece { key: piece.key, batches: piece.batches.slice(place), aborted: aborted.copied().collect() }
}

/// The first record from `start` on whose timestamp is `wanted` or later.
pub fn first_at(piece: &Piece, start: Offset, wanted: i64) -> Result<Option<FoundOffset>> {
    for (header, place) in batches_from(&piece.batches, start).filter(|(header, _)| header.max_timestamp >= wanted) {
        let mut found = None;
        records::each(&header, &piece.batches[place], |record| {
            if found.is_none() && record.offset >= start && record.timestamp >= wanted {
                let (offset, timestamp) = (record.offset.0, record.timestamp);
                found = Some(FoundOffset { error: None, offset, timestamp, leader_epoch: header.leader_epoch.0 });
            }
        })?;
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// -1 if no batch from `start` on has one.
pub fn highest_timestamp(batches: &[u8], start: Offset) -> i64 {
    batches_from(batches, start).map(|(header, _)| header.max_timestamp).fold(-1, i64::max)
}
