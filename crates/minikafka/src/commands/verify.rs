use crate::args::{Common, duration, interrupted};
use crate::json::tools::Verified;
use crate::load::{Load, MIN_RECORD_BYTES, Report};
use crate::output::json_line;
use crate::output::{line, note};
use anyhow::Result;
use minikafka_client::Code;
use std::{process::ExitCode, time::Duration};

/// Write a steady numbered load, read it back and report on it. Exits 1 on any fault or failed write
#[derive(clap::Args)]
#[command(after_help = "Example, while you kill nodes:\n  minikafka verify --duration 1m")]
pub struct Args {
    /// Made if it is missing [default: a new one, deleted again if all is well]
    #[arg(long)]
    topic: Option<String>,
    /// For a new topic
    #[arg(short, long, default_value_t = 3)]
    partitions: i32,
    /// How long to write. Ctrl-C or SIGTERM ends the writing sooner
    #[arg(long, default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// Records per second
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    rate: u64,
    /// Bytes per record
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(MIN_RECORD_BYTES as i64..=1_000_000))]
    size: u32,
}

impl Args {
    pub async fn run(self, common: &Common) -> Result<ExitCode> {
        let client = common.connect().await?;
        let topic = self.topic.clone().unwrap_or(format!("verify-{:08x}", minikafka_runtime::random() as u32));
        match client.create_topic(&topic, self.partitions).await {
            Err(error) if error.code != Code::TopicAlreadyExists => return Err(error.into()),
            _ => {}
        }
        let load = Load::new(&topic, self.size as usize);
        let interrupt = interrupted()?;
        note(format!("writing {} records a second to {topic} for {:?}", self.rate, self.duration));
        load.write(&client, self.rate, async { drop(tokio::time::timeout(self.duration, interrupt).await) }).await?;
        let report = tokio::select! {
            report = load.read_back(&client) => report?,
            () = interrupted()? => anyhow::bail!("interrupted before the records were read back"),
        };
        let Report { acknowledged, failed, lost, duplicated, reordered, unexpected, longest_pause_ms, last_error } =
            report;
        let ok = acknowledged > 0 && failed + lost + duplicated + reordered + unexpected == 0;
        let json = Verified { ok, acknowledged, failed, lost, duplicated, reordered, unexpected, longest_pause_ms };
        let plain = format!(
            "acknowledged {acknowledged}, failed {failed}, lost {lost}, duplicated {duplicated}, reordered {reordered}, unexpected {unexpected}, longest pause {longest_pause_ms} ms"
        );
        if common.json { json_line(json) } else { line(plain) }?;
        if let Some(error) = last_error {
            note(format!("the last failed write: {error}"));
        }
        if ok
            && self.topic.is_none()
            && let Err(error) = client.delete_topic(&topic).await
        {
            note(format!("could not delete {topic}: {error}"));
        }
        Ok(super::exit_code(ok))
    }
}
