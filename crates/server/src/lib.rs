//! A node's listeners, and the protocols that they speak. These translate; every rule is in the node.

mod grpc;
mod http;
pub mod kafka;
mod peer;

pub use peer::GrpcNetwork;

use minikafka_node::{Caller, Node};
use minikafka_runtime::{detach, sleep_ms};
use std::sync::Arc;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpListener;

/// Accepts connections for the listener called `name`, until the future is dropped.
pub async fn serve(node: Arc<Node>, name: String, socket: std::net::TcpListener) -> std::io::Result<()> {
    socket.set_nonblocking(true)?;
    let (socket, routes) = (TcpListener::from_std(socket)?, grpc::routes(&node)?);
    loop {
        let (stream, from) = match socket.accept().await {
            Ok(accepted) => accepted,
            Err(cause) => {
                tracing::warn!("listener {name} cannot accept a connection: {cause}");
                sleep_ms(1000).await;
                continue;
            }
        };
        let caller = Caller { host: from.ip().to_string(), listener: name.clone(), ..Caller::default() };
        if stream.set_nodelay(true).is_ok() {
            detach(converse(node.clone(), routes.clone(), caller, stream));
        }
    }
}

/// HTTP begins with a letter. Kafka begins with the top byte of a size, which is never as high.
async fn converse(
    node: Arc<Node>,
    routes: tonic::service::Routes,
    caller: Caller,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) {
    let mut stream = BufReader::new(stream);
    match stream.fill_buf().await {
        Ok([first, ..]) if first.is_ascii_uppercase() => http::serve(node, routes, Arc::new(caller), stream).await,
        Ok([_, ..]) => kafka::serve(node, caller, stream).await,
        _ => {}
    }
}
