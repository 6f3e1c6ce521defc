//! Moving replicas between the disks of this broker: on request, off a disk that is drained, or off one that is full.
//!
//! A copy grows beside the replica, under another name. For its last bytes the replica holds still. The copy then
//! gets the real name, but ranks below the original until that is gone, so a crash leaves exactly one replica.

use super::Broker;
use super::aside::Aside;
use super::create::DiskChooser;
use super::replica::{CopyOrigin, Replica};
use super::shared::LogDisk;
use crate::log_dirs::LogDir;
use minikafka_log::{Caching, Fault, Log, Placement, Standing, Store};
use minikafka_runtime::{DiskAccess, sleep_ms, wall_ms};
use minikafka_types::{Error, Millis, Offset, Result, ensure, error};
use std::sync::Arc;

const AGAIN_MS: Millis = 1000;
/// A copy this close to the end is finished while the replica holds still.
const NEAR_BYTES: usize = 256 << 10;
/// Keeps the syncs of a copy short, its last one above all.
const SAVE_AFTER_BYTES: u64 = 8 << 20;
/// A disk takes a replica off a full one only if that leaves it this many times `log.dir.min.free.bytes`.
const HEADROOM: u64 = 4;

/// The first attempt is throttled. If retention overtakes it, the next is not.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Throttled,
    Free,
}

struct Relocation<'a> {
    broker: &'a Broker,
    replica: &'a Arc<Replica>,
    source: Arc<LogDisk>,
    target: Arc<LogDisk>,
    /// Of the copy's directory, until it takes over.
    future_name: String,
}

impl Broker {
    /// Naming the directory that the replica is in cancels a move.
    pub fn relocate(&self, replica: &Replica, dir: &LogDir) {
        replica.set_destination(self.disks.iter().find(|disk| disk.dir.id == dir.id));
        self.to_relocate.add(replica.key);
    }

    pub(super) async fn relocate_replicas(self: Arc<Self>) {
        let context = self.context();
        let mut changes = context.log_dirs.changes.subscribe();
        loop {
            for replica in self.to_relocate.take().into_iter().filter_map(|key| self.replica(key)) {
                self.carry(&replica).await;
            }
            let must_empty = |disk: &&Arc<LogDisk>| {
                let dir = &disk.dir;
                let is_unwanted = dir.is_full.get() || (dir.is_draining.get() && context.log_dirs.counts_on(dir));
                is_unwanted && dir.is_online() && context.can_spare(dir)
            };
            let crowded = Vec::from_iter(self.disks.iter().filter(must_empty));
            for disk in &crowded {
                self.empty(disk).await;
            }
            tokio::select! {
                () = self.to_relocate.woken() => {}
                _ = changes.changed() => {}
                () = sleep_ms(AGAIN_MS), if !crowded.is_empty() => {}
            }
        }
    }

    /// The largest go first, until the disk has room again or, if it is drained, holds nothing.
    async fn empty(&self, disk: &Arc<LogDisk>) {
        let dir = &disk.dir;
        let on_it = || Vec::from_iter(self.all_replicas().into_iter().filter(|replica| replica.log_dir().id == dir.id));
        let mut replicas = on_it();
        replicas.sort_by_cached_key(|replica| std::cmp::Reverse(replica.lock().log.bytes()));
        for replica in replicas {
            if !dir.is_full.get() && !dir.is_draining.get() {
                return;
            }
            let needed = replica.lock().log.bytes() + HEADROOM * self.context().config.min_free_bytes;
            let fits = |other: &&Arc<LogDisk>| {
                other.dir.is_in_service() && other.dir.takes_records() && other.dir.free_bytes() >= needed
            };
            if let Some(target) = DiskChooser::among(self.disks.iter().filter(fits)).choose() {
                replica.set_destination(Some(&target));
                self.carry(&replica).await;
            }
        }
        let _layout = self.layout.lock().await;
        let is_idle = on_it().is_empty() && !dir.holds_metadata.get() && self.quarantined.lock().is_empty();
        if is_idle && dir.is_draining.get() && self.context().log_dirs.end_drain(dir).await {
            tracing::info!("{} is drained, and can be taken out of log.dirs", dir.path.display());
        }
    }

    /// Takes a replica to its destination, if it has one.
    async fn carry(&self, replica: &Arc<Replica>) {
        for pace in [Pace::Throttled, Pace::Free, Pace::Free] {
            let Some(target) = replica.destination() else { return };
            let future_name = Aside::Future.name_for(replica.key);
            let relocation = Relocation { broker: self, replica, source: replica.disk(), target, future_name };
            let path = relocation.target.dir.path.display();
            match relocation.run(pace).await {
                Ok(()) => return tracing::info!("{replica} has moved to {path}"),
                Err(error) => tracing::warn!("{replica} has not moved to {path}: {error}"),
            }
            relocation.target.remove_later(relocation.future_name.clone());
            sleep_ms(super::shared::RETRY_MS).await;
        }
        replica.set_destination(None);
    }
}

impl Relocation<'_> {
    fn on_fault(&self, disk: &LogDisk, fault: Fault) -> Error {
        let context = self.broker.context();
        match &fault {
            Fault::Full => context.set_disk_full(&disk.dir, true),
            Fault::Io(cause) => {
                context.fail_disk(&disk.dir, format!("storage failed under a copy of {}: {cause}", self.replica))
            }
            _ => {}
        }
        error!(Storage, "{}: {fault}", disk.dir.path.display())
    }

    async fn run(&self, pace: Pace) -> Result<()> {
        let origin = self.replica.copy_origin();
        let mut copy = self.begin(&origin).await?;
        let context = self.broker.context();
        loop {
            let is_wanted = self.replica.destination().is_some_and(|wanted| Arc::ptr_eq(&wanted, &self.target));
            ensure!(is_wanted, InvalidRequest, "the move was cancelled");
            ensure!(
                self.target.dir.is_in_service() && self.target.dir.takes_records(),
                Storage,
                "it takes no replicas"
            );
            let bytes;
            (copy, bytes) = self.copy_some(copy, &origin).await?;
            // What is written meanwhile is not held back, or a busy replica would never be caught up with.
            if copy.end() >= origin.end && bytes < NEAR_BYTES {
                break;
            } else if pace == Pace::Throttled && copy.end() < origin.end {
                let rate =
                    context.image().disk_move_rate(context.config.id).unwrap_or(context.config.move_bytes_per_second);
                sleep_ms(bytes as u64 * 1000 / rate.max(1024)).await;
            }
        }
        let copy = self.on_copy(copy, |copy| copy.save()).await?;

        let stopped = self.broker.layout.lock().await;
        ensure!(!*stopped && self.replica.hold_still(&origin), OffsetNotAvailable, "it changed during the move");
        let name = self.replica.directory_name();
        match self.arrive(copy, &origin, name.clone()).await {
            Ok((log, placement)) => self.take_over(log, placement, name).await,
            Err(error) => {
                let undo = move |store: &Arc<Store>| {
                    store.disk.remove(&store.root.join(name))?;
                    Ok(store.disk.sync_dir(&store.root)?)
                };
                // On a disk that has failed, it ranks below the original.
                let _ = self.target.insist(context, undo).await;
                self.replica.go_on(None);
                Err(error)
            }
        }
    }

    async fn begin(&self, origin: &CopyOrigin) -> Result<Log> {
        let name = self.future_name.clone();
        let topic = self.replica.key.topic_id;
        let CopyOrigin { first_offset, snapshot, limits, .. } = origin.clone();
        let create = move |store: &_| {
            let mut copy = Log::create(store, &name, topic, limits)?;
            if first_offset > Offset::ZERO {
                let mut change = copy.restart_at(first_offset, snapshot);
                change.run()?;
                copy.finish_change(change);
            }
            Ok(copy)
        };
        self.target.run(DiskAccess::Create, create).await.map_err(|fault| self.on_fault(&self.target, fault))
    }

    async fn on_copy(
        &self,
        mut copy: Log,
        work: impl FnOnce(&mut Log) -> Result<(), Fault> + Send + 'static,
    ) -> Result<Log> {
        let worked = self.target.run(DiskAccess::Write, move |_| work(&mut copy).map(|()| copy)).await;
        worked.map_err(|fault| self.on_fault(&self.target, fault))
    }

    /// Also returns how many bytes the copy has grown by.
    async fn copy_some(&self, copy: Log, origin: &CopyOrigin) -> Result<(Log, usize)> {
        let (batches, marks) = self.replica.read_for_copy(origin, copy.end()).await?;
        let bytes = batches.len();
        let store = move |copy: &mut Log| {
            copy.append(batches, Caching::Skip, wall_ms())?;
            copy.commit(marks.high_watermark);
            copy.advance_start(marks.start);
            if copy.unsaved_bytes() > SAVE_AFTER_BYTES { copy.save() } else { copy.begin_write().run() }
        };
        Ok((self.on_copy(copy, store).await?, bytes))
    }

    /// Completes the copy of a replica that holds still, and opens it under its real name.
    async fn arrive(&self, mut copy: Log, origin: &CopyOrigin, name: String) -> Result<(Log, Placement)> {
        let mut bytes = 1;
        while bytes > 0 {
            (copy, bytes) = self.copy_some(copy, origin).await?;
        }
        let source_name = name.clone();
        let original = self
            .source
            .run(DiskAccess::Read, move |store| Placement::load(&*store.disk, &store.root.join(source_name)));
        let original = original.await.map_err(|fault| self.on_fault(&self.source, fault))?;
        let placement = Placement { standing: Standing::Arriving, ..original };
        let future_name = self.future_name.clone();
        let limits = origin.limits;
        let finish = move |store: &Arc<Store>| {
            copy.save()?;
            let future = store.root.join(future_name);
            placement.store(&*store.disk, &future)?;
            store.journal.forget(&name)?;
            store.disk.rename(&future, &store.root.join(&name))?;
            store.disk.sync_dir(&store.root)?;
            Log::open(store, &name, limits, wall_ms())
        };
        let log =
            self.target.run(DiskAccess::Sync, finish).await.map_err(|fault| self.on_fault(&self.target, fault))?;
        Ok((log, placement))
    }

    async fn take_over(&self, log: Log, placement: Placement, name: String) -> Result<()> {
        let context = self.broker.context();
        let replica = self.replica.clone();
        let grave = Aside::Deleted.name_for(replica.key);
        let path = self.source.store.root.join(&grave);
        let bury = move |store: &Arc<Store>| {
            replica.vacate(store, &path)?;
            Ok(store.disk.sync_dir(&store.root)?)
        };
        let settle = move |store: &Arc<Store>| placement.settle(store, &name);
        // Either makes the copy the replica, and nothing is acknowledged from it before that.
        if self.source.insist(context, bury).await.is_ok() {
            self.source.remove_later(grave);
            if let Err(fault) = self.target.run(DiskAccess::Create, settle).await {
                self.on_fault(&self.target, fault);
            }
        } else {
            self.target.insist(context, settle).await.map_err(|fault| error!(Storage, "{fault}"))?;
        }
        self.replica.go_on(Some((log, self.target.clone())));
        // Its leader's stream goes with its disk.
        self.broker.remake.notify_one();
        Ok(())
    }
}
