//! Creating, altering and deleting a topic.

use super::topic::{find, under_tabs};
use crate::layout::Page;
use crate::params::link;
use crate::widgets::*;
use crate::{Params, Visit};
use maud::{Markup, html};
use minikafka_survey::words::source;
use minikafka_types::api::*;
use minikafka_types::{Result, ensure, error};

/// In front of a setting's name, for the field that holds its new value and for the one that holds the old.
const NEW: &str = "new:";
const OLD: &str = "old:";

/// The lines of a text box, each as `NAME=VALUE`.
pub fn pairs(lines: &str) -> Result<Vec<(String, String)>> {
    let filled = lines.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let pair = |line: &str| {
        let (name, value) =
            line.split_once('=').ok_or_else(|| error!(InvalidRequest, "the line {line:?} is not NAME=VALUE"))?;
        Ok((name.trim().into(), value.trim().into()))
    };
    filled.map(pair).collect()
}

pub fn show_new(visit: &Visit) -> Page {
    let body = html! {
        h1 { "New topic" }
        form.card.stack.narrow method="post" {
            label { "Name" input name="name" value=(visit.posted("name")) required autofocus maxlength="249"; }
            .bar {
                label { "Partitions" input name="partitions" type="number" min="1" value=(visit.posted("partitions")) placeholder="default"; }
                label { "Replicas" input name="replicas" type="number" min="1" value=(visit.posted("replicas")) placeholder="default"; }
            }
            label { "Settings, one on each line" textarea name="settings" rows="4" placeholder="retention.ms=86400000" { (visit.posted("settings")) } }
            div { button.primary disabled[!visit.may_change()] { "Create" } }
        }
    };
    Page::new("New topic", body)
}

pub async fn create(visit: &Visit<'_>, form: &Params) -> Result<String> {
    let name = form.get("name").trim();
    let request = CreateTopicRequest {
        name: name.into(),
        partitions: form.number("partitions")?,
        replication_factor: form.number("replicas")?,
        configs: pairs(form.get("settings"))?.into_iter().collect(),
        ..Default::default()
    };
    visit.call(request).await.map(|_| link(&format!("/topics/{name}"), "done", "created"))
}

fn setting_row(visit: &Visit, setting: &SettingValue) -> Markup {
    let is_own = setting.source() == SettingSource::Topic;
    let own = if is_own { &setting.value[..] } else { "" };
    let field = format!("{NEW}{}", setting.name);
    html! {
        tr {
            td { code { (setting.name) } }
            td { (text(&setting.value)) }
            td { span.badge.accent[is_own] { (source(setting.source())) } }
            @if visit.may_change() {
                td {
                    input name=(field) value=(if visit.posted("action") == "alter" { visit.posted(&field) } else { own }) aria-label={ "Own value of " (setting.name) };
                    input type="hidden" name={ (OLD) (setting.name) } value=(own);
                }
            }
        }
    }
}

pub async fn show(visit: &Visit<'_>, name: &str) -> Result<Page> {
    let topic = find(visit, name).await?;
    let described = visit.call(DescribeSettingsRequest { topic: name.into(), ..Default::default() }).await;
    let settings = described.map(|DescribeSettingsResponse { mut settings }| {
        settings.retain(|setting| !setting.no_effect || setting.source() == SettingSource::Topic);
        let headings = ["Setting", "In force", "From", "Own value; empty for the default"];
        html! {
            form.card.stack method="post" {
                (table(&headings[..3 + usize::from(visit.may_change())], html! { @for setting in &settings { (setting_row(visit, setting)) } }))
                @if visit.may_change() { div { button.primary name="action" value="alter" { "Save" } } }
            }
        }
    });
    let content = html! {
        (part(settings))
        @if visit.may_change() && !topic.internal {
            .columns {
                form.card.stack method="post" {
                    h2 { "Add partitions" }
                    p.quiet { "Keys then go to other partitions than before." }
                    .bar {
                        label { "New total" input name="total" type="number" min=(topic.partitions.len() + 1) required; }
                        button name="action" value="grow" { "Add" }
                    }
                }
                form.card.stack method="post" {
                    h2 { "Delete the topic" }
                    p.quiet { "Its records are gone for good." }
                    .bar {
                        label { "Type its name" input name="confirmation" required autocomplete="off"; }
                        button.danger name="action" value="delete" { "Delete" }
                    }
                }
            }
        }
    };
    Ok(under_tabs(visit, &topic, "/settings", content))
}

/// Only what the visitor has changed, so that nobody else's change is undone.
fn alteration(name: &str, form: &Params) -> AlterTopicRequest {
    let mut request = AlterTopicRequest { name: name.into(), ..Default::default() };
    for (setting, value) in form.all().filter_map(|(field, value)| Some((field.strip_prefix(NEW)?, value.trim()))) {
        match value {
            _ if value == form.get(&format!("{OLD}{setting}")) => {}
            "" => request.unset.push(setting.into()),
            _ => request.set.extend([(setting.into(), value.into())]),
        }
    }
    request
}

pub async fn change(visit: &Visit<'_>, name: &str, form: &Params) -> Result<String> {
    match form.get("action") {
        "alter" => visit.call(alteration(name, form)).await.map(|_| link(visit.path, "done", "altered")),
        "grow" => {
            let request = AddPartitionsRequest {
                name: name.into(),
                total: form.number("total")?.unwrap_or(0),
                ..Default::default()
            };
            visit.call(request).await.map(|_| link(&format!("/topics/{name}"), "done", "grown"))
        }
        "delete" => {
            ensure!(
                form.get("confirmation").trim() == name,
                InvalidRequest,
                "nothing was deleted: type {name} to confirm"
            );
            visit.call(DeleteTopicRequest { name: name.into() }).await.map(|_| link("/topics", "done", "deleted"))
        }
        other => Err(error!(InvalidRequest, "{other:?} is no action")),
    }
}
