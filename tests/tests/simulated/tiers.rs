//! A partition's records are in the bucket, on the disks or in both, and read the same wherever they are.

use crate::*;
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_tests::healthy;
use minikafka_tests::sim::{Store, Weather, simulate_accepting_loss};
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::{Code, NodeId};

pub const EVICTING: (&str, &str) = ("local.retention.bytes", "0");

/// Like [`scenario`], with a bucket.
pub fn tiered(configs: &[(&str, &str)], script: impl AsyncFnOnce(&Arc<World>, &Client, &Store)) {
    simulate(1, Shape::Split, async |world| {
        let store = Store::new(1);
        world.use_store(&store);
        script(&world, &with_bucket_and_topic(&world, configs).await, &store).await;
    });
}

pub async fn with_bucket_and_topic(world: &Arc<World>, configs: &[(&str, &str)]) -> Client {
    until(30_000, async || world.image().bucket.own.ok_or("no bucket".to_owned())).await;
    with_topic(world, configs).await
}

pub fn numbered(numbers: std::ops::Range<i64>) -> Vec<String> {
    numbers.map(|number| format!("record {number}")).collect()
}

/// Each is a batch, whose timestamp is its number.
pub async fn write_numbered(client: &Client, numbers: std::ops::Range<i64>) {
    for (number, value) in numbers.clone().zip(numbered(numbers)) {
        let records = vec![Record { timestamp: Some(1_800_000_000_000 + number), ..record(&value) }];
        client.call(ProduceRequest { records, ..write_of("") }).await.unwrap();
    }
}

async fn seek(client: &Client, seek: Seek, timestamp: i64) -> i64 {
    client.offsets("t", &[0], seek, timestamp).await.unwrap()[0]
}

pub async fn await_evicted(client: &Client, offset: i64) {
    until(60_000, async || {
        let local_start = seek(client, Seek::LocalStart, 0).await;
        (local_start >= offset).then_some(()).ok_or(format!("the disk's part starts at {local_start}"))
    })
    .await;
}

pub async fn await_no_objects(store: &Store, part: &str) {
    until(60_000, async || store.names_with(part).first().map_or(Ok(()), |name| Err(format!("{name} stays")))).await;
}

async fn alter(client: &Client, settings: &[(&str, &str)]) -> Result<Done> {
    let set = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    client.call(AlterTopicRequest { name: "t".into(), set, ..Default::default() }).await
}

#[test]
fn the_whole_history_is_read_by_offset_and_by_time_and_a_wiped_replica_copies_only_the_local_part() {
    tiered(&[EVICTING], async |world, client, store| {
        write_numbered(client, 0..200).await;
        await_evicted(client, 200).await;
        assert!(!store.names_with(".page").is_empty());
        world.wipe(2);
        world.settle().await;
        let replicas = world.node(2).unwrap().inspect().replicas;
        assert_eq!(replicas[0].facts().unwrap().stored.start.0, 200);
        world.kill(1);
        assert_eq!(values(client).await, numbered(0..200));
        for offset in [0, 77, 199] {
            assert_eq!(seek(client, Seek::Time, 1_800_000_000_000 + offset).await, offset);
            assert_eq!(seek(client, Seek::Offset, offset).await, offset);
        }
        for (kind, offset) in [(Seek::Start, 0), (Seek::MaxTime, 199), (Seek::LastUploaded, 199), (Seek::End, 200)] {
            assert_eq!(seek(client, kind, 0).await, offset, "{kind:?}");
        }
    });
}

#[test]
fn b2_b6_a_store_that_is_gone_stops_no_write_is_named_and_gets_nothing_evicted() {
    proven_by(Guard::EvictOnlyUploaded, "left: []", || {
        tiered(&[EVICTING], async |world, client, _| {
            world.set_weather(Weather::Gone);
            write_numbered(client, 0..50).await;
            sleep_ms(60_000).await;
            assert_eq!(values(client).await, numbered(0..50));
            assert!(world.problem(2, "cannot upload to the bucket").await.what.contains("503 Slow Down"));
            world.set_weather(Weather::Flaky);
            await_evicted(client, 50).await;
            assert_eq!(values(client).await, numbered(0..50));
            world.heal();
            healthy(client, 6).await;
        })
    });
}

#[test]
fn b4_aborted_records_stay_hidden_in_the_bucket_and_across_its_seams() {
    proven_by(Guard::UploadAborts, "aborted", || {
        tiered(&[EVICTING], async |_, client, _| {
            let mut producer = client.transactional_producer("x", Default::default()).await.unwrap();
            for round in 0..6 {
                producer.topic("t").await.unwrap().send(record("aborted")).await.unwrap().await.unwrap();
                write_numbered(client, 20 * round..20 * round + 20).await;
                producer.topic("t").await.unwrap().send(record("aborted")).await.unwrap().await.unwrap();
                producer.abort().await.unwrap();
            }
            await_evicted(client, 138).await;
            assert_eq!(values(client).await, numbered(0..120));
        })
    });
}

#[test]
fn b7_a_slow_bucket_holds_up_no_partition_that_is_read_from_the_disk() {
    tiered(&[EVICTING], async |world, client, store| {
        client.create_topic_with(pinned("hot", &[1], &[])).await.unwrap();
        client.call(ProduceRequest { topic: "hot".into(), ..write_of("fresh") }).await.unwrap();
        write_numbered(client, 0..20).await;
        await_evicted(client, 20).await;
        world.set_weather(Weather::Slow(2000));
        let positions = Vec::from(["t", "hot"].map(|topic| Position { topic: topic.into(), ..Default::default() }));
        let fetch = async |positions: &[Position]| {
            let request = FetchBatchesRequest { positions: positions.into(), ..Default::default() };
            let node = world.node(1).unwrap();
            let answer = world.host(1).unwrap().spawn(async move { node.call(&Caller::default(), request).await });
            Vec::from_iter(answer.await.unwrap().unwrap().partitions.iter().map(|part| !part.batches.is_empty()))
        };
        let (began, requests) = (now_ms(), store.0.lock().requests);
        assert_eq!(fetch(&positions).await, [false, true]);
        assert!(now_ms() < began + 100);
        let many = futures::future::join_all((0..1000).map(|_| fetch(&positions[..1]))).await;
        assert!(many.iter().all(|got| got[..] == [true]));
        assert!(store.0.lock().requests < requests + 60, "readers of one block share its request");
    });
}

#[test]
fn b3_b5_b8_a_trim_and_retention_hold_under_a_new_leader_and_reach_the_bucket() {
    tiered(&[EVICTING], async |world, client, store| {
        write_numbered(client, 0..200).await;
        await_evicted(client, 200).await;
        client.call(TrimRequest { topic: "t".into(), partition: 0, before: 103 }).await.unwrap();
        world.kill(1);
        assert_eq!(values(client).await, numbered(103..200));
        let early = FetchRequest { topic: "t".into(), offset: 102, ..Default::default() };
        assert_eq!(client.call(early).await.unwrap_err().code, Code::OffsetOutOfRange);
        sleep_ms(30_000).await;
        assert_eq!(values(client).await, numbered(103..200));
        alter(client, &[("retention.ms", "1000")]).await.unwrap();
        await_no_objects(store, ".segment").await;
        await_no_objects(store, ".page").await;
        assert_eq!(seek(client, Seek::Start, 0).await, 200);
    });
}

#[test]
fn a_disk_that_runs_short_evicts_what_is_uploaded_and_goes_on_taking_writes() {
    tiered(&[("segment.bytes", "200000")], async |world, client, _| {
        for _ in 0..20 {
            write(client, &"x".repeat(50_000)).await;
        }
        sleep_ms(3000).await;
        assert_eq!(seek(client, Seek::LocalStart, 0).await, 0);
        (1..=3).for_each(|id| world.disk(id).set_full(true));
        for _ in 0..60 {
            write(client, &"x".repeat(50_000)).await;
            sleep_ms(300).await;
        }
        assert_eq!(values(client).await.len(), 80);
    });
}

#[test]
fn b12_a_deleted_key_never_returns_and_the_bucket_stays_compacted() {
    let configs = [("cleanup.policy", "compact"), ("segment.bytes", "1024"), ("delete.retention.ms", "100"), EVICTING];
    proven_by(Guard::TombstoneOutlivesRemoteValue, "is back", || {
        tiered(&configs, async |world, client, _| {
            let put = async |key: &str, value: Option<&str>| {
                let value = value.map(|value| value.to_owned().into());
                let records = vec![Record { key: Some(key.to_owned().into()), value, ..Record::default() }];
                client.call(ProduceRequest { records, ..write_of("") }).await.unwrap();
            };
            put("gone", Some("old")).await;
            await_evicted(client, 1).await;
            world.set_weather(Weather::Gone);
            put("gone", None).await;
            for _ in 0..100 {
                put("kept", Some("new")).await;
                sleep_ms(100).await;
            }
            world.set_weather(Weather::Fair);
            alter(client, &[("min.cleanable.dirty.ratio", "0")]).await.unwrap();
            await_evicted(client, 102).await;
            sleep_ms(10_000).await;
            let all = read_all(client, "t", 0).await.unwrap();
            assert!(all.iter().all(|record| record.value.as_deref() != Some(b"old")), "the deleted key is back");
            assert_eq!(Vec::from_iter(all.iter().map(|record| record.offset)), [101]);
        })
    });
}

#[test]
fn a_leader_that_was_elected_with_loss_goes_on_from_the_end_of_the_bucket() {
    proven_by(Guard::ResumeAtRemoteEnd, "left: [\"record 0\"", || {
        simulate_accepting_loss(1, Shape::Split, async |world| {
            world.use_store(&Store::new(1));
            let client = with_bucket_and_topic(&world, &[]).await;
            write_numbered(&client, 0..5).await;
            world.kill(3);
            write_numbered(&client, 5..40).await;
            until(30_000, async || {
                (seek(&client, Seek::LastUploaded, 0).await == 39).then_some(()).ok_or(String::new())
            })
            .await;
            world.wipe(1);
            world.wipe(2);
            world.start(3);
            until(60_000, async || {
                let _ = client.call(ElectRequest { accept_data_loss: true, ..Default::default() }).await;
                let leader = world.image().topic("t").unwrap().partitions[0].leader;
                (leader == Some(NodeId(3))).then_some(()).ok_or(format!("{leader:?} leads"))
            })
            .await;
            let losses = partition_where(&world, |_| true).await.losses;
            assert_eq!(losses[0].offset, 40, "no group goes back over what the bucket has kept");
            (1..=2).for_each(|id| world.start(id));
            write_numbered(&client, 40..45).await;
            assert_eq!(values(&client).await, numbered(0..45));
        });
    });
}

#[test]
fn tiering_is_frozen_or_turned_off_as_in_kafka() {
    tiered(&[EVICTING], async |_, client, store| {
        write_numbered(client, 0..20).await;
        await_evicted(client, 20).await;
        alter(client, &[("remote.log.copy.disable", "true")]).await.unwrap();
        write_numbered(client, 20..40).await;
        sleep_ms(20_000).await;
        assert_eq!((seek(client, Seek::LastUploaded, 0).await, values(client).await), (19, numbered(0..40)));
        let off = ("remote.storage.enable", "false");
        assert!(alter(client, &[off]).await.unwrap_err().message.contains("remote.log.delete.on.disable"));
        alter(client, &[off, ("remote.log.delete.on.disable", "true")]).await.unwrap();
        assert_eq!(values(client).await, numbered(20..40));
        await_no_objects(store, "/logs/").await;
    });
}

#[test]
fn b10_a_broker_that_was_given_another_bucket_uploads_nothing_and_says_so() {
    tiered(&[EVICTING], async |world, client, _| {
        let other = Store::new(2);
        world.use_store(&other);
        world.kill(1);
        world.settle().await;
        partition_where(world, |partition| partition.leader == Some(NodeId(1))).await;
        write_numbered(client, 0..50).await;
        world.problem(2, "is not the cluster's").await;
        assert_eq!((other.names_with(""), seek(client, Seek::LocalStart, 0).await), (Vec::new(), 0));
    });
}
