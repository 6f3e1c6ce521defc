use crate::args::Common;
use anyhow::{Context, Result, ensure};
use std::io::Write;
use std::time::Duration;

/// Exit 0 if the node at -b is ready to serve. For health checks in images that have no curl
#[derive(clap::Args)]
#[command(after_help = "Example:\n  minikafka ready -b 127.0.0.1:9093")]
pub struct Args {}

impl Args {
    pub fn run(self, common: &Common) -> Result<()> {
        common.brokers.iter().try_for_each(|address| {
            let ask = || {
                let mut socket = std::net::TcpStream::connect(address)?;
                socket.set_read_timeout(Some(common.timeout.unwrap_or(Duration::from_secs(5))))?;
                socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
                std::io::read_to_string(std::io::Read::take(socket, 4096))
            };
            let page = ask().with_context(|| format!("cannot ask {address}"))?;
            ensure!(
                page.starts_with("HTTP/1.0 200"),
                "{address} is {}",
                page.lines().last().unwrap_or("not answering")
            );
            Ok(())
        })
    }
}
