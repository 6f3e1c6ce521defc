//! The keys with which `dev` breaks its own cluster, and the load that shows what that costs.

use crate::load::{Load, Report};
use crate::local::LocalCluster;
use anyhow::Result;
use minikafka_client::{Client, Code};
use minikafka_runtime::{Task, sleep_ms, spawn};
use parking_lot::Mutex;
use rustix::process::Signal;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::sync::watch;

const TOPIC: &str = "load";
const RATE: u64 = 500;

pub struct Controls<'a> {
    cluster: &'a mut LocalCluster,
    chosen: u16,
    paused: BTreeSet<u16>,
    load: Arc<Load>,
    writing: watch::Sender<bool>,
    /// The result of the latest reading of everything written.
    verdict: Arc<Mutex<Option<Report>>>,
    _tasks: [Task; 2],
}

impl<'a> Controls<'a> {
    pub fn new(cluster: &'a mut LocalCluster, client: &Client) -> Self {
        let load = Arc::new(Load::new(TOPIC, 100));
        let writing = watch::Sender::new(false);
        let verdict = Arc::default();
        let tasks = [
            spawn(write(client.clone(), load.clone(), writing.subscribe())),
            spawn(check(client.clone(), load.clone(), Arc::clone(&verdict))),
        ];
        Self { cluster, chosen: 1, paused: BTreeSet::new(), load, writing, verdict, _tasks: tasks }
    }

    pub(super) fn press(&mut self, key: char) -> Result<()> {
        let id = self.chosen;
        match key {
            '1'..='9' => self.chosen = (key as u16 - '0' as u16).min(self.cluster.brokers().len() as u16),
            'k' => self.cluster.signal(id, Signal::KILL),
            'p' if self.paused.remove(&id) => self.cluster.signal(id, Signal::CONT),
            'p' if self.paused.insert(id) => self.cluster.signal(id, Signal::STOP),
            'r' => {
                self.paused.remove(&id);
                self.cluster.start_node(id)?;
            }
            'l' => self.writing.send_modify(|writing| *writing = !*writing),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn lines(&mut self) -> Vec<String> {
        let id = self.chosen;
        let Report { acknowledged, failed, longest_pause_ms, .. } = self.load.progress();
        let state =
            self.cluster.pid(id).map_or("dead", |_| if self.paused.contains(&id) { "paused" } else { "running" });
        let (lost, doubled) = self.verdict.lock().as_ref().map(|report| (report.lost, report.duplicated)).unzip();
        let [lost, doubled] = [lost, doubled].map(crate::output::or_dash);
        vec![
            format!(
                "acknowledged {acknowledged}  lost {lost}  doubled {doubled}  failed {failed}  longest pause {longest_pause_ms} ms"
            ),
            format!(
                "node {id} ({state}): k kill  p pause  r restart   1-9 choose   l {} load",
                if *self.writing.borrow() { "stop" } else { "start" }
            ),
        ]
    }
}

async fn write(client: Client, load: Arc<Load>, mut writing: watch::Receiver<bool>) {
    while writing.wait_for(|on| *on).await.is_ok() {
        if client.create_topic(TOPIC, 3).await.err().is_none_or(|error| error.code == Code::TopicAlreadyExists) {
            // Failed records are counted by the load itself.
            let _ = load.write(&client, RATE, async { drop(writing.wait_for(|on| !on).await) }).await;
        }
        sleep_ms(200).await;
    }
}

async fn check(client: Client, load: Arc<Load>, verdict: Arc<Mutex<Option<Report>>>) {
    loop {
        let written = load.progress().acknowledged;
        // Each pass reads everything, so passes grow rarer as the log grows.
        sleep_ms(1000 + written / 100).await;
        if written > 0
            && let Ok(report) = load.read_back(&client).await
        {
            *verdict.lock() = Some(report);
        }
    }
}
