//! Where the keys that sign tokens come from.

use super::web::{MAX_BYTES, body_of, client, failed};
use http::Uri;
use minikafka_client::{HostCheck, Tls};
use minikafka_runtime::{blocking, within};
use minikafka_types::{Millis, Result, ensure};
use reqwest::redirect::Policy;
use std::io::Read;
use std::path::{Path, PathBuf};

const FETCH_MS: Millis = 5000;
const MAX_REDIRECTS: usize = 5;

#[derive(Clone, Debug)]
pub enum JwksSource {
    File(PathBuf),
    Web { address: Uri, tls: Tls },
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut text));
    read.map_err(|cause| failed(format!("cannot read {}: {cause}", path.display())))?;
    ensure!(text.len() <= MAX_BYTES, InvalidConfig, "{} is over 1 MiB", path.display());
    Ok(text)
}

async fn get(address: &str, tls: &Tls) -> Result<Vec<u8>> {
    let connector = tls.connector_for(b"http/1.1", HostCheck::Https);
    body_of(client(address, connector, Policy::limited(MAX_REDIRECTS))?.get(address)).await
}

impl JwksSource {
    /// An `https` address is trusted by `authorities`, or else by those of the system.
    pub fn parse(url: &str, authorities: Option<PathBuf>) -> Option<Self> {
        if let Some(path) = url.strip_prefix("file:") {
            return Some(Self::File(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let address: Uri = url.parse().ok()?;
        let is_web = ["http", "https"].contains(&address.scheme_str()?);
        is_web.then(|| Self::Web { address, tls: Tls { authorities, ..Tls::default() } })
    }

    pub(super) async fn fetch(&self) -> Result<Vec<u8>> {
        let fetched = async {
            match self.clone() {
                Self::File(path) => blocking(move || read(&path)).await,
                Self::Web { address, tls } => get(&address.to_string(), &tls).await,
            }
        };
        within(FETCH_MS, fetched).await.ok_or_else(|| failed(format!("it did not answer within {FETCH_MS} ms")))?
    }
}
