//! Promoting topics: a last look at the source, and then one change of the metadata.

use super::MirrorCoordinator;
use super::round::Backlog;
use futures::future::join_all;
use minikafka_metadata::{Image, mirrors::Tied};
use minikafka_mirror::promotion::{Standing, WATCH_MS, holdup};
use minikafka_mirror::{Selection, Snapshot, SourceMetadata, plan};
use minikafka_runtime::{now_ms, sleep_ms, wall_ms, within};
use minikafka_types::api::{Holdup, HoldupKind, Isolation, MirrorState, PromoteMirrorRequest, PromoteMirrorResponse};
use minikafka_types::internal::{FindCommits, FoundCommits, ProducerIdAndEpoch, PromotedTopic, Promotion};
use minikafka_types::internal::{mirror_change::Kind, peer_request::Body, peer_response::Body as Answer};
use minikafka_types::{Error, Millis, Offset, Result, ensure, error};
use std::collections::BTreeSet;

/// A forced promotion takes at most these and a look at the layout, which together fit into a client's patience.
const TURN_MS: Millis = 1000;
const FINISH_MS: Millis = 10_000;
const LOOK_MS: Millis = 9000;
const FIND_COMMITS_MS: Millis = 2000;
/// How long offsets wait for topics that are not being promoted, and so are still written.
const OTHER_TOPICS_MS: Millis = 3000;
const POLL_MS: Millis = 50;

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

/// A pattern with a slip in it must not pass for a finished move.
fn unmatched(image: &Image, name: &str, layout: &SourceMetadata) -> Result<Vec<String>> {
    let mirror = image.mirror(name)?;
    let absent = plan::absent(image, mirror, layout, &Selection::of(mirror)?);
    let mut reasons = Vec::from_iter(absent.iter().map(|topic| format!("the source does not show the topic {topic}")));
    let has_nothing = mirror.left_out.is_empty() && image.topics_tied_to(name).next().is_none();
    if has_nothing && !mirror.topic_regex.is_empty() {
        reasons.push(format!("no topic of the source matches {}", mirror.topic_regex));
    }
    Ok(reasons)
}

impl MirrorCoordinator<'_> {
    pub async fn promote(self, request: &PromoteMirrorRequest) -> Result<PromoteMirrorResponse> {
        // A round may be waiting for a source that is gone. One that goes on beside a promotion does no harm.
        let turn = self.link.turn.lock();
        let mut turn = if request.force { within(TURN_MS, turn).await } else { Some(turn.await) };
        let mut spare = Backlog::default();
        let backlog = turn.as_mut().map_or(&mut spare, |agenda| &mut agenda.backlog);
        chosen(&self.link.context.image(), request)?;

        let mut response = PromoteMirrorResponse::default();
        let looked = match self.link.source.layout().await {
            Ok(layout) if request.force => {
                within(FINISH_MS, self.finish_transactions()).await;
                let looked = within(LOOK_MS, self.look(&layout, request, backlog, &mut response)).await;
                looked.unwrap_or_else(|| Err(error!(TimedOut, "it is too slow")))
            }
            Ok(layout) => self.look(&layout, request, backlog, &mut response).await,
            Err(cause) => Err(cause),
        };
        let hides_data = *looked.as_ref().unwrap_or(&false);
        let layout_failed = looked.is_err();
        response.holdups.extend(looked.err().map(|cause| unanswered("the source does not answer", cause)));

        let image = self.link.context.image();
        let topics = chosen(&image, request)?;
        let is_whole = request.topics.is_empty();
        let mut obstacles = halted(&image, request, &topics)?;
        if let Some(layout) = self.link.source.last_layout().filter(|_| is_whole && !layout_failed) {
            obstacles.extend(unmatched(&image, &request.name, &layout)?);
        }
        let is_done = topics.is_empty() && (!is_whole || image.mirror(&request.name)?.promoted);
        if !request.force && !is_done {
            obstacles
                .first()
                .map_or(Ok(()), |first| Err(error!(InvalidRequest, "{first}; mend that, or promote with --force")))?;
            ensure!(
                !hides_data || request.leave_hidden,
                InvalidRequest,
                "the source hides topics or groups from the mirror's user, as `minikafka mirror status {}` shows: grant it \
                 Describe on them, leave the topics out with --exclude, or promote with --leave-hidden",
                request.name
            );
        }
        response.warnings.extend(obstacles);
        if is_done {
            response.warnings.extend(response.holdups.drain(..).map(|holdup| holdup.text));
        }
        if !response.holdups.is_empty() && !request.force {
            return Ok(response);
        }

        let committed = if response.holdups.is_empty() { Vec::new() } else { self.open_yet_committed().await };
        let ends = self.ends(&topics, Isolation::Uncommitted).await?;
        let promoted = |tied: &Tied| PromotedTopic {
            id: tied.topic.id,
            ends: ends.get(&tied.topic.name).cloned().unwrap_or_default(),
        };
        let promotion = Promotion { topics: topics.iter().map(promoted).collect(), is_whole, committed };
        self.link.broker.change_mirror(&request.name, Kind::Promotion(promotion)).await?;
        response.topics = topics.iter().map(|tied| tied.topic.name.clone()).collect();
        Ok(PromoteMirrorResponse { promoted: true, ..response })
    }

    /// What the brokers that answer in time know.
    async fn find_commits(self, in_doubt: Vec<ProducerIdAndEpoch>) -> Vec<FoundCommits> {
        let context = &self.link.context;
        let image = context.image();
        let request = Body::FindCommits(FindCommits { mirror: self.link.name.clone(), in_doubt: in_doubt.clone() });
        let others = image
            .live_brokers()
            .filter(|broker| broker.id != context.config.id && image.allows_whole_mirrors().is_ok());
        let answers = join_all(
            others.map(|broker| context.ask_broker(&context.data_peers, broker.id, request.clone(), FIND_COMMITS_MS)),
        )
        .await;
        let mut all_found = vec![self.link.find_commits(&in_doubt)];
        for answer in answers {
            if let Ok(Answer::FoundCommits(found)) = answer {
                all_found.push(found);
            }
        }
        all_found
    }

    /// The transactions that are open in one copy, and whose commit is in another.
    async fn open_yet_committed(self) -> Vec<ProducerIdAndEpoch> {
        let mut open = Vec::from_iter(self.find_commits(Vec::new()).await.into_iter().flat_map(|found| found.open));
        open.sort_by_key(|transaction| (transaction.id, transaction.epoch));
        open.dedup();
        if open.is_empty() {
            return open;
        }
        self.find_commits(open).await.into_iter().flat_map(|found| found.committed).collect()
    }

    /// Returns the topic that is still short when patience ends.
    async fn await_copies(self, snapshot: &Snapshot, patience_ms: Millis) -> Result<Option<String>> {
        let deadline = now_ms() + patience_ms;
        loop {
            let awaited = snapshot.awaited(&self.stable_ends().await?).cloned();
            if awaited.is_none() || now_ms() >= deadline {
                return Ok(awaited);
            }
            sleep_ms(POLL_MS).await;
        }
    }

    /// Partitions are copied independently, so a transaction that is in one may be missing from another. Only the source
    /// knows where the rest of it is, and so the way to have it whole is to copy, at full speed, all that is there now.
    async fn finish_transactions(self) -> Result<()> {
        let mut aim = self.with_ends(Vec::new(), Vec::new(), wall_ms()).await?;
        let image = self.link.context.image();
        let is_copying = |tied: Tied| tied.mirroring.state() == MirrorState::Copying;
        aim.source_ends.retain(|topic, _| image.tied_topic(&self.link.name, topic).is_some_and(is_copying));
        let topics = Vec::from_iter(image.topics_tied_to(&self.link.name));

        if image.mirror(&self.link.name)?.bytes_per_second > 0 && image.allows_whole_mirrors().is_ok() {
            self.link
                .broker
                .change_mirror(&self.link.name, Kind::UnthrottleUntil(wall_ms() + FINISH_MS as i64))
                .await?;
        }
        while aim.awaited(&self.ends(&topics, Isolation::Uncommitted).await?).is_some() {
            sleep_ms(POLL_MS).await;
        }
        Ok(())
    }

    /// Makes all follow that can, and finds the holdups. Returns whether the source may hide records or offsets.
    async fn look(
        self,
        layout: &SourceMetadata,
        request: &PromoteMirrorRequest,
        backlog: &mut Backlog,
        response: &mut PromoteMirrorResponse,
    ) -> Result<bool> {
        self.follow_topics(layout).await?;
        let image = self.link.context.image();
        let topics = chosen(&image, request)?;
        // What takes long is done within the watch, so that it adds nothing to the producers' pause.
        let (holdups, inventory, acls) =
            futures::join!(self.watch(layout, &topics), self.take_inventory(layout), self.follow_acls(layout));
        response.holdups.extend(holdups?);
        match acls {
            Err(cause) if cause.code.is_retriable() => {
                response.holdups.push(unanswered("the ACLs have not followed", cause))
            }
            outcome => {
                response.warnings.extend(outcome.err().map(|cause| format!("not all ACLs have followed: {cause}")))
            }
        }
        if response.holdups.is_empty() || request.force {
            let held_up = self.follow_groups_now(layout, backlog).await;
            response
                .holdups
                .extend(held_up.unwrap_or_else(|cause| Some(unanswered("not all groups have followed", cause))));
        }
        // The settings of a topic that was made during the watch have not been looked at, nor its records.
        if let Some(latest) = self.link.source.last_layout().filter(|_| request.topics.is_empty()) {
            let mirror = image.mirror(&request.name)?;
            let wanted = plan::wanted(&image, mirror, &latest, &Selection::of(mirror)?);
            let is_new =
                |name: &&String| image.tied_topic(&mirror.name, name).is_none() && !mirror.refused.contains_key(*name);
            let text = |name| format!("topic {name} has not been copied yet");
            let new = wanted.iter().filter(is_new).filter(|_| !mirror.promoted);
            response.holdups.extend(new.map(|name| Holdup {
                topic: name.clone(),
                text: text(name),
                ..Default::default()
            }));
        }
        let round = self.link.round.lock().clone();
        response.warnings.extend(round.followed.refusals);
        response
            .warnings
            .extend(round.findings.iter().map(|finding| format!("{}: {}", finding.fate().name(), finding.text)));
        let lacking = topics
            .iter()
            .filter(|tied| tied.mirroring.state() == MirrorState::Copying && !tied.mirroring.reason().is_empty());
        response.warnings.extend(lacking.map(|tied| format!("topic {}: {}", tied.topic.name, tied.mirroring.reason())));
        inventory
    }

    async fn follow_groups_now(self, layout: &SourceMetadata, backlog: &mut Backlog) -> Result<Option<Holdup>> {
        let snapshot = self.read_snapshot(layout).await?;
        let patience_ms = if snapshot.is_empty() { 0 } else { OTHER_TOPICS_MS };
        let awaited = self.await_copies(&snapshot, patience_ms).await?.filter(|_| !snapshot.is_empty());
        let Some(topic) = awaited else { return self.apply(snapshot, backlog).await.map(|()| None) };
        let text = format!(
            "the offsets of groups wait for {topic}, which may hold their output and has not been copied whole"
        );
        Ok(Some(Holdup { topic, kind: HoldupKind::Behind.into(), text, records_left: 0 }))
    }

    async fn watch(self, layout: &SourceMetadata, topics: &[Tied<'_>]) -> Result<Vec<Holdup>> {
        let same = topics.iter().filter(|tied| plan::is_same_topic(**tied, layout));
        let names = Vec::from_iter(same.map(|tied| tied.topic.name.clone()));
        let before = self.link.source.bounds(layout, &names).await;
        if !topics.is_empty() {
            sleep_ms(WATCH_MS).await;
        }
        let ends = self.ends(topics, Isolation::Uncommitted).await?;
        let after = self.link.source.bounds(layout, &names).await;
        let holdups = topics.iter().filter_map(|Tied { topic, .. }| {
            let unshown = || Err(error!(UnknownTopicOrPartition, "the source does not show it"));
            let standings = (0..topic.partitions.len()).map(|index| {
                let [before, after] = [&before, &after].map(|all| all.get(&topic.name)?.get(index).cloned());
                let copied_to = ends.get(&topic.name).and_then(|ends| ends.get(index)).copied();
                Standing {
                    before: before.unwrap_or_else(unshown),
                    after: after.unwrap_or_else(unshown),
                    copied_to: copied_to.unwrap_or(Offset::NONE),
                }
            });
            holdup(&topic.name, &Vec::from_iter(standings))
        });
        Ok(holdups.collect())
    }
}
