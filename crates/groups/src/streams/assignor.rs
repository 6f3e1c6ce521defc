//! Sharing out tasks evenly, and leaving them where their state is.

use super::member::StreamsMember;
use super::task::{Role, Task};
use crate::reconcile::Assignor;
use minikafka_types::api::GroupKind;
use minikafka_types::internal::StreamsApplication;
use std::collections::{BTreeMap, BTreeSet};

struct Plan<'a, 'b> {
    members: &'a mut [&'b mut StreamsMember],
    /// The members that had each task, in either role, as their target.
    had_state: BTreeMap<Task, Vec<usize>>,
    /// The processes that are to have each task.
    processes: BTreeMap<Task, BTreeSet<String>>,
}

impl Assignor for StreamsApplication {
    type Member = StreamsMember;
    const KIND: GroupKind = GroupKind::Streams;

    fn name(&self) -> &str {
        "sticky"
    }

    fn assign(&mut self, members: &mut [&mut StreamsMember]) {
        // With its last member the application has stopped, as it was asked to.
        self.shut_down_by.take_if(|_| members.is_empty());
        assign(members, self);
    }
}

impl Plan<'_, '_> {
    fn load(&self, number: usize) -> usize {
        self.members[number].assignment.target.len()
    }

    fn process_of(&self, number: usize) -> &str {
        &self.members[number].process.id
    }

    fn give(&mut self, number: usize, task: Task) {
        self.members[number].assignment.target.push(task);
        let process = self.process_of(number).into();
        self.processes.entry(task.in_role(Role::Active)).or_default().insert(process);
    }

    /// The least loaded of those that `fit`. One whose process has the task's state comes first.
    fn best(&self, task: Task, fits: impl Fn(usize) -> bool) -> Option<usize> {
        let had = self.had_state.get(&task.in_role(Role::Active)).map_or(&[][..], Vec::as_slice);
        let distance = |number: usize| {
            let is_near = had.iter().any(|other| self.process_of(*other) == self.process_of(number));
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

fn assign(members: &mut [&mut StreamsMember], application: &StreamsApplication) {
    let mut owners = BTreeMap::new();
    let mut had_state = BTreeMap::<_, Vec<_>>::new();
    for (number, member) in members.iter_mut().enumerate() {
        for task in member.assignment.target.drain(..) {
            owners.extend((task.role == Role::Active).then_some((task, number)));
            had_state.entry(task.in_role(Role::Active)).or_default().push(number);
        }
    }
    let counts = application.task_counts.iter().enumerate();
    let mut tasks = Vec::from_iter(counts.flat_map(|(subtopology, count)| {
        (0..*count).map(move |partition| Task { subtopology, partition, role: Role::Active })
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
        let has_it = |number: usize| plan.processes.get(task).is_some_and(|all| all.contains(plan.process_of(number)));
        if let Some(number) = plan.best(*task, |number| !has_it(number)) {
            plan.give(number, task.in_role(Role::Standby));
        }
    }
    for member in plan.members {
        member.assignment.target.sort_unstable();
    }
}
