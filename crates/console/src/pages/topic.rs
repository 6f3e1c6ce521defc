//! One topic: its tabs, and its partitions.

use super::map::topic_health;
use super::topics::ask_leaders;
use crate::PageRequest;
use crate::layout::Page;
use crate::params::{link, topic_link};
use crate::widgets::*;
use maud::{Markup, html};
use minikafka_inspect::{Figure, Health};
use minikafka_types::api::*;
use minikafka_types::text::{bytes, list};
use minikafka_types::{Error, Result, error};
use std::collections::BTreeMap;

async fn describe(page_request: &PageRequest<'_>, name: &str) -> Result<(TopicInfo, MetadataResponse)> {
    let mut metadata = page_request.call(MetadataRequest { topics: vec![name.into()], ..Default::default() }).await?;
    let topic =
        metadata.topics.pop().ok_or_else(|| error!(UnknownTopicOrPartition, "topic {name:?} does not exist"))?;
    Error::check(topic.error.clone()).map(|()| (topic, metadata))
}

pub async fn find(page_request: &PageRequest<'_>, name: &str) -> Result<TopicInfo> {
    describe(page_request, name).await.map(|(topic, _)| topic)
}

/// `here` is the end of the tab's path.
pub fn under_tabs(page_request: &PageRequest, topic: &TopicInfo, here: &str, content: Markup) -> Page {
    let tabs = [("", "Partitions"), ("/records", "Records"), ("/write", "Write"), ("/settings", "Settings")];
    let is_offered = |(tab, _): &(&str, &str)| match *tab {
        "/records" => page_request.may(Operation::Read, Resource::Topic, &topic.name),
        "/write" => page_request.may_change(Operation::Write, Resource::Topic, &topic.name) && !topic.internal,
        "/settings" => {
            let operations = [Operation::DescribeConfigs, Operation::Alter, Operation::Delete];
            operations.into_iter().any(|operation| page_request.may(operation, Resource::Topic, &topic.name))
        }
        _ => true,
    };
    let body = html! {
        h1.name { (text(&topic.name)) }
        nav.tabs aria-label="Of this topic" {
            @for (tab, label) in tabs.into_iter().filter(is_offered) {
                a href=(topic_link(&topic.name, tab)) aria-current=[(tab == here).then_some("page")] { (label) }
            }
        }
        (content)
    };
    Page::new(&topic.name, body)
}

pub async fn show(page_request: &PageRequest<'_>, name: &str) -> Result<Page> {
    let (topic, metadata) = describe(page_request, name).await?;
    let reports = ask_leaders(page_request, &metadata, name).await;
    let whole = reports.by_topic(std::slice::from_ref(&topic)).remove(name).unwrap_or_default();
    let logs: BTreeMap<_, _> = reports.logs.iter().map(|log| (log.partition, log)).collect();
    let mut rates = BTreeMap::<i32, Amounts>::new();
    for one in reports.traffic.values().flat_map(|answer| &answer.partitions) {
        *rates.entry(one.partition).or_default() += Amounts::rate_of(one.traffic);
    }
    let mut partitions = Vec::from_iter(&topic.partitions);
    partitions.sort_by_cached_key(|partition| Health::of(partition));
    let Paged { rows, pager } = paged(page_request, &partitions);
    let may_read = page_request.may(Operation::Read, Resource::Topic, name);
    let row = |state: &PartitionInfo| {
        let log = logs.get(&state.partition);
        let rate = rates.get(&state.partition).map_or(0, |rate| rate.produced_bytes);
        let rate = Figure::part_unless(reports.has_rate_of(state), rate);
        let of_log = |value: fn(&ReplicaInfo) -> i64| Figure::from(log.map(|log| value(log)));
        html! {
            tr id={ "partition-" (state.partition) } {
                @let records = link(&format!("/topics/{name}/records"), "partition", state.partition);
                td { a href=[may_read.then_some(records)] { "Partition " (state.partition) } }
                td { (page_request.health(Health::of(state))) }
                td.number { (or_dash(state.leader)) }
                td.number { (state.leader_epoch) }
                td { (list(&state.replicas)) }
                td { (list(&state.isr)) }
                td.number { (measured(of_log(|log| log.start_offset), count)) }
                td.number { (measured(of_log(|log| log.high_watermark), count)) }
                td.number { (measured(Figure::from(log.map(|log| log.bytes)), bytes)) }
                td.number { (measured(rate, byte_rate)) }
            }
        }
    };
    let headings =
        ["Records of", "State", ">Leader", ">Epoch", "Replicas", "In sync", ">Start", ">End", ">Size", ">Produced"];
    let in_all = |bytes: fn(&ReplicaInfo) -> u64| {
        Figure::part_unless(logs.len() == topic.partitions.len(), logs.values().map(|log| bytes(log)).sum::<u64>())
    };
    let content = html! {
        div #partitions .stack data-live {
            dl.figures {
                (figure("State", page_request.health(topic_health(&topic)), false))
                (figure("Partitions", count(topic.partitions.len()), false))
                (figure("Size of one copy", measured(whole.bytes(), bytes), false))
                @if logs.values().any(|log| log.remote_bytes + log.backlog_bytes > 0) {
                    (figure("In the bucket", measured(in_all(|log| log.remote_bytes), bytes), false))
                    (figure("Backlog for the bucket", measured(in_all(|log| log.backlog_bytes), bytes), false))
                }
                (figure("Records a second", measured(whole.rate(|rate| rate.produced_records), count), false))
                (figure("Produced", measured(whole.rate(|rate| rate.produced_bytes), byte_rate), false))
                (figure("Fetched", measured(whole.rate(|rate| rate.fetched_bytes), byte_rate), false))
            }
            .card { (table(&headings, html! { @for state in rows { (row(state)) } })) (pager) }
        }
    };
    Ok(under_tabs(page_request, &topic, "", content))
}
