//! Flags and kinds of value that several commands share.

use crate::client_file::ClientFile;
use crate::{credentials, profiles, settings::address};
use anyhow::{Result, bail};
use clap::parser::ValueSource;
use minikafka_client::{Client, ClientOptions, Security, Start};
use std::time::Duration;

pub const DEFAULT_BROKER: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Brokers to find the cluster through [default: those of --command-config or the profile, or 127.0.0.1:9092]
    #[arg(
        short,
        long,
        global = true,
        alias = "bootstrap-server",
        env = "MINIKAFKA_BROKERS",
        value_name = "HOST:PORT[,...]"
    )]
    #[arg(value_delimiter = ',', value_parser = address)]
    pub brokers: Vec<String>,
    /// Take the brokers and the security flags from this profile
    #[arg(long, global = true, env = "MINIKAFKA_PROFILE", value_name = "NAME", value_parser = profiles::name)]
    profile: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// How long to keep trying [default: 30s, and 5s to reach a first broker]
    #[arg(long, global = true, value_parser = duration)]
    pub timeout: Option<Duration>,
    /// How brokers name this command in quotas and metrics [default: minikafka]
    #[arg(long, global = true, env = "MINIKAFKA_CLIENT_ID", value_name = "ID")]
    client_id: Option<String>,
    #[command(flatten)]
    pub credentials: crate::credentials::Credentials,
    #[arg(skip)]
    pub origins: Origins,
}

/// Where each way of naming a cluster was given. The command line is above the environment, and that above nothing.
#[derive(Default)]
pub struct Origins {
    brokers: Option<ValueSource>,
    file: Option<ValueSource>,
    profile: Option<ValueSource>,
}

impl Origins {
    pub fn of(matches: &clap::ArgMatches) -> Self {
        let [brokers, file, profile] = ["brokers", "command_config", "profile"].map(|id| matches.value_source(id));
        Self { brokers, file, profile }
    }
}

/// The cluster that a command is for.
pub struct Target {
    pub brokers: Vec<String>,
    pub security: Security,
    pub client_id: Option<String>,
}

impl Common {
    /// The brokers that `-b` or the client file names, and where that was given.
    pub fn named_brokers(&self, file: Option<&ClientFile>) -> Result<(Vec<String>, Option<ValueSource>)> {
        let in_file = file.map(ClientFile::brokers).transpose()?.unwrap_or_default();
        let file_wins = !in_file.is_empty() && self.origins.file > self.origins.brokers;
        Ok(if file_wins { (in_file, self.origins.file) } else { (self.brokers.clone(), self.origins.brokers) })
    }

    pub fn target(&self) -> Result<Target> {
        let file = self.credentials.file()?;
        let (mut brokers, origin) = self.named_brokers(file.as_ref())?;
        let is_from_file = brokers != self.brokers;
        // One cluster's password must not go to another, so other brokers set a profile aside.
        let name = match &self.profile {
            None if brokers.is_empty() => profiles::in_use()?,
            Some(_) if is_from_file && origin > self.origins.profile => None,
            named => named.clone(),
        };
        let profile = name.as_deref().map(profiles::read).transpose()?.unwrap_or_default();
        if brokers.is_empty() || self.origins.profile > origin {
            brokers = profile.brokers;
        } else if let Some(name) = name.filter(|_| is_from_file && brokers != profile.brokers) {
            bail!(
                "the profile {name} and the file of --command-config name different brokers: give one of them, or -b"
            );
        }
        if brokers.is_empty() {
            brokers.push(DEFAULT_BROKER.into());
        }
        let settings = self.credentials.layered(profile.properties, file)?;
        let client_id = self.client_id.clone().or(settings.client_id());
        Ok(Target { brokers, security: credentials::security(&settings)?, client_id })
    }

    pub async fn connect(&self) -> Result<Client> {
        let Target { brokers, security, client_id } = self.target()?;
        let mut options = ClientOptions::default();
        options.security = security;
        options.client_id = client_id.unwrap_or(options.client_id);
        if let Some(timeout) = self.timeout {
            options.timeout = timeout;
            options.connect_timeout = timeout;
        }
        Ok(Client::connect_with(brokers, options).await?)
    }

    pub fn timeout_ms(&self) -> u64 {
        self.timeout.unwrap_or(ClientOptions::default().timeout).as_millis() as u64
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let span = seconds.or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    let sensible = Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);
    span.filter(|span| sensible.contains(span))
        .ok_or_else(|| "expected a time from 1ms to a year, such as 500ms, 30s or 5m".into())
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.into()))
}

/// K, M and G are powers of 1024, also as KB or KiB. A `b` could mean bits, and is refused.
pub fn amount(text: &str) -> Result<f64, String> {
    let bare = text.strip_suffix("iB").or(text.strip_suffix('B')).unwrap_or(text);
    let units = [['K', 'k'], ['M', 'm'], ['G', 'g']];
    let scaled = (1..).zip(units).find_map(|(power, unit)| Some((bare.strip_suffix(unit)?, power)));
    let (number, power) = scaled.unwrap_or((bare, 0));
    let number: f64 = number.trim().parse().map_err(|_| format!("{text:?} is not a number such as 500, 2.5 or 10M"))?;
    Ok(if power == 0 { number } else { (number * 1024f64.powi(power)).round() })
}

pub fn delimiter(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("a delimiter cannot be empty".into()) } else { Ok(text.replace("\\t", "\t")) }
}

pub fn start(text: &str) -> Result<Start, String> {
    // As milliseconds, these lie in January or February of 1970.
    let looks_like_seconds =
        |at: &&str| at.parse().is_ok_and(|number: i64| (1_000_000_000..5_000_000_000).contains(&number));
    if let Some(at) = text.strip_prefix('@').filter(looks_like_seconds) {
        crate::output::note(format!(
            "warning: {at} is taken as milliseconds, so as a time in 1970; for seconds, write {at}000"
        ));
    }
    minikafka_inspect::partitions::places::start(text)
}

/// Resolves on Ctrl-C, SIGTERM or SIGHUP. They are caught from the moment of this call.
pub fn interrupted() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    if !ignores_hangups() {
        kinds.push(SignalKind::hangup());
    }
    let mut signals = kinds.into_iter().map(signal).collect::<std::io::Result<Vec<_>>>()?;
    Ok(async move {
        futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}

/// Whether this runs under `nohup`, whose wish a handler would undo.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).is_some_and(|mask| mask & 1 == 1)
}

#[test]
fn an_amount_has_any_usual_unit() {
    for text in ["10M", "10MB", "10 MiB", "10240kB", "10485760B"] {
        assert_eq!(amount(text), Ok(10_485_760.0), "{text}");
    }
    assert!(amount("10Mb").is_err());
}
