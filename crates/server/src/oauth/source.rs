//! Where the keys that sign tokens come from.

use super::web::{MAX_BYTES, exchange, failed};
use bytes::Bytes;
use http::{Request, Uri, header::LOCATION};
use minikafka_client::{HostCheck, Tls};
use minikafka_runtime::{blocking, within};
use minikafka_types::{Millis, Result, ensure};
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

/// It never leads from `https` to `http`, where anyone on the path could put in keys of their own.
fn redirected(from: &Uri, location: &str) -> Result<Uri> {
    let scheme = from.scheme_str().unwrap_or_default();
    let origin = format!("{scheme}://{}", from.authority().map_or("", |authority| authority.as_str()));
    let folder = from.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    let whole = match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{origin}{location}"),
        _ => format!("{origin}{folder}/{location}"),
    };
    let to: Uri = whole.parse().map_err(failed)?;
    ensure!(scheme != "https" || to.scheme() == from.scheme(), InvalidConfig, "it redirects from https to {to}");
    Ok(to)
}

async fn get(mut address: Uri, tls: &Tls) -> Result<Vec<u8>> {
    for _ in 0..=MAX_REDIRECTS {
        let request = Request::get(&address).body(Bytes::new()).map_err(failed)?;
        let response = exchange(request, || tls.connector_for(b"http/1.1", HostCheck::Https)).await?;
        let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
        match location.filter(|_| response.status().is_redirection()) {
            Some(location) => address = redirected(&address, location)?,
            None if response.status().is_success() => return Ok(response.into_body().into()),
            None => return Err(failed(format!("it answered {}", response.status()))),
        }
    }
    Err(failed(format!("it redirects more than {MAX_REDIRECTS} times")))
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
                Self::Web { address, tls } => get(address, &tls).await,
            }
        };
        within(FETCH_MS, fetched).await.ok_or_else(|| failed(format!("it did not answer within {FETCH_MS} ms")))?
    }
}

#[test]
fn a_redirect_is_read_as_a_browser_reads_it_and_never_leaves_https() {
    let follow = |location| redirected(&Uri::from_static("https://a:1/b/c"), location).map(|to| to.to_string()).ok();
    for (location, whole) in [("d", "https://a:1/b/d"), ("/d", "https://a:1/d"), ("//e/d", "https://e/d")] {
        assert_eq!(follow(location).unwrap(), whole);
    }
    assert_eq!(follow("http://a/b"), None);
}
