//! Telling a connection what became of a producer's first batch, so that no later one overtakes it.

use crate::caller::Caller;
use minikafka_record::batch::Header;
use minikafka_replica::{Beginning, Pipeline};
use minikafka_types::api::ProduceRequest;
use minikafka_types::{Code, Result};
use parking_lot::Mutex;

pub struct Attempt<'a> {
    /// Where a partition that does not know the producer lets its sequence begin.
    pub beginning: Beginning,
    first_batch: Option<FirstBatch<'a>>,
}

struct FirstBatch<'a> {
    pipeline: &'a Mutex<Pipeline>,
    header: Header,
    topic: String,
    partition: i32,
}

impl<'a> Attempt<'a> {
    pub fn begin(caller: &'a Caller, request: &ProduceRequest, header: Option<Header>) -> Self {
        let idempotent = header.filter(|header| header.producer_id >= 0);
        let (Some(pipeline), Some(header)) = (&caller.pipeline, idempotent) else {
            return Self { beginning: Beginning::AtZero, first_batch: None };
        };
        let partition = request.partition.unwrap_or(0);
        let is_first = header.base_sequence == 0;
        Self {
            beginning: pipeline.lock().beginning(&header, partition),
            first_batch: is_first.then(|| FirstBatch { pipeline, header, topic: request.topic.clone(), partition }),
        }
    }

    pub fn finish<T>(self, outcome: &Result<T>) {
        let Some(FirstBatch { pipeline, header, topic, partition }) = self.first_batch else { return };
        let partition_knows_producer = match outcome {
            Ok(_) => true,
            Err(error) => matches!(error.code, Code::OutOfOrderSequence | Code::InvalidProducerEpoch),
        };
        if partition_knows_producer {
            pipeline.lock().on_taken(&header, &topic, partition);
        } else {
            pipeline.lock().on_refused(&header, &topic, partition);
        }
    }
}
