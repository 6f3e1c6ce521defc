//! `cluster restore`.

use crate::json::cluster as json;
use crate::output::{json_line, note, or_dash, table};
use anyhow::{Result, bail};
use minikafka_client::{Client, Start, api::*};
use minikafka_inspect::wording::words::ago;
use minikafka_types::text::{bytes, list};

/// Show the backups in the bucket, and fill an empty cluster from one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  minikafka cluster restore --execute")]
pub struct Args {
    /// Restore it
    #[arg(long)]
    execute: bool,
    /// The cluster to restore, where the bucket has several
    #[arg(long, value_name = "CLUSTER_ID", allow_hyphen_values = true)]
    from: Option<String>,
    /// Take the last restore point up to this time, such as @-10m, in place of the newest
    #[arg(long, value_name = "@TIME", value_parser = crate::args::start, allow_hyphen_values = true)]
    to: Option<Start>,
    /// Leave out the users, which are sealed with the old cluster.secret
    #[arg(long)]
    without_users: bool,
}

impl Args {
    pub async fn run(self, client: &Client, as_json: bool) -> Result<()> {
        let before = match self.to {
            None => None,
            Some(Start::Time(time)) => Some(time),
            Some(_) => bail!("--to takes a time, such as @-10m or @2026-01-31T09:30:00Z"),
        };
        let Self { execute, without_users, .. } = self;
        let retry_token = minikafka_runtime::random() | 1;
        let request =
            RestoreClusterRequest { execute, from: self.from.unwrap_or_default(), before, without_users, retry_token };
        let RestoreClusterResponse { backups, chosen } = client.call(request).await?;
        let chosen = backups.iter().find(|backup| backup.cluster_id == chosen);
        if as_json {
            let backups = backups.iter().map(Into::into).collect();
            let chosen = chosen.map(|backup| backup.cluster_id.as_str());
            return Ok(json_line(json::Restore { backups, chosen, restored: execute })?);
        }
        print_backups(&backups)?;
        note(match chosen.map(|backup| format!("cluster {} as it was {}", backup.cluster_id, ago(backup.point))) {
            Some(what) if execute => format!("restored {what}"),
            Some(what) => format!("on a new cluster, --execute restores {what}"),
            None => "no backup is chosen: there is none of another cluster with topics, or --from must name one".into(),
        });
        Ok(())
    }
}

fn print_backups(backups: &[BackupInfo]) -> std::io::Result<()> {
    let rows = backups.iter().map(|backup| {
        [
            format!("{}{}", backup.cluster_id, if backup.is_own { " (this one)" } else { "" }),
            ago(Some(backup.newest_point)),
            ago(Some(backup.oldest_point)),
            or_dash(backup.topics),
            or_dash(backup.partitions),
            or_dash(backup.bytes.map(bytes)),
            list(&backup.claimed_by),
        ]
    });
    table(["CLUSTER", "NEWEST POINT", "OLDEST POINT", "TOPICS", "PARTITIONS", "IN SEGMENTS", "RESTORED BY"], rows)
}
