//! Rolls a loaded cluster from an older release to this one, back, and forward again.

use minikafka_runtime::{sleep_ms, spawn};
use minikafka_tests::processes::{Cluster, binary, fails_with, run as execute, succeeded};
use minikafka_tests::workload::Workload;
use minikafka_tests::{Durability, Shape, until};
use minikafka_types::format::FormatLevel;
use std::path::{Path, PathBuf};

/// A controller of the first release does not pass on which topics were deleted. So the workload's short-lived topic is
/// set aside by a broker that missed its deletion, and this does what an operator then would.
async fn delete_strays_of_churn(dirs: Vec<PathBuf>) {
    loop {
        for entry in dirs.iter().filter_map(|dir| dir.read_dir().ok()).flatten().flatten() {
            if std::fs::read(entry.path().join(minikafka_log::STRAY_NOTE)).is_ok_and(|name| name == b"churn-0") {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
        sleep_ms(200).await;
    }
}

/// Until a restarted node's first report has gone round, the others show the release that it ran before.
async fn await_known_releases(cluster: &Cluster) {
    for id in cluster.shape.brokers() {
        until(30_000, async || {
            let shown = cluster.json(&format!("cluster upgrade -b {}", cluster.address(id)));
            let mut nodes = shown["nodes"].as_array().into_iter().flatten();
            nodes.any(|node| node["max_format_level"] != shown["newest_level"]).then_some(()).ok_or(shown.to_string())
        })
        .await;
    }
}

async fn roll(cluster: &mut Cluster, load: &Workload, to: &Path, random: &mut fastrand::Rng) {
    let mut nodes = cluster.shape.nodes();
    random.shuffle(&mut nodes);
    for id in nodes {
        eprintln!("{:?}: node {id} restarts as {}", cluster.shape, to.display());
        if random.u8(..3) == 0 {
            cluster.kill(id);
        } else {
            cluster.terminate(id).await;
        }
        cluster.binaries.insert(id, to.into());
        cluster.start_all().await;
        load.await_progress().await;
        if cluster.binaries.values().any(|running| *running != binary()) {
            await_known_releases(cluster).await;
            cluster.refuses("cluster upgrade --execute", b"", "run the new release on every node first");
        }
    }
}

pub async fn run(shape: Shape, old: &Path, seed: u64) {
    let mut cluster = Cluster::new(shape);
    let mut random = fastrand::Rng::with_seed(seed);
    cluster.binaries = shape.nodes().into_iter().map(|id| (id, old.into())).collect();
    cluster.start_all().await;
    let clients = [cluster.client().await, cluster.client().await];
    let load = Workload::start(&clients, Durability::Default, 10).await;
    let _operator = spawn(delete_strays_of_churn(shape.brokers().into_iter().map(|id| cluster.data(id)).collect()));

    for to in [&binary(), old, &binary()] {
        roll(&mut cluster, &load, to, &mut random).await;
        assert_eq!(cluster.json("cluster upgrade")["format_level"], 1);
    }
    assert_eq!(cluster.json("cluster upgrade --execute")["format_level"], FormatLevel::NEWEST.number());
    roll(&mut cluster, &load, &binary(), &mut random).await;

    // The old release is now refused, with a directory of the cluster and with an empty one.
    cluster.terminate(1).await;
    cluster.binaries.extend([(1, old.into()), (4, old.into())]);
    fails_with(&mut cluster.node_command(1), b"", &format!("has version \"{}\"", FormatLevel::NEWEST.number()));
    fails_with(&mut cluster.node_command(4), b"", "node 4 runs release 0.1.0, which supports format level 1");
    cluster.binaries.clear();
    cluster.start_all().await;

    let old_client = ["verify", "--topic", "old-client", "--duration", "2s", "-b", &cluster.brokers()];
    succeeded(execute(std::process::Command::new(old).args(old_client), b""));
    let history = load.finish(&clients[0]).await;
    println!("{shape:?}: rolled forward, back and forward; {} acknowledged writes, none lost", history.acknowledged());
}
