//! The writers of transfers. They abort, vanish, come back as zombies and repeat old requests.

use super::books::{Books, Entry, Told, Transfer};
use super::{LATEST, LEDGER, RECEIPTS, TIMEOUT_MS, options, record_of};
use minikafka_client::api::*;
use minikafka_client::{Client, Code, Result, TransactionalProducer};
use minikafka_runtime::{Task, random, sleep_ms, spawn};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::watch;

fn one_in(count: u64) -> bool {
    random().is_multiple_of(count)
}

struct Write {
    topic: &'static str,
    partition: i32,
    record: Record,
}

pub struct Teller {
    pub client: Client,
    pub own: u32,
    pub pause_ms: u64,
    pub books: Arc<Mutex<Books>>,
    pub stop: watch::Receiver<bool>,
    pub transfers: u64,
}

impl Teller {
    fn id(&self) -> String {
        format!("teller-{}", self.own)
    }

    /// The next transfer and its writes, unless it is time to stop.
    async fn begin(&mut self) -> Option<(Transfer, [Write; 4])> {
        sleep_ms(random() % (2 * self.pause_ms)).await;
        if *self.stop.borrow() {
            return None;
        }
        self.transfers += 1;
        let transfer = Transfer { teller: self.own, number: self.transfers };
        self.tell(transfer, Told::Aborted);
        let amount = 1 + (random() % 100) as i64;
        let write =
            |topic, partition, amount| Write { topic, partition, record: record_of(Entry { transfer, amount }) };
        Some((
            transfer,
            [write(LEDGER, 0, -amount), write(LEDGER, 1, amount), write(LATEST, 0, 0), write(RECEIPTS, 0, 0)],
        ))
    }

    fn tell(&self, transfer: Transfer, told: Told) {
        self.books.lock().transfers.insert(transfer, told);
    }

    /// With the client's own producer.
    pub async fn run(mut self) {
        while !*self.stop.borrow() {
            if let Ok(producer) = self.client.transactional_producer(&self.id(), options()).await {
                let _ = self.live(producer).await;
            }
            sleep_ms(100).await;
        }
    }

    async fn live(&mut self, mut producer: TransactionalProducer) -> Result<()> {
        while let Some((transfer, writes)) = self.begin().await {
            let (first, rest) = writes.split_at(1 + random() as usize % 3);
            send(&mut producer, first).await?;
            if one_in(12) {
                let successor = self.client.transactional_producer(&self.id(), options()).await?;
                let mut zombie = std::mem::replace(&mut producer, successor);
                let _ = send(&mut zombie, rest).await;
                let committed = zombie.commit().await.is_ok();
                self.books.lock().complaints.extend(committed.then(|| format!("a zombie committed {transfer:?}")));
                continue;
            }
            if one_in(60) {
                sleep_ms(TIMEOUT_MS + random() % 1000).await;
            }
            send(&mut producer, rest).await?;
            if one_in(5) {
                sleep_ms(random() % 10).await;
            } else if self.commit(&mut producer, transfer).await? == Told::Committed {
                continue;
            }
            producer.abort().await?;
        }
        // Its last act is to leave a transaction to the timeout.
        let left = Entry { transfer: Transfer { teller: self.own, number: 0 }, amount: 1 };
        producer.topic(LEDGER).await?.send_to(0, record_of(left)).await?.await.map(drop)
    }

    async fn commit(&self, producer: &mut TransactionalProducer, transfer: Transfer) -> Result<Told> {
        self.tell(transfer, Told::Unknown);
        let mut committed = producer.commit().await;
        if committed.as_ref().is_err_and(|error| error.outcome_unknown) {
            committed = producer.commit().await;
        }
        let told = match committed {
            Ok(()) => Told::Committed,
            Err(error) if error.outcome_unknown => return Err(error),
            Err(_) => Told::Aborted,
        };
        self.tell(transfer, told);
        Ok(told)
    }

    /// With bare calls, some of which are delivered again much later.
    pub async fn run_with_stragglers(mut self) {
        let mut stragglers = Vec::new();
        while !*self.stop.borrow() {
            let _ = self.live_with_stragglers(&mut stragglers).await;
            sleep_ms(100).await;
        }
        futures::future::join_all(stragglers).await;
    }

    async fn live_with_stragglers(&mut self, stragglers: &mut Vec<Task>) -> Result<()> {
        let init =
            InitTransactionsRequest { transactional_id: self.id(), timeout_ms: TIMEOUT_MS as u32, previous: None };
        let mut producer = self.client.call(init).await?;
        while let Some((transfer, writes)) = self.begin().await {
            let requests = writes.map(|Write { topic, partition, record }| ProduceRequest {
                topic: topic.into(),
                partition: Some(partition),
                records: vec![record],
                producer: Some(producer.clone()),
                sequence: Some(0),
                ..Default::default()
            });
            // Of one that is aborted, some writes are sent only after the end.
            let commit = !one_in(4);
            let in_time = if commit { requests.len() } else { random() as usize % requests.len() };
            futures::future::try_join_all(requests[..in_time].iter().map(|write| self.client.call(write.clone())))
                .await?;

            let end = EndTransactionRequest { producer: Some(producer), commit };
            self.tell(transfer, if commit { Told::Unknown } else { Told::Aborted });
            let late_write = requests[random() as usize % requests.len()].clone();
            let late_end = EndTransactionRequest { commit: commit && one_in(2), ..end.clone() };
            stragglers.retain(|straggler| !straggler.is_finished());
            stragglers.extend([self.send_late(late_write), self.send_late(late_end)]);
            let ended = self.client.call(end).await;
            match &ended {
                Ok(_) if commit => self.tell(transfer, Told::Committed),
                Err(error) if error.code == Code::InvalidTxnState => self.tell(transfer, Told::Aborted),
                _ => {}
            }
            producer = ended?;
        }
        Ok(())
    }

    fn send_late<C: minikafka_types::rpc::Call + Sync>(&self, request: C) -> Task {
        let client = self.client.clone();
        let delay_ms = random() % (4 * self.pause_ms);
        spawn(async move {
            sleep_ms(delay_ms).await;
            let _ = client.call(request).await;
        })
    }
}

async fn send(producer: &mut TransactionalProducer, writes: &[Write]) -> Result<()> {
    for Write { topic, partition, record } in writes {
        producer.topic(topic).await?.send_to(*partition, record.clone()).await?;
    }
    // Often long enough for some of them to land.
    sleep_ms(random() % 8).await;
    Ok(())
}
