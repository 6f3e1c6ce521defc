//! Writing one record by hand.

use super::records::record_query;
use super::topic::{find, under_tabs};
use super::topic_settings::pairs;
use crate::layout::Page;
use crate::{Params, Visit};
use bytes::Bytes;
use maud::html;
use minikafka_types::Result;
use minikafka_types::api::{Header, ProduceRequest, Record};

pub async fn show(visit: &Visit<'_>, name: &str) -> Result<Page> {
    let topic = find(visit, name).await?;
    let content = html! {
        form.card.stack.narrow method="post" {
            .bar {
                label.wide { "Key" input name="key" value=(visit.posted("key")) placeholder="none"; }
                label {
                    "Partition"
                    input name="partition" type="number" min="0" max=(topic.partitions.len() - 1) value=(visit.posted("partition")) placeholder="by key";
                }
            }
            // A text box drops its first line break.
            label { "Value" textarea name="value" rows="8" autofocus { "\n" (visit.posted("value")) } }
            label.check { input type="checkbox" name="tombstone" checked[!visit.posted("tombstone").is_empty()]; "A tombstone, with no value" }
            label { "Headers, one on each line" textarea name="headers" rows="2" placeholder="trace-id=42" { (visit.posted("headers")) } }
            div { button.primary disabled[!visit.may_change()] { "Write" } }
        }
    };
    Ok(under_tabs(visit, &topic, "/write", content))
}

pub async fn produce(visit: &Visit<'_>, name: &str, form: &Params) -> Result<String> {
    let header = |(key, value): (String, String)| Header::new(key, Some(value.into()));
    let record = Record {
        key: form.has("key").then(|| Bytes::from(form.get("key").to_owned())),
        // Browsers send every line break as CRLF.
        value: (!form.has("tombstone")).then(|| form.get("value").replace("\r\n", "\n").into()),
        headers: pairs(form.get("headers"))?.into_iter().map(header).collect(),
        ..Record::default()
    };
    let partition = form.number("partition")?;
    let stored = visit
        .call(ProduceRequest { topic: name.into(), partition, records: vec![record], ..Default::default() })
        .await?;
    Ok(record_query(stored.partition, stored.base_offset)
        .with("done", "written")
        .at(&format!("/topics/{name}/records")))
}
