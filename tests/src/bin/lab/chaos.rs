//! Faults on real processes, under the same workload and judge as the simulator's.

use minikafka_client::api::*;
use minikafka_runtime::{sleep_ms, within};
use minikafka_tests::NodeNumber;
use minikafka_tests::processes::{Cluster, run as execute, succeeded};
use minikafka_tests::workload::{Workload, movable, read_all};
use minikafka_tests::{Durability, Shape, until};
use minikafka_tests::{bank::Bank, jobs::Jobs};
use rustix::process::Signal;
use std::collections::BTreeMap;
use std::process::Command;

const KINDS: [&str; 12] = [
    "kill",
    "kill two",
    "kill all",
    "terminate",
    "pause",
    "split",
    "partial split",
    "cut",
    "flip",
    "wipe",
    "fill",
    "move",
];

pub fn shell(script: &str) {
    succeeded(execute(Command::new("sh").args(["-ec", script]), b""));
}

/// Spoils one segment of `kept/0`, if the node has one.
fn spoil(cluster: &Cluster, id: NodeNumber, random: &mut fastrand::Rng, edit: impl FnOnce(&mut Vec<u8>, usize)) {
    let files =
        std::fs::read_dir(cluster.data(id).join("kept-0")).into_iter().flatten().flatten().map(|entry| entry.path());
    let segments: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|kind| kind == "log") && path.metadata().unwrap().len() > 0)
        .collect();
    if let Some(path) = random.choice(segments) {
        let mut bytes = std::fs::read(&path).unwrap();
        let at = random.usize(..bytes.len());
        edit(&mut bytes, at);
        std::fs::write(path, bytes).unwrap();
    }
}

/// Has `id` serve all of `kept/0`, so that a flipped bit is found before the next fault.
async fn read_through(cluster: &Cluster, id: NodeNumber) {
    let client = cluster.client().await;
    let mut to = client.topic("kept").await.unwrap().partitions[0].replicas.clone();
    to.sort_by_key(|other| *other != id);
    client.call(ReassignRequest { topic: "kept".into(), partition: 0, to, cancel: false }).await.unwrap();
    let elect = ElectRequest { topic: "kept".into(), partition: Some(0), accept_data_loss: false };
    until(30_000, async || match client.call(elect.clone()).await {
        Err(error) if error.code != minikafka_client::Code::ElectionNotNeeded => Err(error.message),
        _ => Ok(()),
    })
    .await;
    read_all(&client, "kept", 0).await.unwrap();
}

pub async fn run(firewall: &crate::firewall::Firewall, shape: Shape, faults: usize, seed: u64) {
    let mut cluster = Cluster::new(shape);
    let mut random = fastrand::Rng::with_seed(seed);
    let scratch = cluster.dir.path().to_owned();
    let mut nodes = shape.nodes();
    nodes.push(4);
    for id in &nodes {
        shell(&format!("mkdir {0}; mount -t tmpfs -o size=48m tmpfs {0}", cluster.data(*id).display()));
    }
    cluster.own_groups = true;
    cluster.members.extend(&nodes);
    cluster.start_all().await;
    let clients = [cluster.client().await, cluster.client().await];
    let load = Workload::start(&clients, Durability::Default, 10).await;
    let bank = Bank::start(&clients, Durability::Default, 20).await;
    let jobs = Jobs::start(&clients, Durability::Default, 20).await;
    let mut counts = BTreeMap::<_, usize>::new();

    for number in 1..=faults {
        let kind = KINDS[random.usize(..KINDS.len())];
        let mut id = nodes[random.usize(..nodes.len())];
        if ["cut", "flip"].contains(&kind) {
            id = clients[0].topic("kept").await.unwrap().partitions[0].replicas[random.usize(..3)];
        }
        let mut others = nodes.iter().copied().filter(|other| *other != id).collect::<Vec<_>>();
        let data = cluster.data(id);
        random.shuffle(&mut others);
        eprintln!("{shape:?} {number}/{faults}: {kind} at node {id}");
        *counts.entry(kind).or_default() += 1;
        if ["kill", "kill two", "kill all", "cut", "flip", "wipe"].contains(&kind) {
            cluster.kill(id);
        }
        match kind {
            "kill two" => cluster.kill(others[0]),
            "kill all" => {
                for other in &others {
                    cluster.kill(*other);
                }
            }
            "terminate" => cluster.terminate(id).await,
            "pause" => cluster.signal(id, Signal::STOP),
            "split" => firewall.block(&cluster, id, &others),
            "partial split" => firewall.block(&cluster, id, &others[..random.usize(1..3)]),
            "cut" => spoil(&cluster, id, &mut random, Vec::truncate),
            "flip" => spoil(&cluster, id, &mut random, |bytes, at| bytes[at] ^= 8),
            "wipe" => shell(&format!("find {} -mindepth 1 -delete", data.display())),
            "fill" => shell(&format!("cat /dev/zero >{}/filler || true", data.display())),
            "move" => {
                let (topic, partition) = random.choice(movable()).unwrap();
                let to = others.iter().chain([&id]).copied().filter(|id| *id < 10).take(3).collect();
                clients[0].call(ReassignRequest { topic: topic.into(), partition, to, cancel: false }).await.unwrap();
                // Around the move: the voters change, or a node dies.
                let address = cluster.voter(4).split('@').nth(1).map(String::from).filter(|_| random.bool());
                within(3000, clients[0].call(ChangeQuorumRequest { id: 4, address })).await;
                cluster.kill(id);
            }
            _ => {}
        }
        sleep_ms(random.u64(..if kind.contains("split") || ["pause", "fill"].contains(&kind) { 4000 } else { 600 }))
            .await;
        firewall.heal();
        shell(&format!("rm -f {}/filler", data.display()));
        cluster.signal(id, Signal::CONT);
        assert!(kind != "fill" || cluster.is_running(id), "a full disk ended node {id}");
        cluster.start_all().await;
        if kind == "flip" {
            read_through(&cluster, id).await;
            cluster.start_all().await;
        }
        tokio::join!(load.await_progress(), bank.await_progress());
    }
    println!("{shape:?}: {}", bank.finish(&clients[0]).await);
    println!("{shape:?}: {}", jobs.finish(&clients[0]).await);
    let history = load.finish(&clients[0]).await;
    println!(
        "{shape:?}: {faults} faults {counts:?}; {} acknowledged writes and {} reads, none lost or changed",
        history.acknowledged(),
        history.reads.len()
    );
    for id in nodes.iter() {
        cluster.kill(*id);
    }
    shell(&format!("umount {}/node-*/", scratch.display()));
}
