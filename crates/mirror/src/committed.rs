//! What a reader of committed records sees of a source's batches.

use crate::Fetched;
use crate::fit::{Whole, whole_batches};
use bytes::Bytes;
use minikafka_record::batch;
use minikafka_record::control::Marker;
use minikafka_types::Result;
use minikafka_types::transaction::Outcome;
use std::collections::BTreeSet;

impl Fetched {
    /// With empty batches in the place of markers and aborted records.
    pub fn committed(&self) -> Result<Bytes> {
        let mut aborted = Vec::from_iter(&self.aborted);
        aborted.sort_by_key(|transaction| transaction.first_offset);
        let mut aborted = aborted.into_iter().peekable();
        let mut aborting = BTreeSet::new();
        let mut shown = Vec::new();
        for Whole { header, data } in whole_batches(&self.batches)? {
            while let Some(begun) = aborted.next_if(|next| next.first_offset < header.end_offset().0) {
                aborting.insert(begun.producer_id);
            }
            if header.is_control() || (header.is_transactional() && aborting.contains(&header.producer_id)) {
                shown.extend(batch::filler(header.base_offset..header.end_offset(), header.leader_epoch));
            } else {
                shown.extend_from_slice(data);
            }
            if Marker::parse(&header, data).is_some_and(|marker| marker.outcome == Outcome::Abort) {
                aborting.remove(&header.producer_id);
            }
        }
        Ok(shown.into())
    }
}
