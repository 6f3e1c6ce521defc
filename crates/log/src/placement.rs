//! Which of several directories of one partition, on the disks of one broker, is the replica.

use crate::checkpoint::{seal, unseal};
use crate::{Disk, Fault, Result, Store};
use bytes::Buf;
use std::path::Path;

const FILE: &str = "placement";
const VERSION: u8 = 1;

/// The greatest wins. A directory that says nothing has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placement {
    /// Rises whenever the replica moves, or is made again because its disk is gone.
    pub generation: u64,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The complete copy that a move has made, while the original may still take writes.
    Arriving,
    #[default]
    Settled,
}

impl Placement {
    pub fn load(disk: &dyn Disk, dir: &Path) -> Result<Self> {
        let Some(data) = disk.read(&dir.join(FILE))? else { return Ok(Self::default()) };
        match unseal(&data) {
            Some([VERSION, standing, generation @ ..]) if generation.len() == 8 => Ok(Self {
                generation: (&generation[..]).get_u64(),
                standing: if *standing == Standing::Arriving as u8 { Standing::Arriving } else { Standing::Settled },
            }),
            Some([version, ..]) if *version > VERSION => {
                Err(Fault::NewerFormat(format!("{}/{FILE} has version {version}, from a newer release", dir.display())))
            }
            _ => Err(Fault::Damaged(format!("{}/{FILE} is damaged", dir.display()))),
        }
    }

    pub fn store(self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        let message = [&[self.standing as u8][..], &self.generation.to_be_bytes()].concat();
        Ok(disk.replace(dir, FILE, &seal(VERSION, &message))?)
    }

    /// Makes the arrival in the directory `name` outrank its original.
    pub fn settle(self, store: &Store, name: &str) -> Result<()> {
        let settled = Self { generation: self.generation.saturating_add(1), standing: Standing::Settled };
        settled.store(&*store.disk, &store.root.join(name))
    }
}
