//! Showing a source's topics under the names of their copies, so that nothing else has to know of a mirror's prefix.

use super::SourceBroker;
use async_trait::async_trait;
use minikafka_mirror::*;
use minikafka_types::Result;
use minikafka_types::api::{Acl, Quota, Resource};
use minikafka_types::internal::FinishedTransaction;

pub struct Prefixed {
    pub broker: Box<dyn SourceBroker>,
    pub prefix: String,
}

impl Prefixed {
    fn strip(&self, name: &mut String) {
        if name.starts_with(&self.prefix) {
            name.drain(..self.prefix.len());
        }
    }
}

#[async_trait]
impl SourceBroker for Prefixed {
    async fn layout(&mut self) -> Result<SourceMetadata> {
        let layout = self.broker.layout().await?;
        let topics = layout.topics.into_iter().map(|(name, topic)| (format!("{}{name}", self.prefix), topic));
        Ok(SourceMetadata { topics: topics.collect(), ..layout })
    }

    async fn settings(&mut self, of: SettingsOf, mut names: Vec<String>) -> Result<Vec<Result<Vec<SourceSetting>>>> {
        if matches!(of, SettingsOf::Topics | SettingsOf::Compaction) {
            names.iter_mut().for_each(|name| self.strip(name));
        }
        self.broker.settings(of, names).await
    }

    async fn bounds(&mut self, mut partitions: Vec<SourcePartition>) -> Result<Vec<Result<Bounds>>> {
        partitions.iter_mut().for_each(|partition| self.strip(&mut partition.topic));
        self.broker.bounds(partitions).await
    }

    async fn fetch(&mut self, mut wanted: Vec<SourceFetch>, limits: FetchLimits) -> Result<Vec<Result<Fetched>>> {
        wanted.iter_mut().for_each(|fetch| self.strip(&mut fetch.partition.topic));
        self.broker.fetch(wanted, limits).await
    }

    async fn groups(&mut self) -> Result<Vec<SourceGroup>> {
        let mut groups = self.broker.groups().await?;
        for offset in groups.iter_mut().flat_map(|group| &mut group.offsets).flatten() {
            offset.topic.insert_str(0, &self.prefix);
        }
        Ok(groups)
    }

    async fn groups_with_settings(&mut self) -> Result<Vec<String>> {
        self.broker.groups_with_settings().await
    }

    async fn transactions(&mut self) -> Result<Vec<FinishedTransaction>> {
        self.broker.transactions().await
    }

    async fn denied(&mut self, resource: Resource, names: Vec<String>) -> Result<Vec<String>> {
        self.broker.denied(resource, names).await
    }

    async fn acls(&mut self) -> Result<Vec<Acl>> {
        self.broker.acls().await
    }

    async fn quotas(&mut self) -> Result<Vec<Quota>> {
        self.broker.quotas().await
    }

    async fn users(&mut self) -> Result<Vec<SourceUser>> {
        self.broker.users().await
    }
}
