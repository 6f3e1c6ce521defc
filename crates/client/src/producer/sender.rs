//! The task that moves a producer's batches to their leaders, with one stream for each broker.

use super::{ProducerState, State};
use crate::{cluster::Known, transport::Transport};
use minikafka_runtime::{Task, now_ms, sleep_ms, spawn, within};
use minikafka_types::api::{Acks, InitProducerRequest, ProduceRequest, ProduceResponse};
use minikafka_types::{Code, Error, Millis, error};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::mpsc;

/// A stream that answers nothing for this long is replaced.
const REQUEST_TIMEOUT_MS: Millis = 10_000;

enum Event {
    Answer(ProduceResponse),
    /// The address, and the number that the stream was opened under.
    Broken(String, u64, Error),
    Identity(Result<i64, Error>),
}

struct Stream {
    number: u64,
    /// Bounded by the producer's buffer.
    requests: mpsc::UnboundedSender<ProduceRequest>,
    _task: Task,
}

struct Sender {
    shared: Arc<ProducerState>,
    events: mpsc::Sender<Event>,
    streams: BTreeMap<String, Stream>,
    producer_id: Option<i64>,
    /// Why it will never get one.
    refusal: Option<Error>,
    next_number: u64,
}

pub(super) async fn run(shared: Arc<ProducerState>) {
    let (events, mut inbox) = mpsc::channel(256);
    let mut known = shared.client.cluster.known.subscribe();
    let is_transactional = shared.state.lock().transaction.is_some();
    let _identity = (!is_transactional).then(|| spawn(identify(shared.clone(), events.clone())));
    let mut sender = Sender {
        shared: shared.clone(),
        events,
        streams: BTreeMap::new(),
        producer_id: None,
        refusal: None,
        next_number: 0,
    };
    let mut received = Vec::new();
    loop {
        let wake_at = {
            let known = known.borrow_and_update();
            let state = &mut *shared.state.lock();
            for event in received.drain(..) {
                sender.handle(event, state);
            }
            sender.send_ready(&known, state)
        };
        tokio::select! {
            biased;
            _ = inbox.recv_many(&mut received, 256) => {}
            () = shared.work.notified() => {}
            _ = known.changed() => {}
            () = sleep_ms(wake_at.unwrap_or(0).saturating_sub(now_ms())), if wake_at.is_some() => {}
        }
    }
}

async fn identify(shared: Arc<ProducerState>, events: mpsc::Sender<Event>) {
    loop {
        let cluster = &shared.client.cluster;
        let id =
            cluster.ask(&cluster.any_address(), InitProducerRequest {}, 3000).await.map(|answer| answer.producer_id);
        let known = id.as_ref().err().is_none_or(|error| !error.code.is_retriable());
        if events.send(Event::Identity(id)).await.is_err() || known {
            return;
        }
        cluster.move_on();
        sleep_ms(20).await;
    }
}

async fn carry(
    transport: Arc<dyn Transport>,
    address: &str,
    mut requests: mpsc::UnboundedReceiver<ProduceRequest>,
    events: &mpsc::Sender<Event>,
) -> Error {
    let mut stream = match within(REQUEST_TIMEOUT_MS, transport.produce_stream(address)).await {
        Some(Ok(stream)) => stream,
        Some(Err(error)) => return error,
        None => return error!(Network, "{address} does not answer"),
    };
    let send = async {
        while let Some(request) = requests.recv().await
            && stream.sender.send(request).await.is_ok()
        {}
        std::future::pending().await
    };
    let receive = async {
        while let Some(answer) = stream.receiver.recv().await
            && events.send(Event::Answer(answer)).await.is_ok()
        {}
    };
    tokio::select! { biased; () = receive => {}, () = send => {} }
    error!(Network, "lost the connection to {address}")
}

impl Sender {
    fn handle(&mut self, event: Event, state: &mut State) {
        let options = &self.shared.options;
        match event {
            Event::Answer(ProduceResponse { partition, base_offset, request_id, error, .. }) => {
                if let Some(partition_queue) = state.partition_queues.get_mut(&partition) {
                    partition_queue.on_answer(
                        request_id,
                        Error::check(error).map(|()| base_offset),
                        options.acks != Acks::All,
                        now_ms(),
                    );
                }
            }
            Event::Broken(address, number, error) => {
                if self.streams.get(&address).is_some_and(|stream| stream.number == number) {
                    self.drop_stream(&address, &error, state);
                }
            }
            Event::Identity(Ok(id)) => self.producer_id = Some(id),
            Event::Identity(Err(error)) if error.code.is_retriable() => {
                for partition_queue in state.partition_queues.values_mut() {
                    partition_queue.rewind(error.clone(), 0);
                }
            }
            Event::Identity(Err(error)) => self.refusal = Some(error),
        }
    }

    fn drop_stream(&mut self, address: &str, error: &Error, state: &mut State) {
        self.streams.remove(address);
        for partition_queue in state
            .partition_queues
            .values_mut()
            .filter(|partition_queue| partition_queue.leader.as_ref().is_some_and(|(leader, _)| leader == address))
        {
            partition_queue.rewind(error.clone(), now_ms());
        }
    }

    fn stream(&mut self, address: &str) -> &Stream {
        if !self.streams.contains_key(address) {
            let (requests, queued) = mpsc::unbounded_channel();
            let number = self.next_number;
            let transport = self.shared.client.cluster.transport.clone();
            let events = self.events.clone();
            let to = address.to_owned();
            let task = spawn(async move {
                let error = carry(transport, &to, queued, &events).await;
                let _ = events.send(Event::Broken(to, number, error)).await;
            });
            self.streams.insert(address.into(), Stream { number, requests, _task: task });
        }
        &self.streams[address]
    }

    /// Returns when to look again, should nothing happen before.
    fn send_ready(&mut self, known: &Known, state: &mut State) -> Option<Millis> {
        let shared = self.shared.clone();
        let now = now_ms();
        let ProducerState { topic, options, .. } = &*shared;
        let mut wake_at = None::<Millis>;
        let mut hung = None;
        if let Ok(info) = known.topic(topic) {
            state.partitions = info.partitions.len().max(1);
            state.max_message_bytes = info.max_message_bytes as usize;
        }
        let State { partition_queues, busy, sticky, partitions, transaction, .. } = state;
        let producer_id = transaction.as_ref().map(|producer| producer.producer_id).or(self.producer_id);
        busy.retain(|&partition| {
            let Some(partition_queue) = partition_queues.get_mut(&partition) else { return false };
            partition_queue.expire(options.compression, now);
            if let Some(error) = &self.refusal {
                partition_queue.fail_all(options.compression, error.clone());
            }
            let leader = known.leader(topic, partition);
            let was_open = partition_queue.has_open_batch();
            if partition_queue.leader.as_ref().map(|(address, epoch)| (address, *epoch))
                != leader.as_ref().ok().copied()
            {
                partition_queue.rewind(error!(Network, "the leader of {topic}/{partition} changed"), 0);
                partition_queue.leader = leader.as_ref().ok().map(|(address, epoch)| (address.to_string(), *epoch));
                partition_queue.retry_at = 0;
            }
            match (leader, producer_id) {
                (Err(error), _) if error.code == Code::UnknownTopicOrPartition => {
                    partition_queue.fail_all(options.compression, error)
                }
                (Err(error), _) => partition_queue.rewind(error, 0),
                (Ok((address, _)), Some(producer_id)) if now >= partition_queue.retry_at => {
                    while let Some(batch) =
                        partition_queue.next(producer_id, options.compression, self.next_number + 1, now)
                    {
                        self.next_number += 1;
                        let topic = topic.clone();
                        let partition = Some(partition);
                        let acks = options.acks.into();
                        let request_id = self.next_number;
                        let request = ProduceRequest {
                            topic,
                            partition,
                            batch,
                            acks,
                            request_id,
                            direct: true,
                            producer: transaction.clone(),
                            ..Default::default()
                        };
                        let _ = self.stream(address).requests.send(request);
                    }
                    if partition_queue.oldest_request().is_some_and(|sent| now >= sent + REQUEST_TIMEOUT_MS) {
                        hung = Some(address);
                    }
                }
                _ => {}
            }
            if partition == *sticky && was_open && !partition_queue.has_open_batch() {
                *sticky = (partition + 1) % *partitions as i32;
            }
            shared.room.add_permits(std::mem::take(&mut partition_queue.freed));
            let Some(deadline) = partition_queue.deadline() else { return false };
            let moments = [
                Some(deadline),
                Some(partition_queue.retry_at).filter(|at| *at > now),
                partition_queue.oldest_request().map(|sent| sent + REQUEST_TIMEOUT_MS),
            ];
            wake_at = moments.into_iter().chain([wake_at]).flatten().min();
            true
        });
        if let Some(address) = hung {
            self.drop_stream(address, &error!(TimedOut, "{address} did not acknowledge the records in time"), state);
        }
        self.streams.retain(|address, _| known.brokers.values().any(|live| live == address));
        wake_at
    }
}
