//! What the client knows of brokers and leaders, and how it stays current.

use crate::transport::Transport;
use minikafka_runtime::{sleep_ms, within};
use minikafka_types::api::*;
use minikafka_types::rpc::Call;
use minikafka_types::{Code, Error, Millis, Result, ensure, error};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use tokio::sync::watch;

/// Short, so that a hung broker is left before the cluster has even noticed it.
const POLL_MS: Millis = 700;
const POLL_SLACK_MS: Millis = 600;

#[derive(Default)]
pub struct Known {
    version: u64,
    pub brokers: BTreeMap<i32, String>,
    /// Every broker address ever seen, since a fenced broker may be the only one left to ask.
    seen: BTreeMap<i32, String>,
    /// The topics in use, each with the metadata version that it was seen in.
    topics: BTreeMap<String, (u64, Arc<TopicInfo>)>,
}

impl Known {
    pub fn topic(&self, name: &str) -> Result<&Arc<TopicInfo>> {
        let (_, topic) =
            self.topics.get(name).ok_or_else(|| error!(UnknownTopicOrPartition, "topic {name:?} does not exist"))?;
        Error::check(topic.error.clone()).map(|()| topic)
    }

    /// The leader's address and epoch.
    pub fn leader(&self, name: &str, partition: i32) -> Result<(&String, i32)> {
        let missing = || error!(UnknownTopicOrPartition, "topic {name:?} has no partition {partition}");
        let state = self.topic(name)?.partitions.get(partition as usize).ok_or_else(missing)?;
        let address = state.leader.and_then(|leader| self.brokers.get(&leader));
        let offline =
            || error!(LeaderNotAvailable, "{name}/{partition} has no leader; `minikafka cluster status` says why");
        Ok((address.ok_or_else(offline)?, state.leader_epoch))
    }
}

pub struct Cluster {
    pub transport: Arc<dyn Transport>,
    pub bootstrap: Vec<String>,
    pub known: watch::Sender<Known>,
    /// Of the first cluster that answered. Offsets and producer ids mean nothing in any other.
    id: OnceLock<String>,
    /// Which address to ask next.
    turn: AtomicUsize,
}

impl Cluster {
    pub fn new(transport: Arc<dyn Transport>, bootstrap: Vec<String>) -> Self {
        Self { transport, bootstrap, known: Default::default(), id: OnceLock::new(), turn: AtomicUsize::new(0) }
    }

    pub async fn ask<C: Call>(&self, address: &str, request: C, timeout_ms: Millis) -> Result<C::Response> {
        let answer = within(timeout_ms, self.transport.call(address, request.into())).await;
        C::unwrap(answer.ok_or_else(|| error!(TimedOut, "{address} did not answer within {timeout_ms} ms"))??)
    }

    pub fn addresses(&self) -> Vec<String> {
        let seen = &self.known.borrow().seen;
        self.bootstrap
            .iter()
            .chain(seen.values().filter(|address| !self.bootstrap.contains(address)))
            .cloned()
            .collect()
    }

    /// The address to ask, until [`Self::move_on`].
    pub fn any_address(&self) -> String {
        let mut addresses = self.addresses();
        addresses.swap_remove(self.turn.load(Relaxed) % addresses.len())
    }

    pub fn move_on(&self) {
        self.turn.fetch_add(1, Relaxed);
    }

    /// Takes in an answer, except for what it is too old to tell.
    pub fn learn(&self, address: &str, answer: MetadataResponse) -> Result<()> {
        let ours = self.id.get_or_init(|| {
            self.transport.keep_to_cluster(&answer.cluster_id);
            answer.cluster_id.clone()
        });
        ensure!(
            answer.cluster_id == *ours,
            InconsistentClusterId,
            "{address} belongs to cluster {:?}, but this client began with cluster {ours:?}",
            answer.cluster_id
        );
        self.known.send_if_modified(|known| {
            let mut news = answer.version > known.version;
            if news {
                known.version = answer.version;
                known.brokers = answer.brokers.into_iter().map(|broker| (broker.id, broker.address)).collect();
                known.seen.extend(known.brokers.clone());
            }
            for topic in answer.topics {
                if known.topics.get(&topic.name).is_none_or(|(version, _)| *version < answer.version) {
                    known.topics.insert(topic.name.clone(), (answer.version, Arc::new(topic)));
                    news = true;
                }
            }
            news
        });
        Ok(())
    }

    /// Long-polls the brokers in turn, so that changes are pushed and one stale broker cannot hide them.
    ///
    /// Two are asked at a time, so that one which hangs does not hold back the news of that.
    pub async fn follow(self: Arc<Self>) {
        let asked = Mutex::default();
        futures::join!(self.poll_in_turn(&asked), self.poll_in_turn(&asked));
    }

    async fn poll_in_turn(&self, asked: &Mutex<BTreeSet<String>>) {
        let mut failures = 0;
        for turn in 0.. {
            let (request, addresses) = {
                let known = self.known.borrow();
                let newer_than = known.topics.values().map(|(version, _)| *version).fold(known.version, u64::min);
                let topics = known.topics.keys().cloned().collect();
                let live: Vec<String> = known.brokers.values().cloned().collect();
                (
                    MetadataRequest {
                        topics,
                        brokers_only: true,
                        newer_than,
                        max_wait_ms: POLL_MS as u32,
                        ..Default::default()
                    },
                    live,
                )
            };
            // The rest are tried now and then, in case none of the live ones is what it was.
            let addresses = if addresses.is_empty() || (turn / addresses.len() % 4 == 3 && self.turn.load(Relaxed) > 0)
            {
                self.addresses()
            } else {
                addresses
            };
            let mut in_turn = addresses.iter().cycle().skip(turn % addresses.len()).take(addresses.len());
            let Some(address) = in_turn.find(|address| asked.lock().insert(address.to_string())) else {
                sleep_ms(POLL_MS).await;
                continue;
            };
            let answer = self.ask(address, request, POLL_MS + POLL_SLACK_MS).await;
            asked.lock().remove(address);
            match answer.and_then(|answer| self.learn(address, answer)) {
                Ok(()) => failures = 0,
                Err(error) if error.code == Code::TimedOut => self.move_on(),
                Err(error) => {
                    self.move_on();
                    failures += 1;
                    sleep_ms(if error.code.is_retriable() { crate::backoff::backoff_ms(failures) } else { POLL_MS })
                        .await;
                }
            }
        }
    }
}
