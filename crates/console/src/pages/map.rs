//! Who leads each partition and who is in sync: a row for each broker, and a column for each partition.

use crate::params::topic_link;
use crate::widgets::{count, empty, text};
use crate::{PageRequest, ROOT};
use maud::{Markup, html};
use minikafka_inspect::Health;
use minikafka_types::api::{ClusterStatusResponse, NodeStatus, PartitionInfo, Resource, TopicInfo};

const MAX_TOPICS: usize = 24;
const MAX_COLUMNS: usize = 32;
const MAX_CELLS: usize = 1000;

/// Its sign says what its colour does.
#[derive(Clone, Copy)]
struct Standing {
    class: &'static str,
    sign: &'static str,
    words: &'static str,
}

const LEADER: Standing = Standing { class: "leader", sign: "L", words: "leader" };
const IN_SYNC: Standing = Standing { class: "in-sync", sign: "•", words: "in sync" };
const BEHIND: Standing = Standing { class: "behind", sign: "↑", words: "catching up" };
const DOWN: Standing = Standing { class: "gone", sign: "×", words: "down or offline" };
const ABSENT: Standing = Standing { class: "absent", sign: "", words: "no replica" };

fn standing(partition: &PartitionInfo, broker: &NodeStatus) -> Standing {
    match partition.leader {
        _ if !partition.replicas.contains(&broker.id) => ABSENT,
        // Without a quorum, the metadata goes on naming the dead.
        _ if !broker.alive => DOWN,
        Some(leader) if leader == broker.id => LEADER,
        Some(_) if partition.isr.contains(&broker.id) => IN_SYNC,
        Some(_) => BEHIND,
        None => DOWN,
    }
}

/// The first few by `health`, in the order in which they came. So nothing changes its place unless it must.
fn worst<T>(all: &[T], most: usize, health: impl Fn(&T) -> Health) -> Vec<&T> {
    let mut places = Vec::from_iter(0..all.len());
    places.sort_by_cached_key(|place| health(&all[*place]));
    places.truncate(most);
    places.sort_unstable();
    places.into_iter().map(|place| &all[place]).collect()
}

pub fn topic_health(topic: &TopicInfo) -> Health {
    topic.partitions.iter().map(Health::of).min().unwrap_or(Health::Whole)
}

fn grid(topic: &TopicInfo, partitions: &[&PartitionInfo], brokers: &[&NodeStatus]) -> Markup {
    let name = text(&topic.name);
    html! {
            table.grid id={ "map-" (topic.id) } {
                caption {
                    a href=(topic_link(&topic.name, "")) title=(name) { (name) }
                    @if partitions.len() < topic.partitions.len() { span.quiet { " " (partitions.len()) " of " (count(topic.partitions.len())) } }
                }
                thead { tr { td {} @for partition in partitions { th scope="col" { (partition.partition) } } } }
    tbody {
                    @for broker in brokers {
                        tr {
                            th scope="row" { (broker.id) }
                            @for partition in partitions {
                                @let Standing { class, sign, words } = standing(partition, broker);
                                td.cell.(class) title={ "partition " (partition.partition) " on node " (broker.id) ": " (words) } { (sign) }
                            }
                        }
                    }
                }
            }
        }
}

pub fn draw(page_request: &PageRequest, status: &ClusterStatusResponse, topics: &[TopicInfo]) -> Markup {
    let brokers = Vec::from_iter(status.nodes.iter().filter(|node| node.roles.iter().any(|role| role == "broker")));
    let mut topics = Vec::from_iter(topics);
    topics.sort_by_key(|topic| topic.internal);
    let columns = MAX_CELLS / brokers.len().max(1);
    let typical =
        topics.iter().map(|topic| topic.partitions.len().min(MAX_COLUMNS)).sum::<usize>() / topics.len().max(1);
    let shown = worst(&topics, (columns / typical.max(1)).clamp(1, MAX_TOPICS), |topic| topic_health(topic));
    html! {
        section #map .card {
            .title {
                h2 { "Leaders and replicas" }
                .keys { @for key in [LEADER, IN_SYNC, BEHIND, DOWN] { span { span.cell.(key.class) { (key.sign) } (key.words) } } }
            }
            @if topics.is_empty() { (empty(if page_request.sees_all(Resource::Topic) { "There are no topics yet." } else { "There are no topics that you may see." })) }
            .grids { @for topic in &shown { (grid(topic, &worst(&topic.partitions, MAX_COLUMNS, Health::of), &brokers)) } }
            @if shown.len() < topics.len() {
                p.quiet { (shown.len()) " of " a href={ (ROOT) "/topics" } { (count(topics.len())) " topics" } ", with those in trouble first." }
            }
        }
    }
}
