//! Writing one record by hand.

use super::records::record_query;
use super::topic::{find, under_tabs};
use crate::layout::Page;
use crate::widgets::once_only;
use crate::{PageRequest, Params};
use bytes::Bytes;
use maud::html;
use minikafka_types::api::{Header, ProduceRequest, Record};
use minikafka_types::{Result, error};

pub async fn show(page_request: &PageRequest<'_>, name: &str) -> Result<Page> {
    let topic = find(page_request, name).await?;
    let content = html! {
        form.card.stack.narrow method="post" {
            .bar {
                label.wide { "Key" input name="key" value=(page_request.posted("key")) placeholder="none"; }
                label {
                    "Partition"
                    input name="partition" type="number" min="0" max=(topic.partitions.len() - 1) value=(page_request.posted("partition")) placeholder="by key";
                }
            }
            // A text box drops its first line break.
            label { "Value" textarea name="value" rows="8" autofocus { "\n" (page_request.posted("value")) } }
            label.check { input type="checkbox" name="tombstone" checked[!page_request.posted("tombstone").is_empty()]; "A tombstone, with no value" }
            label { "Headers, one on each line" textarea name="headers" rows="2" placeholder="trace-id=42" { (page_request.posted("headers")) } }
            (once_only())
            div { button.primary disabled[!page_request.is_writable()] { "Write" } }
        }
    };
    Ok(under_tabs(page_request, &topic, "/write", content))
}

/// Every character counts, spaces and `#` too.
fn header(line: &str) -> Result<Header> {
    let (key, value) =
        line.split_once('=').ok_or_else(|| error!(InvalidRequest, "the header {line:?} is not NAME=VALUE"))?;
    Ok(Header::new(key.to_owned(), Some(value.to_owned().into())))
}

pub async fn produce(page_request: &PageRequest<'_>, name: &str, form: &Params) -> Result<String> {
    let record = Record {
        key: form.has("key").then(|| Bytes::from(form.get("key").to_owned())),
        // Browsers send every line break as CRLF.
        value: (!form.has("tombstone")).then(|| form.get("value").replace("\r\n", "\n").into()),
        headers: form
            .get("headers")
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(header)
            .collect::<Result<_>>()?,
        ..Record::default()
    };
    let partition = form.number("partition")?;
    let stored = page_request
        .call(ProduceRequest { topic: name.into(), partition, records: vec![record], ..Default::default() })
        .await?;
    Ok(record_query(stored.partition, stored.base_offset)
        .with("done", "written")
        .at(&format!("/topics/{name}/records")))
}
