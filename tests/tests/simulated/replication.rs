use crate::*;
use minikafka_log::Disk;
use minikafka_runtime::{duplex, sleep_ms, within};
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::internal::{
    PeerRequest, ReplicaFetch, ReplicaPosition, peer_request::Body, peer_response::Body as Answer,
};
use minikafka_types::{Code, LeaderEpoch, NodeId};
use std::path::Path;

#[test]
fn r1_a_restart_does_not_truncate_the_log_to_its_high_watermark() {
    scenario(Shape::Combined, &[], async |world, client| {
        write(client, "kept").await;
        for id in 1..=3 {
            world.kill(id);
        }
        world.settle().await;
        assert_eq!(values(client).await, ["kept"]);
    });
}

#[test]
fn r3_a_fetch_under_another_leader_epoch_gets_nothing() {
    proven_by(Guard::CheckLeaderEpoch, "left: true", || {
        scenario(Shape::Split, &[], async |world, client| {
            write(client, "a").await;
            world.kill(1);
            let now = partition_where(world, |state| state.leader == Some(NodeId(2))).await;
            sleep_ms(100).await;
            for (leader_epoch, served) in [(now.leader_epoch, true), (LeaderEpoch(now.leader_epoch.0 - 1), false)] {
                let (mut near, far) = duplex(8);
                world.host(2).unwrap().spawn(world.node(2).unwrap().serve_peer(far));
                let position = ReplicaPosition {
                    key: now.key(),
                    leader_epoch,
                    last_epoch: LeaderEpoch::NONE,
                    restart: true,
                    ..Default::default()
                };
                let fetch = ReplicaFetch {
                    broker: NodeId(1),
                    broker_epoch: world.image().brokers[&NodeId(1)].epoch,
                    positions: vec![position],
                    ..Default::default()
                };
                near.sender
                    .send(PeerRequest { body: Some(Body::ReplicaFetch(fetch)), ..Default::default() })
                    .await
                    .unwrap();
                let about_a_partition = async {
                    while let Some(Answer::ReplicaData(data)) = near.receiver.recv().await.unwrap().body {
                        if data.chunks.iter().any(|chunk| chunk.key.is_some()) {
                            return;
                        }
                    }
                };
                assert_eq!(within(1000, about_a_partition).await.is_some(), served);
            }
        });
    });
}

#[test]
fn r3_c7_a_leader_cut_off_from_the_controllers_is_replaced_and_acknowledges_nothing() {
    scenario(Shape::Split, &[], async |world, client| {
        world.split(&[1], &[11, 12, 13]);
        let replaced = partition_where(world, |state| state.leader == Some(NodeId(2))).await;
        write(client, "new").await;
        assert!(write_at(world, 1, write_of("zombie")).await.unwrap_err().outcome_unknown);
        assert_eq!(partition_where(world, |_| true).await.leader_epoch, replaced.leader_epoch, "no flapping");
        world.heal();
        world.settle().await;
        assert_eq!(values(client).await, ["new"]);
    });
}

#[test]
fn c7_a_broker_cut_off_from_its_peers_gives_way_once() {
    proven_by(Guard::SickLeaderGivesWay, "writes resume", || {
        scenario(Shape::Split, &[], async |world, client| {
            world.split(&[1], &[2, 3]);
            within(7000, write(client, "a")).await.expect("writes resume once the followers count as behind");
            sleep_ms(50_000).await;
            assert_eq!(partition_where(world, |_| true).await.leader_epoch, LeaderEpoch(1));
        });
    });
}

#[test]
fn r6_the_last_replica_in_sync_loses_its_tail_and_is_not_followed() {
    proven_by(Guard::DistrustUncleanStop, "offsets are committed", || {
        scenario(Shape::Split, &[], async |world, client| {
            world.kill(3);
            write(client, "kept").await;
            world.kill(2);
            partition_where(world, |state| state.isr == [1].map(NodeId)).await;
            world.kill(1);
            world.disk(1).tamper(Path::new("/t-0/00000000000000000000.log"), Vec::clear).unwrap();
            world.start(1);
            sleep_ms(3000).await;
            assert!(
                client
                    .cluster_status()
                    .await
                    .unwrap()
                    .problems
                    .iter()
                    .any(|problem| problem.advice.contains("start broker 2"))
            );
            world.settle().await;
            assert_eq!(values(client).await, ["kept"]);
        });
    });
}

#[test]
fn r9_a_waiting_write_fails_when_its_leader_is_deposed() {
    proven_by(Guard::FailWaitersOnNewEpoch, "`Ok` value: ProduceResponse", || {
        scenario(Shape::Split, &[], async |world, _| {
            world.split(&[1], &[2, 3]);
            let error = write_at(world, 1, write_of("a")).await.unwrap_err();
            assert_eq!((error.code, error.outcome_unknown), (Code::NotLeader, true));
        });
    });
}

#[test]
fn r10_a_retry_is_known_after_a_failover_and_waits_for_the_watermark() {
    proven_by(Guard::DropDuplicates, "left: 1", || {
        scenario(Shape::Split, &[], async |world, client| {
            write_at(world, 1, sequenced(0)).await.unwrap();
            world.kill(1);
            assert_eq!(client.call(sequenced(0)).await.unwrap().base_offset, 0);
            world.split(&[2], &[3]);
            for _ in 0..2 {
                assert_eq!(
                    write_at(world, 2, ProduceRequest { timeout_ms: 100, ..sequenced(1) }).await.unwrap_err().code,
                    Code::TimedOut
                );
            }
        });
    });
}

#[test]
fn r11_a_topic_made_again_does_not_inherit_the_files_of_a_broker_that_was_down() {
    proven_by(Guard::CheckTopicId, "left: [\"old\"", || {
        scenario(Shape::Split, &[], async |world, client| {
            write(client, "old").await;
            world.kill(3);
            partition_where(world, |state| state.isr.len() == 2).await;
            client.delete_topic("t").await.unwrap();
            client.create_topic_with(pinned("t", &[1, 2, 3], &[])).await.unwrap();
            write(client, "new").await;
            world.settle().await;
            world.kill(1);
            partition_where(world, |state| state.isr.len() == 2).await;
            world.kill(2);
            assert_eq!(values(client).await, ["new"]);
        });
    });
}

#[test]
fn r12_a_follower_behind_the_start_begins_there_and_knows_the_producers() {
    proven_by(Guard::ResetKeepsProducers, "OutOfOrderSequence", || {
        scenario(Shape::Split, &[("segment.bytes", "1024")], async |world, client| {
            world.kill(3);
            for sequence in 0..4 {
                client.call(sequenced(sequence)).await.unwrap();
            }
            client.call(TrimRequest { topic: "t".into(), partition: 0, before: 4 }).await.unwrap();
            world.settle().await;
            client.call(ReassignRequest { topic: "t".into(), to: vec![3, 2, 1], ..Default::default() }).await.unwrap();
            partition_where(world, |state| state.leader == Some(NodeId(3))).await;
            assert_eq!(client.call(sequenced(3)).await.unwrap().base_offset, 3);
        });
    });
}

#[test]
fn r13_a_leader_whose_disk_stalls_gives_way_and_keeps_its_followers_in_sync() {
    scenario(Shape::Split, &[], async |world, client| {
        world.host(1).unwrap().stall_disk(Duration::from_secs(60));
        write(client, "a").await;
        assert_eq!(partition_where(world, |_| true).await.isr, [2, 3].map(NodeId));
    });
}

#[test]
fn d2_a_damaged_replica_is_repaired_from_a_peer() {
    proven_by(Guard::VerifyReads, "bad CRC", || {
        scenario(Shape::Split, &[("flush.ms", "10")], async |world, client| {
            write(client, "precious").await;
            sleep_ms(1000).await;
            let segment = Path::new("/t-0/00000000000000000000.log");
            let good = world.disk(1).read(segment).unwrap();
            world.disk(1).tamper(segment, |bytes| bytes[70] ^= 1).unwrap();
            assert_eq!(values(client).await, ["precious"]);
            world.settle().await;
            assert_eq!(world.disk(1).read(segment).unwrap(), good);
        });
    });
}

#[test]
fn d2_the_only_copy_is_kept_and_its_damage_named() {
    scenario(Shape::Split, &[], async |world, client| {
        client.create_topic_with(pinned("alone", &[1], &[("flush.ms", "10")])).await.unwrap();
        for value in ["one", "two"] {
            client.call(ProduceRequest { topic: "alone".into(), ..write_of(value) }).await.unwrap();
        }
        sleep_ms(1000).await;
        world.disk(1).tamper(Path::new("/alone-0/00000000000000000000.log"), |bytes| bytes[68] ^= 1).unwrap();
        assert!(
            read_all(client, "alone", 0)
                .await
                .unwrap_err()
                .message
                .contains("offset 0 (byte 0 of its segment) is damaged")
        );
        world.problem(2, "broker 1 holds damaged replicas").await;
        client.call(TrimRequest { topic: "alone".into(), partition: 0, before: 1 }).await.unwrap();
        assert_eq!(read_all(client, "alone", 0).await.unwrap().len(), 1);
    });
}

#[test]
fn d3_full_disks_refuse_writes_while_reads_go_on_and_then_recover() {
    scenario(Shape::Split, &[], async |world, client| {
        write(client, "a").await;
        for id in 1..=3 {
            world.disk(id).set_full(true);
        }
        for id in 1..=3 {
            world.problem(1, &format!("the disk of node {id} is nearly full")).await;
        }
        // The first to notice has handed over.
        let leader = partition_where(world, |_| true).await.leader.unwrap();
        let error = write_at(world, leader.0, write_of("refused")).await.unwrap_err();
        assert!(error.message.contains("full") && !error.outcome_unknown, "{error}");
        assert_eq!(values(client).await, ["a"]);
        world.heal();
        write(client, "b").await;
        assert_eq!(values(client).await, ["a", "b"]);
    });
}

#[test]
fn d3_a_failed_sync_is_never_acknowledged_and_ends_the_node() {
    scenario(Shape::Split, &[], async |world, client| {
        world.disk(1).set_failing(&[minikafka_log::Failing::Syncs]);
        assert!(write_at(world, 1, write_of("a")).await.unwrap_err().outcome_unknown);
        write(client, "b").await;
        until(5000, async || world.node(1).map_or(Ok(()), |_| Err("it still runs".into()))).await;
    });
}

#[test]
fn at_the_defaults_a_power_cut_everywhere_loses_nothing() {
    let cut_after_each_write = async |world: &Arc<World>, client: &Client| {
        for round in 1..=12 {
            write(client, "a").await;
            for id in 1..=3 {
                world.cut_power(id);
            }
            world.settle().await;
            assert_eq!(values(client).await.len(), round, "acknowledged records are gone");
        }
    };
    scenario(Shape::Combined, &[], cut_after_each_write);
    // The invariants see the same loss first, but only if they were sampled between the write and the cut.
    proven_by(Guard::SyncBeforeAck, "acknowledged records are gone", || {
        minikafka_tests::sim::simulate_accepting_loss(1, Shape::Combined, async |world| {
            cut_after_each_write(&world, &with_topic(&world, &[]).await).await;
        });
    });
}

#[test]
fn r15_replicas_that_lie_wholly_past_a_new_leader_start_again() {
    proven_by(Guard::RestartPastLeader, "isr: [3]", || {
        minikafka_tests::sim::simulate_accepting_loss(1, Shape::Split, async |world| {
            let client = &with_topic(&world, &[("segment.bytes", "1024")]).await;
            write(client, "old").await;
            world.kill(3);
            for sequence in 0..6 {
                client.call(sequenced(sequence)).await.unwrap();
            }
            client.call(TrimRequest { topic: "t".into(), partition: 0, before: 5 }).await.unwrap();
            for id in [1, 2] {
                world.kill(id);
            }
            partition_where(&world, |state| state.leader.is_none()).await;
            world.start(3);
            sleep_ms(1000).await;
            client.call(ElectRequest { topic: "t".into(), partition: Some(0), accept_data_loss: true }).await.unwrap();
            for id in [1, 2] {
                world.start(id);
            }
            partition_where(&world, |state| state.isr.len() == 3).await;
            write(client, "new").await;
            world.kill(3);
            assert_eq!(values(client).await, ["old", "new"]);
        });
    });
}

#[test]
fn d2_the_scrub_repairs_damage_that_nobody_reads() {
    proven_by(Guard::Scrub, "ms: damaged", || {
        scenario(Shape::Split, &[("flush.ms", "10")], async |world, client| {
            write(client, "precious").await;
            sleep_ms(1000).await;
            let segment = Path::new("/t-0/00000000000000000000.log");
            let good = world.disk(2).read(segment).unwrap();
            world.disk(2).tamper(segment, |bytes| bytes[70] ^= 1).unwrap();
            until(30_000, async || {
                (world.disk(2).read(segment).unwrap() == good).then_some(()).ok_or("damaged".into())
            })
            .await;
        });
    });
}
