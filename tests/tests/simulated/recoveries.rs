//! Coming back from the loss of most controllers.

use crate::tiers::{numbered, tiered, write_numbered};
use crate::*;
use minikafka_log::Disk;
use minikafka_runtime::sleep_ms;
use minikafka_tests::healthy;
use minikafka_tests::sim::{assert_nothing_is_given_out_again, await_restore_point, destroy, recover_at};
use minikafka_types::NodeId;
use minikafka_types::guards::{Guard, proven_by};

pub const PLAN: RecoverQuorumRequest = RecoverQuorumRequest { execute: false, accept_data_loss: false, retry_token: 0 };
pub const EXECUTE: RecoverQuorumRequest = RecoverQuorumRequest { execute: true, ..PLAN };
const ACCEPT: RecoverQuorumRequest = RecoverQuorumRequest { accept_data_loss: true, ..EXECUTE };

async fn restart(world: &Arc<World>, ids: &[NodeNumber]) {
    for id in ids {
        world.cut_power(*id);
        world.start(*id);
    }
    sleep_ms(1000).await;
}

async fn assert_whole_again(world: &Arc<World>, client: &Client, voters: usize) {
    world.settle().await;
    healthy(client, world.ids().len()).await;
    assert_eq!((world.image().voters.len(), partition_where(world, |_| true).await.isr.len()), (voters, 3));
}

#[test]
fn one_voter_of_three_takes_writes_alone_and_the_cluster_grows_back() {
    for has_restarted in [false, true] {
        scenario(Shape::Combined, &[], async |world, client| {
            write_numbered(client, 0..5).await;
            let id = world.image().cluster_id.clone();
            let _lost = [1, 2].map(|id| destroy(world, id));
            sleep_ms(1000).await;
            restart(world, &[3][..usize::from(has_restarted)]).await;
            let plan = recover_at(world, 3, EXECUTE).await.unwrap();
            assert_eq!((plan.recovered, plan.losses, plan.short_of_copies), (true, vec![], 1));
            write_numbered(client, 5..10).await;
            world.problem(3, "controller 1, 2 has no vote yet").await;
            assert_whole_again(world, client, 3).await;
            world.kill(3);
            assert_eq!((values(client).await, &world.image().cluster_id), (numbered(0..10), &id));
        });
    }
}

#[test]
fn two_voters_of_five_recover_and_a_voter_that_stays_away_can_be_given_up() {
    scenario(Shape::Split, &[], async |world, client| {
        for id in [14, 15] {
            world.start(id);
            world.settle().await;
            client.call(ChangeQuorumRequest { id, address: Some(world.controller_address(id)) }).await.unwrap();
        }
        write(client, "a").await;
        let _lost = [11, 12, 14].map(|id| destroy(world, id));
        assert!(client.call(EXECUTE).await.unwrap().recovered);
        client.call(ChangeQuorumRequest { id: 14, address: None }).await.unwrap();
        world.settle().await;
        sleep_ms(5000).await;
        assert_eq!(Vec::from_iter(world.image().voters.iter().map(|voter| voter.node().0)), [11, 12, 13, 15]);
        assert_eq!(values(client).await, ["a"]);
    });
}

#[test]
fn a_founder_that_no_settings_name_is_found_by_brokers_and_by_empty_voters() {
    scenario(Shape::Split, &[], async |world, client| {
        world.start(14);
        world.settle().await;
        write(client, "a").await;
        let _lost = [11, 12, 13].map(|id| destroy(world, id));
        assert_eq!(recover_at(world, 14, EXECUTE).await.unwrap().founder, 14);
        assert_whole_again(world, client, 4).await;
        assert_eq!(values(client).await, ["a"]);
    });
}

#[test]
fn q2_empty_controllers_take_the_metadata_from_the_brokers() {
    for have_restarted in [&[][..], &[1, 2, 3]] {
        scenario(Shape::Split, &[("retention.ms", "-1")], async |world, client| {
            write(client, "a").await;
            sleep_ms(200).await;
            let _lost = [11, 12, 13].map(|id| destroy(world, id));
            restart(world, &[have_restarted, &[11, 12, 13]].concat()).await;
            let problem = world.problem(1, "11, 12, 13 came back empty").await;
            assert!(problem.advice.contains("waiting cannot help") && problem.advice.contains("quorum recover"));
            assert!(client.call(EXECUTE).await.unwrap().recovered);
            assert_whole_again(world, client, 3).await;
            assert_eq!(values(client).await, ["a"]);
            assert_eq!(client.topic("t").await.unwrap().configs["retention.ms"], "-1");
        });
    }
}

#[test]
fn q2_a_broker_s_metadata_wins_over_a_voter_s_that_is_older() {
    proven_by(Guard::RecoverFromNewest, "left: Some(13)", || {
        scenario(Shape::Split, &[], async |world, client| {
            world.kill(13);
            client.create_topic_with(pinned("later", &[1], &[])).await.unwrap();
            let _lost = [11, 12].map(|id| destroy(world, id));
            restart(world, &[13]).await;
            assert_eq!(recover_at(world, 13, EXECUTE).await.unwrap().newest_node, Some(1));
            client.topic("later").await.unwrap();
        })
    });
}

#[test]
fn q1_q5_a_recovery_is_refused_while_a_quorum_answers_and_so_is_a_second_one() {
    proven_by(Guard::RecoverOnlyWithoutQuorum, "unwrap_err", || {
        scenario(Shape::Combined, &[], async |world, client| {
            assert!(recover_at(world, 1, ACCEPT).await.unwrap_err().message.contains("a quorum answers"));
            let _lost = [1, 2].map(|id| destroy(world, id));
            sleep_ms(100).await;
            let once = RecoverQuorumRequest { retry_token: 7, ..EXECUTE };
            for _ in 0..2 {
                assert!(recover_at(world, 3, once).await.unwrap().recovered);
            }
            assert!(client.call(ACCEPT).await.unwrap_err().message.contains("a quorum answers"));
            assert_eq!(world.image().events.iter().filter(|event| event.kind == "quorum_recovered").count(), 1);
        })
    });
}

/// Node 3 has records 0 to 4. The others go on to 9 without it, and are then lost with the disks that are returned.
async fn leave_3_behind(world: &Arc<World>, client: &Client) -> [minikafka_log::MemoryDisk; 2] {
    write_numbered(client, 0..5).await;
    sleep_ms(500).await;
    world.split(&[3], &[1, 2]);
    write_numbered(client, 5..10).await;
    client.call(InitProducerRequest::default()).await.unwrap();
    world.kill(1);
    world.start(1);
    partition_where(world, |state| state.leader == Some(NodeId(2)) && state.isr.len() == 2).await;
    [1, 2].map(|id| destroy(world, id))
}

fn named(plan: &RecoverQuorumResponse) -> Vec<(&str, i64, i64)> {
    plan.losses.iter().map(|loss| (loss.topic.as_str(), loss.from_offset, loss.end_offset)).collect()
}

#[test]
fn q4_a_survivor_that_was_cut_off_cannot_vouch_for_its_isr() {
    proven_by(Guard::DoubtUnseenEnd, "left: (true, [])", || {
        minikafka_tests::sim::simulate_accepting_loss(1, Shape::Combined, async |world| {
            let client = with_topic(&world, &[]).await;
            leave_3_behind(&world, &client).await;
            let plan = recover_at(&world, 3, EXECUTE).await.unwrap();
            assert_eq!((plan.recovered, named(&plan)), (false, vec![("t", 5, 5)]));
            assert!(recover_at(&world, 3, ACCEPT).await.unwrap().recovered);
            assert_eq!(values(&client).await, numbered(0..5));
        });
    });
}

#[test]
fn q4_the_end_of_a_controller_that_is_known_to_be_back_counts_for_nothing() {
    minikafka_tests::sim::simulate_accepting_loss(1, Shape::Combined, async |world| {
        let client = with_topic(&world, &[]).await;
        write_numbered(&client, 0..5).await;
        world.terminate(1);
        until(30_000, async || world.host(1).is_none().then_some(()).ok_or("node 1 runs".to_owned())).await;
        sleep_ms(20).await;
        world.split(&[1], &[3]);
        world.start(1);
        sleep_ms(1000).await;
        world.split(&[3], &[1, 2]);
        write_numbered(&client, 5..10).await;
        let _lost = [1, 2].map(|id| destroy(&world, id));
        assert_eq!(named(&recover_at(&world, 3, PLAN).await.unwrap()), [("t", 5, 5)]);
    });
}

#[test]
fn q4_what_a_survivor_saw_counts_for_as_long_as_it_keeps_watching() {
    scenario(Shape::Combined, &[], async |world, client| {
        write(client, "a").await;
        let _lost = [1, 2].map(|id| destroy(world, id));
        for (absence_ms, losses) in [(1000, 0), (100_000, 1)] {
            sleep_ms(100_000).await;
            world.kill(3);
            sleep_ms(absence_ms).await;
            world.start(3);
            assert_eq!(recover_at(world, 3, PLAN).await.unwrap().losses.len(), losses);
        }
    });
}

#[test]
fn q4_a_survivor_that_was_out_of_the_isr_has_its_loss_named() {
    proven_by(Guard::NameWhatIsLost, "left: []", || {
        scenario(Shape::Split, &[], async |world, client| {
            write_numbered(client, 0..5).await;
            sleep_ms(500).await;
            world.split(&[3], &[1, 2]);
            write_numbered(client, 5..10).await;
            let _lost = [11, 12, 1, 2].map(|id| destroy(world, id));
            assert_eq!(named(&recover_at(world, 3, PLAN).await.unwrap()), [("t", 5, 5)]);
        })
    });
}

#[test]
fn q3_epochs_and_producer_ids_jump_past_what_the_lost_voters_gave_out() {
    proven_by(Guard::JumpEpochs, "given out again", || {
        scenario(Shape::Combined, &[], async |world, client| {
            let [disk, _] = leave_3_behind(world, client).await;
            let lost = minikafka_quorum::Journaled::read(&disk, "/__cluster_metadata".as_ref()).unwrap().unwrap();
            recover_at(world, 3, ACCEPT).await.unwrap();
            assert_nothing_is_given_out_again(&lost.newest_image().unwrap(), &world.image());
        })
    });
}

#[test]
fn q1_old_voters_that_return_stop_by_name_and_keep_their_records() {
    proven_by(Guard::RefuseEarlierGeneration, "no \"node 2 is of an earlier generation", || {
        scenario(Shape::Combined, &[], async |world, client| {
            let disks = leave_3_behind(world, client).await;
            let segment =
                |disk: &minikafka_log::MemoryDisk| disk.read("/t-0/00000000000000000000.log".as_ref()).unwrap();
            recover_at(world, 3, ACCEPT).await.unwrap();
            for (id, disk) in (1..).zip(&disks) {
                world.mount(id, disk.clone());
                world.start(id);
            }
            sleep_ms(5000).await;
            let before = disks.each_ref().map(segment);
            world.heal();
            sleep_ms(5000).await;
            assert!(world.host(1).is_none() && world.host(2).is_none(), "the old voters must stop");
            world.await_note("node 2 is of an earlier generation").await;
            assert!(before[0] > segment(&world.disk(3)) && disks.each_ref().map(segment) == before);
        })
    });
}

#[test]
fn q6_a_move_to_a_broker_that_is_lost_settles_on_the_replicas_that_exist() {
    scenario(Shape::Split, &[], async |world, client| {
        world.start(4);
        world.settle().await;
        write(client, "a").await;
        world.split(&[4], &[1, 2, 3]);
        client
            .call(ReassignRequest { topic: "t".into(), partition: 0, to: vec![2, 3, 4], cancel: false })
            .await
            .unwrap();
        let _lost = [11, 12, 4].map(|id| destroy(world, id));
        assert!(client.call(EXECUTE).await.unwrap().recovered);
        let settled = partition_where(world, |state| state.isr.len() == 3).await;
        assert_eq!((settled.replicas, settled.target), (NodeId::all(&[1, 2, 3]), vec![]));
        assert_eq!(values(client).await, ["a"]);
    });
}

#[test]
fn a_topic_that_demands_its_copies_waits_for_them() {
    scenario(Shape::Combined, &[("min.insync.replicas", "2")], async |world, client| {
        write(client, "a").await;
        let _lost = [1, 2].map(|id| destroy(world, id));
        sleep_ms(100).await;
        assert_eq!(recover_at(world, 3, EXECUTE).await.unwrap().short_of_copies, 0);
        let refusal = write_at(world, 3, write_of("b")).await.unwrap_err();
        assert_eq!(refusal.code, minikafka_client::Code::NotEnoughReplicas, "{refusal}");
        assert_whole_again(world, client, 3).await;
    });
}

#[test]
fn the_bucket_has_the_records_and_the_topics_that_the_survivors_have_missed() {
    tiered(&[], async |world, client, _| {
        write_numbered(client, 0..5).await;
        world.split(&[3, 13], &[1, 2, 11, 12]);
        write_numbered(client, 5..100).await;
        client.create_topic_with(pinned("later", &[1], &[])).await.unwrap();
        client.call(ProduceRequest { topic: "later".into(), ..write_of("precious") }).await.unwrap();
        await_restore_point(world).await;
        let _lost = [1, 2, 11, 12].map(|id| destroy(world, id));
        let plan = recover_at(world, 3, ACCEPT).await.unwrap();
        assert_eq!((named(&plan), plan.newest_node), (vec![("later", 1, 1), ("t", 100, 100)], None));
        world.heal();
        write_numbered(client, 100..150).await;
        sleep_ms(60_000).await;
        assert_eq!(values(client).await, numbered(0..150));
        assert_eq!(read_all(client, "later", 0).await.unwrap()[0].value, record("precious").value);
        healthy(client, 6).await;
    });
}
