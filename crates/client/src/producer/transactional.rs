//! Writes to any topics, and a group's offsets, that count together or not at all.

use super::{Producer, ProducerOptions};
use crate::{Client, GroupConsumer};
use minikafka_types::api::*;
use minikafka_types::rpc::Call;
use minikafka_types::{Code, Error, Millis, Result, ensure, error};
use std::collections::BTreeMap;
use std::time::Duration;

/// A broker waits less than this for markers, so one that has not answered by then is left for another.
const CALL_MS: Millis = 3000;

/// Settings of a [`TransactionalProducer`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TransactionOptions {
    /// The cluster aborts a transaction that is open for longer. A minute.
    pub timeout: Option<Duration>,
    /// For each topic. `acks` must stay at all.
    pub producer: ProducerOptions,
}

/// Holds a transactional id, and runs one transaction after another. The first write begins each.
///
/// After an error with [`outcome_unknown`](Error::outcome_unknown) from a commit, commit again to learn the outcome.
/// After any other error, [`abort`](Self::abort). If that fails too, another producer may have taken the id over.
pub struct TransactionalProducer {
    client: Client,
    options: ProducerOptions,
    identity: ProducerIdentity,
    producers: BTreeMap<String, Producer>,
    phase: Phase,
    has_offsets: bool,
}

enum Phase {
    Writing,
    /// A commit has been sent, and its outcome is not known.
    Committing,
    /// It can only be aborted.
    Failed(Error),
}

impl Client {
    /// Takes `transactional_id` over. Its earlier producers are fenced, and what they left open is aborted.
    pub async fn transactional_producer(
        &self,
        transactional_id: &str,
        options: TransactionOptions,
    ) -> Result<TransactionalProducer> {
        ensure!(options.producer.acks == Acks::All, InvalidConfig, "a transaction's writes need acks=all");
        let timeout_ms = options.timeout.map_or(0, |timeout| timeout.as_millis().clamp(1, u32::MAX.into()) as u32);
        let request = InitTransactionsRequest { transactional_id: transactional_id.into(), timeout_ms, previous: None };
        Ok(TransactionalProducer {
            client: self.clone(),
            options: options.producer,
            identity: self.ask_coordinator(request).await?,
            producers: BTreeMap::new(),
            phase: Phase::Writing,
            has_offsets: false,
        })
    }

    /// Without the probe of [`Client::call`], which would double the round trips of every commit.
    async fn ask_coordinator<C: Call>(&self, request: C) -> Result<C::Response> {
        let cluster = &self.cluster;
        let attempt = |left_ms: Millis, _| {
            let request = request.clone();
            async move {
                cluster
                    .ask(&cluster.any_address(), request, left_ms.min(CALL_MS))
                    .await
                    .inspect_err(|_| cluster.move_on())
            }
        };
        self.retry(attempt).await
    }
}

impl Producer {
    fn has_writes(&self) -> bool {
        !self.shared.state.lock().partition_queues.is_empty()
    }

    /// Waits for every record of the transaction, and fails if any has failed.
    async fn flush_transaction(&self) -> Result<()> {
        self.flush().await?;
        self.shared
            .state
            .lock()
            .partition_queues
            .values()
            .find_map(|partition_queue| partition_queue.failure.clone())
            .map_or(Ok(()), Err)
    }

    /// Gives up what is not acknowledged, and puts later records into the transaction of `identity`.
    fn restart(&self, identity: &ProducerIdentity) {
        let state = &mut *self.shared.state.lock();
        for mut partition_queue in std::mem::take(&mut state.partition_queues).into_values() {
            if partition_queue.deadline().is_some() {
                partition_queue.fail_all(self.shared.options.compression, aborted());
            }
            self.shared.room.add_permits(partition_queue.freed);
        }
        state.transaction = Some(identity.clone());
    }
}

fn aborted() -> Error {
    error!(InvalidTxnState, "the transaction is being aborted")
}

impl TransactionalProducer {
    /// The producer whose records go to `topic`, in this transaction. They count only after the commit.
    pub async fn topic(&mut self, topic: &str) -> Result<&Producer> {
        match &self.phase {
            Phase::Writing => {}
            Phase::Committing => return Err(error!(InvalidTxnState, "the last commit is in doubt: commit again")),
            Phase::Failed(cause) => return Err(cause.clone()),
        }
        if !self.producers.contains_key(topic) {
            let producer = self.client.producer_in(Some(self.identity.clone()), topic, self.options.clone()).await?;
            self.producers.insert(topic.into(), producer);
        }
        Ok(&self.producers[topic])
    }

    fn fail(&mut self, cause: Error) -> Error {
        let cause = cause.with_unknown_outcome(false);
        self.phase = Phase::Failed(cause.clone());
        cause
    }

    async fn end(&mut self, commit: bool) -> Result<()> {
        let request = EndTransactionRequest { producer: Some(self.identity.clone()), commit };
        self.identity = self.client.ask_coordinator(request).await?;
        self.restart_producers();
        self.phase = Phase::Writing;
        self.has_offsets = false;
        Ok(())
    }

    fn is_empty(&self) -> bool {
        !self.has_offsets && !self.producers.values().any(Producer::has_writes)
    }

    fn restart_producers(&self) {
        for producer in self.producers.values() {
            producer.restart(&self.identity);
        }
    }

    /// Waits for the transaction's records, and makes all of them count.
    pub async fn commit(&mut self) -> Result<()> {
        let was_in_doubt = match &self.phase {
            Phase::Writing => false,
            Phase::Committing => true,
            Phase::Failed(cause) => return Err(cause.clone()),
        };
        if self.is_empty() {
            return Ok(());
        }
        if let Err(cause) =
            futures::future::try_join_all(self.producers.values().map(Producer::flush_transaction)).await
        {
            return Err(self.fail(cause));
        }
        self.phase = Phase::Committing;
        let Err(error) = self.end(true).await else { return Ok(()) };
        // Only this refusal says what became of an earlier attempt.
        let is_in_doubt = (was_in_doubt || error.outcome_unknown) && error.code != Code::InvalidTxnState;
        Err(if is_in_doubt { error.with_unknown_outcome(true) } else { self.fail(error) })
    }

    /// Commits, together with the offsets of all that `consumer` has handed out. After an error that is rewound.
    pub async fn commit_with(&mut self, consumer: &mut GroupConsumer) -> Result<()> {
        if matches!(self.phase, Phase::Writing) {
            // Should this future be dropped, some of the offsets may be missing.
            self.phase = Phase::Failed(aborted());
            match consumer.send_offsets(&self.identity).await {
                Ok(has_offsets) => {
                    self.has_offsets |= has_offsets;
                    self.phase = Phase::Writing;
                }
                Err(cause) => drop(self.fail(cause)),
            }
        }
        self.commit().await.inspect_err(|_| consumer.rewind())
    }

    /// Makes none of the transaction count. It fails if a commit that was in doubt has gone through.
    pub async fn abort(&mut self) -> Result<()> {
        if !matches!(self.phase, Phase::Committing) {
            self.fail(aborted());
            self.restart_producers();
        }
        self.end(false).await
    }

    /// Aborts what is open, and lets the cluster forget the id. For ids that are used only once.
    pub async fn release(mut self) -> Result<()> {
        if !matches!(self.phase, Phase::Writing) || !self.is_empty() {
            self.abort().await?;
        }
        self.client
            .ask_coordinator(ReleaseTransactionalIdRequest { producer: Some(self.identity.clone()) })
            .await
            .map(drop)
    }
}
