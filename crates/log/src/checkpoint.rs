//! The checkpoint file. It describes synced data only, so recovery need not read what it covers.

use crate::{Disk, Fault, Result};
use minikafka_record::batch::crc32c;
use minikafka_types::Offset;
use minikafka_types::Typed;
use minikafka_types::internal::LogCheckpoint;
use std::path::Path;

pub const FILE: &str = "checkpoint";
const VERSION: u8 = 1;
/// Far below where arithmetic on positions could overflow.
const MAX_SEGMENT_SIZE: u64 = 1 << 56;

/// A CRC-32C of the rest, a version byte and the message.
pub fn seal(version: u8, message: &[u8]) -> Vec<u8> {
    let body = [&[version], message].concat();
    [&crc32c(&body).to_be_bytes()[..], &body].concat()
}

/// What follows the CRC, if that is right.
pub fn unseal(data: &[u8]) -> Option<&[u8]> {
    let (crc, body) = data.split_first_chunk()?;
    (u32::from_be_bytes(*crc) == crc32c(body)).then_some(body)
}

pub fn store(disk: &dyn Disk, dir: &Path, checkpoint: &LogCheckpoint) -> Result<()> {
    Ok(disk.replace(dir, FILE, &seal(VERSION, &checkpoint.clone().encode()))?)
}

/// An unreadable one counts as absent.
pub fn load(disk: &dyn Disk, dir: &Path) -> Result<Option<LogCheckpoint>> {
    match unseal(&disk.read(&dir.join(FILE))?.unwrap_or_default()) {
        Some([VERSION, message @ ..]) => Ok(LogCheckpoint::decode(message).ok().filter(is_plausible)),
        Some([version, ..]) => {
            Err(Fault::NewerFormat(format!("{}/{FILE} has version {version}, from a newer release", dir.display())))
        }
        _ => Ok(None),
    }
}

/// Where the log in `dir` starts. Its segments may still hold earlier records, which were trimmed or have expired.
pub fn stored_start(disk: &dyn Disk, dir: &Path) -> Result<Offset> {
    match load(disk, dir)? {
        Some(checkpoint) => Ok(checkpoint.start_offset),
        None if disk.read(&dir.join(FILE))?.is_none() => Ok(Offset::ZERO),
        None => Err(Fault::Damaged(format!(
            "{}/{FILE} is damaged, so it is not known what was trimmed; without that file, all records count",
            dir.display()
        ))),
    }
}

fn is_plausible(checkpoint: &LogCheckpoint) -> bool {
    let segments = &checkpoint.segments;
    let sane = segments.iter().all(|info| {
        let is_ordered = (Offset::ZERO..=info.end_offset).contains(&info.base_offset);
        is_ordered && info.end_offset.is_plausible() && info.bytes.max(info.index_entries) < MAX_SEGMENT_SIZE
    });
    let joined = segments.windows(2).all(|pair| pair[0].end_offset == pair[1].base_offset);
    sane && joined && !segments.is_empty()
}
