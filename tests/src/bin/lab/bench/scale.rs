//! The largest cluster that is allowed, and other things that come in thousands.

use super::basics::{resting, seconds};
use super::contender::load;
use super::failover::Probe;
use super::{Results, cpu_seconds};
use minikafka_client::Client;
use minikafka_client::api::ClusterStatusRequest;
use minikafka_runtime::sleep_ms;
use minikafka_tests::processes::Cluster;
use minikafka_tests::{Shape, topic, until};
use std::time::Instant;

fn cpu_of_nodes(cluster: &Cluster) -> f64 {
    (1..=3).map(|id| cpu_seconds(cluster.pid(id))).sum()
}

/// Asking costs the nodes a walk of all partitions, so it is done seldom.
async fn all_in_sync(client: &Client) {
    until(300_000, async || {
        sleep_ms(250).await;
        let status = client.call(ClusterStatusRequest {}).await.map_err(|error| error.message)?;
        let is_whole = status.under_replicated == 0 && status.nodes.iter().all(|node| node.alive);
        is_whole.then_some(()).ok_or("some replicas are not in sync".to_owned())
    })
    .await;
}

/// Returns once the nodes have done what the last change left them to do.
/// It looks for longer than a new log waits for its first checkpoint.
pub async fn at_rest(cluster: &Cluster) {
    until(300_000, async || {
        let before = cpu_of_nodes(cluster);
        sleep_ms(12_000).await;
        (cpu_of_nodes(cluster) - before < 2.0).then_some(()).ok_or("the nodes stay busy".to_owned())
    })
    .await;
}

/// Until every partition has taken a write.
pub async fn recovery(results: &mut Results, partitions: i32) {
    for (how, replaced) in [("on the survivor alone", &[][..]), ("with two empty nodes there", &[1, 2])] {
        let mut cluster = Cluster::start(Shape::Combined, &[]).await;
        let client = cluster.client().await;
        client.create_topic("wide", partitions).await.unwrap();
        let producer = client.producer("wide", Default::default()).await.unwrap();
        let write_everywhere = async || {
            let sends = (0..partitions).map(async |index| producer.send_to(index, Default::default()).await?.await);
            futures::future::try_join_all(sends).await.unwrap();
        };
        write_everywhere().await;
        all_in_sync(&client).await;
        minikafka_tests::recoveries::destroy(&mut cluster, &[1, 2]);
        replaced.iter().for_each(|id| cluster.start_node(*id));
        sleep_ms(3000).await;
        let started = Instant::now();
        cluster.text("quorum recover --execute");
        write_everywhere().await;
        results.add(format!("from --execute to a write in each of {partitions} partitions, {how}"), seconds(started));
    }
}

pub async fn partitions(results: &mut Results, topics: usize) {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    results.add("idle and empty", resting(&cluster).await);
    let client = cluster.client().await;
    client.create_topic("live", 9).await.unwrap();
    let epoch = async || client.call(ClusterStatusRequest {}).await.unwrap().controller_epoch;
    let first_epoch = epoch().await;
    let made = load(&cluster, &format!("topics many -count {} -partitions 10", topics - 1));
    let elections = epoch().await - first_epoch;
    results.add(
        format!("creating {topics} topics of 10 partitions in one request"),
        format!("{:.1} s, with {elections} elections", made["answered_ms"] / 1000.0),
    );
    at_rest(&cluster).await;
    results.add("idle with them", resting(&cluster).await);

    const CHANGES: usize = 50;
    let before = cpu_of_nodes(&cluster);
    for _ in 0..CHANGES {
        client.create_topic("brief", 1).await.unwrap();
        client.delete_topic("brief").await.unwrap();
    }
    let each_ms = (cpu_of_nodes(&cluster) - before) * 1000.0 / (2 * 3 * CHANGES) as f64;
    results.add("a node's CPU for creating or deleting one more", format!("{each_ms:.1} ms"));

    for (whom, is_controller) in [("another node", false), ("the controller", true)] {
        let controller = client.call(ClusterStatusRequest {}).await.unwrap().controller.unwrap();
        let victim = if is_controller { controller } else { controller % 3 + 1 };
        let probe = Probe::start(&client, "live").await;
        sleep_ms(1000).await;
        probe.longest_gap_ms().await;
        cluster.kill(victim);
        results.add(format!("the pause after SIGKILL of {whom}"), format!("{:.0} ms", probe.longest_gap_ms().await));
        drop(probe);
        sleep_ms(3000).await;
        let started = Instant::now();
        cluster.start_node(victim);
        all_in_sync(&client).await;
        results.add(format!("from the restart of {whom} until all is in sync"), seconds(started));
        sleep_ms(8000).await;
        at_rest(&cluster).await;
    }
    results.add("idle after that", resting(&cluster).await);
}

pub async fn thousands(results: &mut Results, members: usize) {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    let client = cluster.client().await;
    client.create_topic_with(topic("tiny", 1, &[("segment.bytes", "1024")])).await.unwrap();
    let producer = client.producer("tiny", Default::default()).await.unwrap();
    for _ in 0..6000 {
        let record = minikafka_client::Record { value: Some(vec![b'x'; 900].into()), ..Default::default() };
        producer.send(record).await.unwrap().await.unwrap();
    }
    at_rest(&cluster).await;
    let started = Instant::now();
    assert_eq!(cluster.cli("consume tiny -e", b"").len(), 6000 * 901);
    results.add("reading 6,000 segments of one record", seconds(started));

    load(&cluster, "create quiet -count 5000");
    for (how, flag) in [("with", "-sessions=true"), ("without", "-sessions=false")] {
        at_rest(&cluster).await;
        let before = cpu_of_nodes(&cluster);
        let started = Instant::now();
        load(&cluster, &format!("latency quiet -count 10 -for 30s {flag}"));
        let percent = 100.0 * (cpu_of_nodes(&cluster) - before) / started.elapsed().as_secs_f64() / 3.0;
        results.add(
            format!("following 5,000 partitions that get 10 records a second, {how} fetch sessions"),
            format!("{percent:.1}% of a core a node"),
        );
    }

    load(&cluster, &format!("create shared -count {members}"));
    for protocol in ["classic", "consumer"] {
        let times = load(&cluster, &format!("group shared -count {members} -protocol {protocol}"));
        results.add(
            format!("a {protocol} group of {members}: forming, and the slowest of five joins and of five leaves"),
            format!("{:.0}, {:.0} and {:.0} ms", times["formed_ms"], times["joined_ms"], times["left_ms"]),
        );
    }
}
