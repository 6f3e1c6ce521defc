//! The first page: what is wrong, the nodes, the map, the traffic and the latest events.

use super::{dev, map};
use crate::chart::{Chart, Line};
use crate::layout::Page;
use crate::widgets::*;
use crate::{GLANCE_MS, ROOT, Visit};
use maud::{Markup, html};
use minikafka_runtime::wall_ms;
use minikafka_survey::{Place, ask_each, dev::State, words::node_state};
use minikafka_types::Result;
use minikafka_types::api::*;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const CHART_SECONDS: i64 = 180;
const EVENTS_SHOWN: usize = 12;
const BUSIEST_SHOWN: usize = 5;

type TrafficByBroker = BTreeMap<i32, DescribeTrafficResponse>;

pub async fn show(visit: &Visit<'_>) -> Result<Page> {
    let status = visit.call(ClusterStatusRequest {}).await?;
    // Without a quorum there may be no metadata, and the status says why.
    let metadata = visit.call(MetadataRequest::default()).await.unwrap_or_default();
    let mut events = visit.call(ListEventsRequest::default()).await?.events;
    events.retain(|event| event.group.is_empty());
    let brokers = Vec::from_iter(metadata.brokers.iter().map(|broker| broker.id));
    let request = |broker| DescribeTrafficRequest { broker, topic: String::new() };
    let traffic = ask_each(&visit.calls, &brokers, request, GLANCE_MS).await;
    let dev = dev::look(visit).await;
    let body = html! {
        div #cluster .stack data-live {
            (headline(&status, &metadata))
            @if let Some(state) = &dev { (dev::load(visit, state)) }
            section #nodes .nodes aria-label="Nodes" { @for node in &status.nodes { (node_card(visit, &status, node, dev.as_ref())) } }
            (map::draw(&status, &metadata.topics))
            (findings(&status))
            div #charts .columns { (charts(visit, &traffic, &events)) }
            div #latest .columns {
                section.card {
                    .title { h2 { "Events" } a href={ (ROOT) "/events" } { "All events" } }
                    (event_list(events.iter().rev().take(EVENTS_SHOWN)))
                }
                (busiest(&traffic))
            }
        }
    };
    Ok(Page::new(if status.healthy { "Cluster" } else { "Unhealthy cluster" }, body))
}

fn headline(status: &ClusterStatusResponse, metadata: &MetadataResponse) -> Markup {
    let alive = status.nodes.iter().filter(|node| node.alive).count();
    let topics = metadata.topics.iter().filter(|topic| !topic.internal);
    let partitions: usize = topics.clone().map(|topic| topic.partitions.len()).sum();
    let controller = status.controller.map_or("no quorum".into(), |id| format!("node {id}"));
    html! {
        div #headline .title {
            h1 {
                "Cluster "
                @if status.healthy { span.badge.good { "healthy" } }
                @else { a.badge.bad href="#findings" { "unhealthy" } }
            }
            span.quiet { (text(&status.cluster_id)) }
        }
        dl #figures .figures {
            (figure("Nodes up", format!("{alive} of {}", status.nodes.len()), alive < status.nodes.len()))
            (figure(&format!("Controller, epoch {}", status.controller_epoch), controller, status.controller.is_none()))
            (figure("Topics", count(topics.count()), false))
            (figure("Partitions", count(partitions), false))
            (figure("Under-replicated", count(status.under_replicated), status.under_replicated > 0))
            (figure("Offline", count(status.offline), status.offline > 0))
        }
    }
}

fn node_card(visit: &Visit, status: &ClusterStatusResponse, node: &NodeStatus, dev: Option<&State>) -> Markup {
    html! {
        article id={ "node-" (node.id) } .card.node.down[!node.alive] {
            h2 {
                "Node " (node.id) " "
                span.badge.good[node.alive].bad[!node.alive] { (node_state(node)) }
                @if status.controller == Some(node.id) { " " span.badge.accent { "active controller" } }
            }
            p { "Leads " b { (count(node.leaders)) } " of " (count(node.replicas)) " replicas" }
            p.quiet { (text(&node.address)) " · " (node.roles.join(", ")) @if !node.release.is_empty() { " · " (text(&node.release)) } }
            @if let Some(state) = dev { (dev::buttons(visit, state, node.id)) }
        }
    }
}

/// They come after the nodes and the map, which would otherwise jump away from the eye and the pointer in a failover.
fn findings(status: &ClusterStatusResponse) -> Markup {
    html! {
        @if !status.problems.is_empty() || !status.warnings.is_empty() {
            section #findings .findings aria-label="Problems" {
                @for (class, found) in [("bad", &status.problems), ("warn", &status.warnings)] {
                    @for problem in found {
                        .banner.(class) {
                            strong.sentence { (prose(&problem.what)) }
                            p { span.quiet { "Risk: " } (prose(&problem.risk)) }
                            p { span.quiet { "What to do: " } (prose(&problem.advice)) }
                        }
                    }
                }
            }
        }
    }
}

fn duration(micros: u64) -> String {
    if micros < 10_000 { format!("{:.1} ms", micros as f64 / 1000.0) } else { format!("{} ms", count(micros / 1000)) }
}

fn charts(visit: &Visit, traffic: &TrafficByBroker, events: &[Event]) -> Markup {
    let now = wall_ms();
    let first = now - (CHART_SECONDS - 1) * 1000;
    let mut memory = visit.console.memory.lock();
    for (broker, answer) in traffic {
        memory.note_traffic(*broker, &answer.history, now);
    }
    let seconds = Vec::from_iter((0..CHART_SECONDS).map(|second| memory.traffic_at(first + second * 1000)));
    let sum = |name, amount: fn(Amounts) -> u64| {
        let of = |samples: &Vec<TrafficSample>| {
            samples.iter().filter_map(|sample| sample.per_second).map(amount).reduce(u64::saturating_add)
        };
        Line { name, values: seconds.iter().map(of).collect() }
    };
    let worst = |name, micros: fn(&TrafficSample) -> u64| {
        let of = |samples: &Vec<TrafficSample>| samples.iter().map(micros).max().filter(|micros| *micros > 0);
        Line { name, values: seconds.iter().map(of).collect() }
    };
    let fencings = events.iter().filter(|event| event.kind == "broker_fenced" && (first..=now).contains(&event.time));
    let marks = &Vec::from_iter(fencings.map(|event| (event.time - first) as usize / 1000));
    let span = "3 min ago";
    let throughput =
        [sum("produced", |amounts| amounts.produced_bytes), sum("fetched", |amounts| amounts.fetched_bytes)];
    let latency =
        [worst("median", |sample| sample.produce_p50_micros), worst("p99", |sample| sample.produce_p99_micros)];
    html! {
        (Chart { title: "Throughput", lines: &throughput, unit: byte_rate, span, marks })
        (Chart { title: "Write latency", lines: &latency, unit: duration, span, marks })
    }
}

/// The same one can appear on several brokers.
fn top<K: Ord>(rows: impl Iterator<Item = (K, Option<Traffic>)>) -> Vec<(K, Amounts)> {
    let mut sums = BTreeMap::<K, Amounts>::new();
    for (key, traffic) in rows {
        *sums.entry(key).or_default() += Amounts::rate_of(traffic);
    }
    let mut sums = Vec::from_iter(sums.into_iter().filter(|(_, rate)| rate.bytes() > 0));
    sums.sort_by_key(|(_, rate)| Reverse(rate.bytes()));
    sums.truncate(BUSIEST_SHOWN);
    sums
}

fn client_name(client: &ClientTraffic) -> String {
    let user = Some(client.principal.trim_start_matches("User:")).filter(|user| !["", "ANONYMOUS"].contains(user));
    format!("{} on {}{}", client.client_id, client.host, user.map(|user| format!(" as {user}")).unwrap_or_default())
}

fn busiest(traffic: &TrafficByBroker) -> Markup {
    let partitions = traffic.values().flat_map(|answer| &answer.partitions);
    let partitions = top(partitions.map(|one| (Place::new(&one.topic, one.partition), one.traffic)));
    let clients = top(traffic.values().flat_map(|answer| &answer.clients).map(|one| (client_name(one), one.traffic)));
    let row = |name: Markup, rate: &Amounts| {
        html! {
            tr { td { (name) } td.number { (byte_rate(rate.produced_bytes)) } td.number { (byte_rate(rate.fetched_bytes)) } }
        }
    };
    html! {
        section.card {
            h2 { "Busiest" }
            @if partitions.is_empty() { (empty("Nothing is being written or read.")) } @else {
                (table(&["Partition", ">Produced", ">Fetched"], html! { @for (place, rate) in &partitions { (row(place_link(place), rate)) } }))
                (table(&["Client", ">Produced", ">Fetched"], html! { @for (name, rate) in &clients { (row(html! { (text(name)) }, rate)) } }))
            }
        }
    }
}
