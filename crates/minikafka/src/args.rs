//! Flags and kinds of value that several commands share.

use crate::{profiles, settings::address};
use anyhow::Result;
use minikafka_client::{Client, ClientOptions, Security, Start};
use std::time::Duration;

pub const DEFAULT_BROKER: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Brokers to find the cluster through [default: those of the profile in use, or 127.0.0.1:9092]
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
}

/// The cluster that a command is for.
pub struct Target {
    pub brokers: Vec<String>,
    pub security: Security,
}

impl Common {
    pub fn target(&self) -> Result<Target> {
        // One cluster's password must not go to another, so an address sets the profile in use aside.
        let name = match &self.profile {
            None if self.brokers.is_empty() => profiles::in_use()?,
            named => named.clone(),
        };
        let profile = name.as_deref().map(profiles::read).transpose()?.unwrap_or_default();
        let brokers = [self.brokers.clone(), profile.brokers].into_iter().find(|brokers| !brokers.is_empty());
        let brokers = brokers.unwrap_or(vec![DEFAULT_BROKER.into()]);
        Ok(Target { brokers, security: self.credentials.security(profile.properties)? })
    }

    pub async fn connect(&self) -> Result<Client> {
        let Target { brokers, security } = self.target()?;
        let mut options = ClientOptions::default();
        options.security = security;
        options.client_id = self.client_id.clone().unwrap_or(options.client_id);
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

/// K, M and G are powers of 1024.
pub fn amount(text: &str) -> Result<f64, String> {
    let scaled = (1..).zip(["K", "M", "G"]).find_map(|(power, unit)| Some((text.strip_suffix(unit)?, power)));
    let (number, power) = scaled.unwrap_or((text, 0));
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
    minikafka_survey::places::start(text)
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
