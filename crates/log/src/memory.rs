//! A disk in memory that loses, tears and refuses writes on demand.

use crate::{Disk, File, Space};
use minikafka_record::buffers::Buffer;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::{path::Path, sync::Arc};

#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

/// What a disk can be made to fail at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failing {
    Reads,
    Writes,
    Creations,
    Syncs,
}

#[derive(Default)]
struct State {
    /// The root is number 0. Each is as it reads now, and as it was last synced.
    inodes: BTreeMap<usize, (Content, Content)>,
    boots: u64,
    syncs: u64,
    /// How many bytes its files can hold, if that is limited.
    capacity: Option<usize>,
    failing: BTreeSet<Failing>,
    out_of_files: bool,
    changes_left: Option<usize>,
}

#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    children: BTreeMap<String, usize>,
}

struct MemoryFile(MemoryDisk, usize);

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl State {
    fn live(&mut self, inode: usize) -> &mut Content {
        &mut self.inodes.entry(inode).or_default().0
    }

    fn find(&mut self, path: &Path) -> io::Result<usize> {
        let Some(parent) = path.parent() else { return Ok(0) };
        let parent = self.find(parent)?;
        self.live(parent).children.get(&name(path)).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn siblings(&mut self, path: &Path) -> io::Result<&mut BTreeMap<String, usize>> {
        let parent = self.find(path.parent().unwrap_or(path))?;
        Ok(&mut self.live(parent).children)
    }

    fn used(&self, inode: usize) -> usize {
        let Some((live, _)) = self.inodes.get(&inode) else { return 0 };
        live.bytes.len() + live.children.values().map(|child| self.used(*child)).sum::<usize>()
    }

    fn free(&self) -> usize {
        self.capacity.map_or(1 << 40, |capacity| capacity.saturating_sub(self.used(0)))
    }

    fn change(&mut self, more_bytes: usize) -> io::Result<()> {
        if let Some(left) = &mut self.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the machine has stopped"))?;
        }
        if more_bytes > self.free() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn check(&self, kind: Failing) -> io::Result<()> {
        if self.failing.contains(&kind) { Err(io::Error::other(format!("the disk fails at {kind:?}"))) } else { Ok(()) }
    }

    fn create(&mut self, path: &Path) -> io::Result<usize> {
        self.find(path).or_else(|_| {
            self.check(Failing::Creations)?;
            self.change(1)?;
            let inode = self.inodes.last_key_value().map_or(1, |(last, _)| last + 1);
            self.siblings(path)?.insert(name(path), inode);
            self.live(inode);
            Ok(inode)
        })
    }

    fn sync(&mut self, inode: usize) -> io::Result<()> {
        self.change(0)?;
        self.check(Failing::Syncs)?;
        self.syncs += 1;
        let (live, synced) = self.inodes.entry(inode).or_default();
        synced.clone_from(live);
        Ok(())
    }
}

impl MemoryDisk {
    /// Each file and directory keeps none, all or a mangled part of what was not synced.
    pub fn power_cut(&self, random: &mut fastrand::Rng) {
        let mut state = self.0.lock();
        state.boots += 1;
        state.changes_left = None;
        for (live, synced) in state.inodes.values_mut() {
            let common = live.bytes.iter().zip(&synced.bytes).take_while(|(new, old)| new == old).count();
            let tear = random.usize(common..=live.bytes.len());
            // Where a file was written over, either part may keep its old bytes.
            let overlap = tear.min(synced.bytes.len());
            let old_end = live.bytes.len().min(synced.bytes.len());
            match random.u8(..8) {
                0 | 1 => live.clone_from(synced),
                2 => live.bytes.truncate(tear),
                3 => live.bytes[tear..].fill(0),
                4 => live.bytes[common..tear].fill(0),
                5 => live.bytes[..overlap].copy_from_slice(&synced.bytes[..overlap]),
                6 => live.bytes[overlap..old_end].copy_from_slice(&synced.bytes[overlap..old_end]),
                _ => {}
            }
            synced.clone_from(live);
        }
    }

    /// A full disk has room only for as much as is removed from it.
    pub fn set_full(&self, full: bool) {
        let mut state = self.0.lock();
        state.capacity = full.then(|| state.used(0));
    }

    pub fn sync_count(&self) -> u64 {
        self.0.lock().syncs
    }

    pub fn set_out_of_files(&self, out: bool) {
        self.0.lock().out_of_files = out;
    }

    pub fn set_failing(&self, kinds: &[Failing]) {
        self.0.lock().failing = kinds.iter().copied().collect();
    }

    /// Lets this many changes through and fails the rest, as a crash at that point would.
    pub fn stop_after(&self, changes: Option<usize>) {
        self.0.lock().changes_left = changes;
    }

    /// Changes a file behind its owner's back.
    pub fn tamper(&self, path: &Path, edit: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut state = self.0.lock();
        let inode = state.find(path)?;
        let (live, synced) = state.inodes.entry(inode).or_default();
        edit(&mut live.bytes);
        synced.clone_from(live);
        Ok(())
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Arc<dyn File>> {
        let mut state = self.0.lock();
        if state.out_of_files {
            return Err(crate::disk::NO_FILES.into());
        }
        let inode = if create { state.create(path) } else { state.find(path) }?;
        Ok(Arc::new(MemoryFile(self.clone(), inode)))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.lock().create(path).map(drop)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut state = self.0.lock();
        let inode = state.find(dir)?;
        Ok(state.live(inode).children.keys().cloned().collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.change(0)?;
        let inode = state.siblings(from)?.remove(&name(from)).ok_or(ErrorKind::NotFound)?;
        state.siblings(to)?.insert(name(to), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.change(0)?;
        let _ = state.siblings(path).map(|siblings| siblings.remove(&name(path)));
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        let inode = state.find(dir)?;
        state.sync(inode)
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { total_bytes: 1 << 40, free_bytes: self.0.lock().free() as u64 })
    }

    fn boot_id(&self, _: &Path) -> Option<String> {
        Some(self.0.lock().boots.to_string())
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().live(self.1).bytes.len() as u64)
    }

    fn read_at(&self, position: u64, length: usize, wait: bool) -> io::Result<Buffer> {
        // Some reads are cold, so that both ways of reading get their turn.
        if !wait && position % 4 == 1 {
            return Err(ErrorKind::WouldBlock.into());
        }
        let mut state = self.0.0.lock();
        state.check(Failing::Reads)?;
        let rest = state.live(self.1).bytes.get(position as usize..).unwrap_or_default();
        Ok(Buffer::joining(&[&rest[..length.min(rest.len())]]))
    }

    fn write_at(&self, position: u64, data: &[u8]) -> io::Result<()> {
        let mut state = self.0.0.lock();
        let more_bytes = (position as usize + data.len()).saturating_sub(state.live(self.1).bytes.len());
        let outcome = state.check(Failing::Writes).and_then(|()| state.change(more_bytes));
        let written = &data[..if outcome.is_ok() { data.len() } else { data.len() / 2 }];
        let bytes = &mut state.live(self.1).bytes;
        let end = position as usize + written.len();
        bytes.resize(bytes.len().max(end), 0);
        bytes[position as usize..end].copy_from_slice(written);
        outcome
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let mut state = self.0.0.lock();
        state.change(0)?;
        state.live(self.1).bytes.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.0.0.lock().sync(self.1)
    }
}
