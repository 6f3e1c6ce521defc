//! Mirrors, and how far each topic lies behind its source.

use crate::params::topic_link;
use crate::widgets::*;
use crate::{PageRequest, layout::Page};
use maud::{Markup, html};
use minikafka_inspect::Figure;
use minikafka_inspect::wording::words::{ago, span};
use minikafka_types::Result;
use minikafka_types::api::{DescribeMirrorsRequest, MirrorInfo, MirrorState, MirroredTopic};
use std::cmp::Reverse;

fn is_halted(topic: &MirroredTopic) -> bool {
    matches!(topic.state(), MirrorState::Stopped | MirrorState::Refused)
}

fn behind(millis: Option<u64>) -> Markup {
    measured(millis.into(), |millis: u64| span(millis as i64))
}

fn row(mirror: &MirrorInfo, topic: &MirroredTopic) -> Markup {
    let copied = topic.copied_records().saturating_add(1);
    html! {
        tr {
            td.name {
                @if topic.state() == MirrorState::Refused { (text(&topic.name)) }
                @else { a href=(topic_link(&topic.name, "")) { (text(&topic.name)) } }
            }
            td { (text(&mirror.name)) }
            td { span.badge.bad[is_halted(topic)].good[topic.state() == MirrorState::Promoted] { (topic.state().name()) } }
            td { @if let Some(left) = topic.lag_records() { progress max=(copied.saturating_add(left)) value=(copied) {} } }
            @let is_copying = topic.state() == MirrorState::Copying;
            td.number { (or_dash(is_copying.then(|| measured(Figure::from(topic.lag_records()), count)))) }
            td.number { (or_dash(is_copying.then(|| behind(topic.lag_ms())))) }
            td { (prose(&topic.remark())) }
        }
    }
}

fn overview(mirror: &MirrorInfo) -> Markup {
    html! {
        h2 { (text(&mirror.name)) " " span.quiet { "from " (text(&mirror.brokers.join(", "))) " over " (mirror.security_protocol) } }
        @for problem in mirror.problems.iter().chain(&mirror.latecomers()) { p.banner.bad { (prose(problem)) } }
        @if !mirror.groups_wait_for.is_empty() { p.banner.warn { "The offsets of groups wait for the copy of " (text(&mirror.groups_wait_for)) "." } }
        @for finding in &mirror.findings { p.banner.warn { span.badge { (finding.fate().name()) } " " (prose(&finding.text)) } }
        dl .figures {
            (figure("Topics", mirror.summary(), mirror.halted_topics() > 0))
            (figure("Records to copy", measured(Figure::from(mirror.lag_records()), count), false))
            (figure("Behind", behind(mirror.lag_ms()), false))
            (figure("Groups", count(mirror.groups), false))
            (figure("Offsets followed", ago(mirror.groups_followed_at), false))
            (figure("Throttle", or_dash((mirror.bytes_per_second > 0).then(|| byte_rate(mirror.bytes_per_second))), false))
        }
    }
}

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let mirrors = page_request.call(DescribeMirrorsRequest::default()).await?.mirrors;
    let all = mirrors.iter().flat_map(|mirror| mirror.topics.iter().map(move |topic| (mirror, topic)));
    let mut topics = Vec::from_iter(all.filter(|(_, topic)| is_sought(page_request, &topic.name)));
    topics.sort_by_cached_key(|(_, topic)| Reverse((is_halted(topic), topic.lag_ms().unwrap_or(0) / 1000)));
    let Paged { rows, pager } = paged(page_request, &topics);
    let headings = ["Topic", "Mirror", "State", "Copied", ">Records to copy", ">Behind", "Remark"];
    let body = html! {
        h1 { "Mirrors" }
        div #mirrors data-live { @for mirror in &mirrors { (overview(mirror)) } }
        (search(page_request, "mirrored topics", html! {}))
        div #mirrored .card data-live {
            @if mirrors.is_empty() {
                (empty("There is no mirror. `minikafka mirror create NAME --from HOST:PORT` copies another cluster, at the same offsets."))
            } @else if rows.is_empty() {
                (empty("No topic is mirrored, or none matches."))
            } @else {
                (table(&headings, html! { @for (mirror, topic) in rows { (row(mirror, topic)) } }))
                (pager)
            }
        }
    };
    Ok(Page::new("Mirrors", body))
}
