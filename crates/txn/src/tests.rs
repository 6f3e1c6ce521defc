use crate::*;
use minikafka_types::api::TransactionState::*;
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::internal::Enlist;
use minikafka_types::transaction::{Outcome::*, Protocol};
use minikafka_types::{Code, TopicId};

/// A coordinator, with its log and its clock.
#[derive(Default)]
struct Bench {
    coordinator: Coordinator,
    log: Vec<Record>,
    decisions: Vec<Decision>,
    ms: Millis,
    producer_ids: i64,
}

type Answer<T> = Result<Progress<T>, Code>;

impl Bench {
    fn with(limits: Limits) -> Self {
        Self { coordinator: Coordinator::new(limits, LeaderEpoch(0)), ..Self::default() }
    }

    fn now(&self) -> Now {
        Now { ms: self.ms, wall_ms: self.ms as i64 }
    }

    fn collect(&mut self) {
        let effects = self.coordinator.take_effects();
        self.log.extend(effects.records);
        self.decisions.extend(effects.decisions);
    }

    fn call<T>(&mut self, call: impl Fn(&mut Coordinator, Now) -> Result<Progress<T>>) -> Answer<T> {
        let now = self.now();
        let mut answer = call(&mut self.coordinator, now);
        if matches!(answer, Ok(Progress::NeedsProducerId)) {
            self.producer_ids += 1;
            self.coordinator.give_producer_id(self.producer_ids);
            answer = call(&mut self.coordinator, now);
        }
        self.collect();
        answer.map_err(|error| error.code)
    }

    fn init_as(&mut self, id: &str, previous: Option<ProducerIdAndEpoch>) -> Answer<ProducerIdAndEpoch> {
        self.call(|coordinator, now| coordinator.init(id, "User:ann", 1000, previous, now))
    }

    fn init(&mut self) -> ProducerIdAndEpoch {
        done(self.init_as("a", None))
    }

    fn add(&mut self, producer: ProducerIdAndEpoch, index: i32) -> Answer<FencingToken> {
        self.call(|coordinator, now| coordinator.enlist(&enlisting(producer, index), now))
    }

    fn end(&mut self, producer: ProducerIdAndEpoch, outcome: Outcome) -> Answer<ProducerIdAndEpoch> {
        self.call(|coordinator, now| coordinator.end("a", producer, outcome, Protocol::Second, now))
    }

    fn write_markers(&mut self) -> Vec<Decision> {
        let decisions = std::mem::take(&mut self.decisions);
        for decision in &decisions {
            self.coordinator.complete(decision, self.now());
        }
        self.collect();
        decisions
    }

    fn pass(&mut self, span: Millis) {
        self.ms += span;
        self.coordinator.tick(self.now());
        self.coordinator.clean_up(self.now());
        self.collect();
    }

    fn fail_over(&mut self) {
        self.coordinator = Coordinator::new(self.coordinator.limits, self.coordinator.epoch.next());
        self.decisions.clear();
        for record in self.log.clone() {
            self.coordinator.replay(record, self.now()).unwrap();
        }
        self.collect();
    }

    fn state(&self) -> Option<TransactionState> {
        self.coordinator.by_id.get("a").map(|known| known.state)
    }

    /// With an open transaction of the producer that is returned.
    fn open() -> (Self, ProducerIdAndEpoch) {
        let mut bench = Self::default();
        let producer = bench.init();
        done(bench.add(producer, 0));
        (bench, producer)
    }
}

fn enlisting(producer: ProducerIdAndEpoch, index: i32) -> Enlist {
    let partitions = vec![PartitionKey { topic_id: TopicId(1), index }];
    Enlist { transactional_id: "a".into(), producer, partitions, ..Default::default() }
}

#[track_caller]
fn done<T: std::fmt::Debug>(answer: Answer<T>) -> T {
    match answer {
        Ok(Progress::Done(value)) => value,
        other => panic!("not done: {other:?}"),
    }
}

#[test]
fn t1_a_successor_aborts_what_the_zombie_left_and_the_zombie_can_do_nothing_more() {
    proven_by(Guard::FenceAtCoordinator, "left: Ok(Done", || {
        let (mut bench, zombie) = Bench::open();
        assert_eq!(bench.init_as("a", None), Ok(Progress::AwaitsMarkers));
        let [decision] = &bench.write_markers()[..] else { panic!() };
        assert_eq!((decision.outcome, decision.producer.epoch), (Abort, zombie.epoch + 1));
        let successor = bench.init();
        done(bench.add(successor, 0));
        assert_eq!(bench.add(zombie, 1), Err(Code::ProducerFenced));
        assert_eq!(bench.end(zombie, Commit), Err(Code::ProducerFenced));
        assert_eq!(bench.init_as("a", Some(zombie)), Err(Code::ProducerFenced));
        assert_eq!(bench.state(), Some(Ongoing));
    });
}

#[test]
fn t2_a_partition_is_verified_only_while_it_is_in_an_open_transaction() {
    let (mut bench, producer) = Bench::open();
    let verify = |bench: &mut Bench, index| {
        bench.call(|coordinator, now| {
            coordinator.enlist(&Enlist { verify_only: true, ..enlisting(producer, index) }, now)
        })
    };
    done(verify(&mut bench, 0));
    assert_eq!(verify(&mut bench, 1), Err(Code::TransactionAbortable));
    done(bench.call(|coordinator, now| coordinator.end("a", producer, Abort, Protocol::First, now)));
    assert_eq!(verify(&mut bench, 0), Ok(Progress::AwaitsMarkers));
    bench.write_markers();
    assert_eq!(verify(&mut bench, 0), Err(Code::TransactionAbortable));
}

#[test]
fn t3_a_delayed_end_does_not_end_the_next_transaction() {
    proven_by(Guard::BumpEpochAtEnd, "left: Ok(Done", || {
        let (mut bench, first) = Bench::open();
        let second = done(bench.end(first, Commit));
        bench.write_markers();
        done(bench.add(second, 0));
        assert_eq!(bench.end(first, Commit), Err(Code::ProducerFenced));
        assert_eq!(bench.state(), Some(Ongoing));
    });
}

#[test]
fn t4_a_successor_finishes_the_same_decision_under_a_later_token() {
    proven_by(Guard::ResumeDecisions, "left: []", || {
        let (mut bench, producer) = Bench::open();
        done(bench.end(producer, Commit));
        let mut decision = bench.decisions[0].clone();
        bench.fail_over();
        decision.token.coordinator_epoch = LeaderEpoch(1);
        assert_eq!(bench.write_markers(), [decision]);
        bench.fail_over();
        assert_eq!((bench.state(), bench.decisions.len()), (Some(CompleteCommit), 0));
    });
}

#[test]
fn t8_the_transaction_of_a_producer_that_vanished_times_out_across_a_failover() {
    proven_by(Guard::AbortOnTimeout, "left: Some(Ongoing)", || {
        let (mut bench, producer) = Bench::open();
        bench.pass(600);
        done(bench.add(producer, 1));
        bench.fail_over();
        bench.pass(399);
        assert_eq!(bench.decisions, []);
        bench.pass(1);
        assert_eq!(bench.state(), Some(PrepareAbort));
        assert_eq!(bench.end(producer, Commit), Err(Code::InvalidTxnState));
        assert_eq!(done(bench.end(producer, Abort)).epoch, producer.epoch + 1, "one that was only slow goes on");
    });
}

#[test]
fn t8_a_producer_whose_epochs_run_out_gets_another_id() {
    proven_by(Guard::RotateProducerId, "ProducerFenced", || {
        let mut bench = Bench::default();
        let mut producer = bench.init();
        for _ in 0..40_000 {
            done(bench.add(producer, 0));
            let next = done(bench.end(producer, Commit));
            assert_eq!(done(bench.end(producer, Commit)), next);
            assert_eq!(bench.write_markers()[0].producer, ProducerIdAndEpoch { epoch: producer.epoch + 1, ..producer });
            bench.log.clear();
            producer = next;
        }
        assert_eq!(producer, ProducerIdAndEpoch { id: 2, epoch: 40_000 - 32_767 });
    });
}

#[test]
fn t9_a_repeated_end_gets_the_real_outcome() {
    proven_by(Guard::AnswerRepeatedEnd, "ProducerFenced", || {
        for (outcome, other) in [(Commit, Abort), (Abort, Commit)] {
            let (mut bench, producer) = Bench::open();
            let next = done(bench.end(producer, outcome));
            for _ in 0..2 {
                bench.fail_over();
                assert_eq!(done(bench.end(producer, outcome)), next);
                assert_eq!(bench.end(producer, other), Err(Code::InvalidTxnState));
                bench.write_markers();
            }
        }
    });
}

#[test]
fn a_producer_that_missed_its_new_epoch_gets_the_same_one_again() {
    let mut bench = Bench::default();
    let first = bench.init();
    let second = done(bench.init_as("a", Some(first)));
    assert_eq!((second.epoch, done(bench.init_as("a", Some(first)))), (1, second));
}

#[test]
fn ids_and_partitions_are_bounded_and_only_idle_ids_expire() {
    let mut bench = Bench::with(Limits { max_ids: 1, max_partitions: 1, id_expiration_ms: 500, ..Limits::default() });
    let producer = bench.init();
    done(bench.add(producer, 0));
    assert_eq!(bench.init_as("b", None), Err(Code::PolicyViolation));
    assert_eq!(bench.add(producer, 1), Err(Code::PolicyViolation));
    bench.pass(600);
    let producer = done(bench.end(producer, Commit));
    bench.pass(600);
    bench.write_markers();
    assert_eq!(bench.state(), Some(CompleteCommit));
    bench.pass(600);
    bench.fail_over();
    assert_eq!(bench.add(producer, 0), Err(Code::InvalidProducerIdMapping));
    done(bench.init_as("b", None));
}

#[test]
fn a_record_from_a_newer_release_is_refused_by_name() {
    let record = Record { key: Some(vec![2, b'a'].into()), ..Record::default() };
    assert!(Coordinator::default().replay(record, Now::default()).unwrap_err().message.contains("version 2"));
}

#[test]
fn a_new_id_pushes_out_the_oldest_finished_one_of_the_same_user() {
    let mut bench = Bench::with(Limits { max_ids: 3, ..Limits::default() });
    let take = |bench: &mut Bench, id: &str, owner: &str| {
        bench.pass(1);
        done(bench.call(|coordinator, now| coordinator.init(id, owner, 1000, None, now)))
    };
    take(&mut bench, "bob's", "User:bob");
    let open = bench.init();
    done(bench.add(open, 0));
    for checkpoint in 0..50 {
        take(&mut bench, &format!("flink-{checkpoint}"), "User:ann");
    }
    take(&mut bench, "bob's second", "User:bob");
    bench.fail_over();
    let ids = Vec::from_iter(bench.coordinator.list().map(|info| info.producer.unwrap().transactional_id));
    assert_eq!(ids, ["a", "bob's", "bob's second", "flink-48", "flink-49"]);
}
