//! Where the keys that sign tokens come from.

use bytes::Bytes;
use http::{Request, Uri, header::HOST};
use http_body_util::{BodyExt, Empty, Limited};
use minikafka_client::{Tls, transport::Socket};
use minikafka_runtime::{blocking, spawn, within};
use minikafka_types::{Error, Millis, Result, ensure, error};
use std::io::Read;
use std::path::{Path, PathBuf};
use tokio::net::TcpStream;

const MAX_BYTES: usize = 1 << 20;
const FETCH_MS: Millis = 5000;

#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Web { address: Uri, tls: Option<Tls> },
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(InvalidConfig, "{cause}")
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut text));
    read.map_err(|cause| failed(format!("cannot read {}: {cause}", path.display())))?;
    ensure!(text.len() <= MAX_BYTES, InvalidConfig, "{} is over 1 MiB", path.display());
    Ok(text)
}

async fn get(address: &Uri, tls: Option<&Tls>) -> Result<Vec<u8>> {
    let host = address.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let port = address.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let stream = TcpStream::connect((host.as_str(), port)).await.map_err(failed)?;
    let socket: Box<dyn Socket> = match tls {
        None => Box::new(stream),
        Some(tls) => {
            let name = host.try_into().map_err(failed)?;
            Box::new(tls.connector_for(b"http/1.1")?.connect(name, stream).await.map_err(failed)?)
        }
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(socket)).await.map_err(failed)?;
    let _connection = spawn(connection);
    let request = Request::get(address.path_and_query().map_or("/", |path| path.as_str()))
        .header(HOST, address.authority().map_or("", |authority| authority.as_str()))
        .body(Empty::<Bytes>::new());
    let response = sender.send_request(request.map_err(failed)?).await.map_err(failed)?;
    ensure!(response.status().is_success(), InvalidConfig, "it answered {}", response.status());
    Ok(Limited::new(response.into_body(), MAX_BYTES).collect().await.map_err(failed)?.to_bytes().into())
}

impl Source {
    /// An `https` address is trusted by `authorities`, or else by those of the system.
    pub fn parse(url: &str, authorities: Option<PathBuf>) -> Option<Self> {
        if let Some(path) = url.strip_prefix("file:") {
            return Some(Self::File(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let address: Uri = url.parse().ok()?;
        let tls = match address.scheme_str()? {
            "http" => None,
            "https" => Some(Tls { authorities, ..Tls::default() }),
            _ => return None,
        };
        Some(Self::Web { address, tls })
    }

    pub(super) async fn fetch(&self) -> Result<Vec<u8>> {
        let fetched = async {
            match self.clone() {
                Self::File(path) => blocking(move || read(&path)).await,
                Self::Web { address, tls } => get(&address, tls.as_ref()).await,
            }
        };
        within(FETCH_MS, fetched).await.ok_or_else(|| failed(format!("it did not answer within {FETCH_MS} ms")))?
    }
}
