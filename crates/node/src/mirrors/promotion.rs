//! Promoting topics: a last look at the source, and then one change of the metadata.

use super::Steward;
use futures::future::join_all;
use minikafka_metadata::{Image, mirrors::Tied};
use minikafka_mirror::plan::Ends;
use minikafka_mirror::promotion::{Standing, WATCH_MS, holdup};
use minikafka_mirror::{Bounds, Layout};
use minikafka_runtime::sleep_ms;
use minikafka_types::api::{Holdup, MirrorState, PromoteMirrorRequest, PromoteMirrorResponse};
use minikafka_types::internal::{PartitionKey, PromotedTopic, Promotion, mirror_change::Kind};
use minikafka_types::{Error, Offset, Result, ensure, error};
use std::collections::{BTreeMap, BTreeSet};

fn unanswered(what: &str, cause: Error) -> Holdup {
    Holdup { text: format!("{what}: {cause}"), ..Default::default() }
}

/// The topics that the request is about, and that are not promoted yet.
fn chosen<'a>(image: &'a Image, request: &'a PromoteMirrorRequest) -> Result<Vec<Tied<'a>>> {
    let name = &request.name;
    for topic in &request.topics {
        ensure!(
            image.tied_topic(name, topic).is_some(),
            InvalidTopic,
            "mirror {name:?} has no copy of a topic {topic:?}"
        );
    }
    let named = BTreeSet::from_iter(&request.topics);
    let is_chosen =
        |tied: &Tied| !tied.mirroring.is_promoted() && (named.is_empty() || named.contains(&tied.topic.name));
    Ok(image.topics_tied_to(name).filter(is_chosen).collect())
}

/// What waiting would not mend.
fn halted(image: &Image, request: &PromoteMirrorRequest, topics: &[Tied]) -> Result<Vec<String>> {
    let mirror = image.mirror(&request.name)?;
    let refused = mirror.refused.iter().filter(|_| request.topics.is_empty() && !mirror.promoted);
    let stopped = topics.iter().filter(|tied| tied.mirroring.state() == MirrorState::Stopped);
    let refused = refused.map(|(name, reason)| format!("topic {name} was not copied: {reason}"));
    Ok(refused
        .chain(stopped.map(|tied| format!("topic {} is stopped: {}", tied.topic.name, tied.mirroring.reason())))
        .collect())
}

impl Steward<'_> {
    pub async fn promote(self, request: &PromoteMirrorRequest) -> Result<PromoteMirrorResponse> {
        let _turn = self.link.turn.lock().await;
        let mut response = PromoteMirrorResponse::default();
        let layout = self.last_look().await;
        let image = self.node.image();
        let topics = chosen(&image, request)?;
        response.warnings = halted(&image, request, &topics)?;
        if let Some(first) = response.warnings.first().filter(|_| !request.force) {
            return Err(error!(InvalidRequest, "{first}; mend that, or promote with --force"));
        }
        let ends = match &layout {
            Ok(layout) => self.watch(layout, &topics, &mut response).await?,
            Err(cause) => {
                response.holdups.push(unanswered("the source does not answer", cause.clone()));
                self.ends(&topics).await?
            }
        };
        let is_whole = request.topics.is_empty();
        let is_done = topics.is_empty() && (!is_whole || image.mirror(&request.name)?.promoted);
        if is_done {
            response.warnings.extend(response.holdups.drain(..).map(|holdup| holdup.text));
        }
        if !response.holdups.is_empty() && !request.force {
            return Ok(response);
        }
        let promoted = |tied: &Tied| PromotedTopic {
            id: tied.topic.id,
            ends: ends.get(&tied.topic.name).cloned().unwrap_or_default(),
        };
        let promotion = Promotion { topics: topics.iter().map(promoted).collect(), is_whole };
        self.link.broker.change_mirror(&request.name, Kind::Promotion(promotion)).await?;
        response.topics = topics.iter().map(|tied| tied.topic.name.clone()).collect();
        Ok(PromoteMirrorResponse { promoted: true, ..response })
    }

    /// Brings over the topics, partitions and settings that are new since the last round.
    async fn last_look(self) -> Result<Layout> {
        let layout = self.link.source.layout().await?;
        self.follow_topics(&layout).await?;
        Ok(layout)
    }

    /// Finds the holdups, makes groups and ACLs follow, and returns where the copies end.
    async fn watch(self, layout: &Layout, topics: &[Tied<'_>], response: &mut PromoteMirrorResponse) -> Result<Ends> {
        let mut before = self.source_bounds(layout, topics).await;
        if !topics.is_empty() {
            sleep_ms(WATCH_MS).await;
        }
        let ends = self.ends(topics).await?;
        let mut after = self.source_bounds(layout, topics).await;
        for Tied { topic, .. } in topics {
            let standings = topic.partitions.iter().map(|partition| {
                let unasked = || Err(crate::peers::unexpected());
                let copied_to = ends.get(&topic.name).and_then(|ends| ends.get(partition.index as usize));
                Standing {
                    before: before.remove(&partition.key()).unwrap_or_else(unasked),
                    after: after.remove(&partition.key()).unwrap_or_else(unasked),
                    copied_to: copied_to.copied().unwrap_or(Offset::NONE),
                }
            });
            response.holdups.extend(holdup(&topic.name, &Vec::from_iter(standings)));
        }
        match self.follow_groups(layout).await {
            Ok(followed) => response.warnings.extend(followed.refusals),
            Err(cause) => response.holdups.push(unanswered("not all groups have followed", cause)),
        }
        match self.follow_acls(layout).await {
            Err(cause) if cause.code.is_retriable() => {
                response.holdups.push(unanswered("the ACLs have not followed", cause))
            }
            outcome => {
                response.warnings.extend(outcome.err().map(|cause| format!("not all ACLs have followed: {cause}")))
            }
        }
        Ok(ends)
    }

    async fn source_bounds(self, layout: &Layout, topics: &[Tied<'_>]) -> BTreeMap<PartitionKey, Result<Bounds>> {
        let mut bounds = BTreeMap::new();
        let mut by_leader = BTreeMap::<&str, (Vec<PartitionKey>, Vec<_>)>::new();
        for Tied { topic, mirroring } in topics {
            for partition in &topic.partitions {
                match layout.locate(&topic.name, &mirroring.source_id, partition.index) {
                    Ok(located) => {
                        by_leader.entry(located.address).or_default().extend([(partition.key(), located.partition)])
                    }
                    Err(error) => drop(bounds.insert(partition.key(), Err(error))),
                }
            }
        }
        let mut calls = Vec::new();
        for (address, (keys, partitions)) in by_leader {
            calls.push(async move { (keys, self.link.source.ask(address, |broker| broker.bounds(partitions)).await) });
        }
        for (keys, answers) in join_all(calls).await {
            let answers = answers.unwrap_or_else(|error| vec![Err(error); keys.len()]);
            bounds.extend(keys.into_iter().zip(answers));
        }
        bounds
    }
}
