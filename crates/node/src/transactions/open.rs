//! Open transactions as their partitions see them: describing them, naming the long ones, and aborting those that hang.

use super::{Transactions, markers::MARKER_MS};
use crate::findings::{Concern, Finding};
use crate::peers::unexpected;
use minikafka_groups::PendingTransaction;
use minikafka_metadata::health::problem;
use minikafka_runtime::{sleep_ms, wall_ms, within};
use minikafka_types::api::*;
use minikafka_types::internal::{FindOwners, NamedProblem, OpenPart, Owner, Owners, PartitionKey};
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer};
use minikafka_types::transaction::Outcome;
use minikafka_types::{Millis, NodeId, OFFSETS_TOPIC, Result, TRANSACTIONS_TOPIC, ensure, error};
use std::collections::BTreeMap;
use std::sync::Arc;

const WATCH_MS: Millis = 1000;
/// Status names a transaction that has been open for this long.
const LONG_MS: i64 = 5000;
/// The oldest so many are looked into.
const MAX_WATCHED: usize = 100;
const FIND_MS: Millis = 5000;

/// A transaction's part in a partition that this broker leads. Ordered by age.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Open {
    began_at: i64,
    topic: String,
    key: PartitionKey,
    producer_id: i64,
}

impl Open {
    fn part(&self) -> OpenPart {
        OpenPart { producer_id: self.producer_id, key: self.key }
    }

    /// `word` is given what it has done, once with its partition's name and once without.
    fn finding(&self, transactional_id: Option<&str>, word: impl Fn(&str, Names) -> Problem) -> Finding {
        let seconds = wall_ms().saturating_sub(self.began_at) / 1000;
        let readers = if self.topic == OFFSETS_TOPIC { "the groups in" } else { "readers of" };
        let problem = word(&format!("has held readers back for {seconds} s"), Names::Hidden);
        let effect = format!("has held {readers} {}/{} back for {seconds} s", self.topic, self.key.index);
        let named = NamedProblem {
            nameless: problem.what.clone(),
            problem: word(&effect, Names::Shown),
            topic: self.topic.clone(),
            transactional_id: transactional_id.map(Into::into),
        };
        Finding { problem, named: Some(named) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Names {
    Shown,
    Hidden,
}

fn long_transaction(open: &Open, id: &str, others: usize) -> Finding {
    let others = if others > 0 { format!(", as have {others} more") } else { String::new() };
    open.finding(Some(id), |effect, names| {
        let subject = if names == Names::Shown { format!("transaction {id:?}") } else { "a transaction".into() };
        problem(
            format!("{subject} {effect}{others}"),
            "readers of committed records get nothing newer until it ends or times out",
            "`minikafka txn describe ID` shows it, and `txn abort ID` ends it".into(),
        )
    })
}

fn hanging_transaction(open: &Open) -> Finding {
    let Open { topic, key, producer_id, .. } = open;
    open.finding(None, |effect, names| {
        let topic = if names == Names::Shown { topic } else { "TOPIC" };
        problem(
            format!("a transaction of producer {producer_id}, which no coordinator knows of, {effect}"),
            "it will never time out; its marker or its coordinator's record was lost, so it may have been committed",
            format!("abort it with `minikafka txn abort --topic {topic} -p {} --producer-id {producer_id}`", key.index),
        )
    })
}

impl Transactions {
    /// Keeps the cluster's status told of transactions that hold readers back.
    pub(super) async fn watch_open(self: Arc<Self>) {
        let mut pause_ms = WATCH_MS;
        loop {
            sleep_ms(pause_ms).await;
            self.drop_offsets_from_before_restore();
            if self.context.image().topic(TRANSACTIONS_TOPIC).is_ok() {
                self.report_long_transactions().await;
            }
            // Thousands of partitions are looked at less often, so that an idle broker stays idle.
            pause_ms = WATCH_MS.max(self.replicas.broker().map_or(0, |broker| broker.replica_count() as Millis));
        }
    }

    /// Their transactions' records are aborted by the leaders of those.
    fn drop_offsets_from_before_restore(&self) {
        let image = self.context.image();
        let Some(coordinators) = self.groups.coordinators().ok().filter(|_| image.bucket.restored.is_some()) else {
            return;
        };
        for (_, shard) in coordinators.loaded() {
            let all = shard.peek(|groups| groups.pending_transactions()).unwrap_or_default();
            for pending in all.iter().filter(|pending| image.bucket.is_from_before_restore(pending.producer.id)) {
                // If this write is refused, the next round finds it again.
                let _ = shard
                    .run_ahead(|groups, _| groups.end_transaction(pending.producer.id, pending.token, Outcome::Abort));
            }
        }
    }

    /// The oldest first.
    fn long_open(&self) -> Vec<Open> {
        let mut all = Vec::new();
        for replica in self.replicas.all() {
            all.extend(replica.open_transactions().into_iter().map(|span| Open {
                began_at: span.began_at,
                topic: replica.topic.clone(),
                key: replica.key,
                producer_id: span.producer.id,
            }));
        }
        if let (Ok(groups), Ok(topic)) = (self.groups.coordinators(), self.context.image().topic(OFFSETS_TOPIC)) {
            for (index, shard) in groups.loaded() {
                let pending = shard.peek(|groups| groups.pending_transactions()).unwrap_or_default();
                all.extend(pending.into_iter().map(|pending| Open {
                    began_at: pending.began_at,
                    topic: topic.name.clone(),
                    key: PartitionKey { topic_id: topic.id, index },
                    producer_id: pending.producer.id,
                }));
            }
        }
        all.retain(|open| wall_ms().saturating_sub(open.began_at) >= LONG_MS);
        all.sort();
        all.truncate(MAX_WATCHED);
        all
    }

    async fn report_long_transactions(&self) {
        let mut asked = self.long_open();
        let found = self.find_owners(asked.iter().map(Open::part).collect(), Asking::AnyCoordinator).await;
        if !asked.is_empty() {
            // One that has ended meanwhile has no owner either.
            let still_open = self.long_open();
            asked.retain(|open| still_open.contains(open));
        }
        let owner_of = |open: &Open| found.iter().flatten().find(|owner| owner.part == open.part());
        let ids: std::collections::BTreeSet<_> =
            asked.iter().filter_map(owner_of).map(|owner| &owner.transactional_id).collect();
        let long = match &found {
            Ok(_) => asked
                .iter()
                .find_map(|open| Some(long_transaction(open, &owner_of(open)?.transactional_id, ids.len() - 1))),
            Err(cause) => asked.first().map(|open| {
                open.finding(None, |effect, _| {
                    let what = format!("a transaction of producer {} {effect}", open.producer_id);
                    problem(what, "it cannot end without its coordinator", format!("mend this first: {cause}"))
                })
            }),
        };
        let hanging = asked.iter().find(|open| found.is_ok() && owner_of(open).is_none()).map(hanging_transaction);
        // Their texts change every second, so only their coming is logged.
        let was_hanging = self.context.status.borrow().findings.0.contains_key(&Concern::HangingTransaction);
        if let Some(named) = hanging.iter().flat_map(|finding| &finding.named).find(|_| !was_hanging) {
            tracing::warn!("{}; {}", named.problem.what, named.problem.advice);
        }
        self.context.report_quietly(Concern::HangingTransaction, hanging);
        self.context.report_quietly(Concern::LongTransaction, long);
    }

    /// Asks every coordinator, since a partition knows only producer ids.
    async fn find_owners(&self, parts: Vec<OpenPart>, asking: Asking) -> Result<Vec<Owner>> {
        let mut owners = Vec::new();
        if parts.is_empty() {
            return Ok(owners);
        }
        let image = self.context.image();
        let mut by_leader = BTreeMap::<NodeId, Vec<i32>>::new();
        for partition in &image.topic(TRANSACTIONS_TOPIC)?.partitions {
            let index = partition.index;
            let offline = || error!(CoordinatorNotAvailable, "{TRANSACTIONS_TOPIC}/{index} is offline");
            by_leader.entry(partition.leader.ok_or_else(offline)?).or_default().push(index);
        }
        let context = &self.context;
        for (leader, state_partitions) in by_leader {
            let request = FindOwners { state_partitions, parts: parts.clone(), confirmed: asking == Asking::Confirmed };
            let answer = match leader == self.context.config.id {
                true => Answer::Owners(self.serve_find_owners(request).await?),
                false => context.ask_broker(&context.data_peers, leader, Body::FindOwners(request), FIND_MS).await?,
            };
            let Answer::Owners(found) = answer else { return Err(unexpected()) };
            owners.extend(found.owners);
        }
        Ok(owners)
    }

    pub(crate) async fn serve_find_owners(&self, request: FindOwners) -> Result<Owners> {
        let mut owners = Vec::new();
        for index in request.state_partitions {
            let shard = self.coordinators()?.shard(index).await?;
            let find = |machine: &mut minikafka_txn::Coordinator, _| {
                if request.confirmed {
                    machine.write_barrier();
                }
                Ok(machine.owners(&request.parts))
            };
            owners.extend(shard.run(find).await?);
        }
        Ok(Owners { owners })
    }

    async fn pending_offsets(&self, partition: i32) -> Result<Vec<PendingTransaction>> {
        self.replicas.led_replica(OFFSETS_TOPIC, partition)?;
        let shard = self.groups.coordinators()?.shard(partition).await?;
        shard.run(|groups, _| Ok(groups.pending_transactions())).await
    }

    pub(crate) async fn producers_of(&self, topic: &str, partition: i32) -> Result<Vec<ProducerInfo>> {
        if topic != OFFSETS_TOPIC {
            return self.replicas.led_replica(topic, partition)?.describe_producers();
        }
        let described = self.pending_offsets(partition).await?.into_iter().map(|pending| ProducerInfo {
            producer_id: pending.producer.id,
            epoch: pending.producer.epoch,
            last_sequence: -1,
            last_seen: pending.began_at,
            coordinator_epoch: Some(pending.token.coordinator_epoch.0),
            // Pending offsets have no place that readers wait at, but Kafka's tool names a transaction by one.
            transaction_start: Some(pending.producer.id),
        });
        Ok(described.collect())
    }

    pub(crate) async fn abort_in_partition(&self, request: AbortInPartitionRequest) -> Result<Done> {
        let AbortInPartitionRequest { ref topic, partition, producer_id, epoch, coordinator_epoch, .. } = request;
        let producers = self.producers_of(topic, partition).await?;
        let Some(known) = producers.iter().find(|known| known.producer_id == producer_id) else { return Ok(Done {}) };
        let is_current = epoch.is_none_or(|epoch| epoch >= known.epoch);
        ensure!(is_current, InvalidProducerEpoch, "producer {producer_id} is in epoch {}", known.epoch);
        let is_current = coordinator_epoch.is_none() || coordinator_epoch >= known.coordinator_epoch;
        ensure!(is_current, TransactionCoordinatorFenced, "producer {producer_id} has a later coordinator");

        let replica = self.replicas.led_replica(topic, partition)?;
        let span = replica.open_transactions().into_iter().find(|span| span.producer.id == producer_id);
        let pending = if topic == OFFSETS_TOPIC { self.pending_offsets(partition).await? } else { Vec::new() };
        let pending = pending.into_iter().find(|pending| pending.producer.id == producer_id);
        if span.is_none() && pending.is_none() {
            return Ok(Done {});
        }
        // A marker in this partition alone would tear a transaction that can still commit.
        let part = OpenPart { producer_id, key: replica.key };
        if let Some(Owner { transactional_id, .. }) = self.find_owners(vec![part], Asking::Confirmed).await?.pop() {
            return Box::pin(self.abort_anywhere(transactional_id)).await;
        }
        tracing::warn!("{replica}: aborting the hanging transaction of producer {producer_id}");
        if let Some(pending) = pending {
            let shard = self.groups.coordinators()?.shard(partition).await?;
            shard.run_ahead(|groups, _| groups.end_transaction(producer_id, pending.token, Outcome::Abort))?;
            shard.committed().await?;
        }
        if let Some(span) = span {
            let leader_epoch = replica.abort_hanging(span)?;
            let committed = within(MARKER_MS, replica.all_committed(leader_epoch)).await;
            committed.ok_or_else(|| error!(TimedOut, "the followers of {replica} did not confirm the marker"))??;
        }
        Ok(Done {})
    }
}

/// Whose word is good enough.
#[derive(Clone, Copy, PartialEq)]
enum Asking {
    AnyCoordinator,
    /// That of one which has proved that it is not deposed.
    Confirmed,
}
