//! What has to change here, for topics and groups to be as they are at the source.

use crate::{Layout, SourceSetting, SourceTopic, settings};
use minikafka_metadata::{Image, check_topic_name, mirrors::Tied};
use minikafka_types::api::GroupOffset;
use minikafka_types::guards::{Guard, holds};
use minikafka_types::internal::{Mirror, MirrorPlan, PlannedTopic};
use minikafka_types::{OFFSETS_TOPIC, Offset, Result, TRANSACTIONS_TOPIC, ensure, error};
use std::collections::BTreeMap;

/// The source's answer for each wanted topic.
pub type Settings = BTreeMap<String, Result<Vec<SourceSetting>>>;
/// For each topic and partition: up to where it is a committed copy, or -1 if that is not known.
pub type Ends = BTreeMap<String, Vec<Offset>>;

/// The topics of the source that the mirror is to copy.
pub fn wanted(image: &Image, mirror: &Mirror, layout: &Layout, matches: impl Fn(&str) -> bool) -> Vec<String> {
    let is_wanted = |name: &String, topic: &SourceTopic| match image.tied_topic(&mirror.name, name) {
        Some(tied) => !tied.mirroring.is_promoted(),
        None => {
            let is_reserved = topic.is_internal || [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&name.as_str());
            !is_reserved
                && check_topic_name(name).is_ok()
                && mirror.left_out.binary_search(name).is_err()
                && matches(name)
        }
    };
    layout.topics.iter().filter(|(name, topic)| is_wanted(name, topic)).map(|(name, _)| name.clone()).collect()
}

fn planned(
    name: &str,
    source: &SourceTopic,
    settings: &Result<Vec<SourceSetting>>,
    mirror: &Mirror,
    tied: Option<Tied>,
) -> Result<PlannedTopic> {
    if let Some(Tied { topic, mirroring }) = tied {
        ensure!(
            source.has_id(&mirroring.source_id) && source.leaders.len() >= topic.partitions.len(),
            UnknownTopicId,
            "the source has deleted it and made it anew: promote this copy with --force, or delete it to copy the new one"
        );
    }
    let settings = settings
        .as_ref()
        .map_err(|cause| error!(InvalidConfig, "its settings cannot be read at the source: {cause}"))?;
    Ok(PlannedTopic {
        name: name.into(),
        source_id: source.id.clone(),
        partitions: source.leaders.len() as i32,
        configs: settings::translate(settings, &mirror.configs)?,
        objection: String::new(),
    })
}

fn objected(name: &str, objection: String) -> PlannedTopic {
    PlannedTopic { name: name.into(), objection, ..Default::default() }
}

fn is_news(planned: &PlannedTopic, image: &Image, mirror: &Mirror) -> bool {
    let Some(Tied { topic, mirroring }) = image.tied_topic(&mirror.name, &planned.name) else {
        let was_refused = mirror.refused.get(&planned.name);
        let is_name_taken = planned.objection.is_empty() && image.topic(&planned.name).is_ok();
        return was_refused.is_none_or(|reason| *reason != planned.objection && !is_name_taken);
    };
    let differs = || planned.partitions as usize != topic.partitions.len() || planned.configs != topic.own_configs();
    planned.objection != mirroring.objection || (planned.objection.is_empty() && differs())
}

/// Only the differences. A topic of which the source cannot tell at the moment is left as it is.
pub fn topics(image: &Image, mirror: &Mirror, layout: &Layout, settings: &Settings) -> MirrorPlan {
    let mut topics = Vec::new();
    for (name, settings) in settings {
        let is_passing = settings.as_ref().is_err_and(|error| error.code.is_retriable());
        if let Some(source) = layout.topics.get(name).filter(|source| !source.leaders.is_empty() && !is_passing) {
            let outcome = planned(name, source, settings, mirror, image.tied_topic(&mirror.name, name));
            topics.push(outcome.unwrap_or_else(|error| objected(name, error.message)));
        }
    }
    for Tied { topic, mirroring } in image.topics_tied_to(&mirror.name) {
        if !mirroring.is_promoted() && !layout.topics.contains_key(&topic.name) {
            topics.push(objected(
                &topic.name,
                "the source has deleted it, or no longer shows it to the mirror's user".into(),
            ));
        }
    }
    topics.retain(|planned| is_news(planned, image, mirror));
    let withdrawn = mirror.refused.keys().filter(|name| !settings.contains_key(*name)).cloned().collect();
    MirrorPlan { topics, withdrawn }
}

/// Whether an offset in the source's topic still means the same record here.
pub fn shares_offsets(Tied { topic, mirroring }: Tied, layout: &Layout) -> bool {
    let is_same = layout.topics.get(&topic.name).is_some_and(|source| source.has_id(&mirroring.source_id));
    is_same && mirroring.divergences.is_empty()
}

/// A group's offsets as they hold here. One that is past the copy would skip what is written after a promotion.
pub fn offsets(at_source: Vec<GroupOffset>, ends: &Ends) -> Vec<GroupOffset> {
    let held_back = |given: GroupOffset| {
        let end = *ends.get(&given.topic)?.get(given.partition as usize)?;
        let offset = if holds(Guard::FollowOnlyWhatIsCopied) { given.offset.min(end.0) } else { given.offset };
        (offset >= 0).then_some(GroupOffset { offset, ..given })
    };
    at_source.into_iter().filter_map(held_back).collect()
}
