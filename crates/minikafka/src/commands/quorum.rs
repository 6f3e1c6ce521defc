use crate::output::{done, line, table};
use crate::{args::Common, settings::address};
use anyhow::Result;
use minikafka_client::{Code, api::*};
use serde_json::{Value, json};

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
    Remove { id: i32 },
}

fn voter(text: &str) -> Result<(i32, String), &'static str> {
    text.split_once('@').and_then(|(id, at)| id.parse().ok().zip(address(at).ok())).ok_or("expected ID@HOST:PORT")
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let (id, address) = match self {
            Self::Status => return Ok(print(client.call(QuorumStatusRequest {}).await?, common.json)?),
            Self::Add { voter: (id, address) } => (id, Some(address)),
            Self::Remove { id } => (id, None),
        };
        let votes = address.is_some();
        match client.call(ChangeQuorumRequest { id, address }).await {
            // An earlier attempt did it, and its answer was lost.
            Err(error) if error.code == Code::ResourceNotFound && error.outcome_unknown => {}
            outcome => drop(outcome?),
        }
        let text = format!("node {id} is {} a voter", if votes { "now" } else { "no longer" });
        Ok(done(common.json, json!({ "id": id, "voter": votes }), text)?)
    }
}

fn print(
    QuorumStatusResponse { leader, epoch, voters, observers, .. }: QuorumStatusResponse,
    as_json: bool,
) -> std::io::Result<()> {
    if as_json {
        let each = |member: &QuorumMember| json!({ "id": member.id, "lag": member.lag, "address": member.address, "alive": member.alive });
        let [voters, observers] = [voters, observers].map(|members| Value::from_iter(members.iter().map(each)));
        return line(json!({ "leader": leader, "epoch": epoch, "voters": voters, "observers": observers }));
    }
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
