use crate::args::Common;
use crate::output::{done, line, table};
use anyhow::{Result, ensure};
use minikafka_client::api::*;
use minikafka_types::scram::MECHANISMS;
use serde_json::{Value, json};
use std::io::{BufRead, IsTerminal, Read};

/// Manage the users that log in with a password
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka user list")]
pub enum Command {
    /// Create a user or change its password, which is the first line of stdin
    #[command(after_help = "Example:\n  minikafka user create billing < password.txt")]
    Create { name: String },
    /// List the users
    #[command(after_help = "Example:\n  minikafka user list --json")]
    List,
    /// Delete a user
    #[command(after_help = "Example:\n  minikafka user delete billing")]
    Delete { name: String },
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        Ok(match self {
            Self::Create { name } => {
                ensure!(
                    !std::io::stdin().is_terminal(),
                    "pipe the password in, so that it is not shown: minikafka user create {name} < FILE"
                );
                let password = std::io::stdin().lock().take(4096).lines().next().transpose()?.unwrap_or_default();
                ensure!(!password.is_empty(), "the first line of stdin must be the password");
                client.set_password(&name, password.trim_start_matches('\u{feff}')).await?;
                done(as_json, json!({ "name": name }), format!("user {name} can log in"))
            }
            Self::List => {
                let names = client.call(ListUsersRequest {}).await?.users.into_iter().map(|user| user.name);
                if as_json {
                    line(Value::from_iter(names.map(|name| json!({ "name": name }))))
                } else {
                    table(["USER"], names.map(|name| [name]))
                }
            }
            Self::Delete { name } => {
                client
                    .call(AlterUserRequest {
                        name: name.clone(),
                        set: Vec::new(),
                        remove: MECHANISMS.map(Into::into).into(),
                    })
                    .await?;
                done(as_json, json!({ "name": name }), format!("deleted user {name}"))
            }
        }?)
    }
}
