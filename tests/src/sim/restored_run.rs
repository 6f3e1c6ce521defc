//! One seed's worth of random faults under load, after which the cluster is destroyed and a new one is restored.

use super::random_run::{Faults, await_no_problems, use_bucket};
use super::{Trace, Weather, World, beside, simulate};
use crate::bank::Bank;
use crate::workload::Workload;
use crate::{Durability, Shape, until};
use minikafka_client::{Client, api::*};
use minikafka_runtime::{now_ms, sleep_ms, wall_ms};
use std::{sync::Arc, time::Duration};

const FAULTS: usize = 8;

pub fn restored_run(seed: u64) -> Trace {
    simulate(seed, Shape::Combined, run)
}

/// Returns once a point has been begun and finished since the call, whatever the nodes' clocks say.
pub async fn await_restore_point(world: &World) {
    let latest = || world.image().bucket.own.and_then(|bucket| bucket.restore_point);
    for _ in 0..2 {
        let known = latest();
        until(120_000, async || {
            (latest() != known).then_some(()).ok_or(format!("the restore point stays at {known:?}"))
        })
        .await;
    }
}

/// Fills `world`, which must be new, from the one backup in its store.
pub async fn restore(world: &Arc<World>, before: Option<i64>) -> Client {
    let client = world.client(Duration::from_secs(60)).await;
    world.settle().await;
    let request = RestoreClusterRequest { execute: true, before, retry_token: wall_ms() as u64, ..Default::default() };
    client.call(request).await.unwrap();
    client
}

pub(super) async fn suffer(world: &Arc<World>, mut faults: Faults, count: usize) {
    for _ in 0..count {
        sleep_ms(world.draw(|random| [random.u64(..500), random.u64(..4000)][random.usize(..2)])).await;
        faults.inject().await;
    }
    world.heal();
    world.settle_with_all_disks().await;
}

async fn run(original: Arc<World>) {
    let store = use_bucket(&original);
    let clients = [original.client(Duration::from_secs(30)).await, original.client(Duration::from_secs(3)).await];
    original.settle().await;
    let load = Workload::start(&clients, Durability::Default, 60).await;
    let bank = Bank::start(&clients, Durability::Default, 100).await;
    suffer(&original, Faults::new(&original, &clients[1], Durability::Default), FAULTS).await;
    let safe_until = now_ms();
    let committed = bank.committed();
    await_restore_point(&original).await;
    original.set_weather(original.draw(|random| random.choice([Weather::Fair, Weather::Flaky])).unwrap());
    sleep_ms(original.draw(|random| random.u64(..5000))).await;
    for id in original.ids() {
        original.kill(id);
    }
    original.set_weather(Weather::Fair);
    let (history, books) = (load.abandon(safe_until), bank.abandon(&committed));

    beside(&original, async |world| {
        world.use_store(&store);
        let client = restore(&world, None).await;
        // It goes on from its own disks, and collects its garbage.
        if original.draw(fastrand::Rng::bool) {
            original.heal();
        }
        suffer(&world, Faults::new(&world, &client, Durability::Default), FAULTS / 2).await;
        crate::workload::judge(&history, &client).await;
        crate::bank::judge_restored(books, &client).await;
        await_no_problems(&client).await;
    })
    .await;
}
