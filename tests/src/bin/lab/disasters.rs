//! Destroying most controllers of real clusters again and again, under the simulator's workload and judge.

use minikafka_client::api::*;
use minikafka_runtime::{sleep_ms, within};
use minikafka_tests::bank::Bank;
use minikafka_tests::processes::Cluster;
use minikafka_tests::recoveries::{bring_back, destroy};
use minikafka_tests::workload::{Workload, movable};
use minikafka_tests::{Durability, NodeNumber, Shape, until};

const EXECUTE: RecoverQuorumRequest = RecoverQuorumRequest { execute: true, accept_data_loss: false, retry_token: 0 };

async fn restart(cluster: &mut Cluster, ids: &[NodeNumber]) {
    for id in ids {
        cluster.kill(*id);
        cluster.start_node(*id);
    }
    let is_up = |id: &NodeNumber| cluster.http(*id, "/healthz").starts_with("HTTP/1.0 200");
    until(30_000, async || ids.iter().all(is_up).then_some(()).ok_or("a node does not start".to_owned())).await;
}

/// The first try is killed on its way. No plan may name a loss, since the survivors were in sync and saw the end.
async fn recover(cluster: &mut Cluster, survivors: &[NodeNumber], random: &mut fastrand::Rng) {
    let client = cluster.client().await;
    let plan = client.call(RecoverQuorumRequest::default()).await.unwrap();
    assert_eq!(plan.losses, []);
    within(random.u64(..60), client.call(EXECUTE)).await;
    restart(cluster, survivors).await;
    match client.call(EXECUTE).await {
        Ok(plan) => assert!(plan.recovered, "{plan:?}"),
        Err(error) => assert!(error.message.contains("a quorum"), "{error}"),
    }
}

pub async fn run(shape: Shape, rounds: usize, seed: u64) {
    let mut cluster = Cluster::new(shape);
    let mut random = fastrand::Rng::with_seed(seed);
    cluster.start_all().await;
    let clients = [cluster.client().await, cluster.client().await];
    let load = Workload::start(&clients, Durability::Default, 10).await;
    let bank = Bank::start(&clients, Durability::Default, 20).await;
    for round in 1..=rounds {
        let (topic, partition) = random.choice(movable()).unwrap();
        let mut to = shape.brokers();
        random.shuffle(&mut to);
        clients[0].call(ReassignRequest { topic: topic.into(), partition, to, cancel: false }).await.unwrap();
        let mut doomed = shape.voters();
        random.shuffle(&mut doomed);
        doomed.truncate(if shape == Shape::Split { random.usize(2..=3) } else { 2 });
        eprintln!("{shape:?} {round}/{rounds}: nodes {doomed:?} are destroyed");
        destroy(&mut cluster, &doomed);
        sleep_ms(random.u64(500..3000)).await;

        let survivors = Vec::from_iter(shape.nodes().into_iter().filter(|id| !doomed.contains(id)));
        restart(&mut cluster, if random.bool() { &survivors } else { &[] }).await;
        let (replaced, returning) = doomed.split_at(random.usize(doomed.len() - 2..=doomed.len()));
        restart(&mut cluster, replaced).await;
        recover(&mut cluster, &survivors, &mut random).await;
        for id in returning {
            bring_back(&mut cluster, *id).await;
        }
        cluster.start_all().await;
        tokio::join!(load.await_progress(), bank.await_progress());
    }
    println!("{shape:?}: {}", bank.finish(&clients[0]).await);
    let acknowledged = load.finish(&clients[0]).await.acknowledged();
    println!("{shape:?}: {rounds} recoveries; {acknowledged} acknowledged writes, none lost or changed");
}
