//! A node's entries for the audit trail, until they are in its topic.

mod floods;

use crate::caller::Caller;
use floods::Floods;
use minikafka_inspect::audit::{Entry, VERSION};
use minikafka_runtime::{now_ms, random, wall_ms, within};
use minikafka_types::text::printable;
use minikafka_types::{AUDIT_TOPIC, Error, Millis, NodeId, api::Record};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::VecDeque;
use tokio::sync::{Notify, watch};

const MAX_QUEUED_BYTES: usize = 8 << 20;
const BATCH_BYTES: usize = 512 << 10;
const MAX_NAME_BYTES: usize = 512;
const MAX_DETAIL_BYTES: usize = 64 << 10;
/// How long the answer to a change waits for its entry to be committed.
const COMMIT_MS: Millis = 2000;

pub struct Trail {
    node: NodeId,
    is_on: bool,
    queue: Mutex<Queue>,
    has_news: Notify,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<bytes::Bytes>,
    bytes: usize,
    /// Since the start.
    taken: u64,
    /// Those that found the queue full, and that no entry tells of yet.
    dropped: u64,
    floods: Floods,
}

#[derive(Default)]
struct Progress {
    written: u64,
    /// Changes do not wait for a trail that fails, since they may be what repairs it.
    is_failing: bool,
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_NAME_BYTES)].into()
}

fn bounded(detail: Value) -> Value {
    let length = detail.to_string().len();
    if length <= MAX_DETAIL_BYTES { detail } else { format!("{length} bytes, which are too many to keep").into() }
}

pub fn entry_of(caller: &Caller, action: &str, resource: &str) -> Entry {
    Entry {
        time: wall_ms(),
        principal: clipped(&caller.principal),
        address: caller.host.clone(),
        client_id: caller.client_id().into(),
        action: heck::AsSnakeCase(action).to_string(),
        resource: clipped(resource),
        allowed: true,
        count: 1,
        ..Entry::default()
    }
}

impl Trail {
    pub fn new(node: NodeId, is_on: bool) -> Self {
        Self { node, is_on, queue: Mutex::default(), has_news: Notify::new(), progress: Default::default() }
    }

    /// What the cluster does by itself is among its events instead.
    pub fn watches(&self, caller: &Caller) -> bool {
        self.is_on && !caller.is_node()
    }

    fn push(&self, queue: &mut Queue, entry: Entry) {
        let Entry { principal, address, action, resource, .. } = &entry;
        let line = format!("{principal} at {address}: {action} {resource}: {}", entry.outcome());
        tracing::info!("{}", printable(&line));
        let entry = Entry {
            version: VERSION,
            id: format!("{:016x}", random()),
            node: self.node.0,
            error: entry.error.as_deref().map(clipped),
            request: bounded(entry.request),
            before: bounded(entry.before),
            after: bounded(entry.after),
            ..entry
        };
        let json = serde_json::to_vec(&entry).unwrap_or_default();
        if queue.bytes + json.len() > MAX_QUEUED_BYTES {
            queue.dropped += entry.count;
            return;
        }
        queue.bytes += json.len();
        queue.taken += 1;
        queue.waiting.push_back(json.into());
        self.has_news.notify_one();
    }

    /// Returns once they are committed, unless the trail is in trouble.
    pub async fn record(&self, entries: Vec<Entry>) {
        let taken = {
            let queue = &mut *self.queue.lock();
            entries.into_iter().for_each(|entry| self.push(queue, entry));
            queue.taken
        };
        let mut progress = self.progress.subscribe();
        let written = async { drop(progress.wait_for(|done| done.written >= taken || done.is_failing).await) };
        within(COMMIT_MS, written).await;
    }

    /// Without a wait for the commit.
    pub fn store(&self, entry: Entry) {
        self.push(&mut self.queue.lock(), entry);
    }

    /// For what anybody can repeat at will.
    pub fn count(&self, entry: Entry) {
        let queue = &mut *self.queue.lock();
        if let Some(first) = queue.floods.admit(entry, now_ms()) {
            self.push(queue, first);
        }
    }

    pub fn refused(&self, caller: &Caller, action: &str, resource: &str, refusal: &Error) {
        if self.watches(caller) && !refusal.code.is_retriable() {
            let error = Some(refusal.message.clone());
            self.count(Entry { allowed: false, error, ..entry_of(caller, action, resource) });
        }
    }

    /// The name that was tried is left out, since people type passwords there.
    pub fn login_failed(&self, host: &str, listener: &str, refusal: &Error) {
        let stranger = Caller { principal: "unknown".into(), host: host.into(), ..Caller::default() };
        self.refused(&stranger, "login", listener, refusal);
    }

    pub fn waiting(&self) -> usize {
        self.queue.lock().waiting.len()
    }

    /// Before a stop.
    pub async fn flush(&self) {
        let counted = self.queue.lock().floods.close();
        self.record(counted).await;
    }

    /// Also queues the counts that are due.
    pub fn next_batch(&self) -> Vec<Record> {
        let queue = &mut *self.queue.lock();
        if queue.floods.closes_at.is_some_and(|at| now_ms() >= at) {
            queue.floods.close().into_iter().for_each(|entry| self.push(queue, entry));
        }
        if queue.dropped > 0 && queue.waiting.is_empty() {
            let count = std::mem::take(&mut queue.dropped);
            let error = Some("the trail could not be written for too long: see this node's log".into());
            self.push(queue, Entry { count, error, ..entry_of(&Caller::node(), "drop_entries", AUDIT_TOPIC) });
        }
        let mut bytes = 0;
        let fitting = queue.waiting.iter().take_while(|json| {
            bytes += json.len();
            bytes <= BATCH_BYTES
        });
        fitting.map(|json| Record { value: Some(json.clone()), ..Record::default() }).collect()
    }

    pub fn confirm(&self, count: usize) {
        let queue = &mut *self.queue.lock();
        queue.bytes -= queue.waiting.drain(..count).map(|json| json.len()).sum::<usize>();
        self.progress.send_modify(|progress| {
            progress.written += count as u64;
            progress.is_failing = false;
        });
    }

    pub fn note_failure(&self) {
        self.progress.send_modify(|progress| progress.is_failing = true);
    }

    pub async fn await_work(&self) {
        let closes_at = self.queue.lock().floods.closes_at;
        match closes_at {
            Some(at) => drop(within(at.saturating_sub(now_ms()), self.has_news.notified()).await),
            None => self.has_news.notified().await,
        }
    }
}
