//! A Streams application at work, with its promise checked: no two threads ever run one task.
//!
//! A thread that takes a task up reads that task's counter from the group's offsets, and then counts on with each commit.
//! So two threads on one task would have the same number acknowledged twice.

use super::World;
use crate::{Durability, until};
use minikafka_client::Client;
use minikafka_client::api::*;
use minikafka_node::streams::{Heartbeat, TaskIds, Tasks};
use minikafka_node::{Caller, Node};
use minikafka_runtime::{Task, random, sleep_ms, spawn, within};
use minikafka_types::internal::{StreamsTopic, Subtopology, Topology};
use minikafka_types::{Code, Result, error};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const GROUP: &str = "counter";
const SOURCE: &str = "words";
const CHANGELOG: &str = "counter-store";
const PARTITIONS: i32 = 3;
/// Two of them share a process.
const THREADS: usize = 3;
const SESSION_MS: u64 = 2000;

#[derive(Default)]
struct Ledger {
    /// By partition: the numbers whose commits were acknowledged.
    counted: BTreeMap<i32, BTreeSet<u64>>,
    tasks: [Tasks; THREADS],
    is_finishing: bool,
}

pub struct StreamsApp {
    ledger: Arc<Mutex<Ledger>>,
    _threads: Vec<Task>,
}

fn topology() -> Topology {
    let changelogs = vec![StreamsTopic { name: CHANGELOG.into(), ..Default::default() }];
    let only = Subtopology { id: "0".into(), sources: vec![SOURCE.into()], changelogs, ..Default::default() };
    Topology { epoch: 0, subtopologies: vec![only] }
}

fn partitions(ids: &TaskIds) -> impl Iterator<Item = i32> {
    ids.values().flatten().copied()
}

/// Like Kafka's clients, so that no node passes a call on and lets it arrive late.
fn caller() -> Caller {
    Caller { routes_itself: true, ..Caller::node() }
}

struct Thread {
    world: Arc<World>,
    ledger: Arc<Mutex<Ledger>>,
    number: usize,
    epoch: i32,
    tasks: Tasks,
    /// By partition, for the active tasks that it has taken up.
    counters: BTreeMap<i32, u64>,
}

impl Thread {
    /// On the node that a random one takes for the coordinator. Now and then the answer is lost.
    async fn call<T, F>(&self, call: impl FnOnce(Arc<Node>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let asked = 1 + (random() % 3) as i32;
        let find = |node: Arc<Node>| async move { node.groups.find_coordinator(&caller(), GROUP).await };
        let answer = self.call_node(self.call_node(asked, find).await?.0, call).await;
        if random().is_multiple_of(20) { Err(error!(Network, "the answer is lost")) } else { answer }
    }

    async fn call_node<T, F>(&self, id: i32, call: impl FnOnce(Arc<Node>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let down = || error!(Network, "node {id} does not answer");
        let (host, node) = self.world.host(id).zip(self.world.node(id)).ok_or_else(down)?;
        let mut running = host.spawn(call(node));
        let answer = within(3000, &mut running).await;
        running.abort();
        answer.and_then(std::result::Result::ok).ok_or_else(down)?
    }

    fn take_tasks(&mut self, epoch: i32, tasks: Tasks) {
        self.counters.retain(|partition, _| partitions(&tasks.active).any(|own| own == *partition));
        self.ledger.lock().tasks[self.number] = tasks.clone();
        self.epoch = epoch;
        self.tasks = tasks;
    }

    async fn heartbeat(&mut self) -> Result<()> {
        let heartbeat = Heartbeat {
            member: GroupHeartbeatRequest {
                group: GROUP.into(),
                member_id: self.number.to_string(),
                member_epoch: self.epoch,
                ..Default::default()
            },
            topology: (self.epoch == 0).then(topology),
            owned: Some(self.tasks.clone()),
            process_id: Some((self.number / 2).to_string()),
            ..Default::default()
        };
        let answer = self.call(|node| async move { node.groups.streams_heartbeat(&caller(), heartbeat).await }).await?;
        self.take_tasks(answer.member.member_epoch, answer.tasks);
        Ok(())
    }

    async fn take_up_new_tasks(&mut self) -> Result<()> {
        if partitions(&self.tasks.active).all(|partition| self.counters.contains_key(&partition)) {
            return Ok(());
        }
        let request = FetchOffsetsRequest { group: GROUP.into() };
        let stored = self.call(|node| async move { node.call(&caller(), request).await }).await?.offsets;
        for partition in partitions(&self.tasks.active) {
            let counter =
                stored.iter().find(|at| at.partition == partition).map_or(0, |at| at.metadata.parse().unwrap());
            self.counters.entry(partition).or_insert(counter);
        }
        Ok(())
    }

    async fn count(&mut self) -> Result<()> {
        if self.counters.is_empty() {
            return Ok(());
        }
        self.counters.values_mut().for_each(|counter| *counter += 1);
        let offset = |(partition, counter): (&i32, &u64)| GroupOffset {
            topic: SOURCE.into(),
            partition: *partition,
            metadata: counter.to_string(),
            ..Default::default()
        };
        let request = CommitOffsetsRequest {
            group: GROUP.into(),
            member_id: self.number.to_string(),
            member_epoch: self.epoch,
            offsets: self.counters.iter().map(offset).collect(),
            all_or_none: true,
            ..Default::default()
        };
        self.call(|node| async move { node.call(&caller(), request).await }).await?;
        for (partition, counter) in &self.counters {
            let is_new = self.ledger.lock().counted.entry(*partition).or_default().insert(*counter);
            assert!(is_new, "two threads have run task {partition}: both counted {counter}");
        }
        Ok(())
    }

    async fn turn(&mut self) -> Result<()> {
        self.heartbeat().await?;
        self.take_up_new_tasks().await?;
        let stalls = random().is_multiple_of(15) && !self.ledger.lock().is_finishing;
        sleep_ms(if stalls { 2 * SESSION_MS } else { 0 }).await;
        self.count().await
    }

    async fn run(mut self) {
        loop {
            let refusal = self.turn().await.err().map(|refusal| refusal.code);
            if matches!(refusal, Some(Code::UnknownMemberId | Code::FencedMemberEpoch)) {
                self.take_tasks(0, Tasks::default());
            }
            sleep_ms(random() % 800).await;
        }
    }
}

impl StreamsApp {
    pub async fn start(world: &Arc<World>, client: &Client) -> Self {
        for topic in [SOURCE, CHANGELOG] {
            client.create_topic_with(Durability::Default.topic(topic, PARTITIONS, &[])).await.unwrap();
        }
        let settings = [("streams.session.timeout.ms", SESSION_MS), ("streams.num.standby.replicas", 1)];
        let set = settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        client.call(AlterSettingsRequest { group: Some(GROUP.into()), set, ..Default::default() }).await.unwrap();
        let ledger = Arc::<Mutex<Ledger>>::default();
        let thread = |number| Thread {
            world: world.clone(),
            ledger: ledger.clone(),
            number,
            epoch: 0,
            tasks: Tasks::default(),
            counters: BTreeMap::new(),
        };
        Self { _threads: (0..THREADS).map(|number| spawn(thread(number).run())).collect(), ledger }
    }

    /// Waits until every thread counts on one task, for which the other process stands by.
    pub async fn finish(self) -> String {
        self.ledger.lock().is_finishing = true;
        let counts =
            || Vec::from_iter((0..PARTITIONS).map(|at| self.ledger.lock().counted.get(&at).map_or(0, BTreeSet::len)));
        let before = counts();
        until(120_000, async || {
            let tasks = self.ledger.lock().tasks.clone();
            let active = BTreeSet::from_iter(tasks.iter().filter_map(|own| partitions(&own.active).next()));
            let standbys = tasks.iter().flat_map(|own| partitions(&own.standby)).count();
            let all_count = counts().iter().zip(&before).all(|(now, then)| now > then);
            let is_settled = active.len() == THREADS && standbys == PARTITIONS as usize;
            (is_settled && all_count).then_some(()).ok_or(format!("the threads have {tasks:?}"))
        })
        .await;
        format!("the tasks counted to {:?}", counts())
    }
}
