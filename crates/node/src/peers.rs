//! Talking to other nodes.

use crate::config::NodeConfig;
use crate::log_dirs::Belonging;
use minikafka_runtime::{Duplex, within};
use minikafka_types::internal::{peer_request::Body, peer_response::Body as Answer, *};
use minikafka_types::{Error, Millis, Result, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::Semaphore;

/// A dead container's address swallows dials, so they get little time.
const DIAL_MS: Millis = 1000;
const IDENTIFY_MS: Millis = 2 * DIAL_MS;

pub type Conversation = Duplex<PeerRequest, PeerResponse>;
/// The answering end of a [`Conversation`].
pub type Reception = Duplex<PeerResponse, PeerRequest>;

#[async_trait::async_trait]
pub trait Network: Send + Sync {
    /// Each conversation has a connection of its own, and ends when that closes.
    async fn dial(&self, address: &str) -> Result<Conversation>;

    /// Opens a connection, and closes it again.
    async fn probe(&self, address: &str) -> Probe;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Accepted,
    /// The machine is there, and says that nothing listens.
    Refused,
    Unclear,
}

pub struct Peers {
    network: Arc<dyn Network>,
    belonging: Arc<Mutex<Belonging>>,
    /// Each call takes a connection, and so a file.
    calls_per_peer: usize,
    /// With too few, a broker that serves many transactions would dial for most of them.
    idle_per_peer: usize,
    pools: Mutex<BTreeMap<String, Arc<Pool>>>,
}

struct Pool {
    idle: Mutex<Vec<Conversation>>,
    turns: Semaphore,
}

pub fn unexpected() -> Error {
    error!(Unknown, "another node gave an answer of the wrong kind")
}

pub async fn receive(conversation: &mut Conversation) -> Result<Answer> {
    match conversation
        .receiver
        .recv()
        .await
        .ok_or_else(|| error!(Network, "the connection to another node closed"))?
        .body
    {
        Some(Answer::Error(error)) => Err(error.into()),
        body => body.ok_or_else(unexpected),
    }
}

impl Peers {
    pub fn new(network: Arc<dyn Network>, belonging: Arc<Mutex<Belonging>>, config: &NodeConfig) -> Self {
        let calls_per_peer = (config.max_open_files / 8).clamp(16, 128);
        let idle_per_peer = (calls_per_peer / 4).max(8);
        Self { network, belonging, calls_per_peer, idle_per_peer, pools: Mutex::default() }
    }

    pub async fn dial(&self, address: &str) -> Result<Conversation> {
        let dialled = within(DIAL_MS, self.network.dial(address))
            .await
            .unwrap_or_else(|| Err(error!(Network, "{address} does not answer")));
        dialled.map_err(|error| error.with_unknown_outcome(false))
    }

    pub async fn send(&self, conversation: &Conversation, body: Body) -> Result<()> {
        let Belonging { cluster_id, generation } = self.belonging.lock().clone();
        let request = PeerRequest { cluster_id, generation, body: Some(body) };
        conversation.sender.send(request).await.map_err(|_| error!(Network, "the connection to another node closed"))
    }

    /// One request and its answer, on a connection that is kept for the next.
    pub async fn call(&self, address: &str, body: Body, timeout_ms: Millis) -> Result<Answer> {
        let fresh = || Arc::new(Pool { idle: Mutex::default(), turns: Semaphore::new(self.calls_per_peer) });
        let pool = self.pools.lock().entry(address.into()).or_insert_with(fresh).clone();
        let exchange = async {
            let _turn = pool.turns.acquire().await;
            let kept = std::iter::from_fn(|| pool.idle.lock().pop()).find(|kept| !kept.receiver.is_closed());
            let mut conversation = match kept {
                Some(kept) => kept,
                None => self.dial(address).await?,
            };
            self.send(&conversation, body).await?;
            let answer = receive(&mut conversation).await;
            let mut idle = pool.idle.lock();
            if idle.len() < self.idle_per_peer {
                idle.push(conversation);
            }
            answer
        };
        within(timeout_ms, exchange).await.unwrap_or_else(|| {
            // The others are likely to be as dead.
            pool.idle.lock().clear();
            Err(error!(TimedOut, "{address} did not answer within {timeout_ms} ms"))
        })
    }

    /// Whether the process at `address` has ended. A dying one may close its listener a moment after its connections.
    pub async fn is_gone(&self, address: &str) -> bool {
        for pause_ms in [1, 3, 0] {
            if self.network.probe(address).await == Probe::Refused {
                return true;
            }
            minikafka_runtime::sleep_ms(pause_ms).await;
        }
        false
    }

    pub async fn identify(&self, address: &str) -> Result<Identity> {
        self.identify_and_tell(address, None).await
    }

    pub async fn identify_and_tell(&self, address: &str, recovery: Option<Recovery>) -> Result<Identity> {
        match self.call(address, Body::Identify(Identify { recovery }), IDENTIFY_MS).await? {
            Answer::Identity(identity) => Ok(identity),
            _ => Err(unexpected()),
        }
    }
}
