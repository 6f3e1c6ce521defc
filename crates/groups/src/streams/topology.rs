//! How many tasks a topology has, and how many partitions its own topics need.

use minikafka_types::internal::{StreamsTopic, Subtopology, Topology};
use minikafka_types::{Result, ensure, text::sample};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

pub const MAX_TOPOLOGY_BYTES: usize = 1 << 20;
const MAX_SUBTOPOLOGIES: usize = 1000;
const MAX_TASKS: i64 = 100_000;
/// Each task counts once for each topic that it reads, since answers list all of those.
const MAX_TASK_INPUTS: i64 = 200_000;

/// Gives the number of partitions of a topic that exists.
pub type Sizes<'a> = &'a dyn Fn(&str) -> Option<i32>;

/// What members are told beside their tasks. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    MissingSourceTopics = 1,
    IncorrectlyPartitionedTopics = 2,
    MissingInternalTopics = 3,
    ShutdownApplication = 4,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub condition: Condition,
    pub detail: String,
}

#[derive(Debug, PartialEq)]
pub struct ConfiguredTopology {
    /// For each subtopology.
    pub task_counts: Vec<i32>,
    /// Of every topic that it reads or keeps state in.
    pub partitions: BTreeMap<String, i32>,
    /// Its own topics that are yet to be made.
    pub missing: Vec<StreamsTopic>,
}

/// The topics that its tasks read.
pub fn inputs(subtopology: &Subtopology) -> impl Iterator<Item = &String> {
    subtopology.sources.iter().chain(subtopology.repartition_sources.iter().map(|topic| &topic.name))
}

fn internal_topics(topology: &Topology) -> impl Iterator<Item = &StreamsTopic> {
    topology.subtopologies.iter().flat_map(|part| part.repartition_sources.iter().chain(&part.changelogs))
}

/// Every topic that it names, in any role.
pub fn topics(topology: &Topology) -> BTreeSet<&String> {
    let plain = topology.subtopologies.iter().flat_map(|part| part.sources.iter().chain(&part.repartition_sinks));
    plain.chain(internal_topics(topology).map(|topic| &topic.name)).collect()
}

pub fn check(topology: &Topology) -> Result<()> {
    let parts = &topology.subtopologies;
    let fits =
        (1..=MAX_SUBTOPOLOGIES).contains(&parts.len()) && prost::Message::encoded_len(topology) <= MAX_TOPOLOGY_BYTES;
    ensure!(fits, StreamsInvalidTopology, "a topology has 1 to {MAX_SUBTOPOLOGIES} subtopologies, and at most 1 MiB");
    ensure!(parts.is_sorted_by(|one, next| one.id < next.id), StreamsInvalidTopology, "two subtopologies have one id");
    for part in parts {
        ensure!(inputs(part).next().is_some(), StreamsInvalidTopology, "subtopology {:?} reads no topic", part.id);
        let are_open = part.changelogs.iter().all(|topic| topic.partitions == 0);
        ensure!(are_open, StreamsInvalidTopology, "a changelog has as many partitions as there are tasks");
    }
    let mut partitions = parts.iter().flat_map(|part| &part.sources).map(|name| (name.clone(), 1)).collect();
    let is_determined = size_repartition_topics(topology, &mut partitions);
    ensure!(is_determined, StreamsInvalidTopology, "a repartition topic has no source to take its size from");
    Ok(())
}

fn largest_input(part: &Subtopology, partitions: &BTreeMap<String, i32>) -> Option<i32> {
    inputs(part).filter_map(|name| partitions.get(name)).copied().max()
}

/// One without a size of its own is as large as the largest input of what writes to it. Says whether all got one.
fn size_repartition_topics(topology: &Topology, partitions: &mut BTreeMap<String, i32>) -> bool {
    let all = topology.subtopologies.iter().flat_map(|part| &part.repartition_sources);
    let (fixed, open): (Vec<_>, Vec<_>) = all.partition(|topic| topic.partitions > 0);
    partitions.extend(fixed.iter().map(|topic| (topic.name.clone(), topic.partitions)));
    let open = BTreeSet::from_iter(open.iter().map(|topic| &topic.name));
    let parts = &topology.subtopologies;
    let mut readers = BTreeMap::<&String, Vec<usize>>::new();
    for (number, part) in parts.iter().enumerate() {
        for name in inputs(part) {
            readers.entry(name).or_default().push(number);
        }
    }
    // Sizes flow downstream, the largest first. So the first to reach a subtopology is its last, and each is seen once.
    let sized = readers.keys().filter_map(|name| Some((*partitions.get(*name)?, *name)));
    let mut flowing = BinaryHeap::from_iter(sized);
    let mut is_reached = vec![false; parts.len()];
    while let Some((count, name)) = flowing.pop() {
        for number in readers.remove(name).unwrap_or_default() {
            if std::mem::replace(&mut is_reached[number], true) {
                continue;
            }
            for sink in parts[number].repartition_sinks.iter().filter(|sink| open.contains(sink)) {
                if partitions.get(sink).is_none_or(|known| *known < count) {
                    partitions.insert(sink.clone(), count);
                    flowing.push((count, sink));
                }
            }
        }
    }
    open.iter().all(|name| partitions.contains_key(*name))
}

fn misfit(detail: String) -> Status {
    Status { condition: Condition::IncorrectlyPartitionedTopics, detail }
}

/// `open` are the subtopology's repartition topics without a size of their own.
fn copartition(
    open: &BTreeSet<&String>,
    topics: &[String],
    partitions: &mut BTreeMap<String, i32>,
) -> Result<(), Status> {
    let is_open = |name: &String| open.contains(name);
    let size = |name: &String| partitions.get(name).copied();
    let fixed = BTreeSet::from_iter(topics.iter().filter(|name| !is_open(name)).filter_map(size));
    if fixed.len() > 1 {
        return Err(misfit(format!(
            "topics {} are joined, so they need the same number of partitions",
            sample(topics)
        )));
    }
    let count = fixed.first().copied().or(topics.iter().filter_map(size).max()).unwrap_or(1);
    partitions.extend(topics.iter().filter(|name| is_open(name)).map(|name| (name.clone(), count)));
    Ok(())
}

pub fn lay_out(topology: &Topology, sizes: Sizes) -> Result<ConfiguredTopology, Status> {
    let parts = &topology.subtopologies;
    let sources = BTreeSet::from_iter(parts.iter().flat_map(|part| &part.sources));
    let absent = Vec::from_iter(sources.iter().filter(|name| sizes(name).is_none()));
    if !absent.is_empty() {
        let detail = format!("these source topics do not exist: {}", sample(&absent));
        return Err(Status { condition: Condition::MissingSourceTopics, detail });
    }
    let mut partitions = sources.into_iter().filter_map(|name| Some((name.clone(), sizes(name)?))).collect();
    size_repartition_topics(topology, &mut partitions);
    for part in parts {
        let open =
            part.repartition_sources.iter().filter(|topic| topic.partitions == 0).map(|topic| &topic.name).collect();
        for joined in &part.copartitioned {
            copartition(&open, &joined.topics, &mut partitions)?;
        }
    }
    let task_counts = Vec::from_iter(parts.iter().map(|part| largest_input(part, &partitions).unwrap_or(0)));
    if task_counts.iter().copied().map(i64::from).sum::<i64>() > MAX_TASKS {
        return Err(misfit(format!("the topology would have more than {MAX_TASKS} tasks")));
    }
    let task_inputs =
        parts.iter().zip(&task_counts).map(|(part, count)| inputs(part).count() as i64 * i64::from(*count));
    if task_inputs.sum::<i64>() > MAX_TASK_INPUTS {
        return Err(misfit(format!("the topology's tasks would have more than {MAX_TASK_INPUTS} inputs in all")));
    }
    for (part, count) in parts.iter().zip(&task_counts) {
        for changelog in &part.changelogs {
            partitions.entry(changelog.name.clone()).or_insert(*count);
        }
    }
    let mut missing = BTreeMap::new();
    for topic in internal_topics(topology) {
        let needed = partitions.get(&topic.name).copied().unwrap_or(1);
        match sizes(&topic.name) {
            None => drop(missing.insert(&topic.name, StreamsTopic { partitions: needed, ..topic.clone() })),
            Some(count) if count == needed => {}
            Some(count) => {
                return Err(misfit(format!("topic {} has {count} partitions, and needs {needed}", topic.name)));
            }
        }
    }
    Ok(ConfiguredTopology { task_counts, missing: missing.into_values().collect(), partitions })
}
