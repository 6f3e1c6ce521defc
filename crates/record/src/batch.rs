//! The Kafka v2 record batch, as it travels and as it is stored.

use crate::compression::Compression;
use bytes::{Buf, BufMut, Bytes};
use minikafka_types::internal::ProducerIdAndEpoch;
use minikafka_types::{LeaderEpoch, Offset, Result, ensure, error};

pub const HEADER_BYTES: usize = 61;

/// The length field counts what follows it.
const LENGTH_END: usize = 12;
/// The checksum covers everything from the attributes on.
const CRC_END: usize = 21;
const CODEC_BITS: u16 = 0x07;
const APPEND_TIME_BIT: u16 = 0x08;
const TRANSACTIONAL_BIT: u16 = 0x10;
const CONTROL_BIT: u16 = 0x20;

/// The fixed part at the front of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    /// The size of the whole batch.
    pub bytes: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: u16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    /// Negative unless the producer is idempotent.
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: i32,
}

impl Default for Header {
    fn default() -> Self {
        Self {
            base_offset: Offset::ZERO,
            bytes: HEADER_BYTES,
            leader_epoch: LeaderEpoch::NONE,
            crc: 0,
            attributes: 0,
            last_offset_delta: 0,
            base_timestamp: -1,
            max_timestamp: -1,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: 0,
        }
    }
}

impl Header {
    /// Reads the header at the front of `data`. The records need not follow.
    pub fn parse(mut data: &[u8]) -> Result<Self> {
        let magic = data.get(16).copied().unwrap_or(2);
        ensure!(magic == 2, InvalidRecord, "record format {magic} is not supported, only format 2");
        ensure!(data.len() >= HEADER_BYTES, CorruptMessage, "the batch ends inside its header");
        let base_offset = Offset(data.get_i64());
        let length = data.get_u32();
        let leader_epoch = LeaderEpoch(data.get_i32());
        let _magic = data.get_u8();
        let header = Self {
            base_offset,
            bytes: length as usize + LENGTH_END,
            leader_epoch,
            crc: data.get_u32(),
            attributes: data.get_u16(),
            last_offset_delta: data.get_i32(),
            base_timestamp: data.get_i64(),
            max_timestamp: data.get_i64(),
            producer_id: data.get_i64(),
            producer_epoch: data.get_i16(),
            base_sequence: data.get_i32(),
            count: data.get_i32(),
        };
        let plausible = (HEADER_BYTES..=minikafka_types::MAX_MESSAGE_BYTES).contains(&header.bytes)
            && (0..1 << 62).contains(&base_offset.0)
            && header.last_offset_delta >= 0
            && header.count >= 0;
        ensure!(plausible, CorruptMessage, "the batch header has an impossible length, offset or count");
        Ok(header)
    }

    /// Reads the header at the front of `data`, and checks that the whole batch follows with the right CRC.
    pub fn verify(data: &[u8]) -> Result<Self> {
        let header = Self::parse(data)?;
        let claimed = header.bytes;
        let present = data.len();
        ensure!(claimed <= present, CorruptMessage, "the batch claims {claimed} bytes, but has {present}");
        header.check_crc(&data[..claimed]).map(|()| header)
    }

    /// `batch` is the whole of the batch that this header was parsed from.
    pub(crate) fn check_crc(&self, batch: &[u8]) -> Result<()> {
        let stated = self.crc;
        let actual = crc32c(&batch[CRC_END..]);
        ensure!(stated == actual, CorruptMessage, "bad CRC: the batch says {stated:08x}, its bytes give {actual:08x}");
        Ok(())
    }

    pub fn producer(&self) -> ProducerIdAndEpoch {
        ProducerIdAndEpoch { id: self.producer_id, epoch: self.producer_epoch.into() }
    }

    /// The offset after its last record.
    pub fn end_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta) + 1
    }

    pub fn compression(&self) -> Result<Compression> {
        let number = self.attributes & CODEC_BITS;
        Compression::ALL
            .get(usize::from(number))
            .copied()
            .ok_or_else(|| error!(InvalidRecord, "unknown codec {number}"))
    }

    pub fn set_compression(&mut self, compression: Compression) {
        self.attributes = (self.attributes & !CODEC_BITS) | compression as u16;
    }

    /// The broker's timestamp, where it overrides those of the records.
    pub fn append_time(&self) -> Option<i64> {
        (self.attributes & APPEND_TIME_BIT != 0).then_some(self.max_timestamp)
    }

    /// Whether it belongs to a transaction, as records or as a marker.
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL_BIT != 0
    }

    pub fn set_transactional(&mut self) {
        self.attributes |= TRANSACTIONAL_BIT;
    }

    pub fn clear_transactional(&mut self) {
        self.attributes &= !TRANSACTIONAL_BIT;
    }

    /// Whether it is a transaction's marker, and so holds nothing for consumers.
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL_BIT != 0
    }

    pub(crate) fn set_control(&mut self) {
        self.attributes |= CONTROL_BIT | TRANSACTIONAL_BIT;
    }

    pub fn set_append_time(&mut self, now: i64) {
        self.attributes |= APPEND_TIME_BIT;
        self.max_timestamp = now;
    }

    /// Writes the header over the front of `batch`, with the right length and CRC.
    pub fn seal(&self, batch: &mut [u8]) {
        let length = (batch.len() - LENGTH_END) as u32;
        let mut out = &mut batch[..];
        out.put_i64(self.base_offset.0);
        out.put_u32(length);
        out.put_i32(self.leader_epoch.0);
        out.put_u8(2);
        out.put_u32(0);
        out.put_u16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.count);
        let crc = crc32c(&batch[CRC_END..]);
        batch[CRC_END - 4..CRC_END].copy_from_slice(&crc.to_be_bytes());
    }
}

pub fn crc32c(data: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(data)
}

/// Gives a batch its place in a log. These two fields lie outside the CRC.
pub fn place(batch: &mut [u8], base_offset: Offset, leader_epoch: LeaderEpoch) {
    batch[..8].copy_from_slice(&base_offset.0.to_be_bytes());
    batch[LENGTH_END..LENGTH_END + 4].copy_from_slice(&leader_epoch.0.to_be_bytes());
}

/// A batch without records that stands for offsets which compaction emptied, so that logs have no gaps.
pub fn filler(offsets: std::ops::Range<Offset>, leader_epoch: LeaderEpoch) -> Vec<u8> {
    let last_offset_delta = (offsets.end - offsets.start - 1) as i32;
    let mut batch = vec![0; HEADER_BYTES];
    Header { base_offset: offsets.start, last_offset_delta, leader_epoch, ..Header::default() }.seal(&mut batch);
    batch
}

/// Walks the batches in `data`, checking each CRC. It ends after an error.
pub fn split(mut data: Bytes) -> impl Iterator<Item = Result<(Header, Bytes)>> {
    std::iter::from_fn(move || {
        if data.is_empty() {
            return None;
        }
        let header = Header::verify(&data).inspect_err(|_| data.clear());
        Some(header.map(|header| (header, data.split_to(header.bytes))))
    })
}

/// Walks the headers of batches that were checked before.
pub fn headers(mut data: &[u8]) -> impl Iterator<Item = Header> {
    std::iter::from_fn(move || {
        let header = Header::parse(data).ok()?;
        data = data.get(header.bytes..)?;
        Some(header)
    })
}
