//! How requests reach a broker. The simulator has another way.

use minikafka_proto::{from_status, v1::mini_kafka_client::MiniKafkaClient};
use minikafka_runtime::{Duplex, detach, duplex, within};
use minikafka_types::api::{ProduceRequest, ProduceResponse};
use minikafka_types::rpc::{Request, Response};
use minikafka_types::{Code, MAX_MESSAGE_BYTES, Result, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};

const DIAL_MS: u64 = 2000;
/// Large enough that flow control never holds back a stream on a fast link.
pub const WINDOW_BYTES: u32 = 8 << 20;
pub const FRAME_BYTES: u32 = 1 << 20;

#[async_trait::async_trait]
pub trait Transport: Send + Sync {
    async fn call(&self, address: &str, request: Request) -> Result<Response>;
    async fn produce_stream(&self, address: &str) -> Result<Duplex<ProduceRequest, ProduceResponse>>;
}

/// Opens an HTTP/2 connection. The name is resolved anew each time.
pub async fn connect(address: &str) -> Result<Channel> {
    let failed =
        |cause: &dyn std::fmt::Display| error!(Network, "cannot reach {address}: {cause}").with_unknown_outcome(false);
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .map_err(|_| error!(InvalidRequest, "{address:?} is not HOST:PORT"))?;
    let dialled =
        within(DIAL_MS, tokio::net::TcpStream::connect(address)).await.ok_or_else(|| failed(&"it does not answer"))?;
    let socket =
        dialled.and_then(|socket| socket.set_nodelay(true).map(|()| socket)).map_err(|cause| failed(&cause))?;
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
    endpoint.connect_with_connector(once).await.map_err(|cause| failed(&cause))
}

/// Hands on a gRPC stream's messages until either side is gone.
pub async fn pump<T>(mut from: tonic::Streaming<T>, to: mpsc::Sender<T>) -> Result<()> {
    loop {
        tokio::select! {
            biased;
            message = from.message() => match message.map_err(from_status)? {
                Some(message) => drop(to.send(message).await),
                None => return Ok(()),
            },
            () = to.closed() => return Ok(()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Grpc {
    channels: Mutex<BTreeMap<String, Channel>>,
}

fn stub(channel: Channel) -> MiniKafkaClient<Channel> {
    MiniKafkaClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

#[async_trait::async_trait]
impl Transport for Grpc {
    async fn call(&self, address: &str, request: Request) -> Result<Response> {
        let known = self.channels.lock().get(address).cloned();
        let channel = match known {
            Some(channel) => channel,
            None => {
                let channel = connect(address).await?;
                self.channels.lock().entry(address.into()).or_insert(channel).clone()
            }
        };
        let mut stub = stub(channel);
        macro_rules! send {
            ($($name:ident $method:ident $request:ident $response:ident;)*) => {
                match request {
                    $(Request::$name(request) => Box::pin(stub.$method(request)).await.map(|answer| Response::$name(answer.into_inner())),)*
                    other => return Err(error!(UnsupportedVersion, "unknown call {}", other.method())),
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
        let answers = stub(connect(address).await?).produce_stream(ReceiverStream::new(far.receiver)).await;
        detach(pump(
            answers.map_err(|status| from_status(status).with_unknown_outcome(false))?.into_inner(),
            far.sender,
        ));
        Ok(near)
    }
}
