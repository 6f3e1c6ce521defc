//! Opening a log, whatever state a crash left it in.

use crate::index::{self, Entry};
use crate::segment::{self, Segment, Walk};
use crate::store::{self, IDENTITY};
use crate::{Fault, Limits, Log, Result, Store, checkpoint, compaction::SWAP, log::DAMAGE_NOTE};
use minikafka_types::batch::{HEADER_BYTES, Header};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::{Offset, TopicId, internal::LogCheckpoint};
use std::sync::Arc;

impl Log {
    /// Makes the directory `name` for a new replica. It is synced with the first flush.
    pub fn create(store: &Arc<Store>, name: &str, topic: TopicId, limits: Limits) -> Result<Self> {
        let log = Self::blank(store, name, limits, 0);
        store.disk.create_dir(&log.dir)?;
        store.disk.open(&log.dir.join(IDENTITY), true)?.write_at(0, store::identity(topic).as_bytes())?;
        store.disk.open(&log.active().data.path, true)?;
        Ok(log)
    }

    fn blank(store: &Arc<Store>, name: &str, limits: Limits, base: Offset) -> Self {
        let dir = store.root.join(name);
        store.logs.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Self {
            segments: vec![Segment::new(store, &dir, segment::empty(base, 0), "")],
            store: store.clone(),
            dir,
            limits,
            expired: Vec::new(),
            start: base,
            high_watermark: base,
            compacted_to: 0,
            epochs: Default::default(),
            producers: Default::default(),
            counted_producers: 0,
            witnessed: None,
            tail: Default::default(),
            damage: None,
            generation: 0,
            synced_end: base,
            synced_base: None,
            saved: [base; 3],
            unsaved_bytes: 0,
            gate: Arc::default(),
            flushes: 0,
        }
    }

    pub fn open(store: &Arc<Store>, name: &str, limits: Limits, wall_ms: i64) -> Result<Self> {
        let (disk, dir) = (&store.disk, store.root.join(name));
        let (names, saved) = (disk.list(&dir)?, checkpoint::load(store, &dir)?);
        let swapping = saved.as_ref().and_then(|saved| saved.swap);
        for (name, plain) in names.iter().filter_map(|name| Some((name, name.strip_suffix(SWAP)?))) {
            match swapping.is_some_and(|base| plain.starts_with(&format!("{base:020}."))) {
                true => disk.rename(&dir.join(name), &dir.join(plain))?,
                false => disk.remove(&dir.join(name))?,
            }
        }
        let bases: Vec<Offset> = names.iter().filter_map(|name| segment::base_of(name)).collect();
        let mut log = Self::blank(store, name, limits, bases.first().copied().unwrap_or(0));
        if names.iter().any(|name| name == DAMAGE_NOTE) {
            log.damage = disk.read(&dir.join(DAMAGE_NOTE))?.map(|note| String::from_utf8_lossy(&note).into_owned());
        }
        // With the checkpoint lost there is no telling what was synced, so no bad batch passes for a torn write.
        let all_written = store.intact || saved.is_none() && names.iter().any(|name| name == checkpoint::FILE);
        if let Some(saved) = saved {
            log.restore(saved)?;
        }
        let covered = log.active().info.base_offset;
        for base in bases.iter().filter(|base| **base < covered) {
            if log.segments[log.segment_at(*base)].info.base_offset != *base {
                Segment::new(store, &dir, segment::empty(*base, 0), "").remove(store)?;
            }
        }
        log.scan_tail(bases.into_iter().filter(|base| *base > covered), all_written, wall_ms)?;
        if swapping.is_some() {
            disk.sync_dir(&dir)?;
            log.save()?;
        }
        Ok(log)
    }

    fn restore(&mut self, saved: LogCheckpoint) -> Result<()> {
        self.segments = saved.segments.iter().map(|info| Segment::new(&self.store, &self.dir, *info, "")).collect();
        let end = self.end();
        self.start = saved.start_offset.clamp(self.segments[0].info.base_offset, end);
        (self.high_watermark, self.compacted_to) = (saved.high_watermark.clamp(self.start, end), saved.compacted_to);
        (self.saved, self.synced_end, self.gate.lock().covered) = ([self.start, self.high_watermark, end], end, end);
        self.synced_base = Some(self.active().info.base_offset);
        self.adopt(saved.summary.unwrap_or_default());
        for number in 0..self.segments.len() {
            match check(&mut self.segments[number]) {
                Err(Fault::Damaged(cause)) => self.mark_damaged(cause),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Takes in the batches after the checkpoint, and ends the log at the last good one.
    fn scan_tail(
        &mut self,
        mut later_bases: impl Iterator<Item = Offset>,
        all_written: bool,
        wall_ms: i64,
    ) -> Result<()> {
        loop {
            let whole = self.scan_active(all_written, wall_ms)?;
            let Some(base) = later_bases.next() else { return Ok(()) };
            let next = Segment::new(&self.store, &self.dir, segment::empty(base, wall_ms), "");
            if base == self.end() && whole {
                self.segments.push(next);
            } else if all_written && base > self.end() && next.data.open(false)?.size()? > 0 {
                self.mark_damaged(format!("offsets {} to {} are missing", self.end(), base - 1));
                self.active_mut().info.end_offset = base;
                self.segments.push(next);
            } else {
                let rest = later_bases.map(|base| Segment::new(&self.store, &self.dir, segment::empty(base, 0), ""));
                std::iter::once(next).chain(rest).try_for_each(|segment| segment.remove(&self.store))?;
                return Ok(self.store.disk.sync_dir(&self.dir)?);
            }
        }
    }

    /// Returns whether the file ended with a good batch.
    fn scan_active(&mut self, all_written: bool, wall_ms: i64) -> Result<bool> {
        let (info, file) = (self.active().info, self.active().data.open(true)?);
        let at = Entry { offset: info.end_offset, position: info.bytes, max_timestamp: info.max_timestamp };
        let mut walk = self.active().view(|_| false).walk_from(at, true, 1 << 20)?;
        walk.end = file.size()?;
        let witness =
            if walk.end > info.bytes || !self.store.intact { self.witnessed_epochs()? } else { Default::default() };
        loop {
            let cause = match walk.next_batch() {
                Ok(None) => return Ok(true),
                Ok(Some((header, _))) if ![-1, header.leader_epoch].contains(&witness.at(header.base_offset)) => {
                    let (leader_epoch, mut front) =
                        (witness.at(header.base_offset), file.read_at(self.active().info.bytes, HEADER_BYTES, true)?);
                    minikafka_types::batch::place(&mut front, header.base_offset, leader_epoch);
                    file.write_at(self.active().info.bytes, &front)?;
                    self.observe(&Header { leader_epoch, ..header }, wall_ms);
                    continue;
                }
                Ok(Some((header, _))) if header.leader_epoch >= self.epochs.last() => {
                    self.observe(&header, wall_ms);
                    continue;
                }
                Ok(Some(_)) => format!("the batch at offset {} has an impossible leader epoch", self.end()),
                Err(Fault::Damaged(cause)) => cause,
                Err(fault) => return Err(fault),
            };
            let good_bytes = self.active().info.bytes;
            // Writes reach the page cache in order, so a good batch after a bad one means damage and not a crash.
            if all_written && let Some(next) = next_good_batch(&mut walk, self.end())? {
                self.mark_damaged(cause);
                let segment = self.active_mut();
                (segment.info.bytes, segment.info.end_offset) = (next.position, next.offset);
                segment.unwritten.push(next);
                continue;
            }
            if holds(Guard::CutTornTail) {
                file.resize(good_bytes)?;
                file.sync()?;
            } else {
                self.active_mut().info.bytes = walk.end;
            }
            return Ok(false);
        }
    }
}

fn next_good_batch(walk: &mut Walk, not_before: Offset) -> Result<Option<Entry>> {
    while walk.at.position + HEADER_BYTES as u64 <= walk.end {
        let front = walk.look(HEADER_BYTES)?;
        let plausible = front.get(16) == Some(&2);
        if let Some(header) = plausible.then(|| Header::parse(&front).ok()).flatten()
            && (not_before + 1..not_before + (1 << 31)).contains(&header.base_offset)
            && walk.at.position + header.bytes as u64 <= walk.end
            && Header::verify(&walk.look(header.bytes)?).is_ok()
        {
            walk.at.offset = header.base_offset;
            return Ok(Some(walk.at));
        }
        walk.advance(1);
    }
    Ok(None)
}

/// Checks that a segment is as long as the checkpoint says, and rebuilds its index unless the last entry is right.
fn check(segment: &mut Segment) -> Result<()> {
    let info = segment.info;
    if info.bytes == 0 {
        return Ok(());
    }
    let size = segment.data.open(false)?.size()?;
    if size < info.bytes {
        return Err(Fault::Damaged(format!("{} has {size} bytes of {}", segment.data.path.display(), info.bytes)));
    }
    let Some(last) = info.index_entries.checked_sub(1) else { return Ok(()) };
    let (index, view) = (segment.index.open(true)?, segment.view(|_| false));
    if let Some(entry) = Entry::read(&*index, last, true)?
        && matches!(view.walk_from(entry, true, 0)?.peek(), Ok(Some(_)))
    {
        segment.indexed_position = entry.position;
        return Ok(index.resize(info.index_entries * index::ENTRY_BYTES)?);
    }
    let mut walk = view.walk()?;
    segment.info = segment::empty(info.base_offset, info.created_at);
    let mut outcome = Ok(());
    while let Some(header) = walk.peek().unwrap_or_else(|fault| {
        outcome = Err(fault);
        None
    }) {
        segment.observe(&header);
        walk.skip(&header);
    }
    segment.info = minikafka_types::internal::SegmentInfo { index_entries: 0, ..info };
    outcome.and_then(|()| segment.write_index())
}
