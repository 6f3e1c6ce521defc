//! Kafka's share sessions: the broker remembers which partitions a member takes from.

use super::{ShareAnswer, SharePartitionAnswer, SharePartitionRequest, ShareRequest, Shares};
use crate::{caller::Caller, fetch::PartitionRef};
use minikafka_metadata::quotas::Allowance;
use minikafka_record::partition_for_key;
use minikafka_runtime::{now_ms, random};
use minikafka_types::api::{Operation, Resource};
use minikafka_types::{Millis, Result, ensure, error};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak, atomic::AtomicU64};
use tokio::sync::Notify;

const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;
/// Once its connection is gone.
const ORPHANED_MS: Millis = 10_000;
/// Over all sessions.
const MAX_PARTITIONS: usize = 200_000;
const MAX_NAME_BYTES: usize = 1024;
const WAKERS: usize = 32;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    principal: String,
    group: String,
    member_id: String,
}

struct Session {
    next_epoch: i32,
    partitions: BTreeSet<PartitionRef>,
    /// It lives as long as the connection that last used the session.
    connection: Weak<AtomicU64>,
    used_at: Millis,
}

#[derive(Default)]
struct Table {
    sessions: BTreeMap<Owner, Session>,
    partitions: usize,
}

impl Table {
    fn take_out(&mut self, owner: &Owner) -> Option<Session> {
        self.sessions.remove(owner).inspect(|session| self.partitions -= session.partitions.len())
    }

    fn put(&mut self, owner: Owner, session: Session, slots: usize) -> Result<()> {
        let has_room = self.sessions.len() < slots && self.partitions + session.partitions.len() <= MAX_PARTITIONS;
        ensure!(has_room, ShareSessionLimitReached, "group.share.max.share.sessions is reached");
        self.partitions += session.partitions.len();
        self.sessions.insert(owner, session);
        Ok(())
    }

    /// The partitions that the session has so far.
    fn resume(&mut self, owner: &Owner, epoch: i32) -> Result<BTreeSet<PartitionRef>> {
        if epoch == OPENING_EPOCH {
            self.take_out(owner);
            return Ok(BTreeSet::new());
        }
        let unknown = || error!(ShareSessionNotFound, "the member has no share session here");
        let next = self.sessions.get(owner).ok_or_else(unknown)?.next_epoch;
        ensure!([next, CLOSING_EPOCH].contains(&epoch), InvalidShareSessionEpoch, "the next epoch is {next}");
        Ok(self.take_out(owner).ok_or_else(unknown)?.partitions)
    }
}

#[derive(Default)]
pub struct ShareSessions {
    table: Mutex<Table>,
    freed: [Notify; WAKERS],
}

impl ShareSessions {
    /// Wakes one waiting fetch when another fetch has left something to take. Groups may share it.
    pub(crate) fn freed(&self, group: &str) -> &Notify {
        &self.freed[partition_for_key(group.as_bytes(), WAKERS) as usize]
    }

    pub fn drop_idle(&self) {
        let Table { sessions, partitions } = &mut *self.table.lock();
        let is_idle =
            |session: &Session| session.connection.strong_count() == 0 && now_ms() >= session.used_at + ORPHANED_MS;
        for (_, idle) in sessions.extract_if(.., |_, session| is_idle(session)) {
            *partitions -= idle.partitions.len();
        }
    }
}

impl Shares {
    /// Adds partition requests for the partitions that the request does not name. Those that want records join the session.
    fn enter_session(
        &self,
        caller: &Caller,
        request: &mut ShareRequest,
        epoch: i32,
        forgotten: &[PartitionRef],
    ) -> Result<()> {
        let ShareRequest { group, member_id, partition_requests, max_records, .. } = request;
        let fits = [&group, &member_id].iter().all(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
        ensure!(fits, InvalidRequest, "the ids of a group and a member have 1 to {MAX_NAME_BYTES} bytes");
        let has_verdicts =
            partition_requests.iter().any(|partition_request| !partition_request.acknowledgements.is_empty());
        ensure!(
            epoch != OPENING_EPOCH || !has_verdicts,
            InvalidRequest,
            "a session's first request acknowledges nothing"
        );
        let owner = Owner { principal: caller.principal.clone(), group: group.clone(), member_id: member_id.clone() };
        let mut table = self.sessions.table.lock();
        let mut partitions = table.resume(&owner, epoch)?;
        let forgotten = BTreeSet::from_iter(forgotten);
        partitions.retain(|partition_ref| !forgotten.contains(partition_ref));
        let is_closing = epoch == CLOSING_EPOCH;
        let fetches = *max_records > 0 && !is_closing;
        for partition_request in partition_requests.iter_mut() {
            // A client that comes to a new leader has given up what it took from the old one.
            let is_new = partition_request.wants_records
                && !forgotten.contains(&partition_request.partition_ref)
                && partitions.insert(partition_request.partition_ref.clone());
            partition_request.release_rest = is_closing || (is_new && partition_request.acknowledgements.is_empty());
            partition_request.wants_records = fetches && partitions.contains(&partition_request.partition_ref);
        }
        let named = BTreeSet::from_iter(
            partition_requests.iter().map(|partition_request| partition_request.partition_ref.clone()),
        );
        partition_requests.extend(partitions.difference(&named).filter(|_| fetches || is_closing).map(
            |partition_ref| SharePartitionRequest {
                partition_ref: partition_ref.clone(),
                acknowledgements: Vec::new(),
                release_rest: is_closing,
                wants_records: fetches,
            },
        ));
        if is_closing {
            return Ok(());
        }
        let connection = Arc::downgrade(&caller.throttled_until);
        let session =
            Session { next_epoch: epoch.checked_add(1).unwrap_or(1), partitions, connection, used_at: now_ms() };
        table.put(owner, session, self.context.config.share_session_slots)
    }

    /// Kafka's ShareFetch and ShareAcknowledge. A first fetch is answered for all its partitions. Later
    /// calls are for those that they acknowledge, and those with news.
    pub async fn share_in_session(
        &self,
        caller: &Caller,
        mut request: ShareRequest,
        epoch: i32,
        forgotten: &[PartitionRef],
    ) -> Result<ShareAnswer> {
        self.authorizer.require(caller, Operation::Read, Resource::Group, &request.group)?;
        let is_first_fetch = epoch == OPENING_EPOCH && request.max_bytes > 0;
        let owed =
            request.partition_requests.iter().filter(|asked| is_first_fetch || !asked.acknowledgements.is_empty());
        let owed = BTreeSet::from_iter(owed.map(|asked| asked.partition_ref.clone()));
        self.enter_session(caller, &mut request, epoch, forgotten)?;
        // Each partition gets to go first.
        let first = random() as usize % request.partition_requests.len().max(1);
        request.partition_requests.rotate_left(first);
        let began = tokio::time::Instant::now();
        let outcome = self.share(caller, ShareRequest { retry_token: random(), ..request }).await;
        self.context.metrics.answered("ShareFetch", began, &outcome);
        let mut answer = outcome?;
        let has_news = |one: &SharePartitionAnswer| {
            !one.deliveries.is_empty() || one.fetched.is_err() || one.acknowledged.is_err()
        };
        answer.partitions.retain(|one| owed.contains(&one.partition_ref) || has_news(one));
        answer.partitions.sort_by(|one, other| one.partition_ref.cmp(&other.partition_ref));
        let bytes: usize = answer.partitions.iter().map(|one| one.batches.len()).sum();
        self.quotas.charge(caller, Allowance::FetchedBytes, bytes as f64);
        Ok(answer)
    }
}
