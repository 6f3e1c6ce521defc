use crate::{args::interrupted, dev_controls::DevControls, local::LocalCluster, output::note, view};
use anyhow::{Context, Result};
use std::os::unix::fs::PermissionsExt;
use std::{fs::Permissions, path::PathBuf};
use tokio::net::UnixListener;

/// Run a local cluster of child processes, until Ctrl-C. Keys, and buttons in its console, kill and restart them under load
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
        let scratch =
            tempfile::Builder::new().prefix("minikafka-dev-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        // Only its owner can enter the scratch directory.
        let socket_path = scratch.path().join("controls");
        let socket =
            UnixListener::bind(&socket_path).with_context(|| format!("cannot listen on {}", socket_path.display()))?;
        let dir = self.dir.unwrap_or(scratch.path().into());
        let mut cluster = LocalCluster::start(self.nodes, self.port, dir, socket_path)?;
        let watch = async move {
            let client = cluster.connect().await?;
            let address = cluster.brokers().remove(0);
            if !view::is_possible() {
                introduce(&mut cluster, &address);
            }
            let controls = DevControls::new(cluster, &client);
            let show = async {
                match view::is_possible() {
                    true => view::show(&client, Some(view::Controls::new(&controls, address))).await,
                    false => super::cluster::watch_plainly(&client, false).await,
                }
            };
            tokio::select! { shown = show => shown, served = controls.serve(socket) => served }
        };
        tokio::select! { () = stop => Ok(()), outcome = watch => outcome }
    }
}

fn introduce(cluster: &mut LocalCluster, first_address: &str) {
    for (id, address) in (1..).zip(cluster.brokers()) {
        note(format!("node {id} serves on {address} as process {}", cluster.pid(id).unwrap_or_default()));
    }
    note(format!("the console is at http://{first_address}/console"));
    note(format!("the cluster is ready; data and logs are in {}; Ctrl-C stops it", cluster.dir.display()));
}
