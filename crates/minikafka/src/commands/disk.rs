use crate::args::Common;
use crate::json::disks as json;
use crate::output::{done, json_line, note, table};
use anyhow::{Context, Result, ensure};
use minikafka_client::{Client, api::*};
use minikafka_inspect::Figure;
use minikafka_runtime::sleep_ms;
use minikafka_types::text::bytes;

const POLL_MS: u64 = 250;

/// See a broker's disks, and move replicas between them
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka disk list")]
pub enum Command {
    /// Show every path in the log.dirs of the live brokers, or of one
    #[command(after_help = "Example:\n  minikafka disk list 2")]
    List { broker: Option<i32> },
    /// Move all that a disk holds to the broker's others, so that it can be taken out of log.dirs
    #[command(after_help = "Example:\n  minikafka disk drain 2 /mnt/b")]
    Drain {
        broker: i32,
        path: String,
        /// Let it take replicas again instead
        #[arg(long)]
        cancel: bool,
        /// Return once it has begun
        #[arg(long)]
        no_wait: bool,
    },
    /// Give up a disk that has failed or is missing. An empty directory at its path is formatted at the next start
    #[command(after_help = "Example:\n  minikafka disk forget 2 /mnt/b")]
    Forget { broker: i32, path: String },
    /// Move one replica to another disk of its broker
    #[command(after_help = "Example:\n  minikafka disk move orders -p 0 --broker 2 --to /mnt/b")]
    Move {
        topic: String,
        #[arg(short, long)]
        partition: i32,
        #[arg(long)]
        broker: i32,
        #[arg(long, value_name = "PATH")]
        to: String,
        /// Return once it has begun
        #[arg(long)]
        no_wait: bool,
    },
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let alter = |broker, path: &str, action: DiskAction| {
            client.call(AlterDiskRequest { broker, path: path.into(), action: action.into() })
        };
        let (broker, path, outcome) = match self {
            Self::List { broker } => return list(&client, broker, common.json).await,
            Self::Forget { broker, path } => {
                alter(broker, &path, DiskAction::Forget).await?;
                (broker, path, "is forgotten".into())
            }
            Self::Drain { broker, path, cancel: true, .. } => {
                alter(broker, &path, DiskAction::Resume).await?;
                (broker, path, "takes replicas again".into())
            }
            Self::Drain { broker, path, no_wait, .. } => {
                alter(broker, &path, DiskAction::Drain).await?;
                if !no_wait {
                    await_drain(&client, broker, &path).await?;
                }
                (
                    broker,
                    path,
                    if no_wait { "is being drained" } else { "is empty, and can be taken out of log.dirs" }.into(),
                )
            }
            Self::Move { topic, partition, broker, to, no_wait } => {
                let request = MoveReplicaRequest { broker, topic: topic.clone(), partition, path: to.clone() };
                client.call(request.clone()).await?;
                if !no_wait {
                    await_move(&client, &request).await?;
                }
                (broker, to, format!("{} {topic}/{partition}", if no_wait { "is getting" } else { "now holds" }))
            }
        };
        let text = format!("{path} on broker {broker} {outcome}");
        Ok(done(common.json, json::Changed { broker, path: &path }, text)?)
    }
}

async fn disks_of(client: &Client, broker: i32) -> Result<Vec<DiskInfo>> {
    let answer = client.call(DescribeReplicasRequest { broker, totals_only: true, ..Default::default() }).await?;
    ensure!(!answer.disks.is_empty(), "broker {broker} runs a release that does not list its disks");
    Ok(answer.disks)
}

fn is_at(disk: &DiskInfo, path: &str) -> bool {
    std::path::Path::new(&disk.path) == std::path::Path::new(path)
}

async fn list(client: &Client, broker: Option<i32>, as_json: bool) -> Result<()> {
    let brokers = match broker {
        Some(broker) => vec![broker],
        None => client.call(MetadataRequest::default()).await?.brokers.iter().map(|broker| broker.id).collect(),
    };
    let mut all = Vec::new();
    for broker in brokers {
        all.extend(disks_of(client, broker).await?.into_iter().map(|disk| json::Disk::new(broker, disk)));
    }
    if as_json {
        return Ok(json_line(all)?);
    }
    let rows = all.into_iter().map(|disk| {
        let [size, free] = [disk.total_bytes, disk.free_bytes].map(|known| Figure::from(known).in_words(bytes));
        let remark = disk.cause.or(disk.holds_metadata.then(|| "holds the metadata log".into())).unwrap_or_default();
        [disk.broker.to_string(), disk.path, disk.state, disk.replicas.to_string(), size, free, remark]
    });
    Ok(table(["BROKER", "PATH", "STATE", "REPLICAS", "SIZE", "FREE", ""], rows)?)
}

async fn await_drain(client: &Client, broker: i32, path: &str) -> Result<()> {
    let mut shown = None;
    loop {
        let disks = disks_of(client, broker).await?;
        let disk = disks
            .iter()
            .find(|disk| is_at(disk, path))
            .with_context(|| format!("broker {broker} does not list {path}"))?;
        if disk.state() == DiskState::Drained {
            return Ok(());
        }
        let is_going_on = matches!(disk.state(), DiskState::Draining | DiskState::Stalled);
        ensure!(is_going_on, "{path} is no longer being drained; `minikafka disk list {broker}` says why");
        if shown.replace(disk.replicas) != Some(disk.replicas) {
            note(format!("replicas left: {}; each waits for a disk with room for it", disk.replicas));
        }
        sleep_ms(POLL_MS).await;
    }
}

async fn await_move(client: &Client, request: &MoveReplicaRequest) -> Result<()> {
    let MoveReplicaRequest { broker, topic, partition, path } = request;
    loop {
        let answer = client
            .call(DescribeReplicasRequest { broker: *broker, topic: topic.clone(), ..Default::default() })
            .await?;
        let replica = answer.replicas.iter().find(|replica| replica.partition == *partition);
        if replica.is_none_or(|replica| replica.copy.is_none()) {
            let disk = replica.and_then(|replica| answer.disks.get(replica.disk as usize));
            ensure!(
                disk.is_some_and(|disk| is_at(disk, path)),
                "the move was given up; the log of broker {broker} says why"
            );
            return Ok(());
        }
        sleep_ms(POLL_MS).await;
    }
}
