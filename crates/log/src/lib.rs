//! Partition logs: segment files of Kafka v2 batches, with no gaps in their offsets.
//!
//! A [`Log`] changes under its owner's lock, and there touches no file. Whatever can wait for the disk is handed out as
//! a job ([`Write`], [`Flush`], [`Read`], [`Compaction`], [`FileChange`] and others) to run without that lock.

mod aborts;
mod cache;
mod checkpoint;
mod compaction;
mod disk;
mod durability;
mod epoch_hints;
mod file_change;
mod index;
mod journal;
mod log;
#[cfg(any(test, feature = "memory-disk"))]
mod memory;
mod placement;
mod producer_share;
mod read;
mod segment;
mod segments;
mod spill;
mod store;
mod superseded;
#[cfg(test)]
mod tests;
mod write_queue;

pub use aborts::AbortLookup;
pub use checkpoint::stored_start;
pub use compaction::{Compaction, Rewritten};
pub use disk::{Disk, File, OsDisk, Space, is_shortage};
pub use durability::{Closing, Depth, Flush, Write};
pub use file_change::FileChange;
pub use journal::journaled_batches;
pub use log::{Basis, Caching, Cleaning, Limits, Log, Need, TruncationPoint, TruncationSearch};
#[cfg(any(test, feature = "memory-disk"))]
pub use memory::{Failing, MemoryDisk};
pub use placement::{Placement, Standing};
pub use read::{Found, Read, Search};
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
    /// Likewise, in a moment.
    #[error("the log is being truncated or moved")]
    Truncating,
    /// Likewise, once the disk has caught up.
    #[error("too much is waiting to be written to the disk")]
    Backlog,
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
        matches!(self, Self::Full | Self::NoFiles | Self::Truncating | Self::Backlog)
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
