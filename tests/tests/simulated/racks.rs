//! Reading from followers.

use crate::*;
use minikafka_client::{Consumer, ConsumerOptions};
use minikafka_runtime::{sleep_ms, spawn, within};
use minikafka_tests::sim::CLIENT;
use minikafka_types::guards::{Guard, proven_by};

/// The consumer is in the rack of broker 2, and has been sent there.
fn near_a_follower(script: impl AsyncFnOnce(&Arc<World>, &Client, &mut Consumer)) {
    simulate(1, Shape::Split, async |world| {
        world.edit_settings(|config| config.rack = Some(format!("rack-{}", config.id)));
        let client = with_topic(&world, &[]).await;
        write(&client, "first").await;
        let mut options = ConsumerOptions::default();
        options.rack = "rack-2".into();
        let mut consumer = client.consumer("t", options).await.unwrap();
        assert_eq!(next(&mut consumer).await.unwrap(), "first");
        let fetched = async |broker| {
            let traffic = client.call(DescribeTrafficRequest { broker, topic: "t".into() }).await.unwrap();
            traffic
                .topics
                .iter()
                .filter_map(|topic| topic.traffic?.total)
                .map(|total| total.fetched_records)
                .sum::<u64>()
        };
        assert_eq!([fetched(1).await, fetched(2).await], [0, 1]);
        script(&world, &client, &mut consumer).await;
    });
}

async fn next(consumer: &mut Consumer) -> Option<String> {
    let fetched = within(1500, consumer.next_batch()).await?.unwrap().unwrap();
    Some(String::from_utf8_lossy(fetched.records[0].value.as_ref().unwrap()).into())
}

#[test]
fn a_follower_shows_nothing_that_is_not_committed_and_stable() {
    proven_by(Guard::FollowerShowsOnlyCommitted, "too early", || {
        near_a_follower(async |world, client, _| {
            let mut options = ConsumerOptions::default();
            options.rack = "rack-2".into();
            options.start = minikafka_client::Start::End;
            let mut consumer = client.consumer("t", options).await.unwrap();
            world.block(&[3], &[1]);
            let writer = client.clone();
            let written = spawn(async move { write(&writer, "second").await });
            sleep_ms(100).await;
            assert_eq!(next(&mut consumer).await, None, "too early");
            world.heal();
            written.await;
            assert_eq!(next(&mut consumer).await.unwrap(), "second");

            let mut producer = client.transactional_producer("x", Default::default()).await.unwrap();
            producer.topic("t").await.unwrap().send(record("aborted")).await.unwrap().await.unwrap();
            assert_eq!(next(&mut consumer).await, None, "too early");
            producer.abort().await.unwrap();
            write(client, "third").await;
            assert_eq!(next(&mut consumer).await.unwrap(), "third");
        });
    });
}

#[test]
fn a_consumer_leaves_a_follower_that_dies_or_is_cut_off() {
    let cut_off: fn(&World) = |world| world.split(&[2], &[1, 3, 11, 12, 13]);
    let faults: [fn(&World); 3] =
        [|world| world.kill(2), cut_off, |world| world.split(&[2], &[1, 3, 11, 12, 13, CLIENT])];
    for fault in faults {
        near_a_follower(async |world, client, consumer| {
            fault(world);
            write(client, "second").await;
            assert_eq!(next(consumer).await.unwrap(), "second");
        });
    }
}
