//! Flags and kinds of value that several commands share.

use crate::settings::address;
use anyhow::Result;
use minikafka_client::{Client, ClientOptions};
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Brokers to find the cluster through
    #[arg(
        short,
        long,
        global = true,
        alias = "bootstrap-server",
        env = "MINIKAFKA_BROKERS",
        value_name = "HOST:PORT[,...]"
    )]
    #[arg(default_value = "127.0.0.1:9092", value_delimiter = ',', value_parser = address)]
    pub brokers: Vec<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// How long to keep trying [default: 30s, and 5s to reach a first broker]
    #[arg(long, global = true, value_parser = duration)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub credentials: crate::credentials::Credentials,
}

impl Common {
    pub async fn connect(&self) -> Result<Client> {
        let mut options = ClientOptions::default();
        options.security = self.credentials.security()?;
        if let Some(timeout) = self.timeout {
            options.timeout = timeout;
            options.connect_timeout = timeout;
        }
        Ok(Client::connect_with(&self.brokers, options).await?)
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

pub fn delimiter(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("a delimiter cannot be empty".into()) } else { Ok(text.replace("\\t", "\t")) }
}

/// Milliseconds since 1970, from that number or from an ISO 8601 time. One without an offset is in UTC.
pub fn time(text: &str) -> Result<i64, String> {
    let civil = || text.parse::<jiff::civil::DateTime>().and_then(|at| jiff::tz::Offset::UTC.to_timestamp(at));
    let millis = text
        .parse()
        .ok()
        .or_else(|| text.parse::<jiff::Timestamp>().or_else(|_| civil()).ok().map(|at| at.as_millisecond()));
    let expected = "expected milliseconds since 1970, or a time such as 2026-01-31T09:30:00Z";
    let millis = millis.filter(|millis| *millis >= 0).ok_or(expected)?;
    // As milliseconds, these lie in January or February of 1970.
    if text.parse().is_ok_and(|number: i64| (1_000_000_000..5_000_000_000).contains(&number)) {
        crate::output::note(format!(
            "warning: {text} is taken as milliseconds, so as a time in 1970; for seconds, write {text}000"
        ));
    }
    Ok(millis)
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
