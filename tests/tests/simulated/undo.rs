//! Bringing a deleted topic back.

use crate::tiers::{EVICTING, await_evicted, numbered, tiered, with_bucket_and_topic, write_numbered};
use crate::transactions::{await_values, producer, put};
use crate::*;
use minikafka_log::Disk;
use minikafka_runtime::sleep_ms;
use minikafka_tests::sim::{Store, Weather, simulate_accepting_loss};
use minikafka_types::Code;
use minikafka_types::guards::{Guard, proven_by};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::Path;

async fn restore(client: &Client, name: &str, new_name: &str) -> Result<RestoreTopicResponse> {
    client.call(RestoreTopicRequest { name: name.into(), new_name: new_name.into(), retry_token: 1 }).await
}

fn kept_on(world: &World, id: NodeNumber) -> usize {
    world.disk(id).list(Path::new("/")).unwrap().iter().filter(|name| name.ends_with(".kept")).count()
}

async fn await_none_kept(world: &World, id: NodeNumber) {
    until(10_000, async || (kept_on(world, id) == 0).then_some(()).ok_or(format!("node {id} keeps a topic"))).await;
}

async fn commit(client: &Client, offset: i64) {
    let offset = GroupOffset { topic: "t".into(), offset, ..Default::default() };
    client.set_group_offsets("g", vec![offset]).await.unwrap();
}

async fn committed(client: &Client) -> Vec<String> {
    let offsets = client.call(FetchOffsetsRequest { group: "g".into() }).await.unwrap().offsets;
    offsets.iter().map(|at| format!("{} {}", at.topic, at.offset)).collect()
}

async fn run_short(world: &World, ids: &[NodeNumber]) {
    for id in ids {
        world.disk(*id).set_full(true);
        await_none_kept(world, *id).await;
        world.disk(*id).set_full(false);
    }
    sleep_ms(1000).await;
}

#[test]
fn a_deleted_topic_comes_back_with_its_settings_and_offsets_through_power_cuts() {
    for seed in 0..12 {
        simulate(seed, Shape::Combined, async |world| {
            let client = &with_topic(&world, &[("retention.ms", "-1")]).await;
            write_numbered(client, 0..50).await;
            commit(client, 20).await;
            client.delete_topic("t").await.unwrap();
            sleep_ms(seed * seed).await;
            cut_power_everywhere(&world).await;
            client.create_topic_with(pinned("t", &[1, 2, 3], &[])).await.unwrap();
            write(client, "of the second").await;
            assert!(committed(client).await.is_empty());
            assert_eq!(restore(client, "t", "").await.unwrap_err().code, Code::TopicAlreadyExists);
            restore(client, "t", "old").await.unwrap();
            assert_eq!(committed(client).await, ["old 20"]);
            client.erase_topic("t").await.unwrap();
            client.delete_topic("old").await.unwrap();
            sleep_ms(if seed == 0 { 120_000 } else { 0 }).await;
            restore(client, "old", "t").await.unwrap();
            cut_power_everywhere(&world).await;
            let client = &world.client(Duration::from_secs(30)).await;
            write_numbered(client, 50..60).await;
            assert_eq!(values(client).await, numbered(0..60));
            assert_eq!(committed(client).await, ["t 20"]);
            assert_eq!(client.topic("t").await.unwrap().configs["retention.ms"], "-1");
        });
    }
}

#[test]
fn a_broker_that_slept_through_the_deletion_and_the_restore_takes_the_new_name() {
    scenario(Shape::Split, &[], async |world, client| {
        write_numbered(client, 0..10).await;
        world.kill(1);
        write_numbered(client, 10..20).await;
        client.delete_topic("t").await.unwrap();
        restore(client, "t", "back").await.unwrap();
        world.settle().await;
        let names = world.disk(1).list(Path::new("/")).unwrap();
        assert!(names.contains(&"back-0".into()) && !names.contains(&"t-0".into()), "{names:?}");
        assert_eq!(read_all(client, "back", 0).await.unwrap().len(), 20);
    });
}

#[test]
fn a_topic_is_restored_from_the_disks_that_had_room_and_never_as_an_empty_one() {
    proven_by(Guard::RestoreFromHolders, "is in sync with 0..0", || {
        scenario(Shape::Split, &[], async |world, client| {
            write_numbered(client, 0..20).await;
            client.delete_topic("t").await.unwrap();
            run_short(world, &[1, 2]).await;
            restore(client, "t", "").await.unwrap();
            world.settle().await;
            assert_eq!(values(client).await, numbered(0..20));

            client.delete_topic("t").await.unwrap();
            run_short(world, &[1, 2, 3]).await;
            assert!(restore(client, "t", "").await.unwrap_err().message.contains("complete copy of partition 0"));
        });
    });
}

#[test]
fn the_files_go_when_the_delay_is_over_or_at_once_if_asked() {
    simulate(1, Shape::Combined, async |world| {
        world.edit_settings(|config| config.policy.delete_delay_ms = 60_000);
        let client = &with_topic(&world, &[]).await;
        client.delete_topic("t").await.unwrap();
        sleep_ms(55_000).await;
        assert_eq!(kept_on(&world, 1), 1);
        await_none_kept(&world, 1).await;
        assert_eq!(restore(client, "t", "").await.unwrap_err().code, Code::ResourceNotFound);

        client.create_topic("t", 1).await.unwrap();
        client.delete_topic("t").await.unwrap();
        client.erase_topic("t").await.unwrap();
        await_none_kept(&world, 1).await;
    });
}

async fn end_transactions_while_it_is_deleted(world: &Arc<World>, client: &Client) {
    let mut aborting = producer(client, "a").await;
    let mut committing = producer(client, "b").await;
    let mut lasting = producer(client, "c").await;
    put(&mut aborting, "t", "aborted").await;
    put(&mut committing, "t", "committed").await;
    put(&mut lasting, "t", "lasting").await;
    write(client, "plain").await;
    client.delete_topic("t").await.unwrap();
    aborting.abort().await.unwrap();
    committing.commit().await.unwrap();
    sleep_ms(1000).await;
    assert_eq!(restore(client, "t", "").await.unwrap().lacks_last_records, Some(false));
    put(&mut aborting, "t", "next").await;
    aborting.commit().await.unwrap();
    put(&mut committing, "t", "regretted").await;
    cut_power_everywhere(world).await;
    committing.abort().await.unwrap();
    lasting.commit().await.unwrap();
    await_values(client, &["committed", "lasting", "plain", "next"]).await;
}

#[test]
fn a_transaction_that_ended_while_its_topic_was_deleted_keeps_its_outcome() {
    proven_by(Guard::EndMissedTransactions, "readers get [\"aborted\", \"lasting\"", || {
        scenario(Shape::Split, &[], end_transactions_while_it_is_deleted);
    });
    tiered(&[], async |world, client, _| end_transactions_while_it_is_deleted(world, client).await);
}

#[test]
fn a_topic_from_the_bucket_has_its_offsets_and_every_write_that_raced_with_its_deletion() {
    proven_by(Guard::SealBeforeLastUpload, "acknowledged writes are missing", || {
        tiered(&[], async |world, client, _| {
            write_numbered(client, 0..50).await;
            commit(client, 20).await;
            let write_until_refused = async {
                let mut count = 50;
                while write_at(world, 1, write_of("late")).await.is_ok() {
                    count += 1;
                }
                count
            };
            let (count, deleted) = tokio::join!(write_until_refused, client.delete_topic("t"));
            deleted.unwrap();
            sleep_ms(120_000).await;
            assert_eq!(kept_on(world, 1), 0);
            assert_eq!(restore(client, "t", "old").await.unwrap().lacks_last_records, Some(false));
            assert_eq!(committed(client).await, ["old 20"]);
            client.delete_topic("old").await.unwrap();
            restore(client, "old", "t").await.unwrap();
            assert!(values(client).await.len() >= count, "acknowledged writes are missing");
            cut_power_everywhere(world).await;
            assert_eq!(committed(client).await, ["t 20"]);
        });
    });
}

#[test]
fn what_the_bucket_lacks_comes_from_the_disks_and_without_those_no_group_skips_a_record() {
    for has_room in [true, false] {
        simulate_accepting_loss(1, Shape::Split, async |world| {
            world.use_store(&Store::new(1));
            let client = &with_bucket_and_topic(&world, &[EVICTING]).await;
            write_numbered(client, 0..200).await;
            await_evicted(client, 200).await;
            world.set_weather(Weather::Gone);
            write_numbered(client, 200..210).await;
            commit(client, 210).await;
            client.delete_topic("t").await.unwrap();
            world.set_weather(Weather::Fair);
            run_short(&world, if has_room { &[] } else { &[1, 2, 3] }).await;
            assert_eq!(restore(client, "t", "").await.unwrap().lacks_last_records, Some(!has_room));
            let end = if has_room { 210 } else { 200 };
            write_numbered(client, end..230).await;
            sleep_ms(100_000).await;
            assert_eq!(values(client).await, numbered(0..230));
            assert_eq!(committed(client).await, [format!("t {end}")]);
        });
    }
}

#[test]
fn a_share_group_goes_on_in_a_topic_that_is_restored_under_another_name() {
    tiered(&[], async |_, client, _| {
        write_numbered(client, 0..10).await;
        let offsets = vec![GroupOffset { topic: "t".into(), offset: 4, ..Default::default() }];
        client.call(ResetShareOffsetsRequest { group: "g".into(), offsets, ..Default::default() }).await.unwrap();
        client.delete_topic("t").await.unwrap();
        restore(client, "t", "old").await.unwrap();
        let offsets = client.call(DescribeGroupRequest { group: "g".into() }).await.unwrap().offsets;
        assert_eq!(Vec::from_iter(offsets.iter().map(|at| (&*at.topic, at.offset))), [("old", 4)]);
    });
}

/// Each transaction writes one value to `t` and to `witness`. A third of them abort.
async fn write_pairs(world: &World, client: &Client, id: &str, is_over: &Cell<bool>) {
    let mut numbers = 0..;
    while !is_over.get() {
        let Ok(mut producer) = client.transactional_producer(id, Default::default()).await else { continue };
        let mut transact = async || -> Result<()> {
            let value = format!("{id} {}", numbers.next().unwrap());
            for topic in ["t", "witness"] {
                producer.topic(topic).await?.send(record(&value)).await?.await?;
            }
            sleep_ms(world.draw(|random| random.u64(..400))).await;
            if world.draw(|random| random.u8(..3)) == 0 { producer.abort().await } else { producer.commit().await }
        };
        while transact().await.is_ok() && !is_over.get() {}
        sleep_ms(50).await;
    }
    // This ends what is open.
    client.transactional_producer(id, Default::default()).await.unwrap();
}

async fn delete_and_restore_through_crashes(world: &Arc<World>, client: &Client) {
    let pause = async || {
        let victim = world.draw(|random| random.i32(1..=9));
        if victim <= 3 {
            world.cut_power(victim);
        }
        sleep_ms(world.draw(|random| random.u64(..700))).await;
        world.heal();
    };
    for retry_token in 1..=8 {
        pause().await;
        client.delete_topic("t").await.unwrap();
        pause().await;
        let request = RestoreTopicRequest { name: "t".into(), retry_token, ..Default::default() };
        let restored = until(30_000, async || client.call(request.clone()).await.map_err(|error| error.message)).await;
        assert_ne!(restored.lacks_last_records, Some(true));
    }
}

#[test]
fn no_transaction_is_torn_by_deleting_and_restoring_one_of_its_topics() {
    // In this one it is deleted while its only complete copy is in doubt.
    const FIRST_SEED: u64 = 26;
    for seed in (FIRST_SEED..).take(std::env::var("RESTORE_SEEDS").map_or(6, |count| count.parse().unwrap())) {
        simulate(seed, Shape::Split, async |world| {
            if seed % 2 == 1 {
                world.use_store(&Store::new(seed));
            }
            let client = &with_topic(&world, &[]).await;
            client.create_topic("witness", 1).await.unwrap();
            let is_over = Cell::new(false);
            let undo = async {
                delete_and_restore_through_crashes(&world, client).await;
                sleep_ms(2000).await;
                is_over.set(true);
            };
            let writers = ["a", "b"].map(|id| write_pairs(&world, client, id, &is_over));
            tokio::join!(undo, futures::future::join_all(writers));
            world.settle().await;
            write(client, "last").await;
            let committed = async |topic| {
                let records = read_all(client, topic, 0).await.unwrap();
                BTreeSet::from_iter(records.into_iter().filter_map(|record| record.value))
            };
            let mut expected = committed("witness").await;
            expected.insert("last".into());
            assert!(expected.len() > 3);
            assert_eq!(committed("t").await, expected);
        });
    }
}
