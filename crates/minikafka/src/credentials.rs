//! How the commands secure their connections: a client properties file, under flags and their variables.

use crate::client_file::{ClientFile, Login, PROTOCOL, Properties};
use crate::settings::providers::is_about_providers;
use anyhow::{Context, Result, ensure};
use minikafka_client::Security;
use minikafka_metadata::mirrors::check_mechanism;
use std::path::PathBuf;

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
        properties.extend(self.tls.then(|| (PROTOCOL.into(), "SSL".into())));
        properties.extend(self.login.clone().map(|user| ("sasl.username".into(), user)));
        Ok(properties)
    }

    /// The file that `--command-config` names.
    pub fn file(&self) -> Result<Option<ClientFile>> {
        self.command_config.as_deref().map(ClientFile::read).transpose()
    }

    /// Flags win over `file`, that over `profile`, and that over the file that it names.
    pub fn layered(&self, profile: Properties, file: Option<ClientFile>) -> Result<ClientFile> {
        let named = profile.get(COMMAND_CONFIG).map(|path| ClientFile::read(path.as_ref())).transpose()?;
        let mut all = named.unwrap_or_default();
        // A saved password is no placeholder, whatever it looks like.
        let has_providers = profile.keys().any(|key| is_about_providers(key));
        all.overlay(if has_providers { ClientFile::resolved(profile)? } else { ClientFile(profile) })?;
        if let Some(file) = file {
            let protocol = file.0.get(PROTOCOL).cloned();
            all.overlay(file)?;
            all.0.extend(protocol.map(|protocol| (PROTOCOL.into(), protocol)));
        }
        all.overlay(ClientFile(self.as_properties()?))?;
        Ok(all)
    }
}

pub fn security(file: &ClientFile) -> Result<Security> {
    let mut security = Security { tls: file.tls()?, authorization: None, host_check: file.host_check()? };
    let has_login = file.protocol()?.sasl;
    let Login { mechanism, user, password } = file.login()?;
    if has_login && let Some(mechanism) = mechanism {
        check_mechanism(&mechanism)?;
    }
    match user.filter(|_| has_login) {
        Some(user) => {
            let password = std::env::var("MINIKAFKA_PASSWORD").ok().or(password);
            let advice = "put the password in MINIKAFKA_PASSWORD, or in the file given with --command-config";
            security.log_in(&user, &password.context(advice)?);
        }
        None if let Ok(token) = std::env::var("MINIKAFKA_TOKEN") => security.log_in_with_token(&token),
        None => ensure!(
            !has_login,
            "security.protocol asks for SASL, but sasl.jaas.config names no username, and MINIKAFKA_TOKEN is not set"
        ),
    }
    Ok(security)
}
