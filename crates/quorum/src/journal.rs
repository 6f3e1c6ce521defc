//! The file that makes a voter's writes durable. It is only appended to, until it is replaced by a shorter one.
//!
//! After [`HEADER`] come records: [`RECORD_MARK`], a length, a CRC-32C and a `JournalRecord`. The first record holds all
//! that the file began with, and each later one holds one write.

use minikafka_log::{Disk, File};
use minikafka_record::batch::crc32c;
use minikafka_types::internal::{JournalRecord, JournalWrite};
use prost::Message;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const FILE: &str = "journal";
const DRAFT: &str = "journal.tmp";
/// Its last byte is the version.
const HEADER: &[u8; 8] = b"mkraft\0\x01";
pub const RECORD_MARK: &[u8; 4] = b"\xe5rec";
/// The file is replaced once it has doubled and grown by this much more.
const SLACK_BYTES: u64 = 128 << 10;

/// Every key with its value.
pub type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct Journal {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    file: Arc<dyn File>,
    length: u64,
    shorten_at: u64,
    /// Until its name is synced, a power cut could bring an earlier file back.
    name_is_synced: bool,
}

struct Replayed {
    contents: Contents,
    /// Where the last whole record ends.
    length: u64,
}

/// A journal with all that it held when it was opened.
pub struct Opened {
    pub journal: Journal,
    pub contents: Contents,
}

fn encode(record: &JournalRecord) -> Vec<u8> {
    let body = record.encode_to_vec();
    [&RECORD_MARK[..], &(body.len() as u32).to_be_bytes(), &crc32c(&body).to_be_bytes(), &body].concat()
}

/// Takes a whole record off the front of `data`, if one is there.
fn take_record(data: &mut &[u8]) -> Option<JournalRecord> {
    let (length, rest) = data.strip_prefix(RECORD_MARK)?.split_first_chunk()?;
    let (crc, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    if body.is_empty() || crc32c(body) != u32::from_be_bytes(*crc) {
        return None;
    }
    let record = JournalRecord::decode(body).ok()?;
    *data = rest;
    Some(record)
}

fn replay(file: &dyn File, dir: &Path) -> io::Result<Replayed> {
    let data = file.read_at(0, file.size()? as usize, true)?;
    let damaged = |position: usize| {
        io::Error::other(format!(
            "{} is damaged at byte {position}; if other voters are running, remove {} and it is copied from them",
            dir.join(FILE).display(),
            dir.display()
        ))
    };
    let mut rest = match data.strip_prefix(&HEADER[..7]) {
        Some([version, rest @ ..]) if *version == HEADER[7] => rest,
        Some([version, ..]) if *version > HEADER[7] => {
            return Err(io::Error::other(format!("its {FILE} has version {version}, from a newer release")));
        }
        _ => return Err(damaged(0)),
    };
    let mut contents = Contents::new();
    while let Some(record) = take_record(&mut rest) {
        for JournalWrite { key, value } in record.writes {
            match value {
                Some(value) => contents.insert(key.into(), value.into()),
                None => contents.remove(&key[..]),
            };
        }
    }
    // Each record is synced before the next is written, and the first before the file gets its name.
    let length = data.len() - rest.len();
    let followed_by_whole = (1..rest.len()).any(|skipped| take_record(&mut &rest[skipped..]).is_some());
    if length == HEADER.len() || followed_by_whole {
        return Err(damaged(length));
    }
    Ok(Replayed { contents, length: length as u64 })
}

fn open_if_there(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Arc<dyn File>>> {
    match disk.open(&dir.join(FILE), false) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        file => file.map(Some),
    }
}

/// Reads the journal in `dir`, if there is one, and leaves it as it is.
pub fn peek(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Contents>> {
    open_if_there(disk, dir)?.map(|file| Ok(replay(&*file, dir)?.contents)).transpose()
}

impl Journal {
    /// Cuts off a write that a crash tore. Returns nothing if `dir` has no journal.
    pub fn open(disk: Arc<dyn Disk>, dir: &Path) -> io::Result<Option<Opened>> {
        let Some(file) = open_if_there(&*disk, dir)? else { return Ok(None) };
        let Replayed { contents, length } = replay(&*file, dir)?;
        file.resize(length)?;
        // The last run may have died before its sync, and what it wrote counts from now on.
        file.sync()?;
        let shorten_at = SLACK_BYTES;
        let mut journal = Self { disk, dir: dir.into(), file, length, shorten_at, name_is_synced: false };
        journal.sync_name()?;
        Ok(Some(Opened { journal, contents }))
    }

    /// Puts a journal of `contents`, which must not be empty, in the place of any other. An error leaves that in place.
    pub fn create(disk: Arc<dyn Disk>, dir: &Path, contents: &Contents) -> io::Result<Self> {
        let writes = contents
            .iter()
            .map(|(key, value)| JournalWrite { key: key.clone().into(), value: Some(value.clone().into()) });
        let data = [&HEADER[..], &encode(&JournalRecord { writes: writes.collect() })].concat();
        let draft = dir.join(DRAFT);
        let write = || {
            let file = disk.open(&draft, true)?;
            file.resize(0)?;
            file.write_at(0, &data)?;
            file.sync()?;
            disk.rename(&draft, &dir.join(FILE)).map(|()| file)
        };
        let file = write().inspect_err(|_| drop(disk.remove(&draft)))?;
        let length = data.len() as u64;
        Ok(Self { disk, dir: dir.into(), file, length, shorten_at: 2 * length + SLACK_BYTES, name_is_synced: false })
    }

    pub fn sync_name(&mut self) -> io::Result<()> {
        if !self.name_is_synced {
            self.disk.sync_dir(&self.dir)?;
            self.disk.sync_dir(self.dir.parent().unwrap_or(&self.dir))?;
            self.name_is_synced = true;
        }
        Ok(())
    }

    pub fn contents(&self) -> io::Result<Contents> {
        let replayed = replay(&*self.file, &self.dir)?;
        if replayed.length < self.length {
            return Err(io::Error::other(format!("{} has lost its end", self.dir.join(FILE).display())));
        }
        Ok(replayed.contents)
    }

    /// All or nothing, and synced before it returns.
    pub fn append(&mut self, record: &JournalRecord) -> io::Result<()> {
        if self.length >= self.shorten_at {
            self.shorten()?;
        }
        self.sync_name()?;
        let record = encode(record);
        if let Err(cause) = self.file.write_at(self.length, &record) {
            self.file.resize(self.length).map_err(io::Error::other)?;
            return Err(cause);
        }
        if minikafka_types::guards::holds(minikafka_types::guards::Guard::SyncMetadata) {
            self.file.sync()?;
        }
        self.length += record.len() as u64;
        Ok(())
    }

    fn shorten(&mut self) -> io::Result<()> {
        match Self::create(self.disk.clone(), &self.dir, &self.contents()?) {
            Ok(shorter) => *self = shorter,
            // There may still be room for the write itself.
            Err(cause) if minikafka_log::is_shortage(&cause) => self.shorten_at = self.length + SLACK_BYTES,
            Err(cause) => return Err(cause),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use minikafka_log::MemoryDisk;

    const DIR: &str = "/raft";

    fn numbered(number: u8) -> JournalRecord {
        JournalRecord { writes: vec![JournalWrite { key: vec![1].into(), value: Some(vec![number; 30_000].into()) }] }
    }

    fn begun(disk: &MemoryDisk) -> Journal {
        disk.create_dir(DIR.as_ref()).unwrap();
        let mut journal = Journal::create(Arc::new(disk.clone()), DIR.as_ref(), &[(vec![1], vec![0])].into()).unwrap();
        journal.sync_name().unwrap();
        journal
    }

    fn latest(disk: &MemoryDisk) -> io::Result<u8> {
        Ok(Journal::open(Arc::new(disk.clone()), DIR.as_ref())?.unwrap().contents[&vec![1]][0])
    }

    #[test]
    fn d5_a_power_cut_at_any_point_keeps_every_write_that_returned() {
        minikafka_types::guards::proven_by(minikafka_types::guards::Guard::SyncMetadata, "a write is lost", || {
            for (changes, seed) in (0..50).flat_map(|changes| (0..6).map(move |seed| (changes, seed))) {
                let disk = MemoryDisk::default();
                let mut journal = begun(&disk);
                disk.stop_after(Some(changes));
                let returned = (1..=30).take_while(|number| journal.append(&numbered(*number)).is_ok()).count() as u8;
                disk.power_cut(&mut fastrand::Rng::with_seed(seed));
                assert!(
                    (returned..=returned + 1).contains(&latest(&disk).unwrap()),
                    "a write is lost after {changes} changes"
                );
            }
        });
    }

    #[test]
    fn it_stays_short() {
        let mut journal = begun(&MemoryDisk::default());
        for number in 0..100 {
            journal.append(&numbered(number)).unwrap();
        }
        assert!(journal.file.size().unwrap() < 2 * SLACK_BYTES);
    }

    #[test]
    fn damage_before_the_last_write_and_a_newer_version_are_refused_by_name() {
        for (position, cause) in [(22, "damaged at byte 8"), (500, "damaged at byte 28"), (7, "version 3")] {
            let disk = MemoryDisk::default();
            let mut journal = begun(&disk);
            journal.append(&numbered(1)).and_then(|()| journal.append(&numbered(2))).unwrap();
            disk.tamper(&Path::new(DIR).join(FILE), |bytes| bytes[position] ^= 2).unwrap();
            let refusal = latest(&disk).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
