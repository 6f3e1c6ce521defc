//! Conversations between nodes. One begins as an HTTP request, which shows who calls, and goes on in plain frames.

mod encoding;
mod frames;
mod grpc;

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use minikafka_client::Security;
use minikafka_client::transport::{Socket, dial};
use minikafka_node::{Conversation, Network, Node, Reception};
use minikafka_runtime::{detach, duplex, now_ms};
use minikafka_types::{Millis, Result, ensure, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tonic::body::Body;

const QUEUED_MESSAGES: usize = 8;
const PATH: &str = "/minikafka.internal.v1.Peer/Frames";
const PROTOCOL: &str = "minikafka-frames/1";
const MAX_HEAD_BYTES: u64 = 8 << 10;
/// A node that did not know the frames is asked again after this, since it may have been upgraded.
const OLDER_FOR_MS: Millis = 60_000;

pub struct PeerNetwork {
    security: Security,
    /// By address: until when it is taken for an older release.
    older: Mutex<BTreeMap<String, Millis>>,
}

impl PeerNetwork {
    pub fn new(security: Security) -> Self {
        Self { security, older: Mutex::default() }
    }

    /// Returns the status line of the answer.
    async fn ask_for_frames(&self, socket: &mut BufReader<Box<dyn Socket>>) -> io::Result<String> {
        let proof = self.security.authorization.iter().map(|value| format!("authorization: {value}\r\n"));
        let proof: String = proof.collect();
        let request =
            format!("GET {PATH} HTTP/1.1\r\nhost: node\r\nconnection: upgrade\r\nupgrade: {PROTOCOL}\r\n{proof}\r\n");
        socket.write_all(request.as_bytes()).await?;
        socket.flush().await?;
        let mut head = String::new();
        let mut limited = socket.take(MAX_HEAD_BYTES);
        while !head.ends_with("\r\n\r\n") {
            if limited.read_line(&mut head).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(head.lines().next().unwrap_or_default().into())
    }
}

#[async_trait::async_trait]
impl Network for PeerNetwork {
    async fn dial(&self, address: &str) -> Result<Conversation> {
        let is_plain = self.security.authorization.iter().all(|value| HeaderValue::from_str(value).is_ok());
        ensure!(is_plain, InvalidConfig, "the secret is not plain text");
        if self.older.lock().get(address).is_none_or(|until| *until <= now_ms()) {
            let mut socket = BufReader::new(dial(address, &self.security).await?);
            let status = self.ask_for_frames(&mut socket).await;
            match status.as_deref().map(|line| line.split(' ').nth(1)) {
                Ok(Some("101")) => {
                    let (near, far): (Conversation, Reception) = duplex(QUEUED_MESSAGES);
                    detach(frames::carry(socket, far));
                    return Ok(near);
                }
                Ok(Some("404")) => drop(self.older.lock().insert(address.into(), now_ms() + OLDER_FOR_MS)),
                Err(cause) if cause.kind() != io::ErrorKind::InvalidData => {
                    return Err(error!(Network, "cannot reach {address}: {cause}"));
                }
                // gRPC gets the same refusal, with its code and cause.
                _ => {}
            }
        }
        grpc::dial(address, &self.security).await
    }
}

pub fn asks_for_frames(request: &Request<Body>) -> bool {
    request.uri().path() == PATH && request.headers().get(UPGRADE).is_some_and(|asked| asked == PROTOCOL)
}

pub fn agreement() -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
    response.headers_mut().insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
    response
}

pub async fn serve_frames(node: Arc<Node>, upgrade: OnUpgrade) {
    let Ok(socket) = upgrade.await else { return };
    let (near, far): (Reception, Conversation) = duplex(QUEUED_MESSAGES);
    detach(node.serve_peer(near));
    frames::carry(TokioIo::new(socket), far).await;
}
