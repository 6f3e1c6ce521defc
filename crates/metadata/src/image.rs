//! The state that the metadata log builds.

use crate::batch::{Batch, Edit};
use crate::bucket_image::BucketImage;
use crate::{TopicConfig, scope::Scope, tally::Tally};
use minikafka_types::coordinator::Successors;
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{metadata_record::Change, *};
use minikafka_types::{BrokerEpoch, Error, NodeId, Result, TopicId, api::Event, error};
use rpds::RedBlackTreeMapSync;
use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

const EVENTS_KEPT: usize = 1000;
/// A broker that sleeps through more deletions than this sets the oldest aside instead.
const DELETIONS_KEPT: usize = 20_000;

/// The cluster as of one version. Clones share what did not change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    pub version: u64,
    pub cluster_id: String,
    pub format_level: FormatLevel,
    pub controller: Controller,
    pub voters: Vec<Voter>,
    pub brokers: BTreeMap<NodeId, Broker>,
    pub topics: RedBlackTreeMapSync<TopicId, Arc<TopicImage>>,
    pub tally: Tally,
    pub next_producer_id: i64,
    pub users: Arc<BTreeMap<String, User>>,
    pub(crate) logouts: Arc<BTreeMap<String, Logouts>>,
    pub acls: Arc<Vec<minikafka_types::api::Acl>>,
    pub runtime_settings: Arc<BTreeMap<Scope, BTreeMap<String, String>>>,
    pub quotas: Arc<BTreeMap<crate::quota_entity::Entity, BTreeMap<String, f64>>>,
    pub mirrors: Arc<BTreeMap<String, Arc<Mirror>>>,
    pub bucket: BucketImage,
    /// The one that began this generation.
    pub recovery: Option<Arc<Recovery>>,
    pub events: VecDeque<Arc<Event>>,
    pub successors: Successors,
    pub(crate) deleted_topics: Arc<VecDeque<TopicId>>,
    names: RedBlackTreeMapSync<String, TopicId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicImage {
    pub id: TopicId,
    pub name: String,
    pub configs: BTreeMap<String, String>,
    /// Those of `configs` that are copies of the cluster's defaults.
    pub inherited: Vec<String>,
    pub retry_token: u64,
    pub(crate) default_replicas: bool,
    pub(crate) predates_transactions: bool,
    /// These two are only for `_schemas`, as [`Topic`] has them.
    pub holds_registry: bool,
    pub promoted_at: Option<i64>,
    pub mirroring: Option<Arc<Mirroring>>,
    /// Present if it was restored.
    pub past: Option<Arc<Past>>,
    pub partitions: Vec<Arc<Partition>>,
    /// Only what the topic itself sets, without any node's defaults.
    pub(crate) own_config: TopicConfig,
}

impl TopicImage {
    pub fn min_isr(&self, partition: &Partition) -> usize {
        self.min_isr_of(partition.present_replicas().len())
    }

    pub(crate) fn min_isr_of(&self, replicas: usize) -> usize {
        self.own_config.min_insync_replicas.unwrap_or(replicas / 2 + 1).min(replicas)
    }

    /// As it will be once its moves have ended.
    pub fn replication_factor(&self) -> i32 {
        self.partitions.first().map_or(1, |first| crate::tally::final_replicas(first).len() as i32)
    }

    pub fn is_writable(&self, partition: &Partition) -> bool {
        partition.leader.is_some() && partition.isr.len() >= self.min_isr(partition)
    }

    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>> {
        self.partitions
            .get(index as usize)
            .ok_or_else(|| Error::no_such_partition(&self.name, index, self.partitions.len()))
    }

    /// What was set for this very topic.
    pub fn own_configs(&self) -> BTreeMap<String, String> {
        let mut own = self.configs.clone();
        own.retain(|name, _| !self.inherited.contains(name));
        own
    }

    /// How messages name a partition.
    pub fn label(&self, partition: &Partition) -> String {
        format!("{}/{}", self.name, partition.index)
    }

    pub(crate) fn record(&self) -> Topic {
        Topic {
            id: self.id,
            name: self.name.clone(),
            configs: self.configs.clone(),
            inherited: self.inherited.clone(),
            retry_token: self.retry_token,
            default_replicas: self.default_replicas,
            predates_transactions: self.predates_transactions,
            holds_registry: self.holds_registry,
            promoted_at: self.promoted_at,
            mirroring: self.mirroring.as_deref().cloned(),
            past: self.past.as_deref().cloned(),
        }
    }
}

pub struct TopicChange<'a> {
    pub before: Option<&'a Arc<TopicImage>>,
    pub after: Option<&'a Arc<TopicImage>>,
}

/// How a batch relates to the image that it is offered to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Follows,
    /// It was decided on another version, and changes nothing.
    Stale,
}

impl Image {
    pub fn from_snapshot(snapshot: &Batch) -> Self {
        let mut image = Self::default();
        image.replay(snapshot);
        image
    }

    /// Applies `batch` if it was decided on exactly this version. A deposed controller's batch was not.
    pub fn apply(&mut self, batch: &Batch) -> Fit {
        let mut is_stale = batch.version != self.version + 1;
        minikafka_types::when_broken!(FenceStaleController => is_stale = false);
        if is_stale {
            return Fit::Stale;
        }
        self.replay(batch);
        Fit::Follows
    }

    fn replay(&mut self, batch: &Batch) {
        self.version = batch.version;
        for edit in &batch.edits {
            self.edit(edit);
        }
    }

    pub(crate) fn edit(&mut self, edit: &Edit) {
        match edit {
            Edit::Partition(partition) => self.put_partition(partition.clone()),
            Edit::Other(change) => self.put(Change::clone(change)),
        }
    }

    fn put_partition(&mut self, partition: Arc<Partition>) {
        let Some(topic) = self.topics.get_mut(&partition.topic_id) else { return };
        let partitions = &mut Arc::make_mut(topic).partitions;
        match partitions.get_mut(partition.index as usize) {
            Some(slot) => {
                self.tally.replace(slot, &partition);
                *slot = partition;
            }
            None => {
                self.tally.add(&partition);
                partitions.push(partition);
            }
        }
    }

    fn put(&mut self, change: Change) {
        match change {
            Change::ClusterId(id) => self.cluster_id = id,
            Change::FormatLevel(level) => self.format_level = FormatLevel::new(level),
            Change::User(user) if user.credentials.is_empty() => {
                Arc::make_mut(&mut self.users).remove(&user.name);
                Arc::make_mut(&mut self.logouts).remove(&user.name);
            }
            Change::User(user) => drop(Arc::make_mut(&mut self.users).insert(user.name.clone(), user)),
            Change::Logouts(logouts) => drop(Arc::make_mut(&mut self.logouts).insert(logouts.user.clone(), logouts)),
            Change::AddAcl(acl) if self.acls.contains(&acl) => {}
            Change::AddAcl(acl) => Arc::make_mut(&mut self.acls).push(acl),
            Change::RemoveAcl(acl) => Arc::make_mut(&mut self.acls).retain(|other| *other != acl),
            Change::RuntimeSettings(RuntimeSettings { broker, group, values }) => {
                let all = Arc::make_mut(&mut self.runtime_settings);
                let scope = Scope::new(broker, group);
                if values.is_empty() {
                    all.remove(&scope)
                } else {
                    all.insert(scope, values)
                };
            }
            Change::Quota(quota) => self.put_quota(quota),
            Change::Mirror(mirror) => {
                drop(Arc::make_mut(&mut self.mirrors).insert(mirror.name.clone(), Arc::new(mirror)))
            }
            Change::RemoveMirror(name) => drop(Arc::make_mut(&mut self.mirrors).remove(&name)),
            Change::Controller(controller) => self.controller = controller,
            Change::Voters(voters) => self.voters = voters.voters,
            Change::Broker(broker) => drop(self.brokers.insert(broker.id, broker)),
            Change::RemoveBroker(id) => drop(self.brokers.remove(&id)),
            Change::NextProducerId(id) => self.next_producer_id = id,
            Change::Topic(Topic {
                id,
                name,
                configs,
                inherited,
                retry_token,
                default_replicas,
                predates_transactions,
                holds_registry,
                promoted_at,
                mirroring,
                past,
            }) => {
                let mirroring = mirroring.map(Arc::new);
                if self.keeps_on_disks(id).is_some() {
                    Arc::make_mut(&mut self.deleted_topics).retain(|deleted| *deleted != id);
                }
                self.names.insert_mut(name.clone(), id);
                let own_config = TopicConfig::resolve([&configs]);
                let partitions = self.topics.get(&id).map(|old| old.partitions.clone()).unwrap_or_default();
                let topic = TopicImage {
                    id,
                    name,
                    configs,
                    inherited,
                    retry_token,
                    default_replicas,
                    predates_transactions,
                    holds_registry,
                    promoted_at,
                    mirroring,
                    past: past.map(Arc::new),
                    partitions,
                    own_config,
                };
                self.note_successor(&topic);
                self.topics.insert_mut(id, Arc::new(topic));
            }
            Change::RemoveTopic(id) => {
                if let Some(topic) = self.topics.get(&id).cloned() {
                    self.topics.remove_mut(&id);
                    self.names.remove_mut(&topic.name);
                    self.forget_successor(&topic);
                    for partition in &topic.partitions {
                        self.tally.remove(partition);
                        self.bucket.logs.remove_mut(&partition.key());
                    }
                }
                let deleted = Arc::make_mut(&mut self.deleted_topics);
                if deleted.len() == DELETIONS_KEPT {
                    deleted.pop_front();
                }
                deleted.push_back(id);
            }
            Change::Partition(partition) => self.put_partition(Arc::new(partition)),
            Change::Event(event) => self.put_event(event),
            Change::Bucket(bucket) => self.bucket.own = (bucket.token != 0).then_some(bucket),
            Change::RemoteLog(log) => self.bucket.logs.insert_mut(log.key, Arc::new(log)),
            Change::RestorableTopic(deleted) => self.bucket.restorable.insert_mut(deleted.topic.id, Arc::new(deleted)),
            Change::RemoveRestorableTopic(id) => drop(self.bucket.restorable.remove_mut(&id)),
            Change::Restored(restored) => self.bucket.restored = Some(Arc::new(restored)),
            Change::Recovery(recovery) => self.recovery = Some(Arc::new(recovery)),
        }
    }

    /// Restless groups must not push the last failover out, so they make way once they have half the room.
    /// Nor may one of them push out the others'.
    fn put_event(&mut self, event: Event) {
        let of_its_group = |place: &usize| !event.group.is_empty() && self.events[*place].group == event.group;
        let own = Vec::from_iter((0..self.events.len()).filter(of_its_group));
        if own.len() >= EVENTS_KEPT / 20 {
            self.events.remove(own[0]);
        }
        if self.events.len() == EVENTS_KEPT {
            let mut of_groups = (0..EVENTS_KEPT).filter(|place| !self.events[*place].group.is_empty());
            let oldest = of_groups.next().filter(|_| of_groups.count() >= EVENTS_KEPT / 2);
            self.events.remove(oldest.unwrap_or(0));
        }
        self.events.push_back(Arc::new(event));
    }

    pub fn snapshot(&self) -> Batch {
        let cluster = [
            Change::ClusterId(self.cluster_id.clone()),
            Change::Controller(self.controller),
            Change::Voters(Voters { voters: self.voters.clone() }),
            Change::NextProducerId(self.next_producer_id),
        ];
        let changes = [Change::FormatLevel(self.format_level.number())]
            .into_iter()
            .chain(cluster)
            .chain(self.brokers.values().cloned().map(Change::Broker))
            .chain(self.users.values().cloned().map(Change::User))
            .chain(self.logouts.values().cloned().map(Change::Logouts))
            .chain(self.acls.iter().cloned().map(Change::AddAcl))
            .chain(self.runtime_settings.iter().map(|(scope, values)| scope.record(values.clone())))
            .chain(self.listed_quotas().map(Change::Quota))
            .chain(self.mirrors.values().map(|mirror| Change::Mirror(Mirror::clone(mirror))))
            .chain(self.deleted_topics.iter().copied().map(Change::RemoveTopic))
            .chain(self.topics.values().map(|topic| Change::Topic(topic.record())))
            .chain(self.recovery.as_deref().cloned().map(Change::Recovery))
            .chain(self.bucket.records());
        let partitions = self.topics.values().flat_map(|topic| &topic.partitions).cloned().map(Edit::Partition);
        let events = self.events.iter().map(|event| Change::Event(Event::clone(event)).into());
        Batch { version: self.version, edits: changes.map(Edit::from).chain(partitions).chain(events).collect() }
    }

    /// The topics that are not the very same as in `old`.
    pub fn topics_changed_since<'a>(&'a self, old: &'a Self) -> Vec<TopicChange<'a>> {
        let mut olds = old.topics.iter().peekable();
        let mut news = self.topics.iter().peekable();
        let mut changes = Vec::new();
        loop {
            let order = match (olds.peek(), news.peek()) {
                (None, None) => return changes,
                (Some((old_id, _)), Some((new_id, _))) => old_id.cmp(new_id),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            let before = olds.next_if(|_| order.is_le()).map(|(_, topic)| topic);
            let after = news.next_if(|_| order.is_ge()).map(|(_, topic)| topic);
            if before.map(Arc::as_ptr) != after.map(Arc::as_ptr) {
                changes.push(TopicChange { before, after });
            }
        }
    }

    pub fn topic(&self, name: &str) -> Result<&Arc<TopicImage>> {
        let found = self.names.get(name).and_then(|id| self.topics.get(id));
        found.ok_or_else(|| error!(UnknownTopicOrPartition, "topic {name:?} does not exist"))
    }

    pub fn topics_by_name(&self) -> impl Iterator<Item = &Arc<TopicImage>> {
        self.names.values().filter_map(|id| self.topics.get(id))
    }

    pub fn partition(&self, key: PartitionKey) -> Option<(&TopicImage, &Partition)> {
        let topic = self.topics.get(&key.topic_id)?;
        Some((topic, topic.partitions.get(key.index as usize)?))
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&TopicImage, &Partition)> {
        self.topics.values().flat_map(|topic| topic.partitions.iter().map(|partition| (&**topic, &**partition)))
    }

    /// Whether work on all its partitions takes long enough to hold up others.
    pub fn is_large(&self) -> bool {
        self.tally.partitions > 2000
    }

    pub fn is_live(&self, id: NodeId) -> bool {
        self.live_epoch(id).is_some()
    }

    /// The broker's epoch, unless it is fenced.
    pub fn live_epoch(&self, id: NodeId) -> Option<BrokerEpoch> {
        self.brokers.get(&id).filter(|broker| !broker.fenced).map(|broker| broker.epoch)
    }

    /// Those that are not being drained, live or not.
    pub(crate) fn staying_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().filter(|broker| !broker.draining)
    }

    pub fn live_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().filter(|broker| !broker.fenced)
    }

    /// The broker that makes restore points, and collects the bucket's garbage.
    pub fn backup_coordinator(&self) -> Option<NodeId> {
        self.live_brokers().map(|broker| broker.id).next()
    }

    pub fn was_deleted(&self, topic: TopicId) -> bool {
        self.deleted_topics.contains(&topic)
    }

    pub fn last_event(&self) -> u64 {
        self.events.back().map_or(0, |event| event.sequence)
    }

    pub(crate) fn keys_where(&self, wanted: impl Fn(&Partition) -> bool) -> Vec<PartitionKey> {
        self.partitions().filter(|(_, partition)| wanted(partition)).map(|(_, partition)| partition.key()).collect()
    }
}
