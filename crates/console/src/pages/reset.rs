//! Moving a group's offsets. What is committed is what the preview has shown.

use crate::layout::Page;
use crate::params::group_link;
use crate::widgets::*;
use crate::{PageRequest, Params};
use maud::{Markup, html};
use minikafka_inspect::Place;
use minikafka_inspect::groups::reset::{self, Plan, Step, Wish};
use minikafka_types::api::{Operation, Resource};
use minikafka_types::{Millis, Result, error};

const PATIENCE_MS: Millis = 3000;
const ROWS_SHOWN: usize = 500;

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|item| !item.is_empty())
}

async fn plan(page_request: &PageRequest<'_>) -> Result<Option<Plan>> {
    let query = &page_request.query;
    let Some(to) = query.start()? else { return Ok(None) };
    let number = |text: &str| text.parse().map_err(|_| error!(InvalidRequest, "{text:?} is no number of a partition"));
    let partitions = items(query.get("partitions")).map(number).collect::<Result<_>>()?;
    let topics = items(query.get("topics")).map(String::from).collect();
    let wish = Wish { group: query.get("name").into(), topics, partitions, to };
    reset::plan(&page_request.calls, &wish, PATIENCE_MS).await.map(Some)
}

fn change(step: &Step) -> String {
    match step.old.map(|old| step.new.saturating_sub(old)) {
        None => "its first offset".into(),
        Some(0) => "none".into(),
        Some(ahead @ 1..) => format!("skips {}", count(ahead)),
        Some(back) => format!("reads {} again", count(back.unsigned_abs())),
    }
}

fn preview(page_request: &PageRequest, Plan { steps, warning }: &Plan) -> Markup {
    let offsets = Vec::from_iter(steps.iter().map(|step| format!("{}={}", step.place, step.new))).join(" ");
    let rows = html! {
        @for step in steps.iter().take(ROWS_SHOWN) {
            tr { td { (place_link(&step.place)) } td.number { (or_dash(step.old.map(count))) } td.number { (count(step.new)) } td { (change(step)) } }
        }
    };
    html! {
        section #preview .card.stack {
            h2 { "Preview; nothing has changed yet" }
            @if let Some(warning) = warning { p.banner.warn.sentence { (text(warning)) } }
            (table(&["Partition", ">Old offset", ">New offset", "Change"], rows))
            @if steps.len() > ROWS_SHOWN { p.quiet { "And " (count(steps.len() - ROWS_SHOWN)) " more." } }
            @let may_move = page_request.may_change(Operation::Read, Resource::Group, page_request.query.get("name"));
            div { button.danger form="wish" formmethod="post" name="offsets" value=(offsets) disabled[!may_move] { "Move these offsets" } }
        }
    }
}

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let query = &page_request.query;
    let name = query.get("name");
    let plan = plan(page_request).await.map(|plan| plan.map(|plan| preview(page_request, &plan)).unwrap_or_default());
    let targets = [("start", "The start"), ("end", "The end")];
    let body = html! {
        h1.name { "Reset the offsets of " a href=(group_link(name)) { (text(name)) } }
        form #wish .card.bar {
            input type="hidden" name="name" value=(name);
            label.wide { "Topics" input name="topics" value=(query.get("topics")) placeholder="all that it has offsets for"; }
            label { "Partitions" input name="partitions" value=(query.get("partitions")) placeholder="all"; }
            label { "To" (select("from", query.get("from"), &targets)) }
            label { "Or to an offset or time" input name="at" value=(query.typed_start()) placeholder="42, -5m, 2026-01-31T09:30"; }
            button.primary { "Preview" }
        }
        (part(plan))
    };
    Ok(Page::new("Reset offsets", body))
}

/// The address of the preview of what `fields` ask for.
fn preview_of(fields: &Params) -> Params {
    let at = fields.typed_start();
    let from = if at.is_empty() { fields.get("from") } else { "" };
    let wish = Params::default().with("from", from).with("at", at);
    ["name", "topics", "partitions"].into_iter().fold(wish, |wish, name| wish.with(name, fields.get(name)))
}

pub async fn commit(page_request: &PageRequest<'_>, form: &Params) -> Result<String> {
    // A form is posted to the address of its preview.
    if preview_of(form).at(page_request.path) != preview_of(&page_request.query).at(page_request.path) {
        return Ok(preview_of(form).with("done", "previewed").at(page_request.path));
    }
    let offset = |text: &str| {
        let (place, offset) = text.split_once('=')?;
        let (topic, partition) = place.split_once('/')?;
        Some((Place::new(topic, partition.parse().ok()?), offset.parse().ok()?))
    };
    let offsets: Option<Vec<_>> = items(form.get("offsets")).map(offset).collect();
    let offsets = offsets
        .filter(|offsets| !offsets.is_empty())
        .ok_or_else(|| error!(InvalidRequest, "the form has no offsets"))?;
    let name = page_request.query.get("name");
    reset::commit(&page_request.calls, name, offsets).await?;
    Ok(Params::default().with("name", name).with("done", "reset").at("/group"))
}
