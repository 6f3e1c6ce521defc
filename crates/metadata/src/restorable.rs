//! Deleting a topic so that it can be brought back from the bucket or the disks, and bringing it back.

use crate::past::past_from_bucket;
use crate::{Draft, Image, Policy, check_topic_name, placement};
use minikafka_types::api::{LogLoss, RestoreTopicRequest, RestoreTopicResponse};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{metadata_record::Change, *};
use minikafka_types::{NodeId, Result, TopicId, ensure, error, is_reserved_topic, losses, text::sample, when_broken};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Of those on the disks. The oldest make way.
const MAX_KEPT_TOPICS: usize = 1000;

/// By broker, the partitions of a deleted topic that it still has, in order.
pub type Holdings = BTreeMap<NodeId, Vec<i32>>;

/// Whether a topic's leaders have put their last records into the bucket.
#[derive(Clone, Copy, PartialEq)]
pub enum Uploaded {
    All,
    Some,
}

/// What has become of the replicas of a deleted partition that had all its records.
#[derive(Default)]
struct Copies {
    complete: Vec<NodeId>,
    /// Their brokers have restarted, so they may have lost their tails.
    doubtful: Vec<NodeId>,
    /// Their brokers did not say whether they still have them.
    silent: Vec<NodeId>,
}

impl Copies {
    fn find(image: &Image, deleted: &RestorableTopic, old: &Partition, holdings: &Holdings) -> Self {
        let mut copies = Self::default();
        let were_complete = old.isr.iter().chain(&old.eligible).chain(&old.last_known_eligible);
        for broker in were_complete.filter_map(|id| image.brokers.get(id)) {
            let held = holdings.get(&broker.id).filter(|_| !broker.fenced);
            let mut holds = held.map(|held| held.binary_search(&old.index).is_ok());
            when_broken!(RestoreFromHolders => holds = Some(true));
            let is_in_doubt = broker.epoch.0 > deleted.version || old.last_known_eligible.contains(&broker.id);
            match holds {
                Some(true) if is_in_doubt => copies.doubtful.push(broker.id),
                Some(true) => copies.complete.push(broker.id),
                Some(false) => {}
                None => copies.silent.push(broker.id),
            }
        }
        copies
    }

    fn are_none(&self) -> bool {
        self.complete.is_empty() && self.doubtful.is_empty()
    }
}

/// Whether it can be restored without the disks.
pub(crate) fn is_in_bucket(deleted: &RestorableTopic) -> bool {
    deleted.on_disks.is_empty() || !deleted.logs.is_empty()
}

impl Image {
    /// The one that was deleted last.
    pub fn restorable(&self, name: &str) -> Option<&Arc<RestorableTopic>> {
        self.bucket
            .restorable
            .values()
            .filter(|deleted| deleted.topic.name == name)
            .max_by_key(|deleted| deleted.deleted_at)
    }

    /// Whether the topic is deleted, and brokers are to keep its files.
    pub fn keeps_on_disks(&self, id: TopicId) -> Option<&RestorableTopic> {
        self.bucket.restorable.get(&id).map(Arc::as_ref).filter(|deleted| !deleted.on_disks.is_empty())
    }
}

impl Draft {
    pub fn delete_topic(&mut self, name: &str, uploaded: Uploaded, policy: &Policy) -> Result<()> {
        let image = self.image.clone();
        self.remove_topic(name, policy)?;
        self.expire_restorable(policy);
        let topic = image.topic(name)?;
        let is_tiered = image.is_tiered(topic);
        if policy.delete_delay_ms == 0 || !(is_tiered || image.format_level >= FormatLevel::UPKEEP) {
            return Ok(());
        }
        let partitions = || topic.partitions.iter().map(|partition| Partition::clone(partition));
        let logs = || topic.partitions.iter().filter_map(|partition| image.bucket.logs.get(&partition.key()));
        let is_whole = is_tiered && uploaded == Uploaded::All;
        let disks_have_more = !is_whole && logs().all(|log| log.restoring.is_none());
        self.put(Change::RestorableTopic(RestorableTopic {
            topic: topic.record(),
            partitions: topic.partitions.len() as i32,
            replication_factor: topic.replication_factor(),
            leader_epoch: topic.partitions.iter().map(|partition| partition.leader_epoch).max().unwrap_or_default(),
            logs: logs().map(|log| RemoteLog { restoring: None, ..RemoteLog::clone(log) }).collect(),
            deleted_at: self.wall_ms,
            version: image.version,
            is_whole,
            on_disks: partitions().take_while(|_| disks_have_more).collect(),
            with_losses: partitions().filter(|partition| is_tiered && !partition.losses.is_empty()).collect(),
        }));
        self.bound_kept_topics(policy);
        Ok(())
    }

    fn bound_kept_topics(&mut self, policy: &Policy) {
        let mut kept =
            Vec::from_iter(self.image.bucket.restorable.values().filter(|one| !one.on_disks.is_empty()).cloned());
        kept.sort_by_key(|deleted| std::cmp::Reverse(deleted.deleted_at));
        let mut partitions = 0;
        for (newer, deleted) in kept.iter().enumerate() {
            partitions += deleted.on_disks.len();
            if newer >= MAX_KEPT_TOPICS || partitions > policy.max_partitions {
                self.put(match is_in_bucket(deleted) {
                    true => Change::RestorableTopic(RestorableTopic { on_disks: Vec::new(), ..(**deleted).clone() }),
                    false => Change::RemoveRestorableTopic(deleted.topic.id),
                });
            }
        }
    }

    /// By partition. None if the bucket is all there is.
    fn copies_on_disks(&self, deleted: &RestorableTopic, holdings: &Holdings) -> Result<Option<Vec<Copies>>> {
        let copies =
            Vec::from_iter(deleted.on_disks.iter().map(|old| Copies::find(&self.image, deleted, old, holdings)));
        let lacking = Vec::from_iter((0..copies.len()).filter(|index| copies[*index].are_none()));
        if !copies.is_empty() && lacking.is_empty() {
            return Ok(Some(copies));
        }
        let is_worth_waiting = !lacking.is_empty() && lacking.iter().all(|index| !copies[*index].silent.is_empty());
        ensure!(
            is_in_bucket(deleted) && !is_worth_waiting,
            ResourceNotFound,
            "no live broker has a complete copy of partition {}: start any that are down; a deleted topic is dropped \
             early if it takes over a tenth of a disk, or room is short",
            sample(&lacking)
        );
        Ok(None)
    }

    /// It keeps its id, by which brokers know its files.
    fn revive(&mut self, topic: Topic, deleted: &RestorableTopic, copies: Vec<Copies>, policy: &Policy) -> Result<()> {
        self.image.check_room_for_topic(policy)?;
        self.image.check_room_for_partitions(deleted.partitions.into(), policy)?;
        self.put(Change::Topic(Topic { past: Some(topic.past.clone().unwrap_or_default()), ..topic }));
        for (old, Copies { complete, doubtful, silent }) in deleted.on_disks.iter().zip(copies) {
            let mut replicas = old.replicas.clone();
            replicas.retain(|id| self.image.brokers.contains_key(id));
            let move_goes_on = replicas == old.replicas;
            // Without a leader, their logs are compared as after any crash.
            let last_known_eligible = if complete.is_empty() { [doubtful, silent].concat() } else { Vec::new() };
            self.put(Change::Partition(Partition {
                leader: complete.first().copied(),
                isr: complete,
                replicas,
                leader_epoch: deleted.leader_epoch.next(),
                partition_epoch: old.partition_epoch + 1,
                controller_epoch: self.image.controller.epoch,
                target: if move_goes_on { old.target.clone() } else { Vec::new() },
                origin: if move_goes_on { old.origin.clone() } else { Vec::new() },
                eligible: Vec::new(),
                last_known_eligible,
                absent: Vec::new(),
                ..old.clone()
            }));
        }
        for log in &deleted.logs {
            self.put(Change::RemoteLog(log.clone()));
        }
        Ok(())
    }

    /// Its leaders find their logs empty, and go on from where the bucket's end. A new id keeps old replicas out.
    fn refill(&mut self, topic: Topic, deleted: &RestorableTopic, policy: &Policy) -> Result<()> {
        let topic_id = topic.id;
        let leader_epoch = deleted.leader_epoch.next();
        let ends = BTreeMap::from_iter(deleted.logs.iter().map(|log| (log.key.index, log.covered_end().0)));
        let old_losses = BTreeMap::from_iter(deleted.with_losses.iter().map(|old| (old.index, &old.losses)));
        let partition = |index| {
            let mut losses = old_losses.get(&index).map_or(Vec::new(), |losses| losses.to_vec());
            if !deleted.is_whole {
                let offset = ends.get(&index).copied().unwrap_or(0);
                losses::record(&mut losses, LogLoss { leader_epoch: leader_epoch.0, offset });
            }
            Partition { leader_epoch, losses, ..Default::default() }
        };
        let topic = Topic { past: Some(past_from_bucket(deleted)), ..topic };
        self.place_again(topic, deleted.partitions, deleted.replication_factor, policy, partition)?;
        for log in &deleted.logs {
            let key = PartitionKey { topic_id, index: log.key.index };
            self.put(Change::RemoteLog(RemoteLog { key, home: Some(log.filed_under()), ..log.clone() }));
        }
        Ok(())
    }

    /// The topic of this name, and the deleted ones.
    pub fn erase_topic(&mut self, name: &str, policy: &Policy) -> Result<()> {
        let has_forgotten = self.forget_restorable(|deleted| deleted.topic.name == name) > 0;
        if has_forgotten && self.image.topic(name).is_err() {
            self.add_event("topic_deleted", name, || format!("topic {name} can no longer be restored"));
            return Ok(());
        }
        self.remove_topic(name, policy)
    }

    /// Returns how many there were.
    fn forget_restorable(&mut self, is_meant: impl Fn(&RestorableTopic) -> bool) -> usize {
        let all = self.image.bucket.restorable.clone();
        let meant = all.iter().filter(|(_, deleted)| is_meant(deleted));
        meant.map(|(id, _)| self.put(Change::RemoveRestorableTopic(*id))).count()
    }

    pub(crate) fn expire_restorable(&mut self, policy: &Policy) {
        let oldest_kept = self.wall_ms.saturating_sub_unsigned(policy.delete_delay_ms);
        self.forget_restorable(|deleted| deleted.deleted_at < oldest_kept);
    }

    pub fn restore_topic(
        &mut self,
        request: &RestoreTopicRequest,
        holdings: &Holdings,
        policy: &Policy,
        fresh_id: TopicId,
    ) -> Result<RestoreTopicResponse> {
        let RestoreTopicRequest { name: old_name, new_name, retry_token } = request;
        let name = if new_name.is_empty() { old_name } else { new_name };
        check_topic_name(name)?;
        ensure!(!is_reserved_topic(name), InvalidTopic, "only the cluster makes a topic named {name}");
        if let Ok(topic) = self.image.topic(name) {
            ensure!(
                *retry_token != 0 && topic.retry_token == *retry_token,
                TopicAlreadyExists,
                "topic {name:?} exists: restore the deleted one under another name, with --as"
            );
            return Ok(RestoreTopicResponse { partitions: topic.partitions.len() as i32, lacks_last_records: None });
        }
        if name != old_name {
            policy.rules.check_name(name)?;
        }
        self.expire_restorable(policy);
        let deleted = self.image.restorable(old_name).cloned().ok_or_else(|| {
            error!(
                ResourceNotFound,
                "no deleted topic {old_name:?} can be restored: that ends after delete.topic.delay.ms"
            )
        })?;
        let topic = Topic { name: name.clone(), retry_token: *retry_token, mirroring: None, ..deleted.topic.clone() };
        let copies = self.copies_on_disks(&deleted, holdings)?;
        let lacks_last_records = Some(copies.is_none() && !deleted.is_whole);
        let source = if copies.is_some() { "disks" } else { "bucket" };
        match copies {
            Some(copies) => self.revive(topic, &deleted, copies, policy)?,
            None => self.refill(Topic { id: fresh_id, ..topic }, &deleted, policy)?,
        }
        self.put(Change::RemoveRestorableTopic(deleted.topic.id));
        self.add_event("topic_created", name, || format!("topic {name} was restored from the {source}"));
        Ok(RestoreTopicResponse { partitions: deleted.partitions, lacks_last_records })
    }

    /// With too few brokers it gets fewer replicas, and gains more as they join.
    pub(crate) fn place_again(
        &mut self,
        mut topic: Topic,
        partitions: i32,
        wanted_factor: i32,
        policy: &Policy,
        rest: impl Fn(i32) -> Partition,
    ) -> Result<()> {
        self.image.check_room_for_topic(policy)?;
        let brokers = self.image.staying_brokers().count() as i32;
        let factor = wanted_factor.min(brokers.max(1));
        topic.default_replicas |= factor < wanted_factor.min(placement::DEFAULT_REPLICAS as i32);
        let layout = self.image.lay_out(&topic.name, partitions.into(), factor, &[], policy)?;
        let id = topic.id;
        self.put(Change::Topic(topic));
        self.put_partitions(id, layout, rest)
    }
}
