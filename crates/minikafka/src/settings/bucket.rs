//! `remote.storage.*`: where the bucket is, and how often and how long it is backed up to.

use super::sources::Values;
use anyhow::{Result, ensure};
use minikafka_node::{BucketUse, NodeConfig};
use minikafka_server::store;

/// In place of a URL, it lets a cluster that had a bucket go on without.
const NONE: &str = "none";

pub fn resolve(values: &Values, node: &mut NodeConfig) -> Result<Option<store::Settings>> {
    values.fill("delete.topic.delay.ms", 0, &mut node.policy.delete_delay_ms)?;
    values.fill("remote.storage.backup.interval.ms", 100, &mut node.bucket.backup_interval_ms)?;
    values.fill("remote.storage.backup.window.ms", 1000, &mut node.bucket.backup_window_ms)?;
    let is_read_only = values.flag("remote.storage.read.only", false)?;
    let settings = store::Settings {
        url: values.text("remote.storage.url").unwrap_or_default(),
        endpoint: values.text("remote.storage.endpoint"),
        region: values.text("remote.storage.region"),
        access_key_id: values.text("remote.storage.access.key.id"),
        secret_access_key: values.text("remote.storage.secret.access.key"),
        uses_instance_role: values.flag("remote.storage.instance.role", false)?,
        authorities: values.text("remote.storage.truststore.location").map(Into::into),
    };
    if settings.url.is_empty() {
        let has_keys = settings.endpoint.is_some() || settings.secret_access_key.is_some();
        ensure!(
            !has_keys,
            "a store's endpoint or key is given, but nothing would be backed up without remote.storage.url"
        );
        return Ok(None);
    }
    node.bucket.usage = match settings.url.as_str() {
        NONE => BucketUse::GivenUp,
        _ if is_read_only => BucketUse::ReadOnly,
        _ => BucketUse::Full,
    };
    Ok((settings.url != NONE).then_some(settings))
}
