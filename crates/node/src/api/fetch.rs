//! Reading records and offsets.

use super::{Caller, MAX_WAIT_MS};
use crate::broker::{Asked, Replica, Served};
use crate::{Charge, Node};
use futures::future::{join_all, select_all};
use minikafka_runtime::{now_ms, within};
use minikafka_types::api::*;
use minikafka_types::transaction::Aborted;
use minikafka_types::{Code, Error, LeaderEpoch, Offset, Result, batch, ensure, error, records};
use std::collections::BTreeMap;
use std::sync::Arc;

const DEFAULT_FETCH_BYTES: usize = 1 << 20;
const MAX_FETCH_BYTES: usize = 16 << 20;
/// For the records of one answer that is not raw. The largest record fits.
const MAX_DECODED_BYTES: usize = 65 << 20;
/// After copying and checking this much, a fetch lets the writes that share its thread go first.
const LONG_READ_BYTES: usize = 128 << 10;

fn limit(max_bytes: u32) -> usize {
    if max_bytes == 0 { DEFAULT_FETCH_BYTES } else { MAX_FETCH_BYTES.min(max_bytes as usize) }
}

struct Gathered {
    partitions: Vec<PartitionBatches>,
    /// Records were left out for want of room in the budget.
    starved: bool,
    /// A partition has more than what was read of it.
    has_more: bool,
}

/// Its batches, and what the reader must be told of them.
fn shown(served: Served, as_stored: bool) -> Result<PartitionBatches> {
    let batches = served.batches?;
    if !as_stored {
        return Ok(PartitionBatches {
            batches: Aborted::new(&served.aborted).blank_out(batches),
            ..Default::default()
        });
    }
    let aborted = served.aborted.iter();
    let aborted =
        aborted.map(|range| AbortedTransaction { producer_id: range.producer_id, first_offset: range.first_offset.0 });
    Ok(PartitionBatches { batches, aborted: aborted.collect(), ..Default::default() })
}

async fn read_all(request: &FetchBatchesRequest, replicas: &[Result<Arc<Replica>>], mut charge: Charge) -> Gathered {
    let mut room = limit(request.max_bytes);
    let mut gathered = Gathered { partitions: Vec::with_capacity(replicas.len()), starved: false, has_more: false };
    let mut first = true;
    for (position, replica) in request.positions.iter().zip(replicas) {
        let asked = Asked {
            offset: Offset(position.offset),
            leader_epoch: position.leader_epoch.map(LeaderEpoch),
            max_bytes: limit(position.max_bytes).min(room),
            isolation: request.isolation(),
        };
        let served = match replica {
            Ok(replica) => replica.read(asked).await,
            Err(error) => Err(error.clone()),
        };
        let mut part =
            PartitionBatches { high_watermark: -1, last_stable_offset: -1, start_offset: -1, ..Default::default() };
        let mut readable_end = Offset::NONE;
        if let Ok(readable) = served.as_ref().map(|served| served.readable) {
            part.high_watermark = readable.high_watermark.0;
            part.last_stable_offset = readable.last_stable_offset.0;
            part.start_offset = readable.start.0;
            part.unsettled = readable.watermark_trails;
            readable_end = readable.end;
        }
        match served.and_then(|served| shown(served, request.as_stored)) {
            Ok(read) if read.batches.is_empty() => {}
            Ok(read) if !charge.grow(read.batches.len()) => {
                room = 0;
                gathered.starved = true;
            }
            // Only the first batch of an answer may be over the limit; that one must be, or its consumer would be stuck.
            Ok(PartitionBatches { batches, aborted, .. }) if first || batches.len() <= room => {
                room = room.saturating_sub(batches.len());
                first = false;
                gathered.has_more |=
                    batch::headers(&batches).last().is_some_and(|last| last.end_offset() < readable_end);
                part.batches = batches;
                part.aborted = aborted;
            }
            Err(error) if error.code != Code::OffsetNotAvailable => part.error = Some(error.into()),
            _ => {}
        }
        if part.batches.len() > LONG_READ_BYTES {
            tokio::task::yield_now().await;
        }
        gathered.partitions.push(part);
    }
    gathered
}

impl Node {
    pub(super) async fn fetch_batches(&self, caller: &Caller, request: &FetchBatchesRequest) -> FetchBatchesResponse {
        let deadline = now_ms() + MAX_WAIT_MS.min(request.max_wait_ms.into());
        let replicas: Vec<_> = request
            .positions
            .iter()
            .map(|position| self.led(caller, Operation::Read, &position.topic, position.partition))
            .collect();
        loop {
            let changes: Vec<_> =
                replicas.iter().flatten().map(|replica| Box::pin(replica.changed.notified())).collect();
            let Gathered { partitions, starved, has_more } =
                read_all(request, &replicas, self.answer_budget().account().charge(0)).await;
            let bytes: usize = partitions.iter().map(|part| part.batches.len()).sum();
            let enough = bytes >= (request.min_bytes as usize).clamp(1, limit(request.max_bytes));
            let sendable = enough || has_more || (starved && bytes > 0);
            if sendable
                || now_ms() >= deadline
                || changes.is_empty()
                || partitions.iter().any(|part| part.error.is_some())
            {
                for part in partitions.iter() {
                    self.context.metrics.served(&part.batches);
                }
                return FetchBatchesResponse { partitions };
            }
            drop(partitions);
            let room = self.answer_budget().room();
            let news = async { if starved { room.await } else { drop(select_all(changes).await) } };
            within(deadline.saturating_sub(now_ms()), news).await;
        }
    }

    pub(super) async fn fetch(&self, caller: &Caller, request: FetchRequest) -> Result<FetchResponse> {
        if let Some(leader) = self.other_leader(caller, &request.topic, request.partition) {
            return self.forward(caller, leader, request).await;
        }
        let FetchRequest { topic, partition, offset, max_wait_ms, max_bytes, raw, isolation } = request;
        let positions = vec![Position { topic, partition, offset, leader_epoch: None, max_bytes }];
        let read = FetchBatchesRequest { positions, max_wait_ms, max_bytes, min_bytes: 1, isolation, as_stored: false };
        let part = self.fetch_batches(caller, &read).await.partitions.remove(0);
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
            let decoded = records::decode_within(&header, &batch, Offset(offset), room)?;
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
