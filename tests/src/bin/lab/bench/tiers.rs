//! What a bucket costs writers, and how fast history and a lost cluster come back from it.

use super::contender::{Contender, Kind};
use super::peer::{Case, Effort, race};
use super::{Results, resident_mb};
use crate::middle_box;
use minikafka_tests::buckets::await_restore_point;
use minikafka_tests::processes::{Cluster, memory_mb, project_path};
use minikafka_tests::stores::{Store, use_own_network};
use minikafka_tests::{Shape, until};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(50);
const PARTITIONS: u64 = 6;
const READING: [Case; 1] = [Case { load: "consume stock", rows: &[("per_second", "reading history (MB/s)")] }];

fn ours(settings: &[String]) -> Contender {
    Contender::start_with(Kind::Minikafka, &std::env::temp_dir(), settings)
}

pub fn in_directory(directory: &Path) -> Vec<String> {
    vec![format!("remote.storage.url=file://{}", directory.display())]
}

fn tiering_kafka(directory: &Path) -> Contender {
    let settings = [
        "remote.log.storage.system.enable=true".into(),
        "remote.log.storage.manager.class.name=org.apache.kafka.server.log.remote.storage.LocalTieredStorage".into(),
        format!("remote.log.storage.manager.class.path={}/*", project_path("target/tiering").display()),
        format!("rsm.config.dir={}", directory.display()),
        "remote.log.metadata.manager.listener.name=PLAINTEXT".into(),
        "rlmm.config.remote.log.metadata.topic.num.partitions=3".into(),
        "remote.log.manager.task.interval.ms=500".into(),
    ];
    Contender::start_with(Kind::Kafka { more_settings: "" }, &std::env::temp_dir(), &settings)
}

/// Returns once under a hundredth of it is left on the disks.
async fn write_history(side: &Contender, megabytes: u64) {
    let evicting = "remote.storage.enable=true,local.retention.ms=1000,file.delete.delay.ms=0";
    side.load(&format!("create stock -count {PARTITIONS} -configs segment.bytes=33554432,{evicting}"));
    side.load(&format!("produce stock -size 1024 -megabytes {megabytes}"));
    until(600_000, async || {
        let logs = (0..PARTITIONS).map(|index| side.cluster.data(1).join(format!("stock-{index}")));
        let files = logs.flat_map(|log| std::fs::read_dir(log).unwrap()).flatten();
        let segments = files.filter(|file| file.path().extension().is_some_and(|kind| kind == "log"));
        let bytes: u64 = segments.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        (bytes < megabytes * 10_000).then_some(()).ok_or(format!("{bytes} bytes are left"))
    })
    .await;
}

fn requests(cluster: &Cluster) -> f64 {
    let of_node = |id| {
        let page = cluster.http(id, "/metrics");
        page.lines().find_map(|line| line.strip_prefix("minikafka_remote_requests_total ")?.parse::<f64>().ok())
    };
    (1..=3).map(|id| of_node(id).unwrap()).sum()
}

fn writing(results: &mut Results, effort: &Effort) {
    const SETUP: [&str; 2] = [super::peer::SETUP[0], "create steady -count 3"];
    const CASES: [Case; 2] = [
        Case { load: "produce bulk -size 1024", rows: &[("per_second", "produce 1 KiB (MB/s)")] },
        Case { load: "latency steady -count 1000", rows: &[("p99_ms", "end-to-end p99 (ms)")] },
    ];
    let bucket = tempfile::tempdir().unwrap();
    let short_window = vec!["remote.storage.backup.window.ms=10000".into()];
    results.add("writing", "without a bucket | with a directory | ratio | the client's share of the CPU");
    race(results, &[ours(&[]), ours(&[in_directory(bucket.path()), short_window].concat())], &SETUP, &CASES, effort);
}

fn slow_partitions(results: &mut Results, seconds: u64) {
    let bucket = tempfile::tempdir().unwrap();
    let side = ours(&in_directory(bucket.path()));
    side.load("create wide -count 1000");
    let before = requests(&side.cluster);
    side.load(&format!("latency wide -count 1000 -spread -for {seconds}s"));
    let rate = (requests(&side.cluster) - before) / seconds as f64;
    results.add("requests a second for 1,000 partitions that each get a record a second", format!("{rate:.2}"));
}

async fn beside_kafka(results: &mut Results, effort: &Effort, megabytes: u64) {
    let buckets = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let sides = [tiering_kafka(buckets[0].path()), ours(&in_directory(buckets[1].path()))];
    for side in &sides {
        write_history(side, megabytes).await;
    }
    results.add("from a directory", "Kafka | minikafka | ratio | the client's share of the CPU");
    race(results, &sides, &[], &READING, effort);
}

async fn through_s3(results: &mut Results, effort: &Effort, megabytes: u64) {
    let store = Store::minio().await;
    let [near, far] = ["127.0.0.1:19001", "127.0.0.1:19002"];
    let _near = middle_box::delay(near, &store.address, Duration::ZERO).await;
    let _far = middle_box::delay(far, &store.address, DELAY).await;
    let sides = [near, far].map(|address| ours(&store.settings(address)));
    for side in &sides {
        write_history(side, megabytes).await;
    }
    results.add("from MinIO", "as it is | with 50 ms more | ratio | the client's share of the CPU");
    race(results, &sides, &[], &READING, effort);
    let [_, far] = sides;
    cold_readers(results, far).await;
}

async fn cold_readers(results: &mut Results, mut side: Contender) {
    for id in 1..=3 {
        side.cluster.terminate(id).await;
    }
    side.cluster.start_all().await;
    let cluster = &side.cluster;
    let described = cluster.json("topic describe stock");
    let end = |partition: u64| described["partitions"][partition as usize]["high_watermark"].as_u64().unwrap();
    let (started, requests_before) = (Instant::now(), requests(cluster));
    cluster.text(&format!("consume stock -p 0 -o {} -n 1", end(0) / 2));
    let delays = started.elapsed().div_duration_f64(DELAY);
    results.add("a cold seek by the CLI, with its start and new connections, in delays", format!("{delays:.1}"));
    results.add("its requests, with those that read ahead", requests(cluster) - requests_before);

    let before = side.sum_of_nodes(resident_mb);
    let readers = (0..200).map(|number| {
        let partition = number % PARTITIONS;
        let offset = end(partition) * number / 400;
        let mut reader = cluster.command(&format!("consume stock -p {partition} -o {offset} -n 10000 -e"));
        reader.stdout(Stdio::null()).spawn().unwrap()
    });
    for mut reader in Vec::from_iter(readers) {
        assert!(reader.wait().unwrap().success());
    }
    let more = (side.sum_of_nodes(|pid| memory_mb(pid, "VmHWM")) - before) / 3.0;
    results.add("a node's memory at its peak with 200 cold readers", format!("{more:.0} MB more"));
}

async fn restoring(results: &mut Results, megabytes: u64) {
    let bucket = tempfile::tempdir().unwrap();
    let settings = in_directory(bucket.path());
    let original = ours(&settings);
    write_history(&original, megabytes).await;
    await_restore_point(&original.cluster).await;
    drop(original);
    let cluster = Cluster::start(Shape::Combined, &[&settings[0]]).await;
    let started = Instant::now();
    cluster.text("cluster restore --execute");
    cluster.cli("produce stock", &b"record\n".repeat(PARTITIONS as usize));
    results.add(format!("from a restore of {megabytes} MB to the first write"), super::basics::seconds(started));
}

pub async fn table(results: &mut Results, effort: Effort, megabytes: u64) {
    use_own_network();
    writing(results, &effort);
    slow_partitions(results, 4 * effort.round.as_secs());
    restoring(results, megabytes).await;
    restoring(results, 10 * megabytes).await;
    super::many_objects::memory(results, 1000 * megabytes as i64).await;
    through_s3(results, &effort, megabytes).await;
    beside_kafka(results, &effort, megabytes).await;
}
