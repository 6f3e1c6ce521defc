//! The transactions that are open, and so hold readers back.

use crate::layout::Page;
use crate::params::link;
use crate::widgets::*;
use crate::{GLANCE_MS, PageRequest, Params};
use futures::future::join_all;
use maud::{Markup, html};
use minikafka_inspect::groups::lag::GroupLag;
use minikafka_inspect::wording::words::span;
use minikafka_inspect::{Place, ask};
use minikafka_runtime::{wall_ms, within};
use minikafka_types::api::*;
use minikafka_types::{Result, error, text::sample};
use std::collections::BTreeSet;

/// A listing has no partitions, so those take a call for each.
const MAX_DESCRIBED: usize = 200;
/// A healthy transaction is over sooner.
const LONG_MS: i64 = 2000;

fn id_of(info: &TransactionInfo) -> &str {
    info.producer.as_ref().map_or("", |producer| &producer.transactional_id)
}

fn open_ms(info: &TransactionInfo) -> Option<i64> {
    info.started_at.map(|began| wall_ms().saturating_sub(began).max(0))
}

/// The oldest first, and those with their partitions.
async fn open_for(page_request: &PageRequest<'_>, least_ms: i64) -> Result<Vec<TransactionInfo>> {
    let mut open =
        page_request.call(ListTransactionsRequest { unfinished_only: true, local: false }).await?.transactions;
    open.retain(|info| info.state().is_unfinished() && open_ms(info).unwrap_or(0) >= least_ms);
    open.sort_by_key(|info| info.started_at);
    let request = |info| DescribeTransactionRequest { transactional_id: id_of(info).into() };
    let asked =
        Vec::from_iter(open.iter().take(MAX_DESCRIBED).map(|info| ask(&page_request.calls, request(info), GLANCE_MS)));
    let described = join_all(asked).await;
    for (info, described) in open.iter_mut().zip(described) {
        info.partitions = described.unwrap_or_default().partitions;
    }
    Ok(open)
}

/// Names the transactions that a group which is behind may be waiting for.
pub async fn holding(page_request: &PageRequest<'_>, group: &GroupLag) -> Markup {
    let is_behind =
        |at: &&TopicPartition| group.partitions.get(&Place::from(*at)).is_some_and(|lag| lag.records > Some(0));
    let open = within(2 * GLANCE_MS, open_for(page_request, LONG_MS)).await.and_then(Result::ok).unwrap_or_default();
    let holders = open.iter().filter_map(|info| Some((info, info.partitions.iter().find(is_behind)?)));
    html! {
        @for (info, at) in holders.take(3) {
            p.banner.warn {
                "The transaction " a href=(link("/transactions", "id", id_of(info))) { (text(id_of(info))) }
                " has been open for " (or_dash(open_ms(info).map(span))) " in " (place_link(&Place::from(at)))
                ", where readers of committed records wait for it."
            }
        }
    }
}

fn row(info: &TransactionInfo) -> Markup {
    let topics = Vec::from_iter(BTreeSet::from_iter(info.partitions.iter().map(|at| at.topic.clone())));
    let producer = info.producer.clone().unwrap_or_default();
    html! {
        tr {
            td.name { a href=(link("/transactions", "id", &producer.transactional_id)) { (text(&producer.transactional_id)) } }
            td { span.badge { (info.state().name()) } }
            td { @if topics.is_empty() { span.doubtful { "unknown" } } @else { (text(&sample(&topics))) } }
            td.number { (or_dash(open_ms(info).map(span))) }
            td.number { (span(info.timeout_ms.into())) }
            td.number { (producer.producer_id) }
            td.number { (info.coordinator) }
        }
    }
}

fn detail(page_request: &PageRequest, info: &TransactionInfo) -> Markup {
    html! {
        form.card.stack method="post" {
            h2.name { (text(page_request.query.get("id"))) " " span.badge { (info.state().name()) } }
            p { @for at in info.partitions.iter().take(ROWS_PER_PAGE) { (place_link(&Place::from(at))) " " } }
            @if let Some(began) = info.started_at { p { "It began at " (moment(began)) "." } input type="hidden" name="began" value=(began); }
            @if page_request.may_change(Operation::Write, Resource::TransactionalId, id_of(info)) && info.state() == TransactionState::Ongoing {
                .bar { button.danger { "Abort it" } span.quiet { "Its records are dropped, and its producer is fenced." } }
            }
        }
    }
}

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let mut open = open_for(page_request, 0).await?;
    open.retain(|info| {
        is_sought(page_request, id_of(info)) || info.partitions.iter().any(|at| is_sought(page_request, &at.topic))
    });
    let nothing = match page_request.sees_all(Resource::TransactionalId) {
        _ if page_request.query.has("q") => "No open transaction that you may see matches.",
        true => "No transaction is open.",
        false => "None that you may see is open. Others may be.",
    };
    let mut chosen = None;
    if page_request.query.has("id") {
        chosen = Some(
            page_request
                .call(DescribeTransactionRequest { transactional_id: page_request.query.get("id").into() })
                .await,
        );
    }
    let Paged { rows, pager } = paged(page_request, &open);
    let headings = ["Transactional id", "State", "Topics", ">Open for", ">Timeout", ">Producer", ">Coordinator"];
    let body = html! {
        h1 { "Open transactions" }
        @if let Some(chosen) = chosen { (part(chosen.map(|info| detail(page_request, &info)))) }
        (search(page_request, "ids and topics", html! {}))
        div #transactions .card data-live {
            @if rows.is_empty() { (empty(nothing)) }
            @else { (table(&headings, html! { @for info in rows { (row(info)) } })) (pager) }
        }
    };
    Ok(Page::new("Transactions", body))
}

pub async fn abort(page_request: &PageRequest<'_>, form: &Params) -> Result<String> {
    let began = form.number("began")?.ok_or_else(|| error!(InvalidRequest, "the form names no transaction"))?;
    let request =
        AbortTransactionRequest { transactional_id: page_request.query.get("id").into(), started_at: Some(began) };
    page_request.call(request).await?;
    Ok(link("/transactions", "done", "aborted"))
}
