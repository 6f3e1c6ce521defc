//! One seed's worth of load, under which most controllers are destroyed, and the rest recover the cluster.

use super::random_run::{Faults, await_no_problems, use_bucket};
use super::restored_run::suffer;
use super::{CLIENT, Trace, World, simulate};
use crate::bank::Bank;
use crate::recoveries::excuse;
use crate::workload::{self, Workload};
use crate::{Durability, NodeNumber, Shape, until};
use minikafka_client::{Client, Result, api::*};
use minikafka_log::{Disk, MemoryDisk};
use minikafka_metadata::Image;
use minikafka_node::Caller;
use minikafka_runtime::{sleep_ms, within};
use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

pub fn recovered_run(seed: u64) -> Trace {
    simulate(seed, if seed.is_multiple_of(3) { Shape::Split } else { Shape::Combined }, run)
}

/// Asks node `id` once, as an operator at its machine would.
pub async fn recover_at(world: &World, id: NodeNumber, request: RecoverQuorumRequest) -> Result<RecoverQuorumResponse> {
    let node = until(30_000, async || world.node(id).ok_or(format!("node {id} is down"))).await;
    let asked = world.host(id).unwrap().spawn(async move { node.call(&Caller::default(), request).await });
    asked.await.unwrap()
}

/// Kills the node, and returns its disk, in whose place it gets an empty one.
pub fn destroy(world: &World, id: NodeNumber) -> MemoryDisk {
    world.kill(id);
    world.mount_at(id, 0, MemoryDisk::default())
}

/// Q3. `lost` is the last that any node knew.
pub fn assert_nothing_is_given_out_again(lost: &Image, recovered: &Image) {
    assert!(recovered.next_producer_id >= lost.next_producer_id, "producer ids are given out again");
    assert!(recovered.version > lost.version && recovered.controller.epoch > lost.controller.epoch);
    for (_, old) in lost.partitions() {
        let new = recovered.partition(old.key()).map(|(_, new)| new.leader_epoch);
        assert!(new.is_none_or(|new| new > old.leader_epoch), "a leader epoch is given out again");
    }
}

struct Disaster {
    world: Arc<World>,
    doomed: Vec<NodeNumber>,
    survivors: Vec<NodeNumber>,
}

impl Disaster {
    /// Most voters or all, and perhaps other brokers, but never the last.
    fn draw(world: &Arc<World>) -> Self {
        let mut doomed = Vec::from_iter(world.image().voters.iter().map(|voter| voter.node().0));
        world.draw(|random| random.shuffle(&mut doomed));
        let has_other_broker = world.ids().iter().any(|id| *id < 10 && !doomed.contains(id));
        if !has_other_broker || world.draw(fastrand::Rng::bool) {
            doomed.truncate(doomed.len() / 2 + 1);
        }
        if world.shape == Shape::Split {
            doomed.extend(&[1, 2][..world.draw(|random| random.usize(..3))]);
        }
        let survivors = world.ids().into_iter().filter(|id| !doomed.contains(id)).collect();
        Self { world: world.clone(), doomed, survivors }
    }

    fn pause_ms(&self) -> u64 {
        self.world.draw(|random| [random.u64(..20), random.u64(..500), random.u64(..6000)][random.usize(..3)])
    }

    fn any_survivor(&self) -> NodeNumber {
        self.world.draw(|random| random.choice(self.survivors.clone())).unwrap()
    }

    /// The doomed may first go on without the others.
    async fn strike(&self) -> Struck {
        let world = &self.world;
        let unlucky = self.any_survivor();
        match world.draw(|random| random.u8(..7)) {
            0 => world.split(&self.doomed, &self.survivors),
            1 => world.cut_power(unlucky),
            2 => world.host(unlucky).unwrap().pause(),
            3 => world.delay_network(50),
            _ => {}
        }
        sleep_ms(self.pause_ms()).await;
        let is_gradual = world.draw(fastrand::Rng::bool);
        let mut struck = Struck { disks: BTreeMap::new(), last_image: world.image() };
        for id in &self.doomed {
            struck.last_image = std::cmp::max_by_key(world.image(), struck.last_image, |image| image.version);
            struck.disks.insert(*id, destroy(world, *id));
            if is_gradual {
                sleep_ms(self.pause_ms()).await;
            }
        }
        sleep_ms(self.pause_ms()).await;
        if world.draw(fastrand::Rng::bool) {
            self.survivors.iter().for_each(|id| world.cut_power(*id));
        }
        struck
    }

    /// Returns the doomed that stay down. One controller must be there.
    fn replace_some(&self) -> Vec<NodeNumber> {
        let world = &self.world;
        world.heal();
        let needs_controller = !self.survivors.iter().any(|id| world.shape.roles(*id).1);
        let mut down = self.doomed[usize::from(needs_controller)..].to_vec();
        down.retain(|_| world.draw(fastrand::Rng::bool));
        down.iter().for_each(|id| world.kill(*id));
        down
    }

    /// Q5: the first tries are killed on their way. Returns all that the plans have named.
    async fn recover(&self) -> Vec<PossibleLoss> {
        let world = &self.world;
        let mut named = Vec::new();
        for kills in (0..=world.draw(|random| random.u8(..3))).rev() {
            sleep_ms(3000).await;
            let asked = self.any_survivor();
            let plan = match recover_at(world, asked, RecoverQuorumRequest::default()).await {
                Err(_) if world.image().generation() > 0 => break,
                plan => plan.unwrap(),
            };
            world.note(format!("the plan: {plan:?}"));
            let request =
                RecoverQuorumRequest { execute: true, accept_data_loss: !plan.losses.is_empty(), retry_token: 0 };
            named.extend(plan.losses);
            let limit_ms = if kills > 0 {
                world.draw(|random| [random.u64(..60), random.u64(..600)][random.usize(..2)])
            } else {
                60_000
            };
            let outcome = within(limit_ms, recover_at(world, asked, request)).await;
            if kills == 0 {
                assert!(outcome.unwrap().unwrap().recovered);
                break;
            }
            let running = world.ids().into_iter().filter(|id| world.host(*id).is_some());
            for id in Vec::from_iter(running.filter(|id| *id == asked || world.draw(fastrand::Rng::bool))) {
                world.cut_power(id);
                world.start(id);
            }
        }
        named
    }

    /// Q1. They may first be a quorum among themselves, where no client reaches them.
    async fn bring_back(&self, returning: BTreeMap<NodeNumber, MemoryDisk>) {
        let world = &self.world;
        let ids = Vec::from_iter(returning.keys().copied());
        if world.draw(fastrand::Rng::bool) {
            world.split(
                &ids,
                &[world.ids().into_iter().filter(|id| !ids.contains(id)).collect(), vec![CLIENT]].concat(),
            );
        }
        for (id, disk) in &returning {
            world.mount(*id, disk.clone());
            world.start(*id);
        }
        sleep_ms(self.pause_ms()).await;
        world.heal();
        world.split(&ids, &[CLIENT]);
        for (id, disk) in returning {
            until(30_000, async || world.host(id).is_none().then_some(()).ok_or(format!("node {id} goes on"))).await;
            world.await_note(&format!("node {id} is of an earlier generation")).await;
            assert!(disk.read("/meta.properties".as_ref()).unwrap().is_some());
            world.wipe(id);
        }
        world.heal();
    }
}

struct Struck {
    disks: BTreeMap<NodeNumber, MemoryDisk>,
    last_image: Arc<Image>,
}

async fn await_all_voters(world: &Arc<World>, count: usize) {
    world.settle().await;
    until(60_000, async || {
        let image = world.image();
        let is_whole = image.voters.len() >= count && image.awaited_voters().is_empty() && image.tally.moving == 0;
        is_whole.then_some(()).ok_or(format!("{:?} vote, and {} partitions move", image.voters, image.tally.moving))
    })
    .await;
}

async fn write_everywhere(client: &Client) {
    for partition in [0, 1] {
        let records = vec![Record::default()];
        let write = ProduceRequest { topic: "kept".into(), partition: Some(partition), records, ..Default::default() };
        client.call(write).await.unwrap();
    }
}

async fn run(world: Arc<World>) {
    if world.draw(|random| random.u8(..3) == 0) {
        use_bucket(&world);
    }
    let clients = [world.client(Duration::from_secs(30)).await, world.client(Duration::from_secs(3)).await];
    world.settle().await;
    let load = Workload::start(&clients, Durability::Default, 60).await;
    let bank = Bank::start(&clients, Durability::Default, 200).await;
    if world.draw(fastrand::Rng::bool) {
        world.start(4);
    }
    suffer(&world, Faults::new(&world, &clients[1], Durability::Default).sparing_disks(), 2).await;
    let disaster = Disaster::draw(&world);
    let voter_count = world.image().voters.len();
    Faults::new(&world, &clients[1], Durability::Default).move_a_partition();
    let Struck { mut disks, last_image } = disaster.strike().await;
    let down = disaster.replace_some();

    let named = disaster.recover().await;
    // Clients that have seen what is lost cannot be held to their promises.
    let going_on = if named.is_empty() {
        Ok((load, bank))
    } else {
        drop(bank);
        Err(load.abandon(u64::MAX))
    };
    let recovered = until(30_000, async || {
        let image = world.image();
        (image.generation() > 0).then_some(image).ok_or("no new generation".to_owned())
    });
    assert_nothing_is_given_out_again(&last_image, &*recovered.await);
    disks.retain(|id, _| down.contains(id));
    disaster.bring_back(disks).await;
    await_all_voters(&world, voter_count).await;
    match going_on {
        Ok((load, bank)) => {
            tokio::join!(load.finish(&clients[0]), bank.finish(&clients[0]));
            await_no_problems(&clients[0]).await;
        }
        Err(mut history) => {
            excuse(&mut history, &named);
            workload::judge(&history, &clients[0]).await;
            write_everywhere(&clients[0]).await;
        }
    }
}
