//! The latest appends to a log, which followers and live consumers share.

use crate::Store;
use bytes::Bytes;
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

    /// The unbroken run of appends from the one that holds the first offset. Empty if that one is not here.
    pub fn read(&self, offsets: &Range<Offset>, max_bytes: usize) -> Vec<Bytes> {
        let first = self.appends.partition_point(|append| append.offsets.end <= offsets.start);
        let mut run = Vec::new();
        let mut next = offsets.start;
        let mut bytes = 0;
        for append in self.appends.range(first..) {
            bytes += append.batches.len();
            let is_wanted = append.offsets.start <= next && append.offsets.start < offsets.end;
            let fits = bytes <= max_bytes || run.is_empty();
            if !is_wanted || !fits {
                break;
            }
            run.push(append.batches.clone());
            next = append.offsets.end;
        }
        run
    }
}

impl Drop for TailCache {
    fn drop(&mut self) {
        self.clear();
    }
}
