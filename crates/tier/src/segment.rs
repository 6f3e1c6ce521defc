//! Making the object that holds some consecutive blocks of one partition.

use crate::{pieces, sealed::seal};
use bytes::Bytes;
use minikafka_types::Offset;
use minikafka_types::internal::{Block, BlockInfo, Piece, RemoteExtent, Span};

#[derive(Default)]
pub struct SegmentBuilder {
    parts: Vec<Bytes>,
    blocks: Vec<BlockInfo>,
    batch_bytes: u64,
}

pub struct Segment {
    pub parts: Vec<Bytes>,
    /// Without its object's name.
    pub span: Span,
}

impl SegmentBuilder {
    /// It becomes one block.
    pub fn push(&mut self, piece: Piece) {
        let Some(offsets) = pieces::offsets_of(&piece.batches) else { return };
        let max_timestamp = pieces::highest_timestamp(&piece.batches, Offset::ZERO);
        self.batch_bytes += piece.batches.len() as u64;
        let sealed = seal(Block { pieces: vec![piece] });
        self.blocks.push(BlockInfo { end_offset: offsets.end, bytes: sealed.len() as u64, max_timestamp });
        self.parts.push(sealed);
    }

    pub fn bytes(&self) -> u64 {
        self.batch_bytes
    }

    /// Absent without a block.
    pub fn finish(self, uploaded_at: i64) -> Option<Segment> {
        let extent = RemoteExtent {
            end_offset: self.blocks.last()?.end_offset,
            bytes: self.batch_bytes,
            max_timestamp: self.blocks.iter().map(|block| block.max_timestamp).max()?,
            uploaded_at,
            tombstones_since: 0,
        };
        Some(Segment { parts: self.parts, span: Span { object: String::new(), extent, blocks: self.blocks } })
    }
}
