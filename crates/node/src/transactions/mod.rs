//! The transaction coordinator, for the ids whose partitions this broker leads.

mod barrier;
mod calls;
mod describing;
mod enlisting;
mod machine;
mod markers;
mod open;

pub use enlisting::Named;

use crate::access::Authorizer;
use crate::caller::Caller;
use crate::context::Context;
use crate::coordinator::Locator;
use crate::coordinator::{Coordinators, Shard, partition_of};
use crate::forwarding::Forwarder;
use crate::groups::Groups;
use crate::local_replicas::LocalReplicas;
use markers::Markers;
use minikafka_metadata::Image;
use minikafka_runtime::{Task, detach, spawn};
use minikafka_runtime::{now_ms, within};
use minikafka_txn::{Coordinator, Now, Progress};
use minikafka_types::TRANSACTIONS_TOPIC;
use minikafka_types::api::*;
use minikafka_types::text::printable;
use minikafka_types::transaction::{Outcome, Protocol};
use minikafka_types::{Millis, NodeId, Result, ensure, error, when_broken};
use std::sync::Arc;

/// How long a call waits for an id's markers. Kafka answers at once, and its clients then pause for 20 ms or more.
const MARKERS_WAIT_MS: Millis = 2000;
const DEFAULT_TIMEOUT_MS: u32 = 60_000;

pub(crate) fn given(producer: &Option<ProducerIdentity>) -> Result<&ProducerIdentity> {
    producer.as_ref().ok_or_else(|| error!(InvalidRequest, "the request names no producer"))
}

pub struct Transactions {
    context: Arc<Context>,
    authorizer: Authorizer,
    forwarder: Forwarder,
    locator: Locator,
    replicas: LocalReplicas,
    groups: Arc<Groups>,
    /// Absent on a node that is only a controller.
    on_broker: Option<OnBroker>,
}

struct OnBroker {
    coordinators: Arc<Coordinators<Coordinator>>,
    markers: Arc<Markers>,
}

/// While this lasts, each transaction that this broker coordinates has all its markers or none.
pub(crate) struct MarkersHeld {
    _hold: barrier::Hold,
    shards: Vec<Arc<Shard<Coordinator>>>,
}

impl MarkersHeld {
    /// A coordinator that has ended may have left a delivery half done.
    pub fn is_unbroken(&self) -> bool {
        self.shards.iter().all(|shard| shard.is_serving())
    }
}

impl Transactions {
    pub(crate) fn new(locator: Locator, replicas: LocalReplicas, groups: Arc<Groups>) -> Self {
        let LocalReplicas { context, authorizer, broker } = replicas.clone();
        let on_broker = broker.zip(groups.coordinators().ok().cloned()).map(|(broker, groups)| {
            let markers = Arc::new(Markers {
                context: context.clone(),
                broker: broker.clone(),
                groups,
                barrier: Default::default(),
            });
            let sender = markers.clone();
            // At once, so that a decision which a predecessor began to deliver counts as under way from its loading on.
            let deliver = Arc::new(move |shard, decision| {
                detach(sender.clone().deliver(shard, decision, sender.barrier.try_pass()));
            });
            OnBroker { coordinators: Coordinators::new(context.clone(), broker, deliver), markers }
        });
        Self { context, authorizer, forwarder: locator.forwarder.clone(), locator, replicas, groups, on_broker }
    }

    pub(crate) fn spawn_tasks(self: &Arc<Self>) -> Vec<Task> {
        let ticks = self.coordinators().ok().map(|coordinators| spawn(coordinators.clone().run()));
        ticks.into_iter().chain([spawn(self.clone().watch_open())]).collect()
    }

    fn on_broker(&self) -> Result<&OnBroker> {
        let id = self.context.config.id;
        self.on_broker.as_ref().ok_or_else(|| error!(NotCoordinator, "node {id} is not a broker"))
    }

    pub(crate) fn coordinators(&self) -> Result<&Arc<Coordinators<Coordinator>>> {
        Ok(&self.on_broker()?.coordinators)
    }

    pub(crate) fn markers(&self) -> Result<&Markers> {
        Ok(&self.on_broker()?.markers)
    }

    /// For the coordinators that `image` gives this broker. The caller bounds the wait.
    pub(crate) async fn hold_markers(&self, image: &Image) -> Result<MarkersHeld> {
        let OnBroker { coordinators, markers } = self.on_broker()?;
        let topic = image.topic(TRANSACTIONS_TOPIC).ok().filter(|_| image.is_internal(TRANSACTIONS_TOPIC));
        let mut shards = Vec::new();
        for index in topic.map_or(Ok(Vec::new()), |topic| coordinators.led(topic))? {
            shards.push(coordinators.shard(index).await?);
        }
        when_broken!(HoldMarkersForCut => return Ok(MarkersHeld { _hold: barrier::Barrier::default().hold().await, shards }));
        Ok(MarkersHeld { _hold: markers.barrier.hold().await, shards })
    }

    pub(crate) fn check_transactions_are_on(&self) -> Result<()> {
        let image = self.context.known_image().map_err(|cause| error!(CoordinatorNotAvailable, "{cause}"))?;
        ensure!(
            image.is_internal(TRANSACTIONS_TOPIC),
            UnsupportedVersion,
            "transactions need the name of your topic {TRANSACTIONS_TOPIC}: copy its records, and delete it"
        );
        Ok(())
    }

    pub async fn find_transaction_coordinator(&self, caller: &Caller, id: &str) -> Result<NodeId> {
        self.authorizer.require(caller, Operation::Describe, Resource::TransactionalId, id)?;
        self.check_transactions_are_on()?;
        minikafka_txn::check_id(id)?;
        self.locator.coordinator_of::<Coordinator>(id).await
    }

    async fn transaction_shard(&self, id: &str) -> Result<Arc<Shard<Coordinator>>> {
        self.check_transactions_are_on()?;
        minikafka_txn::check_id(id)?;
        self.coordinators()?.shard(partition_of::<Coordinator>(id)).await
    }

    /// Repeats `call` on the machine of `id`, which must be here, until it is done. The answer is committed.
    pub(crate) async fn drive<T>(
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
                    let fresh = self
                        .replicas
                        .broker()?
                        .next_producer_id()
                        .await
                        .map_err(|error| error.with_unknown_outcome(true))?;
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
        self.authorizer.require(caller, Operation::Write, Resource::TransactionalId, id)?;
        let next =
            self.drive(id, |machine, now| machine.end(id, producer.id_and_epoch(), outcome, protocol, now)).await?;
        Ok(next.holding(id))
    }

    async fn init(&self, caller: &Caller, request: InitTransactionsRequest) -> Result<ProducerIdentity> {
        let id = &request.transactional_id;
        let previous = request.previous.map(|previous| previous.id_and_epoch());
        let usual_ms = u64::from(DEFAULT_TIMEOUT_MS).min(self.context.config.transactions.max_timeout_ms) as u32;
        let timeout_ms = if request.timeout_ms == 0 { usual_ms } else { request.timeout_ms };
        let init = |machine: &mut Coordinator, now| machine.init(id, &caller.principal, timeout_ms, previous, now);
        Ok(self.drive(id, init).await?.holding(id))
    }

    async fn abort(&self, caller: &Caller, request: &AbortTransactionRequest) -> Result<Done> {
        let id = &request.transactional_id;
        let abort = |machine: &mut Coordinator, now| {
            request.started_at.map_or(Ok(()), |started_at| machine.check_began_at(id, started_at))?;
            machine.abort(id, now).map(Progress::Done)
        };
        self.drive(id, abort).await?;
        tracing::info!("{} has aborted the transaction of {id:?}", printable(&caller.principal));
        self.await_markers(id).await;
        Ok(Done {})
    }

    /// Through its coordinator, wherever that is.
    async fn abort_anywhere(&self, transactional_id: String) -> Result<Done> {
        let caller = Caller::node();
        let coordinator = self.find_transaction_coordinator(&caller, &transactional_id).await?;
        let request = AbortTransactionRequest { transactional_id, started_at: None };
        if coordinator == self.context.config.id {
            return self.abort(&caller, &request).await;
        }
        self.forwarder.forward(&caller, coordinator, request).await
    }
}
