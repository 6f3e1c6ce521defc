//! A share group at work, with its two promises checked: an accepted record never comes back, and any other does.

use crate::workload::read_all;
use crate::{Durability, until};
use minikafka_client::api::*;
use minikafka_client::{Client, Result, ShareConsumer, ShareOptions};
use minikafka_runtime::{Task, random, sleep_ms, spawn};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub const TOPIC: &str = "jobs";
pub const DEAD: &str = "dlq.jobs";
pub const GROUP: &str = "workers";
const PARTITIONS: i32 = 2;

/// A record's value, which is a number.
type Job = u64;

#[derive(Default)]
struct Ledger {
    written: BTreeSet<Job>,
    /// Some worker has tried to accept these.
    offered: BTreeSet<Job>,
    /// For each, how many had been accepted before it.
    accepted: BTreeMap<Job, usize>,
    came_back: Vec<Job>,
    is_finishing: bool,
}

pub struct Jobs {
    ledger: Arc<Mutex<Ledger>>,
    writer: Task,
    _workers: Vec<Task>,
}

fn job_of(record: &Record) -> Job {
    String::from_utf8_lossy(record.value.as_ref().unwrap()).parse().unwrap()
}

async fn write(client: Client, ledger: Arc<Mutex<Ledger>>, pause_ms: u64) {
    let producer = client.producer(TOPIC, Default::default()).await.unwrap();
    for job in (0..).take_while(|_| !ledger.lock().is_finishing) {
        let record = Record { value: Some(job.to_string().into()), ..Record::default() };
        if let Ok(delivery) = producer.send_to(job as i32 % PARTITIONS, record).await
            && delivery.await.is_ok()
        {
            ledger.lock().written.insert(job);
        }
        sleep_ms(random() % (2 * pause_ms)).await;
    }
}

/// Until it fails, or drops everything as if it had crashed.
async fn work(consumer: &mut ShareConsumer, ledger: &Mutex<Ledger>) -> Result<()> {
    loop {
        let accepted_before = ledger.lock().accepted.len();
        let batch = consumer.next_batch().await?.unwrap_or_default();
        let mut accepting = Vec::new();
        for taken in &batch {
            let job = job_of(&taken.record);
            let mut ledger = ledger.lock();
            if ledger.accepted.get(&job).is_some_and(|place| *place < accepted_before) {
                ledger.came_back.push(job);
            }
            let verdict = match if ledger.is_finishing { 99 } else { random() % 100 } {
                0..2 => return Ok(()),
                2..8 => continue,
                8..18 => Verdict::Release,
                18..21 => Verdict::Reject,
                21..24 => Verdict::Renew,
                _ => Verdict::Accept,
            };
            accepting.extend((verdict == Verdict::Accept).then_some(job));
            consumer.acknowledge(taken, verdict);
        }
        sleep_ms(random() % 100).await;
        ledger.lock().offered.extend(&accepting);
        if consumer.commit().await.is_ok() {
            let accepted = &mut ledger.lock().accepted;
            for job in accepting {
                let place = accepted.len();
                accepted.entry(job).or_insert(place);
            }
        }
    }
}

async fn keep_working(client: Client, ledger: Arc<Mutex<Ledger>>) {
    loop {
        let mut options = ShareOptions::default();
        options.max_records = 1 + random() as u32 % 8;
        if let Ok(mut consumer) = client.share_consumer(GROUP, TOPIC, options).await {
            let _ = work(&mut consumer, &ledger).await;
        }
        sleep_ms(200).await;
    }
}

/// With a dead-letter topic, and short locks and sessions.
pub async fn prepare(client: &Client, durability: Durability) {
    let for_letters = [("errors.deadletterqueue.group.enable", "true")];
    for topic in [durability.topic(TOPIC, PARTITIONS, &[]), durability.topic(DEAD, 1, &for_letters)] {
        client.create_topic_with(topic).await.unwrap();
    }
    let settings = [
        ("share.record.lock.duration.ms", "2000"),
        ("share.session.timeout.ms", "3000"),
        ("errors.deadletterqueue.topic.name", DEAD),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    let set = settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    client.call(AlterSettingsRequest { group: Some(GROUP.into()), set, ..Default::default() }).await.unwrap();
}

impl Jobs {
    pub async fn start(clients: &[Client], durability: Durability, pause_ms: u64) -> Self {
        prepare(&clients[0], durability).await;
        let ledger = Arc::<Mutex<Ledger>>::default();
        let workers = clients.iter().cycle().take(3).map(|client| spawn(keep_working(client.clone(), ledger.clone())));
        Self { _workers: workers.collect(), writer: spawn(write(clients[0].clone(), ledger.clone(), pause_ms)), ledger }
    }

    /// Waits until the group is done with every record, and says what became of them.
    pub async fn finish(self, client: &Client) -> String {
        self.ledger.lock().is_finishing = true;
        self.writer.await;
        until(120_000, async || {
            let ends = client.offsets(TOPIC, &[0, 1], Seek::End, 0).await.map_err(|error| error.message)?;
            let group =
                client.call(DescribeGroupRequest { group: GROUP.into() }).await.map_err(|error| error.message)?;
            let starts = Vec::from_iter(group.offsets.iter().map(|at| at.offset));
            (starts == ends).then_some(()).ok_or(format!("the queue is at {starts:?} of {ends:?}"))
        })
        .await;
        let mut letters = read_all(client, DEAD, 0).await.unwrap();
        let mut stored = BTreeSet::new();
        for partition in 0..PARTITIONS {
            stored.extend(read_all(client, TOPIC, partition).await.unwrap().iter().map(job_of));
        }
        let has_lost = client.topic(TOPIC).await.unwrap().partitions.iter().any(|state| !state.losses.is_empty());
        // The log may have lost a job before its letter could copy it.
        letters.retain(|letter| letter.value.is_some() || !has_lost);
        let dead = BTreeSet::from_iter(letters.iter().map(job_of));
        let ledger = self.ledger.lock();
        let owed = if has_lost { &stored } else { &ledger.written };
        assert_eq!(ledger.came_back, [0; 0], "accepted records came back");
        let lost = owed.iter().filter(|job| !ledger.offered.contains(job) && !dead.contains(job));
        assert_eq!(Vec::from_iter(lost.copied()), [0; 0], "unaccepted records never came back");
        format!("{} jobs were accepted and {} given up", ledger.accepted.len(), dead.len())
    }
}
