use crate::args::Common;
use crate::json::transactions as json;
use crate::output::json_line;
use crate::output::{done, line, or_dash, table};
use anyhow::{Result, ensure};
use futures::StreamExt;
use minikafka_client::{Client, api::*};
use minikafka_runtime::{wall_ms, within};
use minikafka_types::{Millis, OFFSETS_TOPIC, text::printable};

const LOOKUP_MS: Millis = 1000;

/// Inspect and abort transactions
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka txn list")]
pub enum Command {
    /// List the transactional ids, each with its latest transaction
    #[command(after_help = "Example:\n  minikafka txn list --json")]
    List,
    /// Show a transaction, and where it holds readers back
    #[command(after_help = "Example:\n  minikafka txn describe billing-1")]
    Describe { id: String },
    /// Abort an open transaction, and fence its producer
    #[command(after_help = "Example:\n  minikafka txn abort billing-1")]
    Abort {
        #[arg(required_unless_present = "producer_id")]
        id: Option<String>,
        /// In place of the id, for a hanging transaction that `cluster status` names
        #[arg(long, conflicts_with = "id", requires_all = ["topic", "partition"])]
        producer_id: Option<i64>,
        /// Where that one is
        #[arg(long, requires = "producer_id")]
        topic: Option<String>,
        #[arg(short, long, requires = "producer_id")]
        partition: Option<i32>,
    },
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        match self {
            Self::List => list(&client, as_json).await,
            Self::Describe { id } => describe(&client, id, as_json).await,
            Self::Abort { producer_id: Some(producer_id), topic: Some(topic), partition: Some(partition), .. } => {
                abort_in(&client, TopicPartition { topic, partition, topic_id: 0 }, producer_id, as_json).await
            }
            Self::Abort { id, .. } => {
                let id = id.unwrap_or_default();
                client.call(AbortTransactionRequest { transactional_id: id.clone(), started_at: None }).await?;
                Ok(done(as_json, json::Aborted { id: &id }, format!("the transaction of {id} is aborted"))?)
            }
        }
    }
}

fn open_ms(info: &TransactionInfo) -> Option<i64> {
    let started_at = info.started_at.filter(|_| info.state().is_unfinished())?;
    Some(wall_ms().saturating_sub(started_at).max(0))
}

fn seconds(millis: i64) -> String {
    format!("{:.1} s", millis as f64 / 1000.0)
}

async fn list(client: &Client, as_json: bool) -> Result<()> {
    let mut all = client.call(ListTransactionsRequest::default()).await?.transactions;
    all.sort_by_cached_key(|info| info.producer.as_ref().map(|producer| producer.transactional_id.clone()));
    if as_json {
        return Ok(json_line(Vec::from_iter(all.iter().map(|info| json::Transaction::of(info, open_ms(info)))))?);
    }
    let rows = all.into_iter().map(|info| {
        let state = info.state().name();
        let open_for = or_dash(open_ms(&info).map(seconds));
        let producer = info.producer.unwrap_or_default();
        [producer.transactional_id, state, open_for, producer.producer_id.to_string(), info.coordinator.to_string()]
    });
    Ok(table(["ID", "STATE", "OPEN FOR", "PRODUCER", "COORDINATOR"], rows)?)
}

/// Where the producer's open transaction begins in a partition.
async fn first_offset(client: &Client, at: &TopicPartition, producer_id: i64) -> Result<Option<i64>> {
    let request = DescribeProducersRequest { topic: at.topic.clone(), partition: at.partition, direct: false };
    let producers = client.call(request).await?.producers;
    Ok(producers.iter().find(|known| known.producer_id == producer_id).and_then(|known| known.transaction_start))
}

async fn describe(client: &Client, id: String, as_json: bool) -> Result<()> {
    let info = client.call(DescribeTransactionRequest { transactional_id: id.clone() }).await?;
    let producer = info.producer.clone().unwrap_or_default();
    let lookups = info.partitions.iter().map(|at| {
        // A partition that is offline, or that the caller may not read, must not hold up the rest.
        let lookup = within(LOOKUP_MS, first_offset(client, at, producer.producer_id));
        async move { (at, lookup.await.and_then(Result::ok).flatten().filter(|_| at.topic != OFFSETS_TOPIC)) }
    });
    let parts: Vec<_> = futures::stream::iter(lookups).buffered(64).collect().await;
    if as_json {
        let partitions = parts.iter().map(|(at, first)| json::Partition {
            topic: &at.topic,
            partition: at.partition,
            first_offset: *first,
        });
        let partitions = Some(partitions.collect());
        return Ok(json_line(json::Transaction { partitions, ..json::Transaction::of(&info, open_ms(&info)) })?);
    }
    let open_for = open_ms(&info).map(|millis| format!(" for {}", seconds(millis))).unwrap_or_default();
    let state = info.state().name();
    let timeout = seconds(info.timeout_ms.into());
    line(printable(&format!("the transaction of {id} is {state}{open_for}, with a timeout of {timeout}")))?;
    line(format!(
        "producer {} in epoch {}, coordinated by broker {}",
        producer.producer_id, producer.epoch, info.coordinator
    ))?;
    if !parts.is_empty() {
        let rows = parts.into_iter().map(|(at, first)| [format!("{}/{}", at.topic, at.partition), or_dash(first)]);
        table(["PARTITION", "HOLDS READERS AT"], rows)?;
    }
    Ok(())
}

async fn abort_in(client: &Client, at: TopicPartition, producer_id: i64, as_json: bool) -> Result<()> {
    let label = format!("{}/{}", at.topic, at.partition);
    let is_open = first_offset(client, &at, producer_id).await?.is_some();
    ensure!(is_open, "producer {producer_id} has no transaction open in {label}");
    let TopicPartition { topic, partition, .. } = at;
    let json = json::AbortedInPartition { topic: &topic, partition, producer_id };
    client.call(AbortInPartitionRequest { topic: topic.clone(), partition, producer_id, ..Default::default() }).await?;
    Ok(done(as_json, json, format!("the transaction of producer {producer_id} in {label} is aborted"))?)
}
