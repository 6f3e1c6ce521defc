//! A transactional producer that keeps its epoch from one transaction to the next, as librdkafka and Flink do.

use crate::connection::Connection;
use crate::oracle::make::{list, message, name, text};
use crate::oracle::script::{Topic, produce, wait_until};
use kafka_protocol::messages::*;
use minikafka_record::compression::Compression;
use minikafka_record::records;
use minikafka_types::api::Record;
use minikafka_types::internal::ProducerIdAndEpoch;

/// It writes to partition 0 of one topic, on a cluster of one node.
pub struct KeptEpoch {
    broker: Connection,
    id: TransactionalId,
    topic: Topic,
    producer: ProducerIdAndEpoch,
    sequence: i32,
}

impl KeptEpoch {
    pub fn begin(address: &str, id: &str, topic: &str) -> Self {
        let mut broker = Connection::to(address);
        let find = message!(FindCoordinatorRequest { key: text(id), key_type: 1 });
        let id = TransactionalId(text(id));
        let init =
            message!(InitProducerIdRequest { transactional_id: Some(id.clone()), transaction_timeout_ms: 600_000 });
        let mut given = InitProducerIdResponse::default();
        wait_until("given a producer id", || {
            broker.call(3, &find);
            given = broker.call(4, &init);
            given.error_code == 0
        });
        let producer = ProducerIdAndEpoch { id: given.producer_id.0, epoch: given.producer_epoch.into() };
        Self { broker, id, topic: Topic { name: name(topic), id: Default::default() }, producer, sequence: 0 }
    }

    pub fn move_to(&mut self, address: &str) {
        self.broker = Connection::to(address);
    }

    pub fn write(&mut self, key: &str, value: &str) {
        let add = message!(AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.id.clone(),
            v3_and_below_producer_id: self.producer.id.into(),
            v3_and_below_producer_epoch: self.producer.epoch as i16,
            v3_and_below_topics: list![{ name: self.topic.name.clone(), partitions: vec![0] }],
        });
        wait_until("added", || {
            self.broker.call(3, &add).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code == 0
        });
        let record =
            Record { key: Some(key.to_owned().into()), value: Some(value.to_owned().into()), ..Record::default() };
        let mut batch = records::encode(&[record], Compression::None, minikafka_runtime::wall_ms());
        minikafka_record::control::claim(&mut batch, self.producer, self.sequence).unwrap();
        self.sequence += 1;
        let request = produce(&self.topic, 0, batch.into()).with_transactional_id(Some(self.id.clone()));
        assert_eq!(self.broker.call(9, &request).responses[0].partition_responses[0].error_code, 0);
    }

    /// Returns the error code.
    pub fn end(&mut self, committed: bool) -> i16 {
        let request = message!(EndTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: self.producer.id.into(),
            producer_epoch: self.producer.epoch as i16,
            committed: committed,
        });
        self.broker.call(3, &request).error_code
    }
}
