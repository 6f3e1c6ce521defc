//! What a node asks of an object store.

use bytes::Bytes;
use minikafka_types::Result;
use std::ops::Range;

/// Chooses among names, so that a long listing need not be held whole.
pub type Filter<'a> = &'a (dyn Fn(&str) -> bool + Send + Sync);

/// Names are paths below the prefix that the settings give. A change that fails may be made all the same, at any time.
#[async_trait::async_trait]
pub trait ObjectStore: Send + Sync {
    /// Once this succeeds the object is durable, and every later call sees it.
    async fn put(&self, object: &str, parts: Vec<Bytes>) -> Result<()>;

    /// Absent if there is no such object.
    async fn get(&self, object: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>>;

    /// The whole names of objects at any depth, in any order.
    async fn list(&self, directory: &str, wanted: Filter<'_>) -> Result<Vec<String>>;

    /// The last parts of the names of those directly below `directory`, which is empty for the top.
    async fn directories(&self, directory: &str) -> Result<Vec<String>>;

    /// One that is gone already is no error.
    async fn delete(&self, objects: Vec<String>) -> Result<()>;
}
