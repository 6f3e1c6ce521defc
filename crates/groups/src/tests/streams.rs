//! Streams groups.

use super::*;
use crate::streams::*;
use minikafka_types::internal::{Copartitioned, StreamsTopic, Subtopology, Topology};

fn own(name: &str) -> StreamsTopic {
    StreamsTopic { name: name.into(), ..Default::default() }
}

/// `words` is repartitioned, and then joined with `users` into a store.
fn topology() -> Topology {
    let first = Subtopology {
        id: "0".into(),
        sources: vec!["words".into()],
        repartition_sinks: vec!["by-user".into()],
        ..Default::default()
    };
    let second = Subtopology {
        id: "1".into(),
        sources: vec!["users".into()],
        repartition_sources: vec![own("by-user")],
        changelogs: vec![own("store")],
        copartitioned: vec![Copartitioned { topics: vec!["by-user".into(), "users".into()] }],
        ..Default::default()
    };
    Topology { epoch: 0, subtopologies: vec![first, second] }
}

#[test]
fn internal_topics_take_their_sizes_from_the_sources() {
    let with =
        |topics: &[(&str, i32)]| lay_out(&topology(), &|name| Some(topics.iter().find(|topic| topic.0 == name)?.1));
    assert_eq!(with(&[("words", 3)]).unwrap_err().condition, Condition::MissingSourceTopics);
    let layout = with(&[("words", 3), ("users", 6)]).unwrap();
    assert_eq!(layout.task_counts, [3, 6]);
    assert_eq!(layout.missing, ["by-user", "store"].map(|name| StreamsTopic { partitions: 6, ..own(name) }));
    assert_eq!(
        with(&[("words", 3), ("users", 6), ("store", 3)]).unwrap_err().condition,
        Condition::IncorrectlyPartitionedTopics
    );
}

#[test]
fn a_repartition_topic_is_as_large_as_the_largest_source_upstream() {
    let part = |id: &str, sources: &[&str], from: &[&str], to: &str| Subtopology {
        id: id.into(),
        sources: sources.iter().map(|name| name.to_string()).collect(),
        repartition_sources: from.iter().copied().map(own).collect(),
        repartition_sinks: vec![to.into()],
        ..Default::default()
    };
    // Against the order of the ids, with a cycle, and with a larger source that comes in half way.
    let subtopologies = vec![
        part("0", &[], &["c"], "b"),
        part("1", &["large"], &["b"], "c"),
        part("2", &[], &["a"], "b"),
        part("3", &["small"], &[], "a"),
    ];
    let sizes = |name: &str| [("small", 2), ("large", 5)].iter().find(|topic| topic.0 == name).map(|topic| topic.1);
    let layout = lay_out(&Topology { epoch: 0, subtopologies }, &sizes).unwrap();
    assert_eq!(["a", "b", "c"].map(|name| layout.partitions[name]), [2, 5, 5]);
}

#[derive(Clone, Default)]
struct Thread {
    id: usize,
    epoch: i32,
    tasks: Tasks,
}

impl Thread {
    fn process(&self) -> usize {
        self.id / 2
    }

    fn all(ids: &TaskIds) -> Vec<(&String, i32)> {
        ids.iter().flat_map(|(id, partitions)| partitions.iter().map(move |partition| (id, *partition))).collect()
    }
}

fn step(coordinator: &mut Coordinator, threads: &mut [Thread], place: usize) {
    let thread = &mut threads[place];
    let heartbeat = Heartbeat {
        member: GroupHeartbeatRequest {
            group: "g".into(),
            member_id: thread.id.to_string(),
            member_epoch: thread.epoch,
            ..Default::default()
        },
        topology: (thread.epoch == 0).then(topology),
        owned: Some(thread.tasks.clone()),
        process_id: Some(thread.process().to_string()),
        ..Default::default()
    };
    let streams_context = StreamsContext { sizes: &|_| Some(6), standbys: 1 };
    let answer = coordinator.streams_heartbeat(heartbeat, &AROUND, &streams_context, at(0)).unwrap();
    (thread.epoch, thread.tasks) = (answer.member.member_epoch, answer.tasks);
    let mut active = BTreeSet::new();
    let mut in_process = BTreeSet::new();
    for thread in threads.iter() {
        let [own, standing_by] = [&thread.tasks.active, &thread.tasks.standby].map(Thread::all);
        assert!(own.iter().all(|task| active.insert(*task)), "a task is active twice");
        assert!(
            own.iter().chain(&standing_by).all(|task| in_process.insert((thread.process(), *task))),
            "a process has a task twice"
        );
    }
}

fn settle(coordinator: &mut Coordinator, threads: &mut [Thread]) {
    for place in (0..threads.len()).cycle().take(5 * threads.len()) {
        step(coordinator, threads, place);
    }
}

#[test]
fn tasks_are_spread_evenly_and_never_run_twice_while_threads_and_coordinators_change() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut coordinator = Coordinator::default();
        let mut log = Vec::new();
        let mut threads = vec![Thread::default()];
        for _ in 0..60 {
            match random.u8(..10) {
                0 => threads.push(Thread {
                    id: (0..).find(|id| threads.iter().all(|thread| thread.id != *id)).unwrap(),
                    ..Thread::default()
                }),
                1 if threads.len() > 1 => {
                    let gone = threads.remove(random.usize(..threads.len()));
                    let _ = coordinator.leave("g", &gone.id.to_string(), None, "", at(0));
                }
                2 => coordinator = reloaded(&mut coordinator, &mut log, 0),
                _ => {
                    let place = random.usize(..threads.len());
                    step(&mut coordinator, &mut threads, place);
                }
            }
        }
        settle(&mut coordinator, &mut threads);
        let loads = Vec::from_iter(threads.iter().map(|thread| Thread::all(&thread.tasks.active).len()));
        assert!(
            loads.iter().sum::<usize>() == 12 && loads.iter().all(|load| load.abs_diff(loads[0]) <= 1),
            "{loads:?}"
        );
    }
}

#[test]
fn a_lost_task_goes_to_the_process_that_stood_by_for_it() {
    let coordinator = &mut Coordinator::default();
    let mut threads = Vec::from_iter([0, 2, 4].map(|id| Thread { id, ..Thread::default() }));
    settle(coordinator, &mut threads);
    let before = threads.clone();
    assert_eq!(before.iter().map(|thread| Thread::all(&thread.tasks.standby).len()).sum::<usize>(), 6);
    coordinator.leave("g", "4", None, "", at(0)).unwrap();
    settle(coordinator, &mut threads[..2]);
    for (then, now) in before.iter().zip(&threads[..2]) {
        let had = [&then.tasks.active, &then.tasks.standby].map(Thread::all).concat();
        assert!(Thread::all(&now.tasks.active).iter().all(|task| task.0 == "0" || had.contains(task)));
    }
}

#[test]
fn c9_tasks_are_stored_as_the_last_release_reads_them_until_the_level_is_raised() {
    use minikafka_types::internal::{PartitionKey, StoredGroup};
    use minikafka_types::{Typed, format::FormatLevel};
    let last_stored = |log: &[Record]| StoredGroup::decode(log.last().unwrap().value.clone().unwrap()).unwrap();
    let tasks = |coordinator: &Coordinator| {
        Vec::from_iter(coordinator.streams_group("g").unwrap().members.into_iter().map(|member| member.assigned))
    };
    let mut log = Vec::new();
    let mut coordinator = Coordinator::default();
    coordinator.set_format_level(FormatLevel::MIRRORS);
    let mut threads = Vec::from_iter([0, 2].map(|id| Thread { id, ..Thread::default() }));
    settle(&mut coordinator, &mut threads);
    let expected = Vec::from_iter(threads.iter().map(|thread| thread.tasks.clone()));

    coordinator = reloaded(&mut coordinator, &mut log, 0);
    let standby = PartitionKey { topic_id: TopicId((1 << 32) + 1), index: threads[0].tasks.standby["1"][0] };
    assert!(last_stored(&log).members["0"].assigned.contains(&standby));
    assert_eq!(tasks(&coordinator), expected);

    coordinator.set_format_level(FormatLevel::WHOLE_MIRRORS);
    coordinator = reloaded(&mut coordinator, &mut log, 0);
    assert!(last_stored(&log).members.values().all(|member| member.assigned.is_empty() && member.target.is_empty()));
    assert_eq!(tasks(&coordinator), expected);
    coordinator.set_format_level(FormatLevel::WHOLE_MIRRORS);
    assert!(coordinator.effects.records.is_empty(), "it is stored anew only once");
}
