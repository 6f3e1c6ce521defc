//! What a call leaves to be done, and the keys of the records among that.

use crate::replies::Reply;
use bytes::Bytes;
use minikafka_types::api::{Event, Record};
use minikafka_types::coordinator::Ticket;
use minikafka_types::internal::GroupKey;
use minikafka_types::{Result, ensure, error};
use prost::Message;

/// The first byte of every stored key.
const VERSION: u8 = 1;
/// Of a pending offset, which an older release would take for a committed one.
const PENDING_VERSION: u8 = 2;
/// Of a share group's queue.
const QUEUE_VERSION: u8 = 3;

#[derive(Default)]
pub struct Effects {
    pub records: Vec<Record>,
    pub replies: Vec<(Ticket, Result<Reply>)>,
    /// Joins, departures and rebalances, without their times and numbers.
    pub events: Vec<Event>,
    /// By share groups.
    pub records_given_up: u64,
}

impl Effects {
    pub(crate) fn store_group(&mut self, group: &str, value: Option<Vec<u8>>) {
        self.store_under(GroupKey { group: group.into(), ..GroupKey::default() }, value);
    }

    pub(crate) fn store_offset(&mut self, group: &str, topic: &str, partition: i32, value: Option<Vec<u8>>) {
        self.store_under(
            GroupKey { group: group.into(), topic: topic.into(), partition, ..GroupKey::default() },
            value,
        );
    }

    pub(crate) fn store_under(&mut self, key: GroupKey, value: Option<Vec<u8>>) {
        let version = match key {
            GroupKey { topic_id: Some(_), .. } => QUEUE_VERSION,
            GroupKey { producer_id: Some(_), .. } => PENDING_VERSION,
            _ => VERSION,
        };
        let key = [vec![version], key.encode_to_vec()].concat();
        self.records.push(Record { key: Some(key.into()), value: value.map(Bytes::from), ..Record::default() });
    }
}

pub(crate) fn malformed(cause: impl std::fmt::Display) -> minikafka_types::Error {
    error!(Storage, "a stored group record is malformed: {cause}")
}

/// What a stored record is about.
pub fn key_of(record: &Record) -> Result<GroupKey> {
    let (version, key) = record.key.as_ref().and_then(|key| key.split_first()).unwrap_or((&0, &[]));
    ensure!(
        [VERSION, PENDING_VERSION, QUEUE_VERSION].contains(version),
        Storage,
        "a stored group record has version {version}, from a newer release"
    );
    GroupKey::decode(key).map_err(malformed)
}
