use crate::args::{Common, pair, start};
use crate::json::groups as json;
use crate::output::{done, line, note, or_dash, table};
use crate::output::{json_line, json_list};
use anyhow::Result;
use minikafka_client::{Client, Start, api::*};
use minikafka_inspect::groups::lag::{self, GroupLag};
use minikafka_inspect::groups::reset;
use minikafka_inspect::wording::words::{ago, or_unknown, plainly, source, span};
use minikafka_types::{Millis, text::printable};

/// After this, a lag is shown as unknown.
const LAG_PATIENCE_MS: Millis = 10_000;

/// Inspect, rewind, configure and delete groups
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka group describe billing")]
pub enum Command {
    /// List the groups
    #[command(after_help = "Example:\n  minikafka group list --json")]
    List,
    /// Show a group's members, offsets and lag
    #[command(after_help = "Example:\n  minikafka group describe billing")]
    Describe {
        group: String,
    },
    Reset(Reset),
    /// Show a group's settings, or change them
    #[command(after_help = "Example:\n  minikafka group config jobs -c errors.deadletterqueue.topic.name=dlq.jobs")]
    Config {
        group: String,
        /// A setting. Without a value, it goes back to its default
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        config: Vec<(String, String)>,
    },
    /// Delete a group that has no members
    #[command(after_help = "Example:\n  minikafka group delete billing")]
    Delete {
        group: String,
    },
}

/// Move the offsets of a group that has no members
#[derive(clap::Args)]
#[command(after_help = "Example:\n  minikafka group reset billing --topic orders -p 0,2 --to @-1h --execute")]
pub struct Reset {
    group: String,
    #[arg(long, value_delimiter = ',', required_unless_present = "all_topics")]
    topic: Vec<String>,
    /// Every topic for which the group has an offset
    #[arg(long, conflicts_with_all = ["topic", "partition"])]
    all_topics: bool,
    /// [default: all]
    #[arg(short, long, value_delimiter = ',', value_name = "N[,...]")]
    partition: Vec<i32>,
    /// start, end, an offset N, -N before the end, @TIME, or a time ago such as @-5m
    #[arg(long, value_parser = start, allow_hyphen_values = true)]
    to: Start,
    /// Do it, instead of only showing it
    #[arg(long)]
    execute: bool,
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        match self {
            Self::List => list(lag::measure(&client, lag::all_groups(&client).await?, LAG_PATIENCE_MS).await, as_json)?,
            Self::Describe { group } => {
                let info = client.call(DescribeGroupRequest { group }).await?;
                let group = lag::measure(&client, vec![info], LAG_PATIENCE_MS).await.remove(0);
                if as_json { json_line(json::Group::from(&group)) } else { describe(&group) }?
            }
            Self::Reset(reset) => reset.run(&client, common).await?,
            Self::Config { group, config } => configure(&client, group, config, as_json).await?,
            Self::Delete { group } => {
                client.call(DeleteGroupRequest { group: group.clone() }).await?;
                done(as_json, json::Deleted { group: &group }, format!("deleted group {group}"))?;
            }
        }
        Ok(())
    }
}

impl Reset {
    async fn run(self, client: &Client, common: &Common) -> Result<()> {
        let wish = reset::Wish { group: self.group, topics: self.topic, partitions: self.partition, to: self.to };
        let reset::Plan { steps, warning } = reset::plan(client, &wish, common.timeout_ms()).await?;
        if let Some(warning) = warning {
            note(format!("warning: {warning}"));
        }
        if self.execute {
            reset::commit(client, &wish.group, steps.iter().map(|step| (step.place.clone(), step.new)).collect())
                .await?;
        }
        if common.json {
            json_list::<json::Reset, _>(&steps)?;
        } else {
            let rows = steps.iter().map(|step| [step.place.to_string(), or_dash(step.old), step.new.to_string()]);
            table(["PARTITION", "OLD OFFSET", "NEW OFFSET"], rows)?;
        }
        if !self.execute {
            note("nothing was changed; add --execute to do it");
        }
        Ok(())
    }
}

async fn configure(client: &Client, group: String, mut changes: Vec<(String, String)>, as_json: bool) -> Result<()> {
    let group = Some(group);
    if !changes.is_empty() {
        let unset = changes.extract_if(.., |(_, value)| value.is_empty()).map(|(name, _)| name).collect();
        let set = changes.into_iter().collect();
        client.call(AlterSettingsRequest { group: group.clone(), set, unset, ..Default::default() }).await?;
    }
    let settings = client.call(DescribeSettingsRequest { group, ..Default::default() }).await?.settings.into_iter();
    if as_json {
        return Ok(json_line(serde_json::Value::from_iter(settings.map(|setting| (setting.name, setting.value))))?);
    }
    let row = |setting: SettingValue| {
        let from = source(setting.source()).into();
        [setting.name, setting.value, from]
    };
    Ok(table(["SETTING", "VALUE", "FROM"], settings.map(row))?)
}

fn list(groups: Vec<GroupLag>, as_json: bool) -> std::io::Result<()> {
    if as_json {
        return json_list::<json::Listed, _>(&groups);
    }
    let rows = groups.iter().map(|group| {
        let GroupInfo { group: name, state, members, .. } = &group.info;
        let behind = group.millis().in_words(span);
        [
            name.clone(),
            state.clone(),
            members.len().to_string(),
            plainly(group.records()),
            behind,
            ago(group.last_commit()),
            group.info.type_name().into(),
        ]
    });
    table(["GROUP", "STATE", "MEMBERS", "LAG", "BEHIND BY", "LAST COMMIT", "TYPE"], rows)
}

fn describe(group: &GroupLag) -> std::io::Result<()> {
    let GroupInfo { group: name, state, members, coordinator, .. } = &group.info;
    let members = members.len();
    let kind = group.info.type_name();
    let headline = format!("group {name} is {state} with {members} members, coordinated by broker {coordinator}");
    line(printable(&format!("{headline}; it is a {kind} group")))?;
    if group.info.is_partly_hidden {
        note("it also reads topics that you may not describe");
    }
    let rows = group.partitions.iter().map(|(place, partition)| {
        let readers = group.readers(partition);
        let of_readers = |field: fn(&MemberInfo) -> &str| {
            or_dash((!readers.is_empty()).then(|| Vec::from_iter(readers.iter().map(|one| field(one))).join(",")))
        };
        [
            place.to_string(),
            or_dash(partition.committed),
            or_unknown(partition.end),
            or_unknown(partition.records),
            or_unknown(partition.millis.map(span)),
            ago(partition.committed_at),
            of_readers(|member| &member.host),
            of_readers(|member| &member.id),
        ]
    });
    table(["PARTITION", "COMMITTED", "END", "LAG", "BEHIND BY", "LAST COMMIT", "HOST", "MEMBER"], rows)
}
