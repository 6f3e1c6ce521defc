//! Making the replicas on this broker match the metadata.

use super::replica::{Replica, limits};
use super::{Broker, aside::Aside, todo::Todo};
use minikafka_log::{Fault, Log};
use minikafka_metadata::{Fate, Image, TopicConfig, TopicImage};
use minikafka_runtime::{Task, sleep_ms, spawn, wall_ms};
use minikafka_types::guards::{Guard, holds};
use minikafka_types::{NodeId, internal::PartitionKey};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The streams from other leaders, each with the broker epoch that it was made for.
type Fetchers = BTreeMap<NodeId, (u64, Arc<Todo>, Task)>;

impl Broker {
    pub(super) async fn take_roles(self: Arc<Self>) {
        let context = self.context();
        let (mut received, mut fetchers) = (context.received.subscribe(), Fetchers::new());
        let (mut acted_on, mut vouched) = (Arc::<Image>::default(), context.directory.intact);
        loop {
            let (image, id) = (received.borrow_and_update().clone(), context.config.id);
            let own = image.brokers.get(&id).filter(|broker| broker.incarnation == context.incarnation);
            if let Some(own) = own {
                self.epoch.get_or_init(|| own.epoch);
            } else if self.epoch().is_some() && image.brokers.contains_key(&id) {
                return context.fail(format!("another process has registered as broker {id}"));
            }
            // Until its registration, the roles in the image are those of this broker's last run.
            let complete = self.epoch().is_none() || self.conform(&acted_on, &image, &mut fetchers).await;
            if self.epoch().is_some() {
                acted_on = if complete { image.clone() } else { Arc::default() };
                context.edit_status(|status| status.caught_up = true);
            }
            context.applied.send_replace(image.clone());
            let doubted = || image.partitions().any(|(_, partition)| partition.suspects.contains(&id));
            if !vouched && self.epoch().is_some() && !doubted() {
                let context = context.clone();
                vouched = self
                    .shared
                    .on_disk(move || context.has_failed() || context.directory.set_intact(true).is_ok())
                    .await;
            }
            tokio::select! {
                _ = received.changed() => {}
                () = self.remake.notified() => acted_on = Arc::default(),
                () = sleep_ms(1000), if !complete => {}
            }
        }
    }

    /// Returns false if some replica could not be made.
    async fn conform(self: &Arc<Self>, old: &Image, image: &Image, fetchers: &mut Fetchers) -> bool {
        let (id, stopped) = (self.context().config.id, self.layout.lock().await);
        if *stopped {
            return true;
        }
        fetchers.retain(|leader, (epoch, ..)| image.live_epoch(*leader) == Some(*epoch));
        let (mut missing, mut leaving) =
            (Vec::new(), old.version == 0 || old.topics.keys().any(|id| !image.topics.contains_key(id)));
        for topic in image.topics.values() {
            let before = old.topics.get(&topic.id);
            if before.is_some_and(|before| Arc::ptr_eq(before, topic)) {
                continue;
            }
            let config =
                Arc::new(TopicConfig::resolve([&self.context().config.defaults_for(&topic.name), &topic.configs]));
            let before =
                before.filter(|before| before.configs == topic.configs).map_or(&[][..], |before| &before.partitions);
            for (index, partition) in topic.partitions.iter().enumerate() {
                if before.get(index).is_some_and(|before| before == partition) {
                    continue;
                }
                match (partition.replicas.contains(&id), self.replica(partition.key())) {
                    (true, Some(replica)) => self.assign(&replica, image, topic, &config, fetchers),
                    (true, None) => missing.push((partition.key(), topic.clone(), config.clone())),
                    (false, replica) => leaving |= replica.is_some(),
                }
            }
        }
        for replica in if leaving { self.all_replicas() } else { Vec::new() } {
            match image.fate(replica.key, id) {
                Fate::Assigned => {}
                Fate::Released => self.set_aside(&replica, Aside::Deleted).await,
                Fate::Unknown => self.set_aside(&replica, Aside::Stray).await,
            }
        }
        if leaving {
            self.drop_released_strays(image);
        }
        self.drop_quarantines(image);

        let mut complete = true;
        for wanted in missing.chunks(128) {
            let (broker, chunk) = (self.clone(), wanted.to_vec());
            let made = self.shared.on_disk(move || {
                chunk.iter().map(|(key, topic, config)| broker.create(*key, topic, config)).collect::<Vec<_>>()
            });
            for ((_, topic, config), made) in wanted.iter().zip(made.await) {
                match made {
                    Ok(replica) => {
                        self.replicas.insert(replica.key, replica.clone());
                        self.assign(&replica, image, topic, config, fetchers);
                    }
                    Err(fault) if fault.is_shortage() => complete = false,
                    Err(fault) => self.context().fail(format!("cannot create a partition of {}: {fault}", topic.name)),
                }
            }
        }
        complete
    }

    fn assign(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        image: &Image,
        topic: &TopicImage,
        config: &Arc<TopicConfig>,
        fetchers: &mut Fetchers,
    ) {
        let partition = &topic.partitions[replica.key.index as usize];
        let leader = partition
            .leader
            .filter(|leader| *leader != self.context().config.id)
            .and_then(|leader| image.brokers.get(&leader));
        let fetcher = leader.map(|leader| {
            let start = || {
                let (todo, address) =
                    (Arc::<Todo>::default(), leader.addresses.get(&leader.peer_listener).cloned().unwrap_or_default());
                (leader.epoch, todo.clone(), spawn(self.clone().follow(leader.id, address, todo)))
            };
            fetchers.entry(leader.id).or_insert_with(start).1.clone()
        });
        replica.assume(partition, config, topic.min_isr(partition), fetcher);
    }

    fn create(&self, key: PartitionKey, topic: &TopicImage, config: &TopicConfig) -> Result<Arc<Replica>, Fault> {
        let (store, name) = (&self.shared.store, format!("{}-{}", topic.name, key.index));
        let path = store.root.join(&name);
        if !holds(Guard::CheckTopicId)
            && let Ok(log) = Log::open(store, &name, limits(config), 0)
        {
            return Ok(Replica::new(&self.shared, key, &topic.name, log, true));
        }
        // What is in the way did not say whose it is. Unless a power cut explains that, it may be the only copy.
        if let Ok(files) = store.disk.list(&path) {
            let has_records = files.iter().any(|file| {
                file.ends_with(".log")
                    && store.disk.open(&path.join(file), false).and_then(|f| f.size()).is_ok_and(|size| size > 0)
            });
            if has_records && (store.intact || files.iter().any(|file| file == "checkpoint")) {
                store.disk.rename(&path, &store.root.join(Aside::Corrupt.name_for(key)))?;
                self.quarantined.lock().insert(key);
            }
            store.disk.remove(&path)?;
        }
        let log = if self.take_back_stray(key, &path)? {
            Log::open(store, &name, limits(config), wall_ms()).map_err(Fault::into_fatal)?
        } else {
            Log::create(store, &name, key.topic_id, limits(config))?
        };
        Ok(Replica::new(&self.shared, key, &topic.name, log, false))
    }
}
