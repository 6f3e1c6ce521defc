//! What one broker can tell of the mirrors.

use super::{Link, Mirrors};
use minikafka_metadata::{Image, mirrors::Tied};
use minikafka_runtime::{now_ms, wall_ms};
use minikafka_types::Millis;
use minikafka_types::api::{MirrorInfo, MirrorState, MirroredPartition, MirroredTopic, Problem};
use minikafka_types::internal::Mirror;

/// A failover at the source is no reason for a warning.
const TROUBLE_MS: Millis = 15_000;

impl Link {
    /// With the partitions that this broker leads.
    pub fn describe(&self, image: &Image, mirror: &Mirror) -> MirrorInfo {
        let refused = mirror.refused.iter().map(|(name, reason)| MirroredTopic {
            name: name.clone(),
            state: MirrorState::Refused.into(),
            reason: reason.clone(),
            ..Default::default()
        });
        let round = self.round.lock().clone();
        let describe = |tied: Tied| {
            let late_records =
                round.late_records.get(&tied.topic.name).copied().unwrap_or(0).max(tied.mirroring.late_records);
            MirroredTopic { late_records, ..self.describe_topic(tied) }
        };
        let topics = image.topics_tied_to(&self.name).map(describe).chain(refused).collect();
        MirrorInfo {
            name: mirror.name.clone(),
            brokers: mirror.source.brokers.clone(),
            source_cluster_id: mirror.source_cluster_id.clone(),
            security_protocol: mirror.source.security_protocol(),
            user: mirror.source.user.clone(),
            topic_regex: mirror.topic_regex.clone(),
            bytes_per_second: mirror.bytes_per_second,
            acls: mirror.follows_acls,
            configs: mirror.configs.clone(),
            promoted: mirror.promoted,
            topics,
            problems: round.problems,
            groups: round.followed.groups,
            groups_followed_at: round.followed.as_of,
            groups_wait_for: round.followed.awaited.unwrap_or_default(),
            exclude_regex: mirror.exclude_regex.clone(),
            prefix: mirror.prefix.clone(),
            late_topics: mirror.late_topics.clone(),
            findings: round.findings,
        }
    }

    fn describe_topic(&self, Tied { topic, mirroring }: Tied) -> MirroredTopic {
        let led = topic.partitions.iter().filter_map(|partition| {
            let log = self.broker.replica(partition.key())?.describe(true, &[])?;
            let progress = self.progress.lock().get(&partition.key()).cloned().unwrap_or_default();
            // Until the first records are here, the offsets before the source's start would count as lag.
            let start_offset = log.start_offset.max(mirroring.resumption(partition.index).start.0);
            Some(MirroredPartition {
                partition: partition.index,
                start_offset,
                end_offset: log.high_watermark.max(start_offset),
                source_end_offset: progress.source_end.map(|end| end.0),
                lag_ms: progress.lag_ms(now_ms(), wall_ms()),
                trouble: progress.trouble,
            })
        });
        MirroredTopic {
            name: topic.name.clone(),
            state: mirroring.state().into(),
            reason: mirroring.reason(),
            partition_count: topic.partitions.len() as u32,
            partitions: led.collect(),
            ..Default::default()
        }
    }

    /// It names no topic or group, since whoever sees the cluster's status may not be allowed to know of them.
    fn trouble(&self, image: &Image, mirror: &Mirror) -> Option<String> {
        let has_late_records = image.topics_tied_to(&self.name).any(|tied| tied.mirroring.late_records > 0);
        if has_late_records || !mirror.late_topics.is_empty() {
            return Some(format!("the source of mirror {} has got records or topics since the promotion", self.name));
        }
        if mirror.promoted {
            return None;
        }
        let stopped = image.topics_tied_to(&self.name).filter(|tied| tied.mirroring.state() == MirrorState::Stopped);
        let halted = stopped.count() + mirror.refused.len();
        if halted > 0 {
            return Some(format!("mirror {} does not copy {halted} of its topics", self.name));
        }
        let since = self.round.lock().troubled_since?;
        (now_ms() >= since + TROUBLE_MS).then(|| format!("mirror {} cannot follow all of its source", self.name))
    }
}

impl Mirrors {
    /// Only the mirror coordinator has one, so that it is said once.
    pub(super) fn warning(&self, image: &Image) -> Option<Problem> {
        image.mirror_coordinator().filter(|mirror_coordinator| *mirror_coordinator == self.context.config.id)?;
        let running = self.running.lock();
        image.mirrors.values().find_map(|mirror| {
            Some(Problem {
                what: running.get(&mirror.name)?.link.trouble(image, mirror)?,
                risk: "what is new at the source is missing here".into(),
                advice: format!("`minikafka mirror status {}` says why", mirror.name),
                ..Default::default()
            })
        })
    }
}
