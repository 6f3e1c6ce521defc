//! The list of topics.

use super::map::topic_health;
use crate::layout::Page;
use crate::params::topic_link;
use crate::widgets::*;
use crate::{GLANCE_MS, PageRequest, ROOT};
use maud::{Markup, html};
use minikafka_inspect::{Figure, Health, ask_each};
use minikafka_types::api::*;
use minikafka_types::{Result, text::bytes};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// What the leaders say of a topic.
#[derive(Clone, Copy, Default)]
pub struct Measures {
    logs: usize,
    bytes: u64,
    rate: Amounts,
    is_size_whole: bool,
    is_rate_whole: bool,
}

impl Measures {
    pub fn bytes(&self) -> Figure<u64> {
        Figure::part_unless(self.is_size_whole, self.bytes)
    }

    pub fn rate(&self, amount: fn(Amounts) -> u64) -> Figure<u64> {
        Figure::part_unless(self.is_rate_whole, amount(self.rate))
    }
}

/// Of the topics that were described.
pub struct Reports {
    pub logs: Vec<ReplicaInfo>,
    /// By broker.
    pub traffic: BTreeMap<i32, DescribeTrafficResponse>,
}

pub async fn ask_leaders(page_request: &PageRequest<'_>, metadata: &MetadataResponse, topic: &str) -> Reports {
    let brokers = Vec::from_iter(metadata.brokers.iter().map(|broker| broker.id));
    let names = Vec::from_iter(metadata.topics.iter().map(|topic| topic.name.clone()));
    let logs = |broker| DescribeReplicasRequest {
        broker,
        topic: topic.into(),
        leaders_only: true,
        topics: names.clone(),
        totals_only: false,
    };
    let traffic = |broker| DescribeTrafficRequest { broker, topic: topic.into() };
    let (logs, traffic) = futures::join!(
        ask_each(&page_request.calls, &brokers, logs, GLANCE_MS),
        ask_each(&page_request.calls, &brokers, traffic, GLANCE_MS)
    );
    Reports { logs: logs.into_values().flat_map(|answer| answer.replicas).collect(), traffic }
}

impl Reports {
    pub fn by_topic<'a>(&'a self, topics: &'a [TopicInfo]) -> BTreeMap<&'a str, Measures> {
        let mut measures = BTreeMap::<&str, Measures>::new();
        for log in &self.logs {
            let of_topic = measures.entry(&log.topic).or_default();
            of_topic.logs += 1;
            of_topic.bytes += log.bytes;
        }
        for one in self.traffic.values().flat_map(|answer| &answer.topics) {
            measures.entry(&one.topic).or_default().rate += Amounts::rate_of(one.traffic);
        }
        for topic in topics {
            let of_topic = measures.entry(&topic.name).or_default();
            of_topic.is_size_whole = of_topic.logs == topic.partitions.len();
            of_topic.is_rate_whole = topic.partitions.iter().all(|partition| self.has_rate_of(partition));
        }
        measures
    }

    pub fn has_rate_of(&self, partition: &PartitionInfo) -> bool {
        partition.leader.is_none_or(|leader| self.traffic.contains_key(&leader))
    }
}

struct Row<'a> {
    topic: &'a TopicInfo,
    health: Health,
    measures: Measures,
}

struct Column {
    heading: &'static str,
    /// Its name in an address.
    key: &'static str,
    /// The highest comes first.
    value: fn(&Row) -> u64,
}

const COLUMNS: [Column; 6] = [
    Column { heading: "Topic", key: "", value: |_| 0 },
    Column { heading: "State", key: "state", value: |row| Health::Whole as u64 - row.health as u64 },
    Column { heading: ">Partitions", key: "partitions", value: |row| row.topic.partitions.len() as u64 },
    Column { heading: ">Size", key: "size", value: |row| row.measures.bytes },
    Column { heading: ">Produced", key: "rate", value: |row| row.measures.rate.produced_bytes },
    Column { heading: ">Fetched", key: "fetched", value: |row| row.measures.rate.fetched_bytes },
];

fn headings(page_request: &PageRequest, order: &Column) -> Markup {
    html! {
        @for Column { heading, key, .. } in COLUMNS {
            @let direction = (key == order.key).then_some(if key.is_empty() { "ascending" } else { "descending" });
            th.number[heading.starts_with('>')] scope="col" aria-sort=[direction] {
                a href=(lasting(page_request).with("page", "").with("sort", key).at(page_request.path)) { (heading.trim_start_matches('>')) }
            }
        }
    }
}

fn draw(page_request: &PageRequest, Row { topic, health, measures }: &Row) -> Markup {
    html! {
        tr id={ "topic-" (topic.id) } {
            td.name { a href=(topic_link(&topic.name, "")) { (text(&topic.name)) } }
            td { (page_request.health(*health)) }
            td.number { (count(topic.partitions.len())) }
            td.number { (measured(measures.bytes(), bytes)) }
            td.number { (measured(measures.rate(|rate| rate.produced_bytes), byte_rate)) }
            td.number { (measured(measures.rate(|rate| rate.fetched_bytes), byte_rate)) }
        }
    }
}

/// One that has been deleted since it was named is left out.
async fn describe(page_request: &PageRequest<'_>, names: &[String]) -> Result<MetadataResponse> {
    if names.is_empty() {
        return Ok(MetadataResponse::default());
    }
    let mut metadata = page_request.call(MetadataRequest { topics: names.to_vec(), ..Default::default() }).await?;
    metadata.topics.retain(|topic| topic.error.is_none());
    Ok(metadata)
}

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let with_internal = page_request.query.has("internal");
    let order = COLUMNS.iter().find(|column| column.key == page_request.query.get("sort")).unwrap_or(&COLUMNS[0]);
    let listed = page_request.call(MetadataRequest { names_only: true, ..Default::default() }).await?.topics;
    let is_wanted = |topic: &TopicInfo| (with_internal || !topic.internal) && is_sought(page_request, &topic.name);
    let names = Vec::from_iter(listed.into_iter().filter(is_wanted).map(|topic| topic.name));
    let Paged { rows: on_page, pager } = paged(page_request, &names);

    // In any order but that of the names, every topic's figure decides which are on the page.
    let is_by_name = order.key.is_empty();
    let metadata = describe(page_request, if is_by_name { on_page } else { &names }).await?;
    let reports = ask_leaders(page_request, &metadata, "").await;
    let measures = reports.by_topic(&metadata.topics);
    let row = |topic| Row {
        topic,
        health: topic_health(topic),
        measures: measures.get(&topic.name[..]).copied().unwrap_or_default(),
    };
    let mut described = Vec::from_iter(metadata.topics.iter().map(row));
    described.sort_by_key(|row| Reverse((order.value)(row)));
    let rows = if is_by_name { &described } else { paged(page_request, &described).rows };
    let may_create = page_request.may_create_topics().await;
    let body = html! {
        .title { h1 { "Topics" } @if may_create { a.button.primary href={ (ROOT) "/new-topic" } { "New topic" } } }
        (search(page_request, "topics", html! { label.check { input type="checkbox" name="internal" checked[with_internal]; "Internal ones too" } }))
        div #topics .card data-live {
            @if !rows.is_empty() { (table_under(headings(page_request, order), html! { @for row in rows { (draw(page_request, row)) } })) (pager) }
            @else if page_request.query.has("q") { (empty("No topic matches.")) }
            @else { (empty("There are no topics that you may see. `minikafka topic create NAME` makes one.")) }
        }
    };
    Ok(Page::new("Topics", body))
}
