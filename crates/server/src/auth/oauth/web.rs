//! One request to an identity provider.

use minikafka_client::Tls;
use minikafka_types::{Error, Result, ensure, error};
use reqwest::{Client, RequestBuilder, redirect};
use tokio_rustls::TlsConnector;

pub const MAX_BYTES: usize = 1 << 20;

pub fn failed(cause: impl std::fmt::Display) -> Error {
    error!(InvalidConfig, "{}", Tls::explain(&cause))
}

fn explained(cause: reqwest::Error) -> Error {
    failed(format!("{:#}", anyhow::Error::new(cause.without_url())))
}

/// Once it has begun with `https` it never goes on to `http`, where anyone on the path could answer.
pub fn client(address: &str, connector: Result<TlsConnector>, redirects: redirect::Policy) -> Result<Client> {
    let has_tls = address.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
    // A provider may close a connection just as a redirect is followed on it, so each request has its own.
    let builder = Client::builder().no_proxy().redirect(redirects).https_only(has_tls).pool_max_idle_per_host(0);
    let builder = match connector {
        Ok(connector) => builder.use_preconfigured_tls(connector.config().as_ref().clone()),
        Err(cause) if has_tls => return Err(cause),
        Err(_) => builder,
    };
    builder.build().map_err(explained)
}

/// The caller bounds the wait.
pub async fn body_of(request: RequestBuilder) -> Result<Vec<u8>> {
    let mut response = request.send().await.map_err(explained)?;
    // Its text is left out, since it could quote a secret.
    ensure!(response.status().is_success(), InvalidConfig, "it answered {}", response.status());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(explained)? {
        ensure!(body.len() + chunk.len() <= MAX_BYTES, InvalidConfig, "its answer is over 1 MiB");
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[tokio::test]
async fn a_client_for_https_asks_nothing_over_http() {
    let client =
        client("https://127.0.0.1:1", minikafka_client::Pem::default().web_connector(), Default::default()).unwrap();
    let refusal = body_of(client.get("http://127.0.0.1:1/keys")).await.unwrap_err();
    assert!(refusal.message.contains("scheme is not allowed"), "{refusal}");
}
