//! Partition logs: segment files of Kafka v2 batches, with no gaps in their offsets.
//!
//! A [`Log`] changes under its owner's lock and touches only the page cache. Whatever can wait for the disk is handed
//! out as a job ([`Read`], [`Flush`], [`Compaction`]) to run without that lock.

mod checkpoint;
mod compaction;
mod cut;
mod disk;
mod index;
mod log;
#[cfg(any(test, feature = "memory-disk"))]
mod memory;
mod read;
mod recovery;
mod segment;
mod store;
#[cfg(test)]
mod tests;
mod witness;

pub use checkpoint::Flush;
pub use compaction::{Compaction, Rewritten};
pub use disk::{Disk, File, OsDisk, is_shortage};
pub use log::{Limits, Log};
#[cfg(any(test, feature = "memory-disk"))]
pub use memory::MemoryDisk;
pub use read::{Read, Search};
pub use store::{Budgets, STRAY_NOTE, Store};

use std::io::{self, ErrorKind};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// Nothing was changed; it can be tried again once there is room.
    #[error("the disk is full")]
    Full,
    /// Likewise, once some are closed.
    #[error("there are too many open files")]
    NoFiles,
    /// The data is not in memory, and the caller did not want to wait.
    #[error("the read would wait for the disk")]
    Cold,
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    NewerFormat(String),
    /// The state of the files is no longer known.
    #[error("{0}")]
    Io(io::Error),
}

impl Fault {
    /// Whether nothing was changed, and the same may work later.
    pub fn is_shortage(&self) -> bool {
        matches!(self, Self::Full | Self::NoFiles)
    }

    /// For a change that stopped halfway: only a reopening can sort that out.
    pub fn into_fatal(self) -> Self {
        Self::Io(io::Error::other(self.to_string()))
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::Full,
            disk::NO_FILES => Self::NoFiles,
            ErrorKind::WouldBlock => Self::Cold,
            ErrorKind::UnexpectedEof | ErrorKind::NotFound => {
                Self::Damaged(format!("a file is missing or too short: {cause}"))
            }
            _ => Self::Io(cause),
        }
    }
}
