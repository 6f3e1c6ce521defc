//! A broker's registration, and its stop.

use super::shared::LogDisk;
use super::{Broker, Replica};
use crate::log_dirs::CleanStop;
use futures::{StreamExt, TryStreamExt};
use minikafka_log::Fault;
use minikafka_runtime::{DiskAccess, blocking, sleep_ms, within};
use minikafka_types::Code;
use minikafka_types::internal::{self, Register, Stop, controller_request::Call};
use std::sync::Arc;

const HANDOVER_MS: u64 = 2000;
/// How long a stop waits for truncations and compactions to put their files in order.
const FILE_CHANGES_MS: u64 = 10_000;
/// Lets the last answers, which send clients to the new leaders, get out.
const LINGER_MS: u64 = 50;
const SAVED_PER_JOB: usize = 32;
const SAVING_JOBS: usize = 8;

impl Broker {
    pub(super) async fn register(self: Arc<Self>) {
        let context = self.context();
        let config = &context.config;
        let broker = internal::Broker {
            id: config.id,
            incarnation: context.incarnation,
            directory_id: context.log_dirs.storage_id,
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
        futures::future::join_all(self.disks.iter().map(|disk| self.close_disk(disk, &replicas))).await;
    }

    async fn close_disk(&self, disk: &Arc<LogDisk>, replicas: &[Arc<Replica>]) {
        let context = self.context();
        if !context.has_failed() {
            let on_it = Vec::from_iter(replicas.iter().filter(|replica| replica.log_dir().id == disk.dir.id).cloned());
            match self.save_all(disk, on_it).await {
                Ok(()) => return,
                Err(_) if disk.dir.has_failed() => {}
                Err(fault) => context.fail(format!("could not sync the logs in {}: {fault}", disk.dir.path.display())),
            }
        }
        if !disk.dir.has_failed() {
            let dir = disk.dir.clone();
            // If even this fails, there is nowhere left to say so.
            let _ = blocking(move || dir.set_intact(false)).await;
        }
    }

    async fn save_all(&self, disk: &Arc<LogDisk>, replicas: Vec<Arc<Replica>>) -> Result<(), Fault> {
        let save = |some: Vec<Arc<Replica>>| {
            disk.run(DiskAccess::Sync, move |_| some.iter().try_for_each(|replica| replica.save_for_stop()))
        };
        let jobs = Vec::from_iter(replicas.chunks(SAVED_PER_JOB).map(<[_]>::to_vec));
        futures::stream::iter(jobs).map(save).buffer_unordered(SAVING_JOBS).try_collect::<()>().await?;
        let stop =
            self.epoch().or(self.clean_epoch).map(|broker_epoch| CleanStop { broker_epoch, replicas: replicas.len() });
        let dir = disk.dir.clone();
        let mark = move |store: &Arc<minikafka_log::Store>| {
            store.journal.renew();
            store.journal.commit()?;
            Ok(dir.set_clean_stop(stop)?)
        };
        disk.run(DiskAccess::Sync, mark).await
    }
}
