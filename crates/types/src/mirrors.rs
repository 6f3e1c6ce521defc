//! What logs, the controller and front ends all know of mirrors.

use crate::api::{Fate, MirrorFinding, MirrorInfo, MirrorSource, MirrorState, MirroredPartition, MirroredTopic};
use crate::internal::{Mirror, Mirroring, Resumption};
use crate::text::{list, sample};

/// The top bits of every producer id in a copied batch. No cluster counts this far.
const PRODUCER_PREFIX: i64 = 0x7f4d << 48;
const PRODUCER_BITS: i64 = (1 << 48) - 1;

/// What a producer of the source is called here.
pub fn mirrored_producer(source_id: i64) -> i64 {
    if source_id < 0 { source_id } else { PRODUCER_PREFIX | (source_id & PRODUCER_BITS) }
}

pub fn is_mirrored_producer(id: i64) -> bool {
    id & !PRODUCER_BITS == PRODUCER_PREFIX
}

/// Without its secrets.
impl std::fmt::Debug for MirrorSource {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("MirrorSource")
            .field("brokers", &self.brokers)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

impl MirrorSource {
    /// As Kafka writes it.
    pub fn security_protocol(&self) -> String {
        let login = if self.mechanism.is_empty() { "" } else { "SASL_" };
        format!("{login}{}", if self.tls { "SSL" } else { "PLAINTEXT" })
    }
}

impl Mirror {
    /// 0 is no limit.
    pub fn throttle_at(&self, wall_ms: i64) -> u64 {
        if wall_ms < self.unthrottled_until { 0 } else { self.bytes_per_second }
    }

    /// One that renames its copies restores them beside a live cluster's own, which must get nothing else from it.
    pub fn takes_over(&self) -> bool {
        self.prefix.is_empty()
    }
}

impl Fate {
    pub fn name(self) -> &'static str {
        match self {
            Self::Follows => "follows",
            Self::StaysBehind => "stays",
            Self::Hidden => "hidden",
            Self::Differs => "differs",
        }
    }

    #[doc(hidden)]
    pub fn of(self, text: impl Into<String>) -> MirrorFinding {
        MirrorFinding { fate: self.into(), text: text.into(), line: String::new() }
    }
}

impl Mirroring {
    /// 0 for a partition that the copy did not have, or whose end is not known.
    pub fn promoted_end(&self, partition: i32) -> crate::Offset {
        self.promoted_ends.get(partition as usize).copied().unwrap_or_default().max(crate::Offset::ZERO)
    }

    /// When the partition last lacked nothing, as far as that is on record.
    pub fn current_at(&self, partition: i32) -> i64 {
        self.current_at.get(&partition).copied().unwrap_or(self.began_at)
    }

    pub fn state(&self) -> MirrorState {
        if !self.promoted_ends.is_empty() {
            MirrorState::Promoted
        } else if self.objection.is_empty() && self.divergences.is_empty() {
            MirrorState::Copying
        } else {
            MirrorState::Stopped
        }
    }

    pub fn is_promoted(&self) -> bool {
        self.state() == MirrorState::Promoted
    }

    pub fn resumption(&self, partition: i32) -> Resumption {
        self.resumptions.get(&partition).copied().unwrap_or_default()
    }

    /// Why it is stopped, or else what the copy lacks. Empty if all is well.
    pub fn reason(&self) -> String {
        if !self.objection.is_empty() {
            return self.objection.clone();
        }
        if let Some((partition, divergence)) = self.divergences.first_key_value() {
            return format!("partition {partition}: {}", divergence.reason);
        }
        let holed = self.resumptions.iter().filter(|(_, resumption)| resumption.offset > resumption.start);
        let places = Vec::from_iter(
            holed.map(|(partition, resumption)| format!("{} of partition {partition}", resumption.offset)),
        );
        if !places.is_empty() {
            return format!("the source deleted records before they were copied, up to offset {}", sample(&places));
        }
        if !self.unknown_settings.is_empty() {
            return format!("settings that do not exist here stay behind: {}", sample(&self.unknown_settings));
        }
        String::new()
    }
}

impl MirrorState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Copying => "copying",
            Self::Stopped => "stopped",
            Self::Promoted => "promoted",
            Self::Refused => "refused",
        }
    }
}

impl MirroredPartition {
    pub fn lag_records(&self) -> Option<i64> {
        Some(self.source_end_offset?.saturating_sub(self.end_offset).max(0))
    }
}

/// A lag is absent unless it is known of every partition, since a part of it would say that all is better than it is.
impl MirroredTopic {
    fn is_fully_described(&self) -> bool {
        self.state() == MirrorState::Copying && self.partitions.len() == self.partition_count as usize
    }

    pub fn lag_records(&self) -> Option<i64> {
        self.is_fully_described().then(|| sum(self.partitions.iter().map(MirroredPartition::lag_records)))?
    }

    pub fn lag_ms(&self) -> Option<u64> {
        self.is_fully_described().then(|| longest(self.partitions.iter().map(|partition| partition.lag_ms)))?
    }

    /// It counts offsets, as lags do.
    pub fn copied_records(&self) -> i64 {
        self.partitions
            .iter()
            .map(|partition| partition.end_offset - partition.start_offset)
            .fold(0, i64::saturating_add)
    }

    /// The reason, or else the first trouble of a partition.
    pub fn remark(&self) -> String {
        match self.partitions.iter().find(|partition| !partition.trouble.is_empty()) {
            Some(troubled) if self.state() == MirrorState::Copying => {
                format!("partition {}: {}", troubled.partition, troubled.trouble)
            }
            _ if self.late_records > 0 => {
                format!("the source has {} records from after the promotion", self.late_records)
            }
            _ => self.reason.clone(),
        }
    }
}

impl MirrorInfo {
    pub fn topics_in(&self, state: MirrorState) -> impl Iterator<Item = &MirroredTopic> {
        self.topics.iter().filter(move |topic| topic.state() == state)
    }

    /// Of the topics that are being copied.
    pub fn lag_records(&self) -> Option<i64> {
        sum(self.topics_in(MirrorState::Copying).map(MirroredTopic::lag_records))
    }

    pub fn lag_ms(&self) -> Option<u64> {
        longest(self.topics_in(MirrorState::Copying).map(MirroredTopic::lag_ms))
    }

    pub fn copied_records(&self) -> i64 {
        self.topics_in(MirrorState::Copying).map(MirroredTopic::copied_records).fold(0, i64::saturating_add)
    }

    /// How many of its topics are in each state.
    pub fn summary(&self) -> String {
        let states = [MirrorState::Copying, MirrorState::Stopped, MirrorState::Refused, MirrorState::Promoted];
        let counts = states.map(|state| (self.topics_in(state).count(), state.name()));
        list(counts.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}")))
    }

    pub fn late_records(&self) -> i64 {
        self.topics.iter().map(|topic| topic.late_records).fold(0, i64::saturating_add)
    }

    /// What the source has got since the promotion, if anything.
    pub fn latecomers(&self) -> Option<String> {
        let records = (self.late_records() > 0).then(|| format!("{} records", self.late_records()));
        let topics = (!self.late_topics.is_empty()).then(|| format!("the topics {}", sample(&self.late_topics)));
        let what = Vec::from_iter(records.into_iter().chain(topics)).join(" and ");
        let name = &self.name;
        (!what.is_empty()).then(|| {
            format!("the source has {what} from after the promotion: `minikafka mirror late {name}` prints the records")
        })
    }

    /// Those that are stopped or refused.
    pub fn halted_topics(&self) -> usize {
        self.topics_in(MirrorState::Stopped).chain(self.topics_in(MirrorState::Refused)).count()
    }
}

fn sum(mut lags: impl Iterator<Item = Option<i64>>) -> Option<i64> {
    lags.try_fold(0, |total: i64, lag| Some(total.saturating_add(lag?)))
}

fn longest(mut lags: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    lags.try_fold(0, |longest, lag| Some(lag?.max(longest)))
}
