//! How the commands secure their connections: a client properties file, under flags and their variables.

use crate::settings::{SecurityProtocol, jaas, keystore, properties, protocol};
use anyhow::{Context, Result};
use minikafka_client::{Security, Tls};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub type Properties = BTreeMap<String, String>;

const COMMAND_CONFIG: &str = "minikafka.command.config";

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
    /// Log in as this user, with the password in MINIKAFKA_PASSWORD. Without one, a JWT in MINIKAFKA_TOKEN logs in
    #[arg(long = "user", global = true, env = "MINIKAFKA_USER", value_name = "NAME")]
    login: Option<String>,
}

impl Credentials {
    /// The flags as client properties, which work from any directory.
    pub fn as_properties(&self) -> Result<Properties> {
        let mut properties = Properties::new();
        for (key, path) in [
            (COMMAND_CONFIG, &self.command_config),
            ("ssl.truststore.location", &self.authorities),
            ("ssl.keystore.location", &self.certificate),
            ("ssl.key.location", &self.certificate_key),
        ] {
            if let Some(path) = path {
                path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
                let absolute = std::path::absolute(path)?.into_os_string().into_string().ok();
                properties.insert(key.into(), absolute.with_context(|| format!("{} is not UTF-8", path.display()))?);
            }
        }
        properties.extend(self.tls.then(|| ("security.protocol".into(), "SSL".into())));
        properties.extend(self.login.clone().map(|user| ("sasl.username".into(), user)));
        Ok(properties)
    }

    /// Flags win over the file that they name, that over `profile`, and that over the file that it names.
    pub fn security(&self, profile: Properties) -> Result<Security> {
        let read = |path: Option<&Path>| path.map(properties::read).transpose().map(Option::unwrap_or_default);
        let mut file = Properties::from_iter(read(profile.get(COMMAND_CONFIG).map(Path::new))?);
        file.extend(profile);
        file.extend(read(self.command_config.as_deref())?);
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
            None if let Ok(token) = std::env::var("MINIKAFKA_TOKEN") => security.log_in_with_token(&token),
            None => {
                anyhow::ensure!(!with_login, "security.protocol asks for SASL, but sasl.jaas.config names no username")
            }
        }
        Ok(security)
    }
}
