//! Reading records and offsets.

mod calls;
mod reading;
mod sessions;

pub use reading::{PartitionRef, Terms, TopicRef, Wanted, limit};
pub use sessions::{Naming, SessionAnswer, SessionRequest};

use crate::caller::Caller;
use crate::context::Context;
use crate::forwarding::Forwarder;
use crate::local_replicas::LocalReplicas;
use crate::quotas::Quotas;
use futures::future::join_all;
use minikafka_record::compression::Compression;
use minikafka_record::{batch, records};
use minikafka_runtime::compute;
use minikafka_types::api::*;
use minikafka_types::{Error, Offset, Result, ensure, error};
use reading::Reading;
use sessions::FetchSessions;
use std::collections::BTreeMap;
use std::sync::Arc;

/// For the records of one answer that is not raw. The largest record fits.
const MAX_DECODED_BYTES: usize = 65 << 20;
const QUICK_BATCH_BYTES: usize = 1024;

pub struct Fetch {
    pub(crate) context: Arc<Context>,
    pub(crate) forwarder: Forwarder,
    pub(crate) replicas: LocalReplicas,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) sessions: FetchSessions,
}

impl Fetch {
    /// The topic's present name.
    pub fn name_of(&self, topic: &TopicRef) -> Result<Arc<str>> {
        topic.name(&self.context)
    }

    /// Like [`Self::fetch`], from the partition's leader, wherever that is.
    pub(crate) async fn fetch_anywhere(&self, caller: &Caller, request: FetchRequest) -> Result<FetchResponse> {
        match self.forwarder.other_leader(caller, &request.topic, request.partition) {
            Some(leader) => self.forwarder.forward(caller, leader, request).await,
            None => self.fetch(caller, request).await,
        }
    }

    pub(crate) async fn fetch_batches(&self, caller: &Caller, request: FetchBatchesRequest) -> FetchBatchesResponse {
        let terms = Terms {
            max_wait_ms: request.max_wait_ms,
            min_bytes: request.min_bytes,
            max_bytes: request.max_bytes,
            isolation: request.isolation(),
            as_stored: request.as_stored,
        };
        let mut reading = Reading::default();
        reading.rack = request.rack;
        for Position { topic, partition, offset, leader_epoch, max_bytes } in request.positions {
            let partition_ref = PartitionRef { topic: TopicRef::Name(topic.into()), partition };
            reading.add(Wanted { partition_ref, offset, leader_epoch, max_bytes });
        }
        FetchBatchesResponse { partitions: self.read(caller, &mut reading, terms).await.into_values().collect() }
    }

    pub(crate) async fn fetch(&self, caller: &Caller, request: FetchRequest) -> Result<FetchResponse> {
        let FetchRequest { topic, partition, offset, max_wait_ms, max_bytes, raw, isolation } = request;
        let positions = vec![Position { topic, partition, offset, leader_epoch: None, max_bytes }];
        let read =
            FetchBatchesRequest { positions, max_wait_ms, max_bytes, min_bytes: 1, isolation, ..Default::default() };
        let part = self.fetch_batches(caller, read).await.partitions.remove(0);
        Error::check(part.error)?;
        let if_settled = |offset| if part.unsettled { -1 } else { offset };
        let mut response = FetchResponse {
            next_offset: offset,
            high_watermark: if_settled(part.high_watermark),
            last_stable_offset: if_settled(part.last_stable_offset),
            start_offset: part.start_offset,
            ..Default::default()
        };
        let mut size = 0;
        let mut room = MAX_DECODED_BYTES;
        for batch in batch::split(part.batches.clone()) {
            let (header, batch) = batch?;
            response.next_offset = header.end_offset().0;
            if raw {
                continue;
            }
            // What a batch holds once it is unpacked cannot be told beforehand, but a tiny one holds little.
            let may_be_large = header.compression()? != Compression::None && batch.len() > QUICK_BATCH_BYTES;
            let decoded = compute(may_be_large, || records::decode_within(&header, &batch, Offset(offset), room))?;
            size += decoded.records.iter().map(records::Builder::size_bound).sum::<usize>();
            room -= decoded.memory;
            response.records.extend(decoded.records);
            response.next_offset = decoded.next_offset.0;
            ensure!(
                response.next_offset > offset,
                MessageTooLarge,
                "the record at offset {offset} has too many headers to decode here; fetch it raw"
            );
            // The limit holds for what the caller gets, however well it was compressed.
            if size >= limit(max_bytes) || decoded.next_offset < header.end_offset() {
                break;
            }
        }
        Ok(FetchResponse { batches: if raw { part.batches } else { Default::default() }, ..response })
    }

    pub(crate) async fn list_offsets(&self, caller: &Caller, request: ListOffsetsRequest) -> ListOffsetsResponse {
        let failed =
            |error: Error| FoundOffset { error: Some(error.into()), offset: -1, timestamp: -1, leader_epoch: -1 };
        let mut offsets = vec![failed(crate::peers::unexpected()); request.queries.len()];
        let mut by_leader = BTreeMap::<_, (Vec<usize>, Vec<OffsetQuery>)>::new();
        for (index, query) in request.queries.into_iter().enumerate() {
            match self.forwarder.other_leader(caller, &query.topic, query.partition).filter(|_| !request.direct) {
                Some(leader) => by_leader.entry(leader).or_default().extend([(index, query)]),
                None => offsets[index] = self.find_offset(caller, &query).await.unwrap_or_else(failed),
            }
        }
        let asked = by_leader.into_iter().map(|(leader, (indexes, queries))| async move {
            (indexes, self.forwarder.forward(caller, leader, ListOffsetsRequest { queries, direct: true }).await)
        });
        for (indexes, answer) in join_all(asked).await {
            let found = answer.map_or_else(|error| vec![failed(error); indexes.len()], |answer| answer.offsets);
            for (index, found) in indexes.into_iter().zip(found) {
                offsets[index] = found;
            }
        }
        ListOffsetsResponse { offsets }
    }

    async fn find_offset(&self, caller: &Caller, query: &OffsetQuery) -> Result<FoundOffset> {
        let seek =
            Seek::try_from(query.seek).map_err(|_| error!(InvalidRequest, "{} is no kind of seek", query.seek))?;
        self.replicas.led(caller, Operation::Describe, &query.topic, query.partition)?.find_offset(seek, query).await
    }
}
