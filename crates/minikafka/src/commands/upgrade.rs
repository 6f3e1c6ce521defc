//! `cluster upgrade`.

use crate::output::{line, table};
use anyhow::{Result, ensure};
use minikafka_client::{Client, api::*};
use minikafka_types::format::FormatLevel;
use minikafka_types::text::list;
use serde_json::{Value, json};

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

    if as_json {
        let node = |node: &NodeStatus| json!({ "id": node.id, "release": release(node), "max_format_level": max_format_level(node) });
        let nodes = Value::from_iter(status.nodes.iter().map(node));
        return Ok(line(json!({ "format_level": level.number(), "newest_level": newest.number(), "nodes": nodes }))?);
    }
    let rows = status.nodes.iter().map(|node| {
        let level = max_format_level(node).map_or("?".into(), |level| level.to_string());
        [node.id.to_string(), release(node).unwrap_or("?").into(), level]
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

pub fn release(node: &NodeStatus) -> Option<&str> {
    Some(node.release.as_str()).filter(|release| !release.is_empty())
}

pub fn max_format_level(node: &NodeStatus) -> Option<u32> {
    Some(node.max_format_level).filter(|level| *level > 0)
}
