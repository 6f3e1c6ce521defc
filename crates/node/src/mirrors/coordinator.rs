//! The rounds in which one broker makes all but a mirror's records follow its source.

use super::Destination;
use super::Link;
use super::inventory::Inventory;
use super::questions::NAMES_PER_CALL;
use super::round::{Agenda, Round};
use minikafka_metadata::{Draft, access::check_acl};
use minikafka_mirror::{Selection, SettingsOf, SourceMetadata, plan};
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::api::{Fate, MirrorFinding};
use minikafka_types::internal::{Mirror, MirrorPlan, SourceAcls, mirror_change::Kind};
use minikafka_types::{Error, Millis, Result};
use std::collections::HashSet;
use std::sync::Arc;

/// Between rounds. A large source is asked less often.
const PAUSE_MS: std::ops::RangeInclusive<Millis> = 1000..=10_000;
/// Kafka logs each call that it denies, so those that it may deny are made less often.
const INVENTORY_MS: Millis = 10_000;
const MAX_FINDINGS: usize = 50;

#[derive(Clone, Copy)]
pub struct MirrorCoordinator<'a> {
    pub destination: &'a Destination,
    pub link: &'a Link,
}

pub(super) fn held_back_by(level: Error) -> MirrorFinding {
    Fate::StaysBehind.of(format!("share groups, the settings of groups, transactional ids, quotas and users: {level}"))
}

pub(super) async fn run(destination: Arc<Destination>, link: Arc<Link>) {
    let id = link.context.config.id;
    let mut applied = link.context.applied.subscribe();
    loop {
        if link.context.image().mirror_coordinator() != Some(id) {
            *link.round.lock() = Round::default();
            *link.turn.lock().await = Agenda::default();
            drop(applied.wait_for(|image| image.mirror_coordinator() == Some(id)).await);
        }
        let began = now_ms();
        Box::pin(MirrorCoordinator { destination: &destination, link: &link }.make_round(&mut *link.turn.lock().await))
            .await;
        sleep_ms((4 * (now_ms() - began)).clamp(*PAUSE_MS.start(), *PAUSE_MS.end())).await;
    }
}

impl MirrorCoordinator<'_> {
    async fn make_round(self, agenda: &mut Agenda) {
        let problems = match self.link.source.layout().await {
            Err(cause) => vec![format!("the source does not answer: {cause}")],
            Ok(layout) => self.follow_all(&layout, agenda).await,
        };
        let mut round = self.link.round.lock();
        round.problems = [problems, round.followed.refusals.clone()].concat();
        round.troubled_since = (!round.problems.is_empty()).then(|| round.troubled_since.unwrap_or_else(now_ms));
    }

    /// Returns its problems.
    async fn follow_all(self, layout: &SourceMetadata, agenda: &mut Agenda) -> Vec<String> {
        let mut problems = Vec::new();
        let mut note =
            |what: &str, outcome: Result<()>| problems.extend(outcome.err().map(|cause| format!("{what}: {cause}")));
        note("topics do not follow", self.follow_topics(layout).await);
        note("late records cannot be looked for", self.watch_for_latecomers(layout).await);
        let groups = async { self.follow_groups(self.read_snapshot(layout).await?, &mut agenda.backlog).await };
        note("not all groups follow", groups.await);
        note("not all ACLs follow", self.follow_acls(layout).await);
        if now_ms() >= agenda.next_inventory {
            let taken = self.take_inventory(layout).await;
            agenda.next_inventory = if taken.is_ok() { now_ms() + INVENTORY_MS } else { 0 };
            note("quotas, users or the settings of groups do not follow", taken.map(drop));
        }
        problems
    }

    pub async fn follow_topics(self, layout: &SourceMetadata) -> Result<()> {
        let Link { name, source, broker, .. } = self.link;
        let image = self.link.context.image();
        let mirror = image.mirror(name)?;
        if mirror.promoted {
            return Ok(());
        }
        let wanted = plan::wanted(&image, mirror, layout, &Selection::of(mirror)?);
        let settings = source.settings(layout, SettingsOf::Topics, &wanted).await?;
        let MirrorPlan { mut topics, mut withdrawn } = plan::topics(&image, mirror, layout, &settings);
        while !topics.is_empty() || !withdrawn.is_empty() {
            let topics = topics.drain(..NAMES_PER_CALL.min(topics.len())).collect();
            broker
                .change_mirror(name, Kind::Plan(MirrorPlan { topics, withdrawn: std::mem::take(&mut withdrawn) }))
                .await?;
        }
        Ok(())
    }

    /// Makes quotas, users and the settings of groups follow. Returns whether the source may hide records or offsets.
    pub(super) async fn take_inventory(self, layout: &SourceMetadata) -> Result<bool> {
        let image = self.link.context.image();
        let mirror = image.mirror(&self.link.name)?;
        let config = &self.link.context.config;
        let mut inventory = Inventory::new(&self.link.source, layout, mirror);
        inventory.find_hidden().await?;
        let mut belongings = inventory.belongings(&image, config).await?;
        let Inventory { mut findings, hides_data, .. } = inventory;
        let absent = plan::absent(&image, mirror, layout, &Selection::of(mirror)?);
        findings.extend(
            absent.iter().map(|name| Fate::StaysBehind.of(format!("topic {name}: the source does not show it"))),
        );

        if let Err(level) = image.allows_whole_mirrors() {
            findings.push(held_back_by(level));
        } else {
            let mut trial = Draft::new(&image, 0);
            let left_behind = trial.follow_belongings(Mirror::clone(mirror), &belongings, &config.policy);
            findings.extend(left_behind.into_iter().map(|text| Fate::StaysBehind.of(text)));
            if trial.finish().is_some() {
                belongings.groups.retain(|one| {
                    !one.values.is_empty() || image.groups_with_settings().any(|name| *name == one.group)
                });
                self.link.broker.change_mirror(&mirror.name, Kind::Belongings(belongings)).await?;
            }
        }
        if let more @ 1.. = findings.len().saturating_sub(MAX_FINDINGS) {
            findings.truncate(MAX_FINDINGS);
            findings.push(Fate::StaysBehind.of(format!("{more} more, which `minikafka mirror check` lists")));
        }
        self.link.round.lock().findings = findings;
        Ok(hides_data)
    }

    pub(super) async fn follow_acls(self, layout: &SourceMetadata) -> Result<()> {
        let image = self.link.context.image();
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
