//! What has lately been read from the bucket, checked and decoded. However many read, its memory is bounded.

use super::requests::{Loaded, Requests};
use minikafka_runtime::{detach, now_ms, within};
use minikafka_tier::Stored;
use minikafka_types::internal::ObjectPart;
use minikafka_types::{Millis, Result, error};
use parking_lot::Mutex;
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::{Semaphore, watch};

const MAX_BYTES: usize = 128 << 20;
/// Of blocks that nobody has asked for yet. The rest of the cache keeps them from being pushed out unread.
const MAX_AHEAD_BYTES: u64 = 64 << 20;
const LOADS_AT_ONCE: usize = 64;
/// Reading ahead leaves so many loads to those who wait.
const LOADS_KEPT_FREE: usize = 16;
const QUEUE_MS: Millis = 10_000;
const UNUSED_MS: Millis = 20_000;
/// For the name and the entry.
const OVERHEAD_BYTES: usize = 512;

type Key = (String, u64);
type Outcome = Result<Arc<dyn Any + Send + Sync>>;

struct Entry {
    /// Absent while it loads.
    outcome: watch::Receiver<Option<Outcome>>,
    bytes: usize,
    /// 0 once somebody has asked for it.
    ahead_bytes: u64,
    /// Its place in `by_use`, once it is loaded.
    turn: Option<u64>,
    used_at: Millis,
}

#[derive(Default)]
struct Entries {
    all: BTreeMap<Key, Entry>,
    by_use: BTreeMap<u64, Key>,
    turns: u64,
    bytes: usize,
    ahead_bytes: u64,
}

impl Entries {
    fn remove(&mut self, key: &Key) {
        if let Some(entry) = self.all.remove(key) {
            self.bytes -= entry.bytes;
            self.ahead_bytes -= entry.ahead_bytes;
            entry.turn.map(|turn| self.by_use.remove(&turn));
        }
    }

    fn touch(&mut self, key: &Key) {
        let Some(entry) = self.all.get_mut(key).filter(|entry| entry.bytes > 0) else { return };
        self.turns += 1;
        entry.turn.replace(self.turns).map(|earlier| self.by_use.remove(&earlier));
        entry.used_at = now_ms();
        self.by_use.insert(self.turns, key.clone());
    }

    fn begin(&mut self, key: Key, ahead_bytes: u64) -> watch::Sender<Option<Outcome>> {
        let (sender, outcome) = watch::channel(None);
        self.remove(&key);
        self.ahead_bytes += ahead_bytes;
        self.all.insert(key, Entry { outcome, bytes: 0, ahead_bytes, turn: None, used_at: now_ms() });
        sender
    }

    fn on_loaded(&mut self, key: &Key, decoded_bytes: usize) {
        let bytes = decoded_bytes + OVERHEAD_BYTES;
        self.drop_oldest_while(|entries, _| entries.bytes + bytes > MAX_BYTES);
        if let Some(entry) = self.all.get_mut(key) {
            self.bytes = self.bytes - std::mem::replace(&mut entry.bytes, bytes) + bytes;
        }
        self.touch(key);
    }

    fn drop_oldest_while(&mut self, must_go: impl Fn(&Self, &Entry) -> bool) {
        while let Some(key) = self.by_use.values().next().filter(|key| must_go(self, &self.all[*key])).cloned() {
            self.remove(&key);
        }
    }
}

#[derive(Clone)]
pub struct Cache {
    requests: Requests,
    entries: Arc<Mutex<Entries>>,
    loads: Arc<Semaphore>,
}

fn key_of(part: &ObjectPart) -> Key {
    (part.object.clone(), part.position)
}

impl Cache {
    pub fn new(requests: Requests) -> Self {
        Self { requests, entries: Arc::default(), loads: Arc::new(Semaphore::new(LOADS_AT_ONCE)) }
    }

    /// Readers of one part share one request, which goes on if they give up.
    pub async fn get<T: Stored>(&self, part: &ObjectPart) -> Result<Arc<T>> {
        let mut outcome = self.ask_for::<T>(part);
        let loaded = outcome.wait_for(Option::is_some).await.ok().and_then(|loaded| loaded.clone());
        let value = loaded.ok_or_else(|| error!(Storage, "the node is stopping"))??;
        value.downcast().map_err(|_| error!(Storage, "{} in the bucket is taken for two things", part.object))
    }

    fn ask_for<T: Stored>(&self, part: &ObjectPart) -> watch::Receiver<Option<Outcome>> {
        let key = key_of(part);
        let entries = &mut *self.entries.lock();
        entries.touch(&key);
        let Some(entry) = entries.all.get_mut(&key) else { return self.begin_load::<T>(entries, part, 0) };
        entries.ahead_bytes -= std::mem::take(&mut entry.ahead_bytes);
        entry.outcome.clone()
    }

    /// Says whether there was room for it.
    pub fn read_ahead<T: Stored>(&self, part: &ObjectPart) -> bool {
        let entries = &mut *self.entries.lock();
        let has_room = entries.ahead_bytes.saturating_add(part.bytes) <= MAX_AHEAD_BYTES
            && self.loads.available_permits() > LOADS_KEPT_FREE;
        if has_room && !entries.all.contains_key(&key_of(part)) {
            self.begin_load::<T>(entries, part, part.bytes);
        }
        has_room
    }

    pub fn was_read_ahead(&self, part: &ObjectPart) -> bool {
        self.entries.lock().all.get(&key_of(part)).is_some_and(|entry| entry.ahead_bytes > 0)
    }

    fn begin_load<T: Stored>(
        &self,
        entries: &mut Entries,
        part: &ObjectPart,
        ahead_bytes: u64,
    ) -> watch::Receiver<Option<Outcome>> {
        let sender = entries.begin(key_of(part), ahead_bytes);
        let outcome = sender.subscribe();
        let (cache, part) = (self.clone(), part.clone());
        detach(async move {
            let loaded = match within(QUEUE_MS, cache.loads.acquire()).await {
                Some(_turn) => cache.requests.load::<T>(&part).await,
                None => Err(error!(Storage, "too many reads wait for the bucket")),
            };
            cache.finish(&key_of(&part), &sender, loaded);
        });
        outcome
    }

    /// A failure is not kept, so the next reader asks again.
    fn finish<T: Stored>(&self, key: &Key, sender: &watch::Sender<Option<Outcome>>, loaded: Result<Loaded<T>>) {
        let entries = &mut *self.entries.lock();
        match &loaded {
            Ok(loaded) => entries.on_loaded(key, loaded.bytes * T::SWELLING),
            Err(_) => entries.remove(key),
        }
        sender.send_replace(Some(loaded.map(|loaded| Arc::new(loaded.value) as _)));
    }

    /// For what this node has just stored, and is about to need.
    pub fn keep<T: Stored>(&self, part: &ObjectPart, stored: Loaded<T>) {
        let sender = self.entries.lock().begin(key_of(part), 0);
        self.finish(&key_of(part), &sender, Ok(stored));
    }

    pub fn trim(&self) {
        self.entries.lock().drop_oldest_while(|_, entry| entry.used_at + UNUSED_MS < now_ms());
    }
}

#[tokio::test]
async fn b7_the_cache_holds_no_more_than_its_limit_and_keeps_what_is_in_use() {
    use minikafka_tier::manifest::whole_object;
    use minikafka_types::internal::Block;
    let cache = Cache::new(Requests::default());
    for number in 0..1000 {
        cache.keep(&whole_object(&number.to_string()), Loaded { value: Block::default(), bytes: 1 << 20 });
        assert!(cache.get::<Block>(&whole_object("0")).await.is_ok());
        assert!(cache.entries.lock().bytes <= MAX_BYTES);
    }
    assert!(cache.get::<Block>(&whole_object("1")).await.unwrap_err().message.contains("remote.storage.url"));
}
