//! The CLI's speed, operations on large logs, and many partitions.

use super::failover::{Probe, flood};
use super::peer::spread;
use super::{Results, cpu_seconds, resident_mb};
use minikafka_client::api::*;
use minikafka_runtime::sleep_ms;
use minikafka_tests::processes::{CLIENT_PORT, Cluster, Running, binary};
use minikafka_tests::{Shape, pinned, until};
use rustix::process::{Pid, Resource, Rlimit};
use std::{process::Stdio, time::Instant};

pub fn seconds(since: Instant) -> String {
    format!("{:.2} s", since.elapsed().as_secs_f64())
}

/// What the nodes use over five quiet seconds.
pub async fn resting(cluster: &Cluster) -> String {
    let used = || (1..=3).map(|id| cpu_seconds(cluster.pid(id))).sum::<f64>();
    let before = used();
    sleep_ms(5000).await;
    let most = (1..=3).map(|id| resident_mb(cluster.pid(id))).fold(0.0, f64::max);
    format!("{:.1}% of a core and {most:.0} MB a node", (used() - before) / 15.0 * 100.0)
}

pub async fn cli(results: &mut Results) {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t");
    results.add("idle", resting(&cluster).await);
    let lines: Vec<u8> = (0..1_000_000).flat_map(|number| format!("{number:099}\n").into_bytes()).collect();
    let started = Instant::now();
    cluster.cli("produce t", &lines);
    results.add("a million 100-byte lines in", seconds(started));
    let started = Instant::now();
    assert!(cluster.cli("consume t -e", b"") == lines);
    results.add("and out", seconds(started));
    cluster.text("topic create many -p 1000");
    sleep_ms(2000).await;
    results.add("with 1,000 partitions", resting(&cluster).await);
    let mut terminal = std::process::Command::new("script");
    terminal
        .args([
            "-qc",
            &format!("stty rows 40 cols 160; exec {} cluster watch -b {}", binary().display(), cluster.brokers()),
            "/dev/null",
        ])
        .env("TERM", "xterm");
    let screen = cluster.dir.path().join("screen");
    let _view =
        Running(terminal.stdin(Stdio::piped()).stdout(std::fs::File::create(&screen).unwrap()).spawn().unwrap());
    let shows = async |words: &str| {
        let drawn = || String::from_utf8_lossy(&std::fs::read(&screen).unwrap()).contains(words);
        until(10_000, async || drawn().then_some(()).ok_or(format!("the view lacks {words:?}"))).await
    };
    shows("many").await;
    results.add("and with a view open", resting(&cluster).await);
    let started = Instant::now();
    cluster.kill(1);
    shows("fenced").await;
    results.add("from SIGKILL of a node until the view shows it", seconds(started));
}

/// The Rust client, through `minikafka bench`.
pub async fn grpc(results: &mut Results, rounds: usize) {
    let plain = Cluster::start(Shape::Combined, &[]).await;
    let secured = minikafka_tests::secured::start(Shape::Combined, "SASL_SSL", &[]).await;
    for (name, cluster) in [("plaintext", plain), ("TLS on every link", secured)] {
        let run = |_| cluster.json("bench --size 1024 -p 24 --records 1000000 --duration 5m");
        let reports = Vec::from_iter((0..rounds).map(run));
        for way in ["produce", "consume"] {
            let speeds = Vec::from_iter(reports.iter().map(|report| report[way]["mb_per_second"].as_f64().unwrap()));
            results.add(format!("{way} 1 GB by gRPC, {name} (MB/s)"), spread(&speeds));
        }
    }
}

pub async fn operations(results: &mut Results, scale: f64) {
    let mut cluster = Cluster::start(Shape::Single, &[]).await;
    let client = cluster.client().await;
    client.create_topic_with(pinned("bulk", &[1], &[])).await.unwrap();
    for (bytes, total) in [(1e9, 1.0), (9e9, 10.0)] {
        let middle = minikafka_runtime::wall_ms() + 200;
        flood(&client, "bulk", (bytes * scale) as u64).await;
        let started = Instant::now();
        for step in 0..100 {
            client.offsets("bulk", &[0], Seek::Time, middle + step).await.unwrap();
            client
                .call(FetchRequest {
                    topic: "bulk".into(),
                    offset: step * 900,
                    max_bytes: 1,
                    raw: true,
                    ..Default::default()
                })
                .await
                .unwrap();
        }
        let each = started.elapsed().as_secs_f64() * 10.0;
        let memory = resident_mb(cluster.pid(1));
        results.add(
            format!("a seek by time and by offset in {} GB", total * scale),
            format!("{each:.1} ms, with {memory:.0} MB resident"),
        );
    }
    flood(&client, "bulk", 100_000_000).await;
    cluster.kill(1);
    let started = Instant::now();
    cluster.start_node(1);
    flood(&client, "bulk", 1000).await;
    results.add("from a restart after SIGKILL to the next acknowledged write", seconds(started));
}

pub async fn growth(results: &mut Results, partitions: i32) {
    let mut cluster = Cluster::new(Shape::Combined);
    for id in 1..=3 {
        let node = cluster.node_command(id);
        let mut limited = std::process::Command::new("prlimit");
        limited.arg("--nofile=1024:1024").arg(node.get_program()).args(node.get_args());
        cluster.spawn_node(id, limited);
    }
    let controller = cluster.start_all().await.controller.unwrap();
    let client = cluster.client().await;
    let started = Instant::now();
    client.create_topic("t", partitions).await.unwrap();
    results.add(format!("creating {partitions} partitions under a limit of 1,024 files"), seconds(started));
    sleep_ms(3000).await;
    results.add("idle with them", resting(&cluster).await);
    let probe = Probe::start(&client, "t").await;
    sleep_ms(partitions as u64).await;
    probe.longest_gap_ms().await;
    cluster.kill(controller);
    results.add("the pause after SIGKILL of the controller", format!("{:.0} ms", probe.longest_gap_ms().await));
    drop((probe, cluster));

    let own = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::prlimit(None::<Pid>, Resource::Nofile, Rlimit { current: own.maximum, ..own }).unwrap();
    let cluster = Cluster::start(Shape::Single, &[]).await;
    let mut clients = Vec::new();
    cluster.text("topic create t");
    for _ in 0..1000 {
        let client = minikafka_client::Client::connect([format!("{}:{CLIENT_PORT}", cluster.ip(1))]).await.unwrap();
        client
            .call(ProduceRequest { topic: "t".into(), records: vec![Record::default()], ..Default::default() })
            .await
            .unwrap();
        clients.push(client);
    }
    results.add("with 1,000 clients connected, each having written", format!("{:.0} MB", resident_mb(cluster.pid(1))));
}
