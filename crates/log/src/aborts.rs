//! The index of a log's aborted transactions. The latest are in memory and in the checkpoint, and the rest in files.

use crate::{Disk, Fault, Result, Store, checkpoint};
use minikafka_types::internal::{AbortFile, AbortedRange, AbortedRanges};
use minikafka_types::{Offset, Typed};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SUFFIX: &str = ".aborted";
const VERSION: u8 = 1;
/// Always the same number, so that two flushes which overlap write the same files.
const RANGES_PER_FILE: usize = if cfg!(test) { 3 } else { 1024 };

#[derive(Default)]
pub struct AbortIndex {
    /// These, and then `recent`, are in the order of their markers.
    pub files: Vec<AbortFile>,
    pub recent: VecDeque<AbortedRange>,
    /// Deleted once a checkpoint is without them.
    pub expired: Vec<AbortFile>,
}

fn name_of(file: &AbortFile) -> String {
    format!("{:020}{SUFFIX}", file.first_marker)
}

fn describe(ranges: &[AbortedRange]) -> AbortFile {
    AbortFile {
        first_marker: ranges[0].marker_offset,
        first_offset: ranges.iter().map(|range| range.first_offset).fold(Offset::MAX, Offset::min),
        end_offset: ranges[ranges.len() - 1].marker_offset + 1,
    }
}

fn overlaps(range: &AbortedRange, offsets: &Range<Offset>) -> bool {
    range.first_offset < offsets.end && range.marker_offset >= offsets.start
}

fn may_overlap(file: &AbortFile, offsets: &Range<Offset>) -> bool {
    file.first_offset < offsets.end && file.end_offset > offsets.start
}

impl AbortIndex {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.recent.is_empty()
    }

    /// Whether `name` is a file of this kind that a crash or a truncation has left over.
    pub fn is_leftover(&self, name: &str) -> bool {
        name.contains(SUFFIX) && self.files.binary_search_by(|file| name_of(file).as_str().cmp(name)).is_err()
    }

    /// Forgets those whose markers lie before `offset`, since the log has none of their records any more.
    pub fn forget_before(&mut self, offset: Offset) {
        let count = self.files.partition_point(|file| file.end_offset <= offset);
        self.expired.extend(self.files.drain(..count));
        self.recent.drain(..self.recent.partition_point(|range| range.marker_offset < offset));
    }

    /// Forgets the markers from `offset` on. Their files stay until they are written over or the log is opened.
    pub fn truncate(&mut self, offset: Offset) {
        self.recent.retain(|range| range.marker_offset < offset);
        self.expired.retain(|file| file.first_marker < offset);
        self.files.retain(|file| file.first_marker < offset);
        if let Some(last) = self.files.last_mut() {
            last.end_offset = last.end_offset.min(offset);
        }
    }

    pub fn plan_upkeep(&self) -> AbortUpkeep {
        let to_write = self.recent.iter().take(self.recent.len() / RANGES_PER_FILE * RANGES_PER_FILE);
        AbortUpkeep { to_write: to_write.copied().collect(), to_delete: self.expired.clone() }
    }

    /// Takes note of an upkeep that has run. Another may have got there first.
    pub fn finish_upkeep(&mut self, upkeep: &AbortUpkeep) {
        self.expired.retain(|file| !upkeep.to_delete.contains(file));
        for ranges in upkeep.to_write.chunks(RANGES_PER_FILE) {
            if self.recent.front() == ranges.first() {
                self.recent.drain(..ranges.len());
                self.files.push(describe(ranges));
            }
        }
    }

    pub fn lookup(&self, store: &Arc<Store>, dir: &Path, offsets: Range<Offset>) -> AbortLookup {
        let files = self.files.iter().filter(|file| may_overlap(file, &offsets));
        let later = self.recent.range(self.recent.partition_point(|range| range.marker_offset < offsets.start)..);
        AbortLookup {
            store: store.clone(),
            dir: dir.into(),
            files: files.copied().collect(),
            recent: later.filter(|range| overlaps(range, &offsets)).copied().collect(),
            start: offsets.start,
        }
    }
}

/// What a flush does for the index, once its checkpoint is down.
#[derive(Default)]
pub struct AbortUpkeep {
    to_write: Vec<AbortedRange>,
    to_delete: Vec<AbortFile>,
}

impl AbortUpkeep {
    pub fn run(&mut self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        for file in &self.to_delete {
            disk.remove(&dir.join(name_of(file)))?;
        }
        let written = self.to_write.chunks(RANGES_PER_FILE).try_for_each(|ranges| {
            let content = checkpoint::seal(VERSION, &AbortedRanges { ranges: ranges.into() }.encode());
            disk.replace(dir, &name_of(&describe(ranges)), &content).map_err(Fault::from)
        });
        // The checkpoint has them too, so they can wait for room.
        if written.as_ref().is_err_and(Fault::is_shortage) {
            self.to_write.clear();
            return Ok(());
        }
        written
    }
}

/// The job that finds the aborted transactions among some offsets.
pub struct AbortLookup {
    store: Arc<Store>,
    dir: PathBuf,
    files: Vec<AbortFile>,
    recent: Vec<AbortedRange>,
    start: Offset,
}

impl AbortLookup {
    pub fn needs_disk(&self) -> bool {
        !self.files.is_empty()
    }

    /// Among `offsets`, as far as it was planned for them.
    pub fn run(&self, offsets: Range<Offset>) -> Result<Vec<AbortedRange>> {
        let offsets = offsets.start.max(self.start)..offsets.end;
        let mut found = Vec::new();
        for file in self.files.iter().filter(|file| may_overlap(file, &offsets)) {
            let current = self.load(file)?.into_iter().filter(|range| range.marker_offset < file.end_offset);
            found.extend(current.filter(|range| overlaps(range, &offsets)));
        }
        found.extend(self.recent.iter().filter(|range| overlaps(range, &offsets)));
        Ok(found)
    }

    fn load(&self, file: &AbortFile) -> Result<Vec<AbortedRange>> {
        let path = self.dir.join(name_of(file));
        let damaged = || Fault::Damaged(format!("{} is missing or damaged", path.display()));
        match checkpoint::unseal(&self.store.disk.read(&path)?.unwrap_or_default()) {
            Some([VERSION, message @ ..]) => Ok(AbortedRanges::decode(message).map_err(|_| damaged())?.ranges),
            Some([version, ..]) => {
                Err(Fault::NewerFormat(format!("{} has version {version}, from a newer release", path.display())))
            }
            _ => Err(damaged()),
        }
    }
}
