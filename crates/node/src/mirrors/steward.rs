//! Making a mirror's topics, group offsets and ACLs follow its source.

use super::Link;
use crate::{Caller, Node, whole_name_pattern};
use futures::future::join_all;
use futures::{StreamExt, stream};
use minikafka_metadata::{access::check_acl, mirrors::Tied};
use minikafka_mirror::plan::{self, Ends, Settings};
use minikafka_mirror::{Layout, SourceGroup};
use minikafka_runtime::{now_ms, sleep_ms, wall_ms};
use minikafka_types::api::{Isolation, ListOffsetsRequest, OffsetQuery, Seek};
use minikafka_types::internal::{FollowOffsets, MirrorPlan, SourceAcls, mirror_change::Kind};
use minikafka_types::{Error, Millis, Offset, Result};
use std::collections::HashSet;
use std::sync::{Arc, Weak};

/// Between rounds. A large source is asked less often.
const PAUSE_MS: std::ops::RangeInclusive<Millis> = 1000..=10_000;
const TOPICS_PER_CALL: usize = 500;
const GROUPS_AT_ONCE: usize = 16;
const MAX_PROBLEMS: usize = 10;

/// What came of a round.
#[derive(Clone, Default)]
pub struct Round {
    pub problems: Vec<String>,
    /// Since when rounds have had problems.
    pub troubled_since: Option<Millis>,
    pub groups: u32,
    pub groups_followed_at: Option<i64>,
}

#[derive(Default)]
pub(super) struct Followed {
    pub groups: u32,
    /// Of single groups, which asking again would not mend.
    pub refusals: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Steward<'a> {
    pub node: &'a Node,
    pub link: &'a Link,
}

pub(super) async fn run(node: Weak<Node>, link: Arc<Link>) {
    let id = link.context.config.id;
    let mut applied = link.context.applied.subscribe();
    loop {
        if link.context.image().steward() != Some(id) {
            *link.round.lock() = Round::default();
            drop(applied.wait_for(|image| image.steward() == Some(id)).await);
        }
        let began = now_ms();
        if let Some(node) = node.upgrade() {
            let _turn = link.turn.lock().await;
            Box::pin(Steward { node: &node, link: &link }.make_round()).await;
        }
        sleep_ms((4 * (now_ms() - began)).clamp(*PAUSE_MS.start(), *PAUSE_MS.end())).await;
    }
}

impl Steward<'_> {
    async fn make_round(self) {
        let mut problems = Vec::new();
        match self.link.source.layout().await {
            Err(cause) => problems.push(format!("the source does not answer: {cause}")),
            Ok(layout) => {
                problems.extend(
                    self.follow_topics(&layout).await.err().map(|cause| format!("topics do not follow: {cause}")),
                );
                match self.follow_groups(&layout).await {
                    Ok(followed) => problems.extend(followed.refusals),
                    Err(cause) => problems.push(format!("not all groups follow: {cause}")),
                }
                problems
                    .extend(self.follow_acls(&layout).await.err().map(|cause| format!("not all ACLs follow: {cause}")));
            }
        }
        let mut round = self.link.round.lock();
        round.troubled_since = (!problems.is_empty()).then(|| round.troubled_since.unwrap_or_else(now_ms));
        round.problems = problems;
    }

    pub async fn follow_topics(self, layout: &Layout) -> Result<()> {
        let Link { name, source, broker, .. } = self.link;
        let image = self.node.image();
        let mirror = image.mirror(name)?;
        if mirror.promoted {
            return Ok(());
        }
        let pattern = whole_name_pattern(&mirror.topic_regex)?;
        let wanted = plan::wanted(&image, mirror, layout, |topic| {
            pattern.as_ref().is_none_or(|pattern| pattern.is_match(topic))
        });
        let mut settings = Settings::new();
        for topics in wanted.chunks(TOPICS_PER_CALL) {
            let answers = source.ask_any(layout, |broker| broker.settings(topics.to_vec())).await?;
            settings.extend(topics.iter().cloned().zip(answers));
        }
        let MirrorPlan { mut topics, mut withdrawn } = plan::topics(&image, mirror, layout, &settings);
        while !topics.is_empty() || !withdrawn.is_empty() {
            let topics = topics.drain(..TOPICS_PER_CALL.min(topics.len())).collect();
            broker
                .change_mirror(name, Kind::Plan(MirrorPlan { topics, withdrawn: std::mem::take(&mut withdrawn) }))
                .await?;
        }
        Ok(())
    }

    /// Of a promoted topic, they are where its own records may begin.
    pub(super) async fn ends(self, topics: &[Tied<'_>]) -> Result<Ends> {
        let copied = || topics.iter().filter(|tied| !tied.mirroring.is_promoted()).map(|tied| tied.topic);
        let end_of = |topic: &str, partition| OffsetQuery {
            topic: topic.into(),
            partition,
            seek: Seek::End.into(),
            isolation: Isolation::Uncommitted.into(),
            ..Default::default()
        };
        let queries =
            copied().flat_map(|topic| topic.partitions.iter().map(|partition| end_of(&topic.name, partition.index)));
        let request = ListOffsetsRequest { queries: queries.collect(), direct: false };
        let found = Box::pin(self.node.call(&Caller::node(), request)).await?.offsets;
        let mut found =
            found.into_iter().map(|found| if found.error.is_none() { Offset(found.offset) } else { Offset::NONE });
        let mut ends = Ends::from_iter(
            copied().map(|topic| (topic.name.clone(), found.by_ref().take(topic.partitions.len()).collect())),
        );
        for Tied { topic, mirroring } in topics.iter().filter(|tied| tied.mirroring.is_promoted()) {
            ends.insert(topic.name.clone(), mirroring.promoted_ends.clone());
        }
        Ok(ends)
    }

    /// Follows all that it can, and then fails if a later round may do better.
    pub(super) async fn follow_groups(self, layout: &Layout) -> Result<Followed> {
        let began = wall_ms();
        let source = &self.link.source;
        let answers =
            join_all(layout.brokers.values().map(|address| source.ask(address, |broker| broker.groups()))).await;
        let mut failure = answers.iter().find_map(|answer| answer.as_ref().err().cloned());
        let groups = Vec::from_iter(answers.into_iter().flatten().flatten());
        let image = self.node.image();
        let topics = image
            .topics_tied_to(&self.link.name)
            .filter(|tied| !groups.is_empty() && plan::shares_offsets(*tied, layout));
        let ends = self.ends(&Vec::from_iter(topics)).await?;

        let calls = Vec::from_iter(groups.into_iter().map(|group| self.follow_group(group, &ends)));
        let mut outcomes = stream::iter(calls).buffer_unordered(GROUPS_AT_ONCE);
        let mut followed = Followed::default();
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(reads_here) => followed.groups += u32::from(reads_here),
                Err(error) if error.code.is_retriable() => failure = Some(error),
                Err(error) => followed.refusals.push(error.message),
            }
        }
        followed.refusals.sort();
        followed.refusals.truncate(MAX_PROBLEMS);
        failure.map_or(Ok(()), Err)?;
        let mut round = self.link.round.lock();
        round.groups = followed.groups;
        round.groups_followed_at = Some(began);
        Ok(followed)
    }

    /// Says whether the group reads any of the mirror's topics.
    async fn follow_group(self, SourceGroup { name, offsets }: SourceGroup, ends: &Ends) -> Result<bool> {
        let named = |cause: Error| Error { message: format!("group {name:?}: {cause}"), ..cause };
        let offsets = plan::offsets(offsets.map_err(named)?, ends);
        if offsets.is_empty() {
            return Ok(false);
        }
        Box::pin(self.node.follow_offsets(FollowOffsets { group: name.clone(), offsets })).await.map_err(named)?;
        Ok(true)
    }

    pub(super) async fn follow_acls(self, layout: &Layout) -> Result<()> {
        let image = self.node.image();
        let mirror = image.mirror(&self.link.name)?;
        if !mirror.follows_acls || mirror.promoted {
            return Ok(());
        }
        let (acls, foreign): (Vec<_>, Vec<_>) = self
            .link
            .source
            .ask_any(layout, |broker| broker.acls())
            .await?
            .into_iter()
            .partition(|acl| check_acl(acl).is_ok());
        let is_news = {
            let here = HashSet::<_>::from_iter(image.acls.iter());
            let wanted = HashSet::<_>::from_iter(&acls);
            !wanted.is_subset(&here) || mirror.acls.iter().any(|acl| !wanted.contains(acl))
        };
        if is_news {
            self.link.broker.change_mirror(&mirror.name, Kind::Acls(SourceAcls { acls })).await?;
        }
        let left_out = |acl, cause| Error {
            message: format!("{} are left out, such as one for {acl:?}: {cause}", foreign.len()),
            ..cause
        };
        foreign.iter().try_for_each(|acl| check_acl(acl).map_err(|cause: Error| left_out(&acl.principal, cause)))
    }
}
