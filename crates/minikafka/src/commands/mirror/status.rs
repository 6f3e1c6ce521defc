//! Showing mirrors.

use crate::output::{line, or_dash, table};
use anyhow::{Context, Result};
use minikafka_client::{Client, api::*};
use minikafka_inspect::wording::words::{ago, span};
use minikafka_types::text::{bytes, list, printable};

const BAR_WIDTH: usize = 20;

pub async fn describe(client: &Client, name: &str) -> Result<MirrorInfo> {
    let mirrors = client.call(DescribeMirrorsRequest { name: name.into(), local: false }).await?.mirrors;
    mirrors.into_iter().find(|mirror| mirror.name == name).with_context(|| format!("mirror {name:?} does not exist"))
}

/// It is full only when nothing is left.
fn bar(copied: i64, left: Option<i64>) -> String {
    let Some(left) = left else { return "-".into() };
    let percent =
        if left == 0 { 100 } else { (100.0 * copied as f64 / (copied as f64 + left as f64)).min(99.0) as usize };
    format!("[{:.<BAR_WIDTH$}] {percent:>3}%", "#".repeat(percent * BAR_WIDTH / 100))
}

fn lag_time(millis: Option<u64>) -> String {
    or_dash(millis.map(|millis| span(millis as i64)))
}

pub fn print_list(mirrors: &[MirrorInfo]) -> std::io::Result<()> {
    let row = |mirror: &MirrorInfo| {
        [
            mirror.name.clone(),
            mirror.brokers.join(","),
            mirror.summary(),
            or_dash(mirror.lag_records()),
            lag_time(mirror.lag_ms()),
        ]
    };
    table(["MIRROR", "FROM", "TOPICS", "LAG", "BEHIND"], mirrors.iter().map(row))
}

pub fn print(mirror: &MirrorInfo) -> std::io::Result<()> {
    let say = |label: &str, text: String| line(format!("{label:10}{}", printable(&text)));
    let user = if mirror.user.is_empty() { String::new() } else { format!(" as {}", mirror.user) };
    say("source", format!("{} over {}{user}", mirror.brokers.join(","), mirror.security_protocol))?;
    let pattern = if mirror.topic_regex.is_empty() {
        String::new()
    } else {
        format!("; those that match {}", mirror.topic_regex)
    };
    say("topics", mirror.summary() + &pattern)?;
    if mirror.topics_in(MirrorState::Copying).next().is_some() {
        let bar = bar(mirror.copied_records(), mirror.lag_records());
        say(
            "copied",
            format!("{bar}, {} records and {} behind", or_dash(mirror.lag_records()), lag_time(mirror.lag_ms())),
        )?;
    }
    let followed = mirror.groups_followed_at.map(|time| format!("{} followed {}", mirror.groups, ago(Some(time))));
    let waiting = Some(&mirror.groups_wait_for).filter(|topic| !topic.is_empty());
    let waiting = waiting.map(|topic| format!("; they wait for the copy of {topic}, which may hold their output"));
    say("groups", followed.unwrap_or("not followed yet".into()) + &waiting.unwrap_or_default())?;
    for (label, text) in [("excluded", &mirror.exclude_regex), ("prefix", &mirror.prefix)] {
        if !text.is_empty() {
            say(label, text.clone())?;
        }
    }
    if mirror.bytes_per_second > 0 {
        say("throttle", format!("{}/s for each broker", bytes(mirror.bytes_per_second)))?;
    }
    if !mirror.configs.is_empty() {
        say("overrides", list(mirror.configs.iter().map(|(key, value)| format!("{key}={value}"))))?;
    }
    mirror.problems.iter().chain(&mirror.latecomers()).try_for_each(|problem| say("problem", problem.clone()))?;
    if mirror.latecomers().is_some() && !mirror.groups_wait_for.is_empty() {
        say("", format!("groups follow again after `minikafka mirror alter {} --accept-late`", mirror.name))?;
    }
    mirror.findings.iter().try_for_each(super::check::print)?;
    line("")?;
    let row = |topic: &MirroredTopic| {
        [
            topic.name.clone(),
            topic.state().name().into(),
            topic.partition_count.to_string(),
            bar(topic.copied_records(), topic.lag_records()),
            or_dash(topic.lag_records()),
            lag_time(topic.lag_ms()),
            topic.remark(),
        ]
    };
    table(["TOPIC", "STATE", "PARTITIONS", "COPIED", "LAG", "BEHIND", ""], mirror.topics.iter().map(row))
}
