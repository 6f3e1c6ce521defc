//! Tokens, logging in again, and the end of a login.

use crate::*;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kafka_protocol::messages::*;
use minikafka_client::transport::connect;
use minikafka_client::{Security, api};
use minikafka_proto::v1::mini_kafka_client::MiniKafkaClient;
use minikafka_tests::connection::Connection;
use minikafka_tests::secured;
use minikafka_tests::tokens::{self, Issuer};
use serde_json::json;
use std::process::Command;
use std::sync::{Arc, Mutex};

async fn start(url: &str, more: &[&str]) -> Cluster {
    let settings = tokens::settings(url);
    let settings = Vec::from_iter(settings.iter().map(String::as_str).chain(more.iter().copied()));
    let cluster = secured::start(Shape::Single, "SASL_PLAINTEXT", &settings).await;
    cluster.text("topic create t");
    cluster.text("acl add --principal ann --operation all --topic t");
    cluster
}

pub fn log_in(kafka: &mut Connection, mechanism: &'static str, message: String) -> SaslAuthenticateResponse {
    assert_eq!(kafka.call(1, &SaslHandshakeRequest::default().with_mechanism(mechanism.into())).error_code, 0);
    kafka.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
}

fn with_token(kafka: &mut Connection, token: &str) -> SaslAuthenticateResponse {
    log_in(kafka, "OAUTHBEARER", format!("n,,\u{1}auth=Bearer {token}\u{1}\u{1}"))
}

fn is_served(kafka: &mut Connection) -> bool {
    kafka.try_call(12, &MetadataRequest::default().with_topics(None)).is_ok_and(|answer| answer.topics.len() == 1)
}

/// Why a stream that has begun comes to its end.
async fn follow(cluster: &Cluster, security: &Security) -> impl Future<Output = String> + use<> {
    let mut stub = MiniKafkaClient::new(connect(&cluster.address(1), security).await.unwrap());
    let mut records =
        stub.fetch_stream(api::FetchRequest { topic: "t".into(), ..Default::default() }).await.unwrap().into_inner();
    async move { records.message().await.unwrap_err().message().to_owned() }
}

#[tokio::test]
async fn only_a_sound_token_logs_in_on_any_protocol() {
    let issuer = Issuer::new("one");
    let keys = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&keys, format!("\u{feff}{}\r\n", issuer.keys)).unwrap();
    let cluster = start(&format!("file:{}", keys.path().display()), &["super.users=User:root"]).await;
    let good = issuer.token("ann", 600, json!({}));
    let unsigned = |header: serde_json::Value| {
        format!("{}.{}.", BASE64_URL_SAFE_NO_PAD.encode(header.to_string()), good.split('.').nth(1).unwrap())
    };
    let refused = [
        (issuer.token("ann", -5, json!({})), "expired"),
        (issuer.token("ann", 600, json!({ "exp": null })), "lacks the claim exp"),
        (issuer.token("ann", 600, json!({ "nbf": 4_000_000_000u32 })), "not valid yet"),
        (issuer.token("ann", 600, json!({ "aud": "mail" })), "audience"),
        (issuer.token("ann", 600, json!({ "aud": null })), "lacks the claim aud"),
        (issuer.token("ann", 600, json!({ "iss": "them" })), "issuer"),
        (issuer.token("ann", 600, json!({ "iss": null })), "lacks the claim iss"),
        (issuer.sign_again(&good, json!({ "crit": ["x"], "x": 1 })), "crit"),
        (issuer.token("", 600, json!({})), "lacks the claim sub"),
        (Issuer::new("one").token("ann", 600, json!({})), "signature"),
        (Issuer::new("two").token("ann", 600, json!({})), "key is unknown"),
        (unsigned(json!({ "alg": "none" })), "not a signed JWT"),
        (unsigned(json!({ "alg": "HS256", "kid": "one" })), "signature"),
    ];
    let as_holder = |token: &str, arguments| {
        let mut command = cluster.command(arguments);
        command.env_remove("MINIKAFKA_COMMAND_CONFIG").env("MINIKAFKA_TOKEN", token);
        command
    };
    let over_http = |token: &str| {
        cluster.http_request(1, "GET /v1/topics/t/records", &[&format!("Authorization: Bearer {token}")], "")
    };
    for (token, cause) in &refused {
        let mut kafka = Connection::to(&cluster.address(1));
        let answer = with_token(&mut kafka, token);
        assert!(
            answer.error_code == 58 && answer.error_message.unwrap().contains(cause) && kafka.is_closed(),
            "{cause}"
        );
        fails_with(&mut as_holder(token, "topic list"), b"", cause);
        assert!(over_http(token).starts_with("HTTP/1.0 401"));
    }
    succeeded(run(&mut as_holder(&good, "produce t"), b"hers\n"));
    fails_with(&mut as_holder(&good, "topic create other"), b"", "User:ann has no ACL");
    let named_admin = issuer.token("admin", 600, json!({}));
    fails_with(&mut as_holder(&named_admin, "topic create other"), b"", "User:admin has no ACL");
    let mut kafka = Connection::to(&cluster.address(1));
    assert!(with_token(&mut kafka, &named_admin).error_code == 0 && !is_served(&mut kafka));
    succeeded(run(&mut as_holder(&issuer.token("root", 600, json!({})), "user list"), b""));
    assert!(over_http(&good).contains("hers"));
    assert!(!cluster.log(1).contains(&good));
}

#[tokio::test]
async fn a_login_runs_out_unless_it_is_renewed_and_keys_can_rotate() {
    let [old, new] = ["old", "new"].map(Issuer::new);
    let keys = Arc::new(Mutex::new(old.keys.clone()));
    let served = keys.clone();
    let url = tokens::serve(move |_| tokens::found(&*served.lock().unwrap()));
    let cluster = start(&url, &[]).await;
    let [mut renewing, mut idle, mut turncoat] = [(); 3].map(|()| Connection::to(&cluster.address(1)));
    let brief = old.token("ann", 6, json!({}));
    for kafka in [&mut renewing, &mut idle, &mut turncoat] {
        assert!((1..=6000).contains(&with_token(kafka, &brief).session_lifetime_ms) && is_served(kafka));
    }
    let mut security = Security::default();
    security.log_in_with_token(&brief);
    let stream = follow(&cluster, &security).await;
    assert!(with_token(&mut renewing, &old.token("ann", 600, json!({}))).session_lifetime_ms > 500_000);
    assert_eq!(with_token(&mut turncoat, &old.token("admin", 600, json!({}))).error_code, 58);
    assert_eq!(stream.await, "the token has expired");
    eventually("the idle one is shut out", || !is_served(&mut idle)).await;
    assert!(is_served(&mut renewing) && turncoat.is_closed());

    keys.lock().unwrap().clone_from(&new.keys);
    let is_taken = |issuer: &Issuer| {
        with_token(&mut Connection::to(&cluster.address(1)), &issuer.token("ann", 60, json!({}))).error_code == 0
    };
    eventually("the new key is known", || is_taken(&new)).await;
    assert!(!is_taken(&old));
}

#[tokio::test]
async fn a_deleted_user_s_connections_and_streams_end() {
    let cluster = secured::start(Shape::Single, "SASL_PLAINTEXT", &["connections.max.reauth.ms=500000"]).await;
    cluster.text("topic create t");
    cluster.text("acl add --principal * --operation all --topic t");
    let [mut ann, mut bob] = ["ann", "bob"].map(|user| {
        cluster.cli(&format!("user create {user}"), b"secret\n");
        let mut kafka = Connection::to(&cluster.address(1));
        for _ in 0..2 {
            let lifetime_ms = log_in(&mut kafka, "PLAIN", format!("\0{user}\0secret")).session_lifetime_ms;
            assert!((400_000..=500_000).contains(&lifetime_ms));
        }
        kafka
    });
    let mut security = Security::default();
    security.log_in("ann", "secret");
    let stream = follow(&cluster, &security).await;
    cluster.text("user delete ann");
    assert_eq!(stream.await, "user \"ann\" was deleted");
    assert!(ann.is_closed() && is_served(&mut bob));
}

#[tokio::test]
async fn mapping_rules_name_a_certificate_s_user() {
    let rules = r"ssl.principal.mapping.rules=RULE:^CN=(.*),OU=apps$/$1/L,RULE:^CN=(node),O=.*$/$1/";
    let cluster = secured::start(Shape::Single, "SSL", &[rules, "super.users=User:node"]).await;
    let dir = secured::secrets(&cluster);
    for (subject, cause) in
        [("/OU=apps/CN=Billing", "User:billing has no ACL"), ("/OU=guests/CN=Eve", "no broker is reachable")]
    {
        let script = format!(
            "openssl req -new -key node.key -subj {subject} -addext subjectAltName=DNS:x | \
             openssl x509 -req -copy_extensions copy -CA node/ca.pem -CAkey ca.key | cat node.key - >own.pem"
        );
        succeeded(run(Command::new("sh").args(["-ec", &script]).current_dir(&dir), b""));
        cluster.refuses(&format!("cluster status --timeout 2s --tls-cert {}/own.pem", dir.display()), b"", cause);
    }
    assert!(cluster.log(1).contains("none of ssl.principal.mapping.rules matches \"CN=Eve,OU=guests\""));
}

#[tokio::test]
async fn the_last_super_user_is_not_deleted_and_comes_back_if_it_is_gone() {
    let mut cluster = secured::start(Shape::Single, "SASL_PLAINTEXT", &["super.users=User:ann"]).await;
    cluster.refuses("user delete admin", b"", "the last super user");
    cluster.cli("user create ann", b"password\n");
    cluster.text("user delete admin");
    let mut as_ann = cluster.command("user delete ann --user ann");
    fails_with(as_ann.env("MINIKAFKA_PASSWORD", "password"), b"", "the last super user");

    cluster.terminate(1).await;
    cluster.settings.push("super.users=".into());
    cluster.start_all().await;
    assert_eq!(cluster.json("user list"), json!([{ "name": "admin" }, { "name": "ann" }]));
}

#[tokio::test]
async fn keys_are_fetched_through_a_redirect_and_read_as_java_writes_them() {
    use base64::{Engine, prelude::BASE64_URL_SAFE};
    use jsonwebtoken::{Algorithm, EncodingKey, Header};
    let openssl =
        |words: &str, input: &[u8]| succeeded(run(std::process::Command::new("openssl").args(words.split(' ')), input));
    let private = openssl("genrsa 2048", b"");
    let hex = String::from_utf8(openssl("rsa -noout -modulus", &private)).unwrap().trim().replace("Modulus=", "00");
    let modulus = Vec::from_iter((0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()));
    let keys = json!({ "keys": [{ "kty": "RSA", "n": BASE64_URL_SAFE.encode(modulus), "e": "AQAB" }] });
    let provider = tokens::serve(move |request| match request.starts_with("GET /moved ") {
        true => tokens::found(&keys),
        false => "302 Found\r\nLocation: /moved\r\nContent-Length: 0\r\n\r\n".into(),
    });

    let cluster = start(&format!("{provider}/keys"), &[]).await;
    let claims = json!({ "sub": "ann", "iss": "us", "aud": "kafka", "exp": minikafka_runtime::wall_ms() / 1000 + 600 });
    let key = EncodingKey::from_rsa_der(&openssl("rsa -traditional -outform DER", &private));
    let token = jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key).unwrap();
    assert_eq!(with_token(&mut Connection::to(&cluster.address(1)), &token).error_code, 0);
}
