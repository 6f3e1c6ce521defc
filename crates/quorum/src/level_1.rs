//! Taking over from release 0.1.0, which kept the metadata log in sled alone.

use crate::journal::Contents;
use crate::keys::{ENTRY_PREFIX, PURGED_KEY, VERSION_KEY, VOTE_KEY};
use minikafka_types::internal::{RaftEntry, RaftLogId, RaftVote};
use prost::Message;
use std::io;
use std::path::Path;

/// Among the files that sled keeps in a directory.
pub const SLED_FILE: &str = "db";

fn decoded<M: Message + Default>(value: Option<&Vec<u8>>) -> M {
    value.and_then(|value| M::decode(&value[..]).ok()).unwrap_or_default()
}

/// How far a voter has come. In this order, none of them goes back in a way that anyone relies on.
#[derive(PartialEq, PartialOrd)]
struct VoterPosition {
    term: u64,
    last_entry_term: u64,
    last_entry_index: u64,
    knows_leader: bool,
}

impl VoterPosition {
    fn of(contents: &Contents) -> Self {
        let vote: RaftVote = decoded(contents.get(VOTE_KEY));
        let entry = contents.iter().rfind(|(key, _)| key.starts_with(ENTRY_PREFIX)).map(|(_, value)| value);
        let last = decoded::<RaftEntry>(entry).id.unwrap_or_else(|| decoded::<RaftLogId>(contents.get(PURGED_KEY)));
        Self { term: vote.term, last_entry_term: last.term, last_entry_index: last.index, knows_leader: vote.committed }
    }
}

fn open_sled(dir: &Path) -> io::Result<sled::Db> {
    Ok(sled::Config::new().path(dir).cache_capacity(1 << 20).flush_every_ms(None).open()?)
}

fn read_sled(dir: &Path) -> io::Result<Contents> {
    let db = open_sled(dir)?;
    db.iter().map(|pair| Ok(pair.map(|(key, value)| (key.to_vec(), value.to_vec()))?)).collect()
}

/// What that release has left in sled, if it is ahead of the journal.
pub fn left_in_sled(dir: &Path, journalled: Option<&Contents>) -> io::Result<Option<Contents>> {
    let Some(journalled) = journalled else { return read_sled(dir).map(|left| (!left.is_empty()).then_some(left)) };
    if decoded::<u64>(journalled.get(VERSION_KEY)) > 1 {
        return Ok(None);
    }
    // Releases with a journal wrote it first, so only a return to 0.1.0 can have put sled ahead of it.
    Ok(read_sled(dir).ok().filter(|left| VoterPosition::of(left) > VoterPosition::of(journalled)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{Storage, put};
    use minikafka_log::{Disk, OsDisk};
    use minikafka_types::internal::JournalRecord;
    use std::sync::Arc;

    fn vote(term: u64) -> RaftVote {
        RaftVote { term, ..Default::default() }
    }

    fn open(dir: &Path) -> Storage {
        Storage::open(Arc::new(OsDisk), dir.into()).unwrap()
    }

    fn with_vote_in_term_5() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        open(dir.path()).write(&JournalRecord { writes: vec![put(VOTE_KEY, &vote(5))] }).unwrap();
        dir
    }

    #[test]
    fn what_the_first_release_added_to_sled_counts_and_what_sled_lost_does_not() {
        for (in_sled, expected) in [(7, 7), (3, 5)] {
            let dir = with_vote_in_term_5();
            let db = open_sled(dir.path()).unwrap();
            db.insert(VOTE_KEY, vote(in_sled).encode_to_vec()).unwrap();
            db.flush().unwrap();
            drop(db);
            // sled's own threads let go of its lock some time after it is dropped.
            std::fs::File::open(dir.path().join(SLED_FILE)).unwrap().lock().unwrap();
            assert_eq!(open(dir.path()).read().unwrap().get(VOTE_KEY).unwrap(), Some(vote(expected)));
            assert_eq!(OsDisk.list(dir.path()).unwrap(), [crate::journal::FILE]);
        }
    }

    #[test]
    fn d5_ruined_sled_files_cost_nothing() {
        let dir = with_vote_in_term_5();
        std::fs::write(dir.path().join(SLED_FILE), [0xff; 5000]).unwrap();
        assert_eq!(open(dir.path()).read().unwrap().get(VOTE_KEY).unwrap(), Some(vote(5)));
    }
}
