use crate::*;
use minikafka_client::{Code, ConsumerOptions, TransactionOptions, TransactionalProducer};
use minikafka_node::{Enlisting, Named, Node};
use minikafka_runtime::{sleep_ms, within};
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::internal::{FencingToken, MarkerTarget, PeerRequest, WriteMarkers, peer_request::Body};
use minikafka_types::transaction::{Outcome, Protocol};
use minikafka_types::{LeaderEpoch, NodeId, TRANSACTIONS_TOPIC};

pub async fn producer(client: &Client, id: &str) -> TransactionalProducer {
    client.transactional_producer(id, TransactionOptions::default()).await.unwrap()
}

pub async fn put(producer: &mut TransactionalProducer, topic: &str, value: &str) {
    producer.topic(topic).await.unwrap().send(record(value)).await.unwrap().await.unwrap();
}

async fn describe(client: &Client) -> TransactionInfo {
    client.call(DescribeTransactionRequest { transactional_id: "a".into() }).await.unwrap()
}

pub async fn await_values(client: &Client, expected: &[&str]) {
    until(30_000, async || {
        let found = values(client).await;
        (found == expected).then_some(()).ok_or(format!("readers get {found:?}"))
    })
    .await;
}

/// Runs `work` within one node.
async fn on<T: Send + 'static, F>(world: &World, id: NodeNumber, work: impl FnOnce(Arc<Node>) -> F) -> T
where
    F: Future<Output = T> + Send + 'static,
{
    world.host(id).unwrap().spawn(work(world.node(id).unwrap())).await.unwrap()
}

/// A producer of the first protocol, whose epoch stays.
#[derive(Clone)]
struct OldProducer {
    world: Arc<World>,
    coordinator: NodeNumber,
    identity: ProducerIdentity,
}

const PARTITION: [Named; 1] = [Named { topic: "t", partition: 0 }];

impl OldProducer {
    async fn new(world: &Arc<World>, client: &Client) -> Self {
        let init = InitTransactionsRequest { transactional_id: "a".into(), ..Default::default() };
        let identity = client.call(init).await.unwrap();
        Self { world: world.clone(), coordinator: describe(client).await.coordinator, identity }
    }

    async fn begin(&self) {
        let identity = self.identity.clone();
        let add = async move |node: Arc<Node>| {
            node.transactions.add_to_transaction(&Caller::default(), &identity, &PARTITION).await
        };
        on(&self.world, self.coordinator, add).await.unwrap();
    }

    async fn write(&self, value: &str, sequence: i32) -> Result<(), Code> {
        let identity = self.identity.clone();
        let request = ProduceRequest { producer: Some(identity.clone()), sequence: Some(sequence), ..write_of(value) };
        let write = async move |node: Arc<Node>| {
            let caller = Caller::default();
            let enlisted = node.transactions.enlist(&caller, &identity, &PARTITION, Protocol::First).await;
            node.produce
                .begin(&caller, minikafka_node::Write::new(request), Enlisting::Done(&enlisted))
                .await?
                .finish()
                .await
        };
        on(&self.world, 1, write).await.map(drop).map_err(|error| error.code)
    }

    /// Returns once the marker is committed.
    async fn end(&self, client: &Client, outcome: Outcome) {
        let identity = self.identity.clone();
        let end = async move |node: Arc<Node>| {
            node.transactions.end_transaction(&Caller::default(), &identity, outcome, Protocol::First).await
        };
        on(&self.world, self.coordinator, end).await.unwrap();
        until(5000, async || (!describe(client).await.state().is_decided()).then_some(()).ok_or("it is ending".into()))
            .await;
    }
}

#[test]
fn t2_a_write_of_the_first_protocol_that_comes_after_its_marker_is_refused() {
    proven_by(Guard::VerifyTransaction, "left: Ok(())", || {
        scenario(Shape::Split, &[], async |world, client| {
            let old = OldProducer::new(world, client).await;
            old.begin().await;
            old.write("a", 0).await.unwrap();
            old.end(client, Outcome::Abort).await;
            assert_eq!(old.write("late", 1).await, Err(Code::TransactionAbortable));
            write(client, "plain").await;
            assert_eq!(values(client).await, ["plain"]);
        });
    });
}

#[test]
fn t4_a_delayed_copy_of_a_marker_does_not_end_the_next_transaction() {
    proven_by(Guard::DropRepeatedMarker, "left: [\"a\", \"b\"]", || {
        scenario(Shape::Split, &[], async |world, client| {
            let old = OldProducer::new(world, client).await;
            old.begin().await;
            old.write("a", 0).await.unwrap();
            old.end(client, Outcome::Commit).await;
            old.begin().await;
            old.write("b", 1).await.unwrap();

            let target =
                MarkerTarget { key: partition_where(world, |_| true).await.key(), leader_epoch: LeaderEpoch(0) };
            let token = FencingToken { coordinator_epoch: LeaderEpoch(0), number: 1 };
            let copy =
                WriteMarkers { producer: old.identity.id_and_epoch(), commit: true, token, targets: vec![target] };
            let (mut coordinator, leader) = minikafka_runtime::duplex(1);
            world.host(1).unwrap().spawn(world.node(1).unwrap().serve_peer(leader));
            coordinator
                .sender
                .send(PeerRequest { body: Some(Body::Markers(copy)), ..Default::default() })
                .await
                .unwrap();
            coordinator.receiver.recv().await.unwrap();

            old.end(client, Outcome::Abort).await;
            assert_eq!(values(client).await, ["a"]);
        });
    });
}

#[test]
fn t4_a_commit_is_finished_by_the_successor_of_its_coordinator() {
    proven_by(Guard::ResumeDecisions, "readers get []", || {
        scenario(Shape::Split, &[], async |world, client| {
            let mut producer = producer(client, "a").await;
            let coordinator = describe(client).await.coordinator;
            let other = coordinator % 3 + 1;
            client.delete_topic("t").await.unwrap();
            client.create_topic_with(pinned("t", &[other], &[])).await.unwrap();
            put(&mut producer, "t", "a").await;
            world.kill(other);
            producer.commit().await.unwrap();
            assert_eq!(describe(client).await.state(), TransactionState::PrepareCommit);
            world.kill(coordinator);
            world.settle().await;
            await_values(client, &["a"]).await;
        });
    });
}

#[test]
fn t5_a_follower_that_began_after_an_open_transaction_still_holds_readers_back() {
    proven_by(Guard::ResetKeepsTransactions, "readers pass", || {
        scenario(Shape::Split, &[("segment.bytes", "1024")], async |world, client| {
            let mut producer = producer(client, "a").await;
            put(&mut producer, "t", "open").await;
            for _ in 0..4 {
                write(client, &"x".repeat(900)).await;
            }
            client.call(TrimRequest { topic: "t".into(), partition: 0, before: 4 }).await.unwrap();
            world.start(4);
            world.settle().await;
            client.call(ReassignRequest { topic: "t".into(), to: vec![4, 2, 3], ..Default::default() }).await.unwrap();
            partition_where(world, |state| state.leader == Some(NodeId(4))).await;
            assert!(values(client).await.is_empty(), "readers pass an open transaction");
            producer.commit().await.unwrap();
            assert_eq!(values(client).await.len(), 1);
        });
    });
}

#[test]
fn t7_the_new_owner_of_a_partition_waits_for_the_offsets_of_the_last() {
    proven_by(Guard::AwaitPendingOffsets, "it reads what may be", || {
        scenario(Shape::Split, &[], async |_, client| {
            write(client, "a").await;
            write(client, "b").await;
            let init = InitTransactionsRequest { transactional_id: "a".into(), ..Default::default() };
            let producer = Some(client.call(init).await.unwrap());
            let offsets = vec![GroupOffset { topic: "t".into(), offset: 1, ..Default::default() }];
            let offsets = Some(CommitOffsetsRequest { group: "g".into(), offsets, ..Default::default() });
            client.call(CommitOffsetsInTransactionRequest { producer: producer.clone(), offsets }).await.unwrap();

            let mut member = client.group_consumer("g", "t", ConsumerOptions::default()).await.unwrap();
            assert!(within(5000, member.next_batch()).await.is_none(), "it reads what may be processed already");
            client.call(EndTransactionRequest { producer, commit: true }).await.unwrap();
            assert_eq!(member.next_batch().await.unwrap().unwrap().records[0].offset, 1);
        });
    });
}

#[test]
fn t8_a_transaction_ends_although_one_of_its_topics_was_deleted() {
    proven_by(Guard::SkipDeletedTopics, "is still ending", || {
        scenario(Shape::Split, &[], async |_, client| {
            client.create_topic("gone", 1).await.unwrap();
            let mut producer = producer(client, "a").await;
            put(&mut producer, "gone", "a").await;
            put(&mut producer, "t", "a").await;
            client.delete_topic("gone").await.unwrap();
            producer.commit().await.unwrap();
            put(&mut producer, "t", "b").await;
            producer.commit().await.unwrap();
            assert_eq!(values(client).await, ["a", "b"]);
        });
    });
}

#[test]
fn t8_status_names_the_transaction_of_a_vanished_producer_until_it_times_out() {
    scenario(Shape::Split, &[], async |world, client| {
        let mut options = TransactionOptions::default();
        options.timeout = Some(Duration::from_secs(10));
        put(&mut client.transactional_producer("a", options).await.unwrap(), "t", "open").await;
        write(client, "plain").await;
        sleep_ms(8000).await;
        let status = world.status(2).await;
        assert!(
            status.healthy && status.warnings[0].what.starts_with("transaction \"a\" has held readers of t/0 back for")
        );
        await_values(client, &["plain"]).await;
        sleep_ms(2000).await;
        assert_eq!(world.status(2).await.warnings, []);
    });
}

#[test]
fn t9_a_commit_that_timed_out_is_in_doubt_until_a_retry_gets_its_outcome() {
    scenario(Shape::Split, &[], async |world, client| {
        let mut producer = producer(&world.client(Duration::from_secs(1)).await, "a").await;
        put(&mut producer, "t", "a").await;
        let coordinator = describe(client).await.coordinator;
        world.block(&[coordinator], &[coordinator % 3 + 1]);
        assert!(producer.commit().await.unwrap_err().outcome_unknown);
        assert!(producer.topic("t").await.is_err());
        world.heal();
        await_values(client, &["a"]).await;
        assert_eq!(producer.abort().await.unwrap_err().code, Code::InvalidTxnState);
        producer.commit().await.unwrap();
    });
}

#[test]
fn a_commit_survives_a_power_cut_although_its_topic_has_opted_out() {
    proven_by(Guard::SyncTransactions, "the commit", || {
        minikafka_tests::sim::simulate_accepting_loss(1, Shape::Split, async |world| {
            let client = &with_topic(&world, &[OPTED_OUT]).await;
            let mut committed = Vec::new();
            for round in ["1", "2", "3", "4", "5", "6"] {
                let mut producer =
                    client.transactional_producer("a", Default::default()).await.expect("the commit before");
                let written = async { producer.topic("t").await?.send(record(round)).await?.await };
                written.await.expect("the commit before has left the epochs in order");
                let identity = describe(client).await.producer.unwrap();
                let end = async move |node: Arc<Node>| {
                    node.transactions
                        .end_transaction(&Caller::default(), &identity, Outcome::Commit, Protocol::Second)
                        .await
                };
                on(&world, describe(client).await.coordinator, end).await.unwrap();
                committed.push(round);
                for id in 1..=3 {
                    world.cut_power(id);
                }
                world.settle().await;
                sleep_ms(1000).await;
                assert_eq!(values(client).await, committed, "the commit is lost");
            }
        });
    });
}

#[test]
fn a_power_cut_does_not_let_the_next_commit_take_aborted_records() {
    proven_by(Guard::SyncTransactions, "aborted records were committed", || {
        minikafka_tests::sim::simulate_accepting_loss(1, Shape::Split, async |world| {
            let client = &with_topic(&world, &[OPTED_OUT]).await;
            for _ in 0..10 {
                let mut first = producer(client, "a").await;
                put(&mut first, "t", "aborted").await;
                // Long enough for the record to be synced in any case.
                sleep_ms(11_000).await;
                first.abort().await.unwrap();
                // Until the transaction is complete, a new coordinator would send its markers again.
                sleep_ms(200).await;
                cut_power_everywhere(&world).await;
                let mut next = producer(client, "a").await;
                put(&mut next, "t", "committed").await;
                next.commit().await.unwrap();
            }
            assert_eq!(values(client).await, ["committed"; 10], "aborted records were committed");
        });
    });
}

#[test]
fn coordinators_cannot_opt_out_of_syncs() {
    scenario(Shape::Split, &[], async |_, client| {
        producer(client, "a").await;
        let set = [(OPTED_OUT.0.into(), OPTED_OUT.1.into())].into();
        let refused = client.call(AlterTopicRequest { name: TRANSACTIONS_TOPIC.into(), set, ..Default::default() });
        assert!(refused.await.unwrap_err().message.contains("must keep flush.messages=1"));
    });
}

#[test]
fn a_transaction_that_no_coordinator_knows_is_reported_and_can_be_aborted() {
    minikafka_tests::sim::simulate_accepting_loss(1, Shape::Split, async |world| {
        let client = &with_topic(&world, &[]).await;
        let mut producer = producer(client, "a").await;
        put(&mut producer, "t", "hanging").await;
        write(client, "plain").await;
        let producer_id = describe(client).await.producer.unwrap().producer_id;
        for id in 1..=3 {
            world.kill(id);
            for index in 0..16 {
                let dir = format!("/{TRANSACTIONS_TOPIC}-{index}/00000000000000000000.log");
                world.disk(id).tamper(std::path::Path::new(&dir), Vec::clear).unwrap();
            }
        }
        world.settle().await;
        let advice = world.problem(1, "which no coordinator knows of").await.advice;
        assert!(advice.contains(&format!("txn abort --topic t -p 0 --producer-id {producer_id}")), "{advice}");
        client.call(AbortInPartitionRequest { topic: "t".into(), producer_id, ..Default::default() }).await.unwrap();
        assert_eq!(values(client).await, ["plain"]);
    });
}

#[test]
fn an_abort_in_one_partition_does_not_tear_a_live_transaction() {
    scenario(Shape::Split, &[], async |_, client| {
        client.create_topic("other", 1).await.unwrap();
        let mut producer = producer(client, "a").await;
        put(&mut producer, "t", "a").await;
        put(&mut producer, "other", "a").await;
        let producer_id = describe(client).await.producer.unwrap().producer_id;
        client
            .call(AbortInPartitionRequest { topic: "other".into(), producer_id, ..Default::default() })
            .await
            .unwrap();
        assert_eq!(producer.commit().await.unwrap_err().code, Code::ProducerFenced);
        write(client, "plain").await;
        assert_eq!(values(client).await, ["plain"]);
    });
}

#[test]
fn t6_the_markers_of_a_compacted_topic_go_once_every_replica_has_compacted() {
    let configs = [("cleanup.policy", "compact"), ("segment.bytes", "1024"), ("delete.retention.ms", "100")];
    scenario(Shape::Split, &configs, async |world, client| {
        let mut producer = producer(client, "a").await;
        for number in 0..200 {
            let keyed = Record { key: Some("k".into()), ..record(&number.to_string()) };
            producer.topic("t").await.unwrap().send(keyed).await.unwrap();
            producer.commit().await.unwrap();
            sleep_ms(100).await;
        }
        for id in 1..=3 {
            let replicas = world.node(id).unwrap().inspect().replicas;
            let bytes =
                replicas.iter().find(|replica| replica.topic == "t").unwrap().describe(false, &[]).unwrap().bytes;
            assert!(bytes < 100 * 78, "broker {id} has {bytes} bytes, so most markers are still there");
        }
        assert_eq!(values(client).await.last().unwrap(), "199");
    });
}
