//! What has to change here, for topics and groups to be as they are at the source.

use crate::{Selection, SourceMetadata, SourceSetting, SourceTopic, settings};
use minikafka_metadata::{Image, check_topic_name, mirrors::Tied};
use minikafka_types::api::GroupOffset;
use minikafka_types::internal::{Mirror, MirrorPlan, PlannedTopic};
use minikafka_types::when_broken;
use minikafka_types::{OFFSETS_TOPIC, Offset, Result, TRANSACTIONS_TOPIC, ensure, error};
use std::collections::BTreeMap;

/// The source's answer for each wanted topic.
pub type Settings = BTreeMap<String, Result<Vec<SourceSetting>>>;
/// For each topic and partition: up to where it is a committed copy, or -1 if that is not known.
pub type Ends = BTreeMap<String, Vec<Offset>>;

/// The topics of the source that the mirror is to copy. Like all names here, they are those of the copies.
pub fn wanted(image: &Image, mirror: &Mirror, layout: &SourceMetadata, selection: &Selection) -> Vec<String> {
    let is_wanted = |name: &String, topic: &SourceTopic| match image.tied_topic(&mirror.name, name) {
        Some(tied) => !tied.mirroring.is_promoted(),
        None => {
            let is_reserved = topic.is_internal || [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&name.as_str());
            !is_reserved
                && check_topic_name(name.strip_prefix(&mirror.prefix).unwrap_or(name)).is_ok()
                && mirror.left_out.binary_search(name).is_err()
                && selection.has_copy(name)
        }
    };
    layout.topics.iter().filter(|(name, topic)| is_wanted(name, topic)).map(|(name, _)| name.clone()).collect()
}

/// The topics that the mirror names, and that neither side has.
pub fn absent(image: &Image, mirror: &Mirror, layout: &SourceMetadata, selection: &Selection) -> Vec<String> {
    let is_absent = |name: &String| {
        let copy = format!("{}{name}", mirror.prefix);
        !layout.topics.contains_key(&copy)
            && image.tied_topic(&mirror.name, &copy).is_none()
            && !mirror.left_out.contains(&copy)
    };
    selection.names().into_iter().filter(is_absent).collect()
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
        unknown_settings: settings::unknown(settings),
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
    let differs = || {
        planned.partitions as usize != topic.partitions.len() || planned.configs != topic.own_configs()
// An older controller would drop them, again and again.
|| (planned.unknown_settings != mirroring.unknown_settings && image.allows_whole_mirrors().is_ok())
    };
    planned.objection != mirroring.objection || (planned.objection.is_empty() && differs())
}

/// Only the differences. A topic of which the source cannot tell at the moment is left as it is.
pub fn topics(image: &Image, mirror: &Mirror, layout: &SourceMetadata, settings: &Settings) -> MirrorPlan {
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

/// Whether the source still has the topic that was copied.
pub fn is_same_topic(Tied { topic, mirroring }: Tied, layout: &SourceMetadata) -> bool {
    layout.topics.get(&topic.name).is_some_and(|source| source.has_id(&mirroring.source_id))
}

/// Whether an offset in the source's topic still means the same record here.
pub fn shares_offsets(tied: Tied, layout: &SourceMetadata) -> bool {
    is_same_topic(tied, layout) && tied.mirroring.divergences.is_empty()
}

/// The topics that the source has made, or made anew, since their promotion.
pub fn late_topics(image: &Image, mirror: &Mirror, layout: &SourceMetadata, selection: &Selection) -> Vec<String> {
    let promoted = image.topics_tied_to(&mirror.name).filter(|tied| tied.mirroring.is_promoted());
    let made_anew =
        promoted.filter(|tied| layout.topics.contains_key(&tied.topic.name) && !is_same_topic(*tied, layout));
    let mut late = if mirror.promoted { wanted(image, mirror, layout, selection) } else { Vec::new() };
    late.retain(|name| !mirror.refused.contains_key(name));
    late.extend(made_anew.map(|tied| tied.topic.name.clone()));
    late.sort();
    late
}

/// The topics whose copies must catch up before offsets follow. One that will never be copied is named elsewhere.
pub fn outputs(image: &Image, mirror: &Mirror, layout: &SourceMetadata, selection: &Selection) -> Vec<String> {
    let mut topics = wanted(image, mirror, layout, selection);
    topics.retain(|name| image.tied_topic(&mirror.name, name).is_none() && !mirror.refused.contains_key(name));
    if mirror.promoted && mirror.accepts_late {
        topics.clear();
    }
    let counts = |tied: &Tied| is_same_topic(*tied, layout) && !(tied.mirroring.is_promoted() && mirror.accepts_late);
    topics.extend(image.topics_tied_to(&mirror.name).filter(counts).map(|tied| tied.topic.name.clone()));
    topics
}

/// A group's offsets as they hold here. One that is past the copy would skip what is written after a promotion.
pub fn offsets(at_source: Vec<GroupOffset>, ends: &Ends) -> Vec<GroupOffset> {
    let held_back = |given: GroupOffset| {
        let end = *ends.get(&given.topic)?.get(given.partition as usize)?;
        let mut offset = given.offset.min(end.0);
        when_broken!(FollowOnlyWhatIsCopied => offset = given.offset);
        (offset >= 0).then_some(GroupOffset { offset, ..given })
    };
    at_source.into_iter().filter_map(held_back).collect()
}
