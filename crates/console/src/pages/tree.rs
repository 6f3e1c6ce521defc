//! The metadata tree.

use crate::params::link;
use crate::widgets::*;
use crate::{PageRequest, layout::Page, payload};
use maud::html;
use minikafka_inspect::tree::Tree;
use minikafka_types::Result;

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let path = page_request.query.get("path").trim_end_matches('/');
    let root = Tree::read(&page_request.calls, path).await?;
    let tree = root.find(path)?;
    let names = tree.names();
    let Paged { rows, pager } = paged(page_request, &names);
    let segments = Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty()));
    let body = html! {
        h1.name {
            a href=(link("/tree", "path", "")) { "Metadata" }
            @for (index, segment) in segments.iter().enumerate() {
                " / " a href=(link("/tree", "path", format!("/{}", segments[..=index].join("/")))) { (text(segment)) }
            }
        }
        div #tree .card data-live {
            @if !tree.value.is_null() { pre { (payload::json(&tree.value.to_string())) } }
            @else if rows.is_empty() { (empty("There is nothing under this path.")) }
            ul.children { @for name in rows { li { a href=(link("/tree", "path", format!("{path}/{name}"))) { (text(name)) } } } }
            (pager)
        }
    };
    Ok(Page::new("Metadata", body))
}
