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
            world.break_connections(world.image().controller.id);
            write(client, "a").await;
        }
        assert_eq!(events(world, before, &["broker_fenced", "controller_changed", "leader_changed"]), [""; 0]);
    });
}

#[test]
fn c11_long_round_trips_and_resets_fence_nobody_and_elect_nobody() {
    proven_by(Guard::FitGraceToRoundTrip, || bear_resets(Shape::Combined, 20));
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
        world.kill(world.image().controller.id);
        write(&client, "a").await;
    });
}

#[test]
fn a_controller_that_hangs_is_replaced_before_its_broker_times_out() {
    scenario(Shape::Combined, &[], async |world, _| {
        let (hung, since) = (world.image().controller.id, now_ms());
        world.host(hung).unwrap().pause();
        until(10_000, async || (!world.image().is_live(hung)).then_some(()).ok_or("it is live".into())).await;
        assert!(now_ms() - since < 2200, "{} simulated ms", now_ms() - since);
    });
}
