//! Bringing partitions into a transaction, before its first write to each (KIP-890).

use super::{Transactions, given};
use crate::caller::Caller;
use crate::coordinator::partition_of;
use crate::groups::outcomes;
use crate::peers::unexpected;
use minikafka_types::api::*;
use minikafka_types::internal::{Enlist, Enlisted, FencingToken, peer_request::Body, peer_response::Body as Answer};
use minikafka_types::transaction::Protocol;
use minikafka_types::{Code, Error, Millis, OFFSETS_TOPIC, Result, ensure, error};

const ENLIST_MS: Millis = 5000;

/// A partition, as a request names it.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub topic: &'a str,
    pub partition: i32,
}

impl Transactions {
    /// On the coordinator.
    pub(crate) async fn serve_enlist(&self, request: Enlist) -> Result<Enlisted> {
        let token = self.drive(&request.transactional_id, |machine, now| machine.enlist(&request, now)).await?;
        Ok(Enlisted { token })
    }

    fn enlisting(&self, producer: &ProducerIdentity, partitions: &[Named], verify_only: bool) -> Result<Enlist> {
        let image = self.context.image();
        let transactional_id = producer.transactional_id.clone();
        let producer = producer.id_and_epoch();
        let mut request = Enlist { transactional_id, producer, partitions: Vec::new(), verify_only, synced: true };
        for run in partitions.chunk_by(|one, next| one.topic == next.topic) {
            let topic = image.topic(run[0].topic)?;
            for named in run {
                request.partitions.push(topic.partition(named.partition)?.key());
            }
        }
        Ok(request)
    }

    /// Asks the coordinator, wherever it is, for partitions that this broker leads.
    async fn confirm(
        &self,
        producer: &ProducerIdentity,
        partitions: &[Named<'_>],
        protocol: Protocol,
    ) -> Result<FencingToken> {
        let coordinator = self.find_transaction_coordinator(&Caller::node(), &producer.transactional_id).await?;
        let request = self.enlisting(producer, partitions, protocol == Protocol::First)?;
        if coordinator == self.context.config.id {
            return Ok(self.serve_enlist(request).await?.token);
        }
        let context = &self.context;
        match context.ask_broker(&context.data_peers, coordinator, Body::Enlist(request), ENLIST_MS).await? {
            Answer::Enlisted(enlisted) => Ok(enlisted.token),
            _ => Err(unexpected()),
        }
    }

    /// Readies partitions for the producer's writes, with at most one call to its coordinator.
    ///
    /// One that the caller may not write to, or that is not led here, is left for its write to refuse.
    pub async fn enlist(
        &self,
        caller: &Caller,
        producer: &ProducerIdentity,
        partitions: &[Named<'_>],
        protocol: Protocol,
    ) -> Result<()> {
        let id = &producer.transactional_id;
        self.authorizer.require(caller, Operation::Write, Resource::TransactionalId, id)?;
        let writer = producer.id_and_epoch();
        let mut names = Vec::new();
        let mut replicas = Vec::new();
        for named in partitions.iter().filter(|named| !self.context.image().is_internal(named.topic)) {
            let Ok(replica) = self.replicas.led(caller, Operation::Write, named.topic, named.partition) else {
                continue;
            };
            if let Some(leader_epoch) = replica.needs_enlisting(writer) {
                names.push(*named);
                replicas.push((replica, leader_epoch));
            }
        }
        if names.is_empty() {
            return Ok(());
        }
        let token = self.confirm(producer, &names, protocol).await.map_err(|cause| {
            // The one code after which every producer sends the same batch to the same broker again.
            let code = if cause.code.is_retriable() { Code::NotEnoughReplicas } else { cause.code };
            Error::new(code, cause.message)
        })?;
        for (replica, leader_epoch) in replicas {
            replica.on_enlisted(writer, token, leader_epoch);
        }
        Ok(())
    }

    /// For producers of the first protocol, on their coordinator. All partitions are added, or none.
    pub async fn add_to_transaction(
        &self,
        caller: &Caller,
        producer: &ProducerIdentity,
        partitions: &[Named<'_>],
    ) -> Result<Vec<Result<()>>> {
        self.authorizer.require(caller, Operation::Write, Resource::TransactionalId, &producer.transactional_id)?;
        let check = |named: &Named| {
            ensure!(
                !self.context.image().is_internal(named.topic),
                TopicAuthorizationFailed,
                "only coordinators write there"
            );
            self.authorizer.partition_for(caller, Operation::Write, named.topic, named.partition).map(drop)
        };
        let checked: Vec<Result<()>> = partitions.iter().map(check).collect();
        if checked.iter().any(Result::is_err) {
            let untried = Err(error!(OperationNotAttempted, "another partition was refused"));
            return Ok(checked.into_iter().map(|outcome| outcome.and(untried.clone())).collect());
        }
        self.serve_enlist(self.enlisting(producer, partitions, false)?).await?;
        Ok(checked)
    }

    /// Likewise, for the partition that holds a group's offsets.
    pub async fn add_group_to_transaction(
        &self,
        caller: &Caller,
        producer: &ProducerIdentity,
        group: &str,
    ) -> Result<()> {
        self.authorizer.require(caller, Operation::Write, Resource::TransactionalId, &producer.transactional_id)?;
        self.authorizer.require(caller, Operation::Read, Resource::Group, group)?;
        self.groups.find_coordinator(caller, group).await?;
        self.serve_enlist(self.enlisting(producer, &[offsets_partition(group)], false)?).await.map(drop)
    }

    /// On the group's coordinator. It is never passed on.
    pub async fn commit_in_transaction(
        &self,
        caller: &Caller,
        request: CommitOffsetsInTransactionRequest,
        protocol: Protocol,
    ) -> Result<OffsetOutcomes> {
        let producer = given(&request.producer)?;
        let offsets = request.offsets.ok_or_else(|| error!(InvalidRequest, "the request names no group"))?;
        self.authorizer.require(caller, Operation::Write, Resource::TransactionalId, &producer.transactional_id)?;
        self.authorizer.require(caller, Operation::Read, Resource::Group, &offsets.group)?;
        minikafka_groups::check_name(&offsets.group)?;
        let place = offsets_partition(&offsets.group);
        // Before the question, so that this same machine gets any marker that overtakes the answer.
        let shard = self.groups.coordinators()?.shard(place.partition).await?;
        let token = self.confirm(producer, &[place], protocol).await.map_err(|cause| {
            let code = if cause.code.is_retriable() { Code::CoordinatorLoading } else { cause.code };
            Error::new(code, cause.message)
        })?;
        let lookup = |topic: &str, partition| self.authorizer.partition_for(caller, Operation::Read, topic, partition);
        let writer = producer.id_and_epoch();
        shard.run(|groups, now| groups.commit_in_transaction(offsets, writer, token, &lookup, now)).await.map(outcomes)
    }
}

fn offsets_partition(group: &str) -> Named<'static> {
    Named { topic: OFFSETS_TOPIC, partition: partition_of::<minikafka_groups::Coordinator>(group) }
}
