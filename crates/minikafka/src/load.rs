//! A steady load of numbered records, and the check that each acknowledged one is there once, in order, at its offset.

use anyhow::Result;
use minikafka_client::api::FetchRequest;
use minikafka_client::{Client, Code, ConsumerOptions, Delivery, Producer, Record, Start, Stored};
use minikafka_runtime::{now_ms, random, sleep_ms, wall_ms};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use tokio::sync::mpsc;

/// The run's id and the record's number, each as 16 hex digits.
pub const MIN_RECORD_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Acknowledged(Stored),
    Refused,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub acknowledged: u64,
    /// Records for which the producer got an error.
    pub failed: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    /// Records that were reported as definitely not stored, or that came back changed.
    pub unexpected: u64,
    pub longest_pause_ms: u64,
    pub last_error: Option<String>,
}

pub struct Load {
    topic: String,
    run: u64,
    size: usize,
    ledger: Mutex<Ledger>,
    began: Start,
}

#[derive(Default)]
struct Ledger {
    /// What became of each record so far, by number.
    fates: Vec<Fate>,
    report: Report,
    /// Since when a record has waited and none has been acknowledged. Failures do not end that.
    paused_since: Option<u64>,
}

impl Ledger {
    fn note_pause(&mut self) {
        let pause_ms = self.paused_since.map_or(0, |since| now_ms() - since);
        self.report.longest_pause_ms = self.report.longest_pause_ms.max(pause_ms);
    }
}

impl Load {
    pub fn new(topic: &str, size: usize) -> Self {
        Self {
            topic: topic.into(),
            run: random(),
            size,
            ledger: Mutex::default(),
            began: Start::Time(wall_ms() - 60_000),
        }
    }

    fn value(&self, number: u64) -> String {
        let mut value = format!("{:016x}{number:016x}", self.run);
        value.extend(std::iter::repeat_n('.', self.size - MIN_RECORD_BYTES));
        value
    }

    /// What the producer has seen so far.
    pub fn progress(&self) -> Report {
        let mut ledger = self.ledger.lock();
        ledger.note_pause();
        ledger.report.clone()
    }

    /// Writes to all partitions in turn until `stop`, then waits for the outstanding answers.
    pub async fn write(&self, client: &Client, rate: u64, stop: impl Future<Output = ()>) -> Result<()> {
        let partitions = client.topic(&self.topic).await?.partitions.len() as u64;
        let producer = client.producer(&self.topic, Default::default()).await?;
        let (sent, to_await) = mpsc::channel(1 << 20);
        let send = async {
            tokio::select! { outcome = self.send(&producer, partitions, rate, sent) => outcome, () = stop => Ok(()) }
        };
        tokio::join!(send, self.collect(to_await)).0
    }

    async fn send(
        &self,
        producer: &Producer,
        partitions: u64,
        rate: u64,
        sent: mpsc::Sender<(u64, Delivery)>,
    ) -> Result<()> {
        let started = now_ms();
        let first = self.ledger.lock().fates.len() as u64;
        for number in first.. {
            let due = started + (number - first) * 1000 / rate;
            let slot = sent.reserve().await?;
            if due > now_ms() {
                sleep_ms(due.saturating_sub(now_ms() + 1)).await;
            }
            let record = Record { value: Some(self.value(number).into()), ..Record::default() };
            slot.send((now_ms(), producer.send_to((number % partitions) as i32, record).await?));
        }
        Ok(())
    }

    /// Waits in the order sent, so a pause of any one partition counts.
    async fn collect(&self, mut sent: mpsc::Receiver<(u64, Delivery)>) {
        let mut last_ack = 0;
        while let Some((sent_at, delivery)) = sent.recv().await {
            self.ledger.lock().paused_since.get_or_insert(sent_at.max(last_ack));
            let outcome = delivery.await;
            let mut ledger = self.ledger.lock();
            ledger.note_pause();
            let Ledger { fates, report, paused_since } = &mut *ledger;
            match outcome {
                Ok(stored) => {
                    *paused_since = None;
                    report.acknowledged += 1;
                    last_ack = now_ms();
                    fates.push(Fate::Acknowledged(stored));
                }
                Err(error) => {
                    fates.push(if error.outcome_unknown { Fate::Unknown } else { Fate::Refused });
                    report.failed += 1;
                    report.last_error = Some(error.message);
                }
            }
        }
        self.ledger.lock().paused_since = None;
    }

    /// Reads the topic and judges every record that was answered before the call.
    pub async fn read_back(&self, client: &Client) -> Result<Report> {
        let mut tally = Tally::default();
        tally.take_in(&self.ledger.lock());
        self.read(client, None, &mut tally).await?;
        Ok(tally.report)
    }

    /// Like [`Self::read_back`], but it reads only what `tally` has not judged yet. After an error, that is spoilt.
    pub async fn read_on(&self, client: &Client, tally: &mut Tally) -> Result<Report> {
        if !self.still_holds(client, tally).await? {
            *tally = Tally::default();
        }
        tally.take_in(&self.ledger.lock());
        for partition in 0..client.topic(&self.topic).await?.partitions.len() as i32 {
            self.read(client, Some(partition), tally).await?;
        }
        Ok(tally.report.clone())
    }

    /// A log can lose only its end or all of itself, so the last record that was judged speaks for those before it.
    async fn still_holds(&self, client: &Client, tally: &Tally) -> Result<bool> {
        for (&partition, &Judged { offset, number }) in &tally.last {
            let request =
                FetchRequest { topic: self.topic.clone(), partition, offset, max_bytes: 1, ..Default::default() };
            let found = match client.call(request).await {
                Err(error) if error.code == Code::OffsetOutOfRange => None,
                fetched => fetched?.records.into_iter().next().filter(|record| record.offset == offset),
            };
            if found.and_then(|record| record.value).is_none_or(|value| value != self.value(number)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn read(&self, client: &Client, partition: Option<i32>, tally: &mut Tally) -> Result<()> {
        let mut options = ConsumerOptions::default();
        let left_off = partition.and_then(|partition| tally.last.get(&partition));
        options.partition = partition;
        options.start = left_off.map_or(self.began, |last| Start::Offset(last.offset + 1));
        options.stop_at_end = true;
        let mut consumer = client.consumer(&self.topic, options).await?;
        let run = format!("{:016x}", self.run);
        while let Some(fetched) = consumer.next_batch().await? {
            for record in fetched.records {
                let Some(value) = record.value.filter(|value| value.starts_with(run.as_bytes())) else { continue };
                let number =
                    value.get(16..32).and_then(|digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
                tally.see(
                    number.filter(|number| value == self.value(*number)),
                    Stored { partition: fetched.partition, offset: record.offset },
                );
            }
        }
        Ok(())
    }
}

struct Judged {
    offset: i64,
    number: u64,
}

#[derive(Default)]
pub struct Tally {
    fates: Vec<Fate>,
    seen: Vec<bool>,
    highest: BTreeMap<i32, u64>,
    last: BTreeMap<i32, Judged>,
    report: Report,
}

impl Tally {
    /// What was acknowledged since the last time counts as lost until it is seen.
    fn take_in(&mut self, Ledger { fates, report, .. }: &Ledger) {
        self.fates.extend(&fates[self.fates.len()..]);
        self.seen.resize(fates.len(), false);
        let Report { duplicated, reordered, unexpected, .. } = self.report;
        let lost = self.report.lost + report.acknowledged - self.report.acknowledged;
        self.report = Report { lost, duplicated, reordered, unexpected, ..report.clone() };
    }

    fn see(&mut self, number: Option<u64>, at: Stored) {
        let Some(number) = number else { return self.report.unexpected += 1 };
        let Some(&fate) = self.fates.get(number as usize) else { return };
        self.last.insert(at.partition, Judged { offset: at.offset, number });
        self.report.lost -= u64::from(fate == Fate::Acknowledged(at));
        self.report.unexpected += u64::from(fate == Fate::Refused);
        let highest = self.highest.entry(at.partition).or_default();
        match std::mem::replace(&mut self.seen[number as usize], true) {
            true => self.report.duplicated += 1,
            false => self.report.reordered += u64::from(number < *highest),
        }
        *highest = number.max(*highest);
    }
}

#[tokio::test]
async fn a_pause_counts_before_it_ends() {
    let load = Load::new("t", MIN_RECORD_BYTES);
    load.ledger.lock().paused_since = Some(now_ms());
    sleep_ms(20).await;
    assert!(load.progress().longest_pause_ms >= 19);
}

#[test]
fn each_kind_of_fault_is_counted() {
    let at = |offset| Stored { partition: 0, offset };
    let judge = |log: &[u64]| {
        let fates = vec![Fate::Acknowledged(at(0)), Fate::Acknowledged(at(1)), Fate::Unknown, Fate::Refused];
        let mut tally = Tally::default();
        tally.take_in(&Ledger { fates, report: Report { acknowledged: 2, ..Report::default() }, paused_since: None });
        for (number, offset) in log.iter().zip(0..) {
            tally.see(Some(*number), at(offset));
        }
        [tally.report.lost, tally.report.duplicated, tally.report.reordered, tally.report.unexpected]
    };
    assert_eq!(judge(&[0, 1, 2]), [0, 0, 0, 0]);
    assert_eq!(judge(&[0]), [1, 0, 0, 0]);
    assert_eq!(judge(&[0, 1, 1]), [0, 1, 0, 0]);
    assert_eq!(judge(&[1, 0]), [2, 0, 1, 0]);
    assert_eq!(judge(&[0, 1, 3]), [0, 0, 0, 1]);
}
