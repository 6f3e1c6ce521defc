//! From `remote.storage.*` to a store.
//!
//! Given no credentials, object_store asks the cloud's metadata address. So each kind is checked for some first.

use super::transport::Transport;
use minikafka_client::Tls;
use minikafka_types::{Result, ensure, error};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ObjectStore, RetryConfig, local::LocalFileSystem, prefix::PrefixStore};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Default)]
pub struct Settings {
    pub url: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// On Azure, the account's name.
    pub access_key_id: Option<String>,
    /// On Azure the account's key, and on Google's cloud a service account's JSON.
    pub secret_access_key: Option<String>,
    pub uses_instance_role: bool,
    pub authorities: Option<PathBuf>,
}

/// The node tries again by itself, and must soon learn the cause.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() }
}

fn unusable(cause: impl std::fmt::Display) -> minikafka_types::Error {
    error!(InvalidConfig, "cannot use remote.storage.url: {cause}")
}

/// `builder` with each of the settings that is given.
fn given<B, K>(builder: B, with: impl Fn(B, K, String) -> B, settings: Vec<(K, &Option<String>)>) -> B {
    let pairs = settings.into_iter().filter_map(|(key, value)| Some((key, value.clone()?)));
    pairs.fold(builder, |builder, (key, value)| with(builder, key, value))
}

impl Settings {
    pub(super) fn open(&self) -> Result<Box<dyn ObjectStore>> {
        let (scheme, rest) = self.url.split_once("://").unwrap_or_default();
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        // The URL is shown to whoever may see the settings, so it is not quoted here either.
        ensure!(
            !bucket.contains(['@', ':']),
            InvalidConfig,
            "remote.storage.url takes no host and no login, only a bucket"
        );
        let store = match (scheme.to_ascii_lowercase().as_str(), bucket) {
            ("file", "") if !prefix.is_empty() => return directory(rest),
            ("s3", bucket) if !bucket.is_empty() => self.s3(bucket)?,
            ("gs", bucket) if !bucket.is_empty() => self.google(bucket)?,
            ("az", bucket) if !bucket.is_empty() => self.azure(bucket)?,
            _ => {
                return Err(error!(
                    InvalidConfig,
                    "remote.storage.url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///PATH"
                ));
            }
        };
        Ok(Box::new(PrefixStore::new(store, object_store::path::Path::parse(prefix).map_err(unusable)?)))
    }

    fn transport(&self, endpoint: Option<String>) -> Result<Transport> {
        let endpoint = endpoint.unwrap_or("https://".into()).to_ascii_lowercase();
        let has_tls = endpoint.starts_with("https://");
        ensure!(
            has_tls || endpoint.starts_with("http://"),
            InvalidConfig,
            "remote.storage.endpoint must begin with https:// or http://"
        );
        Transport::new(has_tls.then(|| Tls { authorities: self.authorities.clone(), ..Tls::default() }).as_ref())
    }

    fn check_credentials(&self, are_given: bool, sources: &str) -> Result<()> {
        ensure!(
            are_given || self.uses_instance_role,
            InvalidConfig,
            "remote.storage.url has no credentials: give {sources}, or set remote.storage.instance.role=true"
        );
        Ok(())
    }

    fn s3(&self, bucket: &str) -> Result<Box<dyn ObjectStore>> {
        use AmazonS3ConfigKey::*;
        // A session token from the environment does not go with a key from the settings.
        let builder = if self.access_key_id.is_some() { AmazonS3Builder::new() } else { AmazonS3Builder::from_env() };
        let region = self.region.clone().or(std::env::var("AWS_REGION").ok());
        let settings = vec![
            (Endpoint, &self.endpoint),
            (Region, &region),
            (AccessKeyId, &self.access_key_id),
            (SecretAccessKey, &self.secret_access_key),
        ];
        let builder = given(builder, |builder, key, value| builder.with_config(key, value), settings);
        self.check_credentials(
            [AccessKeyId, SecretAccessKey].iter().all(|key| builder.get_config_value(key).is_some()),
            "remote.storage.access.key.id and remote.storage.secret.access.key, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        )?;
        let transport = self.transport(builder.get_config_value(&Endpoint))?;
        let builder = builder.with_bucket_name(bucket).with_retry(retries()).with_http_connector(transport);
        Ok(Box::new(builder.build().map_err(unusable)?))
    }

    fn google(&self, bucket: &str) -> Result<Box<dyn ObjectStore>> {
        use GoogleConfigKey::*;
        let is_own = self.secret_access_key.is_some();
        let builder = if is_own { GoogleCloudStorageBuilder::new() } else { GoogleCloudStorageBuilder::from_env() };
        let settings = vec![(BaseUrl, &self.endpoint), (ServiceAccountKey, &self.secret_access_key)];
        let builder = given(builder, |builder, key, value| builder.with_config(key, value), settings);
        self.check_credentials(
            [ServiceAccount, ServiceAccountKey, ApplicationCredentials].iter().any(|key| builder.get_config_value(key).is_some()),
            "a service account's JSON as remote.storage.secret.access.key, or its path as GOOGLE_APPLICATION_CREDENTIALS",
        )?;
        let transport = self.transport(builder.get_config_value(&BaseUrl))?;
        let builder = builder.with_bucket_name(bucket).with_retry(retries()).with_http_connector(transport);
        Ok(Box::new(builder.build().map_err(unusable)?))
    }

    fn azure(&self, container: &str) -> Result<Box<dyn ObjectStore>> {
        use AzureConfigKey::*;
        let settings =
            vec![(Endpoint, &self.endpoint), (AccountName, &self.access_key_id), (AccessKey, &self.secret_access_key)];
        let mut builder =
            given(MicrosoftAzureBuilder::from_env(), |builder, key, value| builder.with_config(key, value), settings);
        let kinds = [(AccessKey, "access_key"), (SasKey, "sas_token"), (ClientSecret, "client_secret")];
        let kind = kinds.iter().find(|(key, _)| builder.get_config_value(key).is_some()).map(|(_, kind)| *kind);
        self.check_credentials(
            kind.is_some(),
            "the account as remote.storage.access.key.id and its key as remote.storage.secret.access.key, or \
             AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
        )?;
        if let Some(kind) = kind {
            builder = builder.with_credential_type(kind);
        }
        let transport = self.transport(builder.get_config_value(&Endpoint))?;
        let builder = builder.with_container_name(container).with_retry(retries()).with_http_connector(transport);
        Ok(Box::new(builder.build().map_err(unusable)?))
    }
}

/// Records leave the disks on the strength of what is here, so each object is synced.
fn directory(path: &str) -> Result<Box<dyn ObjectStore>> {
    std::fs::create_dir_all(path).map_err(|cause| unusable(format!("{path}: {cause}")))?;
    Ok(Box::new(
        LocalFileSystem::new_with_prefix(path).map_err(unusable)?.with_fsync(true).with_automatic_cleanup(true),
    ))
}
