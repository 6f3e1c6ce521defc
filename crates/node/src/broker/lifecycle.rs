//! A broker's start and stop.

use super::aside::Aside;
use super::replica::{Origin, Replica, limits};
use super::{Broker, ReplicaContext};
use crate::directory::CleanStop;
use crate::{context::Context, directory::StartError};
use dashmap::DashMap;
use futures::StreamExt;
use minikafka_log::{Budgets, Fault, Log, Store};
use minikafka_metadata::TopicConfig;
use minikafka_runtime::{blocking, now_ms, sleep_ms, wall_ms, within};
use minikafka_types::Code;
use minikafka_types::internal::{self, PartitionKey, Register, Stop, controller_request::Call};
use parking_lot::Mutex;
use std::sync::Arc;

const HANDOVER_MS: u64 = 2000;
/// How long a stop waits for truncations and compactions to put their files in order.
const FILE_CHANGES_MS: u64 = 10_000;
/// Lets the last answers, which send clients to the new leaders, get out.
const LINGER_MS: u64 = 50;
const OPENED_PER_JOB: usize = 256;
/// Most of the time goes to waiting for the disk.
const OPENING_JOBS: usize = 8;
const PROGRESS_MS: u64 = 2000;

fn open_store(context: &Context) -> Result<Arc<Store>, Fault> {
    let directory = &context.directory;
    if directory.clean_stop.is_some() {
        directory.set_clean_stop(None)?;
    }
    let budgets =
        Budgets { open_files: context.config.max_open_files, producer_states: context.config.max_producer_states };
    Ok(Store::new(directory.disk.clone(), directory.path.clone(), directory.intact, budgets))
}

/// Passes over the names that are not a replica's.
fn open_replicas(shared: &Arc<ReplicaContext>, names: &[String]) -> Result<Vec<Arc<Replica>>, Fault> {
    let defaults = TopicConfig::resolve([]);
    let mut replicas = Vec::new();
    for name in names {
        let Some((topic, index)) = name.rsplit_once('-').and_then(|(topic, index)| Some((topic, index.parse().ok()?)))
        else {
            continue;
        };
        let Some(topic_id) = shared.store.topic_of(name)? else { continue };
        let log = Log::open(&shared.store, name, limits(&defaults), wall_ms())?;
        if let Some(cause) = log.damage() {
            tracing::error!("{topic}/{index} is damaged: {}", minikafka_types::text::printable(cause));
        }
        replicas.push(Replica::new(shared, PartitionKey { topic_id, index }, topic, log, Origin::Recovered));
    }
    Ok(replicas)
}

async fn open_all(
    shared: &Arc<ReplicaContext>,
    names: &[String],
) -> Result<DashMap<PartitionKey, Arc<Replica>>, Fault> {
    let jobs = Vec::from_iter(names.chunks(OPENED_PER_JOB).map(<[String]>::to_vec));
    let open = |names: Vec<String>| {
        let shared = shared.clone();
        blocking(move || open_replicas(&shared, &names))
    };
    let mut opening = futures::stream::iter(jobs).map(open).buffered(OPENING_JOBS);
    let replicas = DashMap::new();
    let mut next_report = now_ms() + PROGRESS_MS;
    loop {
        match within(next_report.saturating_sub(now_ms()), opening.next()).await {
            Some(None) => return Ok(replicas),
            Some(Some(opened)) => {
                for replica in opened? {
                    replicas.insert(replica.key, replica);
                }
            }
            None => {}
        }
        if now_ms() >= next_report {
            tracing::info!("opened {} of about {} logs", replicas.len(), names.len());
            next_report = now_ms() + PROGRESS_MS;
        }
    }
}

impl Broker {
    pub async fn open(context: Arc<Context>) -> Result<Arc<Self>, StartError> {
        let path = context.directory.path.clone();
        let recovered = Self::recover(context).await;
        recovered.map_err(|fault| StartError(format!("cannot open the logs in {}: {fault}", path.display())))
    }

    async fn recover(context: Arc<Context>) -> Result<Arc<Self>, Fault> {
        let opening = context.clone();
        let listed = blocking(move || -> Result<_, Fault> {
            let store = open_store(&opening)?;
            Ok((store.disk.list(&store.root)?, store))
        });
        let (names, store) = listed.await?;
        let shared = Arc::new(ReplicaContext::new(context.clone(), store));
        let replicas = open_all(&shared, &names).await?;
        let whole = replicas.iter().all(|replica| replica.lock().log.damage().is_none());
        let clean = context.directory.clean_stop.filter(|stop| whole && stop.replicas == replicas.len());
        let broker = Self {
            shared,
            replicas,
            epoch: Default::default(),
            clean_epoch: clean.map(|stop| stop.broker_epoch),
            producer_ids: Default::default(),
            contacts: Default::default(),
            full_followers: Default::default(),
            stream_numbers: Default::default(),
            move_throttle: Default::default(),
            layout: Default::default(),
            quarantined: Mutex::new(names.iter().filter_map(|name| Aside::Corrupt.key_of(name)).collect()),
            strays: Mutex::new(names.iter().filter(|name| Aside::Stray.key_of(name).is_some()).cloned().collect()),
            remake: Default::default(),
        };
        for half_deleted in names.iter().filter(|name| Aside::Deleted.key_of(name).is_some()) {
            broker.remove_later(context.directory.path.join(half_deleted));
        }
        Ok(Arc::new(broker))
    }

    pub(super) async fn register(self: Arc<Self>) {
        let context = self.context();
        let config = &context.config;
        let broker = internal::Broker {
            id: config.id,
            incarnation: context.incarnation,
            directory_id: context.directory.id,
            addresses: config.addresses.clone(),
            peer_listener: config.peer_listener.clone(),
            rack: config.rack.clone(),
            ..Default::default()
        };
        let mut reported = String::new();
        while let Err(error) = self
            .ask_controller(
                &context.control_peers,
                Call::Register(Register { broker: broker.clone(), clean_epoch: self.clean_epoch }),
            )
            .await
        {
            if error.code == Code::DuplicateNodeId {
                return context.fail(error.message);
            }
            if reported != error.message {
                tracing::info!("not registered yet: {}", minikafka_types::text::printable(&error.message));
                reported = error.message;
            }
            sleep_ms(20).await;
        }
    }

    pub async fn stop(&self) {
        let context = self.context();
        let handover = async {
            while context.image().is_live(context.config.id) && context.view.borrow().active().is_some() {
                match self.ask_controller(&context.data_peers, Call::Stop(Stop {})).await {
                    Ok(answer) => drop(context.image_where(HANDOVER_MS, |image| image.version >= answer.version).await),
                    Err(error) if error.code == Code::StaleBrokerEpoch => break,
                    Err(_) => {}
                }
            }
            sleep_ms(LINGER_MS).await;
        };
        if self.epoch().is_some() {
            within(HANDOVER_MS, handover).await;
        }
        *self.layout.lock().await = true;
        let replicas = self.all_replicas();
        for replica in &replicas {
            replica.retire();
        }
        if !context.has_failed() {
            let at_rest = futures::future::join_all(replicas.iter().map(|replica| replica.files_at_rest()));
            within(FILE_CHANGES_MS, at_rest).await;
        }
        let context = context.clone();
        let clean_epoch = self.epoch().or(self.clean_epoch);
        let saved = blocking(move || -> Result<(), Fault> {
            if context.has_failed() {
                return Ok(context.directory.set_intact(false)?);
            }
            for replica in &replicas {
                replica.save_for_stop().inspect_err(|_| drop(context.directory.set_intact(false)))?;
            }
            let stop = clean_epoch.map(|broker_epoch| CleanStop { broker_epoch, replicas: replicas.len() });
            Ok(context.directory.set_clean_stop(stop)?)
        });
        if let Err(fault) = saved.await {
            self.context().fail(format!("could not sync the logs: {fault}"));
        }
    }
}
