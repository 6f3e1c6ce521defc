//! A proxy between real nodes that delays, slows and resets their connections.

use minikafka_runtime::{Task, detach, spawn};
use minikafka_tests::NodeNumber;
use minikafka_tests::processes::{CLIENT_PORT, CONTROLLER_PORT, Cluster};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::{io, sync::Arc, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

const BROKER_PORT: u16 = CLIENT_PORT + 2;
/// Added to a node's port, it gives the proxy's.
const SHIFT: u16 = 100;

#[derive(Clone, Copy, Default)]
pub struct Quality {
    pub round_trip: Duration,
    /// For all that one broker sends to the others.
    pub bytes_per_second: Option<u64>,
}

/// What stands before one port.
struct Gate {
    quality: Quality,
    reset: Arc<Notify>,
    busy_until: Mutex<Instant>,
}

pub struct MiddleBox {
    resets: BTreeMap<NodeNumber, Arc<Notify>>,
    _listeners: Vec<Task>,
}

impl MiddleBox {
    /// Changes the settings of `cluster`, which has not started, so that its nodes reach each other through here.
    pub async fn inside(cluster: &mut Cluster, quality: Quality) -> Self {
        let voters =
            cluster.shape.voters().into_iter().map(|id| format!("{id}@{}:{}", cluster.ip(id), CONTROLLER_PORT + SHIFT));
        let voters = voters.collect::<Vec<_>>().join(",");
        cluster.settings.extend([
            format!("controller.quorum.voters={voters}"),
            format!("listeners=PLAINTEXT://{{ip}}:{CLIENT_PORT},BROKERS://{{ip}}:{BROKER_PORT},CONTROLLER://{{ip}}:{CONTROLLER_PORT}"),
            format!("advertised.listeners=BROKERS://{{ip}}:{}", BROKER_PORT + SHIFT),
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,BROKERS:PLAINTEXT,CONTROLLER:PLAINTEXT".into(),
            "inter.broker.listener.name=BROKERS".into(),
        ]);
        let mut resets = BTreeMap::new();
        let mut listeners = Vec::new();
        for id in cluster.shape.nodes() {
            let reset: &Arc<Notify> = resets.entry(id).or_default();
            for (port, quality) in
                [(BROKER_PORT, quality), (CONTROLLER_PORT, Quality { bytes_per_second: None, ..quality })]
            {
                let [address, target] = [port + SHIFT, port].map(|port| format!("{}:{port}", cluster.ip(id)));
                listeners.push(Gate::open(&address, target, quality, reset.clone()).await);
            }
        }
        Self { resets, _listeners: listeners }
    }

    /// Breaks every connection that another node has opened to `id`.
    pub fn reset(&self, id: NodeNumber) {
        self.resets[&id].notify_waiters();
    }
}

/// Makes `address` a way to `target` that has this round trip.
pub async fn delay(address: &str, target: &str, round_trip: Duration) -> Task {
    Gate::open(address, target.into(), Quality { round_trip, bytes_per_second: None }, Arc::default()).await
}

impl Gate {
    async fn open(address: &str, target: String, quality: Quality, reset: Arc<Notify>) -> Task {
        let gate = Arc::new(Self { quality, reset, busy_until: Mutex::new(Instant::now()) });
        let socket = TcpListener::bind(address).await.unwrap();
        spawn(async move {
            while let Ok((caller, _)) = socket.accept().await {
                detach(gate.clone().relay(caller, target.clone()));
            }
        })
    }

    async fn relay(self: Arc<Self>, caller: TcpStream, target: String) -> io::Result<()> {
        let relayed = async {
            // TCP's handshake, which loopback has skipped.
            sleep(self.quality.round_trip).await;
            let callee = TcpStream::connect(target).await?;
            caller.set_nodelay(true).and(callee.set_nodelay(true))?;
            let (from_caller, to_caller) = caller.into_split();
            let (from_callee, to_callee) = callee.into_split();
            tokio::select! {
                ended = self.carry(from_caller, to_callee, None) => ended,
                ended = self.carry(from_callee, to_caller, self.quality.bytes_per_second) => ended,
            }
        };
        tokio::select! { ended = relayed => ended, () = self.reset.notified() => Ok(()) }
    }

    async fn carry(
        &self,
        mut from: OwnedReadHalf,
        mut to: OwnedWriteHalf,
        bytes_per_second: Option<u64>,
    ) -> io::Result<()> {
        let (wire, mut in_flight) = mpsc::channel(256);
        let send = async move {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                if let Some(rate) = bytes_per_second {
                    sleep_until(self.take_turn(Duration::from_secs_f64(length as f64 / rate as f64))).await;
                }
                let arrival = Instant::now() + self.quality.round_trip / 2;
                let _ = wire.send((arrival, buffer[..length].to_vec())).await;
            }
        };
        let deliver = async move {
            while let Some((arrival, data)) = in_flight.recv().await {
                sleep_until(arrival).await;
                to.write_all(&data).await?;
            }
            Ok(())
        };
        futures::future::join(send, deliver).await.1
    }

    /// When the link will have carried something that takes `span`.
    fn take_turn(&self, span: Duration) -> Instant {
        let mut busy_until = self.busy_until.lock();
        *busy_until = (*busy_until).max(Instant::now() - Duration::from_millis(5)) + span;
        *busy_until
    }
}
