//! `cluster upgrade`.

use crate::json::cluster as json;
use crate::output::json_line;
use crate::output::{line, table};
use anyhow::{Result, ensure};
use minikafka_client::{Client, api::*};
use minikafka_types::format::FormatLevel;
use minikafka_types::text::list;

pub async fn run(client: &Client, execute: bool, as_json: bool) -> Result<()> {
    let status = client.cluster_status().await?;
    let mut level = FormatLevel::new(status.format_level);
    let supported = |node: &NodeStatus| FormatLevel::new(node.max_format_level);
    let newest = status.nodes.iter().map(supported).fold(FormatLevel::NEWEST, Ord::max);
    let behind = status.nodes.iter().filter(|node| level < newest && supported(node) < newest);
    let behind: Vec<i32> = behind.map(|node| node.id).collect();
    let obstacle = format!("node {} is down, or not known to support level {newest}", list(&behind));
    if execute && level < newest {
        ensure!(behind.is_empty(), "{obstacle}: run the new release on every node first");
        client.call(RaiseFormatLevelRequest { level: newest.number(), validate_only: false }).await?;
        level = newest;
    }

    let nodes = status.nodes.iter().map(json::NodeRelease::from);
    if as_json {
        return Ok(json_line(json::Upgrade {
            format_level: level.number(),
            newest_level: newest.number(),
            nodes: nodes.collect(),
        })?);
    }
    let rows = nodes.map(|node| {
        let level = node.max_format_level.map_or("?".into(), |level| level.to_string());
        [node.id.to_string(), node.release.unwrap_or("?").into(), level]
    });
    table(["NODE", "RELEASE", "SUPPORTS"], rows)?;
    let next = if level == newest {
        "which is the newest".into()
    } else if behind.is_empty() {
        format!("and --execute raises it to {newest}; after that no older release can join")
    } else {
        format!("and cannot be raised yet: {obstacle}")
    };
    Ok(line(format!("the cluster is at format level {level}, {next}"))?)
}
