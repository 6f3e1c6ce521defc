//! Replicas on their way to other brokers.

use crate::widgets::*;
use crate::{PageRequest, layout::Page};
use maud::html;
use minikafka_inspect::Place;
use minikafka_inspect::partitions::moves::{MeasuredMove, measure_moves, running_moves};
use minikafka_types::text::{bytes, list};
use minikafka_types::{Result, api::MetadataRequest};

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let topics = page_request.call(MetadataRequest::default()).await?.topics;
    let moves = measure_moves(&page_request.calls, running_moves(&topics)).await;
    let Paged { rows, pager } = paged(page_request, &moves);
    let cells = html! {
        @for MeasuredMove { step, total, copied, hindrance } in rows {
            tr {
                td { (place_link(&Place::new(&step.topic, step.partition))) }
                td { (list(&step.from)) }
                td { (list(&step.to)) }
                td {
                    @if let Some((total, copied)) = total.known().zip(copied.known()) { progress max=(total.max(1)) value=(copied) {} " " }
                    (measured(*copied, bytes)) " of " (measured(*total, bytes))
                    @if let Some(why) = hindrance { " " span.badge.bad { "stuck" } " " (why) }
                }
            }
        }
    };
    let body = html! {
        h1 { "Moves" }
        div #moves .card data-live {
            @if rows.is_empty() { (empty("No replica is moving. `minikafka cluster rebalance` shows what would even out the brokers.")) }
            @else { (table(&["Partition", "From brokers", "To brokers", "Copied"], cells)) (pager) }
        }
    };
    Ok(Page::new("Moves", body))
}
