use crate::args::{Common, amount, pair};
use crate::json::access as json;
use crate::output::json_list;
use crate::output::{done, table};
use anyhow::{Result, ensure};
use minikafka_client::api::*;
use minikafka_metadata::quotas::{Allowance, CLIENT_ID, IP, USER, label};
use minikafka_types::text::list;

/// Limit what users, client ids and addresses may take of each broker
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka quota set --for-user ann producer_byte_rate=10M")]
pub enum Command {
    /// Set quotas, and leave the entity's others as they are
    #[command(
        after_help = "Example:\n  minikafka quota set --for-user ann producer_byte_rate=10M\n  minikafka quota set --for-client '*' request_percentage=50"
    )]
    Set {
        #[command(flatten)]
        entity: Entity,
        /// producer_byte_rate, consumer_byte_rate, request_percentage, controller_mutation_rate or
        /// connection_creation_rate, for each second. K, M and G are powers of 1024
        #[arg(required = true, value_name = "QUOTA=VALUE", value_parser = quota)]
        quotas: Vec<(String, f64)>,
    },
    /// List the quotas
    #[command(after_help = "Example:\n  minikafka quota list --json")]
    List,
    /// Remove quotas
    #[command(after_help = "Example:\n  minikafka quota remove --for-user ann")]
    Remove {
        #[command(flatten)]
        entity: Entity,
        /// [default: all that it has]
        #[arg(value_name = "QUOTA")]
        quotas: Vec<String>,
    },
}

#[derive(Clone, clap::Args)]
#[group(required = true, multiple = true)]
pub struct Entity {
    /// A user, or * for each user that has no quota of its own
    #[arg(long, value_name = "NAME")]
    for_user: Option<String>,
    /// A client id, or *
    #[arg(long, value_name = "ID")]
    for_client: Option<String>,
    /// An IP address, or *
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["for_user", "for_client"])]
    for_ip: Option<String>,
}

impl Entity {
    /// An ACL names a principal, `User:ann`, where a quota names the user.
    fn without_principal_type(&self) -> Self {
        let user = |name: &String| name.strip_prefix("User:").unwrap_or(name).to_owned();
        Self { for_user: self.for_user.as_ref().map(user), ..self.clone() }
    }

    fn parts(self) -> Vec<EntityPart> {
        let given = [(USER, self.for_user), (CLIENT_ID, self.for_client), (IP, self.for_ip)];
        let part = |(kind, name): (&str, Option<String>)| {
            Some(EntityPart { kind: kind.into(), name: Some(name?).filter(|name| name != "*") })
        };
        given.into_iter().filter_map(part).collect()
    }
}

fn quota(text: &str) -> Result<(String, f64), String> {
    let (key, value) = pair(text)?;
    Ok((key, amount(&value)?))
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let client = common.connect().await?;
        let as_json = common.json;
        Ok(match self {
            Self::Set { entity, quotas } => {
                let entity = entity.without_principal_type().parts();
                let set = quotas.into_iter().collect();
                client.call(AlterQuotaRequest { entity: entity.clone(), set, ..Default::default() }).await?;
                done(as_json, json::QuotaChanged::from(&entity[..]), format!("set quotas for {}", label(&entity)))
            }
            Self::List => {
                let quotas = client.call(ListQuotasRequest {}).await?.quotas;

                let row = |Quota { entity, values }: &Quota| {
                    [label(entity), list(values.iter().map(|(key, value)| format!("{key}={value}")))]
                };
                if as_json {
                    json_list::<json::Quota, _>(&quotas)
                } else {
                    table(["ENTITY", "QUOTAS"], quotas.iter().map(row))
                }
            }
            Self::Remove { entity, quotas: mut unset } => {
                let is_of_address = entity.for_ip.is_some();
                let before = client.call(ListQuotasRequest {}).await?.quotas;
                // Kafka's tools take any name, so one with `User:` may be there to remove.
                let as_typed =
                    Some(entity.clone().parts()).filter(|typed| before.iter().any(|quota| quota.entity == *typed));
                let entity = as_typed.unwrap_or_else(|| entity.without_principal_type().parts());
                let is_known = is_of_address || before.iter().any(|quota| quota.entity == entity);
                ensure!(is_known, "{} has no quotas; `minikafka quota list` shows who has", label(&entity));
                if unset.is_empty() {
                    let own =
                        Allowance::ALL.into_iter().filter(|one| (*one == Allowance::Connections) == is_of_address);
                    unset.extend(own.map(|one| one.key().to_owned()));
                }
                client.call(AlterQuotaRequest { entity: entity.clone(), unset, ..Default::default() }).await?;
                done(as_json, json::QuotaChanged::from(&entity[..]), format!("removed quotas of {}", label(&entity)))
            }
        }?)
    }
}
