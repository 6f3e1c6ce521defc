//! Writing records, and trimming them away.

use super::{Caller, DEFAULT_WAIT_MS, MAX_WAIT_MS, Named, coordinators::is_reserved};
use crate::metrics::{Direction, Metrics};
use crate::{Node, broker::Appended};
use futures::{Stream, StreamExt};
use minikafka_metadata::quotas::Allowance;
use minikafka_replica::Beginning;
use minikafka_runtime::{random, wall_ms, within};
use minikafka_types::api::*;
use minikafka_types::batch::Header;
use minikafka_types::internal::ProducerIdAndEpoch;
use minikafka_types::transaction::Protocol;
use minikafka_types::{Code, Error, Offset};
use minikafka_types::{Millis, Result, compression::Compression, ensure, error, intake, partition_for_key, records};
use std::sync::Arc;
use tokio::{sync::oneshot, time::Instant};

/// Writes of one stream that may wait for their replicas at once.
const MAX_UNANSWERED: usize = 4096;

/// A write that has its place in the log, but may not be acknowledged yet.
pub struct PendingProduce {
    response: ProduceResponse,
    committed: Option<oneshot::Receiver<Result<()>>>,
    timeout_ms: Millis,
    began: Instant,
    metrics: Arc<Metrics>,
}

impl PendingProduce {
    pub async fn finish(self) -> Result<ProduceResponse> {
        let Self { response, committed, timeout_ms, began, metrics } = self;
        let late = || {
            Err(error!(
                TimedOut,
                "the replicas did not confirm the write within {timeout_ms} ms; it may still be stored"
            ))
        };
        let outcome = match committed {
            Some(committed) => within(timeout_ms, committed).await.and_then(Result::ok).unwrap_or_else(late),
            None => Ok(()),
        };
        metrics.answered("Produce", began, &outcome);
        outcome.map(|()| response)
    }
}

/// The Rust client begins a new epoch on one code only, in every release.
fn for_rust_producers(error: Error) -> Error {
    if error.code == Code::UnknownProducerId { Error { code: Code::OutOfOrderSequence, ..error } } else { error }
}

fn batch_of(request: &ProduceRequest) -> Result<Vec<u8>> {
    let mut batch = records::encode(&request.records, Compression::None, wall_ms());
    if let Some(producer) = &request.producer {
        let sequence = request.sequence.filter(|_| request.partition.is_some());
        let sequence =
            sequence.ok_or_else(|| error!(InvalidRequest, "in a transaction, give a partition and a sequence"))?;
        producer.id_and_epoch().claim(&mut batch, sequence)?;
    }
    Ok(batch)
}

impl Node {
    /// Appends, so that calls made in order are stored in order. The caller then waits for each at leisure.
    pub async fn begin_produce(&self, caller: &Caller, request: ProduceRequest) -> Result<PendingProduce> {
        self.begin_enlisted(caller, request, None).await
    }

    /// Like [`Self::begin_produce`]. `enlisted` is the outcome of [`Self::enlist`], if that was called for many at once.
    pub async fn begin_enlisted(
        &self,
        caller: &Caller,
        request: ProduceRequest,
        enlisted: Option<&Result<()>>,
    ) -> Result<PendingProduce> {
        let began = Instant::now();
        let partition = request.partition.unwrap_or(0);
        let sequenced =
            caller.pipeline.as_ref().zip(Header::parse(&request.batch).ok().filter(|batch| batch.producer_id >= 0));
        let beginning =
            sequenced.map_or(Beginning::AtZero, |(pipeline, batch)| pipeline.lock().beginning(&batch, partition));
        let first = sequenced.filter(|(_, batch)| batch.base_sequence == 0).map(|first| (first, request.topic.clone()));
        let begun = self.append(caller, request, enlisted, beginning, began).await;
        if let Some(((pipeline, batch), topic)) = first {
            match &begun {
                // With these two, the partition knows the producer.
                Err(error) if !matches!(error.code, Code::OutOfOrderSequence | Code::InvalidProducerEpoch) => {
                    pipeline.lock().on_refused(&batch, &topic, partition)
                }
                _ => pipeline.lock().on_taken(&batch, &topic, partition),
            }
        }
        if begun.is_err() {
            self.context.metrics.answered("Produce", began, &begun);
        }
        begun
    }

    async fn append(
        &self,
        caller: &Caller,
        mut request: ProduceRequest,
        enlisted: Option<&Result<()>>,
        beginning: Beginning,
        began: Instant,
    ) -> Result<PendingProduce> {
        self.require(caller, Operation::Write, Resource::Topic, &request.topic)?;
        self.await_credit(caller, Allowance::ProducedBytes).await;
        let records_bytes: usize = request.records.iter().map(prost::Message::encoded_len).sum();
        self.charge(caller, Allowance::ProducedBytes, (request.batch.len() + records_bytes) as f64);
        let metrics = self.context.metrics.clone();
        let is_internal = is_reserved(&request.topic) && self.image().is_internal(&request.topic);
        ensure!(!is_internal, InvalidTopic, "only coordinators write to {}", request.topic);
        if request.producer.is_some() {
            // An older leader would take it for a plain write.
            self.check_transactions_are_on()?;
        }
        ensure!(
            request.records.is_empty() != request.batch.is_empty(),
            InvalidRequest,
            "give either records or a batch"
        );
        let acks = Acks::try_from(request.acks)
            .map_err(|_| error!(InvalidRequiredAcks, "{} is no value for acks", request.acks))?;
        let timeout_ms =
            if request.timeout_ms == 0 { DEFAULT_WAIT_MS } else { MAX_WAIT_MS.min(request.timeout_ms.into()) };
        let partition = match request.partition {
            Some(partition) => partition,
            None => self.choose_partition(&request)?,
        };
        if !request.direct
            && let Some(leader) = self.other_leader(caller, &request.topic, partition)
        {
            request.partition = Some(partition);
            return Ok(PendingProduce {
                response: self.forward(caller, leader, request).await?,
                committed: None,
                timeout_ms,
                began,
                metrics,
            });
        }
        let replica = self.led_replica(&request.topic, partition)?;
        if request.batch.is_empty() {
            request.batch = batch_of(&request)?.into();
        }
        let config = replica.config();
        replica.check_takes_writes(&config)?;
        let batch = intake::check(&request.batch, &config.intake, wall_ms())?;
        let header = batch.header;
        if header.is_transactional() || request.producer.is_some() {
            ensure!(acks == Acks::All, InvalidRequiredAcks, "a transaction's writes need acks=all");
            match enlisted {
                Some(outcome) => outcome.clone()?,
                None => Box::pin(self.enlist_one(caller, &request, partition, &header)).await?,
            }
        }
        let Appended { base_offset, start, append_time, committed } = replica.append(batch, acks, None, beginning)?;
        metrics.count(Direction::Produced, caller, &request.topic, partition, &request.batch);
        let response = ProduceResponse {
            partition,
            base_offset: base_offset.0,
            request_id: request.request_id,
            error: None,
            start_offset: start.0,
            append_time,
        };
        Ok(PendingProduce { response, committed, timeout_ms, began, metrics })
    }

    async fn enlist_one(
        &self,
        caller: &Caller,
        request: &ProduceRequest,
        partition: i32,
        batch: &Header,
    ) -> Result<()> {
        let nameless = || error!(TransactionalIdAuthorizationFailed, "a transactional batch needs a transactional id");
        let producer = request.producer.as_ref().ok_or_else(nameless)?;
        let agrees = batch.is_transactional() && ProducerIdAndEpoch::of(batch) == producer.id_and_epoch();
        ensure!(agrees, InvalidRecord, "the batch's header does not put it in this producer's transaction");
        self.enlist(caller, producer, &[Named { topic: &request.topic, partition }], Protocol::Second).await
    }

    /// The places of the records for which `topic` has refused `batch`.
    pub fn bad_records(&self, topic: &str, batch: &[u8]) -> Vec<i32> {
        let image = self.image();
        let rules = image.topic(topic).map(|topic| self.config().of_topic(&image, topic).intake);
        rules.map_or(Vec::new(), |rules| intake::bad_records(batch, &rules, wall_ms()))
    }

    /// Appends in the order asked, and answers each write as soon as its outcome is known.
    pub fn produce_all(
        self: Arc<Self>,
        caller: Arc<Caller>,
        requests: impl Stream<Item = ProduceRequest>,
    ) -> impl Stream<Item = ProduceResponse> {
        let begun = requests.then(move |request| {
            let node = self.clone();
            let caller = caller.clone();
            async move {
                node.await_credit(&caller, Allowance::RequestTime).await;
                (
                    request.partition.unwrap_or(-1),
                    request.request_id,
                    node.timed(&caller, node.begin_produce(&caller, request)).await,
                )
            }
        });
        let answers = begun.map(async |(partition, request_id, begun): (i32, u64, Result<PendingProduce>)| {
            let failed = |error: Error| ProduceResponse {
                partition,
                request_id,
                base_offset: -1,
                error: Some(error.into()),
                append_time: None,
                start_offset: -1,
            };
            let outcome = async { begun?.finish().await }.await;
            outcome.map_err(for_rust_producers).unwrap_or_else(failed)
        });
        answers.buffer_unordered(MAX_UNANSWERED)
    }

    fn choose_partition(&self, request: &ProduceRequest) -> Result<i32> {
        let count = self.known_image()?.topic(&request.topic)?.partitions.len();
        ensure!(request.batch.is_empty() || count == 1, InvalidRequest, "a raw batch needs a partition");
        let mut keyed =
            request.records.iter().filter_map(|record| record.key.as_ref()).map(|key| partition_for_key(key, count));
        let first = keyed.next().unwrap_or((random() % count as u64) as i32);
        ensure!(
            keyed.all(|other| other == first),
            InvalidRequest,
            "the keys belong to different partitions: send one request for each"
        );
        Ok(first)
    }

    pub(super) async fn trim(&self, caller: &Caller, request: TrimRequest) -> Result<TrimResponse> {
        if let Some(leader) = self.other_leader(caller, &request.topic, request.partition) {
            return self.forward(caller, leader, request).await;
        }
        let replica = self.led(caller, Operation::Delete, &request.topic, request.partition)?;
        let trimmed =
            within(DEFAULT_WAIT_MS, replica.trim((request.before != -1).then_some(Offset(request.before)))).await;
        let start =
            trimmed.ok_or_else(|| error!(TimedOut, "the followers of {replica} did not confirm the trim"))??;
        Ok(TrimResponse { start_offset: start.0 })
    }
}
