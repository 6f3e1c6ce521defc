//! Requests to the store, each counted and with a deadline.

use super::store::{Filter, ObjectStore};
use bytes::Bytes;
use minikafka_runtime::within;
use minikafka_tier::Stored;
use minikafka_types::internal::ObjectPart;
use minikafka_types::{Millis, Result, error};
use prometheus_client::metrics::counter::Counter;
use std::sync::Arc;

const REQUEST_MS: Millis = 30_000;
/// A million names take a thousand requests.
const LISTING_MS: Millis = 900_000;
const DELETED_AT_ONCE: usize = 1000;

#[derive(Clone, Default)]
pub struct Requests {
    store: Option<Arc<dyn ObjectStore>>,
    pub made: Counter,
    pub failed: Counter,
}

pub struct Loaded<T> {
    pub value: T,
    pub bytes: usize,
}

impl Requests {
    pub fn new(store: Option<Arc<dyn ObjectStore>>) -> Self {
        Self { store, ..Self::default() }
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    fn store(&self) -> Result<&dyn ObjectStore> {
        self.store.as_deref().ok_or_else(|| error!(InvalidConfig, "the broker has no remote.storage.url"))
    }

    async fn make<T>(&self, limit_ms: Millis, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.made.inc();
        let outcome = within(limit_ms, request).await;
        let outcome = outcome.unwrap_or_else(|| Err(error!(Storage, "the bucket has not answered for {limit_ms} ms")));
        outcome.inspect_err(|_| _ = self.failed.inc())
    }

    pub async fn put(&self, object: &str, parts: Vec<Bytes>) -> Result<()> {
        self.make(REQUEST_MS, self.store()?.put(object, parts)).await
    }

    pub async fn get(&self, part: &ObjectPart) -> Result<Option<Bytes>> {
        let range = (part.bytes > 0).then(|| part.position..part.position.saturating_add(part.bytes));
        self.make(REQUEST_MS, self.store()?.get(&part.object, range)).await
    }

    pub async fn load_if_there<T: Stored>(&self, part: &ObjectPart) -> Result<Option<Loaded<T>>> {
        let Some(sealed) = self.get(part).await? else { return Ok(None) };
        let bytes = sealed.len();
        Ok(Some(Loaded { value: minikafka_tier::unseal(&part.object, sealed)?, bytes }))
    }

    pub async fn load<T: Stored>(&self, part: &ObjectPart) -> Result<Loaded<T>> {
        self.load_if_there(part).await?.ok_or_else(|| error!(Storage, "the bucket lacks {}", part.object))
    }

    pub async fn list(&self, directory: &str, wanted: Filter<'_>) -> Result<Vec<String>> {
        self.make(LISTING_MS, self.store()?.list(directory, wanted)).await
    }

    pub async fn directories(&self, directory: &str) -> Result<Vec<String>> {
        self.make(REQUEST_MS, self.store()?.directories(directory)).await
    }

    pub async fn delete(&self, objects: &[String]) -> Result<()> {
        for some in objects.chunks(DELETED_AT_ONCE) {
            self.make(REQUEST_MS, self.store()?.delete(some.into())).await?;
        }
        Ok(())
    }
}
