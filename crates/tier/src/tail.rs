//! Tails: objects with the newest batches of all the partitions that a broker leads. Only a restore reads them.

use crate::{Sizes, pieces, sealed::seal};
use bytes::Bytes;
use minikafka_types::internal::*;
use minikafka_types::{LeaderEpoch, Offset};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct TailBuilder {
    parts: Vec<Bytes>,
    index: TailIndex,
    stored_bytes: u64,
    block: Block,
    block_pieces: Vec<TailPiece>,
    block_bytes: usize,
}

pub struct Tail {
    pub parts: Vec<Bytes>,
    /// Where its index lies.
    pub index: ObjectPart,
    pieces: Vec<TailPiece>,
}

impl TailBuilder {
    pub fn push(&mut self, key: PartitionKey, leader_epoch: LeaderEpoch, batches: Bytes, sizes: &Sizes) {
        let Some(offsets) = pieces::offsets_of(&batches) else { return };
        self.block_bytes += batches.len();
        self.block.pieces.push(Piece { key, batches, aborted: Vec::new() });
        self.block_pieces.push(TailPiece { key, leader_epoch, end_offset: offsets.end });
        if self.block_bytes >= sizes.block_bytes {
            self.close_block();
        }
    }

    pub fn is_full(&self, sizes: &Sizes) -> bool {
        self.stored_bytes >= sizes.segment_bytes
    }

    fn close_block(&mut self) {
        if std::mem::take(&mut self.block_bytes) == 0 {
            return;
        }
        let sealed = seal(std::mem::take(&mut self.block));
        let bytes = sealed.len() as u64;
        let pieces = std::mem::take(&mut self.block_pieces);
        self.index.blocks.push(TailBlock { position: self.stored_bytes, bytes, pieces });
        self.stored_bytes += bytes;
        self.parts.push(sealed);
    }

    /// Absent without a piece.
    pub fn finish(mut self, object: String) -> Option<Tail> {
        self.close_block();
        let pieces = Vec::from_iter(self.index.blocks.iter().flat_map(|block| &block.pieces).copied());
        let sealed = seal(self.index);
        let index = ObjectPart { object, position: self.stored_bytes, bytes: sealed.len() as u64 };
        self.parts.push(sealed);
        (!pieces.is_empty()).then_some(Tail { parts: self.parts, index, pieces })
    }
}

/// What one broker has put into tails. It is lost with the process, whose successor uploads those records again.
#[derive(Default)]
pub struct TailLedger {
    chains: BTreeMap<PartitionKey, Chain>,
    tails: Vec<(ObjectPart, Vec<TailPiece>)>,
}

/// The offsets of one partition that are in tails and in no segment.
struct Chain {
    leader_epoch: LeaderEpoch,
    offsets: Range<Offset>,
}

impl TailLedger {
    /// Begins a cut, and forgets for good the tails that it does not need.
    pub fn begin<'a>(&mut self, logs: impl Iterator<Item = &'a RemoteLog>) {
        let mut earlier = std::mem::take(&mut self.chains);
        for log in logs {
            let Some(Restoring { leader_epoch, has_tail: true, .. }) = log.restoring else { continue };
            let start = log.covered_end();
            let goes_on = |chain: &Chain| chain.leader_epoch == leader_epoch && chain.offsets.start <= start;
            let end = earlier.remove(&log.key).filter(goes_on).map_or(start, |chain| chain.offsets.end.max(start));
            self.chains.insert(log.key, Chain { leader_epoch, offsets: start..end });
        }
        let is_needed = |piece: &TailPiece| {
            self.chains.get(&piece.key).is_some_and(|chain| {
                chain.leader_epoch == piece.leader_epoch && chain.offsets.contains(&(piece.end_offset - 1))
            })
        };
        self.tails.retain(|(_, pieces)| pieces.iter().any(is_needed));
    }

    /// What is still to be uploaded of a partition of this cut.
    pub fn lacking(&self, log: &RemoteLog) -> Range<Offset> {
        let end = log.needed_end();
        self.chains.get(&log.key).map_or(end, |chain| chain.offsets.end)..end
    }

    pub fn on_stored(&mut self, tail: Tail) {
        for piece in &tail.pieces {
            if let Some(chain) = self.chains.get_mut(&piece.key) {
                chain.offsets.end = piece.end_offset;
            }
        }
        self.tails.push((tail.index, tail.pieces));
    }

    pub fn needed(&self) -> Vec<ObjectPart> {
        self.tails.iter().map(|(index, _)| index.clone()).collect()
    }
}
