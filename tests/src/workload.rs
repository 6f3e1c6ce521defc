//! Producers and consumers that record a history. They run unchanged in the simulator and against real processes.

use crate::Durability;
use crate::history::{Final, History, Id, Told, key_of};
use futures::stream::{FuturesOrdered, StreamExt};
use minikafka_client::api::*;
use minikafka_client::{Client, Code, Compression, ConsumerOptions, ProducerOptions, Record, Start};
use minikafka_record::partition_for_key;
use minikafka_runtime::{Task, now_ms, random, sleep_ms, spawn};
use minikafka_types::TRANSACTIONS_TOPIC;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::watch;

const PARTITIONS: i32 = 2;
/// Each with its settings.
const TOPICS: [(&str, &[(&str, &str)]); 3] = [
    ("kept", &[("segment.bytes", "20000")]),
    ("expiring", &[("segment.bytes", "2000"), ("retention.bytes", "6000")]),
    ("compacted", &[("segment.bytes", "3000"), ("cleanup.policy", "compact")]),
];

fn topics() -> impl Iterator<Item = (&'static str, i32)> {
    TOPICS.iter().flat_map(|(name, _)| (0..PARTITIONS).map(move |partition| (*name, partition)))
}

/// The partitions of this load and of the bank, with the coordinator of one teller.
pub fn movable() -> Vec<(&'static str, i32)> {
    let coordinator = (TRANSACTIONS_TOPIC, partition_for_key(b"teller-0", 16));
    topics().chain(crate::bank::PARTITIONS).chain([coordinator]).collect()
}

/// What the members of the group have read between them.
#[derive(Default)]
struct GroupRead {
    /// By partition.
    ends: BTreeMap<i32, i64>,
    records: BTreeSet<Id>,
}

pub struct Workload {
    pub history: Arc<Mutex<History>>,
    group_read: Arc<Mutex<GroupRead>>,
    stop: watch::Sender<bool>,
    writers: Vec<Task>,
    others: Vec<Task>,
}

pub fn id_of(record: &Record) -> Id {
    let text = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
    let mut parts = text.split(' ').map(|part| part.parse().unwrap_or(u64::MAX));
    (parts.next().unwrap_or(u64::MAX) as u32, parts.next().unwrap_or(u64::MAX))
}

impl Workload {
    /// Each of `clients` writes to and reads every topic. `pause_ms` is about the time between two writes.
    pub async fn start(clients: &[Client], durability: Durability, pause_ms: u64) -> Self {
        for (name, configs) in TOPICS {
            clients[0].create_topic_with(durability.topic(name, PARTITIONS, configs)).await.unwrap();
        }
        let mut load = Self {
            history: Arc::default(),
            group_read: Arc::default(),
            stop: watch::Sender::new(false),
            writers: Vec::new(),
            others: Vec::new(),
        };
        for (client, (name, _)) in clients.iter().flat_map(|client| TOPICS.map(|topic| (client, topic))) {
            let number = load.writers.len() as u32;
            let history = load.history.clone();
            let mut options = ProducerOptions::default();
            options.batch_bytes = 300;
            options.compression = if number.is_multiple_of(2) { Compression::None } else { Compression::Snappy };
            let producer = client.producer(name, options).await.unwrap();
            load.writers.push(spawn(write(producer, name, number, pause_ms, history.clone(), load.stop.subscribe())));
            load.others.push(spawn(read(client.clone(), name, history)));
        }
        clients[0].set_group_offsets("first", Vec::new()).await.unwrap();
        let group_read = &load.group_read;
        load.others.extend(
            clients.iter().map(|client| spawn(read_in_group(client.clone(), group_read.clone(), load.history.clone()))),
        );
        load.others.push(spawn(keep_offsets(clients[0].clone(), load.history.clone())));
        load.others.push(spawn(watch_ends(clients[0].clone(), load.history.clone())));
        load.others.push(spawn(churn(clients[0].clone(), load.history.clone())));
        load
    }

    /// Waits until every producer has had a new write acknowledged in every partition.
    pub async fn await_progress(&self) {
        let fresh = |history: &History, before: &BTreeMap<u32, u64>| {
            let acknowledged = history
                .writes
                .iter()
                .filter(|(id, (_, told))| matches!(told, Told::StoredAt(_)) && Some(&id.1) > before.get(&id.0));
            acknowledged.map(|(id, (place, _))| (id.0, place.1)).collect::<BTreeSet<_>>().len()
        };
        let before: BTreeMap<u32, u64> = self.history.lock().writes.keys().copied().collect();
        let wanted = self.writers.len() * PARTITIONS as usize;
        crate::until(60_000, async || {
            sleep_ms(100).await;
            let count = fresh(&self.history.lock(), &before);
            (count == wanted)
                .then_some(())
                .ok_or(format!("only {count} of {wanted} producers and partitions make progress"))
        })
        .await;
    }

    /// Ends the load on a healed cluster, and panics unless every promise was kept. Returns the history.
    pub async fn finish(self, client: &Client) -> History {
        self.await_progress().await;
        self.stop.send_replace(true);
        futures::future::join_all(self.writers).await;
        await_group(client, &self.group_read).await;
        drop(self.others);
        let history = std::mem::take(&mut *self.history.lock());
        judge(&history, client).await;
        history
    }

    /// Ends the load on a cluster that is gone. Only what was acknowledged before `safe_until` must come back.
    pub fn abandon(self, safe_until: u64) -> History {
        let mut history = std::mem::take(&mut *self.history.lock());
        history.put_at_risk(safe_until);
        history
    }
}

/// Panics unless the logs bear out all that clients were told.
pub async fn judge(history: &History, client: &Client) {
    let mut logs = BTreeMap::new();
    for (name, partition) in topics() {
        let read = async || read_final(client, name, partition).await.map_err(|error| error.message);
        logs.insert((name.to_owned(), partition), crate::until(60_000, read).await);
    }
    let faults = history.judge(&logs);
    assert!(faults.is_empty(), "{} faults: {:#?}", faults.len(), &faults[..faults.len().min(5)]);
}

/// After a loss an offset can stand for two records, so the group's offsets alone do not show that it skipped none.
async fn await_group(client: &Client, read: &Mutex<GroupRead>) {
    for partition in 0..PARTITIONS {
        let all =
            crate::until(60_000, async || read_all(client, "kept", partition).await.map_err(|error| error.message));
        let all = all.await;
        crate::until(120_000, async || {
            let skipped = all.iter().find(|record| !read.lock().records.contains(&id_of(record)));
            skipped.map_or(Ok(()), |record| Err(format!("the group has skipped kept/{partition} at {}", record.offset)))
        })
        .await;
    }
}

pub async fn read_all(client: &Client, topic: &str, partition: i32) -> minikafka_client::Result<Vec<Record>> {
    let mut options = ConsumerOptions::default();
    options.partition = Some(partition);
    options.stop_at_end = true;
    let mut consumer = client.consumer(topic, options).await?;
    let mut all = Vec::new();
    while let Some(fetched) = consumer.next_batch().await? {
        all.extend(fetched.records);
    }
    Ok(all)
}

async fn read_final(client: &Client, name: &str, partition: i32) -> minikafka_client::Result<Final> {
    let records: BTreeMap<_, _> =
        read_all(client, name, partition).await?.iter().map(|record| (record.offset, id_of(record))).collect();
    // Only the topic with retention is excused anything at its start.
    let start = if name == "expiring" { client.offsets(name, &[partition], Seek::Start, 0).await?[0] } else { 0 };
    // A new leader may still have what the last one let expire a moment ago. The two answers then do not belong together.
    let first = records.keys().next().copied().unwrap_or(start);
    minikafka_types::ensure!(
        name != "expiring" || first <= start,
        NotLeader,
        "{name} starts at {start}, but was read from {first}"
    );
    Ok(Final { start, compacted: name == "compacted", records })
}

async fn write(
    producer: minikafka_client::Producer,
    topic: &str,
    own: u32,
    pause_ms: u64,
    history: Arc<Mutex<History>>,
    stop: watch::Receiver<bool>,
) {
    let mut waiting = FuturesOrdered::new();
    let note = |(id, result): (Id, minikafka_client::Result<minikafka_client::Stored>)| {
        let told = result.map_or_else(
            |error| if error.outcome_unknown { Told::Unknown } else { Told::NotStored },
            |at| Told::StoredAt(at.offset),
        );
        let history = &mut *history.lock();
        history.writes.entry(id).and_modify(|write| write.1 = told);
        history.acknowledged_at.insert(id, now_ms());
    };
    for number in (0..).take_while(|_| !*stop.borrow()) {
        let id = (own, number);
        let partition = (random() % PARTITIONS as u64) as i32;
        let record = Record {
            key: Some(key_of(id).to_string().into()),
            value: Some(format!("{own} {number}").into()),
            ..Record::default()
        };
        history.lock().writes.insert(id, ((topic.into(), partition), Told::Unknown));
        let delivery = producer.send_to(partition, record).await;
        waiting.push_back(async move { (id, async { delivery?.await }.await) });
        // Some writes come in bursts, so that several batches are under way.
        let mut pause =
            std::pin::pin!(sleep_ms(if random().is_multiple_of(2) { 0 } else { random() % (4 * pause_ms) }));
        loop {
            tokio::select! { biased; Some(answer) = waiting.next() => note(answer), () = &mut pause => break }
        }
    }
    waiting.map(note).count().await;
}

async fn read(client: Client, topic: &str, history: Arc<Mutex<History>>) {
    loop {
        let mut options = ConsumerOptions::default();
        options.start = if random().is_multiple_of(2) { Start::Beginning } else { Start::BeforeEnd(50) };
        options.rack = crate::any_rack();
        let mut consumer = client.consumer(topic, options).await;
        let mut next = BTreeMap::new();
        while let Ok(consumer) = &mut consumer
            && let Ok(Some(fetched)) = consumer.next_batch().await
        {
            let history = &mut *history.lock();
            for record in &fetched.records {
                let expected = next.insert(fetched.partition, record.offset + 1).unwrap_or(record.offset);
                let went_back = record.offset < expected && !history.may_have_lost();
                if went_back || record.offset > expected && topic != "compacted" {
                    history
                        .complaints
                        .push(format!("a consumer of {topic} got offset {} where {expected} was next", record.offset));
                }
                history.reads.push(((topic.into(), fetched.partition), record.offset, id_of(record)));
            }
        }
        sleep_ms(200).await;
    }
}

/// Between them, the members of a group must skip nothing.
async fn read_in_group(client: Client, read: Arc<Mutex<GroupRead>>, history: Arc<Mutex<History>>) {
    loop {
        if let Ok(mut member) = client.group_consumer("readers", "kept", ConsumerOptions::default()).await {
            while !random().is_multiple_of(100)
                && let Ok(Some(fetched)) = member.next_batch().await
            {
                let partition = fetched.partition;
                let first = fetched.records[0].offset;
                let next = fetched.records[fetched.records.len() - 1].offset + 1;
                let read = &mut *read.lock();
                read.records.extend(fetched.records.iter().map(id_of));
                let end = read.ends.entry(partition).or_default();
                history.lock().complaints.extend(
                    (first > *end).then(|| format!("the group skipped kept/{partition} from {end} to {first}")),
                );
                *end = next.max(*end);
                member.mark(partition, next);
            }
            let _ = member.close().await;
        }
        sleep_ms(200).await;
    }
}

/// Commits one offset for each of many groups. None that was acknowledged may vanish.
async fn keep_offsets(client: Client, history: Arc<Mutex<History>>) {
    let mut committed = Vec::new();
    for offset in 0.. {
        let offsets = vec![GroupOffset { topic: "kept".into(), offset, ..Default::default() }];
        committed.extend(client.set_group_offsets(&format!("once-{offset}"), offsets).await.map(|()| offset));
        sleep_ms(300).await;
        for offset in committed.iter().rev().take(1).chain(committed.get(random() as usize % (committed.len() + 1))) {
            if let Ok(found) = client.call(FetchOffsetsRequest { group: format!("once-{offset}") }).await {
                let may_be_rewound = history.lock().may_have_lost();
                let kept = found.offsets.first().is_some_and(|found| found.offset == *offset || may_be_rewound);
                history
                    .lock()
                    .complaints
                    .extend((!kept).then(|| format!("the commit of group once-{offset} has vanished")));
            }
        }
    }
}

async fn watch_ends(client: Client, history: Arc<Mutex<History>>) {
    let mut highest = 0;
    loop {
        if let Ok([end]) = client.offsets("kept", &[0], Seek::End, 0).await.as_deref() {
            if *end < highest && !history.lock().may_have_lost() {
                history.lock().complaints.push(format!("the end of kept/0 went back from {highest} to {end}"));
            }
            highest = *end;
        }
        sleep_ms(100).await;
    }
}

/// Makes and deletes a topic over and over. It must never hold records from an earlier life.
async fn churn(client: Client, history: Arc<Mutex<History>>) {
    let mut buried = Vec::new();
    for life in 0u64.. {
        sleep_ms(random() % 2000).await;
        let round = async {
            match client.delete_topic("churn").await {
                Err(error) if error.code != Code::UnknownTopicOrPartition => return Err(error),
                _ => {}
            }
            let id = client.create_topic_with(Durability::Default.topic("churn", 1, &[])).await?.id;
            let records = vec![Record { value: Some(format!("0 {life}").into()), ..Record::default() }];
            client.call(ProduceRequest { topic: "churn".into(), records, ..Default::default() }).await?;
            same_life(&client, id).await?;
            let found = read_all(&client, "churn", 0).await?;
            same_life(&client, id).await.map(|()| found)
        };
        // A delayed write may land in the next life too, but then it has another timestamp.
        if let Ok(found) = round.await {
            let ghost = found.first().filter(|first| buried.contains(&(id_of(first), first.timestamp)));
            history.lock().complaints.extend(
                ghost.map(|record| format!("life {life} of a topic holds a record of life {}", id_of(record).1)),
            );
            buried.extend(found.iter().map(|record| (id_of(record), record.timestamp)));
        }
    }
}

async fn same_life(client: &Client, id: u64) -> minikafka_client::Result<()> {
    minikafka_types::ensure!(client.topic("churn").await?.id == id, UnknownTopicId, "another life");
    Ok(())
}
