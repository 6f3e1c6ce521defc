//! The list of consumer groups.

use crate::layout::Page;
use crate::params::group_link;
use crate::widgets::*;
use crate::{GLANCE_MS, Visit};
use maud::{Markup, html};
use minikafka_survey::lag::{self, GroupLag};
use minikafka_survey::words::{ago, or_unknown, span};
use minikafka_types::Result;
use minikafka_types::api::GroupInfo;
use std::cmp::Reverse;

pub fn state_badge(info: &GroupInfo) -> Markup {
    let is_settled = ["Stable", "Empty"].contains(&&info.state[..]);
    html! { span.badge.good[info.state == "Stable"].warn[!is_settled] { (info.state) } }
}

fn row(group: &GroupLag) -> Markup {
    html! {
        tr {
            td.name { a href=(group_link(&group.info.group)) { (text(&group.info.group)) } }
            td { (group.info.type_name()) }
            td { (state_badge(&group.info)) }
            td.number { (count(group.info.members.len())) }
            td.number { (or_unknown(group.records().map(count))) }
            td.number { (or_unknown(group.millis().map(span))) }
            td.number { (ago(group.last_commit())) }
        }
    }
}

pub async fn show(visit: &Visit<'_>) -> Result<Page> {
    let mut groups = lag::all_groups(&visit.calls).await?;
    groups.retain(|group| is_sought(visit, &group.group));
    let mut groups = lag::in_records(&visit.calls, groups, GLANCE_MS).await;
    groups.sort_by_cached_key(|group| Reverse(group.records().unwrap_or(i64::MAX)));
    let Paged { rows, pager } = paged(visit, &groups);
    let mut rows = rows.to_vec();
    lag::add_times(&visit.calls, &mut rows, GLANCE_MS).await;
    let headings = ["Group", "Type", "State", ">Members", ">Lag", ">Behind by", ">Last commit"];
    let body = html! {
        .title { h1 { "Groups" } span.quiet { "The furthest behind come first" } }
        (search(visit, "groups", html! {}))
        div #groups .card data-live {
            @if !rows.is_empty() { (table(&headings, html! { @for group in &rows { (row(group)) } })) (pager) }
            @else if visit.query.has("q") { (empty("No group matches.")) }
            @else { (empty("There are no groups that you may see. `minikafka consume TOPIC -g NAME` joins one.")) }
        }
    };
    Ok(Page::new("Groups", body))
}
