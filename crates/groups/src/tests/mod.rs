mod mixed;
mod streams;

use crate::*;
use minikafka_types::Result;
use minikafka_types::api::*;
use minikafka_types::guards::{Guard, proven_by};
use minikafka_types::internal::{Partition, Protocol, Subscribed};
use minikafka_types::{Code, TopicId};
use std::collections::BTreeSet;
use std::sync::Arc;

const AROUND: Surroundings = Surroundings {
    host: "",
    resolve: &|_, _| Ok(vec![Subscribed { topic_id: TopicId(1), name: "t".into(), partitions: 12 }]),
    timing: Timing { heartbeat_ms: 1000, session_ms: 10_000 },
};

fn lookup(_: &str, index: i32) -> Result<Arc<Partition>> {
    Ok(Arc::new(Partition { topic_id: TopicId(1), index, ..Default::default() }))
}

fn at(ms: u64) -> Now {
    Now { ms, wall_ms: 1 + ms as i64 }
}

/// What a successor makes of the records so far.
fn reloaded(old: &mut Coordinator, log: &mut Vec<Record>, ms: u64) -> Coordinator {
    let mut next = Coordinator::default();
    log.append(&mut old.effects.records);
    for record in log.iter() {
        next.replay(record.clone(), at(ms)).unwrap();
    }
    next
}

fn commit(coordinator: &mut Coordinator, member: &str, member_epoch: i32) -> Result<(), Code> {
    let offsets = vec![GroupOffset { topic: "t".into(), offset: 5, ..Default::default() }];
    let request = CommitOffsetsRequest {
        group: "g".into(),
        member_id: member.into(),
        member_epoch,
        offsets,
        ..Default::default()
    };
    coordinator.commit(request, &lookup, at(0)).map(drop).map_err(|error| error.code)
}

fn join(coordinator: &mut Coordinator, id: &str, known: bool, instance: Option<&str>, ms: u64) -> Vec<Joined> {
    let protocols = vec![Protocol { name: "range".into(), ..Default::default() }];
    let own = if known { id.into() } else { String::new() };
    let instance_id = instance.map(Into::into);
    let profile =
        Profile { id: own, instance_id, session_timeout_ms: 5000, rebalance_timeout_ms: 9000, ..Default::default() };
    coordinator.join(
        "g",
        Join {
            reason: String::new(),
            profile,
            protocols,
            protocol_type: "consumer".into(),
            fresh_id: id.into(),
            can_retry: false,
            can_skip_assignment: true,
        },
        &AROUND,
        0,
        at(ms),
    );
    joined(coordinator)
}

fn joined(coordinator: &mut Coordinator) -> Vec<Joined> {
    coordinator
        .effects
        .replies
        .drain(..)
        .filter_map(|(_, reply)| if let Ok(Reply::Joined(joined)) = reply { Some(joined) } else { None })
        .collect()
}

#[test]
fn g2_an_evicted_classic_member_cannot_commit() {
    proven_by(Guard::FenceOldMembers, "left: [Ok(()), Ok(())]", || {
        let coordinator = &mut Coordinator::default();
        assert_eq!(join(coordinator, "a", false, None, 0)[0].generation, 1);
        coordinator.sync("g", &Sender { member: "a", instance: None, generation: 1 }, Assignments::default(), 0, at(0));
        assert_eq!(commit(coordinator, "a", 1), Ok(()));
        assert!(join(coordinator, "b", false, None, 100).is_empty(), "it waits for the first member");
        coordinator.tick(at(5000));
        assert_eq!(joined(coordinator)[0].leader, "b");
        coordinator.sync(
            "g",
            &Sender { member: "b", instance: None, generation: 2 },
            Assignments::default(),
            0,
            at(5000),
        );
        assert_eq!(
            [commit(coordinator, "a", 1), commit(coordinator, "b", 1)],
            [Err(Code::UnknownMemberId), Err(Code::IllegalGeneration)]
        );
    });
}

#[test]
fn a_static_member_returns_without_a_rebalance_also_to_a_new_coordinator() {
    let coordinator = &mut Coordinator::default();
    join(coordinator, "a", false, Some("one"), 0);
    let old = Sender { member: "a", instance: Some("one"), generation: 1 };
    coordinator.sync(
        "g",
        &old,
        Assignments { by_member: vec![("a".into(), "mine".into())], ..Default::default() },
        0,
        at(0),
    );
    let coordinator = &mut reloaded(coordinator, &mut Vec::new(), 0);
    assert_eq!(join(coordinator, "b", false, Some("one"), 10)[0].generation, 1);
    assert_eq!(coordinator.classic_heartbeat("g", &old, &AROUND, at(10)).unwrap_err().code, Code::FencedInstanceId);
    assert_eq!(coordinator.describe("g", &lookup).unwrap().members[0].classic_assignment, "mine");
}

#[derive(Default, Clone)]
struct Reader {
    epoch: i32,
    owned: Vec<TopicPartition>,
    /// Like Java's client, it names its partitions only after they have changed or a heartbeat has failed.
    has_reported: bool,
}

fn beat(coordinator: &mut Coordinator, id: usize, reader: &Reader, ms: u64) -> Result<Reader> {
    let request = GroupHeartbeatRequest {
        group: "g".into(),
        member_id: id.to_string(),
        member_epoch: reader.epoch,
        topics: Some(TopicNames::default()),
        owned: (!reader.has_reported).then(|| Partitions { partitions: reader.owned.clone() }),
        ..Default::default()
    };
    let answer = coordinator.heartbeat(request, &AROUND, at(ms))?;
    Ok(Reader { epoch: answer.member_epoch, has_reported: answer.assigned == reader.owned, owned: answer.assigned })
}

fn settle(coordinator: &mut Coordinator, readers: &mut [Reader]) {
    for id in (0..readers.len()).cycle().take(readers.len() * 5) {
        readers[id] = beat(coordinator, id, &readers[id], 0).unwrap_or_default();
    }
}

#[test]
fn g2_a_partition_never_has_two_owners_through_lost_answers_and_new_coordinators() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut coordinator = Coordinator::default();
        let mut log = Vec::new();
        let mut readers = vec![Reader::default(); 4];
        for _ in 0..200 {
            let id = random.usize(..4);
            match random.u8(..10) {
                0 => {
                    coordinator = reloaded(&mut coordinator, &mut log, 0);
                    for reader in &mut readers {
                        reader.has_reported = false;
                    }
                }
                1 => drop(beat(&mut coordinator, id, &Reader { epoch: -1, ..std::mem::take(&mut readers[id]) }, 0)),
                2 => {
                    let _lost = beat(&mut coordinator, id, &readers[id], 0);
                    readers[id].has_reported = false;
                }
                _ => readers[id] = beat(&mut coordinator, id, &readers[id], 0).unwrap_or_default(),
            }
            let owned: Vec<i32> = readers.iter().flat_map(|reader| &reader.owned).map(|at| at.partition).collect();
            assert_eq!(owned.len(), BTreeSet::from_iter(&owned).len(), "seed {seed}");
        }
        settle(&mut coordinator, &mut readers);
        assert!(readers.iter().all(|reader| reader.owned.len() == 3), "seed {seed}");
    }
}

#[test]
fn partitions_that_a_member_never_heard_of_are_taken_back_without_its_word() {
    let coordinator = &mut Coordinator::default();
    let mut readers = vec![Reader::default(); 2];
    settle(coordinator, &mut readers);
    beat(coordinator, 1, &Reader { epoch: -1, ..std::mem::take(&mut readers[1]) }, 0).unwrap();
    let lost = beat(coordinator, 0, &readers[0], 0).unwrap();
    assert_eq!(lost.owned.len(), 12);
    readers[0].has_reported = false;
    readers[1] = beat(coordinator, 1, &readers[1], 0).unwrap();
    settle(coordinator, &mut readers);
    assert_eq!([0, 1].map(|id| readers[id].owned.len()), [6, 6]);
}

#[test]
fn assignment_is_sticky_and_a_silent_member_is_replaced() {
    let coordinator = &mut Coordinator::default();
    let mut readers = vec![Reader::default(); 3];
    settle(coordinator, &mut readers[..2]);
    let before = readers.clone();
    settle(coordinator, &mut readers);
    assert!(
        (0..2)
            .all(|id| readers[id].owned.len() == 4 && readers[id].owned.iter().all(|at| before[id].owned.contains(at)))
    );
    beat(coordinator, 0, &readers[0], 9000).unwrap();
    coordinator.tick(at(10_000));
    assert_eq!(beat(coordinator, 0, &readers[0], 10_000).unwrap().owned.len(), 12);
    assert_eq!(commit(coordinator, "1", readers[1].epoch), Err(Code::UnknownMemberId));
}

#[test]
fn a_commit_from_an_earlier_epoch_counts_for_the_partitions_that_were_held_all_along() {
    let coordinator = &mut Coordinator::default();
    let mut readers = vec![Reader::default(); 2];
    settle(coordinator, &mut readers[..1]);
    let first_epoch = readers[0].epoch;
    settle(coordinator, &mut readers);
    let [kept, given_away] = [0, 1].map(|id| readers[id].owned[0].partition);
    let outcomes = |coordinator: &mut Coordinator, partition| {
        let offsets = vec![GroupOffset { topic: "t".into(), partition, ..Default::default() }];
        let request = CommitOffsetsRequest {
            group: "g".into(),
            member_id: "0".into(),
            member_epoch: first_epoch,
            offsets,
            ..Default::default()
        };
        let token = minikafka_types::internal::FencingToken { number: 1, ..Default::default() };
        let pending = coordinator.commit_in_transaction(request.clone(), Default::default(), token, &lookup, at(0));
        [coordinator.commit(request, &lookup, at(0)), pending].map(|outcome| outcome.err().map(|error| error.code))
    };
    let refused = [Some(Code::StaleMemberEpoch), Some(Code::IllegalGeneration)];
    let successor = &mut reloaded(coordinator, &mut Vec::new(), 0);
    assert_eq!([kept, given_away].map(|partition| outcomes(successor, partition)), [[None; 2], refused]);

    // It gets the partition back, but another has read it meanwhile.
    beat(successor, 0, &readers[0], 9000).unwrap();
    successor.tick(at(10_000));
    assert_eq!(beat(successor, 0, &readers[0], 10_000).unwrap().owned.len(), 12);
    assert_eq!([kept, given_away].map(|partition| outcomes(successor, partition)), [[None; 2], refused]);
}

#[test]
fn offsets_end_with_their_topic_or_after_their_retention() {
    let coordinator = &mut Coordinator::default();
    commit(coordinator, "", -1).unwrap();
    let of_topic = |id| Ok(Arc::new(Partition { topic_id: TopicId(id), ..Default::default() }));
    assert_eq!([1, 2].map(|id| coordinator.offsets("g", &|_, _| of_topic(id)).len()), [1, 0]);
    coordinator.clean_up(|_| true, at(1000));
    assert_eq!(coordinator.list().count(), 1);
    coordinator.clean_up(|_| true, at(Limits::default().offset_retention_ms));
    assert_eq!(reloaded(coordinator, &mut Vec::new(), 0).list().count(), 0);
}

fn sync(coordinator: &mut Coordinator, member: &str, generation: i32, ms: u64) {
    coordinator.sync("g", &Sender { member, instance: None, generation }, Assignments::default(), 0, at(ms));
}

#[test]
fn a_static_leader_that_restarts_leads_on_without_assigning() {
    let coordinator = &mut Coordinator::default();
    join(coordinator, "a", false, Some("one"), 0);
    sync(coordinator, "a", 1, 0);
    let back = join(coordinator, "a2", false, Some("one"), 0).remove(0);
    assert_eq!((&back.leader[..], back.generation, back.members.len(), back.skip_assignment), ("a2", 1, 1, true));
}

#[test]
fn a_static_member_outlasts_the_rebalance_timeout_but_not_its_session() {
    let coordinator = &mut Coordinator::default();
    join(coordinator, "a", false, Some("one"), 0);
    sync(coordinator, "a", 1, 0);
    join(coordinator, "b", false, None, 0);
    for ms in [4000, 8000] {
        let _ =
            coordinator.classic_heartbeat("g", &Sender { member: "a", instance: None, generation: 1 }, &AROUND, at(ms));
    }
    coordinator.tick(at(9000));
    let leader = joined(coordinator).remove(0);
    assert_eq!((&leader.leader[..], leader.members.len()), ("b", 2));
    sync(coordinator, "b", 2, 9000);
    coordinator.tick(at(13_000));
    assert_eq!(coordinator.describe("g", &lookup).unwrap().members.len(), 1);
}

#[test]
fn a_new_group_waits_for_more_members_while_they_keep_coming() {
    let coordinator = &mut Coordinator::new(Limits { initial_delay_ms: 3000, ..Limits::default() });
    assert!(join(coordinator, "a", false, None, 0).is_empty());
    assert!(join(coordinator, "b", false, None, 2000).is_empty());
    let answered_at = |ms| {
        coordinator.tick(at(ms));
        joined(coordinator).len()
    };
    assert_eq!([4999, 5000].map(answered_at), [0, 2]);
}

mod in_transactions {
    use super::*;
    use minikafka_types::internal::{FencingToken, ProducerIdAndEpoch};
    use minikafka_types::transaction::Outcome;

    fn token(number: u64) -> FencingToken {
        FencingToken { number, ..FencingToken::default() }
    }

    fn send(coordinator: &mut Coordinator, id: i64, number: u64, offset: i64, member: &str) -> Result<(), Code> {
        let offsets = vec![GroupOffset { topic: "t".into(), offset, ..Default::default() }];
        let request =
            CommitOffsetsRequest { group: "g".into(), member_id: member.into(), offsets, ..Default::default() };
        let producer = ProducerIdAndEpoch { id, epoch: 0 };
        let sent = coordinator.commit_in_transaction(request, producer, token(number), &lookup, at(0));
        sent.map(drop).map_err(|error| error.code)
    }

    #[derive(Debug, PartialEq)]
    enum Fetched {
        Unstable,
        Stable(Option<i64>),
    }

    fn fetch(coordinator: &Coordinator) -> Fetched {
        let lookup = &lookup;
        let offset = coordinator.offsets("g", lookup).first().map(|at| at.offset);
        if coordinator.unstable("g", lookup).is_empty() { Fetched::Stable(offset) } else { Fetched::Unstable }
    }

    #[test]
    fn t7_an_offset_is_unstable_until_its_transaction_ends_under_any_coordinator() {
        proven_by(Guard::AwaitPendingOffsets, "left: Stable(None)", || {
            for (outcome, offset) in [(Outcome::Commit, Some(9)), (Outcome::Abort, None)] {
                let log = &mut Vec::new();
                let first = &mut Coordinator::default();
                send(first, 7, 1, 9, "").unwrap();
                let second = &mut reloaded(first, log, 0);
                assert_eq!(fetch(second), Fetched::Unstable);
                second.end_transaction(7, token(1), outcome);
                assert_eq!(fetch(&reloaded(second, log, 0)), Fetched::Stable(offset));
            }
        });
    }

    #[test]
    fn t7_a_member_that_is_not_current_sends_no_offset() {
        let coordinator = &mut Coordinator::default();
        join(coordinator, "a", false, None, 0);
        assert_eq!(send(coordinator, 7, 1, 9, "a"), Err(Code::IllegalGeneration));
        assert_eq!(send(coordinator, 7, 1, 9, "b"), Err(Code::UnknownMemberId));
    }

    #[test]
    fn t2_neither_a_late_offset_nor_a_late_marker_reaches_another_transaction() {
        proven_by(Guard::DropRepeatedMarker, "left: Stable(Some(9))", || {
            let coordinator = &mut Coordinator::default();
            coordinator.end_transaction(7, token(1), Outcome::Commit);
            assert_eq!(send(coordinator, 7, 1, 8, ""), Err(Code::InvalidTxnState));
            send(coordinator, 7, 2, 9, "").unwrap();
            coordinator.end_transaction(7, token(1), Outcome::Commit);
            assert_eq!(fetch(coordinator), Fetched::Unstable);
        });
    }

    #[test]
    fn the_offset_that_was_sent_last_wins_whichever_commits_first() {
        let coordinator = &mut Coordinator::default();
        for id in [1, 2] {
            send(coordinator, id, 1, id, "").unwrap();
        }
        for id in [2, 1] {
            coordinator.end_transaction(id, token(1), Outcome::Commit);
        }
        assert_eq!(fetch(coordinator), Fetched::Stable(Some(2)));
        send(coordinator, 1, 2, 3, "").unwrap();
        commit(coordinator, "", -1).unwrap();
        coordinator.end_transaction(1, token(2), Outcome::Commit);
        assert_eq!(fetch(coordinator), Fetched::Stable(Some(5)));
    }
}

#[test]
fn a_large_group_is_stored_once_for_many_changes() {
    let mut coordinator = Coordinator::default();
    let resolve =
        |_: &[String], _: &str| Ok(vec![Subscribed { topic_id: TopicId(1), name: "t".into(), partitions: 99 }]);
    for number in 0..100 {
        let request = GroupHeartbeatRequest {
            group: "g".into(),
            member_id: number.to_string(),
            topic_regex: Some("t".into()),
            ..Default::default()
        };
        coordinator.heartbeat(request, &Surroundings { resolve: &resolve, ..AROUND }, at(0)).unwrap();
    }
    assert!(coordinator.has_postponed());
    coordinator.store_postponed();
    assert_eq!(coordinator.effects.records.len(), crate::coordinator::STORED_AT_ONCE_MEMBERS + 1);
    let successor = reloaded(&mut coordinator, &mut Vec::new(), 0);
    assert!(successor.groups["g"].stored() == coordinator.groups["g"].stored());
}
