//! A stand-in for an identity provider.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};

pub struct Issuer {
    key_id: String,
    key: EncodingKey,
    /// Its public key, as a JWKS.
    pub keys: String,
}

impl Issuer {
    pub fn new(key_id: &str) -> Self {
        let private = EcdsaKeyPair::generate_pkcs8(&P256, &SystemRandom::new()).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(&P256, private.as_ref(), &SystemRandom::new()).unwrap();
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let [x, y] = [x, y].map(|half| BASE64_URL_SAFE_NO_PAD.encode(half));
        let keys = json!({ "keys": [{ "kty": "EC", "crv": "P-256", "use": "sig", "kid": key_id, "x": x, "y": y }] });
        Self { key_id: key_id.into(), key: EncodingKey::from_ec_der(private.as_ref()), keys: keys.to_string() }
    }

    /// The claims of `token`, soundly signed under a header with `more` in it.
    pub fn sign_again(&self, token: &str, mut more: Value) -> String {
        more["alg"] = "ES256".into();
        let signed =
            format!("{}.{}", BASE64_URL_SAFE_NO_PAD.encode(more.to_string()), token.split('.').nth(1).unwrap());
        format!("{signed}.{}", jsonwebtoken::crypto::sign(signed.as_bytes(), &self.key, Algorithm::ES256).unwrap())
    }

    /// `changes` replace claims, and a null takes one out.
    pub fn token(&self, user: &str, seconds: i64, changes: Value) -> String {
        let now = minikafka_runtime::wall_ms() / 1000;
        let mut claims = json!({ "sub": user, "iss": "us", "aud": "kafka", "iat": now, "exp": now + seconds });
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().cloned().unwrap_or_default());
        all.retain(|_, value| !value.is_null());
        let header = Header { kid: Some(self.key_id.clone()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, &claims, &self.key).unwrap()
    }
}

/// For a cluster that takes passwords, and the tokens whose keys are at `url`.
pub fn settings(url: &str) -> Vec<String> {
    let fixed = [
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "sasl.oauthbearer.expected.audience=other,kafka",
        "sasl.oauthbearer.expected.issuer=them",
        "listener.name.plaintext.sasl.oauthbearer.expected.issuer=us",
        "sasl.oauthbearer.clock.skew.seconds=0",
    ];
    fixed.map(String::from).into_iter().chain([format!("sasl.oauthbearer.jwks.endpoint.url={url}")]).collect()
}

/// An answer for [`serve`].
pub fn found(body: &impl ToString) -> String {
    let body = body.to_string();
    format!("200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// Serves HTTP on loopback, and returns its address. `answer` is given each request whole.
pub fn serve(answer: impl Fn(&str) -> String + Send + 'static) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut reader = BufReader::new(&socket);
            let head =
                Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let length =
                head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let mut request = head.join("\n") + "\n\n";
            let _ = reader.take(length.unwrap_or(0)).read_to_string(&mut request);
            let answer = answer(&request);
            let _ = write!(socket, "HTTP/1.1 {answer}");
            if answer.starts_with("302") {
                // It closes at the worst moment, which is when the next request arrives.
                std::thread::spawn(move || socket.read(&mut [0]));
            }
        }
    });
    address
}
