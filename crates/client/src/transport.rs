//! How requests reach a broker. The simulator has another way.

use crate::{Security, Tls};
use futures::future::BoxFuture;
use minikafka_proto::{CLUSTER_ID_HEADER, from_status, v1::mini_kafka_client::MiniKafkaClient};
use minikafka_runtime::{Duplex, detach, duplex, within};
use minikafka_types::api::{ProduceRequest, ProduceResponse};
use minikafka_types::rpc::{Request, Response};
use minikafka_types::{Code, MAX_MESSAGE_BYTES, Result, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

const DIAL_MS: u64 = 2000;
/// Keeps a fast local link busy. It is also what a connection that is held back can park in memory.
pub const WINDOW_BYTES: u32 = 2 << 20;
pub const FRAME_BYTES: u32 = 1 << 20;

#[async_trait::async_trait]
pub trait Transport: Send + Sync {
    async fn call(&self, address: &str, request: Request) -> Result<Response>;
    async fn produce_stream(&self, address: &str) -> Result<Duplex<ProduceRequest, ProduceResponse>>;
    /// Asks brokers of any other cluster to refuse every later request.
    fn keep_to_cluster(&self, _id: &str) {}
}

fn unreachable(address: &str, cause: &dyn std::fmt::Display) -> minikafka_types::Error {
    error!(Network, "cannot reach {address}: {cause}").with_unknown_outcome(false)
}

/// The name is resolved anew each time.
pub async fn dial(address: &str, security: &Security) -> Result<Box<dyn Socket>> {
    let failed = |cause: &dyn std::fmt::Display| unreachable(address, cause);
    let dialled =
        within(DIAL_MS, tokio::net::TcpStream::connect(address)).await.ok_or_else(|| failed(&"it does not answer"))?;
    let socket =
        dialled.and_then(|socket| socket.set_nodelay(true).map(|()| socket)).map_err(|cause| failed(&cause))?;
    Ok(match &security.tls {
        None => Box::new(socket),
        Some(tls) => {
            let host = minikafka_types::text::host_and_port(address).map_or("", |(host, _)| host).to_owned();
            let host = host.try_into().map_err(|cause| failed(&cause))?;
            let handshake =
                tls.connector_for(b"h2", security.host_check)?
                    .connect_with(host, Tls::buffered(socket), |tls| tls.set_buffer_limit(Tls::WRITE_BYTES));
            Box::new(within(DIAL_MS, handshake).await.ok_or_else(|| failed(&"it does not answer"))?.map_err(
                |cause| match cause.kind() {
                    std::io::ErrorKind::InvalidData => {
                        error!(AuthenticationFailed, "TLS with {address} failed: {}", Tls::explain(&cause))
                    }
                    _ => failed(&format!("it hung up during the TLS handshake; is that a plaintext port? ({cause})")),
                },
            )?)
        }
    })
}

/// Opens an HTTP/2 connection.
pub fn connect<'a>(address: &'a str, security: &'a Security) -> BoxFuture<'a, Result<Link>> {
    connect_as("minikafka", address, security)
}

fn connect_as<'a>(client_id: &'a str, address: &'a str, security: &'a Security) -> BoxFuture<'a, Result<Link>> {
    Box::pin(async move {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .and_then(|endpoint| endpoint.user_agent(client_id))
            .map_err(|_| error!(InvalidRequest, "{address:?} is not HOST:PORT"))?;
        let socket = dial(address, security).await?;
        // A channel that has broken stays broken, so that its owner learns of it.
        let mut socket = Some(hyper_util::rt::TokioIo::new(socket));
        let once = tower::service_fn(move |_| {
            std::future::ready(socket.take().ok_or_else(|| std::io::Error::other("the connection closed")))
        });
        let endpoint = endpoint
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(Duration::from_secs(3))
            .keep_alive_timeout(Duration::from_secs(10));
        let channel = endpoint.connect_with_connector(once).await.map_err(|cause| unreachable(address, &cause))?;
        let header = security
            .authorization
            .as_ref()
            .map(|value| value.parse().map_err(|_| error!(InvalidConfig, "the secret is not plain text")));
        Ok(Link::new(channel, Authorize(header.transpose()?)))
    })
}

pub trait Socket: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}

impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Socket for T {}

pub type Link = tonic::service::interceptor::InterceptedService<Channel, Authorize>;

#[derive(Clone)]
pub struct Authorize(Option<AsciiMetadataValue>);

impl tonic::service::Interceptor for Authorize {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        self.0.clone().and_then(|value| request.metadata_mut().insert("authorization", value));
        Ok(request)
    }
}

/// Hands on a gRPC stream's messages until either side is gone, or one fails `check`.
pub async fn pump<In, Out>(
    mut from: tonic::Streaming<In>,
    check: fn(In) -> Result<Out>,
    to: mpsc::Sender<Out>,
) -> Result<()> {
    loop {
        tokio::select! {
            biased;
            message = from.message() => match message.map_err(from_status)? {
                Some(message) => drop(to.send(check(message)?).await),
                None => return Ok(()),
            },
            () = to.closed() => return Ok(()),
        }
    }
}

pub(crate) struct Grpc {
    security: Security,
    client_id: String,
    channels: Mutex<BTreeMap<String, Link>>,
    cluster_id: OnceLock<AsciiMetadataValue>,
}

impl Grpc {
    pub fn new(security: Security, client_id: String) -> Self {
        Self { security, client_id, channels: Mutex::default(), cluster_id: OnceLock::new() }
    }

    fn addressed<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        if let Some(id) = self.cluster_id.get() {
            request.metadata_mut().insert(CLUSTER_ID_HEADER, id.clone());
        }
        request
    }
}

fn stub(channel: Link) -> MiniKafkaClient<Link> {
    MiniKafkaClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

#[async_trait::async_trait]
impl Transport for Grpc {
    fn keep_to_cluster(&self, id: &str) {
        if let Ok(id) = id.parse() {
            self.cluster_id.get_or_init(|| id);
        }
    }

    async fn call(&self, address: &str, request: Request) -> Result<Response> {
        let known = self.channels.lock().get(address).cloned();
        let channel = match known {
            Some(channel) => channel,
            None => {
                let channel = connect_as(&self.client_id, address, &self.security).await?;
                self.channels.lock().entry(address.into()).or_insert(channel).clone()
            }
        };
        let mut stub = stub(channel);
        macro_rules! send {
            ($($name:ident $method:ident $request:ident $response:ident;)*) => {
                match request {
                    $(Request::$name(request) => Box::pin(stub.$method(self.addressed(request))).await.map(|answer| Response::$name(answer.into_inner())),)*

                }
            };
        }
        minikafka_types::with_unary_calls!(send).map_err(|status| {
            let mut error = from_status(status);
            if error.code == Code::Network {
                self.channels.lock().remove(address);
                error.message = format!("lost the connection to {address}: {}", error.message);
            }
            error
        })
    }

    async fn produce_stream(&self, address: &str) -> Result<Duplex<ProduceRequest, ProduceResponse>> {
        let (near, far) = duplex(16);
        let answers = stub(connect_as(&self.client_id, address, &self.security).await?)
            .produce_stream(self.addressed(ReceiverStream::new(far.receiver)))
            .await;
        let answers = answers.map_err(|status| from_status(status).with_unknown_outcome(false))?;
        detach(pump(answers.into_inner(), Ok, far.sender));
        Ok(near)
    }
}
