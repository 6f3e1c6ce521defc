//! One consumer group: its lag over time, its members and its rebalances.

use super::groups::{last_commit, state_badge};
use super::transactions::holding;
use crate::chart::{Chart, Line, sparkline};
use crate::layout::Page;
use crate::memory::LAG_STEP_MS;
use crate::params::link;
use crate::widgets::*;
use crate::{GLANCE_MS, PageRequest};
use maud::{Markup, html};
use minikafka_inspect::groups::lag::{self, GroupLag};
use minikafka_inspect::wording::words::{ago, or_unknown, source, span};
use minikafka_runtime::wall_ms;
use minikafka_types::api::*;
use minikafka_types::{Result, text::sample};

const EVENTS_SHOWN: usize = 30;

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let name = page_request.query.get("name");
    let info = page_request.call(DescribeGroupRequest { group: name.into() }).await?;
    let group = lag::measure(&page_request.calls, vec![info], GLANCE_MS).await.remove(0);
    let history = page_request.call(ListEventsRequest::default()).await.map(|answer| {
        let mut events = answer.events.iter().rev().filter(|event| event.group == name).take(EVENTS_SHOWN).peekable();
        if events.peek().is_none() { empty("Nothing has happened to it lately.") } else { event_list(events) }
    });
    let info = &group.info;
    let settings = page_request.call(DescribeSettingsRequest { group: Some(name.into()), ..Default::default() }).await;
    let settings = settings.map(|answer| own_settings(info, &answer.settings));
    let holders = holding(page_request, &group).await;
    let body = html! {
        .title {
            h1.name { (text(name)) }
            span.quiet { (info.type_name()) " group" }
            @if page_request.may_change(Operation::Read, Resource::Group, name) { a.button href=(link("/reset", "name", name)) { "Reset offsets" } }
        }
        div #group .stack data-live {
            dl.figures {
                (figure("State", state_badge(info), false))
                (figure("Members", count(info.members.len()), false))
                (figure("Lag", measured(group.records(), count), false))
                (figure("Behind by", measured(group.millis(), span), false))
                (figure("Last commit", last_commit(&group), false))
                (figure("Coordinator", format!("node {}", info.coordinator), false))
            }
            (holders)
            @if info.is_partly_hidden { p #hidden .banner.warn { "It also reads topics that you may not see." } }
            @if group.last_commit().is_none() && group.records().known() > Some(0) {
                p #uncommitted .banner.warn { "This group has committed nothing, so all that its partitions hold counts as waiting." }
            }
            (lags(page_request, &group))
            section #members .card { h2 { "Members" } (members(&info.members)) }
            @if page_request.may(Operation::DescribeConfigs, Resource::Group, name) {
                section #settings .card { h2 { "Settings" } (part(settings)) }
            }
            @if page_request.may_on_cluster(Operation::Describe) {
                section #rebalances .card { h2 { "Joins, evictions and rebalances" } (part(history)) }
            }
        }
    };
    Ok(Page::new(name, body))
}

/// Those that apply to a group of its type.
fn own_settings(group: &GroupInfo, all: &[SettingValue]) -> Markup {
    let is_shared = |name: &str| group.kind() == GroupKind::Share && name.starts_with("errors.");
    let own = all.iter().filter(|one| one.name.starts_with(group.type_name()) || is_shared(&one.name));
    let own = Vec::from_iter(own.filter(|one| !one.no_effect));
    if own.is_empty() {
        return empty("The members of a classic group choose their own timing.");
    }
    let rows = html! {
        @for setting in own {
            tr { td.name { (setting.name) } td { (text(&setting.value)) } td { (source(setting.source())) } }
        }
    };
    table(&["Setting", "Value", "From"], rows)
}

fn lags(page_request: &PageRequest, group: &GroupLag) -> Markup {
    let name = &group.info.group;
    let all = Vec::from_iter(&group.partitions);
    let Paged { rows, pager } = paged(page_request, &all);
    let now = wall_ms();
    let mut memory = page_request.console.memory.lock();
    memory.note_lags(group, rows.iter().map(|(place, _)| *place), now);
    let steps = memory.lag_steps(name, now);
    let series = Vec::from_iter(rows.iter().map(|(place, _)| memory.lags(name, place, steps, now)));
    let sum = |step: usize| series.iter().try_fold(0u64, |sum, values| Some(sum.saturating_add(values[step]?)));
    let lines = [Line { name: "records", values: (0..steps).map(sum).collect() }];
    let title =
        if rows.len() < all.len() { "Lag of the partitions on this page" } else { "Lag while this page was open" };
    let body = html! {
        @for ((place, partition), values) in rows.iter().zip(&series) {
            tr {
                td.name { (place_link(place)) }
                td.number { (or_dash(partition.committed.map(count))) }
                td.number { (or_unknown(partition.end.map(count))) }
                td.number { (or_unknown(partition.records.map(count))) }
                td { (sparkline(values)) }
                td.number { (or_unknown(partition.millis.map(span))) }
                td.number { (ago(partition.committed_at)) }
                @let readers = group.readers(partition);
                td { @for member in &readers { div { (text(&format!("{} on {}", member.client_id, member.host))) } } @if readers.is_empty() { "–" } }
            }
        }
    };
    let headings = ["Partition", ">Committed", ">End", ">Lag", "Over time", ">Behind by", ">Last commit", "Read by"];
    html! {
        @if rows.is_empty() { .card { (empty("It has no offsets and no partitions that you may see.")) } } @else {
            (Chart { title, lines: &lines, unit: count, span: &format!("{} ago", span(steps as i64 * LAG_STEP_MS)), marks: &[] })
            section #lags .card { h2 { "Partitions" } (table(&headings, body)) (pager) }
        }
    }
}

fn members(members: &[MemberInfo]) -> Markup {
    if members.is_empty() {
        return empty("Nobody is reading for this group.");
    }
    let rows = html! {
        @for member in members {
            @let partitions = Vec::from_iter(member.partitions.iter().map(minikafka_inspect::Place::from));
            tr {
                td.name { (text(&member.id)) }
                td { (text(&member.client_id)) }
                td { (text(&member.host)) }
                td { (or_dash(member.instance_id.as_deref().map(text))) }
                td { (text(&sample(&partitions))) }
            }
        }
    };
    table(&["Member", "Client id", "Host", "Instance id", "Partitions"], rows)
}
