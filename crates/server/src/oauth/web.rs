//! One request to an identity provider.

use bytes::Bytes;
use http::{Request, Response, header::HOST};
use http_body_util::{BodyExt, Full, Limited};
use minikafka_client::{Tls, transport::Socket};
use minikafka_runtime::spawn;
use minikafka_types::{Error, Result, error};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub const MAX_BYTES: usize = 1 << 20;

pub fn failed(cause: impl std::fmt::Display) -> Error {
    error!(InvalidConfig, "{}", Tls::explain(&cause))
}

/// `request` has a whole address. The caller bounds the wait.
pub async fn exchange(
    mut request: Request<Bytes>,
    connector: impl FnOnce() -> Result<TlsConnector>,
) -> Result<Response<Bytes>> {
    let address = std::mem::take(request.uri_mut());
    let has_tls = address.scheme_str() == Some("https");
    let host = address.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let port = address.port_u16().unwrap_or(if has_tls { 443 } else { 80 });
    let stream = TcpStream::connect((host.as_str(), port)).await.map_err(failed)?;
    let socket: Box<dyn Socket> = if has_tls {
        Box::new(connector()?.connect(host.try_into().map_err(failed)?, stream).await.map_err(failed)?)
    } else {
        Box::new(stream)
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(socket)).await.map_err(failed)?;
    let _connection = spawn(connection);

    *request.uri_mut() = address.path_and_query().map_or("/", |path| path.as_str()).parse().map_err(failed)?;
    let authority = address.authority().map_or("", |authority| authority.as_str());
    request.headers_mut().insert(HOST, authority.parse().map_err(failed)?);
    let (head, body) = sender.send_request(request.map(Full::new)).await.map_err(failed)?.into_parts();
    let body = Limited::new(body, MAX_BYTES).collect().await.map_err(failed)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
