//! The last metadata that a node has seen, on its disks. Only a recovery reads it.
//!
//! After [`MAGIC`] come a version byte, a CRC-32C and a snapshot.

use super::LogDirs;
use minikafka_log::{Disk, Fault};
use minikafka_metadata::{Batch, Image};
use minikafka_record::batch::crc32c;
use minikafka_runtime::{DiskAccess, compute};
use minikafka_types::format::FormatLevel;
use std::io;
use std::path::Path;
use std::sync::Arc;

const FILE: &str = "metadata.image";
const MAGIC: &[u8] = b"mkimage";
const VERSION: u8 = 1;

fn encode(image: &Image) -> Vec<u8> {
    let snapshot = image.snapshot().encode();
    [MAGIC, &[VERSION], &crc32c(&snapshot).to_be_bytes(), &snapshot].concat()
}

fn decode(data: &[u8]) -> Result<Image, String> {
    let (version, rest) = data.strip_prefix(MAGIC).and_then(<[u8]>::split_first).ok_or("is damaged")?;
    if *version > VERSION {
        return Err(format!("has version {version}, from a newer release"));
    }
    let is_whole = |(crc, snapshot): &(&[u8; 4], &[u8])| u32::from_be_bytes(**crc) == crc32c(snapshot);
    let (_, snapshot) = rest.split_first_chunk().filter(is_whole).ok_or("is damaged")?;
    Ok(Image::from_snapshot(&Batch::decode(snapshot).map_err(|cause| format!("cannot be read: {cause}"))?))
}

/// Absent if `dir` has none.
pub fn read_kept_image(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Image>> {
    let path = dir.join(FILE);
    let file = match disk.open(&path, false) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let data = file.read_at(0, file.size()? as usize, true)?;
    decode(&data).map(Some).map_err(|cause| io::Error::other(format!("{} {cause}", path.display())))
}

impl LogDirs {
    /// One disk is enough. Below the level that seals them, an image would spread the logins of mirrors.
    pub async fn keep(&self, image: Arc<Image>) -> Result<(), Fault> {
        let _turn = self.keeping.lock().await;
        if image.version <= self.kept().version || image.format_level < FormatLevel::RECOVERY {
            return Ok(());
        }
        let data = Arc::new(compute(image.is_large(), || encode(&image)));
        let mut outcome = Err(io::Error::other("no disk has room").into());
        for dir in self.working().into_iter().filter(|dir| dir.is_in_service() && dir.takes_records()) {
            let (own, data) = (dir.clone(), data.clone());
            let written = dir.run(DiskAccess::Sync, move || Ok(own.disk.replace(&own.path, FILE, &data)?)).await;
            outcome = outcome.or(written);
        }
        outcome.map(|()| *self.kept.lock() = image)
    }

    /// The last that this run has stored.
    pub fn kept(&self) -> Arc<Image> {
        self.kept.lock().clone()
    }

    /// The newest on any disk, whichever run has stored it.
    pub async fn load_kept(&self) -> Option<Image> {
        let mut found = Vec::new();
        for dir in self.working() {
            let own = dir.clone();
            match dir.run(DiskAccess::Read, move || Ok(read_kept_image(&*own.disk, &own.path)?)).await {
                Ok(image) => found.extend(image),
                Err(fault) => tracing::warn!("cannot read the metadata that this node has kept: {fault}"),
            }
        }
        found.into_iter().max_by_key(Image::rank)
    }
}

#[test]
fn damage_and_a_newer_version_are_refused_by_name() {
    let mut image = Image::default();
    image.version = 7;
    assert_eq!(decode(&encode(&image)).unwrap(), image);
    for (position, cause) in [(0, "damaged"), (7, "version 3"), (13, "damaged")] {
        let mut data = encode(&image);
        data[position] ^= 2;
        assert!(decode(&data).unwrap_err().contains(cause));
    }
}
