//! Reading records and offsets.

use super::Caller;
use super::reading::{Reading, Source, Terms, TopicRef, Wanted, limit};
use crate::Node;
use futures::future::join_all;
use minikafka_runtime::compute;
use minikafka_types::api::*;
use minikafka_types::compression::Compression;
use minikafka_types::{Error, Offset, Result, batch, ensure, error, records};
use std::collections::BTreeMap;

/// For the records of one answer that is not raw. The largest record fits.
const MAX_DECODED_BYTES: usize = 65 << 20;
const QUICK_BATCH_BYTES: usize = 1024;

impl Node {
    pub(super) async fn fetch_batches(&self, caller: &Caller, request: FetchBatchesRequest) -> FetchBatchesResponse {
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
            let source = Source { topic: TopicRef::Name(topic.into()), partition };
            reading.add(Wanted { source, offset, leader_epoch, max_bytes });
        }
        FetchBatchesResponse { partitions: self.read(caller, &mut reading, terms).await.into_values().collect() }
    }

    pub(super) async fn fetch(&self, caller: &Caller, request: FetchRequest) -> Result<FetchResponse> {
        if let Some(leader) = self.other_leader(caller, &request.topic, request.partition) {
            return self.forward(caller, leader, request).await;
        }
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

    pub(super) async fn list_offsets(&self, caller: &Caller, request: ListOffsetsRequest) -> ListOffsetsResponse {
        let failed =
            |error: Error| FoundOffset { error: Some(error.into()), offset: -1, timestamp: -1, leader_epoch: -1 };
        let mut offsets = vec![failed(crate::peers::unexpected()); request.queries.len()];
        let mut by_leader = BTreeMap::<_, (Vec<usize>, Vec<OffsetQuery>)>::new();
        for (index, query) in request.queries.into_iter().enumerate() {
            match self.other_leader(caller, &query.topic, query.partition).filter(|_| !request.direct) {
                Some(leader) => by_leader.entry(leader).or_default().extend([(index, query)]),
                None => offsets[index] = self.find_offset(caller, &query).await.unwrap_or_else(failed),
            }
        }
        let asked = by_leader.into_iter().map(|(leader, (indexes, queries))| async move {
            (indexes, self.forward(caller, leader, ListOffsetsRequest { queries, direct: true }).await)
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
        self.led(caller, Operation::Describe, &query.topic, query.partition)?.find_offset(seek, query).await
    }
}
