//! Taking records as from a queue, beside the other members of a share group.

use crate::{Client, backoff::backoff_ms};
use minikafka_runtime::{Task, now_ms, random, sleep_ms, spawn, within};
use minikafka_types::api::*;
use minikafka_types::{Code, Error, Millis, Result, Start, ensure};
use std::collections::BTreeMap;
use tokio::sync::watch;

const WAIT_MS: Millis = 2000;
const CALL_MS: Millis = 10_000;
const HEARTBEAT_CALL_MS: Millis = 2500;

/// Settings of a [`ShareConsumer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShareOptions {
    /// Where a group begins in a partition that is new to it, unless it has set `share.auto.offset.reset`: at the
    /// beginning, the end or a time. The beginning.
    pub start: Start,
    /// How many records are taken at once. 500.
    pub max_records: u32,
    /// Finish when there is nothing to take.
    pub stop_when_idle: bool,
    /// Which records of transactions to take, unless the group has set `share.isolation.level`. Only committed ones.
    pub isolation: Isolation,
}

impl Default for ShareOptions {
    fn default() -> Self {
        Self { start: Start::Beginning, max_records: 500, stop_when_idle: false, isolation: Isolation::Committed }
    }
}

/// A record that is this member's until it gives its verdict, or the lock runs out.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Taken {
    pub partition: i32,
    pub record: Record,
    /// 1 the first time.
    pub delivery_count: u32,
}

/// A member of a share group. It takes nothing ahead of [`Self::next_batch`], so no lock runs while records wait here.
pub struct ShareConsumer {
    client: Client,
    topic: TopicInfo,
    /// Without partitions and waiting.
    fetch: ShareFetchRequest,
    stops_when_idle: bool,
    /// Absent until the member has joined.
    assigned: watch::Receiver<Option<Result<Vec<i32>>>>,
    /// By partition and offset.
    verdicts: BTreeMap<i32, BTreeMap<i64, Verdict>>,
    /// The partitions that it may hold records of.
    used: Vec<i32>,
    /// The partition whose leader is asked next.
    turn: usize,
    heartbeat: ShareGroupHeartbeatRequest,
    _heartbeats: Task,
}

async fn keep_membership(
    client: Client,
    mut request: ShareGroupHeartbeatRequest,
    assigned: watch::Sender<Option<Result<Vec<i32>>>>,
) {
    let cluster = &client.cluster;
    let mut working = now_ms();
    loop {
        match cluster.ask(&cluster.any_address(), request.clone(), HEARTBEAT_CALL_MS).await {
            Ok(answer) => {
                working = now_ms();
                request.member_epoch = answer.member_epoch;
                let partitions = Some(Ok(answer.assigned.iter().map(|at| at.partition).collect()));
                assigned.send_if_modified(|known| std::mem::replace(known, partitions) != *known);
                sleep_ms(answer.heartbeat_interval_ms.into()).await;
            }
            Err(error) if matches!(error.code, Code::UnknownMemberId | Code::FencedMemberEpoch) => {
                request.member_epoch = 0
            }
            Err(error) if error.code.is_retriable() && now_ms() < working + client.timeout_ms => {
                cluster.move_on();
                sleep_ms(50).await;
            }
            Err(error) => return drop(assigned.send_replace(Some(Err(error)))),
        }
    }
}

impl Client {
    /// Joins the share group `group` to take records from `topic`.
    pub async fn share_consumer(&self, group: &str, topic: &str, options: ShareOptions) -> Result<ShareConsumer> {
        let (begin, begin_timestamp) = match options.start {
            Start::End => (Seek::End, 0),
            Start::Time(at) => (Seek::Time, at),
            _ => (Seek::Start, 0),
        };
        let is_place = !matches!(options.start, Start::Offset(_) | Start::BeforeEnd(_));
        ensure!(
            is_place,
            InvalidRequest,
            "a share group begins at the start, the end or a time; `group reset` sets offsets"
        );
        let info = self.track(topic).await?;
        let member_id = format!("minikafka-{:016x}", random());
        let heartbeat = ShareGroupHeartbeatRequest {
            group: group.into(),
            member_id: member_id.clone(),
            topics: Some(TopicNames { names: vec![topic.into()] }),
            client_id: self.client_id.to_string(),
            ..Default::default()
        };
        let (sender, assigned) = watch::channel(None);
        Ok(ShareConsumer {
            client: self.clone(),
            topic: TopicInfo::clone(&info),
            fetch: ShareFetchRequest {
                group: group.into(),
                member_id,
                max_records: options.max_records.max(1),
                begin: Some(begin.into()),
                isolation: options.isolation.into(),
                begin_timestamp,
                retry_token: random(),
                ..Default::default()
            },
            stops_when_idle: options.stop_when_idle,
            assigned,
            verdicts: BTreeMap::new(),
            used: Vec::new(),
            turn: 0,
            _heartbeats: spawn(keep_membership(self.clone(), heartbeat.clone(), sender)),
            heartbeat,
        })
    }
}

/// The partitions that one broker leads.
struct Led {
    address: String,
    partitions: Vec<i32>,
}

impl ShareConsumer {
    /// Gives a verdict, which counts from the next [`Self::commit`] or [`Self::next_batch`]. A record without one
    /// comes back once its lock has run out.
    pub fn acknowledge(&mut self, taken: &Taken, verdict: Verdict) {
        self.verdicts.entry(taken.partition).or_default().insert(taken.record.offset, verdict);
    }

    /// Changes how many records are taken at once.
    pub fn set_max_records(&mut self, max_records: u32) {
        self.fetch.max_records = max_records.max(1);
    }

    /// Sends the verdicts. Once it succeeds, no accepted record comes back. After `InvalidRecordState`, a lock had
    /// run out, and the records of that partition go to some member again.
    pub async fn commit(&mut self) -> Result<()> {
        self.send_verdicts(false).await
    }

    async fn send_verdicts(&mut self, release_rest: bool) -> Result<()> {
        for partition in self.used.iter().filter(|_| release_rest) {
            self.verdicts.entry(*partition).or_default();
        }
        if self.verdicts.is_empty() {
            return Ok(());
        }
        let partitions = self.verdicts.iter().map(|(partition, verdicts)| {
            let verdicts = Vec::from_iter(verdicts);
            let runs = verdicts.chunk_by(|one, next| (one.0 + 1, one.1) == (*next.0, next.1));
            let acknowledgements = runs.map(|run| Acknowledgement {
                first_offset: *run[0].0,
                last_offset: *run[run.len() - 1].0,
                verdict: (*run[0].1).into(),
            });
            SharePartition {
                topic: self.topic.name.clone(),
                partition: *partition,
                acknowledgements: acknowledgements.collect(),
            }
        });
        let ShareFetchRequest { group, member_id, .. } = self.fetch.clone();
        let request = ShareAcknowledgeRequest { group, member_id, partitions: partitions.collect(), release_rest };
        let cluster = &self.client.cluster;
        let attempt = |left_ms: Millis, _| {
            let request = request.clone();
            async move {
                let answer = cluster.ask(&cluster.any_address(), request, left_ms.min(CALL_MS)).await;
                let outcomes = answer.inspect_err(|_| cluster.move_on())?.outcomes;
                let errors = outcomes.into_iter().filter_map(|outcome| outcome.error.map(Error::from));
                errors.max_by_key(|error| error.code.is_retriable()).map_or(Ok(()), Err)
            }
        };
        let outcome = self.client.retry(attempt).await;
        self.verdicts.clear();
        outcome
    }

    /// By broker, beginning with the one whose turn it is.
    fn leaders(&self, mut partitions: Vec<i32>) -> Result<Vec<Led>> {
        let known = self.client.cluster.known.borrow();
        let name = &self.topic.name;
        ensure!(known.topic(name)?.id == self.topic.id, UnknownTopicOrPartition, "topic {name:?} was deleted");
        let first = self.turn % partitions.len().max(1);
        partitions.rotate_left(first);
        let mut leaders = Vec::<Led>::new();
        let mut offline = None;
        for partition in partitions {
            match known.leader(name, partition) {
                Ok((address, _)) => match leaders.iter_mut().find(|led| led.address == *address) {
                    Some(led) => led.partitions.push(partition),
                    None => leaders.push(Led { address: address.clone(), partitions: vec![partition] }),
                },
                Err(error) => offline = Some(error),
            }
        }
        offline.filter(|_| leaders.is_empty() || self.stops_when_idle).map_or(Ok(leaders), Err)
    }

    async fn ask(&self, led: &Led, max_wait_ms: Millis, only_wait: bool) -> Result<ShareFetchResponse> {
        let place =
            |partition: &i32| TopicPartition { topic: self.topic.name.clone(), partition: *partition, topic_id: 0 };
        let partitions = led.partitions.iter().map(place).collect();
        let request =
            ShareFetchRequest { partitions, max_wait_ms: max_wait_ms as u32, only_wait, ..self.fetch.clone() };
        let mut known = self.client.cluster.known.subscribe();
        let is_gone =
            async { drop(known.wait_for(|known| known.brokers.values().all(|one| *one != led.address)).await) };
        tokio::select! {
            biased;
            answer = self.client.cluster.ask(&led.address, request, CALL_MS) => answer,
            () = is_gone => Err(Error::new(Code::NotLeader, format!("the broker at {} was fenced", led.address))),
        }
    }

    /// Asks each leader in turn, and if none has anything, waits until one may.
    async fn take(&mut self, partitions: Vec<i32>) -> Result<Vec<SharedRecord>> {
        self.used = Vec::from_iter(std::collections::BTreeSet::from_iter(self.used.iter().chain(&partitions).copied()));
        let leaders = self.leaders(partitions)?;
        let waits_in_fetch = leaders.len() == 1 && !self.stops_when_idle;
        for led in &leaders {
            // After an error the turn and the token stay, so the retry frees what a lost answer held.
            let records = self.ask(led, if waits_in_fetch { WAIT_MS } else { 0 }, false).await?.records;
            if !records.is_empty() {
                self.turn += 1;
                self.fetch.retry_token = random();
                return Ok(records);
            }
        }
        if leaders.is_empty() && !self.stops_when_idle {
            within(WAIT_MS, self.assigned.changed()).await;
        } else if !waits_in_fetch && !self.stops_when_idle {
            futures::future::select_all(leaders.iter().map(|led| Box::pin(self.ask(led, WAIT_MS, true)))).await.0?;
        }
        Ok(Vec::new())
    }

    /// Commits, and takes the next records. `None` once the options say to finish.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Taken>>> {
        self.commit().await?;
        let mut working = now_ms();
        let mut failures = 0;
        loop {
            let assigned = self.assigned.wait_for(Option::is_some).await.map_err(|_| crate::client::closed())?.clone();
            match self.take(assigned.unwrap_or(Ok(Vec::new()))?).await {
                Ok(records) if !records.is_empty() => {
                    let taken = |SharedRecord { partition, record, delivery_count, .. }| Taken {
                        partition,
                        record: record.unwrap_or_default(),
                        delivery_count,
                    };
                    return Ok(Some(records.into_iter().map(taken).collect()));
                }
                Ok(_) if self.stops_when_idle => return Ok(None),
                Ok(_) => (working, failures) = (now_ms(), 0),
                Err(error) if error.code.is_retriable() && now_ms() < working + self.client.timeout_ms => {
                    failures += 1;
                    sleep_ms(backoff_ms(failures)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Commits, releases every record that has no verdict, and leaves the group.
    pub async fn close(mut self) -> Result<()> {
        let committed = self.send_verdicts(true).await;
        drop(self._heartbeats);
        let cluster = &self.client.cluster;
        let leave = ShareGroupHeartbeatRequest { member_epoch: -1, ..self.heartbeat };
        // If this is lost, the session runs out instead.
        let _ = cluster.ask(&cluster.any_address(), leave, HEARTBEAT_CALL_MS).await;
        committed
    }
}
