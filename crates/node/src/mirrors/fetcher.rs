//! Copying all that one broker here takes from one broker of the source. It carries out what each [`Copier`] says.

use super::Link;
use super::questions::NAMES_PER_CALL;
use crate::broker::Replica;
use futures::future::join_all;
use minikafka_mirror::{
    Copier, FetchLimits, Fetched, Held, Next, Outcome, SettingsOf, SourceFetch, SourcePartition, settings,
};
use minikafka_runtime::{now_ms, sleep_ms, wall_ms, within};
use minikafka_types::api::Isolation;
use minikafka_types::internal::{CopyReport, CopyReports, PartitionKey, copy_report::Finding, mirror_change::Kind};
use minikafka_types::{Error, LeaderEpoch, Millis, Offset, Result};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::{oneshot, watch};

/// A fetcher holds one answer, and what it has made of the last two until that is committed.
const FETCH_BYTES: u32 = 6 << 20;
const PARTITION_BYTES: u32 = 2 << 20;
const LEAST_FETCH_BYTES: u32 = 4 << 10;
const FETCH_WAIT_MS: u32 = 500;
/// Also how long a fetch waits while other partitions are resting.
const RETRY_MS: Millis = 100;
const MAX_RETRY_MS: Millis = 3200;
/// After this, the other partitions go on without one whose followers are slow.
const COMMIT_MS: Millis = 500;
const THROTTLE_STEP_MS: Millis = 5;
const COMPACTION_MS: Millis = 10_000;

#[derive(Clone)]
pub struct Route {
    pub replica: Arc<Replica>,
    pub epoch: LeaderEpoch,
    pub source: SourcePartition,
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.replica, &other.replica) && self.epoch == other.epoch && self.source == other.source
    }
}

struct Copy {
    route: Route,
    copier: Option<Copier>,
    /// Nothing more is fetched until this is committed. It is where the last append began.
    owed: Offset,
    /// The number of the last fetch that brought it something. Kafka fills an answer in the order of the request.
    served_in: u64,
    rests_until: Millis,
    rest_ms: Millis,
    /// The source's `delete.retention.ms`, if it compacts. The copy's own may be overridden, or out of date.
    tombstone_ms: Option<Millis>,
    /// When that is asked for again.
    compaction_due: Millis,
}

/// A partition that is about to be asked for.
struct Asked {
    key: PartitionKey,
    held: Held,
    next: Next,
}

pub struct Fetcher {
    link: Arc<Link>,
    address: String,
    copies: BTreeMap<PartitionKey, Copy>,
    fetches: u64,
    commits: Vec<oneshot::Receiver<Result<()>>>,
    reports: Vec<CopyReport>,
}

impl Copy {
    fn new(route: Route) -> Self {
        Self {
            route,
            copier: None,
            owed: Offset::ZERO,
            served_in: 0,
            rests_until: 0,
            rest_ms: RETRY_MS,
            tombstone_ms: None,
            compaction_due: 0,
        }
    }

    /// Absent while its followers are behind.
    async fn question(&mut self) -> Result<Option<Asked>> {
        let Route { replica, epoch, .. } = &self.route;
        let copier = match &mut self.copier {
            Some(copier) => copier,
            none => none.insert(replica.copier(*epoch).await?),
        };
        let held = replica.held(*epoch)?;
        Ok((held.high_watermark >= self.owed).then(|| Asked { key: replica.key, held, next: copier.next() }))
    }

    /// The next attempt begins by comparing with the source.
    fn rest(&mut self) {
        self.copier = None;
        self.compaction_due = 0;
        self.rests_until = now_ms() + self.rest_ms;
        self.rest_ms = MAX_RETRY_MS.min(2 * self.rest_ms);
    }
}

impl Fetcher {
    pub fn new(link: Arc<Link>, address: String) -> Self {
        Self { link, address, copies: BTreeMap::new(), fetches: 0, commits: Vec::new(), reports: Vec::new() }
    }

    pub async fn run(mut self, mut routes: watch::Receiver<Vec<Route>>) {
        loop {
            if routes.has_changed().unwrap_or(false) {
                self.take_routes(&routes.borrow_and_update());
            }
            let asked = self.questions().await;
            let is_everyone = asked.len() == self.copies.len();
            let (bound_requests, fetches): (Vec<_>, Vec<_>) =
                asked.into_iter().partition(|asked| asked.next == Next::Bounds);
            if bound_requests.is_empty() && fetches.is_empty() {
                within(RETRY_MS, routes.changed()).await.inspect(|_| routes.mark_changed());
                continue;
            }
            let wait_ms = if is_everyone && bound_requests.is_empty() { FETCH_WAIT_MS } else { RETRY_MS as u32 };
            let earlier_commits = std::mem::take(&mut self.commits);
            let pause_until = now_ms() + RETRY_MS;
            let has_asked_bounds = !bound_requests.is_empty();
            self.ask_bounds(bound_requests).await;
            self.fetch(fetches, wait_ms).await;
            self.report().await;
            within(COMMIT_MS, join_all(earlier_commits)).await;
            // A source that answers at once and with nothing new must not be asked without a pause.
            if self.commits.is_empty() && !has_asked_bounds {
                sleep_ms(pause_until.saturating_sub(now_ms())).await;
            }
        }
    }

    fn take_routes(&mut self, routes: &[Route]) {
        let mut old = std::mem::take(&mut self.copies);
        for route in routes {
            let kept = old.remove(&route.replica.key).filter(|copy| copy.route == *route);
            self.copies.insert(route.replica.key, kept.unwrap_or_else(|| Copy::new(route.clone())));
        }
    }

    async fn questions(&mut self) -> Vec<Asked> {
        let now = now_ms();
        let mut asked = Vec::new();
        let mut failed = Vec::new();
        for (key, copy) in self.copies.iter_mut().filter(|(_, copy)| copy.rests_until <= now) {
            match copy.question().await {
                Ok(question) => asked.extend(question),
                Err(error) => failed.push((*key, error)),
            }
        }
        for (key, error) in failed {
            self.on_error(key, error);
        }
        asked
    }

    async fn ask_bounds(&mut self, asked: Vec<Asked>) {
        if asked.is_empty() {
            return;
        }
        let partitions = asked.iter().map(|asked| self.copies[&asked.key].route.source.clone()).collect();
        let answers = self.link.source.ask(&self.address, |broker| broker.bounds(Vec::clone(&partitions))).await;
        self.take_answers(asked, answers, |copier, bounds, held| Ok(copier.on_bounds(bounds, held)));
    }

    /// Leaves out of `asked` those of which the source does not say how it compacts them.
    async fn ask_about_compaction(&mut self, asked: &mut Vec<Asked>) {
        let now = now_ms();
        let due =
            Vec::from_iter(asked.iter().map(|asked| asked.key).filter(|key| self.copies[key].compaction_due <= now));
        let mut topics = Vec::from_iter(due.iter().map(|key| self.copies[key].route.source.topic.clone()));
        topics.dedup();
        let mut found = BTreeMap::new();
        for some in topics.chunks(NAMES_PER_CALL) {
            let answers = self
                .link
                .source
                .ask(&self.address, |broker| broker.settings(SettingsOf::Compaction, some.to_vec()))
                .await;
            found.extend(some.iter().zip(answers.unwrap_or_else(|error| vec![Err(error); some.len()])));
        }
        for key in due {
            let Some(copy) = self.copies.get_mut(&key) else { continue };
            match found.get(&copy.route.source.topic) {
                Some(Ok(settings)) => {
                    copy.tombstone_ms = settings::tombstone_ms(settings);
                    copy.compaction_due = now + COMPACTION_MS;
                }
                Some(Err(error)) => self.on_error(key, error.clone()),
                None => {}
            }
        }
        asked.retain(|asked| self.copies[&asked.key].copier.is_some());
    }

    /// Finds out whether the copy may trust a gap in `fetched`, and puts on record how current it is.
    fn review_currency(&mut self, asked: &mut Asked, fetched: &Fetched, asked_at: i64) {
        let copy = &self.copies[&asked.key];
        let config = copy.route.replica.config();
        let mut progress = self.link.progress.lock();
        let (Some(copier), Some(mirroring)) = (&copy.copier, config.mirrored()) else { return };
        let mut unlisted = minikafka_mirror::CopyProgress::default();
        let currency = &mut progress.get_mut(&asked.key).unwrap_or(&mut unlisted).currency;
        let recorded = mirroring.current_at(asked.key.index);
        let is_empty = copier.end() <= asked.held.resumption.start;
        currency.raise_to(if is_empty { asked_at } else { recorded });
        currency.on_committed(asked.held.high_watermark);
        if let Some(tombstone_ms) = copy.tombstone_ms {
            asked.held.is_outrun = !is_empty && currency.is_outrun(tombstone_ms, wall_ms());
            if currency.is_worth_recording(recorded, tombstone_ms)
                && self.link.context.image().allows_whole_mirrors().is_ok()
            {
                self.reports.push(CopyReport { key: asked.key, finding: Some(Finding::CurrentAt(currency.as_of)) });
            }
        }
        if copier.is_in_step() {
            currency.on_heard(fetched.bounds.high_watermark, asked_at);
        }
    }

    fn follow_trims(&self, starts: Vec<(PartitionKey, Offset)>) {
        let image = self.link.context.image();
        if image.mirrors.get(&self.link.name).is_none_or(|mirror| settings::keeps_its_own(&mirror.configs)) {
            return;
        }
        for (key, start) in starts {
            let Copy { route, copier, .. } = &self.copies[&key];
            if copier.as_ref().is_some_and(Copier::is_in_step) {
                route.replica.trim_as_source(start, route.epoch);
            }
        }
    }

    async fn fetch(&mut self, mut asked: Vec<Asked>, wait_ms: u32) {
        self.ask_about_compaction(&mut asked).await;
        asked.sort_by_key(|asked| self.copies[&asked.key].served_in);
        let wanted = Vec::from_iter(asked.iter().filter_map(|asked| match asked.next {
            Next::Fetch(offset) => {
                Some(SourceFetch { partition: self.copies[&asked.key].route.source.clone(), offset })
            }
            Next::Bounds => None,
        }));
        if wanted.is_empty() {
            return;
        }
        let rate = self.await_throttle().await;
        let bytes =
            rate.map_or(FETCH_BYTES, |rate| (rate / 4).clamp(LEAST_FETCH_BYTES.into(), FETCH_BYTES.into()) as u32);
        let limits = FetchLimits {
            wait_ms,
            bytes,
            partition_bytes: bytes.min(PARTITION_BYTES),
            isolation: Isolation::Uncommitted,
        };
        let asked_at = wall_ms();
        let answers = self.link.source.ask(&self.address, |broker| broker.fetch(Vec::clone(&wanted), limits)).await;
        if let Some(rate) = rate {
            let bytes = answers.iter().flatten().flatten().map(|fetched| fetched.batches.len()).sum();
            self.link.pace.lock().at(rate).on_sent(bytes, rate, now_ms());
        }
        self.fetches += 1;
        let mut starts = Vec::new();
        for (asked, answer) in asked.iter_mut().zip(answers.iter().flatten()) {
            let Ok(fetched) = answer else { continue };
            self.review_currency(asked, fetched, asked_at);
            starts.extend((fetched.bounds.start > Offset::ZERO).then_some((asked.key, fetched.bounds.start)));
        }
        self.take_answers(asked, answers, |copier, fetched, held| copier.on_fetched(&fetched, held));
        self.follow_trims(starts);
    }

    /// Returns the rate, if there is one.
    async fn await_throttle(&self) -> Option<u64> {
        loop {
            let rate = self.link.context.image().mirrors.get(&self.link.name)?.throttle_at(wall_ms());
            if !self.link.pace.lock().at(rate).is_paused(now_ms()) {
                return (rate > 0).then_some(rate);
            }
            sleep_ms(THROTTLE_STEP_MS).await;
        }
    }

    fn take_answers<T>(
        &mut self,
        asked: Vec<Asked>,
        answers: Result<Vec<Result<T>>>,
        take: impl Fn(&mut Copier, T, Held) -> Result<Outcome>,
    ) {
        let answers = match answers {
            Ok(answers) => answers,
            // The source may come back with less than it had, so every copier is in doubt.
            Err(error) => {
                return Vec::from_iter(self.copies.keys().copied())
                    .into_iter()
                    .for_each(|key| self.on_error(key, error.clone()));
            }
        };
        for (Asked { key, held, next }, answer) in asked.into_iter().zip(answers) {
            let Some(copier) = self.copies.get_mut(&key).and_then(|copy| copy.copier.as_mut()) else { continue };
            let old_end = copier.end();
            let outcome = answer.and_then(|answer| take(copier, answer, held));
            if let Err(error) = outcome.and_then(|outcome| self.carry_out(key, outcome, old_end, &next)) {
                self.on_error(key, error);
            }
        }
    }

    fn carry_out(&mut self, key: PartitionKey, outcome: Outcome, old_end: Offset, asked_for: &Next) -> Result<()> {
        let Some(copy) = self.copies.get_mut(&key) else { return Ok(()) };
        match outcome {
            Outcome::Nothing => {}
            Outcome::Append(batches) => {
                let bytes = batches.len() as u64;
                self.commits.push(copy.route.replica.append_copies(batches, copy.route.epoch)?);
                self.link.copied_bytes.fetch_add(bytes, Relaxed);
                copy.owed = old_end;
                copy.served_in = self.fetches;
            }
            Outcome::Report(finding) => {
                if matches!(finding, Finding::Divergence(_)) {
                    self.link.misrouted.notify_one();
                }
                self.reports.push(CopyReport { key, finding: Some(finding) });
                copy.rest();
            }
        }
        if let Some(copier) = copy.copier.as_mut() {
            for transaction in copier.take_commits() {
                self.link.commits.lock().add(transaction);
            }
            if *asked_for != Next::Bounds {
                copy.rest_ms = RETRY_MS;
            }
            if let Some(progress) = self.link.progress.lock().get_mut(&key) {
                progress.on_heard(copier, now_ms());
            }
        }
        Ok(())
    }

    fn on_error(&mut self, key: PartitionKey, error: Error) {
        if let Some(copy) = self.copies.get_mut(&key) {
            copy.rest();
        }
        if let Some(progress) = self.link.progress.lock().get_mut(&key) {
            progress.trouble = error.message;
        }
        self.link.misrouted.notify_one();
    }

    /// A report that is lost is made again by the next copier.
    async fn report(&mut self) {
        let reports = std::mem::take(&mut self.reports);
        if !reports.is_empty()
            && let Err(error) =
                self.link.broker.change_mirror(&self.link.name, Kind::Reports(CopyReports { reports })).await
        {
            tracing::debug!("mirror {} cannot report: {error}", self.link.name);
        }
    }
}
