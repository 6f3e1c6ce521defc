//! Transactions as an operator sees them.

use crate::{Coordinator, check_id};
use minikafka_types::api::{TopicPartition, TransactionInfo};
use minikafka_types::internal::{OpenPart, Owner, PartitionKey, StoredTransaction};
use minikafka_types::{Result, error};

fn outline(id: &str, known: &StoredTransaction) -> TransactionInfo {
    TransactionInfo {
        producer: Some(known.producer.holding(id)),
        state: known.state.into(),
        timeout_ms: known.timeout_ms,
        started_at: known.started_at,
        ..Default::default()
    }
}

impl Coordinator {
    pub(crate) fn existing(&self, id: &str) -> Result<&StoredTransaction> {
        check_id(id)?;
        self.by_id.get(id).ok_or_else(|| error!(TransactionalIdNotFound, "transactional id {id:?} is not known"))
    }

    /// A partition for which `name` has none is left out.
    pub fn describe(&self, id: &str, name: impl Fn(PartitionKey) -> Option<TopicPartition>) -> Result<TransactionInfo> {
        let known = self.existing(id)?;
        Ok(TransactionInfo {
            partitions: known.partitions.iter().copied().filter_map(name).collect(),
            ..outline(id, known)
        })
    }

    /// Without partitions.
    pub fn list(&self) -> impl Iterator<Item = TransactionInfo> {
        self.by_id.iter().map(|(id, known)| outline(id, known))
    }

    pub fn is_writing_markers(&self, id: &str) -> bool {
        self.by_id.get(id).is_some_and(|known| known.state.is_decided())
    }

    /// The ids whose unfinished transactions have any of `parts`.
    pub fn owners(&self, parts: &[OpenPart]) -> Vec<Owner> {
        let mut owners = Vec::new();
        for (id, known) in self.by_id.iter().filter(|(_, known)| known.state.is_unfinished()) {
            let producer_id = known.marked_as.unwrap_or(known.producer).id;
            let owned = parts
                .iter()
                .filter(|part| part.producer_id == producer_id && known.partitions.binary_search(&part.key).is_ok());
            owners.extend(owned.map(|part| Owner { part: *part, transactional_id: id.clone() }));
        }
        owners
    }
}
