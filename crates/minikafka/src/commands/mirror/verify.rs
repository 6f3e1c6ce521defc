//! Comparing every committed record of a mirror's topics with the source's.

use super::reader::{Partition, Side};
use super::status::describe;
use super::unexplained::SpillingKeys;
use crate::json::mirrors::Verdict;
use crate::output::json_line;
use crate::output::table;
use anyhow::{Context, Result, ensure};
use minikafka_client::{Client, api::*};
use minikafka_inspect::Place;
use minikafka_inspect::partitions::places::locate;
use minikafka_mirror::comparison::{Comparison, Difference, Likeness, Mismatch};
use minikafka_types::Start;

const PATIENCE_MS: u64 = 30_000;

impl Verdict {
    fn add(&mut self, index: i32, Likeness { same, differing, first }: Likeness) {
        self.same += same;
        self.differing += differing;
        let words = |Difference { offset, mismatch }| {
            let how = match mismatch {
                Mismatch::OnlyAtSource => "is only at the source",
                Mismatch::OnlyInCopy => "is only in the copy",
                Mismatch::Different => "differs",
            };
            format!("offset {offset} of partition {index} {how}")
        };
        self.remark = self.remark.take().or(first.map(words));
    }
}

async fn compare(partition: Partition<'_>, is_compacted_here: bool, verdict: &mut Verdict) -> Result<()> {
    let place = [Place::new(partition.topic, partition.index)];
    let here = locate(partition.client, &place, Start::End, Isolation::Committed, PATIENCE_MS).await.remove(0)?;
    let there = partition.at_source(None).await?;
    let copy_end = there.promoted_end.unwrap_or(here.end).min(here.end);
    let start = here.start.max(there.start_offset);
    let end = copy_end.max(start);
    verdict.not_copied += (start - there.start_offset) + (there.last_stable_offset - end).max(0);

    let mut comparison = Comparison::new(is_compacted_here || there.is_compacted, SpillingKeys::default());
    let mut source = partition.read(Side::Source, start..end.min(there.last_stable_offset));
    let mut copy = partition.read(Side::Copy, start..end);
    let (mut theirs, mut ours) = (source.next().await?, copy.next().await?);
    while theirs.is_some() || ours.is_some() {
        let lowest = theirs.iter().chain(&ours).map(|record| record.offset).min();
        let [original, copied] =
            [&mut theirs, &mut ours].map(|next| next.take_if(|record| Some(record.offset) == lowest));
        match (&original, &copied) {
            (Some(original), Some(copied)) => comparison.on_both(original, copied)?,
            (Some(original), None) => comparison.on_lone(original, Mismatch::OnlyAtSource)?,
            (None, Some(copied)) => comparison.on_lone(copied, Mismatch::OnlyInCopy)?,
            (None, None) => {}
        }
        if original.is_some() {
            theirs = source.next().await?;
        }
        if copied.is_some() {
            ours = copy.next().await?;
        }
    }

    // Either side may have compacted for a record that it has got since.
    let source_end = partition.at_source(None).await?.last_stable_offset;
    let own_end = locate(partition.client, &place, Start::End, Isolation::Committed, PATIENCE_MS).await.remove(0)?.end;
    for mut beyond in [partition.read(Side::Source, end..source_end), partition.read(Side::Copy, end..own_end)] {
        while comparison.has_unexplained()
            && let Some(record) = beyond.next().await?
        {
            comparison.on_beyond(&record)?;
        }
    }
    verdict.add(partition.index, comparison.finish()?);
    Ok(())
}

async fn verify(client: &Client, mirror: &str, topic: &MirroredTopic, verdict: &mut Verdict) -> Result<()> {
    ensure!(topic.state() != MirrorState::Refused, "it is not copied: {}", topic.reason);
    let is_compacted =
        client.topic(&topic.name).await?.configs.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
    let first = Partition { client, mirror, topic: &topic.name, index: 0 };
    let count = first.at_source(None).await?.partition_count;
    for index in 0..count.min(topic.partition_count) as i32 {
        compare(Partition { index, ..first }, is_compacted, verdict)
            .await
            .with_context(|| format!("partition {index}"))?;
    }
    ensure!(
        count <= topic.partition_count,
        "the source has {count} partitions, and the copy {}",
        topic.partition_count
    );
    Ok(())
}

pub async fn run(client: &Client, mirror: &str, named: &[String], as_json: bool) -> Result<()> {
    let mut topics = describe(client, mirror).await?.topics;
    for name in named {
        ensure!(topics.iter().any(|topic| topic.name == *name), "mirror {mirror:?} has no copy of a topic {name:?}");
    }
    topics.retain(|topic| named.is_empty() || named.contains(&topic.name));
    ensure!(!topics.is_empty(), "mirror {mirror:?} has no topic to compare");
    let mut verdicts = Vec::new();
    for topic in &topics {
        let mut verdict = Verdict { topic: topic.name.clone(), ..Verdict::default() };
        if let Err(cause) = verify(client, mirror, topic, &mut verdict).await {
            verdict.remark = Some(format!("it was not compared whole: {cause:#}"));
        }
        verdicts.push(verdict);
    }
    if as_json {
        json_line(&verdicts)?;
    } else {
        let row = |Verdict { topic, same, differing, not_copied, remark }: &Verdict| {
            [
                topic.clone(),
                same.to_string(),
                differing.to_string(),
                not_copied.to_string(),
                remark.clone().unwrap_or_default(),
            ]
        };
        table(["TOPIC", "SAME", "DIFFERING", "NOT COPIED", ""], verdicts.iter().map(row))?;
    }
    let doubtful = verdicts.iter().filter(|verdict| verdict.remark.is_some()).count();
    ensure!(doubtful == 0, "{doubtful} of {} topics differ from the source, or could not be compared", verdicts.len());
    Ok(())
}
