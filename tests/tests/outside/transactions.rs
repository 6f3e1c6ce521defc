//! Exactly once with each client library, while every node and then the client itself is killed.

use crate::drivers::{Driver, java, librdkafka, node_js};
use crate::*;
use minikafka_client::{Record, TransactionalProducer};
use minikafka_tests::until;

/// The source topic's writer, and what it has committed.
struct Source {
    producer: TransactionalProducer,
    committed: Vec<String>,
}

impl Source {
    async fn write(&mut self) {
        for commit in [false, true].repeat(5) {
            let output = self.producer.topic("source").await.unwrap();
            for _ in 0..20 {
                let value = if commit { self.committed.len().to_string() } else { "aborted".into() };
                self.committed.extend(commit.then(|| value.clone()));
                output
                    .send(Record { key: Some(value.clone().into()), value: Some(value.into()), ..Record::default() })
                    .await
                    .unwrap();
            }
            output.flush().await.unwrap();
            if commit { self.producer.commit().await } else { self.producer.abort().await }.unwrap();
        }
    }
}

/// Runs a driver as a supervisor would.
struct Copier {
    command: Command,
    process: Running,
    exits: usize,
}

impl Copier {
    fn restart(&mut self) {
        self.process = Running(self.command.spawn().unwrap());
    }

    async fn await_copies(&mut self, cluster: &Cluster, count: usize) -> Vec<String> {
        until(180_000, async || {
            minikafka_runtime::sleep_ms(100).await;
            if self.process.0.try_wait().unwrap().is_some() {
                self.exits += 1;
                self.restart();
            }
            let copies: Vec<String> = cluster.text("consume target -e").lines().map(String::from).collect();
            if copies.len() >= count { Ok(copies) } else { Err(format!("{} of {count} are copied", copies.len())) }
        })
        .await
    }
}

/// Returns how often the client gave up.
async fn copies_exactly_once(driver: Driver) -> usize {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create source -p 3");
    cluster.text("topic create target -p 3");
    let producer = cluster.client().await.transactional_producer("source", Default::default()).await.unwrap();
    let mut source = Source { producer, committed: Vec::new() };
    let mut command = driver.command(&cluster.brokers(), "copy source target");
    let mut copier = Copier { process: Running(command.spawn().unwrap()), command, exits: 0 };

    for victim in [Some(1), Some(2), Some(3), None] {
        source.write().await;
        copier.await_copies(&cluster, source.committed.len()).await;
        source.write().await;
        match victim {
            Some(id) => cluster.kill(id),
            None => copier.restart(),
        }
        source.write().await;
        copier.await_copies(&cluster, source.committed.len()).await;
        cluster.start_all().await;
    }
    source.write().await;
    let mut copies = copier.await_copies(&cluster, source.committed.len()).await;
    copies.sort_by_key(|copy| copy.parse::<usize>().ok());
    assert_eq!(copies, source.committed);
    assert!(cluster.text("consume target -e --isolation uncommitted").contains("decoy"));
    println!("it gave up {} times", copier.exits);
    copier.exits
}

#[tokio::test]
async fn quick_java_4() {
    assert_eq!(copies_exactly_once(java(4, &["-Dkafka.group.protocol=consumer"])).await, 0);
}

#[tokio::test]
async fn java_3() {
    assert_eq!(copies_exactly_once(java(3, &["-Dkafka.session.timeout.ms=6000"])).await, 0);
}

#[tokio::test]
async fn confluent_kafka() {
    assert_eq!(copies_exactly_once(librdkafka()).await, 0);
}

#[tokio::test]
async fn franz_go() {
    copies_exactly_once(Driver::new(&["$/target/go/franz"])).await;
}

#[tokio::test]
async fn sarama() {
    copies_exactly_once(Driver::new(&["$/target/go/sarama"])).await;
}

#[tokio::test]
async fn kafkajs() {
    copies_exactly_once(node_js()).await;
}
