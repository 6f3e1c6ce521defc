//! Fetch sessions (KIP-227): the broker remembers a consumer's partitions, and both sides say only what has changed.

use super::Fetch;
use super::reading::{PartitionRef, Reading, SlotNumber, Terms, TopicRef, Wanted};
use crate::caller::Caller;
use minikafka_metadata::quotas::Allowance;
use minikafka_runtime::{now_ms, random};
use minikafka_types::api::{Acl, Isolation, PartitionBatches};
use minikafka_types::{Millis, Result, ensure, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

const NO_SESSION: i32 = 0;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;
const IDLE_MS: Millis = 120_000;
/// Over all sessions.
const MAX_BYTES: usize = 64 << 20;
const MAX_RACK_BYTES: usize = 256;
const PARTITION_BYTES: usize = 400;

#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    ByName,
    ById,
}

pub struct SessionRequest {
    pub id: i32,
    pub epoch: i32,
    pub naming: Naming,
    /// In a session, only those that are new or have changed.
    pub wanted: Vec<Wanted>,
    pub forgotten: Vec<PartitionRef>,
    pub terms: Terms,
    pub rack: String,
}

pub struct SessionAnswer {
    pub id: i32,
    pub partitions: Vec<(PartitionRef, PartitionBatches)>,
}

/// What a consumer was last told of a partition.
#[derive(PartialEq)]
struct Told {
    high_watermark: i64,
    last_stable_offset: i64,
    start_offset: i64,
}

#[derive(Default)]
struct Session {
    reading: Reading,
    numbers: BTreeMap<PartitionRef, SlotNumber>,
    told: BTreeMap<SlotNumber, Told>,
    outlook: Outlook,
    bytes: usize,
}

/// What can change the answer for a partition that has not changed itself.
#[derive(Default)]
struct Outlook {
    isolation: Isolation,
    host: String,
    rack: String,
    is_in_touch: bool,
    acls: Arc<Vec<Acl>>,
}

impl PartialEq for Outlook {
    fn eq(&self, other: &Self) -> bool {
        self.isolation == other.isolation
            && self.host == other.host
            && self.rack == other.rack
            && self.is_in_touch == other.is_in_touch
            && Arc::ptr_eq(&self.acls, &other.acls)
    }
}

fn weight(partition_ref: &PartitionRef) -> usize {
    match &partition_ref.topic {
        TopicRef::Name(name) => PARTITION_BYTES + name.len(),
        TopicRef::Id(_) => PARTITION_BYTES,
    }
}

impl Session {
    fn update(&mut self, wanted: Vec<Wanted>, forgotten: &[PartitionRef], outlook: Outlook) {
        for wanted in wanted {
            if let Some(&number) = self.numbers.get(&wanted.partition_ref) {
                self.reading.change(number, wanted);
            } else {
                self.bytes += weight(&wanted.partition_ref);
                self.numbers.insert(wanted.partition_ref.clone(), self.reading.add(wanted));
            }
        }
        for partition_ref in forgotten {
            let Some(number) = self.numbers.remove(partition_ref) else { continue };
            self.bytes -= weight(partition_ref);
            self.reading.remove(number);
            self.told.remove(&number);
        }
        if std::mem::replace(&mut self.outlook, outlook) != self.outlook {
            self.reading.rack.clone_from(&self.outlook.rack);
            self.reading.queue_all();
        }
    }

    fn is_news(&mut self, number: SlotNumber, part: &PartitionBatches) -> bool {
        if part.error.is_some() || part.preferred_replica.is_some() {
            self.told.remove(&number);
            return true;
        }
        let PartitionBatches { high_watermark, last_stable_offset, start_offset, .. } = *part;
        let now = Told { high_watermark, last_stable_offset, start_offset };
        let is_known = self.told.get(&number) == Some(&now);
        self.told.insert(number, now);
        !is_known || !part.batches.is_empty()
    }
}

struct Entry {
    principal: String,
    naming: Naming,
    next_epoch: i32,
    used_at: Millis,
    bytes: usize,
    /// Absent while a request has it, and for good if that request was given up.
    session: Option<Session>,
}

#[derive(Default)]
pub struct FetchSessions(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    entries: BTreeMap<i32, Entry>,
    bytes: usize,
}

impl Cache {
    fn remove(&mut self, id: i32) {
        self.bytes -= self.entries.remove(&id).map_or(0, |entry| entry.bytes);
    }

    fn own(&mut self, id: i32, caller: &Caller) -> Option<&mut Entry> {
        self.entries.get_mut(&id).filter(|entry| entry.principal == caller.principal)
    }

    fn open(&mut self, entry: Entry, slots: usize) -> i32 {
        let id = (random() >> 33) as i32;
        let has_room = self.entries.len() < slots && self.bytes + entry.bytes <= MAX_BYTES;
        if !has_room || id == NO_SESSION || self.entries.contains_key(&id) {
            return NO_SESSION;
        }
        self.bytes += entry.bytes;
        self.entries.insert(id, entry);
        id
    }

    fn take_out(&mut self, request: &SessionRequest, caller: &Caller) -> Result<Session> {
        let SessionRequest { id, epoch, naming, .. } = *request;
        let unknown = || error!(FetchSessionIdNotFound, "there is no fetch session {id}");
        let entry = self.own(id, caller).ok_or_else(unknown)?;
        ensure!(epoch == entry.next_epoch, InvalidFetchSessionEpoch, "the next epoch is {}", entry.next_epoch);
        ensure!(naming == entry.naming, FetchSessionTopicIdError, "a session has either topic names or ids");
        entry.next_epoch = epoch.checked_add(1).unwrap_or(1);
        entry.used_at = now_ms();
        let session = entry.session.take();
        if session.is_none() {
            self.remove(id);
        }
        session.ok_or_else(unknown)
    }

    /// Ends a session that has become empty or too large.
    fn resize(&mut self, id: i32, bytes: usize) -> Result<i32> {
        if let Some(entry) = self.entries.get_mut(&id) {
            self.bytes = self.bytes - std::mem::replace(&mut entry.bytes, bytes) + bytes;
        }
        let fits = self.bytes <= MAX_BYTES;
        if !fits || bytes == 0 {
            self.remove(id);
        }
        ensure!(fits, FetchSessionIdNotFound, "there is no room for fetch session {id} to grow");
        Ok(if bytes == 0 { NO_SESSION } else { id })
    }
}

impl FetchSessions {
    pub fn drop_idle(&self) {
        let Cache { entries, bytes } = &mut *self.0.lock();
        let now = now_ms();
        for (_, idle) in entries.extract_if(.., |_, entry| now >= entry.used_at + IDLE_MS) {
            *bytes -= idle.bytes;
        }
    }
}

impl Fetch {
    /// A fetch as Kafka has it. Where there is no room for a session, every request is a full one.
    pub async fn fetch_in_session(&self, caller: &Caller, request: SessionRequest) -> Result<SessionAnswer> {
        let began = tokio::time::Instant::now();
        let outcome = self.read_in_session(caller, request).await;
        self.context.metrics.answered("FetchBatches", began, &outcome);
        outcome
    }

    async fn read_in_session(&self, caller: &Caller, request: SessionRequest) -> Result<SessionAnswer> {
        let terms = request.terms;
        let (id, mut session) = self.begin_fetch(caller, request)?;
        let mut partitions = Vec::new();
        for (number, part) in self.read(caller, &mut session.reading, terms).await {
            if id == NO_SESSION || session.is_news(number, &part) {
                partitions.push((session.reading.partition_ref(number).clone(), part));
            }
        }
        if let Some(entry) = self.sessions.0.lock().own(id, caller) {
            entry.session = Some(session);
        }
        let bytes: usize = partitions.iter().map(|(_, part)| part.batches.len()).sum();
        self.quotas.charge(caller, Allowance::FetchedBytes, bytes as f64);
        Ok(SessionAnswer { id, partitions })
    }

    fn begin_fetch(&self, caller: &Caller, request: SessionRequest) -> Result<(i32, Session)> {
        let cache = &self.sessions.0;
        let outlook = Outlook {
            isolation: request.terms.isolation,
            host: caller.host.clone(),
            rack: request.rack[..request.rack.floor_char_boundary(MAX_RACK_BYTES)].into(),
            is_in_touch: self.context.is_in_touch(),
            acls: self.context.image().acls.clone(),
        };
        if ![OPENING_EPOCH, CLOSING_EPOCH].contains(&request.epoch) {
            let mut session = cache.lock().take_out(&request, caller)?;
            session.update(request.wanted, &request.forgotten, outlook);
            return Ok((cache.lock().resize(request.id, session.bytes)?, session));
        }
        let mut session = Session::default();
        session.update(request.wanted, &[], outlook);
        let mut cache = cache.lock();
        if cache.own(request.id, caller).is_some() {
            cache.remove(request.id);
        }
        if request.epoch == CLOSING_EPOCH {
            return Ok((NO_SESSION, session));
        }
        let entry = Entry {
            principal: caller.principal.clone(),
            naming: request.naming,
            next_epoch: OPENING_EPOCH + 1,
            used_at: now_ms(),
            bytes: session.bytes,
            session: None,
        };
        Ok((cache.open(entry, self.context.config.fetch_session_slots), session))
    }
}
