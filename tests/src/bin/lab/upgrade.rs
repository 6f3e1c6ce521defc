//! Rolls a loaded cluster from the last release to this one, back, and forward again.

use minikafka_tests::processes::{Cluster, binary, fails_with, run as execute, succeeded};
use minikafka_tests::workload::Workload;
use minikafka_tests::{Durability, Shape, until};
use minikafka_tests::{bank::Bank, jobs::Jobs};
use minikafka_types::format::FormatLevel;
use std::path::Path;

const OLD_LEVEL: u32 = FormatLevel::OLDEST_RUNNING.number();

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

/// The last release runs a cluster that was never raised to its level, and a node of this one comes along.
pub async fn refuse_lower_level(old: &Path) {
    let mut cluster = Cluster::new(Shape::Single);
    cluster.unpack_fixture(OLD_LEVEL - 1);
    cluster.binaries.insert(1, old.into());
    cluster.start_all().await;
    fails_with(&mut cluster.node_command(4), b"", &format!("begins at level {OLD_LEVEL}"));
    assert_eq!(cluster.json("cluster upgrade")["format_level"], OLD_LEVEL - 1);
    println!("a cluster below level {OLD_LEVEL} is left as it is");
}

pub async fn run(shape: Shape, old: &Path, seed: u64) {
    let mut cluster = Cluster::new(shape);
    let mut random = fastrand::Rng::with_seed(seed);
    cluster.binaries = shape.nodes().into_iter().map(|id| (id, old.into())).collect();
    cluster.start_all().await;
    let clients = [cluster.client().await, cluster.client().await];
    let load = Workload::start(&clients, Durability::Default, 10).await;
    let bank = Bank::start(&clients, Durability::Default, 20).await;
    let jobs = Jobs::start(&clients, Durability::Default, 20).await;

    for to in [&binary(), old, &binary()] {
        roll(&mut cluster, &load, to, &mut random).await;
        assert_eq!(cluster.json("cluster upgrade")["format_level"], OLD_LEVEL);
    }
    assert_eq!(cluster.json("cluster upgrade --execute")["format_level"], FormatLevel::NEWEST.number());
    roll(&mut cluster, &load, &binary(), &mut random).await;

    // The old release is now refused, with a directory of the cluster and with an empty one.
    cluster.terminate(1).await;
    cluster.binaries.extend([(1, old.into()), (4, old.into())]);
    fails_with(&mut cluster.node_command(1), b"", &format!("has version \"{}\"", FormatLevel::NEWEST.number()));
    fails_with(&mut cluster.node_command(4), b"", &format!("which supports format level {OLD_LEVEL}"));
    cluster.binaries.clear();
    cluster.start_all().await;

    let old_client = ["verify", "--topic", "old-client", "--duration", "2s", "-b", &cluster.brokers()];
    succeeded(execute(std::process::Command::new(old).args(old_client), b""));
    println!("{shape:?}: {}; {}", bank.finish(&clients[0]).await, jobs.finish(&clients[0]).await);
    let history = load.finish(&clients[0]).await;
    println!("{shape:?}: rolled forward, back and forward; {} acknowledged writes, none lost", history.acknowledged());
}
