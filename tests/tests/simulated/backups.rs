//! Coming back from the bucket: a deleted topic, and a whole cluster.

use crate::tiers::*;
use crate::*;
use minikafka_node::BucketUse;
use minikafka_runtime::{sleep_ms, spawn, wall_ms};
use minikafka_tests::sim::{await_restore_point, beside, restore};
use minikafka_tests::topic;
use minikafka_types::Code;
use minikafka_types::guards::{Guard, proven_by};

async fn restore_topic(client: &Client, name: &str, new_name: &str) -> Result<RestoreTopicResponse> {
    client.call(RestoreTopicRequest { name: name.into(), new_name: new_name.into(), retry_token: 0 }).await
}

#[test]
fn b8_a_deleted_topic_comes_back_whole_until_its_delay_is_over() {
    simulate(1, Shape::Combined, async |world| {
        let store = minikafka_tests::sim::Store::new(1);
        world.use_store(&store);
        world.edit_settings(|config| config.policy.delete_delay_ms = 60_000);
        let client = &with_topic(&world, &[("retention.ms", "-1")]).await;
        write_numbered(client, 0..100).await;
        client.delete_topic("t").await.unwrap();
        sleep_ms(30_000).await;
        client.create_topic("t", 1).await.unwrap();
        assert_eq!(restore_topic(client, "t", "").await.unwrap_err().code, Code::TopicAlreadyExists);
        assert_eq!(restore_topic(client, "t", "old").await.unwrap().lacks_last_records, Some(false));
        client.erase_topic("t").await.unwrap();
        assert_eq!(restore_topic(client, "t", "").await.unwrap_err().code, Code::ResourceNotFound);
        client.delete_topic("old").await.unwrap();
        restore_topic(client, "old", "t").await.unwrap();
        write_numbered(client, 100..150).await;
        sleep_ms(100_000).await;
        assert_eq!(values(client).await, numbered(0..150));
        assert_eq!(client.topic("t").await.unwrap().configs["retention.ms"], "-1");

        client.delete_topic("t").await.unwrap();
        sleep_ms(61_000).await;
        assert_eq!(restore_topic(client, "t", "").await.unwrap_err().code, Code::ResourceNotFound);
        await_no_objects(&store, "/logs/").await;
    });
}

#[test]
fn b10_an_original_that_goes_on_and_its_restored_copy_leave_each_other_alone() {
    proven_by(Guard::HonourClaims, "the bucket lacks", || {
        tiered(&[EVICTING], async |original, there, store| {
            write_numbered(there, 0..100).await;
            await_evicted(there, 100).await;
            await_restore_point(original).await;
            beside(original, async |world| {
                world.use_store(store);
                let here = restore(&world, None).await;
                write_numbered(&here, 100..150).await;
                there.call(TrimRequest { topic: "t".into(), partition: 0, before: 90 }).await.unwrap();
                write(there, "only there").await;
                sleep_ms(60_000).await;
                let oldest = FetchRequest { topic: "t".into(), ..Default::default() };
                here.call(oldest).await.unwrap();
                assert_eq!(values(&here).await, numbered(0..150));
                here.erase_topic("t").await.unwrap();
                sleep_ms(60_000).await;
                assert_eq!(values(there).await, [numbered(90..100), vec!["only there".into()]].concat());
            })
            .await;
        })
    });
}

#[test]
fn a_rehearsal_of_an_earlier_point_writes_nothing_and_opted_out_topics_keep_their_offsets() {
    tiered(&[], async |original, there, store| {
        there.create_topic_with(topic("local", 1, &[("remote.storage.enable", "false")])).await.unwrap();
        there.call(ProduceRequest { topic: "local".into(), ..write_of("a") }).await.unwrap();
        write_numbered(there, 0..5).await;
        let offsets = vec![GroupOffset { topic: "t".into(), offset: 3, ..Default::default() }];
        there.set_group_offsets("g", offsets).await.unwrap();
        await_restore_point(original).await;
        let before = wall_ms();
        sleep_ms(100).await;
        write(there, "a mistake").await;
        await_restore_point(original).await;
        original.ids().into_iter().for_each(|id| original.kill(id));
        let objects = store.names_with("");
        beside(original, async |world| {
            world.use_store(store);
            world.edit_settings(|config| config.bucket.usage = BucketUse::ReadOnly);
            let here = restore(&world, Some(before)).await;
            write_numbered(&here, 5..60).await;
            assert_eq!(values(&here).await, numbered(0..60));
            assert_eq!(here.call(FetchOffsetsRequest { group: "g".into() }).await.unwrap().offsets[0].offset, 3);
            assert_eq!(here.offsets("local", &[0], Seek::Start, 0).await.unwrap(), [1]);
            let again = RestoreClusterRequest { execute: true, ..Default::default() };
            assert!(here.call(again).await.unwrap_err().message.contains("only a new cluster"));
            sleep_ms(30_000).await;
            assert_eq!(store.names_with(""), objects);
        })
        .await;
    });
}

#[test]
fn b11_a_transaction_is_whole_or_absent_in_every_point() {
    proven_by(Guard::HoldMarkersForCut, "torn", || {
        tiered(&[], async |original, there, store| {
            // Its markers are committed later than those of a partition with one replica.
            there.create_topic_with(pinned("quick", &[2], &[])).await.unwrap();
            original.set_round_trip(60);
            let transfer = |client: Client, id: String| async move {
                let mut producer = client.transactional_producer(&id, Default::default()).await.unwrap();
                loop {
                    for name in ["t", "quick"] {
                        producer.topic(name).await.unwrap().send(record("half")).await.unwrap();
                    }
                    producer.commit().await.unwrap();
                    sleep_ms(minikafka_runtime::random() % 100).await;
                }
            };
            let _tellers = Vec::from_iter((0..5).map(|number| spawn(transfer(there.clone(), format!("x{number}")))));
            sleep_ms(5000).await;
            for _ in 0..10 {
                await_restore_point(original).await;
                let from = original.image().cluster_id.clone();
                beside(original, async |world| {
                    world.use_store(store);
                    world.edit_settings(|config| config.bucket.usage = BucketUse::ReadOnly);
                    let here = restore(&world, None).await;
                    let halves = [values(&here).await.len(), read_all(&here, "quick", 0).await.unwrap().len()];
                    assert!(halves[0] == halves[1] && halves[0] > 0, "a transaction of {from} is torn: {halves:?}");
                })
                .await;
            }
        })
    });
}

#[test]
fn requests_grow_with_brokers_and_not_with_partitions() {
    simulate(1, Shape::Combined, async |world| {
        let store = minikafka_tests::sim::Store::new(1);
        world.use_store(&store);
        world.edit_settings(|config| config.bucket = Default::default());
        let client = world.client(Duration::from_secs(30)).await;
        world.settle().await;
        client.create_topic("t", 100).await.unwrap();
        let producer = client.producer("t", Default::default()).await.unwrap();
        let before = store.0.lock().requests;
        for _ in 0..12 {
            for partition in 0..100 {
                producer.send_to(partition, record("a")).await.unwrap();
            }
            sleep_ms(5000).await;
        }
        let requests = store.0.lock().requests - before;
        assert!((20..50).contains(&requests), "{requests} requests in a minute");
        assert!(wall_ms() - world.status(1).await.restore_point.unwrap() < 12_000);
    });
}
