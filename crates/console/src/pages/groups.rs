//! The list of consumer groups.

use crate::layout::Page;
use crate::params::group_link;
use crate::widgets::*;
use crate::{GLANCE_MS, PageRequest};
use maud::{Markup, html};
use minikafka_inspect::groups::lag::{self, GroupLag};
use minikafka_inspect::wording::words::{ago, span};
use minikafka_types::Result;
use minikafka_types::api::{GroupInfo, ListGroupsRequest};

/// Ranking takes the offsets of each.
const MAX_RANKED: usize = 1000;

pub fn state_badge(info: &GroupInfo) -> Markup {
    let is_settled = ["Stable", "Empty"].contains(&&info.state[..]);
    html! { span.badge.good[info.state == "Stable"].warn[!is_settled] { (info.state) } }
}

pub fn last_commit(group: &GroupLag) -> String {
    if group.info.is_partly_hidden && group.last_commit().is_none() {
        "hidden".into()
    } else {
        ago(group.last_commit())
    }
}

fn row(group: &GroupLag) -> Markup {
    html! {
        tr {
            td.name { a href=(group_link(&group.info.group)) { (text(&group.info.group)) } }
            td { (group.info.type_name()) }
            td { (state_badge(&group.info)) }
            td.number { (count(group.info.members.len())) }
            td.number { (measured(group.records(), count)) }
            td.number { (measured(group.millis(), span)) }
            td.number { (last_commit(group)) }
        }
    }
}

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let wanted = ListGroupsRequest {
        containing: page_request.query.get("q").trim().into(),
        after: page_request.query.get("past").into(),
        limit: MAX_RANKED as u32 + 1,
        ..Default::default()
    };
    let is_ranked = wanted.after.is_empty() && page_request.call(wanted.clone()).await?.groups.len() <= MAX_RANKED;
    let limit = if is_ranked { MAX_RANKED } else { ROWS_PER_PAGE };
    let mut groups =
        page_request.call(ListGroupsRequest { details: true, limit: limit as u32 + 1, ..wanted }).await?.groups;
    let has_more = groups.len() > limit;
    groups.truncate(limit);
    let next = groups
        .last()
        .filter(|_| has_more)
        .map(|last| lasting(page_request).with("past", &last.group).at(page_request.path));
    let mut groups = lag::in_records(&page_request.calls, groups, GLANCE_MS).await;
    if is_ranked {
        groups.sort_by_cached_key(GroupLag::rank);
    }
    let Paged { rows, pager } = paged(page_request, &groups);
    let mut rows = rows.to_vec();
    lag::add_times(&page_request.calls, &mut rows, GLANCE_MS).await;
    let headings = ["Group", "Type", "State", ">Members", ">Lag", ">Behind by", ">Last commit"];
    let body = html! {
        .title { h1 { "Groups" } span.quiet { @if is_ranked { "The furthest behind come first" } @else { "By name; a search that finds at most " (count(MAX_RANKED)) " ranks them by lag" } } }
        (search(page_request, "groups", html! {}))
        div #groups .card data-live {
            @if !rows.is_empty() { (table(&headings, html! { @for group in &rows { (row(group)) } })) (pager) }
            @else if page_request.query.has("q") { (empty("No group matches.")) }
            @else { (empty("There are no groups that you may see. `minikafka consume TOPIC -g NAME` joins one.")) }
            @if let Some(next) = next { nav.pager aria-label="Pages" { a href=(next) rel="next" { "Next" } } }
        }
    };
    Ok(Page::new("Groups", body))
}
