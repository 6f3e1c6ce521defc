//! The cluster's history.

use crate::widgets::*;
use crate::{PageRequest, layout::Page};
use maud::html;
use minikafka_types::Result;
use minikafka_types::api::{Event, ListEventsRequest};

pub fn is_cause(event: &Event) -> bool {
    ["broker_", "controller_"].iter().any(|start| event.kind.starts_with(start))
}

/// The events of each change, with its cause first.
pub fn newest_changes(events: &[Event]) -> impl Iterator<Item = impl Iterator<Item = &Event>> {
    let changes = events.chunk_by(|one, next| one.time == next.time).rev();
    changes.map(|all| all.iter().filter(|event| is_cause(event)).chain(all.iter().filter(|event| !is_cause(event))))
}

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let mut events = page_request.call(ListEventsRequest::default()).await?.events;
    events.retain(|event| is_sought(page_request, &event.text));
    let events = Vec::from_iter(newest_changes(&events).flatten());
    let Paged { rows, pager } = paged(page_request, &events);
    let body = html! {
        h1 { "Events" }
        (search(page_request, "events", html! {}))
        div #events .card data-live {
            @if rows.is_empty() { (empty(if page_request.calls.node.image().version == 0 { "This node knows no events until it reaches a quorum." } else { "No event that you may see matches." })) }
            (event_list(rows.iter().copied()))
            (pager)
        }
    };
    Ok(Page::new("Events", body))
}
