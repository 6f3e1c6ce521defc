//! Large buffers, kept for reuse while records flow.
//!
//! The allocator gives such memory back to the kernel, which must then fault in and zero every page of the next one.

use bytes::Bytes;
use parking_lot::Mutex;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The allocator reuses anything smaller well enough.
const SMALLEST: usize = 32 << 10;
const SIZES: usize = 10;
pub const LARGEST: usize = SMALLEST << (SIZES - 1);
const MAX_SPARE_BYTES: usize = 64 << 20;

static POOL: Pool = Pool::new();

struct Pool {
    /// Each holds buffers twice as large as the one before.
    shelves: [Mutex<Shelf>; SIZES],
    spare_bytes: AtomicUsize,
}

struct Shelf {
    /// The last is the likeliest to be in the CPU's cache.
    spares: Vec<Vec<u8>>,
    /// This many have lain here since the last trim.
    unused: usize,
}

impl Pool {
    const fn new() -> Self {
        let shelves = [const { Mutex::new(Shelf { spares: Vec::new(), unused: 0 }) }; SIZES];
        Self { shelves, spare_bytes: AtomicUsize::new(0) }
    }

    fn shelf_for(&self, size: usize) -> Option<&Mutex<Shelf>> {
        let is_stocked = size.is_power_of_two() && (SMALLEST..=LARGEST).contains(&size);
        is_stocked.then(|| &self.shelves[(size / SMALLEST).ilog2() as usize])
    }

    fn take(&self, length: usize) -> Vec<u8> {
        let size = length.next_power_of_two();
        let Some(shelf) = self.shelf_for(size) else { return vec![0; length] };
        let spare = {
            let mut shelf = shelf.lock();
            let spare = shelf.spares.pop();
            shelf.unused = shelf.unused.min(shelf.spares.len());
            spare
        };
        let Some(spare) = spare else { return vec![0; size] };
        self.spare_bytes.fetch_sub(size, Relaxed);
        spare
    }

    fn put_back(&self, memory: Vec<u8>) {
        let Some(shelf) = self.shelf_for(memory.len()) else { return };
        let with_it = |spare: usize| Some(spare + memory.len()).filter(|total| *total <= MAX_SPARE_BYTES);
        if self.spare_bytes.fetch_update(Relaxed, Relaxed, with_it).is_ok() {
            shelf.lock().spares.push(memory);
        }
    }

    fn trim(&self) {
        for shelf in &self.shelves {
            let freed: Vec<_> = {
                let Shelf { spares, unused } = &mut *shelf.lock();
                let freed = spares.drain(..*unused).collect();
                *unused = spares.len();
                freed
            };
            self.spare_bytes.fetch_sub(freed.iter().map(Vec::len).sum(), Relaxed);
        }
    }
}

/// Frees the spare buffers that nobody has needed since the last call.
pub fn trim() {
    POOL.trim();
}

/// Bytes whose memory goes back to the pool, also by way of [`Bytes`].
#[derive(Default)]
pub struct Buffer {
    memory: Vec<u8>,
    length: usize,
}

impl Buffer {
    /// It may hold other people's records. Overwrite all of it, or truncate it to what was written.
    pub fn to_overwrite(length: usize) -> Self {
        Self { memory: POOL.take(length), length }
    }

    pub fn joining(parts: &[impl AsRef<[u8]>]) -> Self {
        let length = parts.iter().map(|part| part.as_ref().len()).sum();
        let mut joined = Self::to_overwrite(length);
        let mut filled = 0;
        for part in parts.iter().map(AsRef::as_ref) {
            joined[filled..filled + part.len()].copy_from_slice(part);
            filled += part.len();
        }
        joined
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    pub fn into_vec(mut self) -> Vec<u8> {
        self.memory.truncate(self.length);
        std::mem::take(&mut self.memory)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        POOL.put_back(std::mem::take(&mut self.memory));
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.length]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(memory: Vec<u8>) -> Self {
        Self { length: memory.len(), memory }
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        if buffer.memory.len() < SMALLEST { buffer.into_vec().into() } else { Self::from_owner(buffer) }
    }
}

#[test]
fn spares_are_reused_bounded_and_freed_when_idle() {
    let pool = Pool::new();
    let spare_bytes = || pool.spare_bytes.load(Relaxed);
    pool.put_back(vec![7; 1 << 20]);
    assert_eq!(pool.take(600_000)[0], 7);
    assert_eq!(pool.take(600_000)[0], 0);

    for _ in 0..10 {
        pool.put_back(vec![0; LARGEST]);
    }
    assert_eq!(spare_bytes(), MAX_SPARE_BYTES);
    pool.trim();
    pool.put_back(pool.take(LARGEST));
    pool.trim();
    assert_eq!(spare_bytes(), LARGEST, "the one in use stays");
    pool.trim();
    assert_eq!(spare_bytes(), 0);
}

#[test]
fn a_reused_buffer_shows_only_what_was_put_into_it() {
    drop(Buffer::joining(&[vec![7; 60_000]]));
    let parts = [vec![1; 20_000], vec![2; 20_000]];
    assert!(Bytes::from(Buffer::joining(&parts)) == parts.concat());
}
