//! How the commands secure their connections: a client properties file, under flags and their variables.

use crate::settings::{SecurityProtocol, jaas, keystore, properties, protocol};
use anyhow::{Context, Result};
use minikafka_client::{Security, Tls};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct Credentials {
    /// A Kafka client properties file
    #[arg(long, global = true, env = "MINIKAFKA_COMMAND_CONFIG", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Use TLS, trusting the system's authorities
    #[arg(long, global = true, env = "MINIKAFKA_TLS")]
    tls: bool,
    /// Use TLS, trusting the authorities in this PEM file
    #[arg(long = "tls-ca", global = true, env = "MINIKAFKA_CA", value_name = "FILE")]
    authorities: Option<PathBuf>,
    /// Show this PEM certificate
    #[arg(long = "tls-cert", global = true, env = "MINIKAFKA_CERT", value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// Its key, unless that is in the same file
    #[arg(long = "tls-key", global = true, env = "MINIKAFKA_KEY", value_name = "FILE")]
    certificate_key: Option<PathBuf>,
    /// Log in as this user, with the password in MINIKAFKA_PASSWORD
    #[arg(long = "user", global = true, env = "MINIKAFKA_USER", value_name = "NAME")]
    login: Option<String>,
}

impl Credentials {
    pub fn security(&self) -> Result<Security> {
        let file: BTreeMap<_, _> =
            self.command_config.as_deref().map(properties::read).transpose()?.into_iter().flatten().collect();
        let path = |flag: &Option<PathBuf>, keys: [&str; 2]| {
            flag.clone().or_else(|| keys.iter().find_map(|key| file.get(*key)).map(Into::into))
        };
        let SecurityProtocol { tls: with_tls, sasl: with_login } = file
            .get("security.protocol")
            .map_or(Some(SecurityProtocol::default()), |name| protocol(name))
            .context("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")?;
        let tls = Tls {
            authorities: path(&self.authorities, ["ssl.truststore.location", "ssl.ca.location"]),
            certificate: path(&self.certificate, ["ssl.keystore.location", "ssl.certificate.location"]),
            key: path(&self.certificate_key, ["ssl.key.location"; 2]),
        };
        keystore::unlock(&tls, |key| file.get(key).cloned());
        let mut security = Security {
            tls: (with_tls || self.tls || tls.authorities.is_some() || tls.certificate.is_some()).then_some(tls),
            authorization: None,
        };
        let login =
            jaas::options(file.get("sasl.jaas.config").map_or("", String::as_str)).context("sasl.jaas.config")?;
        let from_file = |name: &str| file.get(&format!("sasl.{name}")).or(login.get(name)).cloned();
        match self.login.clone().or_else(|| from_file("username")) {
            Some(user) => {
                let password = std::env::var("MINIKAFKA_PASSWORD").ok().or_else(|| from_file("password"));
                security.log_in(
                    &user,
                    &password.context(
                        "put the password in MINIKAFKA_PASSWORD, or in the file given with --command-config",
                    )?,
                );
            }
            None => {
                anyhow::ensure!(!with_login, "security.protocol asks for SASL, but sasl.jaas.config names no username")
            }
        }
        Ok(security)
    }
}
