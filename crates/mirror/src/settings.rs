//! From the settings of a topic at the source to those of its copy.

use crate::{Origin, SourceSetting};
use minikafka_metadata::topic_config::{self, COPIED_DEFAULTS};
use minikafka_types::{Millis, Result, ensure, error};
use std::collections::BTreeMap;

/// They decide what is kept, so this cluster's defaults never stand in for them.
const KEEPING: [&str; 5] =
    ["cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms"];
/// Applications count on these, also where the source has them by default.
const VISIBLE: [&str; 3] = ["max.compaction.lag.ms", "max.message.bytes", "message.timestamp.type"];
pub const COMPACTION: [&str; 2] = ["cleanup.policy", "delete.retention.ms"];
/// Kafka 4 has two settings in place of this one.
const TIMESTAMP_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
const TIMESTAMP_LIMITS: [&str; 2] = ["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"];

/// Whether it is about the source's own brokers and disks, and changes nothing that a client sees here.
fn stays_behind(name: &str) -> bool {
    let tunes_tiers = name.starts_with("local.retention.") || name.starts_with("remote.");
    tunes_tiers
        || name.ends_with(".throttled.replicas")
        || ["message.format.version", "message.downconversion.enable"].contains(&name)
}

fn is_copied(SourceSetting { name, origin, .. }: &SourceSetting) -> bool {
    let name = name.as_str();
    match origin {
        _ if stays_behind(name) || name == TIMESTAMP_DIFFERENCE => false,
        _ if KEEPING.contains(&name) || VISIBLE.contains(&name) => true,
        Origin::Own => topic_config::find(name).is_ok(),
        // How safe a write is here is this cluster's to say, unless the topic does.
        Origin::Broker => !COPIED_DEFAULTS.contains(&name) && topic_config::find(name).is_ok(),
        Origin::BuiltIn => false,
    }
}

/// The limits in force, also by default: Kafka 3 takes any time, and Kafka 4 at most an hour ahead.
fn timestamp_limits(at_source: &[SourceSetting]) -> impl Iterator<Item = (String, String)> {
    let find = |name: &str| at_source.iter().find(|setting| setting.name == name);
    TIMESTAMP_LIMITS.into_iter().filter_map(move |name| {
        let chosen = find(name).filter(|setting| setting.origin != Origin::BuiltIn);
        Some((name.into(), chosen.or(find(TIMESTAMP_DIFFERENCE)).or(find(name))?.value.clone()))
    })
}

/// Those that are set on the topic and do not exist here, such as a vendor's.
pub fn unknown(at_source: &[SourceSetting]) -> Vec<String> {
    let own = at_source.iter().filter(|setting| setting.origin == Origin::Own).map(|setting| &setting.name);
    let is_unknown =
        |name: &&String| !stays_behind(name) && *name != TIMESTAMP_DIFFERENCE && topic_config::find(name).is_err();
    own.filter(is_unknown).cloned().collect()
}

/// For how long the source keeps a tombstone. Absent unless it compacts.
pub fn tombstone_ms(at_source: &[SourceSetting]) -> Option<Millis> {
    let [policy, retention] = COMPACTION.map(|name| at_source.iter().find(|setting| setting.name == name));
    policy.filter(|policy| policy.value.contains("compact"))?;
    retention?.value.trim().parse().ok()
}

/// Whether a mirror with these overrides decides for itself what it keeps, as a backup does. Trims then do not follow.
pub fn keeps_its_own(overrides: &BTreeMap<String, String>) -> bool {
    ["cleanup.policy", "retention.ms", "retention.bytes"].iter().any(|name| overrides.contains_key(*name))
}

/// Fails if a setting cannot be honoured. `overrides` are the operator's, and win.
pub fn translate(
    at_source: &[SourceSetting],
    overrides: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>> {
    let mut configs = BTreeMap::from_iter(timestamp_limits(at_source));
    configs
        .extend(at_source.iter().filter(|setting| is_copied(setting)).map(|one| (one.name.clone(), one.value.clone())));
    configs.extend(overrides.clone());
    for (name, value) in &configs {
        topic_config::check(name, value).map_err(|cause| {
            error!(
                InvalidConfig,
                "{cause}, but the source has {value:?}: change it there, or override it with `mirror alter -c`"
            )
        })?;
    }
    for name in KEEPING {
        ensure!(
            configs.contains_key(name),
            InvalidConfig,
            "the source does not tell its {name}: give one with `mirror alter -c`"
        );
    }
    Ok(configs)
}
