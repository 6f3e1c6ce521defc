//! Talking to the brokers of a source. Nothing here can write to it.

use super::prefix::Prefixed;
use super::{SourceBroker, Sources};
use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use minikafka_mirror::*;
use minikafka_runtime::{now_ms, within};
use minikafka_types::api::MirrorSource;
use minikafka_types::internal::Mirror;
use minikafka_types::sealing::ClusterSecret;
use minikafka_types::{Code, Error, Millis, Result, ensure, error};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const DIAL_MS: Millis = 5000;
/// Kafka holds a client that is over its quota for up to 30 seconds.
const CALL_MS: Millis = 40_000;
const LAYOUT_MS: Millis = 5000;
/// A broker that is cut off from its cluster names leaders that are deposed, so several are asked.
const WITNESSES: usize = 3;
/// How much longer than the first of them the others may take.
const STRAGGLER_MS: Millis = 500;
const IDLE_PER_BROKER: usize = 3;
const RECENT_MS: Millis = 2000;
/// With these a broker has answered, and its connection is as good as before.
const REFUSALS: [Code; 3] = [Code::ClusterAuthorizationFailed, Code::SecurityDisabled, Code::UnsupportedVersion];

struct Seen {
    layout: Arc<SourceMetadata>,
    at: Millis,
}

/// A source cluster, and the connections to it.
pub struct SourceCluster {
    sources: Arc<dyn Sources>,
    pub settings: MirrorSource,
    sealing_key: Option<ClusterSecret>,
    /// Absent until a mirror has been created for it.
    cluster_id: Option<String>,
    prefix: String,
    latest: Mutex<Option<Seen>>,
    idle: Mutex<BTreeMap<String, Vec<Box<dyn SourceBroker>>>>,
    /// Where to ask for the layout, in the order in which that is tried.
    witnesses: Mutex<Vec<String>>,
}

fn silent(millis: Millis) -> Error {
    error!(Network, "no answer within {} s", millis / 1000)
}

impl SourceCluster {
    pub fn new(sources: Arc<dyn Sources>, mirror: &Mirror, sealing_key: Option<ClusterSecret>) -> Self {
        Self {
            sources,
            sealing_key,
            witnesses: mirror.source.brokers.clone().into(),
            settings: mirror.source.clone(),
            cluster_id: Some(mirror.source_cluster_id.clone()).filter(|id| !id.is_empty()),
            prefix: mirror.prefix.clone(),
            latest: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    async fn dial(&self, address: &str) -> Result<Box<dyn SourceBroker>> {
        let settings = self.settings.opened(self.sealing_key.as_ref())?;
        let broker = within(DIAL_MS, self.sources.dial(address, &settings)).await.ok_or_else(|| silent(DIAL_MS))??;
        let prefix = self.prefix.clone();
        Ok(if prefix.is_empty() { broker } else { Box::new(Prefixed { broker, prefix }) })
    }

    pub async fn ask<T>(
        &self,
        address: &str,
        call: impl Fn(&mut dyn SourceBroker) -> BoxFuture<'_, Result<T>>,
    ) -> Result<T> {
        let exchange = async {
            let mut kept = self.idle.lock().get_mut(address).and_then(Vec::pop);
            loop {
                let is_fresh = kept.is_none();
                let mut broker = match kept.take() {
                    Some(kept) => kept,
                    None => self.dial(address).await?,
                };
                match within(CALL_MS, call(&mut *broker)).await.ok_or_else(|| silent(CALL_MS))? {
                    // Kafka closes a connection that is idle, or whose login has run out.
                    Err(error) if error.code == Code::Network && !is_fresh => drop(self.idle.lock().remove(address)),
                    Err(error) if !REFUSALS.contains(&error.code) => return Err(error),
                    answer => {
                        let mut idle = self.idle.lock();
                        let kept = idle.entry(address.into()).or_default();
                        kept.push(broker);
                        kept.truncate(IDLE_PER_BROKER);
                        return Ok(answer);
                    }
                }
            }
        };
        // After a failure, the others are likely to be as dead.
        let answer = exchange.await.inspect_err(|_| drop(self.idle.lock().remove(address)));
        answer
            .and_then(|answer| answer)
            .map_err(|cause: Error| Error { message: format!("{address}: {cause}"), ..cause })
    }

    async fn layout_from(&self, address: &str) -> Result<SourceMetadata> {
        let answer = within(LAYOUT_MS, self.ask(address, |broker| broker.layout())).await;
        let layout = answer.ok_or_else(|| error!(Network, "{address}: no answer within {} s", LAYOUT_MS / 1000))??;
        ensure!(!layout.brokers.is_empty(), LeaderNotAvailable, "{address} knows of no live broker");
        if let Some(expected) = &self.cluster_id {
            let found = &layout.cluster_id;
            ensure!(
                found == expected,
                InconsistentClusterId,
                "{address} belongs to cluster {found:?}, but the source is {expected:?}"
            );
        }
        Ok(layout)
    }

    /// Asks a few brokers. Each call asks others, and a new source is asked at all of its given addresses.
    pub async fn layout(&self) -> Result<Arc<SourceMetadata>> {
        let asked = {
            let mut witnesses = self.witnesses.lock();
            let count = if self.cluster_id.is_some() { WITNESSES.min(witnesses.len()) } else { witnesses.len() };
            witnesses.rotate_left(count);
            witnesses[witnesses.len() - count..].to_vec()
        };
        let mut answers = FuturesUnordered::from_iter(asked.iter().map(|address| self.layout_from(address)));
        let mut failure = error!(InvalidConfig, "the source has no address");
        let mut layout = loop {
            match answers.next().await {
                Some(Ok(layout)) => break layout,
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            }
        };
        within(STRAGGLER_MS, async {
            while let Some(answer) = answers.next().await {
                answer.into_iter().for_each(|other| layout.merge(other));
            }
        })
        .await;
        self.learn_addresses(&layout);
        let layout = Arc::new(layout);
        *self.latest.lock() = Some(Seen { layout: layout.clone(), at: now_ms() });
        Ok(layout)
    }

    pub fn last_layout(&self) -> Option<Arc<SourceMetadata>> {
        self.latest.lock().as_ref().map(|seen| seen.layout.clone())
    }

    /// For callers that come in quick succession.
    pub async fn recent_layout(&self) -> Result<Arc<SourceMetadata>> {
        let is_recent = self.latest.lock().as_ref().is_some_and(|seen| now_ms() < seen.at + RECENT_MS);
        match self.last_layout().filter(|_| is_recent) {
            Some(layout) => Ok(layout),
            None => self.layout().await,
        }
    }

    fn learn_addresses(&self, layout: &SourceMetadata) {
        let mut current = BTreeSet::from_iter(layout.brokers.values().chain(&self.settings.brokers));
        self.idle.lock().retain(|address, _| current.contains(address));
        let mut witnesses = self.witnesses.lock();
        witnesses.retain(|address| current.remove(address));
        witnesses.extend(current.into_iter().cloned());
    }

    /// Asks one broker of `layout` after another, until one answers.
    pub async fn ask_any<T>(
        &self,
        layout: &SourceMetadata,
        call: impl Fn(&mut dyn SourceBroker) -> BoxFuture<'_, Result<T>>,
    ) -> Result<T> {
        let mut failure = error!(LeaderNotAvailable, "the source has no live broker");
        for address in layout.brokers.values().take(WITNESSES) {
            match self.ask(address, &call).await {
                Err(error) if error.code.is_retriable() => failure = error,
                outcome => return outcome,
            }
        }
        Err(failure)
    }
}
