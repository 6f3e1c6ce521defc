//! Quotas as the front ends show them. The simulator checks their rates.

use crate::kafka::{fetch, produce};
use crate::*;
use kafka_protocol::messages::ApiVersionsRequest;
use minikafka_client::{Compression, Record};
use minikafka_record::records;
use minikafka_tests::connection::Connection;
use serde_json::json;

const THROTTLED_WRITES: &str = "minikafka_throttle_seconds_total{quota=\"producer_byte_rate\"}";

#[tokio::test]
async fn a_kafka_client_is_told_its_throttle_time_and_is_not_heard_during_it() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    cluster.text("quota set --for-client test producer_byte_rate=10K consumer_byte_rate=10240");
    let quotas = json!({ "consumer_byte_rate": 10240.0, "producer_byte_rate": 10240.0 });
    assert_eq!(cluster.json("quota list"), json!([{ "entity": { "client-id": "test" }, "quotas": quotas }]));
    let record = Record { value: Some(vec![0; 1_000_000].into()), ..Record::default() };
    let write = produce(records::encode(&[record], Compression::None, minikafka_runtime::wall_ms()));
    let connect = || Connection::to(&cluster.address(1));
    let mut muted = connect();
    assert!(muted.call(9, &write).throttle_time_ms > 10_000);
    muted.send(3, &ApiVersionsRequest::default());
    assert!(connect().call(12, &fetch(0, 0)).throttle_time_ms > 10_000);
    assert!(cluster.http(1, "/metrics").contains(THROTTLED_WRITES));
    muted.0.set_nonblocking(true).unwrap();
    assert_eq!(muted.0.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert!(cluster.http(1, "/console/quotas").contains("client-id test"));

    cluster.text("quota remove --for-client test");
    assert_eq!(connect().call(9, &write).throttle_time_ms, 0);
    cluster.refuses("quota remove --for-client test", b"", "has no quotas");
    cluster.refuses("quota set --for-user ann connection_creation_rate=5", b"", "is not among its quotas");
}

#[tokio::test]
async fn quotas_bind_http_request_time_and_new_connections() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    cluster.text("topic create t");
    cluster.text("quota set --for-client curl/8 producer_byte_rate=1000");
    assert!(!cluster.http(1, "/metrics").contains(THROTTLED_WRITES));
    let line = json!({ "value": "x".repeat(3000) }).to_string();
    assert!(cluster.http_request(1, "POST /v1/topics/t/records", &["User-Agent: curl/8"], &line).contains("offset"));
    assert!(cluster.http(1, "/metrics").contains(THROTTLED_WRITES));

    cluster.text("quota set --for-client test request_percentage=0.01");
    let mut kafka = Connection::to(&cluster.address(1));
    eventually("a throttle time", || kafka.call(12, &fetch(0, 0)).throttle_time_ms > 0).await;
    cluster.text("quota remove --for-client test");

    cluster.text("quota set --for-ip 127.0.0.9 connection_creation_rate=1");
    let from = "127.0.0.9".parse().unwrap();
    let flood = Vec::from_iter((0..100).map(|_| Connection::between(from, &cluster.address(1)).unwrap()));
    let asked = flood
        .into_iter()
        .map(|mut kafka| std::thread::spawn(move || kafka.try_call(0, &ApiVersionsRequest::default())));
    let served = Vec::from_iter(Vec::from_iter(asked).into_iter().map(|thread| thread.join().unwrap().is_ok()));
    assert!(served.contains(&true) && served.contains(&false));
    assert!(cluster.log(1).contains("connection_creation_rate"));
}

#[tokio::test]
async fn a_broker_s_log_level_changes_while_it_runs() {
    let cluster = Cluster::start(Shape::Single, &[]).await;
    let levels = cluster.json("cluster log-level 1 root=error minikafka_server=warn");
    assert_eq!(
        [&levels["minikafka_node::broker"], &levels["minikafka_server"], &levels["h2"]],
        ["ERROR", "WARN", "OFF"]
    );
    cluster.text("topic create unseen");
    assert_eq!(cluster.json("cluster log-level 1 root=")["root"], "INFO");
    eventually("the log is back", || cluster.log(1).contains("filter is now")).await;
    cluster.text("topic create shown");
    eventually("an event in the log", || cluster.log(1).contains("shown")).await;
    assert!(!cluster.log(1).contains("unseen"));
    cluster.refuses("cluster log-level 1 kafka=debug", b"", "is no logger");
}
