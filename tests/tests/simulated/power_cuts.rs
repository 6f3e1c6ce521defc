//! A topic that opts out of syncs may lose its last seconds to a power cut, and nothing else.

use crate::*;
use minikafka_client::{ConsumerOptions, GroupConsumer, ShareConsumer, Verdict};
use minikafka_runtime::{sleep_ms, within};
use minikafka_tests::sim::simulate_accepting_loss;
use minikafka_types::guards::{Guard, proven_by};

#[test]
fn a_move_keeps_the_records_that_were_long_synced() {
    proven_by(Guard::SyncBeforeJoining, "the move lost records", || {
        simulate_accepting_loss(1, Shape::Split, async |world| {
            let client = &with_topic(&world, &[]).await;
            client.delete_topic("t").await.unwrap();
            client.create_topic_with(pinned("t", &[1], &[OPTED_OUT])).await.unwrap();
            write_many(client, "old", 50).await;
            sleep_ms(20_000).await;
            for to in [2, 3, 1] {
                let request = ReassignRequest { topic: "t".into(), partition: 0, to: vec![to], cancel: false };
                client.call(request).await.unwrap();
                partition_where(&world, |state| state.replicas == [minikafka_types::NodeId(to)]).await;
                sleep_ms(2000).await;
                cut_power_everywhere(&world).await;
                assert_eq!(values(client).await.len(), 50, "the move lost records");
            }
        });
    });
}

async fn write_many(client: &Client, prefix: &str, count: usize) {
    for number in 0..count {
        write(client, &format!("{prefix} {number}")).await;
    }
}

fn text(record: &Record) -> String {
    String::from_utf8_lossy(record.value.as_ref().unwrap()).into()
}

/// All that comes within a while.
async fn read_on(member: &mut GroupConsumer) -> Vec<String> {
    let mut read = Vec::new();
    while let Some(fetched) = within(15_000, member.next_batch()).await {
        let fetched = fetched.unwrap().unwrap();
        read.extend(fetched.records.iter().map(text));
        member.mark(0, fetched.records.last().unwrap().offset + 1);
    }
    member.commit().await.unwrap();
    read
}

async fn work_on(worker: &mut ShareConsumer) -> Vec<String> {
    let mut done = Vec::new();
    while let Some(batch) = within(15_000, worker.next_batch()).await {
        for taken in batch.unwrap().unwrap() {
            done.push(text(&taken.record));
            worker.acknowledge(&taken, Verdict::Accept);
        }
        worker.commit().await.unwrap();
    }
    done
}

/// `lose` is called once readers have had ten records that only broker 1 holds. It must lose some of them.
fn readers_go_back(configs: &[(&str, &str)], lose: impl AsyncFn(&Arc<World>, &Client)) {
    proven_by(Guard::RewindAfterLoss, "skipped", || {
        simulate_accepting_loss(1, Shape::Split, async |world| {
            let client = &with_topic(&world, &[configs, &[("min.insync.replicas", "1")]].concat()).await;
            let join = async |group| client.group_consumer(group, "t", ConsumerOptions::default()).await.unwrap();
            let worker = async || client.share_consumer("queue", "t", Default::default()).await.unwrap();
            let mut running = join("running").await;
            let mut resting = join("resting").await;
            let mut first_worker = worker().await;
            write(client, "kept").await;
            tokio::join!(read_on(&mut running), read_on(&mut resting), work_on(&mut first_worker));
            client
                .call(ReassignRequest { topic: "t".into(), partition: 0, to: vec![1, 2], cancel: false })
                .await
                .unwrap();
            world.terminate(2);
            partition_where(&world, |state| state.isr.len() == 1).await;
            write_many(client, "lost", 10).await;
            let had = tokio::join!(read_on(&mut running), read_on(&mut resting), work_on(&mut first_worker));
            assert_eq!([had.0.len(), had.1.len(), had.2.len()], [10; 3]);
            resting.close().await.unwrap();
            first_worker.close().await.unwrap();

            lose(&world, client).await;
            let left = values(client).await.len();
            assert!(left < 11, "nothing was lost");
            write_many(client, "new", 12).await;
            let new = &values(client).await[left..];
            assert_eq!(read_on(&mut join("resting").await).await, new, "a group skipped records");
            assert_eq!(read_on(&mut running).await, new, "a running member skipped records");
            assert_eq!(work_on(&mut worker().await).await, new, "a queue skipped records");
            running.close().await.unwrap();
            assert_eq!(read_on(&mut join("running").await).await, [""; 0]);
        });
    });
}

#[test]
fn w7_readers_go_back_after_a_power_cut() {
    readers_go_back(&[OPTED_OUT, ("flush.ms", "600000")], async |world, _| {
        world.cut_power(1);
        world.disk(1).tamper("/t-0/00000000000000000000.log".as_ref(), Vec::clear).unwrap();
        world.settle().await;
    });
}

#[test]
fn w7_readers_go_back_after_an_accepted_loss() {
    readers_go_back(&[], async |world, client| {
        world.kill(1);
        partition_where(world, |state| state.leader.is_none()).await;
        world.start(2);
        let elect = ElectRequest { topic: "t".into(), partition: Some(0), accept_data_loss: true };
        until(30_000, async || client.call(elect.clone()).await.map_err(|error| error.message)).await;
        world.settle().await;
    });
}

#[test]
fn w7_readers_go_back_after_an_unclean_election() {
    readers_go_back(&[("unclean.leader.election.enable", "true")], async |world, _| {
        world.kill(1);
        world.start(2);
        partition_where(world, |state| state.leader == Some(minikafka_types::NodeId(2))).await;
        world.settle().await;
    });
}
