//! A batching, pipelined, idempotent producer.

mod partition_queue;
mod sender;
mod transactional;

pub use transactional::{TransactionOptions, TransactionalProducer};

use crate::{Client, client::closed};
use futures::future::BoxFuture;
use minikafka_record::batch::HEADER_BYTES;
use minikafka_record::compression::{Compression, MAX_DECOMPRESSED_BYTES};
use minikafka_record::partition_for_key;
use minikafka_record::records::Builder;
use minikafka_runtime::{Task, now_ms, random, spawn, wall_ms};
use minikafka_types::api::{Acks, ProducerIdentity, Record};
use minikafka_types::{Error, Result, ensure};
use parking_lot::Mutex;
use partition_queue::PartitionQueue;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use tokio::sync::{Notify, Semaphore};

/// Settings of a [`Producer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProducerOptions {
    /// Who must hold a record before it is acknowledged. All in-sync replicas.
    pub acks: Acks,
    /// The codec for batches. None.
    pub compression: Compression,
    /// The size at which a batch is closed. A batch is also sent as soon as its partition is idle. 512 KiB.
    pub batch_bytes: usize,
    /// The most that unacknowledged records may take before [`Producer::send`] waits. 32 MiB.
    pub buffer_bytes: usize,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self { acks: Acks::All, compression: Compression::None, batch_bytes: 512 << 10, buffer_bytes: 32 << 20 }
    }
}

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Stored {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Default)]
struct Outcome {
    first: OnceLock<Result<Stored>>,
    known: Notify,
}

/// The fate of one record; await it. After an error, [`outcome_unknown`](crate::Error::outcome_unknown) says whether
/// the record may be stored all the same.
#[derive(Clone)]
pub struct Delivery {
    batch: Arc<Outcome>,
    index: i64,
}

impl Delivery {
    /// The result, if it is known already.
    pub fn now(&self) -> Option<Result<Stored>> {
        Some(self.batch.first.get()?.clone().map(|first| Stored { offset: first.offset + self.index, ..first }))
    }
}

impl IntoFuture for Delivery {
    type Output = Result<Stored>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            loop {
                let known = self.batch.known.notified();
                match self.now() {
                    Some(result) => return result,
                    None => known.await,
                }
            }
        })
    }
}

/// Writes to one topic. Each partition gets its records once and in the order sent, across failovers too.
///
/// Dropping it fails the records that are not yet acknowledged.
pub struct Producer {
    shared: Arc<ProducerState>,
    _sender: Task,
}

struct ProducerState {
    client: Client,
    topic: String,
    options: ProducerOptions,
    state: Mutex<State>,
    room: Semaphore,
    work: Notify,
}

struct State {
    partition_queues: BTreeMap<i32, PartitionQueue>,
    /// The partitions with anything unacknowledged.
    busy: std::collections::BTreeSet<i32>,
    partitions: usize,
    max_message_bytes: usize,
    /// Records without a key stay on one partition until its batch is closed.
    sticky: i32,
    /// Whose transaction its records are in.
    transaction: Option<ProducerIdentity>,
}

impl Client {
    /// A producer for `topic`, which must exist.
    pub async fn producer(&self, topic: &str, options: ProducerOptions) -> Result<Producer> {
        self.producer_in(None, topic, options).await
    }

    async fn producer_in(
        &self,
        transaction: Option<ProducerIdentity>,
        topic: &str,
        options: ProducerOptions,
    ) -> Result<Producer> {
        ensure!(
            (1..=1 << 31).contains(&options.buffer_bytes),
            InvalidConfig,
            "buffer_bytes must be between 1 and 2 GiB"
        );
        let info = self.track(topic).await?;
        let partitions = info.partitions.len().max(1);
        let max_message_bytes = info.max_message_bytes as usize;
        let sticky = (random() % partitions as u64) as i32;
        let state = Mutex::new(State {
            partition_queues: BTreeMap::new(),
            busy: Default::default(),
            partitions,
            max_message_bytes,
            sticky,
            transaction,
        });
        let room = Semaphore::new(options.buffer_bytes);
        let shared = Arc::new(ProducerState {
            client: self.clone(),
            topic: topic.into(),
            options,
            state,
            room,
            work: Notify::new(),
        });
        Ok(Producer { _sender: spawn(sender::run(shared.clone())), shared })
    }
}

impl Producer {
    /// Queues a record, waiting while the buffer is full. Keys are spread as by Kafka's Java client.
    pub async fn send(&self, record: Record) -> Result<Delivery> {
        self.enqueue(None, &record).await
    }

    /// Like [`Producer::send`], to a partition of your choice.
    pub async fn send_to(&self, partition: i32, record: Record) -> Result<Delivery> {
        self.enqueue(Some(partition), &record).await
    }

    /// How many partitions the topic has.
    pub fn partitions(&self) -> usize {
        self.shared.state.lock().partitions
    }

    /// The largest record that the topic takes uncompressed.
    pub fn max_message_bytes(&self) -> usize {
        self.shared.state.lock().max_message_bytes
    }

    async fn enqueue(&self, partition: Option<i32>, record: &Record) -> Result<Delivery> {
        let ProducerState { topic, options, room, .. } = &*self.shared;
        let size = Builder::size_bound(record);
        let cost = size.min(options.buffer_bytes);
        let permit = match room.try_acquire_many(cost as u32) {
            Ok(permit) => permit,
            Err(_) => room.acquire_many(cost as u32).await.map_err(|_| closed())?,
        };
        let state = &mut *self.shared.state.lock();
        let count = state.partitions;
        let max_bytes = state.max_message_bytes;
        let limit = if options.compression == Compression::None { max_bytes } else { MAX_DECOMPRESSED_BYTES };
        let plain = [&record.key, &record.value].into_iter().flatten().map(|bytes| bytes.len()).sum::<usize>();
        ensure!(
            plain + HEADER_BYTES < limit,
            MessageTooLarge,
            "a record of {plain} bytes is too large: topic {topic:?} has a max.message.bytes of {max_bytes}"
        );
        let chosen = partition.or_else(|| record.key.as_ref().map(|key| partition_for_key(key, count)));
        let index = chosen.unwrap_or(state.sticky);
        if index as usize >= count {
            return Err(Error::no_such_partition(topic, index, count));
        }

        let new_partition_queue =
            || PartitionQueue::new(index, state.transaction.as_ref().map(ProducerIdentity::id_and_epoch));
        let partition_queue = state.partition_queues.entry(index).or_insert_with(new_partition_queue);
        let closed =
            partition_queue.close_if_over(options.batch_bytes.min(max_bytes).saturating_sub(size), options.compression);
        let partition_queue::Pushed { delivery, opened_batch } =
            partition_queue.push(record, cost, wall_ms(), || now_ms() + self.shared.client.timeout_ms);
        permit.forget();
        if closed && chosen.is_none() {
            state.sticky = (index + 1) % count as i32;
        }
        if opened_batch {
            state.busy.insert(index);
            self.shared.work.notify_one();
        }
        Ok(delivery)
    }

    /// Waits for every record sent so far, and returns the first error among those that were still under way.
    pub async fn flush(&self) -> Result<()> {
        let waiting: Vec<Delivery> =
            self.shared.state.lock().partition_queues.values().flat_map(PartitionQueue::deliveries).collect();
        futures::future::join_all(waiting.into_iter().map(Delivery::into_future))
            .await
            .into_iter()
            .try_for_each(|result| result.map(drop))
    }
}
