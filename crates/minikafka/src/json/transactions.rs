//! Transactions.

use minikafka_types::api::TransactionInfo;
use serde::Serialize;

/// `txn list`: a list of these. `txn describe` has one, with its partitions.
#[derive(Serialize)]
pub struct Transaction<'a> {
    pub id: String,
    pub state: String,
    pub producer_id: i64,
    pub producer_epoch: i32,
    pub coordinator: i32,
    pub timeout_ms: u32,
    /// Null unless it is unfinished.
    pub open_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<Vec<Partition<'a>>>,
}

impl Transaction<'_> {
    pub fn of(info: &TransactionInfo, open_ms: Option<i64>) -> Self {
        let producer = info.producer.clone().unwrap_or_default();
        Self {
            id: producer.transactional_id,
            state: info.state().name(),
            producer_id: producer.producer_id,
            producer_epoch: producer.epoch,
            coordinator: info.coordinator,
            timeout_ms: info.timeout_ms,
            open_ms,
            partitions: None,
        }
    }
}

#[derive(Serialize)]
pub struct Partition<'a> {
    pub topic: &'a str,
    pub partition: i32,
    /// Where the transaction begins in it.
    pub first_offset: Option<i64>,
}

/// `txn abort`, by transactional id.
#[derive(Serialize)]
pub struct Aborted<'a> {
    pub id: &'a str,
}

/// `txn abort`, in one partition.
#[derive(Serialize)]
pub struct AbortedInPartition<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub producer_id: i64,
}
