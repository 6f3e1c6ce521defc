//! Getting a mirror's token, by OAuth's grant for a client's credentials.

use super::web::{body_of, client, failed};
use http::header::ACCEPT;
use minikafka_client::Pem;
use minikafka_runtime::now_ms;
use minikafka_types::api::MirrorSource;
use minikafka_types::{Error, Millis, Result};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use serde::Deserialize;

/// A source that fails is dialled several times a second, which its identity provider must not feel.
const REUSE_MS: Millis = 5000;
const MAX_RECENT: usize = 64;

struct Recent {
    source: MirrorSource,
    outcome: Result<String>,
    at: Millis,
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
}

async fn request_token(source: &MirrorSource) -> Result<String> {
    let scope = Some(("scope", source.scope.as_str())).filter(|_| !source.scope.is_empty());
    let form = Vec::from_iter([("grant_type", "client_credentials")].into_iter().chain(scope));
    let trust = Pem { authorities: source.authorities.to_vec(), ..Pem::default() };
    let request = client(&source.token_endpoint, trust.web_connector(), Policy::none())?.post(&source.token_endpoint);
    let request =
        request.basic_auth(&source.user, Some(&source.password)).header(ACCEPT, "application/json").form(&form);
    let grant = serde_json::from_slice::<Grant>(&body_of(request).await?);
    grant.map(|grant| grant.access_token).map_err(|_| failed("its answer has no access_token"))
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
