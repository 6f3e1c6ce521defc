mod check;
mod late;
mod promote;
mod reader;
mod source;
mod status;
mod unexplained;
mod verify;

use crate::args::{Common, amount, pair};
use crate::json::mirrors as json;
use crate::json::tools::Named;
use crate::output::{done, note};
use crate::output::{json_line, json_list};
use crate::settings::address;
use anyhow::Result;
use minikafka_client::{Client, Code, api::*};
use std::path::PathBuf;

/// Copy topics and group offsets from Kafka or another minikafka, at the same offsets
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  minikafka mirror create old --from kafka1:9092\n  minikafka mirror status old\n  minikafka mirror promote old"
)]
pub enum Command {
    /// Say what a mirror would bring, what it would not, and which broker settings differ. It changes nothing
    #[command(after_help = "Example:\n  minikafka mirror check --from kafka1:9093 --from-config client.properties")]
    Check {
        #[command(flatten)]
        plan: Plan,
    },
    /// Begin to copy. The source is only read
    #[command(
        after_help = "Example:\n  minikafka mirror create old --from kafka1:9093 --from-config client.properties --topic 'orders.*'"
    )]
    Create {
        name: String,
        #[command(flatten)]
        plan: Plan,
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
        /// Let groups follow again, although the source has records from after the promotion
        #[arg(long)]
        accept_late: bool,
    },
    /// List the mirrors
    #[command(after_help = "Example:\n  minikafka mirror list")]
    List,
    /// Show how far each topic is copied, and what stops it
    #[command(after_help = "Example:\n  minikafka mirror status old --json")]
    Status { name: String },
    /// Compare every committed record of the copies with the source's
    #[command(after_help = "Example:\n  minikafka mirror verify old")]
    Verify {
        name: String,
        #[command(flatten)]
        only: Only,
    },
    /// Wait until nothing is left to copy, and then take writes
    #[command(after_help = "Example:\n  minikafka mirror promote old\n  minikafka mirror promote old --topic orders")]
    Promote {
        name: String,
        #[command(flatten)]
        only: Only,
        /// Go ahead although the source hides topics or groups from the mirror's user
        #[arg(long)]
        leave_hidden: bool,
        /// Go ahead with what is here, as when the source is gone. Open transactions are aborted, unless they are known to be committed
        #[arg(long)]
        force: bool,
    },
    /// Print the records that the source has got since the promotion, as `consume --json` does
    #[command(
        after_help = "Example:\n  minikafka mirror late old --topic orders | minikafka produce orders --input json"
    )]
    Late {
        name: String,
        #[command(flatten)]
        only: Only,
    },
    /// Forget a mirror and its password. Its topics stay
    #[command(after_help = "Example:\n  minikafka mirror delete old")]
    Delete {
        name: String,
        /// Also if the source has late records, or if topics are not promoted, which then take writes as they are
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Only {
    /// Only these topics
    #[arg(long = "topic", value_name = "TOPIC[,...]", value_delimiter = ',')]
    topics: Vec<String>,
}

#[derive(clap::Args)]
pub struct Plan {
    /// Brokers of the source, as this cluster's brokers reach them
    #[arg(long, required = true, value_name = "HOST:PORT[,...]", value_delimiter = ',', value_parser = address)]
    from: Vec<String>,
    #[command(flatten)]
    terms: Terms,
    /// Copy the source's ACLs too
    #[arg(long)]
    acls: bool,
    /// Put this in front of each copy's name, to restore topics beside those that are in use
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
}

#[derive(clap::Args)]
pub struct Terms {
    /// A Kafka client properties file, for TLS and SASL at the source. MINIKAFKA_SOURCE_PASSWORD overrides its password
    #[arg(long, value_name = "FILE")]
    from_config: Option<PathBuf>,
    /// Only topics whose whole name matches. Give several with commas [default: all but internal ones]
    #[arg(long = "topic", value_name = "REGEX")]
    patterns: Vec<String>,
    /// Leave out topics whose whole name matches
    #[arg(long = "exclude", value_name = "REGEX")]
    exclusions: Vec<String>,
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

fn any_of(patterns: &[String]) -> Option<String> {
    (!patterns.is_empty()).then(|| patterns.join("|"))
}

impl Plan {
    fn request(self, name: String) -> Result<CreateMirrorRequest> {
        let Self { from, terms, acls, prefix } = self;
        Ok(CreateMirrorRequest {
            name,
            source: Some(source::read(from, terms.from_config.as_deref())?),
            topic_regex: any_of(&terms.patterns).unwrap_or_default(),
            exclude_regex: any_of(&terms.exclusions).unwrap_or_default(),
            prefix: prefix.unwrap_or_default(),
            bytes_per_second: terms.throttle.unwrap_or(0),
            acls,
            configs: terms.configs.into_iter().collect(),
            retry_token: minikafka_runtime::random() | 1,
        })
    }
}

impl Terms {
    async fn alteration(self, client: &Client, name: &str, mut from: Vec<String>) -> Result<AlterMirrorRequest> {
        if from.is_empty() && self.from_config.is_some() {
            from = status::describe(client, name).await?.brokers;
        }
        Ok(AlterMirrorRequest {
            name: name.into(),
            source: (!from.is_empty()).then(|| source::read(from, self.from_config.as_deref())).transpose()?,
            topic_regex: any_of(&self.patterns),
            exclude_regex: any_of(&self.exclusions),
            bytes_per_second: self.throttle,
            set: self.configs.into_iter().collect(),
            ..Default::default()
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
    if mirror.topics.is_empty() && !mirror.topic_regex.is_empty() {
        note(format!("warning: no topic that the source shows matches {}", mirror.topic_regex));
    }
    let text = format!(
        "created mirror {name}; topics: {}. `minikafka mirror status {name}` shows its progress",
        mirror.summary()
    );
    Ok(done(as_json, json::Mirror::from(&mirror), text)?)
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        match self {
            Self::Check { plan } => check::run(&client, plan.request(String::new())?, as_json).await?,
            Self::Create { name, plan } => create(&client, plan.request(name)?, as_json).await?,
            Self::Verify { name, only } => verify::run(&client, &name, &only.topics, as_json).await?,
            Self::Late { name, only } => late::run(&client, &name, &only.topics).await?,
            Self::Alter { name, from, terms, unset, accept_late } => {
                let accept_late = accept_late.then_some(true);
                client
                    .call(AlterMirrorRequest { unset, accept_late, ..terms.alteration(&client, &name, from).await? })
                    .await?;
                done(as_json, Named { name: &name }, format!("altered mirror {name}"))?;
            }
            Self::List => match client.call(DescribeMirrorsRequest::default()).await?.mirrors {
                mirrors if as_json => json_list::<json::Mirror, _>(&mirrors)?,
                mirrors => status::print_list(&mirrors)?,
            },
            Self::Status { name } => match status::describe(&client, &name).await? {
                mirror if as_json => json_line(json::Mirror::from(&mirror))?,
                mirror => status::print(&mirror)?,
            },
            Self::Promote { name, only, force, leave_hidden } => {
                promote::run(&client, PromoteMirrorRequest { name, topics: only.topics, force, leave_hidden }, common)
                    .await?
            }
            Self::Delete { name, force } => {
                match client.call(DeleteMirrorRequest { name: name.clone(), force }).await {
                    // An earlier attempt did it, and its answer was lost.
                    Err(error) if error.code == Code::ResourceNotFound && error.outcome_unknown => {}
                    outcome => drop(outcome?),
                }
                done(as_json, Named { name: &name }, format!("deleted mirror {name}; its topics stay"))?;
            }
        }
        Ok(())
    }
}
