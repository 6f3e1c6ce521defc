//! A share group's progress, from a mirror's source.

use super::Coordinator;
use super::offsets::trails;
use crate::share::{Naming, Queue};
use crate::surroundings::Lookup;
use minikafka_types::Result;
use minikafka_types::api::GroupOffset;
use minikafka_types::coordinator::Now;

impl Coordinator {
    /// A queue from which a member has taken records here wins, and is an error if it lies behind.
    pub fn follow_queues(
        &mut self,
        name: &str,
        starts: &[GroupOffset],
        lookup: Lookup,
        naming: Naming,
        now: Now,
    ) -> Result<()> {
        self.change_queues(name, now, |group| {
            let mut outcome = Ok(());
            for GroupOffset { topic, partition, offset, .. } in starts {
                let state = lookup(topic, *partition)?;
                match group.queues.all.get(&state.key()) {
                    Some(own) if !own.is_followed && own.start() < *offset => outcome = Err(trails(topic, *partition)),
                    Some(known) if !known.is_followed || known.start() == *offset => {}
                    _ => {
                        let mut queue = Queue::beginning_at(topic.clone(), *offset, &state.losses);
                        queue.is_followed = true;
                        let partitions = naming(state.key())?.partitions;
                        queue.first_partitions = group.queues.first_partitions(state.topic_id).or(Some(partitions));

                        group.queues.insert(state.key(), queue);
                    }
                }
            }
            outcome
        })?
    }
}
