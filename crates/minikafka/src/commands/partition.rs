use super::moves;
use crate::args::Common;
use crate::json::topics as json;
use crate::output::json_list;
use crate::output::{done, ids, line, note};
use anyhow::{Result, ensure};
use minikafka_client::{Code, api::*};
use minikafka_inspect::partitions::moves::{measure_moves, running_moves};

/// Move partitions between brokers, and elect their leaders
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka partition list-moves")]
pub enum Command {
    /// Move a partition to these brokers. The controller then leaves it there
    #[command(after_help = "Example:\n  minikafka partition reassign orders -p 0 --to 1,2,4")]
    Reassign {
        topic: String,
        #[arg(short, long)]
        partition: i32,
        /// Broker ids, the preferred leader first
        #[arg(long, value_delimiter = ',', required = true)]
        to: Vec<i32>,
        /// Return once the move has begun
        #[arg(long)]
        no_wait: bool,
    },
    /// Show the moves under way
    #[command(after_help = "Example:\n  minikafka partition list-moves --json")]
    ListMoves,
    /// Leave a moving partition where it was
    #[command(after_help = "Example:\n  minikafka partition cancel-move orders -p 0")]
    CancelMove {
        topic: String,
        #[arg(short, long)]
        partition: i32,
    },
    /// Return leadership to preferred replicas, or revive an offline partition
    #[command(after_help = "Example:\n  minikafka partition elect orders -p 0 --accept-data-loss")]
    Elect {
        /// [default: all]
        topic: Option<String>,
        #[arg(short, long, requires = "topic")]
        partition: Option<i32>,
        /// Let the live replica with the best log lead an offline partition. Acknowledged records that it lacks are lost
        #[arg(long)]
        accept_data_loss: bool,
    },
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        match self {
            Self::Reassign { topic, partition, to, no_wait } => {
                client.call(ReassignRequest { topic: topic.clone(), partition, to: to.clone(), cancel: false }).await?;
                let remaining = async || {
                    let info = client
                        .call(MetadataRequest { topics: vec![topic.clone()], ..Default::default() })
                        .await?
                        .topics;
                    let own: Vec<_> =
                        running_moves(&info).into_iter().filter(|step| step.partition == partition).collect();
                    let now = info
                        .first()
                        .and_then(|info| info.partitions.get(partition as usize))
                        .map(|state| &state.replicas);
                    ensure!(
                        !own.is_empty() || now == Some(&to),
                        "the move of {topic}/{partition} was cancelled or replaced"
                    );
                    Ok(Some(own).filter(|own| !own.is_empty()))
                };
                if !no_wait {
                    moves::wait(&client, remaining).await?;
                }
                let text = format!(
                    "{topic}/{partition} is {} brokers {}",
                    if no_wait { "moving to" } else { "now on" },
                    ids(&to)
                );
                done(as_json, json::Reassigned { topic: &topic, partition, to: &to }, text)?;
            }
            Self::ListMoves => {
                moves::print(&measure_moves(&client, running_moves(&client.topics().await?)).await, as_json)?
            }
            Self::CancelMove { topic, partition } => {
                client.call(ReassignRequest { topic: topic.clone(), partition, to: Vec::new(), cancel: true }).await?;
                done(
                    as_json,
                    json::Place { topic: &topic, partition },
                    format!("cancelled the move of {topic}/{partition}"),
                )?;
            }
            Self::Elect { topic, partition, accept_data_loss } => {
                let elected = match client
                    .call(ElectRequest { topic: topic.unwrap_or_default(), partition, accept_data_loss })
                    .await
                {
                    Err(error) if error.code == Code::ElectionNotNeeded => Vec::new(),
                    answer => answer?.elected,
                };
                print_elected(elected, as_json)?;
            }
        }
        Ok(())
    }
}

fn print_elected(elected: Vec<Elected>, as_json: bool) -> std::io::Result<()> {
    if as_json {
        return json_list::<json::Elected, _>(&elected);
    }
    if elected.is_empty() {
        note("no leader changed");
    }
    elected.into_iter().try_for_each(|Elected { topic, partition, leader, lost_from }| {
        let loss =
            lost_from.map(|offset| format!("; any records from offset {offset} on are lost")).unwrap_or_default();
        line(format!("{topic}/{partition}: broker {leader} leads{loss}"))
    })
}
