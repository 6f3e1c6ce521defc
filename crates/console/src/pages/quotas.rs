//! Quotas.

use crate::widgets::*;
use crate::{PageRequest, layout::Page};
use maud::{Markup, html};
use minikafka_metadata::quotas::{Allowance, label};
use minikafka_types::Result;
use minikafka_types::api::{ListQuotasRequest, Quota};

fn cell(quota: &Quota, allowance: Allowance) -> Markup {
    or_dash(quota.values.get(allowance.key()).map(|value| match allowance {
        Allowance::ProducedBytes | Allowance::FetchedBytes => byte_rate(*value as u64),
        Allowance::RequestTime => format!("{value}% of a core"),
        Allowance::Mutations | Allowance::Connections => format!("{value}/s"),
    }))
}

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let mut quotas = page_request.call(ListQuotasRequest {}).await?.quotas;
    quotas.retain(|quota| is_sought(page_request, &label(&quota.entity)));
    let Paged { rows, pager } = paged(page_request, &quotas);
    let headings = ["For", ">Writes", ">Reads", ">Request time", ">Partition changes", ">New connections"];
    let cells = html! {
        @for quota in rows {
            tr {
                td.name { (text(&label(&quota.entity))) }
                @for allowance in Allowance::ALL { td.number { (cell(quota, allowance)) } }
            }
        }
    };
    let body = html! {
        .title { h1 { "Quotas" } span.quiet { "Each broker counts for itself" } }
        (search(page_request, "users, client ids and addresses", html! {}))
        div #quotas .card data-live {
            @if rows.is_empty() { (empty("There are none here. `minikafka quota` manages them.")) }
            @else { (table(&headings, cells)) (pager) }
        }
    };
    Ok(Page::new("Quotas", body))
}
