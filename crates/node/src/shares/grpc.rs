//! ShareFetch and ShareAcknowledge of the gRPC API, which have no sessions.

use super::{SharePartitionAnswer, SharePartitionRequest, ShareRequest, Shares};
use crate::fetch::{PartitionRef, TopicRef};
use crate::{caller::Caller, groups::outcomes};
use minikafka_record::{batch, records};
use minikafka_runtime::random;
use minikafka_types::api::*;
use minikafka_types::{Offset, Result, ensure};

const DEFAULT_RECORDS: u32 = 500;

fn partition_ref(topic: &str, partition: i32) -> PartitionRef {
    PartitionRef { topic: TopicRef::Name(topic.into()), partition }
}

fn delivered(topic: &str, partition_answer: SharePartitionAnswer, into: &mut Vec<SharedRecord>) -> Result<()> {
    let mut deliveries = partition_answer.deliveries.iter().peekable();
    for batch in batch::split(partition_answer.batches) {
        let (header, batch) = batch?;
        for record in records::decode(&header, &batch, Offset(deliveries.peek().map_or(0, |next| next.first_offset)))? {
            while deliveries.next_if(|next| next.end_offset <= record.offset).is_some() {}
            if let Some(delivery) = deliveries.peek().filter(|next| next.first_offset <= record.offset) {
                let partition = partition_answer.partition_ref.partition;
                into.push(SharedRecord {
                    topic: topic.into(),
                    partition,
                    record: Some(record),
                    delivery_count: delivery.count,
                });
            }
        }
    }
    Ok(())
}

impl Shares {
    pub(crate) async fn share_fetch(
        &self,
        caller: &Caller,
        mut request: ShareFetchRequest,
    ) -> Result<ShareFetchResponse> {
        ensure!(!request.partitions.is_empty(), InvalidRequest, "name the partitions to take records from");
        let leader_of = |at: &TopicPartition| self.forwarder.other_leader(caller, &at.topic, at.partition);
        let leader = leader_of(&request.partitions[0]);
        request.partitions.retain(|at| leader_of(at) == leader);
        if let Some(leader) = leader {
            return self.forwarder.forward(caller, leader, request).await;
        }
        let begin = request.begin.map(|_| (request.begin(), request.begin_timestamp));
        let is_place = |(seek, _)| [Seek::Start, Seek::End, Seek::Time].contains(&seek);
        ensure!(begin.is_none_or(is_place), InvalidRequest, "a group begins at the start, at the end or at a time");
        let partition_request = |at: &TopicPartition| SharePartitionRequest {
            partition_ref: partition_ref(&at.topic, at.partition),
            acknowledgements: Vec::new(),
            release_rest: false,
            wants_records: true,
        };
        let asked = if request.max_records == 0 { DEFAULT_RECORDS } else { request.max_records };
        let share_request = ShareRequest {
            isolation: Some(request.isolation()),
            group: request.group,
            member_id: request.member_id,
            partition_requests: request.partitions.iter().map(partition_request).collect(),
            max_records: if request.only_wait { 0 } else { asked },
            max_bytes: request.max_bytes,
            max_wait_ms: request.max_wait_ms,
            begin,
            retry_token: if request.retry_token == 0 { random() } else { request.retry_token },
        };
        let answer = self.share(caller, share_request).await?;
        let mut records = Vec::new();
        let mut failure = Ok(());
        for (at, partition_answer) in request.partitions.iter().zip(answer.partitions) {
            failure =
                failure.and(partition_answer.fetched.clone()).and(delivered(&at.topic, partition_answer, &mut records));
        }
        // Records that were taken must reach the member. The next fetch meets the error again.
        if records.is_empty() {
            failure?;
        }
        Ok(ShareFetchResponse { records, lock_ms: answer.lock_ms as u32, is_available: answer.is_available })
    }

    pub(crate) async fn share_acknowledge(
        &self,
        caller: &Caller,
        request: ShareAcknowledgeRequest,
    ) -> Result<OffsetOutcomes> {
        let ShareAcknowledgeRequest { group, member_id, partitions, release_rest } = request;
        let partition_request = |at: SharePartition| SharePartitionRequest {
            partition_ref: partition_ref(&at.topic, at.partition),
            acknowledgements: at.acknowledgements,
            release_rest,
            wants_records: false,
        };
        let partition_requests = partitions.into_iter().map(partition_request).collect();
        let answer =
            self.share(caller, ShareRequest { group, member_id, partition_requests, ..Default::default() }).await?;
        Ok(outcomes(answer.partitions.into_iter().map(|partition_answer| partition_answer.acknowledged).collect()))
    }
}
