//! The transactions that are open, and so hold readers back.

use crate::Visit;
use crate::layout::Page;
use crate::params::link;
use crate::widgets::*;
use maud::{Markup, html};
use minikafka_runtime::wall_ms;
use minikafka_survey::{Place, words::span};
use minikafka_types::Result;
use minikafka_types::api::*;

fn row(info: &TransactionInfo) -> Markup {
    let producer = info.producer.clone().unwrap_or_default();
    html! {
        tr {
            td.name { a href=(link("/transactions", "id", &producer.transactional_id)) { (text(&producer.transactional_id)) } }
            td { span.badge { (info.state().name()) } }
            td.number { (or_dash(info.started_at.map(|began| span(wall_ms().saturating_sub(began).max(0))))) }
            td.number { (span(info.timeout_ms.into())) }
            td.number { (producer.producer_id) }
            td.number { (info.coordinator) }
        }
    }
}

fn detail(visit: &Visit, info: &TransactionInfo) -> Markup {
    html! {
        form.card.stack method="post" {
            h2.name { (text(visit.query.get("id"))) " " span.badge { (info.state().name()) } }
            p { @for at in info.partitions.iter().take(ROWS_PER_PAGE) { (place_link(&Place::from(at))) " " } }
            @if visit.may_change() && info.state() == TransactionState::Ongoing {
                .bar { button.danger { "Abort it" } span.quiet { "Its records are dropped, and its producer is fenced." } }
            }
        }
    }
}

pub async fn show(visit: &Visit<'_>) -> Result<Page> {
    let mut open = visit.call(ListTransactionsRequest::default()).await?.transactions;
    open.retain(|info| info.state().is_unfinished());
    open.sort_by_key(|info| info.started_at);
    let mut chosen = None;
    if visit.query.has("id") {
        chosen = Some(visit.call(DescribeTransactionRequest { transactional_id: visit.query.get("id").into() }).await);
    }
    let Paged { rows, pager } = paged(visit, &open);
    let headings = ["Transactional id", "State", ">Open for", ">Timeout", ">Producer", ">Coordinator"];
    let body = html! {
        h1 { "Open transactions" }
        @if let Some(chosen) = chosen { (part(chosen.map(|info| detail(visit, &info)))) }
        div #transactions .card data-live {
            @if rows.is_empty() { (empty("No transaction is open.")) }
            @else { (table(&headings, html! { @for info in rows { (row(info)) } })) (pager) }
        }
    };
    Ok(Page::new("Transactions", body))
}

pub async fn abort(visit: &Visit<'_>) -> Result<String> {
    visit.call(AbortTransactionRequest { transactional_id: visit.query.get("id").into(), started_at: None }).await?;
    Ok(link("/transactions", "done", "aborted"))
}
