//! The settings for groups of every kind.

use super::{fit_heartbeat, sources::Values};
use anyhow::Result;
use minikafka_metadata::group_config::*;
use minikafka_metadata::setting::Kind;
use minikafka_node::{Migration, NodeConfig};

const MIGRATIONS: [(&str, Migration); 4] = [
    ("bidirectional", Migration { up: true, down: true }),
    ("upgrade", Migration { up: true, down: false }),
    ("downgrade", Migration { up: false, down: true }),
    ("disabled", Migration { up: false, down: false }),
];

fn defaults(values: &Values, node: &mut NodeConfig) -> Result<()> {
    let defaults = &mut node.group_defaults;
    for setting in SETTINGS.iter().filter(|setting| !setting.node_name.is_empty()) {
        let Kind::Int(least, most) = setting.kind else { continue };
        let given = values.nearest::<u64>(setting.node_name, least..=most)?;
        defaults.extend(given.map(|number| (setting.name.into(), number.to_string())));
    }
    let timings = [
        (CONSUMER_HEARTBEAT, CONSUMER_SESSION),
        (SHARE_HEARTBEAT, SHARE_SESSION),
        (STREAMS_HEARTBEAT, STREAMS_SESSION),
    ];
    for (heartbeat, session) in timings {
        let millis = |setting: &Setting| defaults.get(setting.name).map_or(setting.default, String::as_str).parse();
        let mut heartbeat_ms = millis(&heartbeat)?;
        fit_heartbeat(values, heartbeat.node_name, &mut heartbeat_ms, millis(&session)?);
        defaults.insert(heartbeat.name.into(), heartbeat_ms.to_string());
    }
    Ok(())
}

pub fn resolve(values: &Values, node: &mut NodeConfig) -> Result<()> {
    defaults(values, node)?;
    values.fill("group.share.max.share.sessions", 1, &mut node.share_session_slots)?;
    node.creates_dead_letter_topics = values.flag("errors.deadletterqueue.auto.create.topics.enable", false)?;
    if values.given.contains("errors.deadletterqueue.topic.name.prefix") {
        node.dead_letter_prefix = values.text("errors.deadletterqueue.topic.name.prefix").unwrap_or_default();
    }
    let groups = &mut node.groups;
    values.fill("group.max.count", 1, &mut groups.max_groups)?;
    values.fill("group.max.size", 1, &mut groups.max_members)?;
    values.fill("group.min.session.timeout.ms", 1, &mut groups.min_session_ms)?;
    values.fill("group.max.session.timeout.ms", 1, &mut groups.max_session_ms)?;
    values.fill("group.initial.rebalance.delay.ms", 0, &mut groups.initial_delay_ms)?;
    let retention = values.number::<u64>("offsets.retention.minutes", 1..=i32::MAX.into())?;
    groups.offset_retention_ms = retention.map_or(groups.offset_retention_ms, |minutes| minutes * 60_000);
    let migration =
        values.parsed("group.consumer.migration.policy", "bidirectional, upgrade, downgrade or disabled", |given| {
            MIGRATIONS.into_iter().find(|(name, _)| given.eq_ignore_ascii_case(name)).map(|(_, migration)| migration)
        })?;
    groups.migration = migration.unwrap_or(groups.migration);
    Ok(())
}
