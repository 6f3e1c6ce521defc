//! How much other work lengthens the slowest writes.

use super::Results;
use super::basics::seconds;
use super::failover::{Probe, flood};
use minikafka_client::{Client, Record};
use minikafka_runtime::sleep_ms;
use minikafka_tests::processes::Cluster;
use minikafka_tests::{Shape, topic, until};
use std::process::{Command, Stdio};
use std::time::Instant;

struct Gauge {
    probe: Probe,
    resting_ms: f64,
}

impl Gauge {
    async fn at_rest(client: &Client, results: &mut Results, name: &str) -> Self {
        let probe = Probe::start(client, "live").await;
        sleep_ms(1000).await;
        probe.p99_ms().await;
        sleep_ms(10_000).await;
        let resting_ms = probe.p99_ms().await;
        results.add(name, format!("{resting_ms:.1} ms"));
        Self { probe, resting_ms }
    }

    async fn note(&self, results: &mut Results, name: String) {
        let p99_ms = self.probe.p99_ms().await;
        results.add(name, format!("{p99_ms:.1} ms, {:.1} times that", p99_ms / self.resting_ms));
    }
}

async fn restart(cluster: &mut Cluster, setting: &str) {
    cluster.settings.push(setting.into());
    for id in cluster.members.clone() {
        cluster.terminate(id).await;
        cluster.start_node(id);
        cluster.start_all().await;
    }
}

async fn write_keys_again_and_again(client: &Client, bytes: u64) {
    let producer = client.producer("keyed", Default::default()).await.unwrap();
    let value = bytes::Bytes::from(vec![7; 1000]);
    for number in 0..bytes / 1000 {
        let key = Some((number % 100_000).to_string().into());
        producer.send(Record { key, value: Some(value.clone()), ..Record::default() }).await.unwrap();
    }
    producer.flush().await.unwrap();
}

pub async fn table(results: &mut Results, scale: f64) {
    let quiet = ["auto.replica.rebalance.enable=false", "log.scrub.bytes.per.second=0"];
    let mut cluster = Cluster::start(Shape::Combined, &quiet).await;
    let client = cluster.client().await;
    client.create_topic("live", 3).await.unwrap();
    client.create_topic("bulk", 12).await.unwrap();
    client.create_topic_with(topic("keyed", 3, &[("segment.bytes", "33554432")])).await.unwrap();
    let mut gauge = Gauge::at_rest(&client, results, "produce p99 at rest").await;

    flood(&client, "bulk", (3e9 * scale) as u64).await;
    write_keys_again_and_again(&client, (1e9 * scale) as u64).await;
    gauge.probe.p99_ms().await;
    sleep_ms(15_000).await;
    gauge.note(results, format!("in the 15 s after {} GB of bulk writes", 4.0 * scale)).await;

    rustix::fs::sync();
    gauge.probe.p99_ms().await;
    for (niceness, how) in [("0", "as fast as it can"), ("19", "with the CPU that is left over")] {
        let started = Instant::now();
        let consume = cluster.command("consume bulk -e");
        let mut reader = Command::new("nice");
        reader.args(["-n", niceness]).arg(consume.get_program()).args(consume.get_args());
        reader.envs(consume.get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert!(reader.stdout(Stdio::null()).status().unwrap().success());
        gauge.note(results, format!("while a consumer reads old data {how}, for {}", seconds(started))).await;
    }

    let started = Instant::now();
    cluster.text("topic alter keyed -c cleanup.policy=compact");
    until(300_000, async || {
        sleep_ms(200).await;
        let files = (1..=3).flat_map(|id| (0..3).map(move |index| (id, index)));
        let files =
            files.flat_map(|(id, index)| std::fs::read_dir(cluster.data(id).join(format!("keyed-{index}"))).unwrap());
        let bytes: u64 = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
        (bytes < 3 * 220_000_000).then_some(()).ok_or(format!("{bytes} bytes are left"))
    })
    .await;
    gauge.note(results, format!("while all nodes compact {scale} GB, for {}", seconds(started))).await;

    cluster.start_node(4);
    cluster.start_all().await;
    gauge.probe.p99_ms().await;
    let moved = cluster.json("cluster rebalance --execute")["bytes"].as_f64().unwrap();
    gauge.note(results, format!("during a rebalance of {:.1} GB", moved / 1e9)).await;

    restart(&mut cluster, "log.scrub.bytes.per.second=8388608").await;
    // The first pass begins ten seconds after a start.
    sleep_ms(12_000).await;
    gauge.probe = Probe::start(&client, "live").await;
    sleep_ms(1000).await;
    gauge.probe.p99_ms().await;
    sleep_ms(15_000).await;
    gauge.note(results, "during the scrub".into()).await;
}
