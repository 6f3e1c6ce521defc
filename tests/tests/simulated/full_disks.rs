//! A node that runs out of room stays up, says so, and heals once there is room.

use crate::*;
use minikafka_runtime::sleep_ms;
use minikafka_tests::healthy;
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::{Code, LeaderEpoch, NodeId};

#[test]
fn d7_a_trim_or_a_lower_retention_frees_a_full_follower_and_it_rejoins() {
    for by_trim in [true, false] {
        scenario(Shape::Combined, &[("segment.bytes", "50000")], async |world, client| {
            for _ in 0..10 {
                write(client, &"x".repeat(50_000)).await;
            }
            sleep_ms(1000).await;
            world.disk(3).set_full(true);
            write(client, "missed").await;
            partition_where(world, |partition| partition.isr == [1, 2].map(NodeId)).await;
            world.problem(1, "the disk of node 3 is nearly full").await;
            if by_trim {
                client.call(TrimRequest { topic: "t".into(), partition: 0, before: 10 }).await.unwrap();
            } else {
                let set = [("retention.bytes".into(), "1".into())].into();
                client.call(AlterTopicRequest { name: "t".into(), set, ..Default::default() }).await.unwrap();
            }
            healthy(client, 3).await;
        });
    }
}

#[test]
fn d7_writes_do_not_wait_for_a_replica_whose_disk_has_filled_and_it_returns_only_with_room() {
    for (full, rest_ms) in [(1, 1000), (1, 1125), (3, 1000)] {
        scenario(Shape::Combined, &[], async |world, client| {
            client.create_topic_with(pinned("idle", &[2, 1, 3], &[])).await.unwrap();
            write(client, "before").await;
            sleep_ms(rest_ms).await;
            world.disk(full).set_full(true);
            let began = minikafka_runtime::now_ms();
            write(client, "after").await;
            let waited = minikafka_runtime::now_ms() - began;
            assert!(waited < 150, "the write waited {waited} ms for broker {full}");
            sleep_ms(20_000).await;
            assert!(!client.topic("idle").await.unwrap().partitions[0].isr.contains(&full));
            world.heal();
            healthy(client, 3).await;
        });
    }
}

#[test]
fn d7_a_leader_with_a_full_disk_hands_over() {
    scenario(Shape::Combined, &[], async |world, client| {
        sleep_ms(1000).await;
        world.disk(1).set_full(true);
        write(client, "a").await;
        sleep_ms(20_000).await;
        assert_eq!(partition_where(world, |_| true).await.leader_epoch, LeaderEpoch(1), "and it does not lead again");
    });
}

#[test]
fn r14_a_leader_does_not_give_way_to_followers_with_full_disks() {
    proven_by(Guard::GiveWayOnlyToHealthy, "left: NotLeader", || {
        scenario(Shape::Split, &[], async |world, _| {
            for id in [2, 3] {
                world.disk(id).set_full(true);
            }
            // Until they know it, what they have kept in reserve takes a write.
            sleep_ms(1000).await;
            let refusal = write_at(world, 1, write_of("a")).await.unwrap_err();
            assert_eq!(refusal.code, Code::NotEnoughReplicasAfterAppend);
            sleep_ms(20_000).await;
            assert_eq!(partition_where(world, |_| true).await.leader_epoch, LeaderEpoch(0));
        });
    });
}

#[test]
fn d7_offsets_are_read_with_full_disks_and_below_the_minimum() {
    let fill: fn(&World, NodeNumber) = |world, _| {
        for id in 1..=3 {
            world.disk(id).set_full(true);
        }
    };
    let thin_out: fn(&World, NodeNumber) = |world, own| {
        for id in (1..=3).filter(|id| *id != own) {
            world.kill(id);
        }
    };
    for fault in [fill, thin_out] {
        scenario(Shape::Split, &[], async |world, client| {
            let at = |offset| vec![GroupOffset { topic: "t".into(), offset, ..Default::default() }];
            let numbers = |offsets: Vec<GroupOffset>| Vec::from_iter(offsets.iter().map(|at| at.offset));
            client.set_group_offsets("g", at(7)).await.unwrap();
            sleep_ms(1000).await;
            fault(world, client.call(DescribeGroupRequest { group: "g".into() }).await.unwrap().coordinator);
            // The journal takes small writes until the node sees that the disk is full.
            sleep_ms(500).await;
            let hasty = world.client(Duration::from_secs(3)).await;
            assert!(hasty.set_group_offsets("g", at(8)).await.is_err());
            let fetched = client.call(FetchOffsetsRequest { group: "g".into() }).await.unwrap().offsets;
            let described = client.call(DescribeGroupRequest { group: "g".into() }).await.unwrap().offsets;
            assert_eq!([fetched, described].map(numbers), [[7]; 2]);
            assert!(!client.cluster_status().await.unwrap().healthy);
        });
    }
}

#[test]
fn d7_a_node_that_runs_out_of_files_stays_up_and_heals() {
    scenario(Shape::Combined, &[("segment.bytes", "1024"), ("flush.messages", "1")], async |world, client| {
        for _ in 0..2 {
            write(client, &"x".repeat(2000)).await;
        }
        let epoch = world.image().brokers[&NodeId(1)].epoch;
        world.disk(1).set_out_of_files(true);
        write(client, "journaled").await;
        sleep_ms(1000).await;
        let refusal = write_at(world, 1, write_of("refused")).await.unwrap_err();
        assert!(refusal.message.contains("too many open files") && !refusal.outcome_unknown, "{refusal}");
        sleep_ms(15_000).await;
        world.heal();
        write(client, "b").await;
        assert_eq!((values(client).await.len(), world.image().brokers[&NodeId(1)].epoch), (4, epoch));
    });
}
