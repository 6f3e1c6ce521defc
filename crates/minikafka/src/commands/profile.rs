use crate::args::{Common, DEFAULT_BROKER};
use crate::json::tools as json;
use crate::output::json_line;
use crate::output::{done, table};
use crate::profiles::{self, Profile};
use anyhow::{Context, Result, ensure};

/// Keep the brokers and the security flags of a cluster under a name
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  minikafka profile create prod -b kafka1:9092 --tls --user ann\n  minikafka profile use prod"
)]
pub enum Command {
    /// Store -b and the security flags of this command line
    #[command(after_help = "Example:\n  minikafka profile create prod -b kafka1:9092 --tls-ca ca.pem --user ann")]
    Create {
        #[arg(value_parser = profiles::name)]
        name: String,
        /// Store MINIKAFKA_PASSWORD too, in a file that only you can read
        #[arg(long)]
        save_password: bool,
        /// Replace a profile of this name
        #[arg(long)]
        force: bool,
    },
    /// Make it the default for commands that name no brokers
    #[command(after_help = "Example:\n  minikafka profile use prod")]
    Use {
        #[arg(value_parser = profiles::name, required_unless_present = "none")]
        name: Option<String>,
        /// Go back to having none in use
        #[arg(long, conflicts_with = "name")]
        none: bool,
    },
    /// List the profiles
    #[command(after_help = "Example:\n  minikafka profile list")]
    List,
    /// Delete a profile
    #[command(after_help = "Example:\n  minikafka profile delete prod")]
    Delete {
        #[arg(value_parser = profiles::name)]
        name: String,
    },
}

impl Command {
    pub fn run(self, common: &Common) -> Result<()> {
        let (name, outcome) = match self {
            Self::List => return list(common.json),
            Self::Create { name, save_password, force } => {
                let path = profiles::path(&name)?;
                ensure!(force || !path.exists(), "the profile {name} exists; --force replaces it");
                profiles::store(&name, &from_flags(common, save_password)?)?;
                let outcome = format!("wrote {}; `minikafka profile use {name}` makes it the default", path.display());
                (Some(name), outcome)
            }
            Self::Use { name, .. } => {
                profiles::choose(name.as_deref())?;
                let outcome =
                    name.as_ref().map_or("no profile is in use".into(), |name| format!("the profile {name} is in use"));
                (name, outcome)
            }
            Self::Delete { name } => {
                profiles::delete(&name)?;
                (Some(name.clone()), format!("deleted the profile {name}"))
            }
        };
        Ok(done(common.json, json::ChosenProfile { name: name.as_deref() }, outcome)?)
    }
}

fn from_flags(common: &Common, save_password: bool) -> Result<Profile> {
    let mut properties = common.credentials.as_properties()?;
    if save_password {
        let password = std::env::var("MINIKAFKA_PASSWORD").context("--save-password needs MINIKAFKA_PASSWORD")?;
        properties.insert("sasl.password".into(), password);
    }
    let (named, _) = common.named_brokers(common.credentials.file()?.as_ref())?;
    let brokers = if named.is_empty() { vec![DEFAULT_BROKER.into()] } else { named };
    Ok(Profile { brokers, properties })
}

fn list(as_json: bool) -> Result<()> {
    let in_use = profiles::in_use()?;
    let mut objects = Vec::new();
    let mut rows = Vec::new();
    for name in profiles::names()? {
        let Profile { brokers, mut properties } = profiles::read(&name)?;
        let user = properties.remove("sasl.username");
        let is_in_use = in_use.as_ref() == Some(&name);
        objects.push(json::Profile {
            name: name.clone(),
            in_use: is_in_use,
            brokers: brokers.clone(),
            user: user.clone(),
        });
        rows.push([name, if is_in_use { "yes" } else { "" }.into(), brokers.join(","), user.unwrap_or_default()]);
    }
    Ok(if as_json { json_line(objects) } else { table(["PROFILE", "IN USE", "BROKERS", "USER"], rows) }?)
}
