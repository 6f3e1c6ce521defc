//! The cluster's history.

use crate::widgets::*;
use crate::{Visit, layout::Page};
use maud::html;
use minikafka_types::{Result, api::ListEventsRequest};

pub async fn show(visit: &Visit<'_>) -> Result<Page> {
    let mut events = visit.call(ListEventsRequest::default()).await?.events;
    events.retain(|event| is_sought(visit, &event.text));
    events.reverse();
    let Paged { rows, pager } = paged(visit, &events);
    let body = html! {
        .title { h1 { "Events" } span.quiet { "Times are in UTC" } }
        (search(visit, "events", html! {}))
        div #events .card data-live {
            @if rows.is_empty() { (empty("No event matches.")) }
            (event_list(rows.iter()))
            (pager)
        }
    };
    Ok(Page::new("Events", body))
}
