//! What a voter's journal holds.

pub const VERSION_KEY: &[u8] = b"version";
pub const IDENTITY_KEY: &[u8] = b"identity";
pub const VOTE_KEY: &[u8] = b"vote";
pub const PURGED_KEY: &[u8] = b"purged";
pub const SNAPSHOT_KEY: &[u8] = b"snapshot";
pub const ENTRY_PREFIX: &[u8] = b"entry/";

pub fn entry_key(index: u64) -> Vec<u8> {
    [ENTRY_PREFIX, &index.to_be_bytes()].concat()
}
