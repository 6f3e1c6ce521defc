use crate::*;
use minikafka_log::Disk;
use minikafka_runtime::sleep_ms;
use minikafka_types::NodeId;
use minikafka_types::guards::{Guard, proven_by};
use std::path::Path;

fn others(id: NodeNumber) -> Vec<NodeNumber> {
    Shape::Split.nodes().into_iter().filter(|other| *other != id).collect()
}

fn standby(world: &World) -> NodeNumber {
    (11..=13).find(|id| *id != world.image().controller.id.0).unwrap()
}

fn fencings(world: &World) -> usize {
    world.image().events.iter().filter(|event| event.kind == "broker_fenced").count()
}

#[test]
fn c1_c5_a_paused_controller_is_replaced_and_harms_nothing_when_it_wakes() {
    scenario(Shape::Split, &[], async |world, client| {
        let old = world.image().controller;
        world.host(old.id.0).unwrap().pause();
        sleep_ms(10_000).await;
        let new = world.image().controller;
        world.heal();
        sleep_ms(10_000).await;
        assert!(new.epoch > old.epoch && world.image().controller == new && fencings(world) == 0);
        write(client, "a").await;
    });
}

#[test]
fn a_broker_that_refuses_connections_is_fenced_without_its_grace_and_one_that_takes_them_is_not() {
    simulate(1, Shape::Split, async |world| {
        world.edit_settings(|config| config.policy.reconnect_grace_ms = 1500);
        with_topic(&world, &[]).await;
        world.break_connections(2);
        sleep_ms(3000).await;
        assert_eq!(fencings(&world), 0);
        world.kill(2);
        sleep_ms(100).await;
        assert_eq!(fencings(&world), 1);
    });
}

#[test]
fn c2_a_voter_that_was_cut_off_does_not_unseat_the_controller() {
    proven_by(Guard::PreVote, "left: Controller", || {
        scenario(Shape::Split, &[], async |world, _| {
            let before = world.image().controller;
            let outcast = standby(world);
            world.split(&[outcast], &others(outcast));
            sleep_ms(10_000).await;
            world.heal();
            sleep_ms(10_000).await;
            assert_eq!(world.image().controller, before);
        });
    });
}

#[test]
fn c2_a_controller_that_can_send_but_not_hear_resigns() {
    scenario(Shape::Split, &[], async |world, client| {
        let deaf = world.image().controller.id.0;
        world.block(&others(deaf), &[deaf]);
        sleep_ms(8000).await;
        assert!(world.image().controller.id != NodeId(deaf) && fencings(world) == 0);
        client.create_topic("u", 1).await.unwrap();
    });
}

#[test]
fn c3_a_wiped_voter_does_not_count_until_it_has_caught_up() {
    proven_by(Guard::VotersByDirectory, "must not form a quorum", || {
        scenario(Shape::Split, &[], async |world, client| {
            world.kill(13);
            client.create_topic("missed", 1).await.unwrap();
            world.kill(11);
            world.wipe(12);
            for id in [12, 13] {
                world.start(id);
            }
            sleep_ms(15_000).await;
            assert!(
                [12, 13].into_iter().all(|id| world.node(id).unwrap().readiness.unreadiness().is_some()),
                "they must not form a quorum"
            );
            world.settle().await;
            world.kill(11);
            client.delete_topic("missed").await.unwrap();
        });
    });
}

#[test]
fn c8_jumps_of_the_wall_clock_change_nothing() {
    scenario(Shape::Combined, &[], async |world, client| {
        let version = world.image().version;
        for (id, hours) in [(1, 100), (2, -100), (3, 24)] {
            world.host(id).unwrap().jump_wall_clock(hours * 3_600_000);
            write(client, "a").await;
            sleep_ms(6000).await;
        }
        assert_eq!(world.image().events.back().unwrap().kind, "topic_created", "since version {version}");
    });
}

#[test]
fn a_node_that_missed_many_changes_catches_up_from_a_snapshot() {
    scenario(Shape::Combined, &[], async |world, client| {
        world.kill(3);
        for number in 0..500 {
            let set = [("retention.ms".into(), format!("{}", 1_000_000 + number))].into();
            client.call(AlterTopicRequest { name: "t".into(), set, ..Default::default() }).await.unwrap();
        }
        world.settle().await;
        for id in 1..=3 {
            world.kill(id);
        }
        for id in [2, 3] {
            world.start(id);
        }
        write(client, "a").await;
        assert_eq!(client.topic("t").await.unwrap().configs["retention.ms"], "1000499");
    });
}

#[test]
fn a_move_survives_the_death_of_the_controller_the_source_or_the_target() {
    for victim in [0, 1, 4] {
        scenario(Shape::Split, &[], async |world, client| {
            write(client, "a").await;
            world.start(4);
            world.settle().await;
            world.split(&[4], &[1, 2, 3]);
            client.call(ReassignRequest { topic: "t".into(), to: vec![4, 2, 3], ..Default::default() }).await.unwrap();
            world.kill(if victim == 0 { world.image().controller.id.0 } else { victim });
            sleep_ms(1000).await;
            world.heal();
            partition_where(world, |state| state.replicas == [4, 2, 3].map(NodeId) && state.leader == Some(NodeId(4)))
                .await;
            assert_eq!(values(client).await, ["a"]);
            await_no_partitions(world, 1).await;
        });
    }
}

#[test]
fn d5_a_power_cut_on_every_voter_keeps_every_acknowledged_change() {
    proven_by(Guard::SyncMetadata, "is down", || {
        scenario(Shape::Combined, &[], async |world, client| {
            for round in 1..=6 {
                let set = [("retention.bytes".into(), round.to_string())].into();
                client.call(AlterTopicRequest { name: "t".into(), set, ..Default::default() }).await.unwrap();
                for id in 1..=3 {
                    world.cut_power(id);
                }
                world.settle().await;
                assert_eq!(world.image().topic("t").unwrap().configs["retention.bytes"], round.to_string());
            }
        });
    });
}

#[test]
fn d5_a_voter_that_lost_its_tail_catches_up() {
    proven_by(Guard::ResendLostEntries, "reversion", || {
        scenario(Shape::Split, &[], async |world, client| {
            let leader = world.image().controller.id.0;
            let forgetful = standby(world);
            let journal = Path::new("/__cluster_metadata/journal");
            let earlier = world.disk(forgetful).read(journal).unwrap().unwrap();
            client.create_topic("u", 1).await.unwrap();
            world.kill(forgetful);
            world.disk(forgetful).tamper(journal, |bytes| *bytes = earlier).unwrap();
            world.settle().await;
            world.kill(11 + 12 + 13 - leader - forgetful);
            client.delete_topic("u").await.unwrap();
        });
    });
}

#[test]
fn d7_a_voter_that_cannot_store_entries_stays_up_is_reported_and_catches_up() {
    scenario(Shape::Split, &[], async |world, client| {
        let stuck = standby(world);
        world.host(stuck).unwrap().stall_disk(Duration::from_secs(20));
        client.create_topic("u", 1).await.unwrap();
        world.problem(1, &format!("controller {stuck} is running, but does not keep up")).await;
        let voters = client.call(QuorumStatusRequest {}).await.unwrap().voters;
        assert!(voters.iter().all(|voter| (voter.lag > 0) == (voter.id == stuck)), "{voters:?}");
        minikafka_tests::healthy(client, 6).await;
    });
}

#[test]
fn a_voter_that_is_stopped_during_a_disk_stall_refuses_late_calls_without_a_panic() {
    scenario(Shape::Split, &[], async |world, client| {
        let stuck = standby(world);
        let host = world.host(stuck).unwrap();
        host.stall_disk(Duration::from_secs(3));
        client.create_topic("u", 1).await.unwrap();
        world.terminate(stuck);
        minikafka_runtime::sleep_ms(500).await;
        // Its last write then outlasts Raft, which ends when the first stall does.
        host.stall_disk(Duration::from_secs(5));
        world.settle().await;
    });
}

#[test]
fn a_hang_or_a_silent_split_costs_about_a_second() {
    for (shape, victim) in [(Shape::Split, 1), (Shape::Combined, 1), (Shape::Combined, 2)] {
        for is_split in [false, true] {
            scenario(shape, &[], async |world, _| {
                sleep_ms(3000).await;
                let began = minikafka_runtime::now_ms();
                if is_split {
                    world.split(&[victim], &world.ids());
                } else {
                    world.host(victim).unwrap().pause();
                }
                partition_where(world, |partition| !partition.isr.contains(&NodeId(victim))).await;
                let waited = minikafka_runtime::now_ms() - began;
                assert!(waited < 1150, "node {victim} was fenced after {waited} ms");
            });
        }
    }
}

#[test]
fn c11_a_silence_that_only_one_controller_hears_gets_the_whole_timeout() {
    proven_by(Guard::CorroborateHang, "broker 1 was fenced", || {
        scenario(Shape::Split, &[], async |world, _| {
            sleep_ms(3000).await;
            let before = world.image().last_event();
            world.block(&[1], &[world.image().controller.id.0]);
            sleep_ms(1500).await;
            world.heal();
            sleep_ms(3000).await;
            assert_eq!(world.image().events.iter().find(|event| event.sequence > before), None);
        });
    });
}
