//! A steady load of numbered records, and the check that each acknowledged one is there once, in order, at its offset.

use anyhow::Result;
use minikafka_client::{Client, ConsumerOptions, Delivery, Producer, Record, Start, Stored};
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
    /// What became of each record so far, by number.
    ledger: Mutex<(Vec<Fate>, Report)>,
    began: Start,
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
        self.ledger.lock().1.clone()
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
        let first = self.ledger.lock().0.len() as u64;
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
            let outcome = delivery.await;
            let (fates, report) = &mut *self.ledger.lock();
            report.longest_pause_ms = report.longest_pause_ms.max(now_ms() - sent_at.max(last_ack));
            match outcome {
                Ok(stored) => {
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
    }

    /// Reads the topic and judges every record that was answered before the call.
    pub async fn read_back(&self, client: &Client) -> Result<Report> {
        let mut tally = Tally::new(self.ledger.lock().clone());
        let mut options = ConsumerOptions::default();
        options.start = self.began;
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
        Ok(tally.report)
    }
}

struct Tally {
    fates: Vec<Fate>,
    seen: Vec<bool>,
    highest: BTreeMap<i32, u64>,
    report: Report,
}

impl Tally {
    fn new((fates, report): (Vec<Fate>, Report)) -> Self {
        Self {
            seen: vec![false; fates.len()],
            fates,
            highest: BTreeMap::new(),
            report: Report { lost: report.acknowledged, ..report },
        }
    }

    fn see(&mut self, number: Option<u64>, at: Stored) {
        let Some(number) = number else { return self.report.unexpected += 1 };
        let Some(&fate) = self.fates.get(number as usize) else { return };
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

#[test]
fn each_kind_of_fault_is_counted() {
    let at = |offset| Stored { partition: 0, offset };
    let judge = |log: &[u64]| {
        let fates = vec![Fate::Acknowledged(at(0)), Fate::Acknowledged(at(1)), Fate::Unknown, Fate::Refused];
        let mut tally = Tally::new((fates, Report { acknowledged: 2, ..Report::default() }));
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
