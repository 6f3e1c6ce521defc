//! Where a key goes.

/// The partition that Kafka's Java client picks for `key`: its murmur2 hash, made positive.
pub fn partition_for_key(key: &[u8], partitions: usize) -> i32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !rest.is_empty() {
        let tail = rest.iter().rev().fold(0, |tail, &byte| tail << 8 | u32::from(byte));
        hash = (hash ^ tail).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    (((hash ^ hash >> 15) & 0x7fff_ffff) as usize % partitions.max(1)) as i32
}
