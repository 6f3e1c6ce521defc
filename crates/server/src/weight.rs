//! What working on a request takes in memory, beside its own bytes. Each item of a list gets a result of its own.

use minikafka_types::rpc::Request;
use minikafka_types::{Result, ensure};

/// For an item as it is decoded, passed to the node, answered and encoded.
pub const ITEM_BYTES: usize = 512;
/// A name is copied this often for each item that it applies to, as into its result and an error's text.
pub const NAME_COPIES: usize = 4;
const MAX_WEIGHT: usize = 128 << 20;

pub fn check(weight: usize) -> Result<usize> {
    ensure!(weight <= MAX_WEIGHT, MessageTooLarge, "the request names too many things at once; split it up");
    Ok(weight)
}

/// The match has no catch-all, so a new call does not compile without a weight.
pub fn of(request: &Request) -> Result<usize> {
    let list = |items: usize, shared_name: &str| items * (ITEM_BYTES + NAME_COPIES * shared_name.len());
    check(match request {
        Request::FetchBatches(request) => list(request.positions.len(), ""),
        Request::ListOffsets(request) => list(request.queries.len(), ""),
        Request::Metadata(request) => list(request.topics.len(), ""),
        Request::CommitOffsets(request) => list(request.offsets.len(), &request.group),
        Request::CommitOffsetsInTransaction(request) => {
            request.offsets.as_ref().map_or(0, |commit| list(commit.offsets.len(), &commit.group))
        }
        Request::DeleteOffsets(request) => list(request.partitions.len(), &request.group),
        Request::GroupHeartbeat(request) => {
            let topics = request.topics.as_ref().map_or(0, |topics| topics.names.len());
            list(topics + request.owned.as_ref().map_or(0, |owned| owned.partitions.len()), "")
        }
        Request::ShareGroupHeartbeat(request) => {
            list(request.topics.as_ref().map_or(0, |topics| topics.names.len()), "")
        }
        Request::ShareFetch(request) => list(request.partitions.len(), ""),
        Request::ShareAcknowledge(request) => {
            list(request.partitions.iter().map(|partition| 1 + partition.acknowledgements.len()).sum(), "")
        }
        Request::ResetShareOffsets(request) => list(request.offsets.len(), &request.group),
        Request::CreateTopic(request) => list(request.assignment.len() + request.configs.len(), ""),
        Request::CreateTopics(request) => {
            list(request.topics.iter().map(|topic| 1 + topic.assignment.len() + topic.configs.len()).sum(), "")
        }
        Request::AlterTopic(request) => list(request.set.len() + request.unset.len(), ""),
        Request::AlterSettings(request) => list(request.set.len() + request.unset.len(), ""),
        Request::AlterQuota(request) => list(request.entity.len() + request.set.len() + request.unset.len(), ""),
        Request::CreateMirror(request) => list(request.configs.len(), ""),
        Request::CheckMirror(request) => list(request.mirror.as_ref().map_or(0, |mirror| mirror.configs.len()), ""),
        Request::ImportUsers(request) => list(request.credentials.len(), ""),
        Request::AlterMirror(request) => list(request.set.len() + request.unset.len(), ""),
        Request::PromoteMirror(request) => list(request.topics.len(), ""),
        Request::LogLevels(request) => list(request.set.len() + request.unset.len(), ""),
        Request::AddPartitions(request) => list(request.assignment.len(), ""),
        Request::AlterUser(request) => list(request.set.len(), ""),
        Request::AlterAcls(request) => list(request.add.len() + request.remove.len(), ""),
        // They become one batch with one result, but may wait for another broker as they are.
        Request::Produce(request) => {
            let headers: usize = request.records.iter().map(|record| record.headers.len()).sum();
            (request.records.len() + headers) * size_of::<minikafka_types::api::Record>()
        }
        Request::Fetch(_)
        | Request::InitProducer(_)
        | Request::InitTransactions(_)
        | Request::EndTransaction(_)
        | Request::ReleaseTransactionalId(_)
        | Request::ListTransactions(_)
        | Request::DescribeTransaction(_)
        | Request::AbortTransaction(_)
        | Request::DescribeProducers(_)
        | Request::AbortInPartition(_)
        | Request::FetchOffsets(_)
        | Request::DescribeGroup(_)
        | Request::ListGroups(_)
        | Request::DeleteGroup(_)
        | Request::DescribeSettings(_)
        | Request::DeleteTopic(_)
        | Request::Trim(_)
        | Request::ClusterStatus(_)
        | Request::ListEvents(_)
        | Request::DescribeReplicas(_)
        | Request::DescribeTraffic(_)
        | Request::QuorumStatus(_)
        | Request::ChangeQuorum(_)
        | Request::RaiseFormatLevel(_)
        | Request::Reassign(_)
        | Request::Rebalance(_)
        | Request::Drain(_)
        | Request::Elect(_)
        | Request::ListQuotas(_)
        | Request::DeleteMirror(_)
        | Request::ReadMirrorSource(_)
        | Request::DescribeMirrors(_)
        | Request::ListUsers(_)
        | Request::ListAcls(_) => 0,
    })
}
