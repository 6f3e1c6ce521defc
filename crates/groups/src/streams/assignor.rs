//! Sharing out tasks evenly, and leaving them where their state is.

use super::Task;
use minikafka_types::internal::{Member, StreamsGroup};
use std::collections::{BTreeMap, BTreeSet};

struct Plan<'a, 'b> {
    members: &'a mut [&'b mut Member],
    /// The members that had each task, in either role, as their target.
    had_state: BTreeMap<Task, Vec<usize>>,
    /// The processes that are to have each task.
    processes: BTreeMap<Task, BTreeSet<String>>,
}

pub(super) fn process_of(member: &Member) -> &str {
    member.streams.as_ref().map_or("", |streams| &streams.process_id)
}

impl Plan<'_, '_> {
    fn load(&self, number: usize) -> usize {
        self.members[number].target.len()
    }

    fn give(&mut self, number: usize, task: Task) {
        self.members[number].target.push(task.key());
        self.processes.entry(task.as_active()).or_default().insert(process_of(self.members[number]).into());
    }

    /// The least loaded of those that `fit`. One whose process has the task's state comes first.
    fn best(&self, task: Task, fits: impl Fn(usize) -> bool) -> Option<usize> {
        let had = self.had_state.get(&task.as_active()).map_or(&[][..], Vec::as_slice);
        let distance = |number: usize| {
            let is_near = had.iter().any(|other| process_of(self.members[*other]) == process_of(self.members[number]));
            (!is_near, !had.contains(&number), self.load(number))
        };
        (0..self.members.len()).filter(|number| fits(*number)).min_by_key(|number| distance(*number))
    }
}

/// Every member gets `least`, and `extra` of them one more.
struct Shares {
    least: usize,
    extra: usize,
}

impl Shares {
    fn has_room(&self, load: usize) -> bool {
        load < self.least || (load == self.least && self.extra > 0)
    }

    fn count(&mut self, load: usize) {
        self.extra -= usize::from(load == self.least);
    }
}

pub(crate) fn assign(members: &mut [&mut Member], application: &StreamsGroup) {
    let mut owners = BTreeMap::new();
    let mut had_state = BTreeMap::<_, Vec<_>>::new();
    for (number, member) in members.iter_mut().enumerate() {
        for task in member.target.drain(..).map(Task::of) {
            owners.extend((!task.is_standby).then_some((task, number)));
            had_state.entry(task.as_active()).or_default().push(number);
        }
    }
    let counts = application.task_counts.iter().enumerate();
    let mut tasks = Vec::from_iter(counts.flat_map(|(subtopology, count)| {
        (0..*count).map(move |partition| Task { subtopology, partition, is_standby: false })
    }));
    // So that each member keeps, and is given, some of every subtopology.
    tasks.sort_by_key(|task| task.partition);
    let count = members.len().max(1);
    let mut shares = Shares { least: tasks.len() / count, extra: tasks.len() % count };
    let mut plan = Plan { members, had_state, processes: BTreeMap::new() };
    let mut free = Vec::new();
    for task in &tasks {
        match owners.get(task).filter(|number| shares.has_room(plan.load(**number))) {
            Some(&number) => {
                shares.count(plan.load(number));
                plan.give(number, *task);
            }
            None => free.push(*task),
        }
    }
    free.sort();
    for task in free {
        let Some(number) = plan.best(task, |number| shares.has_room(plan.load(number))) else { break };
        shares.count(plan.load(number));
        plan.give(number, task);
    }
    let parts = &application.topology.subtopologies;
    tasks.retain(|task| parts.get(task.subtopology).is_some_and(|part| !part.changelogs.is_empty()));
    for task in (0..application.standbys).flat_map(|_| &tasks) {
        let has_it =
            |number: usize| plan.processes.get(task).is_some_and(|all| all.contains(process_of(plan.members[number])));
        if let Some(number) = plan.best(*task, |number| !has_it(number)) {
            plan.give(number, Task { is_standby: true, ..*task });
        }
    }
    for member in plan.members {
        member.target.sort_unstable();
    }
}
