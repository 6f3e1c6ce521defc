//! The calls about the queues of share groups.

use super::Coordinator;
use super::offsets::check_all;
use crate::protocol::GroupProtocol;
use crate::share::{Acquisition, DeadLetters, Naming, Queue, Rules, ShareGroup};
use crate::surroundings::Lookup;
use minikafka_types::api::{GroupOffset, ResetShareOffsetsRequest};
use minikafka_types::coordinator::Now;
use minikafka_types::internal::{PartitionKey, QueueCall, QueueOutcomes};
use minikafka_types::{Result, ensure};

impl Coordinator {
    /// A group that has a queue after `call` is a share group from then on.
    pub(super) fn change_queues<T>(
        &mut self,
        name: &str,
        now: Now,
        call: impl FnOnce(&mut ShareGroup) -> T,
    ) -> Result<T> {
        self.change(name, now, |group, change| {
            let answer = group.as_share_group(|sharers| {
                sharers.begin_without_members();
                Ok(call(sharers))
            })?;
            if !group.is_blank() {
                group.record_if_new(change);
            }
            Ok(answer)
        })
    }

    pub fn work_on_queues(
        &mut self,
        call: &QueueCall,
        rules: &Rules,
        naming: Naming,
        now: Now,
    ) -> Result<QueueOutcomes> {
        let mut acquisition = Acquisition::new(call, rules, now.ms)?;
        self.change_queues(&call.group, now, |group| QueueOutcomes {
            queues: call.queues.iter().map(|work| group.work_on(work, &mut acquisition, naming)).collect(),
        })
    }

    pub fn reset_queues(
        &mut self,
        request: ResetShareOffsetsRequest,
        lookup: Lookup,
        naming: Naming,
        now: Now,
    ) -> Result<Vec<Result<()>>> {
        let name = &request.group;
        let check = |GroupOffset { topic, partition: index, offset, .. }: &GroupOffset| {
            let state = lookup(topic, *index)?;
            ensure!((0..1 << 62).contains(offset), InvalidRequest, "{offset} is no offset");
            let mut queue = Queue::beginning_at(topic.clone(), *offset, &state.losses);
            queue.first_partitions = Some(naming(state.key())?.partitions);
            Ok((state.key(), queue))
        };
        let checked = Vec::from_iter(request.offsets.iter().map(check));
        check_all(&checked, request.all_or_none)?;
        self.change(name, now, |group, change| {
            let outcomes = group.as_share_group(|sharers| {
                ensure!(
                    sharers.roster().member_count() == 0,
                    NonEmptyGroup,
                    "group {name:?} has members; stop them first"
                );
                sharers.begin_without_members();
                let reset = |checked: Result<(PartitionKey, Queue)>| {
                    let (key, mut queue) = checked?;
                    queue.first_partitions = sharers.queues.first_partitions(key.topic_id).or(queue.first_partitions);
                    sharers.queues.insert(key, queue);
                    Ok(())
                };
                Ok(checked.into_iter().map(reset).collect())
            })?;
            group.record_if_new(change);
            Ok(outcomes)
        })
    }

    /// Each stays until [`Self::bury`] is called for it.
    pub fn dead_letters(&self) -> impl Iterator<Item = DeadLetters> {
        let queues = self.groups.iter().filter_map(|(name, group)| Some((name, group.queues()?)));
        let queues = queues.flat_map(|(name, queues)| queues.all.iter().map(move |queue| (name, queue)));
        queues.flat_map(|(group, (key, queue))| {
            queue.dead().map(|(records, death)| DeadLetters {
                group: group.clone(),
                topic: queue.topic.clone(),
                key: *key,
                records,
                death,
            })
        })
    }

    pub fn bury(&mut self, letters: &DeadLetters, now: Now) -> Result<()> {
        self.change(&letters.group, now, |group, _| {
            if let Some(queue) = group.queues_mut().and_then(|queues| queues.get(letters.key)) {
                queue.bury(letters.records.first_offset..letters.records.end_offset);
            }
            Ok(())
        })
    }
}
