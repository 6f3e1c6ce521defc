//! The calls that a transaction's coordinator answers.

use super::Caller;
use super::groups::MAX_LISTING_BYTES;
use crate::Node;
use crate::coordinator::{Reading, Shard, partition_of};
use minikafka_runtime::{now_ms, within};
use minikafka_txn::{Coordinator, Now, Progress};
use minikafka_types::api::*;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::PartitionKey;
use minikafka_types::rpc::{Request, Response};
use minikafka_types::transaction::{Outcome, Protocol};
use minikafka_types::{Millis, NodeId, Result, TRANSACTIONS_TOPIC, ensure, error};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// How long a call waits for an id's markers. Kafka answers at once, and its clients then pause for 20 ms or more.
const MARKERS_WAIT_MS: Millis = 2000;
const DEFAULT_TIMEOUT_MS: u32 = 60_000;
const LOG_REFUSALS_EVERY_MS: Millis = 10_000;

pub(super) fn given(producer: &Option<ProducerIdentity>) -> Result<&ProducerIdentity> {
    producer.as_ref().ok_or_else(|| error!(InvalidRequest, "the request names no producer"))
}

/// The transactional id whose coordinator a call is for, if it is for one.
pub(super) fn transactional_id_of(request: &Request) -> Option<&str> {
    match request {
        Request::InitTransactions(InitTransactionsRequest { transactional_id, .. })
        | Request::DescribeTransaction(DescribeTransactionRequest { transactional_id })
        | Request::AbortTransaction(AbortTransactionRequest { transactional_id, .. }) => Some(transactional_id),
        Request::EndTransaction(EndTransactionRequest { producer, .. })
        | Request::ReleaseTransactionalId(ReleaseTransactionalIdRequest { producer }) => {
            Some(producer.as_ref().map_or("", |producer| &producer.transactional_id))
        }
        _ => None,
    }
}

impl Node {
    pub(super) fn check_transactions_are_on(&self) -> Result<()> {
        let level = self.image().format_level;
        let Err(refusal) = level.allows("transactions", FormatLevel::THIRD) else { return Ok(()) };
        self.known_image().map_err(|cause| error!(CoordinatorNotAvailable, "{cause}"))?;
        let now = now_ms();
        let is_due = |next: Millis| (now >= next).then_some(now + LOG_REFUSALS_EVERY_MS);
        if self.next_level_warning.try_update(Relaxed, Relaxed, is_due).is_ok() {
            tracing::warn!("a client was refused: {refusal}");
        }
        Err(refusal)
    }

    pub async fn find_transaction_coordinator(&self, caller: &Caller, id: &str) -> Result<NodeId> {
        self.require(caller, Operation::Describe, Resource::TransactionalId, id)?;
        self.check_transactions_are_on()?;
        minikafka_txn::check_id(id)?;
        self.coordinator_of::<Coordinator>(id).await
    }

    async fn transaction_shard(&self, id: &str) -> Result<Arc<Shard<Coordinator>>> {
        self.check_transactions_are_on()?;
        minikafka_txn::check_id(id)?;
        self.coordination()?.transactions.shard(partition_of::<Coordinator>(id)).await
    }

    /// Repeats `call` on the machine of `id`, which must be here, until it is done. The answer is committed.
    pub(super) async fn drive<T>(
        &self,
        id: &str,
        call: impl Fn(&mut Coordinator, Now) -> Result<Progress<T>>,
    ) -> Result<T> {
        let shard = self.transaction_shard(id).await?;
        let deadline = now_ms() + MARKERS_WAIT_MS;
        loop {
            let changed = shard.changed.notified();
            match shard.run_ahead(&call)? {
                Ok(Progress::Done(answer)) => return shard.committed().await.map(|()| answer),
                Ok(Progress::NeedsProducerId) => {
                    // An end may have been decided already.
                    let fresh =
                        self.broker()?.next_producer_id().await.map_err(|error| error.with_unknown_outcome(true))?;
                    shard.run_ahead(|machine, _| machine.give_producer_id(fresh))?;
                }
                Ok(Progress::AwaitsMarkers) => {
                    ensure!(
                        now_ms() < deadline,
                        ConcurrentTransactions,
                        "the last transaction of {id:?} is still ending"
                    );
                    within(deadline.saturating_sub(now_ms()), changed).await;
                }
                Err(refusal) => {
                    // Most refusals are final, so none may come from a coordinator that has been deposed.
                    shard.run_ahead(|machine, _| machine.write_barrier())?;
                    return shard.committed().await.and(Err(refusal));
                }
            }
        }
    }

    /// So that whoever is told of an end can read what it has let through. The outcome stands in any case.
    async fn await_markers(&self, id: &str) {
        let Ok(shard) = self.transaction_shard(id).await else { return };
        let written = async {
            while let changed = shard.changed.notified()
                && shard.peek(|machine| machine.is_writing_markers(id)) == Some(true)
            {
                changed.await;
            }
        };
        within(MARKERS_WAIT_MS, written).await;
    }

    /// Returns as soon as the outcome is decided. It is never passed on.
    pub async fn end_transaction(
        &self,
        caller: &Caller,
        producer: &ProducerIdentity,
        outcome: Outcome,
        protocol: Protocol,
    ) -> Result<ProducerIdentity> {
        let id = &producer.transactional_id;
        self.require(caller, Operation::Write, Resource::TransactionalId, id)?;
        let next =
            self.drive(id, |machine, now| machine.end(id, producer.id_and_epoch(), outcome, protocol, now)).await?;
        Ok(next.holding(id))
    }

    pub(super) async fn coordinate_transaction(&self, caller: &Caller, id: &str, request: Request) -> Result<Response> {
        let coordinator = self.find_transaction_coordinator(caller, id).await?;
        if coordinator != self.config().id && !caller.forwarded && !caller.routes_itself {
            return self.pass_on(caller, coordinator, request).await;
        }
        Ok(match request {
            Request::InitTransactions(request) => {
                let previous = request.previous.map(|previous| previous.id_and_epoch());
                let usual_ms = u64::from(DEFAULT_TIMEOUT_MS).min(self.config().transactions.max_timeout_ms) as u32;
                let timeout_ms = if request.timeout_ms == 0 { usual_ms } else { request.timeout_ms };
                let producer = self
                    .drive(id, |machine, now| machine.init(id, &caller.principal, timeout_ms, previous, now))
                    .await?;
                Response::InitTransactions(producer.holding(id))
            }
            Request::EndTransaction(EndTransactionRequest { producer, commit }) => {
                let outcome = Outcome::of_commit_flag(commit);
                let next = self.end_transaction(caller, given(&producer)?, outcome, Protocol::Second).await?;
                self.await_markers(id).await;
                Response::EndTransaction(next)
            }
            Request::ReleaseTransactionalId(request) => {
                let producer = given(&request.producer)?.id_and_epoch();
                self.drive(id, |machine, now| machine.release(id, producer, now)).await?;
                Response::ReleaseTransactionalId(Done {})
            }
            Request::AbortTransaction(AbortTransactionRequest { started_at, .. }) => {
                let abort = |machine: &mut Coordinator, now| {
                    started_at.map_or(Ok(()), |started_at| machine.check_began_at(id, started_at))?;
                    machine.abort(id, now).map(Progress::Done)
                };
                self.drive(id, abort).await?;
                tracing::info!(
                    "{} has aborted the transaction of {id:?}",
                    minikafka_types::text::printable(&caller.principal)
                );
                self.await_markers(id).await;
                Response::AbortTransaction(Done {})
            }
            _ => Response::DescribeTransaction(self.describe_transaction(caller, id).await?),
        })
    }

    async fn describe_transaction(&self, caller: &Caller, id: &str) -> Result<TransactionInfo> {
        let image = self.image();
        let name = |key: PartitionKey| {
            let (topic, _) = image.partition(key).filter(|(topic, _)| self.sees(caller, &topic.name))?;
            Some(TopicPartition { topic: topic.name.clone(), partition: key.index, topic_id: key.topic_id.0 })
        };
        let index = partition_of::<Coordinator>(id);
        let described =
            self.coordination()?.transactions.read(index, Reading::Description, |all| all.describe(id, name));
        Ok(TransactionInfo { coordinator: self.config().id.0, ..described.await? })
    }

    pub(super) async fn list_transactions(
        &self,
        caller: &Caller,
        request: ListTransactionsRequest,
    ) -> Result<ListTransactionsResponse> {
        let image = self.known_image()?;
        let topic = image.topic(TRANSACTIONS_TOPIC).ok().filter(|topic| image.is_internal(&topic.name));
        let Some(topic) = topic else { return Ok(ListTransactionsResponse::default()) };
        let is_visible = |info: &TransactionInfo| {
            let id = info.producer.as_ref().map_or("", |producer| &producer.transactional_id);
            self.may(caller, Operation::Describe, Resource::TransactionalId, id)
        };
        let mut listing = ListTransactionsResponse::default();
        let coordinators = &self.coordination()?.transactions;
        for index in coordinators.led(topic)? {
            let is_wanted = |info: &TransactionInfo| !request.unfinished_only || info.state().is_unfinished();
            let list = |all: &Coordinator| Ok(Vec::from_iter(all.list().filter(is_wanted)));
            let listed = coordinators.read(index, Reading::Description, list).await?;
            let own = |info| TransactionInfo { coordinator: self.config().id.0, ..info };
            listing.transactions.extend(listed.into_iter().filter(is_visible).map(own));
            let fits = prost::Message::encoded_len(&listing) <= MAX_LISTING_BYTES;
            ensure!(fits, MessageTooLarge, "the transactional ids are too many to list");
        }
        for leader in if request.local { BTreeSet::new() } else { self.other_coordinators(topic)? } {
            let theirs = self.forward(caller, leader, ListTransactionsRequest { local: true, ..request }).await?;
            listing.transactions.extend(theirs.transactions);
        }
        Ok(listing)
    }
}
