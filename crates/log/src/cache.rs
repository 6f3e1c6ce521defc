//! The latest appends to a log, which followers and live consumers share.

use crate::Store;
use bytes::Bytes;
use minikafka_record::batch;
use minikafka_types::Offset;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// Over all logs of a node.
const MAX_CACHED_BYTES: usize = 8 << 20;

pub struct TailCache {
    store: Arc<Store>,
    appends: VecDeque<Append>,
}

struct Append {
    offsets: Range<Offset>,
    batches: Bytes,
}

impl TailCache {
    pub fn new(store: &Arc<Store>) -> Self {
        Self { store: store.clone(), appends: VecDeque::new() }
    }

    pub fn first_offset(&self) -> Option<Offset> {
        self.appends.front().map(|append| append.offsets.start)
    }

    /// Does nothing while the node's budget is used up.
    pub fn keep(&mut self, offsets: Range<Offset>, batches: Bytes) {
        if self.store.cached_bytes.load(Relaxed) < MAX_CACHED_BYTES {
            self.store.cached_bytes.fetch_add(batches.len(), Relaxed);
            self.appends.push_back(Append { offsets, batches });
        }
    }

    pub fn drop_before(&mut self, offset: Offset) {
        while let Some(append) = self.appends.pop_front_if(|append| append.offsets.end <= offset) {
            self.store.cached_bytes.fetch_sub(append.batches.len(), Relaxed);
        }
    }

    pub fn clear(&mut self) {
        self.drop_before(Offset::MAX);
    }

    /// The unbroken run of batches from the one that holds the first offset. Empty if that one is not here.
    pub fn read(&self, offsets: &Range<Offset>, max_bytes: usize) -> Vec<Bytes> {
        let first = self.appends.partition_point(|append| append.offsets.end <= offsets.start);
        let mut run = Vec::new();
        let mut next = offsets.start;
        let mut bytes = 0;
        for append in self.appends.range(first..) {
            // A mirror appends many batches at once, so a read may begin and end within an append.
            let mut part = 0..0;
            for header in batch::headers(&append.batches) {
                if header.end_offset() <= next {
                    part.start += header.bytes;
                } else {
                    let is_wanted = header.base_offset <= next && header.base_offset < offsets.end;
                    let fits = bytes + header.bytes <= max_bytes || bytes == 0;
                    if !is_wanted || !fits {
                        break;
                    }
                    bytes += header.bytes;
                    next = header.end_offset();
                }
                part.end += header.bytes;
            }
            if !part.is_empty() {
                run.push(append.batches.slice(part));
            }
            if next < append.offsets.end {
                break;
            }
        }
        run
    }
}

impl Drop for TailCache {
    fn drop(&mut self) {
        self.clear();
    }
}
