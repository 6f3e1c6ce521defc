use crate::{args::interrupted, local::LocalCluster, output::note, view};
use anyhow::Result;
use std::path::PathBuf;

/// Run a local cluster of child processes, until Ctrl-C. In a terminal, keys kill and restart them under load
#[derive(clap::Args)]
#[command(after_help = "Example:\n  minikafka dev --nodes 5")]
pub struct Args {
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// The first node's port. Each node takes two
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=65_500))]
    port: u16,
    /// Keep data and logs here, instead of in a temporary directory
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let stop = interrupted()?;
        let scratch = tempfile::Builder::new().prefix("minikafka-dev-").tempdir()?;
        let mut cluster = LocalCluster::start(self.nodes, self.port, self.dir.unwrap_or(scratch.path().into()))?;
        let watch = async {
            let client = cluster.connect().await?;
            if view::is_possible() {
                return view::show(&client, Some(view::Controls::new(&mut cluster, &client))).await;
            }
            for (id, address) in (1..).zip(cluster.brokers()) {
                note(format!("node {id} serves on {address} as process {}", cluster.pid(id).unwrap_or_default()));
            }
            note(format!("the cluster is ready; data and logs are in {}; Ctrl-C stops it", cluster.dir.display()));
            super::cluster::watch_plainly(&client, false).await
        };
        tokio::select! { () = stop => Ok(()), outcome = watch => outcome }
    }
}
