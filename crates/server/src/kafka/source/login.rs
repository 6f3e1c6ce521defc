//! The client's side of SASL PLAIN, SCRAM and OAUTHBEARER.

use super::connection::{Connection, check};
use crate::auth::oauth;
use crate::kafka::wire::{build, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use minikafka_types::api::{Mechanism, MirrorSource};
use minikafka_types::scram::{ITERATIONS, MECHANISMS, same_secret, secure_random};
use minikafka_types::{Result, ensure, error, text::list};

/// Kafka ends a connection whose session has run out, and the next one logs in again.
pub async fn log_in(connection: &mut Connection, source: &MirrorSource) -> Result<()> {
    let MirrorSource { mechanism: name, user, password, .. } = source;
    if name.is_empty() {
        return Ok(());
    }
    let answer = connection.ask(&build!(SaslHandshakeRequest { mechanism: text(name) }), 1..=1).await?;
    let offered = list(answer.mechanisms.iter().map(|name| name.as_str()));
    ensure!(
        answer.error_code == 0,
        UnsupportedSaslMechanism,
        "it does not take {name} there; its sasl.mechanism can be: {offered}"
    );
    match MECHANISMS.into_iter().find(|mechanism| mechanism.sasl_name() == name) {
        Some(mechanism) => scram(connection, mechanism, source).await,
        None if name == oauth::MECHANISM => bear_token(connection, source).await,
        None => say(connection, format!("\0{user}\0{password}")).await.map(drop),
    }
}

/// What the broker says of a refusal is left out, since it could quote the password.
async fn say(connection: &mut Connection, message: String) -> Result<String> {
    let answer = connection.ask(&build!(SaslAuthenticateRequest { auth_bytes: message.into() }), 0..=2).await?;
    check(answer.error_code, Some("the user or the password is wrong"))?;
    Ok(String::from_utf8_lossy(&answer.auth_bytes).into())
}

/// By RFC 7628, an answer that is not empty is a refusal.
async fn bear_token(connection: &mut Connection, source: &MirrorSource) -> Result<()> {
    let token = oauth::token_for(source).await?;
    let extensions = String::from_iter(source.extensions.iter().map(|(key, value)| format!("{key}={value}\u{1}")));
    match say(connection, format!("n,,\u{1}auth=Bearer {token}\u{1}{extensions}\u{1}")).await {
        Ok(answer) if answer.is_empty() => Ok(()),
        Err(error) if error.code.is_retriable() => Err(error),
        _ => Err(error!(AuthenticationFailed, "it refuses the token of client {:?}", source.user)),
    }
}

struct Challenge<'a> {
    nonce: &'a str,
    salt: Vec<u8>,
    iterations: u32,
}

impl<'a> Challenge<'a> {
    fn parse(message: &'a str) -> Option<Self> {
        let mut fields = message.split(',');
        Some(Self {
            nonce: fields.next()?.strip_prefix("r=")?,
            salt: BASE64_STANDARD.decode(fields.next()?.strip_prefix("s=")?).ok()?,
            iterations: fields.next()?.strip_prefix("i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?,
        })
    }
}

async fn scram(connection: &mut Connection, mechanism: Mechanism, source: &MirrorSource) -> Result<()> {
    let ours = BASE64_STANDARD.encode(secure_random::<18>());
    let first = format!("n={},r={ours}", source.user.replace('=', "=3D").replace(',', "=2C"));
    let challenge = say(connection, format!("n,,{first}")).await?;
    let parsed = Challenge::parse(&challenge).filter(|parsed| parsed.nonce.starts_with(&ours));
    let Challenge { nonce, salt, iterations } =
        parsed.ok_or_else(|| error!(AuthenticationFailed, "its SCRAM challenge is unsound"))?;

    let salted = mechanism.salt(source.password.as_bytes(), salt.into(), iterations);
    let credential = salted.credential();
    let answer = format!("c={},r={nonce}", BASE64_STANDARD.encode("n,,"));
    let signed = format!("{first},{challenge},{answer}");
    let signature = mechanism.hmac(&credential.stored_key, signed.as_bytes());
    let key = mechanism.hmac(&salted.salted_password, b"Client Key");
    let proof = Vec::from_iter(key.iter().zip(signature).map(|(key, signature)| key ^ signature));

    let verdict = say(connection, format!("{answer},p={}", BASE64_STANDARD.encode(proof))).await?;
    let expected = format!("v={}", BASE64_STANDARD.encode(mechanism.hmac(&credential.server_key, signed.as_bytes())));
    let given = verdict.split(',').next().unwrap_or_default();
    ensure!(
        same_secret(given.as_bytes(), expected.as_bytes()),
        AuthenticationFailed,
        "it cannot prove that it knows the password"
    );
    Ok(())
}
