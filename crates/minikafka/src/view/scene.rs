//! What the view shows, and the tasks that keep it current. Each has its own pace, so a hung call stops no other.

use minikafka_client::{Client, api::*};
use minikafka_inspect::Figure;
use minikafka_inspect::groups::lag::{self, GroupLag};
use minikafka_inspect::partitions::moves::{MeasuredMove, measure_moves, running_moves};
use minikafka_runtime::{Task, now_ms, sleep_ms, spawn, within};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use tokio::sync::watch;

const EVENTS_KEPT: usize = 200;
const SECONDS_KEPT: usize = 300;

#[derive(Default)]
pub struct Scene {
    pub status: ClusterStatusResponse,
    /// When a node last answered.
    pub heard: Option<u64>,
    pub topics: Vec<TopicInfo>,
    pub flows: BTreeMap<(String, i32), Flow>,
    /// Records a second in the whole cluster, the latest last.
    pub throughput: VecDeque<Figure<u64>>,
    pub groups: Vec<GroupLag>,
    pub moves: Vec<MeasuredMove>,
    pub events: VecDeque<Event>,
}

#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub end: i64,
    pub lag: i64,
    /// Absent until its leader has answered twice in a row.
    pub rate: Option<u64>,
}

type SceneSender = Arc<watch::Sender<Scene>>;

pub fn watch(client: &Client, scene: &SceneSender) -> [Task; 3] {
    [
        spawn(follow_changes(client.clone(), scene.clone())),
        spawn(measure_flows(client.clone(), scene.clone())),
        spawn(follow_work(client.clone(), scene.clone())),
    ]
}

async fn follow_changes(client: Client, scene: SceneSender) {
    let mut seen = 0;
    let mut described = None;
    loop {
        let events = within(1500, client.events(seen)).await.and_then(Result::ok).unwrap_or_default();
        seen = events.last().map_or(seen, |event| event.sequence);
        scene.send_modify(|scene| {
            scene.events.extend(events);
            scene.events.drain(..scene.events.len().saturating_sub(EVENTS_KEPT));
        });
        match within(2500, client.cluster_status()).await {
            Some(Ok(status)) => scene.send_modify(|scene| (scene.status, scene.heard) = (status, Some(now_ms()))),
            _ => sleep_ms(200).await,
        }
        // Topics are many, so they are read only after a change, and now and then for a reordering that has no event.
        let due = (seen, now_ms() / 10_000);
        if described != Some(due)
            && let Some(Ok(topics)) = within(2500, client.topics()).await
        {
            scene.send_modify(|scene| scene.topics = topics);
            described = Some(due);
        }
    }
}

async fn measure_flows(client: Client, scene: SceneSender) {
    let mut last = now_ms();
    loop {
        sleep_ms(if scene.borrow().flows.is_empty() { 300 } else { 1000 }).await;
        let brokers = scene.borrow().status.nodes.iter().filter(|node| node.leaders > 0).map(|node| node.id).collect();
        let logs = client.replicas(brokers, "", true).await;
        let elapsed = (now_ms() - std::mem::replace(&mut last, now_ms())).max(1);
        scene.send_modify(|Scene { flows, status, topics, throughput, .. }| {
            let before = std::mem::take(flows);
            for ((topic, partition, _), log) in logs {
                let place = (topic, partition);
                let rate =
                    before.get(&place).map(|flow| (log.high_watermark - flow.end).max(0) as u64 * 1000 / elapsed);
                flows.insert(place, Flow { end: log.high_watermark, lag: log.follower_lag, rate });
            }
            let rates = flows.values().filter_map(|flow| flow.rate);
            let led = topics.iter().flat_map(|topic| &topic.partitions).filter(|state| state.leader.is_some());
            let is_whole = status.controller.is_some() && rates.clone().count() >= led.count();
            throughput.push_back(Figure::part_unless(is_whole, rates.sum()));
            throughput.drain(..throughput.len().saturating_sub(SECONDS_KEPT));
        });
    }
}

async fn follow_work(client: Client, scene: SceneSender) {
    loop {
        let running = running_moves(&scene.borrow().topics);
        let moves = measure_moves(&client, running).await;
        let mut groups =
            match within(2000, lag::all_groups(&client)).await {
                Some(Ok(groups)) => lag::in_records(&client, groups, 2000).await,
                // They are still there, and nothing is known of them.
                _ => {
                    Vec::from_iter(scene.borrow().groups.iter().map(|known| {
                        GroupLag::new(GroupInfo { group: known.info.group.clone(), ..Default::default() })
                    }))
                }
            };
        groups.sort_by_cached_key(GroupLag::rank);
        scene.send_modify(|scene| {
            scene.moves = moves;
            scene.groups = groups;
        });
        sleep_ms(1000).await;
    }
}
