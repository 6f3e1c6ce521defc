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
            world.wipe(1);
            world.settle().await;
            assert_eq!(values(&client).await, ["a"]);
            let warnings = healthy(&client, 3).await.warnings;
            assert!(warnings[0].advice.contains("controller.quorum.voters=1@n1:9093,2@n2:9093,3@n3:9093"));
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
