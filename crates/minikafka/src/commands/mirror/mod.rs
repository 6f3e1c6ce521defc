mod promote;
mod source;
mod status;

use crate::args::{Common, amount, pair};
use crate::output::{done, line, note};
use crate::settings::address;
use anyhow::Result;
use minikafka_client::{Client, Code, api::*};
use serde_json::{Value, json};
use std::path::PathBuf;

/// Copy topics and group offsets from Kafka or another minikafka, at the same offsets
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  minikafka mirror create old --from kafka1:9092\n  minikafka mirror status old\n  minikafka mirror promote old"
)]
pub enum Command {
    /// Begin to copy. The source is only read
    #[command(
        after_help = "Example:\n  minikafka mirror create old --from kafka1:9093 --from-config client.properties --topic 'orders.*'"
    )]
    Create {
        name: String,
        /// Brokers of the source, as this cluster's brokers reach them
        #[arg(long, required = true, value_name = "HOST:PORT[,...]", value_delimiter = ',', value_parser = address)]
        from: Vec<String>,
        #[command(flatten)]
        terms: Terms,
        /// Copy the source's ACLs too
        #[arg(long)]
        acls: bool,
    },
    /// Change a mirror, and leave the rest of it as it is
    #[command(
        after_help = "Example:\n  minikafka mirror alter old --throttle 0\n  minikafka mirror alter old --from-config new-password.properties"
    )]
    Alter {
        name: String,
        /// Other brokers of the same source. A secured one needs --from-config again
        #[arg(long, value_name = "HOST:PORT[,...]", value_delimiter = ',', value_parser = address)]
        from: Vec<String>,
        #[command(flatten)]
        terms: Terms,
        /// Let a topic setting follow the source again
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// List the mirrors
    #[command(after_help = "Example:\n  minikafka mirror list")]
    List,
    /// Show how far each topic is copied, and what stops it
    #[command(after_help = "Example:\n  minikafka mirror status old --json")]
    Status { name: String },
    /// Wait until nothing is left to copy, and then take writes
    #[command(after_help = "Example:\n  minikafka mirror promote old\n  minikafka mirror promote old --topic orders")]
    Promote {
        name: String,
        /// Only this topic. Can be repeated
        #[arg(long = "topic", value_name = "TOPIC")]
        topics: Vec<String>,
        /// Go ahead with what is here, as when the source is gone. Open transactions are aborted
        #[arg(long)]
        force: bool,
    },
    /// Forget a mirror and its password. Its topics stay
    #[command(after_help = "Example:\n  minikafka mirror delete old")]
    Delete {
        name: String,
        /// Also if topics are not promoted. They take writes as they are
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Terms {
    /// A Kafka client properties file, for TLS and SASL at the source. MINIKAFKA_SOURCE_PASSWORD overrides its password
    #[arg(long, value_name = "FILE")]
    from_config: Option<PathBuf>,
    /// Only topics whose whole name matches. Can be repeated [default: all but internal ones]
    #[arg(long = "topic", value_name = "REGEX")]
    patterns: Vec<String>,
    /// Bytes a second for each broker, such as 20M. 0 is no limit
    #[arg(long, value_name = "RATE", value_parser = rate)]
    throttle: Option<u64>,
    /// A topic setting that holds here, whatever the source says
    #[arg(short, long = "config", value_name = "KEY=VALUE", value_parser = pair)]
    configs: Vec<(String, String)>,
}

fn rate(text: &str) -> Result<u64, String> {
    let rate = Some(amount(text)?).filter(|rate| *rate == 0.0 || (1024.0..1e15).contains(rate));
    rate.map(|rate| rate as u64).ok_or_else(|| "expected 0, or at least 1K".into())
}

impl Terms {
    fn topic_regex(&self) -> Option<String> {
        (!self.patterns.is_empty()).then(|| self.patterns.join("|"))
    }

    async fn alteration(self, client: &Client, name: &str, mut from: Vec<String>) -> Result<AlterMirrorRequest> {
        if from.is_empty() && self.from_config.is_some() {
            from = status::describe(client, name).await?.brokers;
        }
        Ok(AlterMirrorRequest {
            name: name.into(),
            source: (!from.is_empty()).then(|| source::read(from, self.from_config.as_deref())).transpose()?,
            topic_regex: self.topic_regex(),
            bytes_per_second: self.throttle,
            set: self.configs.into_iter().collect(),
            unset: Vec::new(),
        })
    }
}

async fn create(client: &Client, request: CreateMirrorRequest, as_json: bool) -> Result<()> {
    let name = request.name.clone();
    client.call(request).await?;
    let mirror = status::describe(client, &name).await?;
    for topic in mirror.topics_in(MirrorState::Refused) {
        note(format!("warning: topic {} is not copied: {}", topic.name, topic.reason));
    }
    let text = format!(
        "created mirror {name}; topics: {}. `minikafka mirror status {name}` shows its progress",
        mirror.summary()
    );
    Ok(done(as_json, status::json(&mirror), text)?)
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        match self {
            Self::Create { name, from, terms, acls } => {
                let request = CreateMirrorRequest {
                    name,
                    source: Some(source::read(from, terms.from_config.as_deref())?),
                    topic_regex: terms.topic_regex().unwrap_or_default(),
                    bytes_per_second: terms.throttle.unwrap_or(0),
                    acls,
                    configs: terms.configs.into_iter().collect(),
                    retry_token: minikafka_runtime::random() | 1,
                };
                create(&client, request, as_json).await?;
            }
            Self::Alter { name, from, terms, unset } => {
                client.call(AlterMirrorRequest { unset, ..terms.alteration(&client, &name, from).await? }).await?;
                done(as_json, json!({ "name": name }), format!("altered mirror {name}"))?;
            }
            Self::List => match client.call(DescribeMirrorsRequest::default()).await?.mirrors {
                mirrors if as_json => line(Value::from_iter(mirrors.iter().map(status::json)))?,
                mirrors => status::print_list(&mirrors)?,
            },
            Self::Status { name } => match status::describe(&client, &name).await? {
                mirror if as_json => line(status::json(&mirror))?,
                mirror => status::print(&mirror)?,
            },
            Self::Promote { name, topics, force } => {
                promote::run(&client, PromoteMirrorRequest { name, topics, force }, common).await?
            }
            Self::Delete { name, force } => {
                match client.call(DeleteMirrorRequest { name: name.clone(), force }).await {
                    // An earlier attempt did it, and its answer was lost.
                    Err(error) if error.code == Code::ResourceNotFound && error.outcome_unknown => {}
                    outcome => drop(outcome?),
                }
                done(as_json, json!({ "name": name }), format!("deleted mirror {name}; its topics stay"))?;
            }
        }
        Ok(())
    }
}
