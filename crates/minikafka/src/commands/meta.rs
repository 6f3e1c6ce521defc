use crate::output::json_line;
use crate::{args::Common, output::line, stored_json, stored_metadata};
use anyhow::Result;
use minikafka_client::api::ExportMetadataRequest;
use minikafka_inspect::tree::Tree;
use minikafka_types::text::printable;
use std::path::{Path, PathBuf};

/// Browse the live state, in the layout that Kafka kept in ZooKeeper
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  minikafka meta ls /")]
pub enum Command {
    /// Print the children of a path
    #[command(after_help = "Example:\n  minikafka meta ls /brokers/ids")]
    Ls {
        #[arg(default_value = "/", value_parser = path)]
        path: String,
    },
    /// Print the value at a path
    #[command(after_help = "Example:\n  minikafka meta get /brokers/topics/orders/partitions/0/state")]
    Get {
        #[arg(value_parser = path)]
        path: String,
    },
    /// Print all of the metadata as JSON, without secrets
    #[command(after_help = "Example:\n  minikafka meta export >metadata.json\n  minikafka meta export minikafka-data")]
    Export {
        /// A path of a stopped node's log.dirs, in place of the cluster
        dir: Option<PathBuf>,
    },
}

fn path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("a path starts with /")
}

async fn export(dir: Option<&Path>, common: &Common) -> Result<()> {
    let snapshot = match dir {
        Some(dir) => stored_metadata::newest_image(dir)?.snapshot().encode(),
        None => common.connect().await?.call(ExportMetadataRequest {}).await?.metadata,
    };
    let image = stored_json::image(&snapshot)?;
    Ok(if common.json { json_line(image) } else { line(format!("{image:#}")) }?)
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let path = match &self {
            Self::Ls { path } | Self::Get { path } => path,
            Self::Export { dir } => return export(dir.as_deref(), common).await,
        };
        let root = Tree::read(&common.connect().await?, path).await?;
        if let Some(why) = &root.staleness {
            crate::output::note(format!("warning: {why}"));
        }
        let tree = root.find(path)?;
        let names = tree.names();
        Ok(match (&self, &tree.value) {
            (Self::Ls { .. }, _) if common.json => json_line(names),
            (Self::Ls { .. }, _) => names.into_iter().try_for_each(|name| line(printable(name))),
            (_, serde_json::Value::String(text)) if !common.json => line(printable(text)),
            (_, value) => line(value),
        }?)
    }
}
