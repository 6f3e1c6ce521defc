//! Making a source's batches fit onto a log here, which has no gaps and has leader epochs and producers of its own.

use crate::OpenTransactions;
use bytes::Bytes;
use minikafka_record::batch::{self, HEADER_BYTES, Header};
use minikafka_record::buffers::Buffer;
use minikafka_types::mirrors::mirrored_producer;
use minikafka_types::when_broken;
use minikafka_types::{LeaderEpoch, Offset, Result, ensure};

/// What a batch's header can span.
const FILLER_OFFSETS: i64 = i32::MAX as i64;
/// A wider gap takes several appends.
const MAX_FILLERS: usize = 4096;

pub(crate) struct Whole<'a> {
    pub header: Header,
    pub data: &'a [u8],
}

/// Checks each batch, and leaves out a last one that is cut short.
pub(crate) fn whole_batches(mut data: &[u8]) -> Result<Vec<Whole<'_>>> {
    let mut batches = Vec::new();
    while let Some(length) = data.get(8..12).and_then(|length| length.try_into().ok()).map(u32::from_be_bytes)
        && data.len() - 12 >= length as usize
    {
        let header = Header::verify(data)?;
        header.compression()?;
        ensure!(header.end_offset().is_plausible(), InvalidRecord, "offset {} is too high", header.base_offset);
        batches.push(Whole { header, data: &data[..header.bytes] });
        data = &data[header.bytes..];
    }
    Ok(batches)
}

enum Piece<'a> {
    Filler(std::ops::Range<Offset>),
    Batch(&'a Whole<'a>),
}

pub(crate) struct Fitting<'a> {
    pub end: Offset,
    pub newest_timestamp: Option<i64>,
    pieces: Vec<Piece<'a>>,
    fillers: usize,
    bytes: usize,
}

impl<'a> Fitting<'a> {
    pub fn onto(end: Offset) -> Self {
        Self { end, newest_timestamp: None, pieces: Vec::new(), fillers: 0, bytes: 0 }
    }

    /// Says whether it got there.
    pub fn fill_to(&mut self, offset: Offset) -> bool {
        while self.end < offset && self.fillers < MAX_FILLERS {
            let next = offset.min(self.end + FILLER_OFFSETS);
            self.pieces.push(Piece::Filler(self.end..next));
            self.end = next;
            self.fillers += 1;
            self.bytes += HEADER_BYTES;
        }
        self.end >= offset
    }

    /// Takes as many as it can. Those before the end are here already.
    pub fn take(&mut self, batches: &'a [Whole<'a>]) -> Result<()> {
        let first = self.end;
        for batch in batches.iter().skip_while(|batch| batch.header.end_offset() <= first) {
            let Header { base_offset, count, max_timestamp, .. } = batch.header;
            // An emptied batch may still claim a transaction, whose marker may be gone.
            if !self.fill_to(if count == 0 { batch.header.end_offset() } else { base_offset }) {
                break;
            }
            if count == 0 {
                continue;
            }
            ensure!(
                base_offset == self.end,
                InvalidRecord,
                "a batch begins at offset {base_offset}, but the copy ends at {}",
                self.end
            );
            self.pieces.push(Piece::Batch(batch));
            self.end = batch.header.end_offset();
            self.bytes += batch.data.len();
            self.newest_timestamp = Some(max_timestamp).filter(|time| *time >= 0).or(self.newest_timestamp);
        }
        Ok(())
    }

    /// Where the source has first left out a record, from `start` on.
    pub fn first_gap(&self, start: Offset) -> Option<Offset> {
        self.pieces.iter().find_map(|piece| match piece {
            Piece::Filler(offsets) => (offsets.end > start).then_some(offsets.start),
            Piece::Batch(Whole { header, .. }) => {
                (header.count <= header.last_offset_delta).then_some(header.base_offset)
            }
        })
    }

    /// Shows `open` what was taken. Returns where a transaction begins whose marker is missing.
    pub fn missed_marker(&self, open: &mut OpenTransactions) -> Option<Offset> {
        self.pieces.iter().find_map(|piece| match piece {
            Piece::Filler(offsets) => {
                open.on_gap(offsets.start);
                None
            }
            Piece::Batch(batch) => open.on_batch(&batch.header, batch.data),
        })
    }

    pub fn finish(self, epoch: LeaderEpoch) -> Bytes {
        let mut fitted = Buffer::to_overwrite(self.bytes);
        let mut position = 0;
        for piece in self.pieces {
            match piece {
                Piece::Filler(offsets) => {
                    fitted[position..][..HEADER_BYTES].copy_from_slice(&batch::filler(offsets, epoch));
                    position += HEADER_BYTES;
                }
                Piece::Batch(batch) => {
                    adopt(batch, epoch, &mut fitted[position..][..batch.data.len()]);
                    position += batch.data.len();
                }
            }
        }
        fitted.into()
    }
}

fn adopt(Whole { header, data }: &Whole, leader_epoch: LeaderEpoch, copy: &mut [u8]) {
    copy.copy_from_slice(data);
    let mut producer_id = mirrored_producer(header.producer_id);
    when_broken!(RenameSourceProducers => producer_id = header.producer_id);
    if producer_id != header.producer_id {
        Header { producer_id, leader_epoch, ..*header }.seal(copy);
    } else {
        batch::place(copy, header.base_offset, leader_epoch);
    }
}
