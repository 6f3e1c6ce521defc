//! Getting a mirror's token, by OAuth's grant for a client's credentials.

use super::web::{exchange, failed};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Request;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use minikafka_client::Pem;
use minikafka_runtime::now_ms;
use minikafka_types::api::MirrorSource;
use minikafka_types::{Error, Millis, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

/// A source that fails is dialled several times a second, which its identity provider must not feel.
const REUSE_MS: Millis = 5000;
const MAX_RECENT: usize = 64;

struct Recent {
    source: MirrorSource,
    outcome: Result<String>,
    at: Millis,
}

async fn request_token(source: &MirrorSource) -> Result<String> {
    let scope = Some(("scope", source.scope.as_str())).filter(|_| !source.scope.is_empty());
    let fields = [("grant_type", "client_credentials")].into_iter().chain(scope);
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let request = Request::post(&source.token_endpoint)
        .header(
            AUTHORIZATION,
            format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", source.user, source.password))),
        )
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .header(ACCEPT, "application/json")
        .body(form.into());
    let trust = Pem { authorities: source.authorities.to_vec(), ..Pem::default() };
    let response = exchange(request.map_err(failed)?, || trust.web_connector()).await?;
    // Its text is left out, since it could quote the secret.
    ensure!(response.status().is_success(), InvalidConfig, "it answered {}", response.status());
    let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    answer["access_token"].as_str().map(Into::into).ok_or_else(|| failed("its answer has no access_token"))
}

pub async fn token_for(source: &MirrorSource) -> Result<String> {
    static RECENT: Mutex<Vec<Recent>> = Mutex::new(Vec::new());
    RECENT.lock().retain(|recent| now_ms() < recent.at + REUSE_MS);
    if let Some(recent) = RECENT.lock().iter().find(|recent| recent.source == *source) {
        return recent.outcome.clone();
    }
    let named = |cause: Error| Error { message: format!("the token endpoint gives no token: {cause}"), ..cause };
    let outcome = request_token(source).await.map_err(named);
    let mut recent = RECENT.lock();
    recent.insert(0, Recent { source: source.clone(), outcome: outcome.clone(), at: now_ms() });
    recent.truncate(MAX_RECENT);
    outcome
}
