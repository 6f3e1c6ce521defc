//! The latest batches of a node, decoded once for its voter and its broker, whose images then share their partitions.

use bytes::Bytes;
use minikafka_metadata::Batch;
use minikafka_types::Result;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

const KEPT: usize = 32;
/// Work on more metadata than this would hold up heartbeats.
pub const LONG_WORK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Decoded(Mutex<VecDeque<Entry>>);

struct Entry {
    encoded: Bytes,
    batch: Arc<Batch>,
    /// It was here at the last trim.
    is_old: bool,
}

impl Decoded {
    pub fn get(&self, encoded: &Bytes) -> Result<Arc<Batch>> {
        if let Some(known) = self.0.lock().iter().rfind(|known| known.encoded == encoded) {
            return Ok(known.batch.clone());
        }
        Ok(self.put(encoded.clone(), Batch::decode(encoded)?))
    }

    /// Whoever comes second with the same bytes gets the first one's batch.
    pub(crate) fn put(&self, encoded: Bytes, batch: Batch) -> Arc<Batch> {
        let mut entries = self.0.lock();
        if let Some(known) = entries.iter().rfind(|known| known.encoded == encoded) {
            return known.batch.clone();
        }
        let batch = Arc::new(batch);
        entries.push_back(Entry { encoded, batch: batch.clone(), is_old: false });
        if entries.len() > KEPT {
            entries.pop_front();
        }
        batch
    }

    /// Forgets what was here at the last call.
    pub fn trim(&self) {
        let mut entries = self.0.lock();
        let old = entries.iter().take_while(|entry| entry.is_old).count();
        let _freed_outside_the_lock: Vec<_> = entries.drain(..old).collect();
        for entry in entries.iter_mut() {
            entry.is_old = true;
        }
        drop(entries);
    }
}
