//! Reading a partition's directory without a node, and without changing it.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use minikafka_record::batch::{HEADER_BYTES, Header};
use minikafka_types::Offset;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub struct Place {
    pub path: Arc<Path>,
    /// 0 in the journal.
    pub position: usize,
}

impl Place {
    pub fn damage(&self) -> String {
        format!("{} is damaged at byte {}", self.path.display(), self.position)
    }
}

pub struct Stored {
    pub header: Header,
    pub batch: Bytes,
    pub place: Place,
}

struct SegmentReader {
    file: BufReader<File>,
    next: Place,
}

impl SegmentReader {
    fn open(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { file: BufReader::new(file), next: Place { path: path.into(), position: 0 } })
    }

    fn next_batch(&mut self) -> Result<Option<Stored>> {
        let place = self.next.clone();
        let mut batch = Vec::new();
        if self.file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut batch)? == 0 {
            return Ok(None);
        }
        let length = Header::parse(&batch).with_context(|| place.damage())?.bytes;
        self.file.by_ref().take((length - HEADER_BYTES) as u64).read_to_end(&mut batch)?;
        self.next.position += length;
        Ok(Some(Stored { header: Header::verify(&batch).with_context(|| place.damage())?, batch: batch.into(), place }))
    }
}

/// The batches of the segments, and then those that a crash has left only in the shared journal beside them.
pub struct StoredLog {
    segments: VecDeque<PathBuf>,
    reader: Option<SegmentReader>,
    journaled: VecDeque<Stored>,
    next_offset: Offset,
    /// It is told once the journal has made up for what it can.
    damage: Option<anyhow::Error>,
}

impl StoredLog {
    /// `path` is a partition's directory, or one segment.
    pub fn open(path: &Path) -> Result<Self> {
        let mut log = Self {
            segments: [path.into()].into(),
            reader: None,
            journaled: VecDeque::new(),
            next_offset: Offset::ZERO,
            damage: None,
        };
        if path.is_file() {
            return Ok(log);
        }
        let entries = std::fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
        let paths = entries.flatten().map(|entry| entry.path());
        log.segments = paths.filter(|path| path.extension().is_some_and(|kind| kind == "log")).collect();
        log.segments.make_contiguous().sort();
        ensure!(
            !log.segments.is_empty(),
            "{} holds no segments; name a partition's directory, such as LOG_DIRS/orders-0",
            path.display()
        );
        let dir = path.canonicalize()?;
        let place = Place { path: dir.with_file_name("shared-journal").into(), position: 0 };
        for batch in minikafka_log::journaled_batches(&minikafka_log::OsDisk, &dir)? {
            log.journaled.push_back(Stored { header: Header::parse(&batch)?, batch, place: place.clone() });
        }
        Ok(log)
    }

    fn next_in_segments(&mut self) -> Result<Option<Stored>> {
        loop {
            if let Some(stored) = self.reader.as_mut().map(SegmentReader::next_batch).transpose()?.flatten() {
                return Ok(Some(stored));
            }
            let Some(path) = self.segments.pop_front() else { return Ok(None) };
            let base = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()).map(Offset);
            if self.reader.is_none() {
                self.next_offset = base.unwrap_or_default();
            } else if base > Some(self.next_offset)
                && let Some(stored) = self.next_in_journal()
            {
                // A power cut has taken the end of one segment and kept the next.
                self.segments.push_front(path);
                return Ok(Some(stored));
            }
            self.reader = Some(SegmentReader::open(path)?);
        }
    }

    fn next_in_journal(&mut self) -> Option<Stored> {
        while self.journaled.pop_front_if(|stored| stored.header.base_offset < self.next_offset).is_some() {}
        self.journaled.pop_front_if(|stored| stored.header.base_offset == self.next_offset)
    }

    pub fn next_batch(&mut self) -> Result<Option<Stored>> {
        let mut stored = None;
        if self.damage.is_none() {
            stored = self.next_in_segments().unwrap_or_else(|damage| {
                self.damage = Some(damage);
                None
            });
        }
        let Some(stored) = stored.or_else(|| self.next_in_journal()) else {
            return self.damage.take().map_or(Ok(None), Err);
        };
        self.next_offset = stored.header.end_offset();
        Ok(Some(stored))
    }
}
