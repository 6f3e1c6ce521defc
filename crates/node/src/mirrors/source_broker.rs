//! What a mirror asks of one broker of its source.

use async_trait::async_trait;
use minikafka_mirror::*;
use minikafka_types::Result;
use minikafka_types::api::{Acl, MirrorSource, Quota, Resource};
use minikafka_types::internal::FinishedTransaction;

#[async_trait]
pub trait Sources: Send + Sync {
    /// Connects and logs in.
    async fn dial(&self, address: &str, source: &MirrorSource) -> Result<Box<dyn SourceBroker>>;
}

/// One connection, which is dropped after an error. Lists of answers are in the order of the questions.
#[async_trait]
pub trait SourceBroker: Send {
    async fn layout(&mut self) -> Result<SourceMetadata>;
    async fn settings(&mut self, of: SettingsOf, names: Vec<String>) -> Result<Vec<Result<Vec<SourceSetting>>>>;
    async fn bounds(&mut self, partitions: Vec<SourcePartition>) -> Result<Vec<Result<Bounds>>>;
    /// Empty if the source has held the answer back for a quota.
    async fn fetch(&mut self, wanted: Vec<SourceFetch>, limits: FetchLimits) -> Result<Vec<Result<Fetched>>>;
    /// Those that this broker coordinates.
    async fn groups(&mut self) -> Result<Vec<SourceGroup>>;
    async fn groups_with_settings(&mut self) -> Result<Vec<String>>;
    /// Those that this broker coordinates.
    async fn transactions(&mut self) -> Result<Vec<FinishedTransaction>>;
    /// Those of `names` that may not be described, whether or not they exist.
    async fn denied(&mut self, resource: Resource, names: Vec<String>) -> Result<Vec<String>>;
    async fn acls(&mut self) -> Result<Vec<Acl>>;
    async fn quotas(&mut self) -> Result<Vec<Quota>>;
    async fn users(&mut self) -> Result<Vec<SourceUser>>;
}
