//! Real nodes on long, thin and unreliable links, none of which may be taken for a death.

use crate::middle_box::{MiddleBox, Quality};
use minikafka_client::{Client, ProducerOptions, api::*};
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_tests::processes::Cluster;
use minikafka_tests::workload::{Workload, read_all};
use minikafka_tests::{Durability, Shape, healthy, pinned, until};
use std::time::Duration;

struct Rig {
    cluster: Cluster,
    middle_box: MiddleBox,
    client: Client,
    /// The last event before the trial.
    calm_since: u64,
}

impl Rig {
    async fn start(shape: Shape, quality: Quality) -> Self {
        let mut cluster = Cluster::new(shape);
        let middle_box = MiddleBox::inside(&mut cluster, quality).await;
        cluster.start_all().await;
        let client = cluster.client().await;
        let calm_since = client.call(ListEventsRequest::default()).await.unwrap().events.last().unwrap().sequence;
        Self { cluster, middle_box, client, calm_since }
    }

    /// Must be called before a thousand more events have pushed the oldest out.
    async fn assert_none_of(&mut self, kinds: &[&str]) {
        let request = ListEventsRequest { after: self.calm_since, max_wait_ms: 0 };
        for event in self.client.call(request).await.unwrap().events {
            assert!(!kinds.contains(&event.kind.as_str()), "{}", event.text);
            self.calm_since = event.sequence;
        }
    }
}

fn of_size(bytes: usize) -> Record {
    Record { value: Some(vec![b'x'; bytes].into()), ..Record::default() }
}

async fn resets(shape: Shape, round_trip_ms: u64, seconds: u64, seed: u64) {
    let mut rig =
        Rig::start(shape, Quality { round_trip: Duration::from_millis(round_trip_ms), ..Quality::default() }).await;
    let load = Workload::start(&[rig.cluster.client().await], Durability::Default, 100).await;
    let mut random = fastrand::Rng::with_seed(seed);
    let end = now_ms() + seconds * 1000;
    let mut count = 0;
    while now_ms() < end {
        sleep_ms(random.u64(2000..6000)).await;
        let controller = rig.client.cluster_status().await.unwrap().controller.unwrap();
        rig.middle_box.reset(controller);
        if random.bool() {
            for id in shape.nodes() {
                rig.middle_box.reset(id);
            }
        }
        count += 1;
        rig.assert_none_of(&["broker_fenced", "controller_changed"]).await;
    }
    let history = load.finish(&rig.client).await;
    rig.assert_none_of(&["broker_fenced", "controller_changed"]).await;
    println!(
        "{shape:?} at a round trip of {round_trip_ms} ms: {count} resets in {seconds} s, no fencing and no election; {} acknowledged writes, none lost",
        history.acknowledged()
    );
}

async fn burst() {
    let mut rig =
        Rig::start(Shape::Combined, Quality { bytes_per_second: Some(4_000_000), ..Quality::default() }).await;
    rig.client.create_topic_with(pinned("burst", &[1, 2, 3], &[])).await.unwrap();
    let mut options = ProducerOptions::default();
    options.acks = Acks::Leader;
    let producer = rig.client.producer("burst", options).await.unwrap();
    for _ in 0..600 {
        producer.send(of_size(100_000)).await.unwrap().await.unwrap();
    }
    until(120_000, async || {
        rig.assert_none_of(&["leader_changed"]).await;
        let end = rig.client.offsets("burst", &[0], Seek::End, 0).await.unwrap()[0];
        (end == 600).then_some(()).ok_or(format!("{end} records are committed"))
    })
    .await;
    healthy(&rig.client, 3).await;
    assert_eq!(read_all(&rig.client, "burst", 0).await.unwrap().len(), 600);
    println!("60 MB with acks=1 over 4 MB/s: the leader stayed, and every record was kept");
}

async fn huge_record() {
    let mut rig =
        Rig::start(Shape::Combined, Quality { bytes_per_second: Some(6_000_000), ..Quality::default() }).await;
    for name in ["huge", "small"] {
        rig.client.create_topic_with(pinned(name, &[1, 2, 3], &[("max.message.bytes", "50000000")])).await.unwrap();
    }
    let mut options = ProducerOptions::default();
    options.buffer_bytes = 64 << 20;
    let huge = rig.client.producer("huge", options).await.unwrap();
    let small = rig.client.producer("small", Default::default()).await.unwrap();
    let began = now_ms();
    let mut longest_ms = 0;
    let others = async {
        loop {
            let sent = now_ms();
            small.send(of_size(100)).await.unwrap().await.unwrap();
            longest_ms = longest_ms.max(now_ms() - sent);
        }
    };
    tokio::select! {
        stored = huge.send(of_size(40_000_000)).await.unwrap().into_future() => assert_eq!(stored.unwrap().offset, 0),
        () = others => {}
    }
    let took_ms = now_ms() - began;
    rig.assert_none_of(&["leader_changed"]).await;
    println!(
        "one 40 MB record over 6 MB/s: committed in {took_ms} ms, while other writes took at most {longest_ms} ms"
    );
}

pub async fn run(seconds: u64, seed: u64) {
    burst().await;
    huge_record().await;
    let trials = [(Shape::Combined, 20), (Shape::Combined, 110), (Shape::Combined, 200), (Shape::Split, 200)];
    futures::future::join_all(trials.map(|(shape, round_trip_ms)| resets(shape, round_trip_ms, seconds, seed))).await;
}
