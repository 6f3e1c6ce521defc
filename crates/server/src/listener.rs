//! Accepting connections within limits, and finding out what each one speaks.

use crate::seats::{Probation, Seats};
use crate::{Acceptor, grpc, http, kafka, metering::Meter};
use futures::FutureExt;
use minikafka_client::transport::Socket;
use minikafka_node::{Budget, Caller, Node};
use minikafka_runtime::{detach, now_ms, sleep_ms, within};
use minikafka_types::{MAX_MESSAGE_BYTES, Millis, Result, ensure, error, text::printable};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::{net::IpAddr, sync::Arc};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub const ANONYMOUS: &str = "User:ANONYMOUS";
/// For TLS, and again for a login or the first HTTP request.
pub const HANDSHAKE_MS: Millis = 10_000;
const COMPLAINTS_PER_SECOND: u32 = 10;
const TLS_RECORD: u8 = 0x16;

/// For each listener, so that a flood on one leaves the controller's alone.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_ip: usize,
    pub idle_ms: Millis,
    pub request_bytes: usize,
    pub queued_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            connections_per_ip: 5000,
            idle_ms: 600_000,
            request_bytes: MAX_MESSAGE_BYTES,
            queued_bytes: 128 << 20,
        }
    }
}

#[derive(Clone, Default)]
pub struct Options {
    pub name: String,
    pub limits: Limits,
    pub tls: Option<Arc<Acceptor>>,
    /// Empty unless callers must log in.
    pub mechanisms: Vec<String>,
    /// On a secured cluster: what shows a caller to be a node, apart from a super user's certificate.
    pub cluster_secret: Option<String>,
}

pub struct Listener {
    pub node: Arc<Node>,
    pub options: Options,
    pub routes: tonic::service::Routes,
    request_budget: Arc<Budget>,
    seats: Arc<Seats>,
    open: Mutex<(usize, HashMap<IpAddr, usize>)>,
    complaints: Mutex<(Millis, u32)>,
}

struct Seat {
    listener: Arc<Listener>,
    ip: IpAddr,
    _file: tokio::sync::OwnedSemaphorePermit,
}

enum Admission {
    Seated(#[expect(dead_code, reason = "it counts until it is dropped")] Seat),
    OnProbation(Arc<Probation>),
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (total, by_ip) = &mut *self.listener.open.lock();
        *total -= 1;
        if by_ip.entry(self.ip).and_modify(|count| *count -= 1).or_default() == &0 {
            by_ip.remove(&self.ip);
        }
    }
}

/// Accepts connections until the future is dropped.
pub async fn serve(
    node: Arc<Node>,
    options: Options,
    seats: Arc<Seats>,
    socket: std::net::TcpListener,
) -> std::io::Result<()> {
    socket.set_nonblocking(true)?;
    let (socket, routes) = (TcpListener::from_std(socket)?, grpc::routes(&node, options.limits.request_bytes)?);
    let request_budget = Budget::new(options.limits.queued_bytes.max(options.limits.request_bytes));
    let (open, complaints) = Default::default();
    let listener = Arc::new(Listener { node, options, routes, request_budget, seats, open, complaints });
    loop {
        match socket.accept().await {
            Ok((stream, from)) => {
                let (listener, ip) = (listener.clone(), from.ip().to_canonical());
                // Decided before the next accept, so that a flood holds no more files than it has seats.
                let admission = match listener.admit(ip) {
                    Ok(seat) => Ok(Admission::Seated(seat)),
                    Err(refusal) => listener.seats.on_probation(refusal).await.map(Admission::OnProbation),
                };
                match admission {
                    Ok(admission) => drop(detach(listener.attend(stream, ip, admission))),
                    Err(refusal) => listener.complain(&ip.to_string(), &refusal.message),
                }
            }
            Err(cause) => {
                listener.complain("a caller", &format!("it could not be accepted: {cause}"));
                sleep_ms(100).await;
            }
        }
    }
}

impl Listener {
    /// Says why a connection was closed, but not so often that a flood fills the log.
    pub fn complain(&self, host: &str, why: &str) {
        let (second, count) = &mut *self.complaints.lock();
        *count = if std::mem::replace(second, now_ms() / 1000) == *second { count.saturating_add(1) } else { 1 };
        if *count <= COMPLAINTS_PER_SECOND {
            tracing::warn!("closed the connection from {host} to {}: {}", self.options.name, printable(why));
        }
    }

    fn admit(self: &Arc<Self>, ip: IpAddr) -> Result<Seat> {
        let ((total, by_ip), limits) = (&mut *self.open.lock(), self.options.limits);
        ensure!(*total < limits.connections, PolicyViolation, "max.connections of {} is reached", limits.connections);
        ensure!(
            by_ip.get(&ip).copied().unwrap_or(0) < limits.connections_per_ip,
            PolicyViolation,
            "max.connections.per.ip of {} is reached",
            limits.connections_per_ip
        );
        let file = self.seats.for_client().ok_or_else(|| {
            let count = self.seats.client_count;
            error!(PolicyViolation, "the limit on open files allows {count} connections; raise it with `ulimit -n`")
        })?;
        *total += 1;
        *by_ip.entry(ip).or_default() += 1;
        Ok(Seat { listener: self.clone(), ip, _file: file })
    }

    async fn attend(self: Arc<Self>, stream: TcpStream, ip: IpAddr, admission: Admission) {
        let ended = match &admission {
            Admission::Seated(_) => self.converse(stream, ip, None).await,
            Admission::OnProbation(probation) => tokio::select! {
                ended = Box::pin(self.converse(stream, ip, Some(probation.clone()))) => ended,
                refusal = probation.failed() => Err(refusal),
            },
        };
        if let Err(error) = ended {
            self.complain(&ip.to_string(), &error.message);
        }
    }

    async fn converse(
        self: &Arc<Self>,
        stream: TcpStream,
        ip: IpAddr,
        probation: Option<Arc<Probation>>,
    ) -> Result<()> {
        let _ = stream.set_nodelay(true);
        let mut caller = Caller {
            principal: ANONYMOUS.into(),
            host: ip.to_string(),
            listener: self.options.name.clone(),
            ..Caller::default()
        };
        let (mut first, limits) = ([0], self.options.limits);
        let patience = if self.options.tls.is_some() || !self.options.mechanisms.is_empty() {
            HANDSHAKE_MS.min(limits.idle_ms)
        } else {
            limits.idle_ms
        };
        let Some(Ok(1)) = within(patience, stream.peek(&mut first)).await else { return Ok(()) };
        match (&self.options.tls, first[0]) {
            (None, TLS_RECORD) => Err(error!(InvalidRequest, "it speaks TLS, but this listener is plaintext")),
            (None, _) => self.route(caller, stream, probation).await,
            (Some(tls), TLS_RECORD) => {
                let (stream, principal) = within(HANDSHAKE_MS, tls.accept(stream))
                    .await
                    .ok_or_else(|| error!(TimedOut, "its TLS handshake took too long"))??;
                caller.principal = principal.unwrap_or(caller.principal);
                self.route(caller, stream, probation).await
            }
            (Some(_), first) => {
                let refusal = error!(AuthenticationFailed, "this port speaks TLS, and the client spoke plaintext");
                if first.is_ascii_uppercase() {
                    within(1000, http::refuse(stream, refusal.clone())).await;
                }
                Err(refusal)
            }
        }
    }

    /// HTTP begins with a letter. Kafka begins with the top byte of a size, which is never as high.
    async fn route(
        self: &Arc<Self>,
        caller: Caller,
        stream: impl Socket + 'static,
        probation: Option<Arc<Probation>>,
    ) -> Result<()> {
        let mut stream = BufReader::new(stream);
        let Some(Ok(&[first, ..])) = within(self.options.limits.idle_ms, stream.fill_buf()).await else {
            return Ok(());
        };
        let meter = Meter { requests: self.request_budget.account(), answers: self.node.answer_budget().account() };
        let served = if first.is_ascii_uppercase() {
            http::serve(self.clone(), caller, meter.clone(), probation, stream).boxed()
        } else if let Some(probation) = probation {
            return Err(probation.refusal.clone());
        } else {
            kafka::serve(self, caller, &meter, stream).boxed()
        };
        tokio::select! {
            biased;
            served = served => served,
            why = meter.evicted() => Err(why),
        }
    }
}
