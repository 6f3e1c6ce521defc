//! A second copy of where the latest leader epochs begin.
//!
//! A batch's CRC does not cover its epoch, and after the checkpoint nothing else would show a flipped bit there. Recovery
//! puts it right from here. The copy is never synced, so it counts only if the machine stayed up.

use crate::checkpoint::{seal, unseal};
use crate::{Result, segments::Segments, write_queue::PieceKind};
use minikafka_record::batch;
use minikafka_replica::Epochs;
use minikafka_types::LeaderEpoch;
use minikafka_types::Typed;
use minikafka_types::internal::LogSummary;

const FILE: &str = "epochs";
const VERSION: u8 = 1;
const EPOCHS_KEPT: usize = 32;

#[derive(Default)]
pub struct EpochHints {
    /// The epoch whose batches can be appended without writing the file.
    current: Option<LeaderEpoch>,
}

impl EpochHints {
    /// For when the log's epochs have changed otherwise than by an append.
    pub fn invalidate(&mut self) {
        self.current = None;
    }

    /// Must come before `batches` are queued for a log that has `known`.
    pub fn announce(&mut self, batches: &[u8], known: &Epochs, segments: &Segments) {
        if batch::headers(batches).all(|header| Some(header.leader_epoch) == self.current) {
            return;
        }
        let mut epochs = Epochs(known.0[known.0.len().saturating_sub(EPOCHS_KEPT)..].to_vec());
        for header in batch::headers(batches) {
            epochs.observe(header.leader_epoch, header.base_offset);
        }
        self.current = Some(epochs.last());
        let content = seal(VERSION, &LogSummary { epochs: epochs.0, ..Default::default() }.encode());
        segments.queue_file(FILE, content.into(), PieceKind::Required);
    }
}

/// Empty if there is no copy to trust.
pub fn load(segments: &Segments) -> Result<Epochs> {
    let path = segments.dir.join(FILE);
    if !segments.store.intact {
        segments.store.disk.remove(&path)?;
    }
    let data = segments.store.disk.read(&path)?.unwrap_or_default();
    let message = unseal(&data).and_then(|body| body.strip_prefix(&[VERSION]));
    Ok(Epochs(message.and_then(|message| LogSummary::decode(message).ok()).unwrap_or_default().epochs))
}
