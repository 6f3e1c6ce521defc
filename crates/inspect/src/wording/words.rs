//! Wording for people.

use crate::Figure;
pub use crate::wording::time::{ago, span};
use minikafka_types::api::{ClusterStatusResponse, NodeStatus, SettingSource};

pub fn headline(status: &ClusterStatusResponse) -> String {
    let health = if status.healthy { "healthy" } else { "UNHEALTHY" };
    let controller = status
        .controller
        .map_or("no quorum".into(), |id| format!("controller {id} in epoch {}", status.controller_epoch));
    let alive = status.nodes.iter().filter(|node| node.alive).count();
    let nodes = status.nodes.len();
    let partitions = match staleness(status) {
        Some(why) if status.offline + status.under_min_isr > 0 => format!("WRITES HAVE STOPPED; {why}"),
        Some(why) => why,
        None => format!("{} under-replicated, {} offline", status.under_replicated, status.offline),
    };
    format!("{health}: {controller}, {alive}/{nodes} up, {partitions}")
}

fn has_metadata(status: &ClusterStatusResponse) -> bool {
    status.controller.is_some() || status.stale_ms.is_some()
}

/// Why the answers of the node that gave `status` are not current, if they are not.
pub fn staleness(status: &ClusterStatusResponse) -> Option<String> {
    let node = status.node;
    status.controller.is_none().then(|| match status.stale_ms {
        Some(age_ms) => format!("what node {node} knows is from {} ago, when it lost the quorum", span(age_ms as i64)),
        None => format!("node {node} knows no topics, brokers or events until it reaches a quorum"),
    })
}

/// For what the node that gave `status` has from its metadata.
pub fn from_metadata<T>(status: &ClusterStatusResponse, value: T) -> Figure<T> {
    match status.stale_ms {
        _ if !has_metadata(status) => Figure::Unknown,
        Some(age_ms) => Figure::Stale(value, age_ms),
        None => Figure::Known(value),
    }
}

pub fn plainly(figure: Figure<impl ToString>) -> String {
    figure.in_words(|value| value.to_string())
}

pub fn node_state(node: &NodeStatus) -> &'static str {
    match (node.alive, node.draining) {
        _ if node.is_empty => "EMPTY",
        (false, _) => "DOWN",
        (true, true) => "draining",
        (true, false) => "up",
    }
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
