use crate::json::cluster as json;
use crate::output::json_line;
use crate::output::{done, line, table};
use crate::{args::Common, settings::address};
use anyhow::Result;
use minikafka_client::{Code, api::*};

/// See and change who votes in the controller quorum
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka quorum status")]
pub enum Command {
    /// Show the voters and observers, and how far behind each is
    #[command(after_help = "Example:\n  minikafka quorum status --json")]
    Status,
    /// Make a running controller a voter, once it has caught up
    #[command(after_help = "Example:\n  minikafka quorum add 4@node4:9093")]
    Add {
        #[arg(value_name = "ID@HOST:PORT", value_parser = voter)]
        voter: (i32, String),
    },
    /// Take a voter out of the quorum
    #[command(after_help = "Example:\n  minikafka quorum remove 1")]
    Remove {
        id: i32,
    },
    Recover(super::recover::Args),
}

fn voter(text: &str) -> Result<(i32, String), &'static str> {
    text.split_once('@').and_then(|(id, at)| id.parse().ok().zip(address(at).ok())).ok_or("expected ID@HOST:PORT")
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (id, address) = match self {
            Self::Status => {
                return Ok(print(common.connect().await?.call(QuorumStatusRequest {}).await?, common.json)?);
            }
            Self::Recover(args) => return args.run(common).await,
            Self::Add { voter: (id, address) } => (id, Some(address)),
            Self::Remove { id } => (id, None),
        };
        let votes = address.is_some();
        match common.connect().await?.call(ChangeQuorumRequest { id, address }).await {
            // An earlier attempt did it, and its answer was lost.
            Err(error) if error.code == Code::ResourceNotFound && error.outcome_unknown => {}
            outcome => drop(outcome?),
        }
        let text = format!("node {id} is {} a voter", if votes { "now" } else { "no longer" });
        Ok(done(common.json, json::Vote { id, voter: votes }, text)?)
    }
}

fn print(status: QuorumStatusResponse, as_json: bool) -> std::io::Result<()> {
    if as_json {
        return json_line(json::Quorum::from(&status));
    }
    let QuorumStatusResponse { leader, epoch, voters, observers, .. } = status;
    line(format!("node {leader} leads the quorum in epoch {epoch}"))?;
    let members = voters
        .into_iter()
        .map(|member| ("voter", member))
        .chain(observers.into_iter().map(|member| ("observer", member)));
    let rows = members.map(|(role, member)| {
        [
            member.id.to_string(),
            role.into(),
            member.address,
            if member.alive { "up" } else { "DOWN" }.into(),
            member.lag.to_string(),
        ]
    });
    table(["NODE", "ROLE", "ADDRESS", "STATE", "LAG"], rows)
}
