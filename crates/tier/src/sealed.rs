//! Every message in the bucket is a CRC-32C of the rest, a version byte and the message.

use bytes::Bytes;
use minikafka_record::batch::crc32c;
use minikafka_types::internal::{Block, Manifest, Page, RestorePoint, TailIndex};
use minikafka_types::{Result, Typed, ensure, error, when_broken};
use prost::Message;

const VERSION: u8 = 1;
const CRC_BYTES: usize = 4;

pub trait Stored: Typed<Wire: Message + Default> + Send + Sync + 'static {
    /// At most about how many bytes of memory it takes for each that is stored.
    const SWELLING: usize = 4;
}

impl Stored for Block {
    const SWELLING: usize = 1;
}

impl Stored for Manifest {}
impl Stored for Page {}
impl Stored for RestorePoint {}
impl Stored for TailIndex {}

pub fn seal(message: impl Stored) -> Bytes {
    let message = message.into_wire();
    let mut sealed = Vec::with_capacity(CRC_BYTES + 1 + message.encoded_len());
    sealed.extend([0, 0, 0, 0, VERSION]);
    message.encode(&mut sealed).expect("a vector has room");
    let crc = crc32c(&sealed[CRC_BYTES..]);
    sealed[..CRC_BYTES].copy_from_slice(&crc.to_be_bytes());
    sealed.into()
}

/// Batches in the message share the memory of `sealed`.
pub fn unseal<T: Stored>(object: &str, sealed: Bytes) -> Result<T> {
    let damaged = || error!(Storage, "the bucket has given {object} damaged or cut short");
    let (crc, body) = sealed.split_first_chunk().ok_or_else(damaged)?;
    let mut is_sound = u32::from_be_bytes(*crc) == crc32c(body);
    when_broken!(VerifyBlocks => is_sound = true);
    let version = *body.first().filter(|_| is_sound).ok_or_else(damaged)?;
    ensure!(version == VERSION, Storage, "{object} in the bucket has version {version}, from a newer release");
    T::decode(sealed.slice(CRC_BYTES + 1..)).map_err(|_| damaged())
}
