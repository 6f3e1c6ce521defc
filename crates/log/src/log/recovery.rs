//! Opening a log, whatever state a crash left it in.

use super::{DAMAGE_NOTE, Limits, Log};
use crate::aborts::AbortIndex;
use crate::cache::TailCache;
use crate::durability::Durability;
use crate::index::{self, Entry};
use crate::producer_share::ProducerShare;
use crate::segment::{self, Segment, Walk};
use crate::segments::Segments;
use crate::store::{self, IDENTITY};
use crate::{Fault, Result, Store, checkpoint, compaction::SWAP, epoch_hints};
use minikafka_record::batch::{self, HEADER_BYTES, Header};
use minikafka_replica::DerivedState;
use minikafka_types::guards::{Guard, holds};
use minikafka_types::internal::{LogCheckpoint, SegmentInfo};
use minikafka_types::{LeaderEpoch, Offset, TopicId};
use std::sync::Arc;

/// What may have become of the writes after the checkpoint.
#[derive(Clone, Copy, PartialEq)]
enum Tail {
    /// Any of them may be lost, so a bad batch is where the log ends.
    MayBeTorn,
    /// They reached the page cache in order and stayed there, so a good batch after a bad one means damage.
    Written,
}

/// How the active segment's file ends.
#[derive(PartialEq)]
enum Ending {
    Whole,
    Torn,
}

impl Log {
    /// Makes the directory `name` for a new replica. It is synced with the first flush.
    ///
    /// The journal must have forgotten any earlier log of that name.
    pub fn create(store: &Arc<Store>, name: &str, topic: TopicId, limits: Limits) -> Result<Self> {
        let log = Self::blank(store, name, limits, Offset::ZERO);
        store.disk.create_dir(&log.segments.dir)?;
        store.disk.open(&log.segments.dir.join(IDENTITY), true)?.write_at(0, store::identity(topic).as_bytes())?;
        store.disk.open(&log.segments.active().data.path, true)?;
        Ok(log)
    }

    fn blank(store: &Arc<Store>, name: &str, limits: Limits, base: Offset) -> Self {
        Self {
            limits,
            segments: Segments::starting_at(store, store.root.join(name), base),
            durability: Durability::none(base),
            journaling: Default::default(),
            derived: DerivedState::default(),
            aborts: AbortIndex::default(),
            producer_share: ProducerShare::new(store),
            epoch_hints: Default::default(),
            cache: TailCache::new(store),
            start: base,
            high_watermark: base,
            compacted_to: Offset::ZERO,
            all_compacted_to: Offset::ZERO,
            damage: None,
        }
    }

    pub fn open(store: &Arc<Store>, name: &str, limits: Limits, wall_ms: i64) -> Result<Self> {
        let disk = &*store.disk;
        let dir = store.root.join(name);
        let names = disk.list(&dir)?;
        let has_checkpoint = names.iter().any(|name| name == checkpoint::FILE);
        let saved = if has_checkpoint { checkpoint::load(disk, &dir)? } else { None };
        let swapping = saved.as_ref().and_then(|saved| saved.swap);
        for name in &names {
            let Some(final_name) = name.strip_suffix(SWAP) else { continue };
            if swapping.is_some_and(|base| final_name.starts_with(&format!("{base:020}."))) {
                disk.rename(&dir.join(name), &dir.join(final_name))?;
            } else {
                disk.remove(&dir.join(name))?;
            }
        }

        let bases: Vec<Offset> = names.iter().filter_map(|name| segment::base_of(name)).collect();
        let mut log = Self::blank(store, name, limits, bases.first().copied().unwrap_or(Offset::ZERO));
        if names.iter().any(|name| name == DAMAGE_NOTE) {
            log.damage = disk.read(&dir.join(DAMAGE_NOTE))?.map(|note| String::from_utf8_lossy(&note).into_owned());
        }
        // With the checkpoint lost there is no telling what was synced, so no bad batch passes for a torn write.
        let lost_checkpoint = saved.is_none() && has_checkpoint;
        let tail = if store.intact || lost_checkpoint { Tail::Written } else { Tail::MayBeTorn };
        if let Some(saved) = saved {
            log.restore(saved)?;
        }
        for name in names.iter().filter(|name| log.aborts.is_leftover(name)) {
            disk.remove(&dir.join(name))?;
        }
        let active_base = log.segments.active().info.base_offset;
        for &base in bases.iter().filter(|base| **base < active_base) {
            let is_listed = log.segments.list[log.segments.number_at(base)].info.base_offset == base;
            if !is_listed {
                log.segments.describe(segment::empty(base, 0)).remove(store)?;
            }
        }
        log.scan_tail(bases.into_iter().filter(|base| *base > active_base), tail, wall_ms)?;
        log.durability.written_end = log.end();
        log.durability.is_in_doubt = store.intact;
        log.replay_journal(wall_ms);
        let write = log.begin_write();
        match write.run() {
            Ok(()) => log.finish_write(write),
            // It stays queued, and the journal keeps what it has.
            Err(fault) if fault.is_shortage() => {}
            Err(fault) => return Err(fault),
        }
        if swapping.is_some() {
            disk.sync_dir(&dir)?;
            log.save()?;
        }
        Ok(log)
    }

    fn restore(&mut self, saved: LogCheckpoint) -> Result<()> {
        self.segments.list = saved.segments.iter().map(|info| self.segments.describe(*info)).collect();
        self.start = saved.start_offset.clamp(self.first_stored(), self.end());
        self.high_watermark = saved.high_watermark.clamp(self.start, self.end());
        self.compacted_to = saved.compacted_to;
        self.all_compacted_to = saved.all_compacted_to;
        self.aborts = AbortIndex { files: saved.abort_files, recent: saved.aborted.into(), expired: Vec::new() };
        self.durability = Durability::restored(self.extent(), self.segments.active().info.base_offset);
        self.derived = DerivedState::from_snapshot(saved.summary.unwrap_or_default());
        for number in 0..self.segments.list.len() {
            match check(&mut self.segments.list[number]) {
                Err(Fault::Damaged(cause)) => self.mark_damaged(cause),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Takes in the batches after the checkpoint, and ends the log at the last good one.
    fn scan_tail(&mut self, mut later_bases: impl Iterator<Item = Offset>, tail: Tail, wall_ms: i64) -> Result<()> {
        loop {
            let ending = self.scan_active(tail, wall_ms)?;
            let Some(base) = later_bases.next() else { return Ok(()) };
            let next = self.segments.describe(segment::empty(base, wall_ms));
            if base == self.end() && ending == Ending::Whole {
                self.segments.list.push(next);
            } else if tail == Tail::Written && base > self.end() && next.data.open(false)?.size()? > 0 {
                self.mark_damaged(format!("offsets {} to {} are missing", self.end(), base - 1));
                self.segments.active_mut().info.end_offset = base;
                self.segments.list.push(next);
            } else {
                for base in std::iter::once(base).chain(later_bases) {
                    self.segments.describe(segment::empty(base, 0)).remove(&self.segments.store)?;
                }
                return Ok(self.segments.store.disk.sync_dir(&self.segments.dir)?);
            }
        }
    }

    fn scan_active(&mut self, tail: Tail, wall_ms: i64) -> Result<Ending> {
        let info = self.segments.active().info;
        let file = self.segments.active().data.open(true)?;
        let at = Entry { offset: info.end_offset, position: info.bytes, max_timestamp: info.max_timestamp };
        let mut walk = self.segments.active().whole().walk_from(at, true, 1 << 20)?;
        walk.end = file.size()?;
        let needs_hints = walk.end > info.bytes || !self.segments.store.intact;
        let hints = if needs_hints { epoch_hints::load(&self.segments)? } else { Default::default() };
        loop {
            let good_bytes = self.segments.active().info.bytes;
            let cause = match walk.next_batch() {
                Ok(None) => return Ok(Ending::Whole),
                Ok(Some((header, data)))
                    if ![LeaderEpoch::NONE, header.leader_epoch].contains(&hints.at(header.base_offset)) =>
                {
                    let leader_epoch = hints.at(header.base_offset);
                    let mut front = file.read_at(good_bytes, HEADER_BYTES, true)?;
                    batch::place(&mut front, header.base_offset, leader_epoch);
                    file.write_at(good_bytes, &front)?;
                    self.observe(&Header { leader_epoch, ..header }, &data, wall_ms);
                    continue;
                }
                Ok(Some((header, data))) if header.leader_epoch >= self.derived.epochs.last() => {
                    self.observe(&header, &data, wall_ms);
                    continue;
                }
                Ok(Some(_)) => format!("the batch at offset {} has an impossible leader epoch", self.end()),
                Err(Fault::Damaged(cause)) => cause,
                Err(fault) => return Err(fault),
            };
            if tail == Tail::Written
                && let Some(next) = next_good_batch(&mut walk, self.end())?
            {
                self.mark_damaged(cause);
                let segment = self.segments.active_mut();
                segment.info.bytes = next.position;
                segment.info.end_offset = next.offset;
                segment.unwritten.push(next);
                continue;
            }
            if holds(Guard::TruncateTornTail) {
                file.resize(good_bytes)?;
                file.sync()?;
            } else {
                self.segments.active_mut().info.bytes = walk.end;
            }
            return Ok(Ending::Torn);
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
    let index = segment.index.open(true)?;
    let view = segment.whole();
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
    segment.info = SegmentInfo { index_entries: 0, ..info };
    outcome.map(|()| segment.queue_index())
}
