//! Floods and stalls cost bounded memory, and a good client is still served.

use crate::kafka::fetch;
use crate::*;
use minikafka_client::{api::FetchRequest, transport::connect};
use minikafka_proto::v1::mini_kafka_client::MiniKafkaClient;
use minikafka_tests::connection::Connection;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::Write;

#[tokio::test]
async fn garbage_and_stalled_connections_cost_little_memory_and_no_service() {
    let own = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: own.maximum, ..own }).unwrap();
    let cluster = Cluster::start(Shape::Single, &["max.connections.per.ip=1100"]).await;
    let verify = cluster.verify("load").await;
    let mut random = fastrand::Rng::with_seed(1);
    let stall = |_| {
        let mut kafka = Connection::to(&cluster.address(1));
        let _ = kafka.0.write_all(&[6, 0, 0, 0, 1, 2, 3]);
        kafka
    };
    let stalled: Vec<Connection> = (0..1000).map(stall).collect();
    for _ in 0..std::env::var("GARBAGE_REQUESTS").map_or(3000, |count| count.parse().unwrap()) {
        let (mut kafka, (key, _, version)) =
            (Connection::to(&cluster.address(1)), random.choice(minikafka_server::kafka::API_VERSIONS).unwrap());
        let junk: Vec<u8> = std::iter::repeat_with(|| random.u8(128..)).take(60).collect();
        kafka.0.write_all(&[&[0, 0, 0, 64], &key.to_be_bytes()[..], &version.to_be_bytes(), &junk].concat()).unwrap();
        assert!(kafka.is_closed());
    }
    cluster.await_writes("load").await;
    verify.finish();
    let peak = memory_mb(cluster.pid(1), "VmHWM");
    println!("the node held at most {peak:.0} MB");
    assert!(peak < 512.0 && !cluster.text("cluster events").contains("fenced"));
    let more: Vec<Connection> = (0..1101).map(stall).collect();
    assert!(Connection::to(&cluster.address(1)).is_closed(), "with {} open", stalled.len() + more.len());
}

/// A node with small budgets, and 20 MB in topic `t`.
async fn filled() -> (Cluster, Vec<u8>) {
    let budgets =
        ["queued.max.response.bytes=4000000", "queued.max.request.bytes=1", "socket.request.max.bytes=8000000"];
    let cluster = Cluster::start(Shape::Single, &budgets).await;
    let lines = format!("{:9999}\n", 1).repeat(2000);
    cluster.text("topic create t");
    cluster.cli("produce t", lines.as_bytes());
    (cluster, lines.into())
}

#[tokio::test]
async fn kafka_clients_that_stop_reading_or_writing_are_held_to_the_budgets() {
    let (cluster, lines) = filled().await;
    let mut request = fetch(0, 0);
    request.topics[0].partitions[0].partition_max_bytes = 16 << 20;
    let unfinished = [&7_900_000u32.to_be_bytes()[..], &vec![0; 7_000_000]].concat();
    let stall = |_| {
        let [mut reader, mut writer] = [(); 2].map(|()| Connection::to(&cluster.address(1)));
        reader.send(4, &request);
        let _ = writer.0.write_all(&unfinished);
        [reader, writer]
    };
    let _stalled: Vec<_> = (0..50).map(stall).collect();
    eventually("a refusal", || cluster.log(1).contains("queued.max.request.bytes is reached")).await;
    assert!(cluster.cli("consume t -e", b"") == lines);
    cluster.cli("produce t", &lines);
    let peak = memory_mb(cluster.pid(1), "VmHWM");
    assert!(peak < 300.0, "{peak} MB, where the readers asked for 800 and the writers sent 350");
}

#[tokio::test]
async fn a_grpc_client_that_stops_reading_makes_way() {
    let (cluster, lines) = filled().await;
    let mut stub = MiniKafkaClient::new(connect(&cluster.address(1), &cluster.security).await.unwrap());
    let request = FetchRequest { topic: "t".into(), max_bytes: 16 << 20, raw: true, ..Default::default() };
    let _unread = stub.fetch_stream(request).await.unwrap();
    eventually("an eviction", || {
        assert!(cluster.cli("consume t -e", b"") == lines);
        cluster.log(1).contains("it left answers unread")
    })
    .await;
}

#[tokio::test]
async fn d7_idle_connections_take_no_files_from_storage_or_from_other_nodes() {
    let own = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: own.maximum, ..own }).unwrap();
    let mut cluster = Cluster::new(Shape::Combined);
    cluster.spawn_node(1, cluster.node_command_after(1, "ulimit -n 1024"));
    for id in [2, 3] {
        cluster.start_node(id);
    }
    cluster.start_all().await;
    let flood = [CLIENT_PORT, CONTROLLER_PORT].map(|port| format!("{}:{port}", cluster.ip(1)));
    let idle: Vec<Connection> = flood.iter().flat_map(|address| (0..1050).map(|_| Connection::to(address))).collect();
    eventually("a refusal", || cluster.log(1).contains("raise it with `ulimit -n`")).await;

    // New files, and new connections from a node that has restarted.
    cluster.kill(2);
    cluster.start_node(2);
    cluster.ready(2).await;
    let client = minikafka_client::Client::connect([cluster.address(2)]).await.unwrap();
    client.create_topic_with(minikafka_tests::pinned("t", &[1, 2], &[("flush.messages", "1")])).await.unwrap();
    let records = vec![minikafka_client::Record::default()];
    client
        .call(minikafka_client::api::ProduceRequest { topic: "t".into(), records, ..Default::default() })
        .await
        .unwrap();
    assert!(cluster.http(1, "/readyz").contains(" 200 "));
    drop(idle);
    assert!(!cluster.text(&format!("cluster events -b {}", cluster.address(2))).contains("broker 1 was fenced"));
}
