//! Slow is not dead.

use crate::*;
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::guards::{Guard, proven_by};

/// The texts of the events of these kinds after the one numbered `after`.
fn events(world: &World, after: u64, kinds: &[&str]) -> Vec<String> {
    let image = world.image();
    let wanted = image.events.iter().filter(|event| event.sequence > after && kinds.contains(&event.kind.as_str()));
    wanted.map(|event| event.text.clone()).collect()
}

fn bear_resets(shape: Shape, round_trip_ms: u64) {
    scenario(shape, &[], async |world, client| {
        let before = world.image().last_event();
        world.set_round_trip(round_trip_ms);
        for _ in 0..15 {
            sleep_ms(world.draw(|random| random.u64(2000..3000))).await;
            world.break_connections(world.image().controller.id.0);
            write(client, "a").await;
        }
        assert_eq!(events(world, before, &["broker_fenced", "controller_changed", "leader_changed"]), [""; 0]);
    });
}

#[test]
fn c11_long_round_trips_and_resets_fence_nobody_and_elect_nobody() {
    proven_by(Guard::FitGraceToRoundTrip, "became the controller", || bear_resets(Shape::Combined, 20));
    bear_resets(Shape::Combined, 110);
    bear_resets(Shape::Combined, 200);
    bear_resets(Shape::Split, 200);
}

#[test]
fn c11_a_cluster_is_founded_and_fails_over_at_a_long_round_trip() {
    simulate(1, Shape::Combined, async |world| {
        world.set_round_trip(200);
        world.settle().await;
        let client = world.client(Duration::from_secs(30)).await;
        client.create_topic("t", 1).await.unwrap();
        world.kill(world.image().controller.id.0);
        write(&client, "a").await;
    });
}

#[test]
fn a_controller_that_hangs_is_replaced_before_its_broker_times_out() {
    scenario(Shape::Combined, &[], async |world, _| {
        let hung = world.image().controller.id;
        let since = now_ms();
        world.host(hung.0).unwrap().pause();
        until(10_000, async || (!world.image().is_live(hung)).then_some(()).ok_or("it is live".into())).await;
        assert!(now_ms() - since < 2200, "{} simulated ms", now_ms() - since);
    });
}

#[test]
fn r14_a_burst_over_thin_links_keeps_its_leader_and_every_record() {
    proven_by(Guard::KeepSlowFollowers, "NotEnoughReplicas", || {
        scenario(Shape::Split, &[], async |world, client| {
            let before = world.image().last_event();
            world.limit_replication(400_000);
            for _ in 0..60 {
                let request = ProduceRequest { acks: Acks::Leader.into(), ..write_of(&"x".repeat(100_000)) };
                write_at(world, 1, request).await.unwrap();
            }
            until(14_000, async || {
                let warnings = world.status(2).await.warnings;
                warnings.iter().any(|found| found.what.contains("more slowly")).then_some(()).ok_or("no warning".into())
            })
            .await;
            write_at(world, 1, write_of("last")).await.unwrap();
            assert_eq!(values(client).await.len(), 61);
            assert!(events(world, before, &["isr_changed"]).iter().all(|text| !text.contains("-> [1]")));
            assert_eq!(events(world, before, &["leader_changed"]), [""; 0]);
        });
    });
}

#[test]
fn r14_one_huge_batch_commits_and_holds_up_no_other_partition() {
    proven_by(Guard::SendInParts, "did not confirm the write", || {
        scenario(Shape::Split, &[], async |world, client| {
            client.create_topic_with(pinned("big", &[1, 2, 3], &[("max.message.bytes", "20000000")])).await.unwrap();
            let before = world.image().last_event();
            world.limit_replication(1_500_000);
            let huge = write_at(world, 1, ProduceRequest { topic: "big".into(), ..write_of(&"x".repeat(12_000_000)) });
            let small = async {
                for _ in 0..4 {
                    sleep_ms(100).await;
                    write_at(world, 1, ProduceRequest { timeout_ms: 3500, ..write_of("a") }).await.unwrap();
                }
            };
            futures::join!(huge, small).0.unwrap();
            assert_eq!(events(world, before, &["leader_changed"]), [""; 0]);
        });
    });
}
