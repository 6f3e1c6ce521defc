use crate::args::{Common, pair};
use crate::confirm::Consent;
use crate::json::tools::Named;
use crate::json::topics as json;
use crate::output::json_line;
use crate::output::{done, ids, line, note, or_dash, table};
use anyhow::Result;
use minikafka_client::{Client, Code, api::*};
use minikafka_inspect::records::at_risk;
use minikafka_inspect::wording::words::source;
use minikafka_inspect::{Figure, partitions::sizes};

/// Create, inspect, change and delete topics
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka topic create orders -p 6")]
pub enum Command {
    /// Create a topic, and return once it is writable
    #[command(after_help = "Example:\n  minikafka topic create orders -p 6 -r 3 -c retention.ms=86400000")]
    Create {
        topic: String,
        /// [default: the cluster's num.partitions]
        #[arg(short, long, allow_negative_numbers = true)]
        partitions: Option<i32>,
        /// [default: 3, or fewer in a smaller cluster]
        #[arg(short, long, alias = "replication-factor", allow_negative_numbers = true)]
        replicas: Option<i32>,
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        config: Vec<(String, String)>,
        /// The brokers of each partition, the preferred leader first
        #[arg(long, value_name = "1:2:3,2:3:1", value_delimiter = ',', value_parser = replicas)]
        replica_assignment: Vec<Replicas>,
        /// Succeed if it exists, and leave it as it is
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics
    #[command(after_help = "Example:\n  minikafka topic list --json")]
    List {
        /// Include the cluster's own topics
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's settings, leaders and offsets
    #[command(after_help = "Example:\n  minikafka topic describe orders")]
    Describe { topic: String },
    /// Delete a topic. It can be restored for delete.topic.delay.ms
    #[command(after_help = "Example:\n  minikafka topic delete orders")]
    Delete {
        topic: String,
        /// Succeed if it does not exist
        #[arg(long)]
        if_exists: bool,
        /// Keep nothing to restore, also of earlier topics with this name
        #[arg(long)]
        now: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Bring a deleted topic back, from the disks or the bucket
    #[command(after_help = "Example:\n  minikafka topic restore orders --as old-orders")]
    Restore {
        topic: String,
        /// Give it another name
        #[arg(long = "as", value_name = "NAME")]
        new_name: Option<String>,
    },
    /// Change a topic's settings or its number of replicas. An empty value restores the default
    #[command(after_help = "Example:\n  minikafka topic alter orders -c retention.bytes=1000000000 -c retention.ms=")]
    Alter {
        topic: String,
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair, required_unless_present = "replicas")]
        config: Vec<(String, String)>,
        /// Give each partition this many replicas, and wait for the moves
        #[arg(short, long, alias = "replication-factor")]
        replicas: Option<i32>,
        /// Return once the moves have begun
        #[arg(long, requires = "replicas")]
        no_wait: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Raise the number of partitions. Keys then map to other partitions
    #[command(after_help = "Example:\n  minikafka topic add-partitions orders --total 12")]
    AddPartitions {
        topic: String,
        #[arg(long)]
        total: i32,
    },
    /// Drop a partition's oldest records
    #[command(after_help = "Example:\n  minikafka topic trim orders -p 0 --before 1000")]
    Trim {
        topic: String,
        #[arg(short, long)]
        partition: i32,
        #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
        before: i64,
        #[command(flatten)]
        consent: Consent,
    },
}

fn replicas(text: &str) -> Result<Replicas, &'static str> {
    let brokers = text.split(':').map(|id| id.trim().parse().ok()).collect::<Option<_>>();
    Ok(Replicas { brokers: brokers.ok_or("expected broker ids joined by ':'")? })
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        match self {
            Self::Create {
                topic: name,
                partitions,
                replicas,
                config,
                replica_assignment: assignment,
                if_not_exists,
            } => {
                let configs = config.into_iter().collect();
                let request = CreateTopicRequest {
                    name,
                    partitions,
                    replication_factor: replicas,
                    configs,
                    assignment,
                    ..Default::default()
                };
                create(&client, request, if_not_exists, as_json).await?;
            }
            Self::List { all } => {
                let topics = Vec::from_iter(client.topics().await?.into_iter().filter(|topic| all || !topic.internal));
                list(&topics, sizes::of_topics(&client, &topics).await, as_json)?
            }
            Self::Describe { topic } => describe(&client, client.topic(&topic).await?, as_json).await?,
            Self::Restore { topic, new_name } => restore(&client, topic, new_name, as_json).await?,
            Self::Delete { topic, if_exists, now, consent } => {
                consent.obtain(at_risk::by_deleting(&client, &topic)).await?;
                let deleted = if now { client.erase_topic(&topic).await } else { client.delete_topic(&topic).await };
                let outcome = match deleted {
                    Err(error) if if_exists && error.code == Code::UnknownTopicOrPartition => error.message,
                    deleted => deleted.map(|()| format!("deleted topic {topic}"))?,
                };
                done(as_json, Named { name: &topic }, outcome)?;
            }
            Self::Alter { topic, mut config, replicas, no_wait, consent } => {
                if !config.is_empty() {
                    let unset = config.extract_if(.., |(_, value)| value.is_empty()).map(|(key, _)| key).collect();
                    let set = config.into_iter().collect();
                    let request = AlterTopicRequest { name: topic.clone(), set, unset, ..Default::default() };
                    consent.obtain(at_risk::by_altering(&client, &request)).await?;
                    client.call(request).await?;
                }
                if let Some(replication_factor) = replicas {
                    client.call(SetReplicasRequest { topic: topic.clone(), replication_factor }).await?;
                    if !no_wait {
                        super::moves::await_topic(&client, &topic).await?;
                    }
                }
                done(as_json, Named { name: &topic }, format!("changed the settings of topic {topic}"))?;
            }
            Self::AddPartitions { topic, total } => {
                client.call(AddPartitionsRequest { name: topic.clone(), total, ..Default::default() }).await?;
                done(
                    as_json,
                    json::Grown { name: &topic, partitions: total },
                    format!("topic {topic} now has {total} partitions"),
                )?;
            }
            Self::Trim { topic, partition, before, consent } => {
                let request = TrimRequest { topic: topic.clone(), partition, before };
                consent.obtain(at_risk::by_trimming(&client, &request)).await?;
                let start = client.call(request).await?.start_offset;
                let json = json::Trimmed { name: &topic, partition, start_offset: start };
                done(as_json, json, format!("{topic}/{partition} now starts at offset {start}"))?;
            }
        }
        Ok(())
    }
}

pub(super) fn replication_factor(topic: &TopicInfo) -> usize {
    topic.partitions.first().map_or(0, |first| first.replicas.len() - first.adding.len())
}

async fn create(client: &Client, request: CreateTopicRequest, may_exist: bool, as_json: bool) -> Result<()> {
    let name = request.name.clone();
    let made = match client.create_topic_with(request).await {
        Ok(created) => Some(created),
        Err(error) if may_exist && error.code == Code::TopicAlreadyExists => None,
        Err(error) => return Err(error.into()),
    };
    let (outcome, partitions, replicas) = match made {
        Some(new) => (format!("created topic {name}"), new.partitions as usize, new.replication_factor as usize),
        None => {
            let old = client.topic(&name).await?;
            (format!("topic {name} exists already"), old.partitions.len(), replication_factor(&old))
        }
    };
    let json = json::Created { name: &name, partitions, replication_factor: replicas, created: made.is_some() };
    Ok(done(as_json, json, format!("{outcome} (partitions: {partitions}, replicas: {replicas})"))?)
}

async fn restore(client: &Client, name: String, new_name: Option<String>, as_json: bool) -> Result<()> {
    let new_name = new_name.unwrap_or(name.clone());
    let request =
        RestoreTopicRequest { name, new_name: new_name.clone(), retry_token: minikafka_runtime::random() | 1 };
    let RestoreTopicResponse { partitions, lacks_last_records } = client.call(request).await?;
    if lacks_last_records == Some(true) {
        note("warning: its last records are neither in the bucket nor on the disks, and are not back");
    }
    let json = json::Restored { name: &new_name, partitions, lacks_last_records };
    Ok(done(as_json, json, format!("restored topic {new_name} (partitions: {partitions})"))?)
}

fn list(topics: &[TopicInfo], sizes: Vec<Figure<u64>>, as_json: bool) -> std::io::Result<()> {
    let measured = topics.iter().zip(sizes);
    if as_json {
        let listed = measured.map(|(topic, size)| json::Listed {
            name: topic.name.clone(),
            partitions: topic.partitions.len(),
            replication_factor: replication_factor(topic),
            bytes: size.known(),
        });
        return json_line(Vec::from_iter(listed));
    }
    let rows = measured.map(|(topic, size)| {
        [
            topic.name.clone(),
            topic.partitions.len().to_string(),
            replication_factor(topic).to_string(),
            size.in_words(minikafka_types::text::bytes),
        ]
    });
    table(["TOPIC", "PARTITIONS", "REPLICAS", "SIZE"], rows)
}

async fn describe(client: &Client, topic: TopicInfo, as_json: bool) -> std::io::Result<()> {
    let leaders = topic.partitions.iter().filter_map(|partition| partition.leader).collect();
    let logs = client.replicas(leaders, &topic.name, true).await;
    let log = |partition: &PartitionInfo| logs.get(&(topic.name.clone(), partition.partition, partition.leader?));
    // One who may not see the settings still gets the rest.
    let request = DescribeSettingsRequest { topic: topic.name.clone(), ..Default::default() };
    let mut settings = client.call(request).await.unwrap_or_default().settings;
    settings.retain(|setting| !setting.no_effect);
    if as_json {
        let settings = settings
            .iter()
            .map(|one| (one.name.as_str(), json::Setting { value: &one.value, source: source(one.source()) }));
        let partitions = topic.partitions.iter().map(|state| json::Partition {
            partition: state.partition,
            leader: state.leader,
            leader_epoch: state.leader_epoch,
            replicas: &state.replicas,
            isr: &state.isr,
            start_offset: log(state).map(|log| log.start_offset),
            high_watermark: log(state).map(|log| log.high_watermark),
            bytes: log(state).map(|log| log.bytes),
            local_start_offset: log(state).map(|log| log.local_start_offset),
            remote_bytes: log(state).map(|log| log.remote_bytes),
            backlog_bytes: log(state).map(|log| log.backlog_bytes),
        });
        return json_line(json::Topic {
            name: &topic.name,
            configs: &topic.configs,
            settings: settings.collect(),
            partitions: partitions.collect(),
        });
    }
    let own = minikafka_types::text::list(topic.configs.iter().map(|(key, value)| format!("{key}={value}")));
    line(minikafka_types::text::printable(&format!("topic {}, own settings: {own}", topic.name)))?;
    let rows = topic.partitions.iter().map(|state| {
        let [start, end] =
            [log(state).map(|log| log.start_offset), log(state).map(|log| log.high_watermark)].map(or_dash);
        let size = or_dash(log(state).map(|log| minikafka_types::text::bytes(log.bytes)));
        [
            state.partition.to_string(),
            or_dash(state.leader),
            state.leader_epoch.to_string(),
            ids(&state.replicas),
            ids(&state.isr),
            start,
            end,
            size,
        ]
    });
    table(["PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN SYNC", "START", "END", "SIZE"], rows)?;
    if logs.values().any(|log| log.remote_bytes + log.backlog_bytes > 0) {
        print_tiers(topic.partitions.iter().map(|state| (state.partition, log(state))))?;
    }
    if settings.is_empty() {
        return Ok(());
    }
    line("")?;
    table(
        ["SETTING", "VALUE", "FROM"],
        settings.iter().map(|one| [one.name.clone(), one.value.clone(), source(one.source()).into()]),
    )
}

fn print_tiers<'a>(logs: impl Iterator<Item = (i32, Option<&'a ReplicaInfo>)>) -> std::io::Result<()> {
    let rows = logs.map(|(partition, log)| {
        let size = |bytes: fn(&ReplicaInfo) -> u64| or_dash(log.map(bytes).map(minikafka_types::text::bytes));
        let local_start = or_dash(log.map(|log| log.local_start_offset));
        [partition.to_string(), local_start, size(|log| log.remote_bytes), size(|log| log.backlog_bytes)]
    });
    line("")?;
    table(["PARTITION", "ON DISK FROM", "IN THE BUCKET", "BACKLOG"], rows)
}
