use crate::args::Common;
use crate::output::{done, line, note, or_dash, table};
use crate::survey::groups_with_lag;
use anyhow::Result;
use minikafka_client::{Client, ConsumerOptions, Start, api::*};
use minikafka_types::text::printable;
use serde_json::{Value, json};

/// Inspect, rewind and delete consumer groups
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka group describe billing")]
pub enum Command {
    /// List the groups
    #[command(after_help = "Example:\n  minikafka group list --json")]
    List,
    /// Show a group's members, offsets and lag
    #[command(after_help = "Example:\n  minikafka group describe billing")]
    Describe { group: String },
    /// Move the offsets of a group that has no members
    #[command(
        after_help = "Example:\n  minikafka group reset billing --topic orders --to @2026-01-31T09:30:00Z --execute"
    )]
    Reset {
        group: String,
        #[arg(long)]
        topic: String,
        /// start, end, an offset or @TIME
        #[arg(long, value_parser = super::consume::start, allow_negative_numbers = true)]
        to: Start,
        /// Do it, instead of only showing it
        #[arg(long)]
        execute: bool,
    },
    /// Delete a group that has no members
    #[command(after_help = "Example:\n  minikafka group delete billing")]
    Delete { group: String },
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        match self {
            Self::List => list(&client, as_json).await?,
            Self::Describe { group } => {
                describe(&client, client.call(DescribeGroupRequest { group }).await?, as_json).await?
            }
            Self::Reset { group, topic, to, execute } => {
                let partitions = Vec::from_iter(0..client.topic(&topic).await?.partitions.len() as i32);
                let mut options = ConsumerOptions::default();
                options.start = to;
                options.stop_at_end = true;
                let ranges = client.ranges(&topic, &partitions, &options).await?.into_iter().zip(0..);
                let offsets: Vec<_> = ranges
                    .map(|(range, partition)| GroupOffset {
                        topic: topic.clone(),
                        partition,
                        offset: range.start,
                        ..Default::default()
                    })
                    .collect();
                if execute {
                    client.set_group_offsets(&group, offsets.clone()).await?;
                }
                match as_json {
                    true => line(Value::from_iter(
                        offsets
                            .iter()
                            .map(|at| json!({ "topic": at.topic, "partition": at.partition, "offset": at.offset })),
                    )),
                    false => table(
                        ["PARTITION", "NEW OFFSET"],
                        offsets.iter().map(|at| [format!("{topic}/{}", at.partition), at.offset.to_string()]),
                    ),
                }?;
                if !execute {
                    note("nothing was changed; add --execute to do it");
                }
            }
            Self::Delete { group } => {
                client.call(DeleteGroupRequest { group: group.clone() }).await?;
                done(as_json, json!({ "group": group }), format!("deleted group {group}"))?;
            }
        }
        Ok(())
    }
}

async fn list(client: &Client, as_json: bool) -> Result<()> {
    let groups = groups_with_lag(client).await?.into_iter();
    Ok(match as_json {
        true => line(Value::from_iter(groups.map(|(info, lag)| json!({ "group": info.group, "state": info.state, "members": info.members.len(), "lag": lag })))),
        false => table(["GROUP", "STATE", "MEMBERS", "LAG"], groups.map(|(info, lag)| [info.group, info.state, info.members.len().to_string(), or_dash(lag)])),
    }?)
}

async fn describe(client: &Client, info: GroupInfo, as_json: bool) -> std::io::Result<()> {
    let offsets = info.offsets.iter().zip(client.lags(&info.offsets).await);
    if as_json {
        let place = |at: &TopicPartition| json!({ "topic": at.topic, "partition": at.partition });
        let member = |one: &MemberInfo| json!({ "id": one.id, "client_id": one.client_id, "host": one.host, "partitions": Value::from_iter(one.partitions.iter().map(place)) });
        let offsets = offsets.map(
            |(at, lag)| json!({ "topic": at.topic, "partition": at.partition, "committed": at.offset, "lag": lag }),
        );
        let members = Value::from_iter(info.members.iter().map(member));
        let offsets = Value::from_iter(offsets);
        return line(
            json!({ "group": info.group, "state": info.state, "coordinator": info.coordinator, "members": members, "offsets": offsets }),
        );
    }
    line(printable(&format!(
        "group {} is {} with {} members, coordinated by broker {}",
        info.group,
        info.state,
        info.members.len(),
        info.coordinator
    )))?;
    let mut rows = std::collections::BTreeMap::<_, [Option<String>; 3]>::new();
    for (at, lag) in offsets {
        rows.insert((&at.topic, at.partition), [Some(at.offset.to_string()), lag.map(|lag| lag.to_string()), None]);
    }
    for (member, at) in info.members.iter().flat_map(|member| member.partitions.iter().map(move |at| (member, at))) {
        rows.entry((&at.topic, at.partition)).or_default()[2] = Some(member.id.clone());
    }
    let rows = rows.into_iter().map(|((topic, partition), [offset, lag, owner])| {
        [format!("{topic}/{partition}"), or_dash(offset), or_dash(lag), or_dash(owner)]
    });
    table(["PARTITION", "COMMITTED", "LAG", "MEMBER"], rows)
}
