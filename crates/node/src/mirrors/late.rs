//! Watching a source after a promotion, and reading its records for those who ask.

use super::{Link, MirrorCoordinator};
use minikafka_mirror::{FetchLimits, Selection, SettingsOf, SourceFetch, SourceMetadata, plan, settings};
use minikafka_types::api::{Isolation, ReadMirrorSourceRequest, ReadMirrorSourceResponse};
use minikafka_types::internal::{Latecomers, mirror_change::Kind};
use minikafka_types::{Offset, Result, ensure, error};
use std::collections::BTreeMap;

const READ_BYTES: u32 = 2 << 20;

impl MirrorCoordinator<'_> {
    /// Puts on record what the source has got since the promotion.
    pub async fn watch_for_latecomers(self, layout: &SourceMetadata) -> Result<()> {
        let image = self.link.context.image();
        let mirror = image.mirror(&self.link.name)?;
        let promoted = image.topics_tied_to(&mirror.name).filter(|tied| tied.mirroring.is_promoted());
        let watched = promoted.filter(|tied| plan::is_same_topic(*tied, layout));
        let watched = BTreeMap::from_iter(watched.map(|tied| (tied.topic.name.clone(), tied.mirroring)));
        let mut records = BTreeMap::new();
        let mut failure = Ok(());
        for (topic, bounds) in self.link.source.bounds(layout, &Vec::from_iter(watched.keys().cloned())).await {
            let mut late = 0i64;
            for (index, bounds) in bounds.into_iter().enumerate() {
                let copied_to = watched[&topic].promoted_end(index as i32);
                match bounds {
                    Ok(bounds) => late = late.saturating_add((bounds.high_watermark - copied_to).max(0)),
                    Err(error) => failure = Err(error),
                }
            }
            records.extend((late > 0).then_some((topic, late)));
        }
        self.link.round.lock().late_records.clone_from(&records);

        // A count that keeps growing is stored only now and then.
        records.retain(|topic, late| *late / 2 >= watched[topic].late_records);
        let topics = plan::late_topics(&image, mirror, layout, &Selection::of(mirror)?);
        if !records.is_empty() || topics != mirror.late_topics {
            self.link.broker.change_mirror(&mirror.name, Kind::Latecomers(Latecomers { records, topics })).await?;
        }
        failure
    }
}

impl Link {
    pub async fn read_source(&self, request: &ReadMirrorSourceRequest) -> Result<ReadMirrorSourceResponse> {
        let ReadMirrorSourceRequest { name, topic, partition, offset } = request;
        let image = self.context.image();
        let mirror = image.mirror(name)?;
        let tied = image.tied_topic(name, topic);
        let layout = self.source.recent_layout().await?;
        let is_ordinary = layout.topics.get(topic).is_none_or(|known| !known.is_internal);
        let is_selected = tied.is_some() || (is_ordinary && Selection::of(mirror)?.has_copy(topic));
        ensure!(is_selected, InvalidTopic, "mirror {name:?} is not for a topic {topic:?}");
        ensure!(layout.topics.contains_key(topic), ResourceNotFound, "the source does not show the topic {topic:?}");

        let located = layout.locate(topic, &[], *partition)?;
        let promoted = tied.filter(|tied| tied.mirroring.is_promoted() && plan::is_same_topic(*tied, &layout));
        let mut response = ReadMirrorSourceResponse {
            partition_count: layout.topics[topic].leaders.len() as u32,
            promoted_end: promoted.map(|tied| tied.mirroring.promoted_end(*partition).0),
            ..Default::default()
        };
        let held_back = || error!(Overloaded, "the source holds the mirror's user to its quota");
        let bounds = if let Some(offset) = offset {
            let wanted = vec![SourceFetch { partition: located.partition, offset: Offset(*offset) }];
            let limits = FetchLimits {
                wait_ms: 500,
                bytes: READ_BYTES,
                partition_bytes: READ_BYTES,
                isolation: Isolation::Committed,
            };
            let fetched = self
                .source
                .ask(located.address, |broker| broker.fetch(wanted.clone(), limits))
                .await?
                .pop()
                .ok_or_else(held_back)??;
            response.batches = fetched.committed()?;
            fetched.bounds
        } else {
            let mut answers =
                self.source.settings(&layout, SettingsOf::Compaction, std::slice::from_ref(topic)).await?;
            response.is_compacted = settings::tombstone_ms(&answers.remove(topic).ok_or_else(held_back)??).is_some();
            self.source
                .ask(located.address, |broker| broker.bounds(vec![located.partition.clone()]))
                .await?
                .pop()
                .ok_or_else(held_back)??
        };
        Ok(ReadMirrorSourceResponse {
            start_offset: bounds.start.0,
            last_stable_offset: bounds.last_stable_offset.0,
            ..response
        })
    }
}
