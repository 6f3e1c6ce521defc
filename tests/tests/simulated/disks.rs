//! Nodes with two disks: one that fails, hangs, fills or is missing takes out only its own replicas.

use crate::*;
use minikafka_log::{Disk, Failing, MemoryDisk};
use minikafka_runtime::{DiskAccess, now_ms, sleep_ms};
use minikafka_tests::healthy;
use minikafka_tests::sim::{DISK_PATHS, simulate_accepting_loss};
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::{Code, NodeId};
use std::path::Path;

/// On broker 1, `t` is on the first disk, with the metadata log, and `other` on the second. It leads both.
async fn with_two_disks(world: &Arc<World>) -> Client {
    world.use_both_disks();
    let client = with_topic(world, &[]).await;
    client.create_topic_with(pinned("other", &[1, 2, 3], &[])).await.unwrap();
    assert_eq!([copies(world, 1, "t"), copies(world, 1, "other")], [[true, false], [false, true]]);
    write(&client, "a").await;
    // The level that allows several disks is remembered.
    sleep_ms(1000).await;
    client
}

fn two_disks(shape: Shape, script: impl AsyncFnOnce(&Arc<World>, &Client)) {
    simulate(1, shape, async |world| script(&world, &with_two_disks(&world).await).await);
}

/// Whether each disk of a node has a directory for the first partition of `topic`.
fn copies(world: &World, id: NodeNumber, topic: &str) -> [bool; 2] {
    [0, 1].map(|place| world.disks(id)[place].list(&Path::new(DISK_PATHS[place]).join(format!("{topic}-0"))).is_ok())
}

async fn await_copies(world: &World, topic: &str, wanted: [bool; 2]) {
    until(30_000, async || {
        Some(copies(world, 1, topic)).filter(|found| *found != wanted).map_or(Ok(()), |found| Err(format!("{found:?}")))
    })
    .await;
}

async fn disks(client: &Client) -> Vec<DiskInfo> {
    client.call(DescribeReplicasRequest { broker: 1, ..Default::default() }).await.unwrap().disks
}

async fn alter(client: &Client, place: usize, action: DiskAction) -> Result<Done> {
    client.call(AlterDiskRequest { broker: 1, path: DISK_PATHS[place].into(), action: action.into() }).await
}

async fn move_to(client: &Client, place: usize) {
    move_topic_to(client, "t", place).await;
}

async fn move_topic_to(client: &Client, topic: &str, place: usize) {
    let path = DISK_PATHS[place].into();
    client.call(MoveReplicaRequest { broker: 1, topic: topic.into(), partition: 0, path }).await.unwrap();
}

fn assert_other_is_untouched(world: &World) {
    let other = world.image().topic("other").unwrap().partitions[0].clone();
    assert_eq!((other.leader, other.partition_epoch), (Some(NodeId(1)), 0));
}

async fn write_within(client: &Client, value: &str, limit_ms: u64) {
    let began = now_ms();
    write(client, value).await;
    assert!(now_ms() - began < limit_ms, "the write took {} ms", now_ms() - began);
}

fn restart(world: &Arc<World>, id: NodeNumber) {
    world.kill(id);
    world.start(id);
}

#[test]
fn j1_a_failed_disk_takes_out_only_its_replicas_and_the_node_recovers_its_vote() {
    for failing in [Failing::Writes, Failing::Syncs] {
        two_disks(Shape::Combined, async |world, client| {
            let node = world.node(1).unwrap();
            let raft_id = node.readiness.raft_id();
            world.disk(1).set_failing(&[failing]);
            write_within(client, "b", 1000).await;
            assert!(world.problem(2, "node 1 has lost its disk at / (").await.advice.contains("disk forget 1"));
            world.settle().await;
            assert!(Arc::ptr_eq(&node, &world.node(1).unwrap()) && node.readiness.raft_id() != raft_id);
            assert_other_is_untouched(world);
            let found = disks(client).await;
            assert_eq!((found[0].state(), found[0].free_bytes), (DiskState::Failed, None));
            assert_eq!((found[1].replicas, found[1].holds_metadata), (2, true));

            alter(client, 0, DiskAction::Forget).await.unwrap();
            healthy(client, 3).await;
            world.kill(2);
            write(client, "c").await;
            assert_eq!(values(client).await, ["a", "b", "c"]);
        });
    }
}

#[test]
fn j1_a_disk_that_hangs_steps_back_and_is_given_up_only_if_that_lasts() {
    for (hang_ms, end) in [(3400, DiskState::Online), (600_000, DiskState::Failed)] {
        two_disks(Shape::Split, async |world, client| {
            for access in DiskAccess::ALL {
                world.host(1).unwrap().stall_access(DISK_PATHS[0].as_ref(), access, Duration::from_millis(hang_ms));
            }
            let began = now_ms();
            write_at(world, 1, ProduceRequest { topic: "other".into(), ..write_of("x") }).await.unwrap();
            assert!(now_ms() - began < 100);
            write_within(client, "b", 3000).await;
            sleep_ms(10_000).await;
            world.settle().await;
            assert_other_is_untouched(world);
            assert_eq!(disks(client).await[0].state(), end);
        });
    }
}

#[test]
fn j1_the_replicas_of_a_full_disk_step_back_and_move_to_one_with_room() {
    two_disks(Shape::Split, async |world, client| {
        world.disk(1).set_full(true);
        write_within(client, &"b".repeat(20_000), 400).await;
        await_copies(world, "t", [false, true]).await;
        world.settle().await;
        assert_other_is_untouched(world);
        assert_eq!(values(client).await.len(), 2);
    });
}

/// Broker 1 restarts without the disk that has the only copy of `t`, which is returned.
async fn lose_the_only_copy(world: &Arc<World>, client: &Client) -> MemoryDisk {
    client.call(ReassignRequest { topic: "t".into(), partition: 0, to: vec![1], cancel: false }).await.unwrap();
    partition_where(world, |partition| partition.replicas.len() == 1).await;
    world.kill(1);
    let disk = world.mount_at(1, 0, MemoryDisk::default());
    world.start(1);
    sleep_ms(5000).await;
    disk
}

#[test]
fn j2_an_unmounted_path_is_not_formatted_and_its_replicas_are_waited_for() {
    let test = || {
        simulate_accepting_loss(1, Shape::Split, async |world| {
            let client = with_two_disks(&world).await;
            let disk = lose_the_only_copy(&world, &client).await;
            assert!(world.disk(1).list(Path::new("/")).unwrap().is_empty(), "it was formatted");
            assert_eq!(partition_where(&world, |_| true).await.leader, None, "an empty copy leads");
            world.problem(2, "as if it were not mounted").await;
            assert!(alter(&client, 0, DiskAction::Forget).await.unwrap_err().message.contains("t/0"));

            world.kill(1);
            world.mount(1, disk);
            world.settle().await;
            assert_eq!(values(&client).await, ["a"]);
            healthy(&client, 6).await;
        });
    };
    proven_by(Guard::KeepUnmountedPath, "it was formatted", test);
    proven_by(Guard::AwaitLostReplicas, "an empty copy leads", test);
}

#[test]
fn a_lost_disk_is_replaced_once_an_operator_has_accepted_the_loss() {
    simulate_accepting_loss(1, Shape::Split, async |world| {
        let client = with_two_disks(&world).await;
        let old = lose_the_only_copy(&world, &client).await;
        client.call(ElectRequest { topic: "t".into(), partition: Some(0), accept_data_loss: true }).await.unwrap();
        write(&client, "b").await;
        alter(&client, 0, DiskAction::Forget).await.unwrap();
        restart(&world, 1);
        world.settle().await;
        assert_eq!(values(&client).await, ["b"]);
        assert_eq!(Vec::from_iter(disks(&client).await.iter().map(DiskInfo::state)), [DiskState::Online; 2]);

        world.kill(1);
        world.mount(1, old);
        world.start(1);
        world.await_note("this node has given it up").await;
    });
}

#[test]
fn j3_a_disk_that_returns_does_not_bring_an_old_copy_back() {
    proven_by(Guard::PreferLaterPlacement, "[true, false]", || {
        two_disks(Shape::Split, async |world, client| {
            world.disk(1).set_failing(&[Failing::Syncs]);
            write(client, "b").await;
            await_copies(world, "t", [true, true]).await;
            world.settle().await;
            world.heal();
            restart(world, 1);
            await_copies(world, "t", [false, true]).await;
            healthy(client, 6).await;
        });
    });
}

#[test]
fn j3_a_crash_at_any_point_of_a_move_leaves_exactly_one_replica() {
    two_disks(Shape::Split, async |world, client| {
        client.call(ReassignRequest { topic: "t".into(), partition: 0, to: vec![1], cancel: false }).await.unwrap();
        partition_where(world, |partition| partition.replicas.len() == 1).await;
        let mut moves = 0;
        for delay_ms in 0..60 {
            let target = usize::from(copies(world, 1, "t")[0]);
            move_to(client, target).await;
            tokio::join!(write(client, "x"), async {
                sleep_ms(delay_ms).await;
                world.cut_power(1);
                world.settle().await;
            });
            let found = copies(world, 1, "t");
            assert!(found[0] != found[1], "after {delay_ms} ms the disks have {found:?}");
            assert_eq!(values(client).await.len() as u64, delay_ms + 2);
            moves += usize::from(found[target]);
        }
        assert!((5..55).contains(&moves), "{moves} of the cuts came after the move");
    });
}

#[test]
fn j4_disks_are_known_by_id_and_a_clash_is_refused_by_name() {
    two_disks(Shape::Split, async |world, client| {
        world.terminate(1);
        world.edit_settings(|config| config.log_dirs.reverse());
        world.settle().await;
        assert!(world.image().events.iter().any(|event| event.text == "broker 1 returned after a clean stop"));
        assert_eq!(values(client).await, ["a"]);

        world.kill(1);
        world.mount_at(1, 1, world.disks(2)[1].clone());
        world.start(1);
        world.await_note("/second: it belongs to node \"2\"").await;
    });
}

#[test]
fn a_drained_disk_is_taken_out_with_no_loss_of_a_vote_or_a_record() {
    for shape in [Shape::Combined, Shape::Single] {
        simulate(1, shape, async |world| {
            world.use_both_disks();
            let client = world.client(Duration::from_secs(30)).await;
            world.settle().await;
            client.create_topic_with(pinned("t", &[1], &[])).await.unwrap();
            write(&client, "a").await;
            let raft_id = world.node(1).unwrap().readiness.raft_id();
            alter(&client, 0, DiskAction::Drain).await.unwrap();
            assert_eq!(alter(&client, 1, DiskAction::Drain).await.unwrap_err().code, Code::InvalidRequest);
            until(30_000, async || {
                let found = disks(&client).await;
                (found[0].state() == DiskState::Drained).then_some(()).ok_or(format!("{found:?}"))
            })
            .await;

            // Something else fills it, and the node has nothing more to do about that.
            world.disk(1).set_full(true);
            world.problem(1, "nearly full").await;
            sleep_ms(3000).await;

            world.cut_power(1);
            world.edit_settings(|config| drop(config.log_dirs.remove(0)));
            world.settle().await;
            assert_eq!(
                (world.node(1).unwrap().readiness.raft_id(), values(&client).await),
                (raft_id, vec!["a".into()])
            );
            healthy(&client, shape.nodes().len()).await;
        });
    }
}

#[test]
fn small_writes_to_many_partitions_share_their_syncs() {
    const PARTITIONS: i32 = 50;
    scenario(Shape::Split, &[], async |world, client| {
        client.create_topic("wide", PARTITIONS).await.unwrap();
        let producer = client.producer("wide", Default::default()).await.unwrap();
        let write_to_all = async || {
            for partition in 0..PARTITIONS {
                producer.send_to(partition, record("x")).await.unwrap();
            }
            producer.flush().await.unwrap();
            sleep_ms(200).await;
            world.disk(1).sync_count()
        };
        let before = write_to_all().await;
        world.host(1).unwrap().stall_access(DISK_PATHS[0].as_ref(), DiskAccess::Sync, Duration::from_millis(300));
        let syncs = write_to_all().await - before;
        assert!((1..10).contains(&syncs), "{syncs} syncs");
    });
}

#[test]
fn a_disk_that_fails_during_a_restore_leaves_the_topic_to_the_other_brokers() {
    two_disks(Shape::Split, async |world, client| {
        client.delete_topic("t").await.unwrap();
        // The controller has the answer of broker 1, and waits for that of broker 3.
        world.block(&[3], &world.ids());
        let fail_disk = async {
            sleep_ms(100).await;
            let node = world.node(1).unwrap();
            world.disk(1).set_failing(&[Failing::Writes, Failing::Syncs]);
            move_topic_to(client, "other", 0).await;
            sleep_ms(500).await;
            assert_eq!(disks(client).await[0].state(), DiskState::Failed);
            assert!(Arc::ptr_eq(&node, &world.node(1).unwrap()) && world.image().topic("t").is_err());
        };
        let restore = client.call(RestoreTopicRequest { name: "t".into(), retry_token: 1, ..Default::default() });
        tokio::join!(restore, fail_disk).0.unwrap();
        write(client, "b").await;
        assert_eq!(values(client).await, ["a", "b"]);
    });
}
