//! Tasks: one partition of a subtopology, which is active in one thread and may stand by in others.

use super::topology::inputs;
use minikafka_types::api::TopicPartition;
use minikafka_types::internal::{StoredTask, Topology};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Active,
    Standby,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    /// Its place in the topology.
    pub subtopology: usize,
    pub partition: i32,
    pub role: Role,
}

impl Task {
    pub fn in_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn restored(stored: &StoredTask) -> Self {
        let role = if stored.is_standby { Role::Standby } else { Role::Active };
        Self { subtopology: stored.subtopology as usize, partition: stored.partition, role }
    }

    pub fn stored(&self) -> StoredTask {
        StoredTask {
            subtopology: self.subtopology as u32,
            partition: self.partition,
            is_standby: self.role == Role::Standby,
        }
    }
}

/// The partitions that those of `tasks` in `role` read, by topic.
pub fn partitions_of(topology: &Topology, tasks: &[Task], role: Role) -> Vec<TopicPartition> {
    let mut all = BTreeSet::new();
    for task in tasks.iter().filter(|task| task.role == role) {
        let topics = topology.subtopologies.get(task.subtopology).into_iter().flat_map(inputs);
        all.extend(topics.map(|topic| (topic, task.partition)));
    }
    all.into_iter().map(|(topic, partition)| TopicPartition { topic: topic.clone(), partition, topic_id: 0 }).collect()
}

/// The partitions of each subtopology, by its id.
pub type TaskIds = BTreeMap<String, Vec<i32>>;

/// As clients name them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tasks {
    pub active: TaskIds,
    pub standby: TaskIds,
}

impl Tasks {
    pub(super) fn of(topology: &Topology, tasks: &[Task]) -> Self {
        let mut named = Self::default();
        for task in tasks {
            let Some(part) = topology.subtopologies.get(task.subtopology) else { continue };
            let ids = if task.role == Role::Standby { &mut named.standby } else { &mut named.active };
            ids.entry(part.id.clone()).or_default().push(task.partition);
        }
        named
    }

    pub(super) fn within(&self, topology: &Topology) -> BTreeSet<Task> {
        let mut tasks = BTreeSet::new();
        for (ids, role) in [(&self.active, Role::Active), (&self.standby, Role::Standby)] {
            for (subtopology, part) in topology.subtopologies.iter().enumerate() {
                let partitions = ids.get(&part.id).into_iter().flatten();
                tasks.extend(partitions.map(|&partition| Task { subtopology, partition, role }));
            }
        }
        tasks
    }
}
