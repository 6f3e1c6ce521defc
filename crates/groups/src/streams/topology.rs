//! How many tasks a topology has, and how many partitions its own topics need.

use minikafka_types::internal::{StreamsTopic, Subtopology, Topology};
use minikafka_types::{Result, ensure, text::sample};
use std::collections::{BTreeMap, BTreeSet};

const MAX_BYTES: usize = 1 << 20;
const MAX_SUBTOPOLOGIES: usize = 1000;
const MAX_TASKS: i64 = 100_000;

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
pub struct Layout {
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
    let fits = (1..=MAX_SUBTOPOLOGIES).contains(&parts.len()) && prost::Message::encoded_len(topology) <= MAX_BYTES;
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
    let mut is_growing = true;
    while std::mem::take(&mut is_growing) {
        for part in &topology.subtopologies {
            let Some(count) = largest_input(part, partitions) else { continue };
            for sink in part.repartition_sinks.iter().filter(|sink| open.contains(sink)) {
                if partitions.get(sink).is_none_or(|known| *known < count) {
                    partitions.insert(sink.clone(), count);
                    is_growing = true;
                }
            }
        }
    }
    open.iter().all(|name| partitions.contains_key(*name))
}

fn misfit(detail: String) -> Status {
    Status { condition: Condition::IncorrectlyPartitionedTopics, detail }
}

fn copartition(part: &Subtopology, topics: &[String], partitions: &mut BTreeMap<String, i32>) -> Result<(), Status> {
    let is_open = |name: &String| part.repartition_sources.iter().any(|one| one.name == *name && one.partitions == 0);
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

pub fn lay_out(topology: &Topology, sizes: Sizes) -> Result<Layout, Status> {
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
        for joined in &part.copartitioned {
            copartition(part, &joined.topics, &mut partitions)?;
        }
    }
    let task_counts = Vec::from_iter(parts.iter().map(|part| largest_input(part, &partitions).unwrap_or(0)));
    if task_counts.iter().copied().map(i64::from).sum::<i64>() > MAX_TASKS {
        return Err(misfit(format!("the topology would have more than {MAX_TASKS} tasks")));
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
    Ok(Layout { task_counts, missing: missing.into_values().collect(), partitions })
}
