//! One seed's worth of a standby: long absences while its source compacts, and then a forced promotion under lag.

use super::{MIRROR, Trace, World, beside, create_mirror, simulate};
use crate::workload::read_all;
use crate::{Shape, pinned, until};
use minikafka_client::{Client, api::*};
use minikafka_runtime::{sleep_ms, spawn};
use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

const TOMBSTONE_MS: u64 = 20_000;
const GROUP: &str = "processor";
const INPUTS: usize = 2000;
/// On different brokers, so that the copy of one can fall behind alone.
const OUTPUTS: [(&str, i32); 2] = [("left", 2), ("right", 3)];

struct Standby {
    source: Arc<World>,
    copy: Arc<World>,
    there: Client,
    here: Client,
}

pub fn standby_run(seed: u64) -> Trace {
    simulate(seed, Shape::Combined, async |source| {
        beside(&source.clone(), async |copy| {
            let [there, here] =
                [source.client(Duration::from_secs(30)).await, copy.client(Duration::from_secs(30)).await];
            source.settle().await;
            copy.settle().await;
            create_mirror(&here, "").await;
            let standby = Standby { source, copy, there, here };
            standby.be_absent().await;
            standby.fail_over().await;
        })
        .await;
    })
}

fn write(topic: &str, records: Vec<Record>) -> ProduceRequest {
    ProduceRequest { topic: topic.into(), partition: Some(0), records, ..Default::default() }
}

async fn committed(client: &Client, topic: &str) -> Vec<Record> {
    until(60_000, async || read_all(client, topic, 0).await.map_err(|error| error.message)).await
}

async fn live_keys(client: &Client) -> BTreeMap<bytes::Bytes, i64> {
    let latest = BTreeMap::from_iter(
        committed(client, "keyed").await.into_iter().map(|record| (record.key.clone().unwrap(), record)),
    );
    latest.into_iter().filter(|(_, record)| record.value.is_some()).map(|(key, record)| (key, record.offset)).collect()
}

/// Each transaction writes the number of one input to both outputs, and commits the offset after it.
async fn process(client: Client) {
    let init = InitTransactionsRequest { transactional_id: GROUP.into(), ..Default::default() };
    let mut producer = client.call(init).await.unwrap();
    for input in 0..INPUTS as i64 {
        for (topic, _) in OUTPUTS {
            let output = write(topic, vec![Record { value: Some(input.to_string().into()), ..Record::default() }]);
            client
                .call(ProduceRequest { producer: Some(producer.clone()), sequence: Some(0), ..output })
                .await
                .unwrap();
        }
        let offsets = vec![GroupOffset { topic: "inputs".into(), offset: input + 1, ..Default::default() }];
        let offsets =
            Some(CommitOffsetsRequest { group: GROUP.into(), member_epoch: -1, offsets, ..Default::default() });
        client.call(CommitOffsetsInTransactionRequest { producer: Some(producer.clone()), offsets }).await.unwrap();
        producer = client.call(EndTransactionRequest { producer: Some(producer), commit: true }).await.unwrap();
        sleep_ms(100).await;
    }
}

impl Standby {
    fn draw(&self, range: std::ops::Range<u64>) -> u64 {
        self.source.draw(|random| random.u64(range))
    }

    /// Writes and deletes keys for that long. Each key is soon left alone, so a missed tombstone is not made up for.
    async fn churn(&self, millis: u64, turn: &mut u64) {
        for _ in 0..millis / 200 {
            *turn += 1;
            let record = |key: u64, value: Option<&'static str>| Record {
                key: Some(key.to_string().into()),
                value: value.map(Into::into),
                ..Record::default()
            };
            let records = vec![record(*turn, Some("value")), record(turn.saturating_sub(self.draw(1..30)), None)];
            self.there.call(write("keyed", records)).await.unwrap();
            sleep_ms(200).await;
        }
    }

    async fn be_absent(&self) {
        let retention = TOMBSTONE_MS.to_string();
        let configs = [
            ("cleanup.policy", "compact"),
            ("delete.retention.ms", &retention),
            ("segment.bytes", "1024"),
            ("min.cleanable.dirty.ratio", "0"),
        ];
        self.there.create_topic_with(pinned("keyed", &[1], &configs)).await.unwrap();
        let mut turn = 0;
        let mut longest_ms = 0;
        for _ in 0..2 {
            self.churn(self.draw(4000..8000), &mut turn).await;
            let absence_ms = self.draw(0..2 * TOMBSTONE_MS);
            longest_ms = longest_ms.max(absence_ms);
            if self.source.draw(fastrand::Rng::bool) {
                self.source.split(&[MIRROR], &self.source.ids());
            } else {
                self.copy.ids().into_iter().for_each(|id| self.copy.kill(id));
            }
            self.churn(absence_ms, &mut turn).await;
            self.source.heal();
            self.copy.settle().await;
        }

        let end = self.there.offsets("keyed", &[0], Seek::End, 0).await.unwrap()[0];
        let state = until(120_000, async || {
            let mirror = self.here.call(DescribeMirrorsRequest::default()).await.unwrap().mirrors.remove(0);
            let is_settled = |topic: &&MirroredTopic| {
                topic.state() == MirrorState::Stopped
                    || topic.partitions.iter().any(|partition| partition.end_offset == end)
            };
            mirror.topics.iter().find(is_settled).map(MirroredTopic::state).ok_or(format!("{mirror:?}"))
        })
        .await;
        if state == MirrorState::Stopped {
            assert!(longest_ms > TOMBSTONE_MS / 4, "it has stopped after an absence of {longest_ms} ms");
        } else {
            assert!(live_keys(&self.there).await == live_keys(&self.here).await, "the live keys differ");
        }
        self.copy.note(format!("after an absence of {longest_ms} ms, the compacted copy is {}", state.name()));
        self.there.delete_topic("keyed").await.unwrap();
    }

    async fn offset_here(&self) -> i64 {
        let offsets = self.here.call(FetchOffsetsRequest { group: GROUP.into() }).await.unwrap().offsets;
        offsets.first().map_or(0, |first| first.offset)
    }

    async fn fail_over(&self) {
        for (topic, broker) in OUTPUTS.into_iter().chain([("inputs", 1)]) {
            self.there.create_topic_with(pinned(topic, &[broker], &[])).await.unwrap();
        }
        self.there.call(write("inputs", vec![Record::default(); INPUTS])).await.unwrap();
        let processor = spawn(process(self.there.clone()));
        until(120_000, async || (self.offset_here().await > 0).then_some(()).ok_or("no offset follows".to_owned()))
            .await;

        // A large batch keeps a throttled mirror from fetching, while its mirror coordinator goes on.
        let throttle = AlterMirrorRequest { name: "m".into(), bytes_per_second: Some(1024), ..Default::default() };
        self.here.call(throttle).await.unwrap();
        let ballast = Record { value: Some(vec![0; self.draw(0..40_000) as usize].into()), ..Record::default() };
        self.there.call(write("inputs", vec![ballast])).await.unwrap();
        sleep_ms(self.draw(0..8000)).await;
        if self.draw(0..3) == 0 {
            self.copy.kill(self.draw(1..4) as i32);
            sleep_ms(self.draw(0..3000)).await;
            self.copy.settle().await;
        }
        let is_lost = self.draw(0..4) > 0;
        if is_lost {
            self.source.split(&[MIRROR], &self.source.ids());
        }
        self.here.call(PromoteMirrorRequest { name: "m".into(), force: true, ..Default::default() }).await.unwrap();

        // Its return must not bring the offsets that it was too late for.
        self.source.heal();
        sleep_ms(12_000).await;
        drop(processor);
        let offset = self.offset_here().await;
        for (topic, _) in OUTPUTS {
            let outputs =
                BTreeSet::from_iter(committed(&self.here, topic).await.into_iter().filter_map(|record| record.value));
            let missing = (0..offset).find(|input| !outputs.contains(input.to_string().as_bytes()));
            assert_eq!(
                missing, None,
                "the group resumes at {offset}, after an input although its output is missing in {topic}"
            );
        }
        self.copy.note(format!("the group resumes at {offset}, with every output before that"));
    }
}
