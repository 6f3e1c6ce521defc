//! The first page: what is wrong, the nodes, the map, the traffic and the latest events.

use super::events::{is_cause, newest_changes};
use super::{dev, map};
use crate::chart::{Chart, Line};
use crate::dev::State;
use crate::layout::Page;
use crate::params::link;
use crate::widgets::*;
use crate::{GLANCE_MS, PageRequest, ROOT};
use maud::{Markup, html};
use minikafka_inspect::partitions::sizes::{self, DiskUse};
use minikafka_inspect::wording::words::ago;
use minikafka_inspect::wording::words::{from_metadata, node_state};
use minikafka_inspect::{Figure, Place, ask_each};
use minikafka_runtime::wall_ms;
use minikafka_types::Result;
use minikafka_types::api::*;
use minikafka_types::text::bytes;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const CHART_SECONDS: i64 = 180;
const EVENTS_SHOWN: usize = 12;
const EVENTS_PER_CHANGE: usize = 3;
const BUSIEST_SHOWN: usize = 5;

type TrafficByBroker = BTreeMap<i32, DescribeTrafficResponse>;

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let listed =
        page_request.call(MetadataRequest { brokers_only: true, ..Default::default() }).await.unwrap_or_default();
    let brokers = Vec::from_iter(listed.brokers.iter().map(|broker| broker.id));
    let request = |broker| DescribeTrafficRequest { broker, topic: String::new() };
    let calls = &page_request.calls;
    let (traffic, disks) =
        futures::join!(ask_each(calls, &brokers, request, GLANCE_MS), sizes::of_brokers(calls, &brokers));
    let silent = Vec::from_iter(brokers.into_iter().filter(|broker| !traffic.contains_key(broker)));
    // After the wait for those, so that it is as fresh as it can be.
    let status = page_request.call(ClusterStatusRequest {}).await?;
    // Without a quorum there may be no metadata, and the status says why.
    let metadata = page_request.call(MetadataRequest::default()).await.ok();
    let mut events = page_request.call(ListEventsRequest::default()).await?.events;
    events.retain(|event| event.group.is_empty());
    let dev = dev::look(page_request).await;
    let card = |node: &NodeStatus| node_card(page_request, &status, node, &silent, disks.get(&node.id), dev.as_ref());
    let body = html! {
        div #cluster .stack data-live {
            (headline(page_request, &status, metadata.as_ref()))
            @if let Some(state) = &dev { (dev::load(page_request, state)) }
            section #nodes .nodes aria-label="Nodes" { @for node in &status.nodes { (card(node)) } }
            @if let Some(metadata) = &metadata { (map::draw(page_request, &status, &metadata.topics)) }
            (findings(&status))
            div #charts .columns { (charts(page_request, &status, &traffic, &events)) }
            div #latest .columns {
                section.card {
                    .title { h2 { "Events" } a href={ (ROOT) "/events" } { "All events" } }
                    (event_list(latest(&events).into_iter()))
                }
                (busiest(&traffic, silent.is_empty() && metadata.is_some()))
            }
        }
    };
    Ok(Page::new(if status.healthy { "Cluster" } else { "Unhealthy cluster" }, body))
}

/// One failure changes every partition, and those events must not bury the one that says why.
fn latest(events: &[Event]) -> Vec<&Event> {
    let abridged = newest_changes(events).flat_map(|change| change.take(EVENTS_PER_CHANGE));
    let mut shown = Vec::from_iter(abridged.take(EVENTS_SHOWN));
    if let Some(cause) = events.iter().rfind(|event| is_cause(event)).filter(|cause| !shown.contains(cause)) {
        shown.pop();
        shown.insert(0, cause);
    }
    shown
}

fn headline(page_request: &PageRequest, status: &ClusterStatusResponse, metadata: Option<&MetadataResponse>) -> Markup {
    let alive = status.nodes.iter().filter(|node| node.alive).count();
    let topics = match metadata.map(|metadata| metadata.topics.iter().filter(|topic| !topic.internal).count()) {
        Some(topics) if page_request.sees_all(Resource::Topic) => from_metadata(status, topics),
        Some(0) => Figure::Hidden,
        Some(topics) => Figure::AtLeast(topics),
        None => Figure::Unknown,
    };
    // Without a quorum, it can tell of no failure but that of a controller.
    let in_trouble = |name, number: u32| {
        figure(name, measured(Figure::part_unless(status.controller.is_some(), number), count), number > 0)
    };
    let stopped = status.offline + status.under_min_isr;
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
            @if stopped > 0 && status.controller.is_none() {
                p #stopped .banner.bad role="status" {
                    strong { "Writes have stopped in " (count(stopped)) " of " (count(status.partitions)) " partitions." }
                    " " a href="#findings" { "What to do" }
                }
            }
    dl #figures .figures {
                (figure("Nodes up", format!("{alive} of {}", status.nodes.len()), alive < status.nodes.len()))
                (figure(&controller_caption(status.controller_epoch), controller, status.controller.is_none()))
                (figure("Topics", measured(topics, count), false))
                (figure("Partitions, internal too", measured(from_metadata(status, status.partitions), count), false))
                (in_trouble("Under-replicated", status.under_replicated))
                (in_trouble("Offline", status.offline))
                @if status.has_bucket {
                    (figure("Last restore point", ago(status.restore_point), status.restore_point.is_none()))
                }
            }
        }
}

fn node_card(
    page_request: &PageRequest,
    status: &ClusterStatusResponse,
    node: &NodeStatus,
    silent: &[i32],
    disk: Option<&DiskUse>,
    dev: Option<&State>,
) -> Markup {
    let is_silent = node.alive && silent.contains(&node.id);
    let duties = from_metadata(status, node);
    html! {
        article id={ "node-" (node.id) } .card.node.down[!node.alive] {
            h2 {
                "Node " (node.id) " "
                @if is_silent { span.badge.warn { "not answering" } }
                @else { span.badge.good[node.alive].bad[!node.alive] { (node_state(node)) } }
                @if status.controller == Some(node.id) { " " span.badge.accent { "active controller" } }
            }
            p { "Leads: " (measured(duties, |node| format!("{} of {} replicas", count(node.leaders), count(node.replicas)))) }
            @if let Some(disk) = disk { p { "Holds: " (measured(disk.stored, bytes)) ", with " (measured(disk.free, bytes)) " free" } }
            p.quiet { (text(&node.address)) " · " (node.roles.join(", ")) @if !node.release.is_empty() { " · " (text(&node.release)) } }
            @if let Some(state) = dev { (dev::buttons(page_request, state, node.id)) }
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
                            @if !problem.transactional_id.is_empty() {
                                p { a href=(link("/transactions", "id", &problem.transactional_id)) { "Show the transaction" } }
                            }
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

fn charts(
    page_request: &PageRequest,
    status: &ClusterStatusResponse,
    traffic: &TrafficByBroker,
    events: &[Event],
) -> Markup {
    let now = wall_ms();
    let first = now - (CHART_SECONDS - 1) * 1000;
    let mut memory = page_request.console.memory.lock();
    for (broker, answer) in traffic {
        memory.note_traffic(*broker, &answer.history, now);
    }
    let brokers = status.nodes.iter().filter(|node| node.roles.iter().any(|role| role == "broker"));
    // Whichever broker that was about, all that are down now were down by then.
    let last_fencing = events.iter().rfind(|event| event.kind == "broker_fenced").map_or(first, |event| event.time);
    for node in brokers.clone().filter(|node| !node.alive && status.controller.is_some()) {
        memory.note_down(node.id, last_fencing, now);
    }
    let brokers = Vec::from_iter(brokers.map(|node| node.id));
    let at = |second: i64| memory.traffic_at(&brokers, first + second * 1000).unwrap_or_default();
    let seconds = Vec::from_iter((0..CHART_SECONDS).map(at));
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

/// No controller ever has epoch 0, which stands for one that is not known.
fn controller_caption(epoch: u64) -> String {
    if epoch == 0 { "Controller".into() } else { format!("Controller, epoch {epoch}") }
}

fn busiest(traffic: &TrafficByBroker, is_whole: bool) -> Markup {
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
            @if !is_whole { p.doubtful { "This leaves out the brokers that do not answer." } }
            @if partitions.is_empty() {
                @if is_whole { (empty("Nothing that you may see is being written or read.")) }
            } @else {
                (table(&["Partition", ">Produced", ">Fetched"], html! { @for (place, rate) in &partitions { (row(place_link(place), rate)) } }))
                (table(&["Client", ">Produced", ">Fetched"], html! { @for (name, rate) in &clients { (row(html! { (text(name)) }, rate)) } }))
            }
        }
    }
}

#[test]
fn the_cause_of_a_failover_stays_on_top() {
    let event = |time, kind: &str| Event { time, kind: kind.into(), ..Default::default() };
    let mut events = vec![event(1, "leader_changed"); 40];
    events.insert(20, event(1, "broker_fenced"));
    assert_eq!(latest(&events)[0].kind, "broker_fenced");
    events.extend((2..40).map(|time| event(time, "isr_changed")));
    assert_eq!(latest(&events)[0].kind, "broker_fenced");
}
