//! The console and the record routes, as any HTTP client sees them. Chromium is in `outside/browser.rs`.

use crate::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use minikafka_tests::secured;

#[track_caller]
pub fn expect(answer: String, status: u16, words: &str) -> String {
    assert!(answer.starts_with(&format!("HTTP/1.0 {status}")) && answer.contains(words), "{answer}");
    answer
}

pub fn body(answer: &str) -> &str {
    answer.split_once("\r\n\r\n").unwrap().1
}

#[tokio::test]
async fn any_node_takes_and_gives_records_over_http() {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t --replica-assignment 1:2,2:1");
    let post = |lines: &str| cluster.http_request(3, "POST /v1/topics/t/records", &[], lines);
    let lines = r#"{"partition":1,"value":"a"}
                   {"partition":0,"key":"k","value_base64":"/w=="}
                   {"partition":1,"value":null}"#;
    let receipts = "{\"partition\":1,\"offset\":0}\n{\"partition\":0,\"offset\":0}\n{\"partition\":1,\"offset\":1}\n";
    assert_eq!(body(&post(lines)), receipts);
    expect(post("{\"value\":\"b\"}\nnot json"), 400, "nothing was written: line 2");

    let get = |query: &str| cluster.http(3, &format!("/v1/topics/t/records?{query}"));
    assert_eq!(body(&get("partition=1")), cluster.text("consume t -p 1 -e --json"));
    assert_eq!(body(&get("partition=1&offset=1&count=1")), cluster.text("consume t -p 1 -o 1 -e --json"));
    assert_eq!(body(&get("")).lines().count(), 3);
    expect(get("partition=2"), 404, "partition");
    expect(get("ofset=2"), 400, "no parameter");
    expect(cluster.http(3, "/v1/topics/absent/records"), 404, "absent");
}

#[tokio::test]
async fn other_sites_and_unknown_names_are_refused() {
    let cluster = Cluster::start(Shape::Single, &["console.allowed.hosts=kafka.test"]).await;
    cluster.text("topic create t");
    expect(cluster.http_request(1, "GET /console", &["Host: kafka.test:1"], ""), 200, "default-src 'none'");
    for target in ["GET /console", "GET /v1/topics/t/records"] {
        expect(cluster.http_request(1, target, &["Host: other.test"], ""), 403, "console.allowed.hosts");
    }
    let foreign = ["Host: kafka.test", "Origin: http://other.test"];
    expect(cluster.http_request(1, "POST /v1/topics/t/records", &foreign, "{\"value\":\"a\"}"), 403, "other sites");
    let as_grpc = ["Origin: http://other.test", "Content-Type: application/grpc"];
    expect(cluster.http_request(1, "POST /minikafka.v1.MiniKafka/Metadata", &as_grpc, ""), 200, "grpc-status: 7");
    assert_eq!(cluster.text("consume t -e"), "");
}

#[tokio::test]
async fn the_console_can_be_read_only_or_off_and_has_no_buttons_outside_dev() {
    for (mode, page_status, post_status) in [("on", 200, 303), ("read-only", 200, 403), ("off", 404, 404)] {
        let cluster = Cluster::start(Shape::Single, &[&format!("console.mode={mode}")]).await;
        assert!(!expect(cluster.http(1, "/console"), page_status, "").contains("Kill"));
        expect(cluster.http_request(1, "POST /console/new-topic", &[], "name=t"), post_status, "");
        assert_eq!(cluster.json("topic list").as_array().unwrap().len(), usize::from(mode == "on"));
    }
}

#[tokio::test]
async fn a_login_holds_on_every_node_within_its_acls_until_a_logout_or_a_new_password() {
    let cluster = secured::start(Shape::Combined, "SASL_PLAINTEXT", &[]).await;
    for topic in ["open", "hidden"] {
        cluster.text(&format!("topic create {topic}"));
        cluster.cli(&format!("produce {topic}"), format!("{topic}-record\n").as_bytes());
    }
    cluster.cli("user create ann", b"first-password\n");
    cluster.text("acl add --principal ann --operation read --topic open");
    let basic = format!("Authorization: Basic {}", BASE64_STANDARD.encode("ann:first-password"));
    let read = |id, topic: &str| cluster.http_request(id, &format!("GET /v1/topics/{topic}/records"), &[&basic], "");
    eventually("the ACL is everywhere", || (1..=3).all(|id| read(id, "open").contains("open-record"))).await;
    expect(read(1, "hidden"), 403, "");
    expect(cluster.http(1, "/v1/topics/open/records"), 401, "");
    assert!(!expect(cluster.http(1, "/console/topics"), 401, "Log in").contains("open"));

    let log_in = |form: &str| cluster.http_request(1, "POST /console/login", &[], form);
    expect(log_in("user=ann&password=wrong"), 401, "Log in");
    let welcome = expect(log_in("user=ann&password=first-password&next=//other.test"), 303, "location: /console\r");
    let token = welcome.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap();
    let cookie = format!("Cookie: {token}");
    let visit = |target: &str, form: &str| cluster.http_request(2, target, &[&cookie], form);
    assert!(!expect(visit("GET /console/topics", ""), 200, "topics/open").contains("topics/hidden"));
    expect(visit("GET /console/topics/open/records", ""), 200, "open-record");
    expect(visit("GET /console/topics/hidden/records", ""), 403, "");
    expect(visit("POST /console/topics/open/write", "value=x"), 403, "");
    expect(visit("POST /console/topics/open/settings", "action=delete&confirmation=open"), 403, "");
    let as_admin = cookie.replace("=YW5u.", "=YWRtaW4.");
    assert_ne!(as_admin, cookie);
    expect(cluster.http_request(2, "GET /console/topics", &[&as_admin], ""), 401, "Log in");

    let welcome = log_in("user=ann&password=first-password");
    let other = format!("Cookie: {}", welcome.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap());
    expect(cluster.http_request(3, "GET /console/topics", &[&other], ""), 200, "topics/open");
    expect(cluster.http_request(1, "POST /console/logout", &[&other], ""), 303, "Max-Age=0");
    for id in 1..=3 {
        expect(cluster.http_request(id, "GET /console/topics", &[&other], ""), 401, "Log in");
    }
    expect(visit("GET /console/topics", ""), 200, "topics/open");

    cluster.cli("user create ann", b"second-password\n");
    eventually("the session ends", || visit("GET /console/topics", "").starts_with("HTTP/1.0 401")).await;
}
