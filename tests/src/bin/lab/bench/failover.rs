//! Failover as a client feels it, and the absence of it under load.

use super::{Results, percentile};
use minikafka_client::{Client, Record};
use minikafka_runtime::{Task, sleep_ms, spawn};
use minikafka_tests::processes::Cluster;
use minikafka_tests::{Shape, until};
use parking_lot::Mutex;
use rustix::process::Signal;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a hang goes on after the failover. One that ended within the session timeout would earn the node patience.
const OUTAGE_MS: u64 = 1400;

/// Writes a record every millisecond, to each partition in turn, and notes when each was due and acknowledged.
pub struct Probe {
    samples: Arc<Mutex<Vec<(Instant, Instant)>>>,
    tasks: [Task; 2],
}

impl Probe {
    pub async fn start(client: &Client, topic: &str) -> Self {
        let partitions = client.topic(topic).await.unwrap().partitions.len() as i32;
        let producer = Arc::new(client.producer(topic, Default::default()).await.unwrap());
        let samples = Arc::<Mutex<Vec<_>>>::default();
        let (sent, mut to_await) = tokio::sync::mpsc::channel(1 << 16);
        let noted = samples.clone();
        let send = async move {
            let mut ticks = tokio::time::interval(Duration::from_millis(1));
            for partition in (0..partitions).cycle() {
                let due = ticks.tick().await.into_std();
                let record = Record { value: Some(vec![0; 100].into()), ..Record::default() };
                sent.send((due, producer.send_to(partition, record).await.unwrap())).await.unwrap();
            }
        };
        let collect = async move {
            while let Some((due, delivery)) = to_await.recv().await {
                delivery.await.expect("no error may reach the caller");
                noted.lock().push((due, Instant::now()));
            }
        };
        Self { samples, tasks: [spawn(collect), spawn(send)] }
    }

    /// The samples since the last call, once records that are sent from now on have been acknowledged for a while.
    async fn take(&self) -> Vec<(Instant, Instant)> {
        let mark = Instant::now() + Duration::from_millis(200);
        until(60_000, async || {
            assert!(!self.tasks.iter().any(Task::is_finished), "a write failed");
            self.samples.lock().last().filter(|(due, _)| *due > mark).map(drop).ok_or("writes are paused".to_owned())
        })
        .await;
        let mut samples = self.samples.lock();
        let last = samples[samples.len() - 1];
        std::mem::replace(&mut samples, vec![last])
    }

    pub async fn longest_gap_ms(&self) -> f64 {
        self.take().await.windows(2).map(|pair| (pair[1].1 - pair[0].1).as_secs_f64() * 1000.0).fold(0.0, f64::max)
    }

    pub async fn p99_ms(&self) -> f64 {
        percentile(
            &self.take().await.iter().map(|(due, done)| (*done - *due).as_secs_f64() * 1000.0).collect::<Vec<_>>(),
            0.99,
        )
    }
}

pub async fn table(results: &mut Results, trials: usize) {
    let events = [
        ("SIGKILL of a leader that is not the controller", Signal::KILL, Some(false), 3),
        ("SIGKILL of the leader that is also the controller", Signal::KILL, Some(true), 3),
        ("SIGSTOP", Signal::STOP, None, 3),
        ("SIGTERM", Signal::TERM, None, 3),
        ("SIGKILL, not the controller, 1,000 partitions", Signal::KILL, Some(false), 1000),
    ];
    for (name, signal, of_controller, partitions) in events {
        let mut cluster = Cluster::start(Shape::Combined, &[]).await;
        let client = cluster.client().await;
        client.create_topic("t", partitions).await.unwrap();
        let probe = Probe::start(&client, "t").await;
        let mut pauses = Vec::new();
        let mut returns = Vec::new();
        for trial in 0..trials {
            let controller = cluster.start_all().await.controller.unwrap();
            cluster.text("partition elect");
            returns.push(probe.longest_gap_ms().await);
            let victim = if of_controller.unwrap_or(trial % 2 == 0) { controller } else { controller % 3 + 1 };
            cluster.signal(victim, signal);
            pauses.push(probe.longest_gap_ms().await);
            match signal {
                Signal::STOP => {
                    sleep_ms(OUTAGE_MS).await;
                    cluster.signal(victim, Signal::CONT);
                }
                Signal::TERM => cluster.terminate(victim).await,
                _ => cluster.kill(victim),
            }
        }
        results.add(format!("{name} ({trials} trials)"), summary(&pauses));
        results.add(format!("the return and handover after {name}"), summary(&returns[1..]));
    }
}

pub fn summary(gaps: &[f64]) -> String {
    format!("median {:.0} ms, worst {:.0} ms", percentile(gaps, 0.5), percentile(gaps, 1.0))
}

/// One node, every other time the controller, loses the others without a word. The client still reaches it.
pub async fn split(results: &mut Results, trials: usize) {
    let firewall = crate::firewall::Firewall::new();
    let mut cluster = Cluster::new(Shape::Combined);
    cluster.own_groups = true;
    cluster.start_all().await;
    let client = cluster.client().await;
    client.create_topic("t", 3).await.unwrap();
    let probe = Probe::start(&client, "t").await;
    let mut pauses = Vec::new();
    for trial in 0..trials as i32 {
        let victim = (cluster.start_all().await.controller.unwrap() - 1 + trial % 2) % 3 + 1;
        cluster.text("partition elect");
        probe.longest_gap_ms().await;
        firewall.block(&cluster, victim, &[victim % 3 + 1, (victim + 1) % 3 + 1]);
        pauses.push(probe.longest_gap_ms().await);
        sleep_ms(OUTAGE_MS).await;
        firewall.heal();
    }
    results.add(format!("a silent split ({trials} trials)"), summary(&pauses));
}

/// Writes as fast as the cluster takes it, until the task is dropped.
pub fn flood(client: &Client, topic: &'static str, bytes: u64) -> Task {
    let client = client.clone();
    spawn(async move {
        let producer = client.producer(topic, Default::default()).await.unwrap();
        let value = bytes::Bytes::from(vec![7; 1000]);
        for _ in 0..bytes / 1000 {
            producer.send(Record { value: Some(value.clone()), ..Record::default() }).await.unwrap();
        }
        producer.flush().await.unwrap();
    })
}

pub async fn calm(results: &mut Results, seconds: u64) {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    let client = cluster.client().await;
    client
        .create_topic_with(minikafka_tests::topic(
            "t",
            6,
            &[("retention.bytes", "50000000"), ("segment.bytes", "50000000")],
        ))
        .await
        .unwrap();
    let before = cluster.text("cluster events");
    let load = flood(&client, "t", u64::MAX);
    let end = Instant::now() + Duration::from_secs(seconds);
    for _ in 0..std::thread::available_parallelism().unwrap().get() {
        std::thread::spawn(move || while Instant::now() < end {});
    }
    sleep_ms(seconds * 1000).await;
    assert!(!load.is_finished());
    let written: i64 =
        client.offsets("t", &[0, 1, 2, 3, 4, 5], minikafka_client::api::Seek::End, 0).await.unwrap().iter().sum();
    let since = cluster.text("cluster events").replacen(&before, "", 1);
    eprint!("{since}");
    results.add(format!("GB written in {seconds} s, with a busy loop on every core"), written / 1_000_000);
    results.add("elections", since.matches("became the controller").count());
    results.add("fencings", since.matches("was fenced:").count());
}
