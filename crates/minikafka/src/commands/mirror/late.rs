//! Printing what a source has got since the promotion.

use super::reader::{Partition, Side};
use super::status::describe;
use anyhow::{Result, ensure};
use minikafka_client::{Client, Code, api::MirrorState};
use minikafka_inspect::records::record_json;
use std::collections::BTreeSet;
use std::io::{BufWriter, Write, stdout};

pub async fn run(client: &Client, mirror: &str, named: &[String]) -> Result<()> {
    let info = describe(client, mirror).await?;
    let promoted = info.topics_in(MirrorState::Promoted).map(|topic| &topic.name);
    let known = BTreeSet::from_iter(promoted.chain(&info.late_topics));
    ensure!(info.promoted || !known.is_empty(), "mirror {mirror:?} has promoted no topic, so nothing is late");
    for topic in named {
        ensure!(
            known.contains(topic),
            "mirror {mirror:?} has neither promoted a topic {topic:?} nor seen it come late"
        );
    }
    let mut out = BufWriter::new(stdout());
    for topic in known.into_iter().filter(|topic| named.is_empty() || named.contains(topic)) {
        let mut partition = Partition { client, mirror, topic, index: 0 };
        let count = match partition.at_source(None).await {
            Err(error) if error.code == Code::ResourceNotFound => 0,
            first => first?.partition_count,
        };
        for index in 0..count as i32 {
            partition.index = index;
            let bounds = partition.at_source(None).await?;
            let first = bounds.promoted_end.unwrap_or(0).max(bounds.start_offset);
            if let Some(end) = bounds.promoted_end.filter(|end| *end < first) {
                crate::output::note(format!(
                    "warning: the source has deleted offsets {end} to {} of {topic}/{index}",
                    first - 1
                ));
            }
            let mut reader = partition.read(Side::Source, first..bounds.last_stable_offset);
            while let Some(record) = reader.next().await? {
                writeln!(out, "{}", record_json::to_line(topic, index, &record))?;
            }
        }
    }
    Ok(out.flush()?)
}
