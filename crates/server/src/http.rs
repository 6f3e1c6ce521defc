//! HTTP connections: gRPC, and the plain routes for monitoring.

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use minikafka_client::transport::{FRAME_BYTES, WINDOW_BYTES};
use minikafka_node::{Caller, Node};
use std::{sync::Arc, time::Duration};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::{body::Body, service::Routes};
use tower::ServiceExt;

pub async fn serve(
    node: Arc<Node>,
    routes: Routes,
    caller: Arc<Caller>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) {
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        let (node, routes, caller) = (node.clone(), routes.clone(), caller.clone());
        async move {
            if !request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
            {
                return Ok(monitor(&node, request.uri().path()));
            }
            request.extensions_mut().insert(caller);
            routes.oneshot(request).await
        }
    });
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_send_buf_size(2 * FRAME_BYTES as usize)
        .keep_alive_interval(Duration::from_secs(60));
    if let Err(cause) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("an HTTP connection ended: {cause}");
    }
}

fn monitor(node: &Node, path: &str) -> Response<Body> {
    let (status, text) = match (path, node.unreadiness()) {
        ("/healthz", _) => (StatusCode::OK, "alive".into()),
        ("/readyz", None) => (StatusCode::OK, "ready".into()),
        ("/readyz", Some(why)) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}")),
        _ => (StatusCode::NOT_FOUND, "the routes are /healthz and /readyz".to_owned()),
    };
    let mut response = Response::new(Body::new(text + "\n"));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
