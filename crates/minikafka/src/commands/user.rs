use crate::args::Common;
use crate::json::access as json;
use crate::json::tools::Named;
use crate::kafka_metadata::Credentials;
use crate::output::json_line;
use crate::output::{done, note, table};
use anyhow::{Result, ensure};
use minikafka_client::api::*;
use minikafka_types::scram::MECHANISMS;
use minikafka_types::text::sample;
use std::io::{BufRead, IsTerminal, Read};

/// Manage the users that log in with a password
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka user list")]
pub enum Command {
    /// Create a user or change its password, which is the first line of stdin
    #[command(after_help = "Example:\n  minikafka user create billing < password.txt")]
    Create { name: String },
    /// Create the SCRAM users of a Kafka cluster, with the passwords that they have there
    #[command(after_help = "Example:\n  minikafka user import /var/lib/kafka/data/__cluster_metadata-0")]
    Import {
        /// Kafka's directory of metadata, files from it, or what kafka-dump-log --cluster-metadata-decoder prints. The oldest first
        #[arg(required = true, value_name = "PATH")]
        files: Vec<std::path::PathBuf>,
        /// Also for users that exist here with other passwords
        #[arg(long)]
        replace: bool,
    },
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
                let mut input = Vec::new();
                std::io::stdin().lock().take(4096).read_until(b'\n', &mut input)?;
                let input = minikafka_types::text::decode(&input);
                let password = input.lines().next().unwrap_or_default();
                minikafka_types::text::check_decoded("the password", password)?;
                ensure!(!password.is_empty(), "the first line of stdin must be the password");
                client.set_password(&name, password).await?;
                done(as_json, Named { name: &name }, format!("user {name} can log in"))
            }
            Self::Import { files, replace } => {
                let mut found = Credentials::default();
                files.iter().try_for_each(|path| found.read(path))?;
                let credentials = found.into_vec();
                ensure!(
                    !credentials.is_empty(),
                    "there is no SCRAM credential in that: give Kafka's directory __cluster_metadata-0, or what \
         kafka-dump-log --cluster-metadata-decoder prints of it"
                );
                let ImportUsersResponse { imported, kept } =
                    client.call(ImportUsersRequest { credentials, replace }).await?;
                if !kept.is_empty() {
                    note(format!(
                        "warning: these keep the passwords that they have here, unless you add --replace: {}",
                        sample(&kept)
                    ));
                }
                done(
                    as_json,
                    json::Imported { imported: &imported, kept: &kept },
                    format!("imported {} users: {}", imported.len(), sample(&imported)),
                )
            }
            Self::List => {
                let names = client.call(ListUsersRequest {}).await?.users.into_iter().map(|user| user.name);
                if as_json {
                    json_line(Vec::from_iter(Vec::from_iter(names).iter().map(|name| Named { name })))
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
                done(as_json, Named { name: &name }, format!("deleted user {name}"))
            }
        }?)
    }
}
