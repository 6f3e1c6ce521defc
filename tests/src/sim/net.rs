//! The simulated network. Connections keep their order, and can be delayed, slowed, held up in one direction, or broken.

use crate::NodeNumber;
use futures::StreamExt;
use minikafka_client::transport::Transport;
use minikafka_node::{Caller, Conversation, Network, Node};
use minikafka_runtime::{Duplex, Host, duplex, sleep_ms};
use minikafka_types::api::{ProduceRequest, ProduceResponse};
use minikafka_types::internal::{PeerResponse, peer_response};
use minikafka_types::rpc::{Request, Response};
use minikafka_types::{Result, error};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::{any::Any, sync::Arc, time::Duration};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;

/// The end that all clients are at.
pub const CLIENT: NodeNumber = 0;
/// The end that the brokers of another cluster are at, when they mirror this one.
pub const MIRROR: NodeNumber = 100;

#[derive(Default)]
pub struct Links {
    /// From, and to.
    pub blocked: BTreeSet<(NodeNumber, NodeNumber)>,
    /// How often each end's connections have been broken.
    pub resets: BTreeMap<NodeNumber, u64>,
    /// Every message takes the latency, and a random part of the other.
    pub latency_ms: u64,
    pub max_delay_ms: u64,
    /// For each stream of replicated records.
    pub bytes_per_second: Option<u64>,
}

type Process = (Arc<Host>, Arc<Node>);

pub struct Net {
    pub links: watch::Sender<Links>,
    pub listening: Mutex<BTreeMap<NodeNumber, Process>>,
    pub controller_port: Mutex<u16>,
    random: Mutex<fastrand::Rng>,
}

/// The network as one end sees it.
pub struct Socket(pub Arc<Net>, pub NodeNumber);

pub fn address(id: NodeNumber, port: u16) -> String {
    format!("n{id}:{port}")
}

fn caller() -> Arc<Caller> {
    Arc::new(Caller { listener: "PLAINTEXT".into(), ..Caller::default() })
}

fn replicated_bytes(message: &impl Any) -> Option<u64> {
    match &(message as &dyn Any).downcast_ref::<PeerResponse>()?.body {
        Some(peer_response::Body::ReplicaData(data)) => {
            Some(prost::Message::encoded_len(&minikafka_types::Typed::into_wire(data.clone())) as u64)
        }
        _ => None,
    }
}

impl Net {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self {
            links: Default::default(),
            listening: Mutex::default(),
            controller_port: Mutex::new(9093),
            random: fastrand::Rng::with_seed(seed).into(),
        })
    }

    fn delay(&self, from: NodeNumber, to: NodeNumber) -> Duration {
        let links = self.links.borrow();
        let delay = links.latency_ms + self.random.lock().u64(0..=links.max_delay_ms);
        Duration::from_millis(if from == to { 0 } else { delay })
    }

    async fn arrive(&self, from: NodeNumber, to: NodeNumber, at: Instant) {
        if at > Instant::now() {
            tokio::time::sleep_until(at).await;
        }
        drop(self.links.subscribe().wait_for(|links| !links.blocked.contains(&(from, to))).await);
    }

    async fn cross(&self, from: NodeNumber, to: NodeNumber) {
        self.arrive(from, to, Instant::now() + self.delay(from, to)).await;
    }

    async fn carry<T: 'static>(
        &self,
        from: NodeNumber,
        to: NodeNumber,
        mut source: mpsc::Receiver<T>,
        sink: mpsc::Sender<T>,
    ) {
        let (wire, mut in_flight) = mpsc::channel(16);
        let send = async {
            loop {
                let message = source.recv().await;
                let rate = self.links.borrow().bytes_per_second;
                if let Some((rate, bytes)) = rate.zip(message.as_ref().and_then(replicated_bytes)) {
                    sleep_ms(bytes * 1000 / rate).await;
                }
                // The news that an end has closed travels like any other.
                let is_end = message.is_none();
                let _ = wire.send((Instant::now() + self.delay(from, to), message)).await;
                if is_end {
                    return;
                }
            }
        };
        let deliver = async {
            while let Some((at, message)) = in_flight.recv().await {
                self.arrive(from, to, at).await;
                let Some(message) = message else { return };
                let _ = sink.send(message).await;
            }
        };
        futures::future::join(send, deliver).await;
    }

    /// Connects to `address`, and lets `serve` answer on that node's host.
    async fn connect<A: Send + 'static, B: Send + 'static, F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        from: NodeNumber,
        address: &str,
        serve: impl FnOnce(Arc<Node>, Duplex<B, A>) -> F,
    ) -> Result<Duplex<A, B>> {
        let to: NodeNumber = address[1..].split(':').next().and_then(|id| id.parse().ok()).unwrap_or(-1);
        self.cross(from, to).await;
        self.cross(to, from).await;
        let latency_ms = self.links.borrow().latency_ms;
        if latency_ms > 0 && from != to {
            // A real connection needs a second round trip, for HTTP/2.
            sleep_ms(2 * latency_ms).await;
        }
        let found = self.listening.lock().get(&to).cloned();
        let ports = [9092, *self.controller_port.lock()];
        let found = found.filter(|_| ports.iter().any(|port| self::address(to, *port) == address));
        let (host, node) =
            found.ok_or_else(|| error!(Network, "{address} refused the connection").with_unknown_outcome(false))?;
        let (near, near_wire) = duplex(8);
        let (far_wire, far) = duplex(8);
        host.spawn(serve(node, far));
        let resets = move |links: &Links| [from, to].map(|end| links.resets.get(&end).copied());
        let net = self.clone();
        let born = resets(&self.links.borrow());
        // On no host: what is on the wire outlives its sender.
        tokio::spawn(async move {
            let mut links = net.links.subscribe();
            tokio::select! {
                biased;
                _ = async { links.wait_for(|links| resets(links) != born).await.is_ok() } => {}
                () = net.carry(from, to, near_wire.receiver, far_wire.sender) => {}
                () = net.carry(to, from, far_wire.receiver, near_wire.sender) => {}
            }
        });
        Ok(near)
    }
}

impl Socket {
    /// Calls on one connection, one after another.
    pub async fn session(&self, address: &str) -> Result<Duplex<Request, Result<Response>>> {
        let serve = |node: Arc<Node>, mut client: Duplex<Result<Response>, Request>| async move {
            while let Some(request) = client.receiver.recv().await
                && client.sender.send(node.dispatch(&caller(), request).await).await.is_ok()
            {}
        };
        self.0.connect(self.1, address, serve).await
    }
}

#[async_trait::async_trait]
impl Network for Socket {
    async fn dial(&self, address: &str) -> Result<Conversation> {
        self.0.connect(self.1, address, Node::serve_peer).await
    }

    async fn probe(&self, address: &str) -> minikafka_node::Probe {
        let connected = self.0.connect::<(), (), _>(self.1, address, async |_, _| ()).await;
        if connected.is_ok() { minikafka_node::Probe::Accepted } else { minikafka_node::Probe::Refused }
    }
}

#[async_trait::async_trait]
impl Transport for Socket {
    async fn call(&self, address: &str, request: Request) -> Result<Response> {
        let serve = async |node: Arc<Node>, mut client: Duplex<Result<Response>, Request>| {
            let (Some(request), caller) = (client.receiver.recv().await, caller()) else { return };
            tokio::select! {
                biased;
                answer = node.dispatch(&caller, request) => drop(client.sender.send(answer).await),
                _ = client.receiver.recv() => {}
            }
        };
        let mut call =
            self.0.connect(self.1, address, move |node, client| async move { serve(node, client).await }).await?;
        let _ = call.sender.send(request).await;
        call.receiver.recv().await.unwrap_or_else(|| Err(error!(Network, "lost the connection to {address}")))
    }

    async fn produce_stream(&self, address: &str) -> Result<Duplex<ProduceRequest, ProduceResponse>> {
        let serve = |node: Arc<Node>, client: Duplex<ProduceResponse, ProduceRequest>| async move {
            let mut answers = node.produce.clone().produce_all(caller(), ReceiverStream::new(client.receiver)).boxed();
            while let Some(answer) = answers.next().await
                && client.sender.send(answer).await.is_ok()
            {}
        };
        self.0.connect(self.1, address, serve).await
    }
}
