//! Bank transfers in transactions. They run unchanged in the simulator and against real processes.
//!
//! A transfer is a debit and a credit in the ledger, and a note in a compacted and in an expiring topic. A group of
//! auditors copies the ledger exactly once.

mod books;
mod tellers;

pub use books::Books;

use crate::workload::read_all;
use crate::{Durability, until};
use books::{Entry, Final, Told, Transfer};
use minikafka_client::api::*;
use minikafka_client::{Client, ConsumerOptions, Result, TransactionOptions};
use minikafka_runtime::{Task, now_ms, random, sleep_ms, spawn, within};
use minikafka_types::ensure;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tellers::Teller;
use tokio::sync::watch;

const LEDGER: &str = "ledger";
const LATEST: &str = "latest";
const RECEIPTS: &str = "receipts";
const AUDITED: &str = "audited";
const AUDITORS: &str = "auditors";
const TIMEOUT_MS: u64 = 3000;

/// They keep a marker only for seconds.
pub const FLEETING: [&str; 2] = [LATEST, RECEIPTS];

pub const PARTITIONS: [(&str, i32); 5] = [(LEDGER, 0), (LEDGER, 1), (LATEST, 0), (RECEIPTS, 0), (AUDITED, 0)];

fn options() -> TransactionOptions {
    let mut options = TransactionOptions::default();
    options.timeout = Some(Duration::from_millis(TIMEOUT_MS));
    options
}

fn record_of(entry: Entry) -> Record {
    let Entry { transfer: Transfer { teller, number }, amount } = entry;
    let value = format!("{teller} {number} {amount}");
    Record { key: Some(teller.to_string().into()), value: Some(value.into()), ..Record::default() }
}

fn entry_of(record: &Record) -> Entry {
    let text = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
    let numbers: Vec<i64> = text.split(' ').filter_map(|part| part.parse().ok()).collect();
    let [teller, number, amount] = numbers[..] else { panic!("a reader got {record:?}") };
    Entry { transfer: Transfer { teller: teller as u32, number: number as u64 }, amount }
}

pub struct Bank {
    books: Arc<Mutex<Books>>,
    stop: watch::Sender<bool>,
    tellers: Vec<Task>,
    others: Vec<Task>,
}

impl Bank {
    /// `pause_ms` is about the time between two transfers of a teller.
    pub async fn start(clients: &[Client; 2], durability: Durability, pause_ms: u64) -> Self {
        let compacted = [("segment.bytes", "1500"), ("cleanup.policy", "compact"), ("delete.retention.ms", "1000")];
        let topics = [
            durability.topic(LEDGER, 2, &[("segment.bytes", "20000")]),
            durability.topic(LATEST, 1, &compacted),
            durability.topic(RECEIPTS, 1, &[("segment.bytes", "1024"), ("retention.bytes", "2000")]),
            durability.topic(AUDITED, 1, &[]),
        ];
        for topic in topics {
            clients[0].create_topic_with(topic).await.unwrap();
        }
        clients[0].transactional_producer("first", options()).await.unwrap();

        let books = Arc::<Mutex<Books>>::default();
        let stop = watch::Sender::new(false);
        let teller = |own, client: &Client| Teller {
            client: client.clone(),
            own,
            pause_ms,
            books: books.clone(),
            stop: stop.subscribe(),
            transfers: 0,
        };
        let [patient, hasty] = clients;
        let tellers = vec![spawn(teller(0, hasty).run()), spawn(teller(1, patient).run_with_stragglers())];
        let mut others =
            Vec::from_iter([LEDGER, LATEST, RECEIPTS].map(|topic| spawn(read(patient.clone(), topic, books.clone()))));
        others.extend((0..).zip(clients).map(|(own, client)| spawn(audit(client.clone(), own, pause_ms))));
        others.push(spawn(watch_stable_offset(patient.clone(), books.clone())));
        Self { books, stop, tellers, others }
    }

    /// Waits until every teller has had a new transfer committed.
    pub async fn await_progress(&self) {
        let last_commits = || {
            let books = self.books.lock();
            let committed = books.transfers.iter().filter(|(_, told)| **told == Told::Committed);
            BTreeMap::from_iter(committed.map(|(transfer, _)| (transfer.teller, transfer.number)))
        };
        let before = last_commits();
        until(60_000, async || {
            sleep_ms(50).await;
            let ahead = last_commits().iter().filter(|(teller, number)| Some(*number) > before.get(teller)).count();
            (ahead == self.tellers.len()).then_some(()).ok_or(format!("only {ahead} tellers commit"))
        })
        .await;
    }

    /// Ends the load on a healed cluster, and panics unless every promise was kept.
    pub async fn finish(self, client: &Client) -> Books {
        self.await_progress().await;
        self.stop.send_replace(true);
        futures::future::join_all(self.tellers).await;
        let end = await_final(client).await;
        drop(self.others);
        let books = std::mem::take(&mut *self.books.lock());
        judge(&books, &end);
        books
    }

    pub fn committed(&self) -> BTreeSet<Transfer> {
        let books = self.books.lock();
        books.transfers.iter().filter(|(_, told)| **told == Told::Committed).map(|(transfer, _)| *transfer).collect()
    }

    /// Ends the load on a cluster that is gone. Only the `safe` transfers must come back, and the others whole or not at all.
    pub fn abandon(self, safe: &BTreeSet<Transfer>) -> Books {
        let mut books = std::mem::take(&mut *self.books.lock());
        for (_, told) in
            books.transfers.iter_mut().filter(|(transfer, told)| **told == Told::Committed && !safe.contains(transfer))
        {
            *told = Told::Unknown;
        }
        books.read.clear();
        books
    }
}

async fn await_final(client: &Client) -> Final {
    until(90_000, async || {
        sleep_ms(500).await;
        read_final(client).await.map_err(|error| error.message)
    })
    .await
}

fn judge(books: &Books, end: &Final) {
    let faults = books.judge(end);
    assert!(faults.is_empty(), "{} faults: {:#?}", faults.len(), &faults[..faults.len().min(5)]);
}

/// An auditor goes on from the restored offsets, and so must copy each entry exactly once.
pub async fn judge_restored(books: Books, client: &Client) {
    let _auditor = spawn(audit(client.clone(), 0, 100));
    judge(&books, &await_final(client).await);
}

async fn check_stable(client: &Client, topic: &str, partition: i32) -> Result<()> {
    let query = |isolation: Isolation| OffsetQuery {
        topic: topic.into(),
        partition,
        seek: Seek::End.into(),
        isolation: isolation.into(),
        ..Default::default()
    };
    let queries = vec![query(Isolation::Committed), query(Isolation::Uncommitted)];
    let ends = client.call(ListOffsetsRequest { queries, direct: false }).await?.offsets;
    let (stable, end) = (ends[0].offset, ends[1].offset);
    ensure!(stable == end && end >= 0, Unknown, "the stable offset of {topic}/{partition} sticks at {stable} of {end}");
    Ok(())
}

/// It fails until no transaction is open and the auditors have caught up.
async fn read_final(client: &Client) -> Result<Final> {
    let entries = async |topic, partition| -> Result<Vec<Entry>> {
        Ok(read_all(client, topic, partition).await?.iter().map(entry_of).collect())
    };
    for (topic, partition) in PARTITIONS {
        check_stable(client, topic, partition).await?;
    }
    let FetchOffsetsResponse { offsets, unstable } =
        client.call(FetchOffsetsRequest { group: AUDITORS.into() }).await?;
    ensure!(unstable.is_empty(), Unknown, "the auditors' offsets stay unstable");
    for partition in [0, 1] {
        let last = read_all(client, LEDGER, partition).await?.last().map(|record| record.offset);
        let audited_to = offsets.iter().find(|at| at.partition == partition).map(|at| at.offset);
        ensure!(audited_to > last, Unknown, "the auditors stay at {audited_to:?} of {last:?} in {LEDGER}/{partition}");
    }
    check_stable(client, AUDITED, 0).await?;
    Ok(Final {
        debits: entries(LEDGER, 0).await?,
        credits: entries(LEDGER, 1).await?,
        latest: entries(LATEST, 0).await?,
        audited: entries(AUDITED, 0).await?,
    })
}

/// Now and then it begins again, and so reads what has been compacted or copied since.
async fn read(client: Client, topic: &str, books: Arc<Mutex<Books>>) {
    loop {
        let mut options = ConsumerOptions::default();
        options.rack = crate::any_rack();
        let mut consumer = client.consumer(topic, options).await;
        let until_ms = now_ms() + random() % 8000;
        while let Ok(consumer) = &mut consumer
            && let Some(Ok(Some(fetched))) = within(until_ms.saturating_sub(now_ms()), consumer.next_batch()).await
        {
            books.lock().read.extend(fetched.records.iter().map(|record| entry_of(record).transfer));
        }
        sleep_ms(200).await;
    }
}

async fn watch_stable_offset(client: Client, books: Arc<Mutex<Books>>) {
    let mut highest = 0;
    loop {
        if let Ok([stable]) = client.offsets(LEDGER, &[0], Seek::End, 0).await.as_deref() {
            let complaint =
                (*stable < highest).then(|| format!("the stable offset went back from {highest} to {stable}"));
            books.lock().complaints.extend(complaint);
            highest = *stable;
        }
        sleep_ms(300).await;
    }
}

async fn audit(client: Client, own: u32, pause_ms: u64) {
    loop {
        let _ = audit_for_a_while(&client, own, pause_ms).await;
        sleep_ms(200).await;
    }
}

async fn audit_for_a_while(client: &Client, own: u32, pause_ms: u64) -> Result<()> {
    let mut producer = client.transactional_producer(&format!("auditor-{own}"), options()).await?;
    let mut member = client.group_consumer(AUDITORS, LEDGER, ConsumerOptions::default()).await?;
    let copy = async {
        while !random().is_multiple_of(20) {
            // The group may change between two of these batches.
            let mut wait_ms = 60_000;
            while let Some(fetched) = within(wait_ms, member.next_batch()).await {
                for record in fetched?.into_iter().flat_map(|fetched| fetched.records) {
                    producer.topic(AUDITED).await?.send(record_of(entry_of(&record))).await?;
                }
                wait_ms = random() % pause_ms;
            }
            if random().is_multiple_of(8) {
                member.rewind();
            } else if producer.commit_with(&mut member).await.is_ok() {
                continue;
            }
            producer.abort().await?;
        }
        Ok(())
    };
    let copied = copy.await;
    member.close().await.and(copied)
}
