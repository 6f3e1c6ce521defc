//! From the settings of a topic at the source to those of its copy.

use crate::{Origin, SourceSetting};
use minikafka_metadata::topic_config::{self, STAMPED};
use minikafka_types::{Result, ensure, error};
use std::collections::BTreeMap;

/// They decide what is kept, so this cluster's defaults never stand in for them.
const KEEPING: [&str; 5] =
    ["cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms"];
/// Applications count on these, also where the source has them by default.
const VISIBLE: [&str; 3] = ["max.compaction.lag.ms", "max.message.bytes", "message.timestamp.type"];
/// Kafka 4 has two settings in place of this one.
const TIMESTAMP_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
const TIMESTAMP_LIMITS: [&str; 2] = ["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"];

/// Whether it is about the source's own brokers and disks, and changes nothing that a client sees here.
fn stays_behind(name: &str) -> bool {
    let tunes_tiers =
        name.starts_with("local.retention.") || (name.starts_with("remote.") && name != "remote.storage.enable");
    tunes_tiers
        || name.ends_with(".throttled.replicas")
        || ["message.format.version", "message.downconversion.enable"].contains(&name)
}

fn is_copied(SourceSetting { name, origin, .. }: &SourceSetting) -> bool {
    let name = name.as_str();
    match origin {
        _ if stays_behind(name) || name == TIMESTAMP_DIFFERENCE => false,
        _ if KEEPING.contains(&name) || VISIBLE.contains(&name) => true,
        Origin::Topic => true,
        // How safe a write is here is this cluster's to say, unless the topic does.
        Origin::Broker => !STAMPED.contains(&name) && topic_config::find(name).is_ok(),
        Origin::BuiltIn => false,
    }
}

/// Fails if a setting cannot be honoured. `overrides` are the operator's, and win.
pub fn translate(
    at_source: &[SourceSetting],
    overrides: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>> {
    let mut configs = BTreeMap::new();
    if let Some(older) = at_source.iter().find(|one| one.name == TIMESTAMP_DIFFERENCE && one.origin != Origin::BuiltIn)
    {
        configs.extend(TIMESTAMP_LIMITS.map(|name| (name.to_string(), older.value.clone())));
    }
    configs
        .extend(at_source.iter().filter(|setting| is_copied(setting)).map(|one| (one.name.clone(), one.value.clone())));
    configs.extend(overrides.clone());
    for (name, value) in &configs {
        let unknown = |_| error!(InvalidConfig, "the source sets {name:?}, which does not exist here: unset it there");
        topic_config::find(name).map_err(unknown)?.check(name, value).map_err(|cause| {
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
