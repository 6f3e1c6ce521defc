//! From a Kafka client's properties file to the way a mirror reaches its source.

use crate::client_file::{ClientFile, Login, PROTOCOL};
use anyhow::{Context, Result, ensure};
use minikafka_client::api::MirrorSource;
use minikafka_client::{HostCheck, Pem};
use minikafka_metadata::mirrors::{OAUTHBEARER, check_mechanism};
use std::path::Path;

const PASSWORD: &str = "MINIKAFKA_SOURCE_PASSWORD";

/// The brokers get the contents of the files that it names, so those need only be on this machine.
pub fn read(brokers: Vec<String>, path: Option<&Path>) -> Result<MirrorSource> {
    let file = path.map(ClientFile::read).transpose()?.unwrap_or_default();
    let is_secured = |key: &String| key.starts_with("ssl.") || key.starts_with("sasl.");
    ensure!(
        file.0.contains_key(PROTOCOL) || !file.0.keys().any(is_secured),
        "the source's settings have no security.protocol, so they would not be used"
    );
    let mut source = MirrorSource { brokers, ..Default::default() };
    if let Some(tls) = file.tls()? {
        let Pem { authorities, identity } = tls.as_pem()?;
        source = MirrorSource { tls: true, authorities: authorities.into(), identity: identity.into(), ..source };
        source.any_host = file.host_check()? == HostCheck::None;
    }
    if file.protocol()?.sasl {
        let Login { mechanism, mut user, mut password } = file.login()?;
        source.mechanism = mechanism.context("the source's settings have no sasl.mechanism")?;
        check_mechanism(&source.mechanism)?;
        if source.mechanism == OAUTHBEARER {
            let client = file.oauth_client()?;
            user = Some(client.id.context("the source's settings name no clientId, in sasl.jaas.config")?);
            password = client.secret;
            source.token_endpoint = client.token_endpoint.unwrap_or_default();
            source.scope = client.scope.unwrap_or_default();
            source.extensions = client.extensions;
        }
        source.user = user.context("the source's settings name no user, in sasl.jaas.config or sasl.username")?;
        let password = std::env::var(PASSWORD).ok().or(password);
        source.password =
            password.with_context(|| format!("put the source's password in its settings, or in {PASSWORD}"))?;
    }
    Ok(source)
}
