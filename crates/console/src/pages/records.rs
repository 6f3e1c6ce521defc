//! Browsing, filtering and tailing a topic's committed records.

use super::topic::{find, under_tabs};
use crate::browse::{Found, Keep, RECORDS_PER_PAGE, Search, Shown};
use crate::layout::Page;
use crate::payload::{Payload, laid_out, preview};
use crate::widgets::*;
use crate::{Params, Visit};
use maud::{Markup, html};
use minikafka_survey::{Place, places::locate};
use minikafka_types::api::TopicInfo;
use minikafka_types::{Error, Millis, Result, Start};
use std::collections::BTreeMap;
use std::ops::Range;

/// An address holds an offset for each.
const MAX_PARTITIONS: usize = 256;
const LOCATE_MS: Millis = 1500;
const VALUE_BYTES: usize = 8 << 10;
const LONE_VALUE_BYTES: usize = 1 << 20;
/// How far back, in all, a filter looks for the newest matches.
const FILTERED_OFFSETS: usize = 100_000;

/// For one record by itself.
pub fn record_query(partition: i32, offset: i64) -> Params {
    Params::default().with("partition", partition).with("from", "offset").with("at", offset).with("one", 1)
}

/// Where an earlier page has left off in each partition, as `PARTITION-OFFSET.PARTITION-OFFSET`.
fn cursor(query: &Params) -> BTreeMap<i32, i64> {
    let position = |text: &str| {
        text.split_once('-').and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()))
    };
    query.get("cursor").split('.').filter_map(position).collect()
}

fn next_page(visit: &Visit, found: &Found) -> String {
    let positions = found.rest.iter().map(|(partition, rest)| format!("{partition}-{}", rest.start));
    lasting(visit).with("cursor", Vec::from_iter(positions).join(".")).at(visit.path)
}

async fn search(visit: &Visit<'_>, topic: &TopicInfo, partitions: &[i32], search: &Search<'_>) -> Result<Found> {
    let depth = if search.is_filtered() { FILTERED_OFFSETS / partitions.len() } else { RECORDS_PER_PAGE };
    let start = visit.query.start()?.unwrap_or(Start::BeforeEnd(depth as u64));
    let places = Vec::from_iter(partitions.iter().map(|partition| Place::new(&topic.name, *partition)));
    let cursor = cursor(&visit.query);
    let mut offsets = BTreeMap::<i32, Range<i64>>::new();
    let mut failure = None;
    for (partition, located) in partitions
        .iter()
        .zip(locate(&visit.calls, &places, start, minikafka_types::api::Isolation::Committed, LOCATE_MS).await)
    {
        let left_off = cursor.get(partition).copied();
        match located {
            Ok(at) => {
                // A tail that has fallen behind jumps ahead.
                let floor = if search.keep == Keep::Newest && !visit.query.has("from") { at.offset } else { at.start };
                offsets.insert(*partition, left_off.unwrap_or(at.offset).max(floor)..at.end);
            }
            Err(error) => {
                offsets.extend(left_off.map(|offset| (*partition, offset..offset)));
                failure = Some(error);
            }
        }
    }
    let found = search.run(&visit.calls, offsets).await;
    Ok(Found { failure: found.failure.or(failure), ..found })
}

pub async fn show(visit: &Visit<'_>, name: &str) -> Result<Page> {
    let query = &visit.query;
    let topic = find(visit, name).await?;
    let total = topic.partitions.len();
    let partitions = match query.number::<i32>("partition")? {
        Some(partition) if partition as usize >= total => return Err(Error::no_such_partition(name, partition, total)),
        Some(partition) => vec![partition],
        None => Vec::from_iter(0..total.min(MAX_PARTITIONS) as i32),
    };
    let is_lone = query.has("one");
    let wanted = Search {
        topic: name,
        key: query.get("key"),
        text: query.get("text"),
        keep: if query.has("from") && !query.has("tail") { Keep::Oldest } else { Keep::Newest },
        count: if is_lone { 1 } else { RECORDS_PER_PAGE },
        value_bytes: if is_lone { LONE_VALUE_BYTES } else { VALUE_BYTES },
    };
    let found = search(visit, &topic, &partitions, &wanted).await;
    let content = html! {
        (filters(visit, total))
        @if !query.has("partition") && total > MAX_PARTITIONS {
            p.banner.warn { "These are the first " (MAX_PARTITIONS) " partitions. Give a partition's number to see another." }
        }
        (part(found.map(|found| results(visit, &wanted, &found))))
    };
    Ok(under_tabs(visit, &topic, "/records", content))
}

fn filters(visit: &Visit, partitions: usize) -> Markup {
    let query = &visit.query;
    let starts = [("", "Newest"), ("start", "Oldest"), ("offset", "An offset"), ("time", "A time")];
    html! {
        form.card.bar role="search" {
            label { "Partition" input name="partition" type="number" min="0" max=(partitions - 1) value=(query.get("partition")) placeholder="all"; }
            label { "From" (select("from", query.get("from"), &starts)) }
            label { "Offset or time" input name="at" value=(query.get("at")) placeholder="42, -5m, 2026-01-31T09:30"; }
            label { "Key is" input name="key" value=(query.get("key")); }
            label.wide { "Contains" input type="search" name="text" value=(query.get("text")); }
            button.primary { "Show" }
            button name="tail" value="1" { "Tail" }
        }
    }
}

fn results(visit: &Visit, search: &Search, found: &Found) -> Markup {
    let is_tail = visit.query.has("tail");
    let is_lone = visit.query.has("one");
    let has_more = found.rest.values().any(|rest| !rest.is_empty());
    let mut records = Vec::from_iter(&found.records);
    if search.keep == Keep::Newest {
        records.reverse();
    }
    html! {
        .card {
            div #record-notes {
                @if let Some(error) = &found.failure { (error_box(error)) }
                @if is_tail {
                    p.quiet role="status" {
                        span.badge.good { "tailing" } " New records appear at the top"
                        @if found.has_skipped { ", at most " (RECORDS_PER_PAGE) " at a time" } ". "
                        a href=(lasting(visit).with("tail", "").with("cursor", "").at(visit.path)) { "Stop" }
                    }
                } @else if search.is_filtered() {
                    p.quiet role="status" {
                        "Looked at " (count(found.looked_at)) " records."
                        @if search.keep == Keep::Newest { " To search further back, choose Oldest or a time." }
                    }
                }
            }
            .record.heading aria-hidden="true" { span { "Partition" } span { "Offset" } span { "Time, UTC" } span { "Key" } span { "Value" } }
            div #records data-tail=[is_tail.then(|| next_page(visit, found))] { @for record in records { (draw(visit, record, is_lone)) } }
            @if found.records.is_empty() && found.failure.is_none() {
                (empty(if search.is_filtered() { "No record matches here." } else { "There are no records here." }))
            }
            @if has_more && !is_tail && !is_lone {
                nav.pager { a href=(next_page(visit, found)) rel="next" { @if found.records.len() < search.count { "Look further" } @else { "Next" } } }
            }
        }
    }
}

fn draw(visit: &Visit, record: &Shown, is_lone: bool) -> Markup {
    let is_cut = record.value.as_ref().is_some_and(Payload::is_cut);
    html! {
        details id={ "record-" (record.partition) "-" (record.offset) } open[is_lone] {
            summary.record {
                span { (record.partition) }
                span { (record.offset) }
                span { (moment(record.timestamp)) }
                span { (preview(record.key.as_ref())) }
                span { (preview(record.value.as_ref())) }
            }
            .opened {
                @if record.key.is_some() { h3 { "Key" } (laid_out(record.key.as_ref())) }
                h3 { "Value" }
                (laid_out(record.value.as_ref()))
                @if !record.headers.is_empty() {
                    h3 { "Headers" }
                    dl.headers { @for (name, value) in &record.headers { dt { (preview(Some(name))) } dd { (laid_out(value.as_ref())) } } }
                    @if record.more_headers > 0 { p.quiet { "And " (count(record.more_headers)) " more." } }
                }
                @if !is_lone {
                    p { a href=(record_query(record.partition, record.offset).at(visit.path)) { @if is_cut { "Show more of it" } @else { "Link to this record" } } }
                }
            }
        }
    }
}
