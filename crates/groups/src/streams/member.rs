//! One thread of a Streams application.

use super::task::{Role, Task};
use crate::reconcile::{Assignee, Assignment};
use crate::roster::{Member, Profile};
use minikafka_types::internal::{self, StoredTask, StreamsEndpoint};
use std::collections::{BTreeMap, BTreeSet};

/// What a thread says of the process that it runs in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub id: String,
    pub endpoint: Option<StreamsEndpoint>,
    pub tags: BTreeMap<String, String>,
    pub topology_epoch: i32,
}

impl Process {
    pub(super) fn stored(&self) -> internal::StreamsMember {
        let Self { id, endpoint, tags, topology_epoch } = self.clone();
        internal::StreamsMember { process_id: id, endpoint, tags, topology_epoch, ..Default::default() }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct StreamsMember {
    pub profile: Profile,
    pub process: Process,
    pub assignment: Assignment<Task>,
    /// It has lost no task since this epoch, so its commits from then on are good.
    pub steady_since: i32,
}

impl Member for StreamsMember {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn restored(stored: internal::Member) -> Self {
        let profile = Profile::restored(&stored);
        let internal::StreamsMember {
            process_id,
            endpoint,
            tags,
            topology_epoch,
            steady_since,
            target,
            assigned,
            revoking,
        } = stored.streams.unwrap_or_default();
        let tasks = |stored: Vec<StoredTask>| stored.iter().map(Task::restored).collect();
        let assignment = Assignment {
            epoch: stored.epoch,
            previous_epoch: stored.previous_epoch,
            target: tasks(target),
            assigned: tasks(assigned),
            revoking: tasks(revoking),
        };
        Self { profile, process: Process { id: process_id, endpoint, tags, topology_epoch }, assignment, steady_since }
    }

    fn stored(&self) -> internal::Member {
        let Assignment { epoch, previous_epoch, target, assigned, revoking } = &self.assignment;
        let tasks = |tasks: &[Task]| tasks.iter().map(Task::stored).collect();
        let streams = internal::StreamsMember {
            steady_since: self.steady_since,
            target: tasks(target),
            assigned: tasks(assigned),
            revoking: tasks(revoking),
            ..self.process.stored()
        };
        internal::Member {
            epoch: *epoch,
            previous_epoch: *previous_epoch,
            streams: Some(streams),
            ..self.profile.stored()
        }
    }
}

impl Assignee for StreamsMember {
    type Unit = Task;

    fn profile_mut(&mut self) -> &mut Profile {
        &mut self.profile
    }

    fn assignment(&self) -> &Assignment<Self::Unit> {
        &self.assignment
    }

    fn assignment_mut(&mut self) -> &mut Assignment<Self::Unit> {
        &mut self.assignment
    }

    /// A task is active in one place only. The threads of a process share its state, so only one of them has it at all.
    fn rule_out(&self, other: &Self, held: Task, free: &mut BTreeSet<Task>) {
        let is_same_process = self.process.id == other.process.id;
        if is_same_process || held.role == Role::Active {
            free.remove(&held.in_role(Role::Active));
        }
        if is_same_process {
            free.remove(&held.in_role(Role::Standby));
        }
    }

    fn on_reconciled(&mut self, before: &Self) {
        let has_just_joined = before.assignment.epoch == 0;
        if has_just_joined || !before.assignment.revoking.is_empty() {
            self.steady_since = self.assignment.epoch;
        }
    }
}
