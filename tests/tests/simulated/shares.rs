//! Share groups.

use crate::*;
use minikafka_client::{Code, ShareConsumer, ShareOptions, Taken};
use minikafka_runtime::{now_ms, sleep_ms, within};
use minikafka_tests::Durability;
use minikafka_tests::jobs::{self, DEAD, GROUP, Jobs};
use minikafka_types::guards::{Guard, proven_by};

async fn configure(client: &Client, name: &str, value: &str) {
    let set = [(name.into(), value.into())].into();
    client.call(AlterSettingsRequest { group: Some(GROUP.into()), set, ..Default::default() }).await.unwrap();
}

async fn worker(client: &Client, max_records: u32) -> ShareConsumer {
    let mut options = ShareOptions::default();
    options.max_records = max_records;
    client.share_consumer(GROUP, "t", options).await.unwrap()
}

async fn take(worker: &mut ShareConsumer) -> Vec<Taken> {
    within(20_000, worker.next_batch()).await.expect("nothing came").unwrap().unwrap()
}

/// Each record's offset and delivery count.
fn told(batch: &[Taken]) -> Vec<(i64, u32)> {
    batch.iter().map(|taken| (taken.record.offset, taken.delivery_count)).collect()
}

async fn replace_coordinator(world: &Arc<World>, client: &Client) {
    world.kill(client.call(DescribeGroupRequest { group: GROUP.into() }).await.unwrap().coordinator);
    sleep_ms(1000).await;
    world.settle().await;
}

fn work_through_failovers() {
    simulate(1, Shape::Combined, async |world| {
        let client = with_topic(&world, &[]).await;
        let jobs = Jobs::start(std::slice::from_ref(&client), Durability::Default, 50).await;
        for _ in 0..12 {
            sleep_ms(2000).await;
            replace_coordinator(&world, &client).await;
        }
        jobs.finish(&client).await;
    });
}

#[test]
fn an_accepted_record_never_comes_back() {
    proven_by(Guard::StoreAcceptance, "accepted records came back", work_through_failovers);
}

#[test]
fn an_unaccepted_record_always_comes_back() {
    proven_by(Guard::KeepUnaccepted, "unaccepted records never came back", work_through_failovers);
}

#[test]
fn locks_outlive_a_failover_are_renewed_and_run_out() {
    scenario(Shape::Combined, &[], async |world, client| {
        configure(client, "share.record.lock.duration.ms", "8000").await;
        for value in ["a", "b", "c"] {
            write(client, value).await;
        }
        let [mut one, mut other] = [worker(client, 2).await, worker(client, 2).await];
        let held = take(&mut one).await;
        assert_eq!(told(&held), [(0, 1), (1, 1)]);
        replace_coordinator(world, client).await;
        let last = take(&mut other).await;
        assert_eq!(told(&last), [(2, 1)]);
        other.acknowledge(&last[0], Verdict::Accept);

        sleep_ms(4000).await;
        one.acknowledge(&held[0], Verdict::Renew);
        one.commit().await.unwrap();
        assert_eq!(told(&take(&mut other).await), [(1, 2)]);
        one.acknowledge(&held[1], Verdict::Accept);
        assert_eq!(one.commit().await.unwrap_err().code, Code::InvalidRecordState);
        one.acknowledge(&held[0], Verdict::Accept);
        one.commit().await.unwrap();
    });
}

#[test]
fn a_dead_worker_s_records_move_on_when_its_session_ends() {
    scenario(Shape::Combined, &[], async |_, client| {
        write(client, "a").await;
        take(&mut worker(client, 1).await).await;
        let began = now_ms();
        assert_eq!(told(&take(&mut worker(client, 1).await).await), [(0, 2)]);
        assert!((9000..12_000).contains(&(now_ms() - began)), "and not after the lock's 30 s");
    });
}

#[test]
fn rejected_and_exhausted_records_become_dead_letters_and_a_last_try_goes_alone() {
    scenario(Shape::Combined, &[], async |_, client| {
        jobs::prepare(client, Durability::Default).await;
        configure(client, "share.delivery.count.limit", "3").await;
        for value in ["rejected", "poison", "bystander"] {
            write(client, value).await;
        }
        let mut worker = worker(client, 10).await;
        let mut deliveries = Vec::new();
        for _ in 0..4 {
            let batch = take(&mut worker).await;
            for taken in &batch {
                let verdict = match (taken.record.offset, batch.len()) {
                    (0, _) => Verdict::Reject,
                    (2, 1) => Verdict::Accept,
                    _ => Verdict::Release,
                };
                worker.acknowledge(taken, verdict);
            }
            deliveries.push(told(&batch));
        }
        worker.close().await.unwrap();
        assert_eq!(deliveries, [vec![(0, 1), (1, 1), (2, 1)], vec![(1, 2), (2, 2)], vec![(1, 3)], vec![(2, 3)]]);
        sleep_ms(2000).await;
        let letters = read_all(client, DEAD, 0).await.unwrap().into_iter().map(|letter| {
            let header = |name: &str| letter.headers.iter().find(|header| header.key.ends_with(name))?.value.clone();
            [letter.value.clone(), header("errors.offset"), header("errors.delivery.count")].map(Option::unwrap)
        });
        assert_eq!(Vec::from_iter(letters), [["rejected", "0", "1"], ["poison", "1", "3"]]);
    });
}

#[test]
fn a_group_that_reads_committed_records_passes_over_the_rest() {
    scenario(Shape::Combined, &[], async |_, client| {
        configure(client, "share.isolation.level", "read_committed").await;
        let mut producer = client.transactional_producer("x", Default::default()).await.unwrap();
        for (value, commits) in [("aborted", false), ("committed", true), ("aborted", false)] {
            producer.topic("t").await.unwrap().send(record(value)).await.unwrap().await.unwrap();
            if commits { producer.commit().await.unwrap() } else { producer.abort().await.unwrap() }
        }
        producer.topic("t").await.unwrap().send(record("open")).await.unwrap().await.unwrap();
        let mut worker = worker(client, 1).await;
        let batch = take(&mut worker).await;
        assert_eq!(told(&batch), [(2, 1)]);
        worker.acknowledge(&batch[0], Verdict::Accept);
        assert!(within(3000, worker.next_batch()).await.is_none());
        assert_eq!(client.call(DescribeGroupRequest { group: GROUP.into() }).await.unwrap().offsets[0].offset, 6);
    });
}

#[test]
fn our_own_workers_take_only_committed_records() {
    scenario(Shape::Combined, &[], async |_, client| {
        let mut producer = client.transactional_producer("a", Default::default()).await.unwrap();
        producer.topic("t").await.unwrap().send(record("aborted")).await.unwrap().await.unwrap();
        producer.abort().await.unwrap();
        write(client, "plain").await;
        assert_eq!(told(&take(&mut worker(client, 9).await).await), [(2, 1)]);
    });
}

#[test]
fn a_partition_that_is_added_later_is_worked_from_its_start() {
    scenario(Shape::Combined, &[], async |_, client| {
        configure(client, "share.auto.offset.reset", "latest").await;
        write(client, "before the group").await;
        let mut first = worker(client, 9).await;
        assert!(within(5000, first.next_batch()).await.is_none());
        first.close().await.unwrap();
        client.call(AddPartitionsRequest { name: "t".into(), total: 2, ..Default::default() }).await.unwrap();
        client.call(ProduceRequest { partition: Some(1), ..write_of("job") }).await.unwrap();
        let taken = take(&mut worker(client, 9).await).await;
        assert_eq!((taken[0].partition, told(&taken)), (1, vec![(0, 1)]));
    });
}

#[test]
fn a_topic_that_a_member_waits_for_is_worked_from_its_start() {
    scenario(Shape::Combined, &[], async |_, client| {
        let topics = Some(TopicNames { names: vec!["later".into()] });
        let mut beat =
            ShareGroupHeartbeatRequest { group: GROUP.into(), member_id: "m".into(), topics, ..Default::default() };
        beat.member_epoch = client.call(beat.clone()).await.unwrap().member_epoch;
        client.create_topic("later", 2).await.unwrap();
        client.call(ProduceRequest { topic: "later".into(), partition: Some(1), ..write_of("job") }).await.unwrap();
        let partitions = client.call(beat).await.unwrap().assigned.split_off(1);
        let fetch = ShareFetchRequest { group: GROUP.into(), member_id: "m".into(), partitions, ..Default::default() };
        assert_eq!(client.call(fetch).await.unwrap().records.len(), 1);
    });
}

#[test]
fn a_record_that_is_given_up_leaves_an_event() {
    scenario(Shape::Combined, &[], async |world, client| {
        configure(client, "share.delivery.count.limit", "2").await;
        let mut worker = worker(client, 1).await;
        for (verdicts, cause) in [(&[Verdict::Reject][..], "rejected"), (&[Verdict::Release; 2], "count.limit")] {
            write(client, "job").await;
            for verdict in verdicts {
                let taken = take(&mut worker).await;
                worker.acknowledge(&taken[0], *verdict);
                worker.commit().await.unwrap();
            }
            until(5000, async || {
                let is_it = |event: &Arc<Event>| event.text.contains("gave up 1 of") && event.text.contains(cause);
                world.image().events.iter().any(is_it).then_some(()).ok_or(format!("no event says {cause}"))
            })
            .await;
        }
    });
}
