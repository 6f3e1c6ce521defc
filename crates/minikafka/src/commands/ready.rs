use crate::args::{Common, Target};
use anyhow::{Context, Result, ensure};
use minikafka_client::transport::dial;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Exit 0 if the node at -b is ready to serve. For health checks in images that have no curl
#[derive(clap::Args)]
#[command(after_help = "Example:\n  minikafka ready -b 127.0.0.1:9093")]
pub struct Args {
    /// Also demand that it is back in sync, so that the next node may stop
    #[arg(long)]
    caught_up: bool,
}

impl Args {
    pub async fn run(self, common: &Common) -> Result<()> {
        let Target { brokers, security, .. } = common.target()?;
        let route = if self.caught_up { "/readyz/caught-up" } else { "/readyz" };
        for address in &brokers {
            let ask = async {
                let mut socket = dial(address, &security).await?;
                let mut page = String::new();
                socket.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes()).await?;
                socket.flush().await?;
                socket.take(4096).read_to_string(&mut page).await?;
                anyhow::Ok(page)
            };
            let page = tokio::time::timeout(common.timeout.unwrap_or(Duration::from_secs(5)), ask)
                .await
                .with_context(|| format!("{address} does not answer"))??;
            ensure!(page.starts_with("HTTP/1.0 200"), "{address} says: {}", page.lines().last().unwrap_or("nothing"));
        }
        Ok(())
    }
}
