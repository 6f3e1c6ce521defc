//! A share group member's request to a broker: one call to the coordinator hands verdicts in and takes records, which
//! the broker then reads from its own log.

mod calls;
mod dead_letters;
mod grpc;
mod packing;
mod sessions;

use crate::access::Authorizer;
use crate::broker::{Asked, DirtySet, Replica, ServedBy, Watcher};
use crate::caller::Caller;
use crate::context::Context;
use crate::coordinator::Locator;
use crate::fetch::Fetch;
use crate::fetch::{PartitionRef, limit};
use crate::forwarding::Forwarder;
use crate::groups::Groups;
use crate::local_replicas::LocalReplicas;
use crate::produce::Produce;
use crate::quotas::Quotas;
use crate::{call::MAX_WAIT_MS, groups::topic_of, metrics::Direction, peers::unexpected};
use bytes::Bytes;
use minikafka_groups::{Coordinator, share::Rules};
use minikafka_metadata::group_config::*;
use minikafka_record::batch;
use minikafka_record::control::Aborted;
use minikafka_runtime::{now_ms, sleep_ms, wall_ms, within};
use minikafka_types::api::*;
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::{Code, Error, Millis, Offset, Result};
use packing::Packing;
use sessions::ShareSessions;
use std::sync::Arc;

/// Nothing tells a leader that a lock has run out, so a waiting fetch asks this often.
const POLL_MS: Millis = 250;
/// A coordinator that has failed is replaced well within this.
const COORDINATOR_MS: Millis = 5000;
const RETRY_MS: Millis = 20;
const MAX_RECORDS: u32 = 10_000;

/// What a member wants done in one partition.
pub struct SharePartitionRequest {
    pub partition_ref: PartitionRef,
    pub acknowledgements: Vec<Acknowledgement>,
    /// Whatever else it holds there goes to others.
    pub release_rest: bool,
    pub wants_records: bool,
}

#[derive(Default)]
pub struct ShareRequest {
    pub group: String,
    pub member_id: String,
    pub partition_requests: Vec<SharePartitionRequest>,
    /// 0 only waits until there is something to take.
    pub max_records: u32,
    pub max_bytes: u32,
    pub max_wait_ms: u32,
    /// With its timestamp. It counts unless the group has a setting of its own.
    pub begin: Option<(Seek, i64)>,
    /// Likewise. Absent: Kafka's default, which shows aborted records.
    pub isolation: Option<Isolation>,
    pub retry_token: u64,
}

/// The outcome of a [`SharePartitionRequest`].
pub struct SharePartitionAnswer {
    pub partition_ref: PartitionRef,
    pub acknowledged: Result<()>,
    pub fetched: Result<()>,
    /// They can hold more than was delivered.
    pub batches: Bytes,
    pub deliveries: Vec<Delivery>,
}

#[derive(Default)]
pub struct ShareAnswer {
    pub lock_ms: Millis,
    /// In the order of the partition requests.
    pub partitions: Vec<SharePartitionAnswer>,
    pub is_available: bool,
}

/// One partition request, while it is being carried out.
struct Slot {
    answer: SharePartitionAnswer,
    topic: Arc<str>,
    /// What the coordinator has yet to hear.
    work: QueueWork,
    /// Present while records are wanted.
    replica: Option<Arc<Replica>>,
    watcher: Arc<Watcher>,
    begin_offset: Option<i64>,
}

impl Slot {
    fn has_work(&self) -> bool {
        let QueueWork { unsent, void, acknowledgements, release_rest, fetchable, .. } = &self.work;
        !unsent.is_empty() || !void.is_empty() || !acknowledgements.is_empty() || *release_rest || fetchable.is_some()
    }

    fn fail(&mut self, error: Error) {
        self.replica = None;
        self.answer.fetched = Err(error);
    }

    fn asking(&self, offset: i64, before: Option<i64>, max_bytes: usize, isolation: Isolation) -> Asked {
        let before = before.map(Offset);
        Asked { offset: Offset(offset), before, leader_epoch: None, max_bytes, isolation, served_by: ServedBy::Leader }
    }

    async fn find_fetchable(&mut self, isolation: Isolation) {
        let Some(replica) = &self.replica else { return };
        let partition = replica.partition();
        let asked = Asked { leader_epoch: Some(partition.leader_epoch), ..self.asking(0, None, 0, isolation) };
        match replica.read(asked, &self.watcher).await {
            Ok(served) => {
                self.work.fetchable = Some(FetchableOffsets {
                    start_offset: served.readable.start.0,
                    end_offset: served.readable.end.0,
                    begin_offset: self.begin_offset,
                    leader_epoch: Some(partition.leader_epoch.0),
                });
                self.work.losses.clone_from(&partition.losses);
            }
            Err(error) if error.code == Code::FencedLeaderEpoch => self.fail(Error { code: Code::NotLeader, ..error }),
            Err(error) => self.fail(error),
        }
    }

    async fn find_beginning(&mut self, (seek, timestamp): (Seek, i64), isolation: Isolation) -> Result<()> {
        let Some(replica) = &self.replica else { return Ok(()) };
        let query = OffsetQuery { timestamp, isolation: isolation.into(), ..Default::default() };
        let end = replica.find_offset(Seek::End, &query).await?.offset;
        let found = replica.find_offset(seek, &query).await?.offset;
        self.begin_offset = Some(if found < 0 { end } else { found });
        Ok(())
    }

    /// The first batch of an answer may be larger than `room`.
    async fn read(&self, packing: &mut Packing, room: Room, isolation: Isolation) -> Result<()> {
        let Some(replica) = &self.replica else { return Ok(()) };
        while let Some(next) = packing.unsent.front().copied()
            && packing.bytes < room.bytes
        {
            let asked = self.asking(next.first_offset, Some(next.end_offset), room.bytes - packing.bytes, isolation);
            let served = replica.read_patiently(asked).await?;
            let batches = Aborted::new(&served.aborted).blank_out(served.batches?);
            let is_first = room.is_untouched && packing.bytes == 0;
            if batches.is_empty() || (!is_first && packing.bytes + batches.len() > room.bytes) {
                break;
            }
            for batch in batch::split(batches) {
                let (header, batch) = batch?;
                packing.add(header, batch)?;
            }
        }
        Ok(())
    }

    async fn deliver(&mut self, deliveries: Vec<Delivery>, room: &mut Room, isolation: Isolation) {
        let mut packing = Packing::of(deliveries);
        if let Err(error) = self.read(&mut packing, *room, isolation).await
            && packing.sent.is_empty()
        {
            self.fail(error);
        }
        room.bytes = room.bytes.saturating_sub(packing.bytes);
        room.is_untouched &= packing.bytes == 0;
        self.answer.batches = packing.batches();
        self.answer.deliveries = packing.sent;
        self.work.unsent = packing.unsent.into();
        self.work.void = packing.void;
    }
}

#[derive(Clone, Copy)]
struct Room {
    bytes: usize,
    is_untouched: bool,
}

/// What one call to the coordinator has come to.
#[derive(Default)]
struct CallOutcome {
    /// Asking again at once gets further.
    can_go_on: bool,
    has_more: bool,
}

struct DelayedShareFetch<'a> {
    shares: &'a Shares,
    request: ShareRequest,
    slots: Vec<Slot>,
    isolation: Isolation,
    begin: (Seek, i64),
    room: Room,
}

impl DelayedShareFetch<'_> {
    /// Hands in all the work there is, and reads what that has taken.
    async fn call(&mut self) -> CallOutcome {
        let mut busy = Vec::from_iter(self.slots.iter_mut().filter(|slot| slot.has_work()));
        let mut progress = CallOutcome::default();
        if busy.is_empty() {
            return progress;
        }
        let take = |slot: &mut &mut Slot| {
            let rest = QueueWork { key: slot.work.key, ..Default::default() };
            std::mem::replace(&mut slot.work, rest)
        };
        let ShareRequest { group, member_id, max_records, retry_token, .. } = &self.request;
        let call = QueueCall {
            group: group.clone(),
            member_id: member_id.clone(),
            queues: busy.iter_mut().map(take).collect(),
            max_records: MAX_RECORDS.min(*max_records),
            retry_token: *retry_token,
        };
        let outcomes = self.shares.call_queues(&call).await;
        for (place, (slot, work)) in busy.into_iter().zip(&call.queues).enumerate() {
            let outcome = outcomes.as_ref().map_err(Clone::clone).and_then(|all| all.get(place).ok_or_else(unexpected));
            if !work.acknowledgements.is_empty() || work.release_rest {
                slot.answer.acknowledged = outcome.clone().and_then(|outcome| Error::check(outcome.refusal.clone()));
                progress.has_more |= work.fetchable.is_none();
            }
            match outcome {
                Err(error) if work.fetchable.is_some() => slot.fail(error),
                Ok(outcome) if outcome.needs_begin_offset && slot.begin_offset.is_none() => {
                    progress.can_go_on |= slot.find_beginning(self.begin, self.isolation).await.is_ok();
                }
                Ok(outcome) if work.fetchable.is_some() => {
                    progress.has_more |= outcome.has_more;
                    slot.deliver(outcome.deliveries.clone(), &mut self.room, self.isolation).await;
                    progress.can_go_on |= !slot.work.void.is_empty();
                }
                _ => {}
            }
        }
        progress
    }

    async fn take_once(&mut self) -> CallOutcome {
        if self.shares.context.answer_budget.make_room() {
            for slot in &mut self.slots {
                slot.find_fetchable(self.isolation).await;
            }
        }
        let progress = self.call().await;
        // For what was taken and cannot be sent.
        self.call().await;
        progress
    }

    fn has_news(&self) -> bool {
        let is_news = |answer: &SharePartitionAnswer| {
            !answer.deliveries.is_empty() || answer.fetched.is_err() || answer.acknowledged.is_err()
        };
        self.slots.iter().any(|slot| is_news(&slot.answer)) || self.slots.iter().all(|slot| slot.replica.is_none())
    }
}

pub struct Shares {
    pub(crate) context: Arc<Context>,
    pub(crate) authorizer: Authorizer,
    pub(crate) forwarder: Forwarder,
    pub(crate) locator: Locator,
    pub(crate) replicas: LocalReplicas,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) fetch: Arc<Fetch>,
    pub(crate) produce: Arc<Produce>,
    pub(crate) sessions: ShareSessions,
}

impl Shares {
    fn slot(&self, caller: &Caller, partition_request: SharePartitionRequest, watcher: Watcher) -> Slot {
        let SharePartitionRequest { partition_ref, acknowledgements, release_rest, wants_records } = partition_request;
        let topic = partition_ref.topic.name(&self.context);
        let found = topic
            .clone()
            .and_then(|topic| self.authorizer.partition_for(caller, Operation::Read, &topic, partition_ref.partition));
        let topic = topic.unwrap_or_default();
        let key = found.map(|partition| partition.key());
        let replica = wants_records
            .then(|| key.clone().and_then(|_| self.replicas.led_replica(&topic, partition_ref.partition)))
            .transpose();
        let acknowledged = if acknowledgements.is_empty() && wants_records { Ok(()) } else { key.clone().map(drop) };
        let fetched = replica.clone().map(drop);
        Slot {
            answer: SharePartitionAnswer {
                partition_ref,
                acknowledged,
                fetched,
                batches: Bytes::new(),
                deliveries: Vec::new(),
            },
            topic,
            // Verdicts are the coordinator's business, so they count also where this broker no longer leads.
            work: key
                .map(|key| QueueWork { key, acknowledgements, release_rest, ..Default::default() })
                .unwrap_or_default(),
            replica: replica.ok().flatten(),
            watcher: Arc::new(watcher),
            begin_offset: None,
        }
    }

    async fn share(&self, caller: &Caller, mut request: ShareRequest) -> Result<ShareAnswer> {
        minikafka_groups::check_name(&request.group)?;
        let image = self.context.image();
        let config = self.context.config.of_group(&image, &request.group);
        let begin = match config.own(&SHARE_BEGINNING).and_then(Beginning::parse) {
            None => request.begin.unwrap_or((Seek::End, 0)),
            Some(Beginning::Earliest) => (Seek::Start, 0),
            Some(Beginning::Latest) => (Seek::End, 0),
            Some(Beginning::Ago(millis)) => (Seek::Time, wall_ms().saturating_sub_unsigned(millis).max(0)),
        };
        let isolation = match config.own(&SHARE_ISOLATION).map(str::trim) {
            None => request.isolation.unwrap_or(Isolation::Uncommitted),
            Some("read_committed") => Isolation::Committed,
            Some(_) => Isolation::Uncommitted,
        };
        let lock_ms = config.number(&SHARE_LOCK);
        drop(image);

        let changed_slots = Arc::<DirtySet<u64>>::default();
        let slot = |partition_request| self.slot(caller, partition_request, Watcher::new(&changed_slots, 0));
        let slots = std::mem::take(&mut request.partition_requests).into_iter().map(slot).collect();
        let deadline = now_ms() + MAX_WAIT_MS.min(request.max_wait_ms.into());
        let only_waits = request.max_records == 0;
        let freed = self.sessions.freed(&request.group);
        let room = Room { bytes: self.quotas.fetch_room(caller, limit(request.max_bytes)), is_untouched: true };
        let mut delayed = DelayedShareFetch { shares: self, request, slots, isolation, begin, room };
        let is_available = loop {
            let CallOutcome { can_go_on, has_more } = delayed.take_once().await;
            let is_late = now_ms() >= deadline + if can_go_on { POLL_MS } else { 0 };
            if delayed.has_news() || (only_waits && has_more) || is_late {
                break has_more;
            }
            if !can_go_on {
                let news = async {
                    tokio::select! { biased; () = changed_slots.woken() => {}, () = freed.notified() => {} }
                };
                within(POLL_MS.min(deadline.saturating_sub(now_ms())), news).await;
            }
        };
        if is_available && !only_waits || delayed.slots.iter().all(|slot| slot.replica.is_none()) {
            freed.notify_one();
        }
        for Slot { answer, topic, .. } in delayed.slots.iter().filter(|slot| !slot.answer.batches.is_empty()) {
            self.context.metrics.count(
                Direction::Fetched,
                caller,
                topic,
                answer.partition_ref.partition,
                &answer.batches,
            );
        }
        Ok(ShareAnswer {
            lock_ms,
            partitions: delayed.slots.into_iter().map(|slot| slot.answer).collect(),
            is_available,
        })
    }

    /// It rides through the coordinator's failover, since the call can be repeated.
    async fn call_queues(&self, call: &QueueCall) -> Result<Vec<QueueOutcome>> {
        let deadline = now_ms() + COORDINATOR_MS;
        let mut is_unknown = false;
        loop {
            match self.try_queues(call.clone()).await {
                Ok(outcomes) => return Ok(outcomes.queues),
                Err(error) => {
                    is_unknown |= error.outcome_unknown;
                    if !error.code.is_retriable() || now_ms() >= deadline {
                        return Err(error.with_unknown_outcome(is_unknown));
                    }
                }
            }
            sleep_ms(RETRY_MS).await;
        }
    }

    async fn try_queues(&self, call: QueueCall) -> Result<QueueOutcomes> {
        let coordinator = self.locator.coordinator_of::<Coordinator>(&call.group).await?;
        if coordinator == self.context.config.id {
            return self.serve_queues(call).await;
        }
        let context = &self.context;
        match context.ask_broker(&context.data_peers, coordinator, Body::Queues(call), COORDINATOR_MS).await? {
            Answer::Queues(outcomes) => Ok(outcomes),
            _ => Err(unexpected()),
        }
    }

    /// On the coordinator.
    pub(crate) async fn serve_queues(&self, call: QueueCall) -> Result<QueueOutcomes> {
        let shard = self.groups.shard(&call.group).await?;
        let work = shard.run(|groups, now| {
            let image = self.context.image();
            let config = self.context.config.of_group(&image, &call.group);
            let rules = Rules {
                lock_ms: config.number(&SHARE_LOCK),
                delivery_limit: config.number(&SHARE_DELIVERY_LIMIT) as u32,
                max_locks: config.number(&SHARE_MAX_LOCKS) as i64,
                has_dead_letters: !config.text(&DEAD_LETTER_TOPIC).is_empty(),
                may_renew: config.flag(&SHARE_RENEWS),
            };
            groups.work_on_queues(&call, &rules, &|key| topic_of(&image, key), now)
        });
        work.await
    }
}
