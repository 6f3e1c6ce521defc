//! Sorting more entries into bins than fit in memory.
//!
//! The file has no name, so it goes with its handle. A bin is a chain of chunks in it, each of which points at the one
//! before, so memory does not grow with the file.

use crate::{Disk, File};
use minikafka_record::batch::crc32c;
use std::path::Path;
use std::{io, sync::Arc};

/// For the chunks that all bins are filling.
const BUFFER_BYTES: usize = if cfg!(test) { 200 } else { 4 << 20 };
const MIN_CHUNK_BYTES: usize = if cfg!(test) { 20 } else { 2 << 10 };
const MAX_CHUNK_BYTES: usize = 256 << 10;
/// After a chunk's entries: where the chunk before lies, and a CRC-32C of all that.
const TRAILER_BYTES: usize = 16;

#[derive(Debug)]
pub enum SpillFault {
    /// It would pass its limit, or the disk is full.
    NoRoom,
    /// A chunk did not come back as it was written.
    Damaged,
    Io(io::Error),
}

impl From<io::Error> for SpillFault {
    fn from(cause: io::Error) -> Self {
        if crate::is_shortage(&cause) { Self::NoRoom } else { Self::Io(cause) }
    }
}

/// A length of 0 ends a chain.
#[derive(Clone, Copy, Default)]
struct Chunk {
    position: u64,
    length: u32,
}

#[derive(Clone, Default)]
struct Bin {
    filling: Vec<u8>,
    last: Chunk,
}

/// Of entries of `N` bytes.
pub struct Spill<const N: usize> {
    file: Arc<dyn File>,
    length: u64,
    max_length: u64,
    chunk_bytes: usize,
    bins: Vec<Bin>,
}

impl<const N: usize> Spill<N> {
    /// The file is at `path` only for a moment.
    pub fn create(disk: &dyn Disk, path: &Path, bins: usize, max_length: u64) -> Result<Self, SpillFault> {
        let file = disk.open(path, true)?;
        disk.remove(path)?;
        let chunk_bytes = (BUFFER_BYTES / bins.max(1)).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        Ok(Self { file, length: 0, max_length, chunk_bytes, bins: vec![Bin::default(); bins] })
    }

    pub fn push(&mut self, bin: usize, entry: [u8; N]) -> Result<(), SpillFault> {
        let Bin { filling, last } = &mut self.bins[bin];
        if filling.is_empty() {
            filling.reserve_exact(self.chunk_bytes + N + TRAILER_BYTES);
        }
        filling.extend_from_slice(&entry);
        if filling.len() < self.chunk_bytes {
            return Ok(());
        }
        filling.extend_from_slice(&last.position.to_le_bytes());
        filling.extend_from_slice(&last.length.to_le_bytes());
        filling.extend_from_slice(&crc32c(filling).to_le_bytes());
        if self.length + filling.len() as u64 > self.max_length {
            return Err(SpillFault::NoRoom);
        }
        self.file.write_at(self.length, filling)?;
        *last = Chunk { position: self.length, length: filling.len() as u32 };
        self.length += filling.len() as u64;
        filling.clear();
        Ok(())
    }

    /// In no particular order.
    pub fn each_in(
        &self,
        bin: usize,
        mut each: impl FnMut(&[u8; N]) -> Result<(), SpillFault>,
    ) -> Result<(), SpillFault> {
        let Bin { filling, last } = &self.bins[bin];
        filling.as_chunks().0.iter().try_for_each(&mut each)?;
        let mut chunk = *last;
        while chunk.length > 0 {
            let bytes = self.file.read_at(chunk.position, chunk.length as usize, true)?;
            let (entries, before) = open_chunk(&bytes).ok_or(SpillFault::Damaged)?;
            entries.as_chunks().0.iter().try_for_each(&mut each)?;
            chunk = before;
        }
        Ok(())
    }
}

fn open_chunk(bytes: &[u8]) -> Option<(&[u8], Chunk)> {
    let (covered, crc) = bytes.split_last_chunk()?;
    let (rest, length) = covered.split_last_chunk()?;
    let (entries, position) = rest.split_last_chunk()?;
    let before = Chunk { position: u64::from_le_bytes(*position), length: u32::from_le_bytes(*length) };
    (crc32c(covered) == u32::from_le_bytes(*crc)).then_some((entries, before))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryDisk;

    fn filled(max_length: u64) -> Result<Spill<1>, SpillFault> {
        let mut spill = Spill::create(&MemoryDisk::default(), "/spill".as_ref(), 3, max_length)?;
        (0..=255).try_for_each(|number| spill.push(usize::from(number % 3), [number])).map(|()| spill)
    }

    fn numbers_in(spill: &Spill<1>, bin: usize) -> Result<Vec<u8>, SpillFault> {
        let mut numbers = Vec::new();
        spill.each_in(bin, |entry| {
            numbers.push(entry[0]);
            Ok(())
        })?;
        numbers.sort_unstable();
        Ok(numbers)
    }

    #[test]
    fn a_bin_gives_back_what_it_was_given_or_says_that_it_cannot() {
        let spill = filled(1000).unwrap();
        assert_eq!(numbers_in(&spill, 0).unwrap(), Vec::from_iter((0..=255).step_by(3)));
        spill.file.write_at(5, &[1]).unwrap();
        assert!(matches!(numbers_in(&spill, 0), Err(SpillFault::Damaged)));
        assert!(matches!(filled(100), Err(SpillFault::NoRoom)));
    }
}
