use crate::output::json_line;
use crate::{args::Common, output::line};
use anyhow::Result;
use minikafka_inspect::tree::Tree;
use minikafka_types::text::printable;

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
}

fn path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("a path starts with /")
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (Self::Ls { path } | Self::Get { path }) = &self;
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
