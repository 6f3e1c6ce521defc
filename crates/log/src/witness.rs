//! A second copy of where the latest leader epochs begin.
//!
//! A batch's CRC does not cover its epoch, and after the checkpoint nothing else would show a flipped bit there. Recovery
//! puts it right from here. The copy is never synced, so it counts only if the machine stayed up.

use crate::{Log, Result};
use minikafka_replica::Epochs;
use minikafka_types::batch::{self, crc32c};
use minikafka_types::internal::LogSummary;
use prost::Message;

const FILE: &str = "epochs";
const VERSION: u8 = 1;
const EPOCHS_KEPT: usize = 32;

impl Log {
    /// Must come before `batches` are written.
    pub(crate) fn witness(&mut self, batches: &[u8]) -> Result<()> {
        if batch::headers(batches).all(|header| Some(header.leader_epoch) == self.witnessed) {
            return Ok(());
        }
        let mut epochs = Epochs(self.epochs.0[self.epochs.0.len().saturating_sub(EPOCHS_KEPT)..].to_vec());
        batch::headers(batches).for_each(|header| epochs.observe(header.leader_epoch, header.base_offset));
        self.witnessed = None;
        let (last, file) = (epochs.last(), self.store.disk.open(&self.dir.join(FILE), true)?);
        let body = [vec![VERSION], LogSummary { epochs: epochs.0, ..Default::default() }.encode_to_vec()].concat();
        file.write_at(0, &[&crc32c(&body).to_be_bytes()[..], &body].concat())?;
        file.resize(4 + body.len() as u64)?;
        // Until it is written, the epoch may still come to begin elsewhere.
        self.witnessed = Some(last).filter(|last| *last == self.epochs.last());
        Ok(())
    }

    /// Empty if there is no copy to trust.
    pub(crate) fn witnessed_epochs(&self) -> Result<Epochs> {
        let path = self.dir.join(FILE);
        if !self.store.intact {
            self.store.disk.remove(&path)?;
        }
        let data = self.store.disk.read(&path)?.unwrap_or_default();
        let body = data
            .split_first_chunk()
            .filter(|(crc, body)| u32::from_be_bytes(**crc) == crc32c(body))
            .and_then(|(_, body)| body.strip_prefix(&[VERSION]));
        Ok(Epochs(body.and_then(|body| LogSummary::decode(body).ok()).unwrap_or_default().epochs))
    }
}
