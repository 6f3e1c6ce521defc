//! Sources that are far away, old, or secured in other ways.

use crate::*;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use kafka_protocol::protocol::{Decodable, Encodable};
use minikafka_client::api::GroupOffset;
use minikafka_tests::secured;
use minikafka_tests::tokens::{self, Issuer};
use serde_json::json;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

const ONE_WAY: Duration = Duration::from_millis(40);
const OLDER: [(ApiKey, i16); 5] = [
    (ApiKey::Metadata, 7),
    (ApiKey::Fetch, 11),
    (ApiKey::ListOffsets, 4),
    (ApiKey::OffsetFetch, 7),
    (ApiKey::DescribeConfigs, 2),
];

/// `frame` is an answer to ApiVersions in version 0, after its size.
fn make_older(frame: &mut Vec<u8>) {
    let mut answer = ApiVersionsResponse::decode(&mut bytes::Bytes::from(frame.split_off(4)), 0).unwrap();
    for (key, newest) in OLDER {
        answer.api_keys.iter_mut().find(|api| api.api_key == key as i16).unwrap().max_version = newest;
    }
    answer.encode(frame, 0).unwrap();
}

/// Passes Kafka's frames on, each a while after it came.
fn delay(mut from: TcpStream, mut to: TcpStream, mut edit_first: Option<fn(&mut Vec<u8>)>) {
    let (sender, frames) = std::sync::mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut size = [0; 4];
        while from.read_exact(&mut size).is_ok() {
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            if from.read_exact(&mut frame).is_ok() {
                edit_first.take().inspect(|edit| edit(&mut frame));
                let _ = sender.send((Instant::now() + ONE_WAY, [&size, &frame[..]].concat()));
            }
        }
    });
    std::thread::spawn(move || {
        for (due, frame) in frames {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&frame);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

#[tokio::test]
async fn many_groups_follow_from_a_distant_source_with_older_versions() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let far = proxy.local_addr().unwrap();
    let mut source = Cluster::new(Shape::Single);
    let (ip, near) = (source.ip(1), source.address(1));
    source.settings.extend([
        format!("listeners=PLAINTEXT://{near},FAR://{ip}:19095,CONTROLLER://{ip}:{CONTROLLER_PORT}"),
        format!("advertised.listeners=FAR://{far}"),
    ]);
    source.start_all().await;
    std::thread::spawn(move || {
        for client in proxy.incoming().flatten() {
            let Ok(broker) = TcpStream::connect((ip.as_str(), 19095)) else { continue };
            delay(client.try_clone().unwrap(), broker.try_clone().unwrap(), None);
            delay(broker, client, Some(make_older));
        }
    });
    source.text("topic create t");
    source.cli("produce t", &lines(3));
    let client = source.client().await;
    for number in 0..600 {
        let offsets = vec![GroupOffset { topic: "t".into(), offset: 2, ..Default::default() }];
        client.set_group_offsets(&format!("g{number}"), offsets).await.unwrap();
    }

    let copy = Cluster::start(Shape::Single, &[]).await;
    copy.text(&format!("mirror create old --from {far}"));
    copy.text("mirror promote old --timeout 60s");
    assert_eq!(copy.json("mirror status old")["groups"], 600);
    assert_eq!(copy.text("consume t -g g599 -e"), "line 2\n");
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_for_its_own_name_or_with_the_check_off() {
    let mut source = Cluster::new(Shape::Single);
    let dir = source.dir.path().to_owned();
    let self_signed = |name: &str, names: &str| {
        let script = format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=kafka {names} -keyout {name}.key -out {name}.crt; cat {name}.key {name}.crt >{name}.pem"
        );
        succeeded(run(std::process::Command::new("sh").args(["-ec", &script]).current_dir(&dir), b""));
    };
    self_signed("node", &format!("-addext subjectAltName=IP:{}", source.ip(1)));
    self_signed("other", "");
    let (ip, near) = (source.ip(1), source.address(1));
    // The second name of the same machine is not in the certificate.
    let [named, unnamed] = [format!("{ip}:19095"), format!("{}:19096", source.ip(2))];
    source.settings.extend([
        format!("listeners=PLAINTEXT://{near},NAMED://{named},UNNAMED://{unnamed},CONTROLLER://{ip}:{CONTROLLER_PORT}"),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,NAMED:SSL,UNNAMED:SSL".into(),
        format!("ssl.keystore.location={}", dir.join("node.pem").display()),
    ]);
    source.start_all().await;

    let copy = Cluster::start(Shape::Single, &[]).await;
    let file = dir.join("source.properties");
    let reaches = |address: &str, trusted: &str, more: &str| {
        std::fs::write(
            &file,
            format!("security.protocol=SSL\nssl.truststore.location={}\n{more}", dir.join(trusted).display()),
        )
        .unwrap();
        let mirror = copy.command(&format!("mirror check --from {address} --from-config {}", file.display()));
        let mut direct = std::process::Command::new(binary());
        direct.args(["topic", "list", "-b", address, "--command-config"]).arg(&file);
        [mirror, direct].map(|mut command| run(&mut command, b"").status.success())
    };
    let any_host = "ssl.endpoint.identification.algorithm=";
    assert_eq!(reaches(&named, "node.crt", ""), [true; 2]);
    assert_eq!(reaches(&unnamed, "node.crt", ""), [false; 2]);
    assert_eq!(reaches(&unnamed, "node.crt", any_host), [true; 2]);
    assert_eq!(reaches(&named, "other.crt", any_host), [false; 2]);
}

#[tokio::test]
async fn a_mirror_exchanges_its_secret_for_a_token_and_brings_no_super_user() {
    let issuer = Issuer::new("key");
    let provider = tokens::serve(move |request| match request {
        _ if request.starts_with("GET /keys ") => tokens::found(&issuer.keys),
        // That is "mover:secret".
        _ if request.contains("Basic bW92ZXI6c2VjcmV0")
            && request.ends_with("grant_type=client_credentials&scope=read+all") =>
        {
            tokens::found(&json!({ "access_token": issuer.token("mover", 600, json!({})) }))
        }
        _ => "401 Unauthorized\r\nContent-Length: 0\r\n\r\n".into(),
    });
    let settings = tokens::settings(&format!("{provider}/keys"));
    let source =
        secured::start(Shape::Single, "SASL_PLAINTEXT", &Vec::from_iter(settings.iter().map(String::as_str))).await;
    source.text("acl add --principal mover --operation read,describe-configs --topic * --group *");
    source.text("acl add --principal mover --operation describe --cluster");
    source.text("topic create t");
    for user in ["ann", "root"] {
        source.cli(&format!("user create {user}"), b"password\n");
    }

    let copy = Cluster::start(
        Shape::Single,
        &["authorizer.class.name=StandardAuthorizer", "super.users=User:ANONYMOUS;User:root"],
    )
    .await;
    let file = copy.dir.path().join("source.properties");
    let create = |secret: &str| {
        let settings = format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url={provider}/token\n\
             sasl.jaas.config=OAuthBearerLoginModule required clientId=\"mover\" clientSecret=\"{secret}\" scope=\"read all\" extension_pool=\"a\";"
        );
        std::fs::write(&file, settings).unwrap();
        format!("mirror create old --from {} --from-config {}", source.address(1), file.display())
    };
    copy.refuses(&create("guess"), b"", "401");
    copy.text(&create("secret"));
    eventually("it says why users stay", || copy.text("mirror status old").contains("needs Alter on the cluster"))
        .await;
    assert_eq!(copy.json("user list"), json!([]));

    source.text("acl add --principal mover --operation alter --cluster");
    assert!(copy.json("mirror promote old")["warnings"].to_string().contains("the users root are super users here"));
    assert_eq!(copy.json("user list"), json!([{ "name": "admin" }, { "name": "ann" }]));
}
