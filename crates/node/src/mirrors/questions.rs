//! Questions to a source as a whole, which go to several of its brokers or in several parts.

use super::{SourceBroker, SourceCluster};
use futures::future::{BoxFuture, join_all};
use minikafka_mirror::plan::Settings;
use minikafka_mirror::{Bounds, SettingsOf, SourceGroup, SourceMetadata};
use minikafka_types::internal::FinishedTransaction;
use minikafka_types::{Code, Result};
use std::collections::BTreeMap;

pub const NAMES_PER_CALL: usize = 500;

/// By topic and partition.
pub type AllBounds = BTreeMap<String, Vec<Result<Bounds>>>;

impl SourceCluster {
    /// Fails unless every broker answers, since each knows only those that it coordinates.
    async fn ask_coordinators<T>(
        &self,
        layout: &SourceMetadata,
        call: impl Fn(&mut dyn SourceBroker) -> BoxFuture<'_, Result<Vec<T>>>,
    ) -> Result<Vec<T>> {
        let calls = Vec::from_iter(layout.brokers.values().map(|address| self.ask(address, &call)));
        let answers: Result<Vec<_>> = join_all(calls).await.into_iter().collect();
        Ok(answers?.into_iter().flatten().collect())
    }

    pub async fn groups(&self, layout: &SourceMetadata) -> Result<Vec<SourceGroup>> {
        self.ask_coordinators(layout, |broker| broker.groups()).await
    }

    /// Absent if the source is too old to list them.
    pub async fn transactions(&self, layout: &SourceMetadata) -> Result<Option<Vec<FinishedTransaction>>> {
        match self.ask_coordinators(layout, |broker| broker.transactions()).await {
            Err(error) if error.code == Code::UnsupportedVersion => Ok(None),
            listed => listed.map(Some),
        }
    }

    pub async fn settings(&self, layout: &SourceMetadata, of: SettingsOf, names: &[String]) -> Result<Settings> {
        let mut settings = Settings::new();
        for some in names.chunks(NAMES_PER_CALL) {
            let answers = self.ask_any(layout, |broker| broker.settings(of, some.to_vec())).await?;
            settings.extend(some.iter().cloned().zip(answers));
        }
        Ok(settings)
    }

    /// Of every partition that `layout` gives these topics.
    pub async fn bounds(&self, layout: &SourceMetadata, topics: &[String]) -> AllBounds {
        let mut bounds = AllBounds::new();
        let mut by_leader = BTreeMap::<&str, Vec<_>>::new();
        for topic in topics {
            let count = layout.topics.get(topic).map_or(0, |known| known.leaders.len());
            let of_topic = bounds.entry(topic.clone()).or_default();
            for index in 0..count as i32 {
                let located = layout.locate(topic, &[], index);
                let asked =
                    located.map(|located| by_leader.entry(located.address).or_default().push(located.partition));
                of_topic.push(asked.and(Err(crate::peers::unexpected())));
            }
        }
        let mut calls = Vec::new();
        for (address, partitions) in by_leader {
            calls
                .push(async move { (self.ask(address, |broker| broker.bounds(partitions.clone())).await, partitions) });
        }
        for (answers, partitions) in join_all(calls).await {
            let answers = answers.unwrap_or_else(|error| vec![Err(error); partitions.len()]);
            for (partition, answer) in partitions.into_iter().zip(answers) {
                bounds.entry(partition.topic).or_default()[partition.index as usize] = answer;
            }
        }
        bounds
    }
}
