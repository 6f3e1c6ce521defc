//! Wording for people.

use minikafka_runtime::wall_ms;
use minikafka_types::api::{ClusterStatusResponse, NodeStatus, SettingSource};

pub fn headline(status: &ClusterStatusResponse) -> String {
    let health = if status.healthy { "healthy" } else { "UNHEALTHY" };
    let controller = status
        .controller
        .map_or("no quorum".into(), |id| format!("controller {id} in epoch {}", status.controller_epoch));
    let alive = status.nodes.iter().filter(|node| node.alive).count();
    let nodes = status.nodes.len();
    format!(
        "{health}: {controller}, {alive}/{nodes} up, {} under-replicated, {} offline",
        status.under_replicated, status.offline
    )
}

pub fn node_state(node: &NodeStatus) -> &'static str {
    match (node.alive, node.draining) {
        (false, _) => "DOWN",
        (true, true) => "draining",
        (true, false) => "up",
    }
}

/// A span of time, to two or three digits.
pub fn span(millis: i64) -> String {
    let seconds = millis as f64 / 1000.0;
    match millis {
        ..1000 => format!("{millis} ms"),
        1000..10_000 => format!("{seconds:.1} s"),
        10_000..120_000 => format!("{seconds:.0} s"),
        120_000..7_200_000 => format!("{:.0} min", seconds / 60.0),
        7_200_000..172_800_000 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

pub fn ago(time: Option<i64>) -> String {
    time.map_or("never".into(), |time| format!("{} ago", span(wall_ms().saturating_sub(time).max(0))))
}

pub fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or("unknown".into(), |value| value.to_string())
}

pub fn source(source: SettingSource) -> &'static str {
    match source {
        SettingSource::Default => "default",
        SettingSource::Node => "node",
        SettingSource::Topic => "topic",
        SettingSource::Broker | SettingSource::Logger => "broker",
        SettingSource::AllBrokers => "all brokers",
        SettingSource::Group => "group",
    }
}
