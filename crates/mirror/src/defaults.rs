//! Where a broker of the source is set otherwise than one here. No broker setting follows by itself.

use crate::{Origin, SourceSetting};
use minikafka_types::api::{Fate, MirrorFinding, SettingValue};
use minikafka_types::text::list;

/// How the settings begin that say who and where a node is, or that tune how its cluster's nodes deal with each other.
const PARTICULAR: &[&str] = &[
    "advertised.",
    "broker.",
    "cluster.",
    "console.",
    "controller.",
    "first.admin.",
    "inter.broker.",
    "listener",
    "log.dir",
    "log.retention.check.",
    "node.id",
    "num.replica.fetchers",
    "process.roles",
    "queued.",
    "replica.lag.",
    "sasl.mechanism.",
    "security.inter.broker.",
    "ssl.key",
    "ssl.truststore.",
    "zookeeper.",
];

/// With Kafka's values for these, an acknowledged record can be lost.
const SAFETY: &[&str] = &[
    "default.replication.factor",
    "log.flush.interval.messages",
    "log.flush.interval.ms",
    "min.insync.replicas",
    "offsets.topic.replication.factor",
    "transaction.state.log.replication.factor",
    "unclean.leader.election.enable",
];

/// Each counts only while the last of its row is not set.
const COARSER: [(&str, i64, &str); 3] = [
    ("log.retention.minutes", 60_000, "log.retention.ms"),
    ("log.retention.hours", 3_600_000, "log.retention.ms"),
    ("log.roll.hours", 3_600_000, "log.roll.ms"),
];

fn in_finest_units(theirs: &[SourceSetting]) -> Vec<SourceSetting> {
    let is_coarse = |setting: &&SourceSetting| COARSER.iter().any(|(name, ..)| *name == setting.name);
    let mut finest = Vec::from_iter(theirs.iter().filter(|setting| !is_coarse(setting)).cloned());
    for (coarse, unit_ms, fine) in COARSER {
        let given =
            theirs.iter().find(|setting| setting.name == coarse).filter(|_| finest.iter().all(|one| one.name != fine));
        if let Some((given, count)) = given.and_then(|given| Some((given, given.value.parse::<i64>().ok()?))) {
            finest.push(SourceSetting {
                name: fine.into(),
                value: count.saturating_mul(unit_ms).max(-1).to_string(),
                origin: given.origin,
            });
        }
    }
    finest.sort_by(|one, other| one.name.cmp(&other.name));
    finest
}

pub fn differences(theirs: &[SourceSetting], ours: &[SettingValue]) -> Vec<MirrorFinding> {
    let mut findings = Vec::new();
    let mut unknown = Vec::new();
    for SourceSetting { name, value, origin } in in_finest_units(theirs) {
        if PARTICULAR.iter().any(|prefix| name.starts_with(prefix)) {
            continue;
        }
        let Some(own) = ours.iter().find(|own| own.name == name) else {
            unknown.extend((origin != Origin::BuiltIn).then_some(name));
            continue;
        };
        let is_implied = own.is_null && origin == Origin::BuiltIn;
        if own.sensitive || own.no_effect || is_implied || own.value.eq_ignore_ascii_case(value.trim()) {
            continue;
        }
        let here = if own.is_null { "not set" } else { &own.value };
        let text = format!("{name} is {value} there, and {here} here");
        findings.push(if SAFETY.contains(&name.as_str()) {
            Fate::Differs.of(format!("{text}; it decides how safe a write is, so choose it for this cluster"))
        } else if name == "sasl.enabled.mechanisms" && value.contains("GSSAPI") {
            Fate::Differs.of(format!("{text}; there is no GSSAPI here"))
        } else {
            MirrorFinding { line: format!("{name}={value}"), ..Fate::Differs.of(text) }
        });
    }
    if !unknown.is_empty() {
        findings.push(Fate::StaysBehind.of(format!(
            "broker settings that do not exist here ({}): {}",
            unknown.len(),
            list(&unknown)
        )));
    }
    findings
}

#[test]
fn a_line_is_advised_unless_it_would_cost_safety() {
    let both = [
        ("auto.create.topics.enable", "false", "true"),
        ("log.retention.hours", "1", "168"),
        ("min.insync.replicas", "1", "2"),
        ("node.id", "7", "1"),
        ("num.partitions", "1", "1"),
    ];
    let theirs =
        both.map(|(name, value, _)| SourceSetting { name: name.into(), value: value.into(), origin: Origin::Broker });
    let ours = both.map(|(name, _, value)| SettingValue {
        name: name.replace("hours", "ms"),
        value: value.into(),
        ..Default::default()
    });
    let lines = Vec::from_iter(differences(&theirs, &ours).into_iter().map(|finding| finding.line));
    assert_eq!(lines, ["auto.create.topics.enable=false", "log.retention.ms=3600000", ""]);
}
