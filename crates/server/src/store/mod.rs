//! The bucket, on S3, Google's cloud, Azure or a shared directory.

mod location;
mod transport;

pub use location::Settings;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::ready};
use minikafka_node::{Filter, ObjectStore};
use minikafka_types::{Error, Result, ensure, error};
use object_store::{GetOptions, ObjectStoreExt, path::Path};
use std::ops::Range;

pub struct Store(Box<dyn object_store::ObjectStore>);

/// Clients and status show this. A store's answer can quote a token and an address a signature, so only its code is kept.
fn explain(said: &str) -> Error {
    let code = said.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
    let words = said.split(['<', '{']).next().unwrap_or_default().split_whitespace();
    let words = Vec::from_iter(words.filter_map(|word| word.split('?').next()).chain([code]));
    error!(Storage, "{}", words.join(" ").trim_end())
}

fn failed(cause: object_store::Error) -> Error {
    explain(&cause.to_string())
}

fn unless_absent<T>(outcome: object_store::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some).map_err(failed),
    }
}

impl Store {
    /// It makes no request.
    pub fn open(settings: &Settings) -> Result<Self> {
        settings.open().map(Self)
    }

    /// Tries each right that a node needs, and leaves nothing behind.
    pub async fn probe(&self, writes: bool) -> Result<()> {
        self.directories("").await?;
        if writes {
            let object = format!("probe-{:016x}", minikafka_runtime::random());
            self.put(&object, vec!["probe".into()]).await?;
            let is_read = self.get(&object, Some(1..3)).await?.is_some_and(|read| read == "ro");
            self.delete(vec![object]).await?;
            ensure!(is_read, Storage, "it does not give back what was written");
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl ObjectStore for Store {
    async fn put(&self, object: &str, parts: Vec<Bytes>) -> Result<()> {
        self.0.put(&Path::from(object), parts.into_iter().collect()).await.map(drop).map_err(failed)
    }

    async fn get(&self, object: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let options = GetOptions::default().with_range(range);
        unless_absent(async { self.0.get_opts(&Path::from(object), options).await?.bytes().await }.await)
    }

    async fn list(&self, directory: &str, wanted: Filter<'_>) -> Result<Vec<String>> {
        let names = self.0.list(Some(&Path::from(directory))).map_ok(|object| String::from(object.location));
        names.try_filter(|name| ready(wanted(name))).try_collect().await.map_err(failed)
    }

    async fn directories(&self, directory: &str) -> Result<Vec<String>> {
        let listed = self.0.list_with_delimiter(Some(&Path::from(directory))).await.map_err(failed)?;
        Ok(listed.common_prefixes.iter().filter_map(|path| path.filename().map(String::from)).collect())
    }

    async fn delete(&self, objects: Vec<String>) -> Result<()> {
        let paths = futures::stream::iter(objects).map(|object| Ok(Path::from(object))).boxed();
        self.0.delete_stream(paths).map(unless_absent).try_for_each(|_| ready(Ok(()))).await
    }
}

#[test]
fn an_error_keeps_the_store_s_code_and_no_secret() {
    let said = "PUT https://host/a?sig=secret failed: 403 Forbidden: <Error><Code>BadKey</Code>token:secret</Error>";
    assert_eq!(explain(said).message, "PUT https://host/a failed: 403 Forbidden: BadKey");
}
