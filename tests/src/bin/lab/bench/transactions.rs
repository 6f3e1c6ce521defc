//! A commit's pause when its coordinator dies.

use super::Results;
use super::failover::summary;
use minikafka_client::{Record, api::DescribeTransactionRequest};
use minikafka_tests::Shape;
use minikafka_tests::processes::Cluster;
use std::time::{Duration, Instant};

/// For each kill, the longest time that a transaction of the Rust client took.
async fn pauses(kills: usize) -> Vec<f64> {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    let client = cluster.client().await;
    client.create_topic("t", 3).await.unwrap();
    let mut producer = client.transactional_producer("timed", Default::default()).await.unwrap();
    let mut commit_for = async |span: Duration| {
        let end = Instant::now() + span;
        let mut longest = Duration::ZERO;
        while let began = Instant::now()
            && began < end
        {
            for partition in 0..3 {
                producer.topic("t").await.unwrap().send_to(partition, Record::default()).await.unwrap();
            }
            producer.commit().await.expect("no error may reach the caller");
            longest = longest.max(began.elapsed());
        }
        longest.as_secs_f64() * 1000.0
    };
    let mut pauses = Vec::new();
    for _ in 0..kills {
        let described = client.call(DescribeTransactionRequest { transactional_id: "timed".into() }).await.unwrap();
        let kill = async {
            minikafka_runtime::sleep_ms(500).await;
            cluster.signal(described.coordinator, rustix::process::Signal::KILL);
        };
        pauses.push(tokio::join!(commit_for(Duration::from_secs(1)), kill).0);
        cluster.kill(described.coordinator);
        cluster.start_all().await;
    }
    pauses
}

pub async fn table(results: &mut Results, kills: usize) {
    let name = format!("longest transaction around SIGKILL of its coordinator ({kills} trials)");
    results.add(name, summary(&pauses(kills).await));
}
