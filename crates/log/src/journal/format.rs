//! The files of the shared journal.
//!
//! A file holds one *pass*: a sealed header, then records. Each record is a length, a CRC-32C, a kind, a log's name
//! and a payload. The CRC is mixed with the pass's random salt, so what an earlier pass left never passes for a record.

use crate::checkpoint::{seal, unseal};
use crate::{Disk, Fault, Result};
use bytes::{Buf, BufMut, Bytes};
use minikafka_record::batch::{self, crc32c};
use minikafka_types::{Offset, when_broken};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const PREFIX: &str = "shared-journal.";
const VERSION: u8 = 1;
pub const HEADER_BYTES: u64 = 17;
const APPEND: u8 = 1;
const VOID: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
pub struct Pass {
    /// The number in its file's name.
    pub slot: u32,
    /// Later passes have higher ones.
    pub sequence: u64,
    pub salt: u32,
}

pub enum Record<'a> {
    Append(&'a [Bytes]),
    /// Earlier records no longer count for this offset or any later one.
    Void(Offset),
}

pub fn path(root: &Path, slot: u32) -> PathBuf {
    root.join(format!("{PREFIX}{slot}"))
}

impl Pass {
    pub fn header(&self) -> Vec<u8> {
        seal(VERSION, &[&self.sequence.to_be_bytes()[..], &self.salt.to_be_bytes()].concat())
    }

    pub fn encode(&self, log: &str, record: Record, out: &mut Vec<u8>) {
        let front = out.len();
        out.put_u64(0);
        out.put_u8(if matches!(record, Record::Append(_)) { APPEND } else { VOID });
        out.put_u16(log.len() as u16);
        out.put_slice(log.as_bytes());
        match record {
            Record::Append(runs) => runs.iter().for_each(|run| out.put_slice(run)),
            Record::Void(offset) => out.put_i64(offset.0),
        }
        let (mut frame, body) = out[front..].split_at_mut(8);
        frame.put_u32(body.len() as u32);
        frame.put_u32(self.checksum(body));
    }

    fn checksum(&self, body: &[u8]) -> u32 {
        when_broken!(SaltJournal => return crc32c(body));
        crc32c(body) ^ self.salt
    }

    /// Takes a whole record off the front of `data` into `logs`, if one is there.
    fn replay_one(&self, data: &mut Bytes, logs: &mut BTreeMap<String, Vec<Bytes>>) -> Option<()> {
        let length = data.try_get_u32().ok()? as usize;
        let checksum = data.try_get_u32().ok()?;
        (self.checksum(data.get(..length)?) == checksum).then_some(())?;
        let mut body = data.split_to(length);
        let kind = body.try_get_u8().ok()?;
        let name_length = body.try_get_u16().ok()?.into();
        let batches = logs.entry(String::from_utf8(body.get(..name_length)?.to_vec()).ok()?).or_default();
        body.advance(name_length);
        if kind == VOID {
            let offset = Offset(body.try_get_i64().ok()?);
            let is_void = |batch: &mut Bytes| batch::headers(batch).all(|header| header.end_offset() > offset);
            while batches.pop_if(is_void).is_some() {}
        } else {
            batches.extend(batch::split(body).map_while(|batch| Some(batch.ok()?.1)));
        }
        Some(())
    }
}

/// What the journal of one directory holds.
#[derive(Default)]
pub struct Contents {
    /// Oldest first.
    pub passes: Vec<Pass>,
    /// The files whose header was never written whole.
    pub unused_slots: Vec<u32>,
    /// For every log that it names, the batches that still count, in order.
    pub logs: BTreeMap<String, Vec<Bytes>>,
}

/// It changes nothing, so it works on a backup too.
pub fn read(disk: &dyn Disk, root: &Path) -> Result<Contents> {
    let mut contents = Contents::default();
    let mut found = Vec::new();
    for slot in disk.list(root)?.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok()) {
        let path = path(root, slot);
        let mut header = Bytes::from(disk.read(&path)?.unwrap_or_default());
        let records = header.split_off(header.len().min(HEADER_BYTES as usize));
        match unseal(&header).and_then(<[u8]>::split_first) {
            Some((&VERSION, mut fields)) if header.len() == HEADER_BYTES as usize => {
                found.push((Pass { slot, sequence: fields.get_u64(), salt: fields.get_u32() }, records));
            }
            Some((version, _)) if *version > VERSION => {
                return Err(Fault::NewerFormat(format!(
                    "{} has version {version}, from a newer release",
                    path.display()
                )));
            }
            _ => contents.unused_slots.push(slot),
        }
    }
    found.sort_by_key(|(pass, _)| pass.sequence);
    for (pass, mut records) in found {
        while pass.replay_one(&mut records, &mut contents.logs).is_some() {}
        contents.passes.push(pass);
    }
    Ok(contents)
}
