//! Settings that disagree with what is stored give one cluster, or say what to do.

use crate::*;
use minikafka_runtime::sleep_ms;
use minikafka_tests::healthy;
use minikafka_types::NodeId;
use minikafka_types::guards::{Guard, proven_by};

/// Starts node 1 as a cluster of one, which holds a record in `t`.
async fn lone_founder(world: &Arc<World>) -> Client {
    let client = world.client(Duration::from_secs(30)).await;
    client.create_topic("t", 1).await.unwrap();
    write(&client, "a").await;
    client
}

fn set_voters(world: &World, ids: &'static [NodeNumber]) {
    world.edit_settings(|config| config.voters = ids.iter().map(|id| (NodeId(*id), format!("n{id}:9093"))).collect());
}

async fn add_voters(world: &Arc<World>, client: &Client) {
    if world.node(1).is_some_and(|node| node.config().voters.len() == 1) {
        world.edit_settings(|config| {
            if config.id == NodeId(1) {
                config.voters = Vec::from_iter((1..=3).map(|id| (NodeId(id), format!("n{id}:9093"))));
            }
        });
        world.kill(1);
    }
    world.settle().await;
    for id in [2, 3] {
        client.call(ChangeQuorumRequest { id, address: Some(world.controller_address(id)) }).await.unwrap();
    }
}

#[test]
fn c10_a_wiped_founder_rejoins_the_cluster_that_grew_around_it() {
    proven_by(Guard::ListenBeforeFounding, "is in a second cluster", || {
        simulate(1, Shape::Single, async |world| {
            let client = lone_founder(&world).await;
            for id in [2, 3] {
                world.start(id);
            }
            add_voters(&world, &client).await;
            partition_where(&world, |state| state.isr.len() == 3).await;
            world.edit_settings(|config| config.voters.retain(|(id, _)| id.0 == 1));
            world.wipe(1);
            world.settle().await;
            assert_eq!(values(&client).await, ["a"]);
            let problem = world.problem(2, "node 1 has controller.quorum.voters").await;
            assert!(problem.advice.contains("controller.quorum.voters=1@n1:9093,2@n2:9093,3@n3:9093"));
        });
    });
}

#[test]
fn c10_a_wiped_only_controller_founds_nothing_while_its_brokers_call() {
    simulate(1, Shape::Single, async |world| {
        lone_founder(&world).await;
        world.edit_settings(|config| config.controller_address.take_if(|_| config.id == NodeId(2)).map_or((), drop));
        world.start(2);
        world.settle().await;
        world.wipe(1);
        world.start(1);
        world.problem(1, "founds no cluster, since nodes of cluster").await;
    });
}

#[test]
fn c10_edited_voters_found_no_second_cluster_and_status_has_the_command() {
    proven_by(Guard::FoundWithAllVoters, "is in a second cluster", || {
        simulate(1, Shape::Single, async |world| {
            let client = lone_founder(&world).await;
            world.kill(1);
            set_voters(&world, &[1, 2, 3]);
            for id in [2, 3] {
                world.start(id);
            }
            sleep_ms(20_000).await;
            world.problem(2, "waits for controller 1 to say that it is empty").await;
            world.start(1);
            let advice = world.problem(1, "but the voters are 1").await.advice;
            assert!(advice.contains("`minikafka quorum add 2@n2:9093`, `minikafka quorum add 3@n3:9093`"), "{advice}");
            add_voters(&world, &client).await;
            assert_eq!(healthy(&client, 3).await.warnings, []);
            assert_eq!(values(&client).await, ["a"]);
        });
    });
}

#[test]
fn c10_a_majority_founds_after_a_long_wait_and_its_topics_gain_the_late_broker() {
    simulate(1, Shape::Combined, async |world| {
        world.kill(1);
        sleep_ms(59_000).await;
        assert_eq!(world.image().version, 0);
        let client = world.client(Duration::from_secs(30)).await;
        assert_eq!(client.create_topic("t", 1).await.unwrap().replication_factor, 2);
        let two = CreateTopicRequest { name: "two".into(), replication_factor: Some(2), ..Default::default() };
        client.create_topic_with(two).await.unwrap();
        world.settle().await;
        partition_where(&world, |state| state.isr.len() == 3).await;
        healthy(&client, 3).await;
        assert_eq!(client.topic("two").await.unwrap().partitions[0].replicas.len(), 2);
    });
}

#[test]
fn c10_a_cluster_goes_on_at_new_addresses() {
    for shape in [Shape::Combined, Shape::Split] {
        scenario(shape, &[], async |world, client| {
            write(client, "a").await;
            for id in shape.nodes() {
                world.kill(id);
            }
            world.move_controllers(7000);
            world.settle().await;
            healthy(client, shape.nodes().len()).await;
            sleep_ms(3000).await;
            assert!(world.image().voters.iter().all(|voter| voter.address.ends_with(":7000")));
            world.kill(world.image().controller.id.0);
            write(client, "b").await;
            assert_eq!(values(client).await, ["a", "b"]);
        });
    }
}

#[test]
fn c10_new_nodes_with_only_bootstrap_servers_say_what_to_set() {
    simulate(1, Shape::Combined, async |world| {
        world.edit_settings(|config| config.bootstrap_servers = config.voters.drain(..).map(|(_, at)| at).collect());
        let advice = world.problem(2, "no cluster exists").await.advice;
        assert!(advice.ends_with("controller.quorum.voters=1@n1:9093,2@n2:9093,3@n3:9093"), "{advice}");
    });
}

#[test]
fn c10_two_brokers_with_one_address_are_refused_or_reported() {
    scenario(Shape::Split, &[], async |world, client| {
        let advertise = |listener: &'static str, address: &'static str| {
            world.edit_settings(|config| drop(config.addresses.insert(listener.into(), address.into())));
        };
        advertise("OUTSIDE", "localhost:9092");
        for id in [4, 5] {
            world.start(id);
        }
        world.problem(1, "brokers 4, 5 all advertise localhost:9092").await;

        advertise("PLAINTEXT", "n1:9092");
        world.start(6);
        sleep_ms(3000).await;
        assert!(world.host(6).is_none() && !world.image().brokers.contains_key(&NodeId(6)));
        write(client, "a").await;
    });
}

#[test]
fn c10_no_voter_is_added_while_one_would_found_alone() {
    simulate(1, Shape::Single, async |world| {
        let client = lone_founder(&world).await;
        world.start(2);
        world.settle().await;
        let refusal = client.call(ChangeQuorumRequest { id: 2, address: Some(world.controller_address(2)) }).await;
        let message = refusal.unwrap_err().message;
        assert!(message.contains("restart it with controller.quorum.voters=1@n1:9093,2@n2:9093"), "{message}");
    });
}

#[test]
fn c10_a_stored_majority_ignores_a_voter_that_has_founded_another_cluster() {
    proven_by(Guard::OutvoteForeignVoter, "the node is down", || {
        minikafka_tests::sim::simulate_accepting_loss(1, Shape::Single, async |world| {
            let client = lone_founder(&world).await;
            world.start(2);
            world.start(3);
            add_voters(&world, &client).await;
            healthy(&client, 3).await;
            for id in 1..=3 {
                world.terminate(id);
            }
            sleep_ms(10_000).await;
            world.edit_settings(|config| config.voters.retain(|(id, _)| id.0 == 1));
            world.wipe(1);
            for id in 1..=3 {
                world.start(id);
                sleep_ms(10_000).await;
            }
            world.problem(2, "node 1 is down").await;
            assert_eq!(write_at(&world, leader_at(&world, 2), write_of("b")).await.unwrap().base_offset, 1);
            world.problem(1, "another cluster").await;
        });
    });
}

fn leader_at(world: &World, id: NodeNumber) -> NodeNumber {
    world.node(id).unwrap().image().topic("t").unwrap().partitions[0].leader.unwrap().0
}

#[test]
fn brokers_that_were_started_once_without_their_disks_come_back_by_themselves() {
    proven_by(Guard::RememberAbsentDirectories, "leader: None", || {
        scenario(Shape::Split, &[], async |world, client| {
            write(client, "a").await;
            let stop_brokers = async || {
                for id in 1..=3 {
                    world.terminate(id);
                }
                until(60_000, async || {
                    (1..=3).all(|id| world.host(id).is_none()).then_some(()).ok_or("one runs".into())
                })
                .await;
            };
            stop_brokers().await;
            let disks = [1, 2, 3].map(|id| world.disk(id));
            for id in 1..=3 {
                world.wipe(id);
                world.start(id);
            }
            sleep_ms(5000).await;
            let advice = world.problem(1, "offline").await.advice;
            assert!(advice.contains("with its own disk mounted"), "{advice}");
            stop_brokers().await;
            for (id, disk) in (1..).zip(disks) {
                world.mount(id, disk);
            }
            world.settle().await;
            assert_eq!(values(client).await, ["a"]);
        });
    });
}
