//! object_store's requests, over the HTTP client and the TLS that the rest of a node uses.

use http_body_util::BodyExt;
use minikafka_client::{HostCheck, Tls};
use minikafka_types::{Result, error};
use object_store::ClientOptions;
use object_store::client::*;
use std::time::Duration;

const CONNECT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Transport(reqwest::Client);

/// Without the address, which may hold a signature.
fn failed(cause: reqwest::Error) -> HttpError {
    let kind = if cause.is_connect() { HttpErrorKind::Connect } else { HttpErrorKind::Interrupted };
    HttpError::new(kind, std::io::Error::other(format!("{:#}", anyhow::Error::new(cause.without_url()))))
}

impl Transport {
    pub fn new(tls: Option<&Tls>) -> Result<Self> {
        let mut builder =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT);
        if let Some(tls) = tls {
            builder = builder
                .use_preconfigured_tls(tls.connector_for(b"http/1.1", HostCheck::Https)?.config().as_ref().clone());
        }
        builder.build().map(Self).map_err(|cause| error!(InvalidConfig, "{cause}"))
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request = reqwest::Request::try_from(request.map(reqwest::Body::wrap)).map_err(failed)?;
        let response: http::Response<reqwest::Body> = self.0.execute(request).await.map_err(failed)?.into();
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(failed))))
    }
}
