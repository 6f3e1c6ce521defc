//! Applies committed batches to the image, on standbys as on the active controller.

use crate::Types;
use crate::codec::{self, Snapshot};
use crate::decoded::{Decoded, LONG_WORK_BYTES};
use crate::keys::SNAPSHOT_KEY;
use crate::log_store::LogStore;
use crate::storage::put;
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use minikafka_metadata::{Batch, Fit, Image};
use minikafka_runtime::compute;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, StoredMembership};
use std::collections::VecDeque;
use std::{io, sync::Arc};
use tokio::sync::{Mutex, watch};

const RECENT_BATCHES: usize = 32;
const RECENT_BYTES: usize = 4 << 20;

/// The committed metadata.
#[derive(Clone, Default)]
pub struct Applied {
    pub image: Arc<Image>,
    /// The files may hold secrets that the image no longer has, in entries up to this index.
    pub secrets_dropped_at: Option<u64>,
    /// The batches that led to it, for observers that are only a little behind.
    recent: VecDeque<Bytes>,
}

impl Applied {
    /// There is no telling what the entries before a snapshot held.
    fn of_snapshot(image: Arc<Image>, meta: &SnapshotMetaOf<Types>) -> Self {
        Self { image, secrets_dropped_at: meta.last_log_id.map(|last| last.index), recent: VecDeque::new() }
    }

    /// The encoded batches after `version`, if they are all still here.
    pub fn batches_after(&self, version: u64) -> Option<Vec<Bytes>> {
        let missing = usize::try_from(self.image.version.checked_sub(version)?).ok()?;
        Some(self.recent.range(self.recent.len().checked_sub(missing)?..).cloned().collect())
    }

    fn follow(&mut self, image: Arc<Image>, batch: Bytes, index: u64) {
        if !Arc::ptr_eq(&image.mirrors, &self.image.mirrors) && image.has_dropped_secrets_of(&self.image.mirrors) {
            self.secrets_dropped_at = Some(index);
        }
        if image.version != self.image.version + 1 {
            self.recent.clear();
        }
        self.image = image;
        self.recent.push_back(batch);
        while self.recent.len() > RECENT_BATCHES
            || self.recent.iter().skip(1).map(Bytes::len).sum::<usize>() > RECENT_BYTES
        {
            self.recent.pop_front();
        }
    }
}

#[derive(Clone)]
pub struct Machine {
    log: LogStore,
    decoded: Arc<Decoded>,
    meta: SnapshotMetaOf<Types>,
    image: Arc<Image>,
    applied: watch::Sender<Applied>,
    /// The last entry in the stored snapshot. A slow build must not overwrite a later one from the leader.
    stored: Arc<Mutex<Option<LogIdOf<Types>>>>,
}

fn read_snapshot(encoded: &[u8]) -> io::Result<Arc<Image>> {
    compute(encoded.len() > LONG_WORK_BYTES, || {
        Ok(Arc::new(Image::from_snapshot(&Batch::decode(encoded).map_err(io::Error::other)?)))
    })
}

impl Machine {
    pub fn open(log: LogStore, decoded: Arc<Decoded>) -> io::Result<(Self, watch::Receiver<Applied>)> {
        let Snapshot { meta, snapshot } = codec::get_snapshot(log.read_snapshot()?.unwrap_or_default());
        let image = read_snapshot(&snapshot)?;
        let stored = Arc::new(Mutex::new(meta.last_log_id));
        let (applied, receiver) = watch::channel(Applied::of_snapshot(image.clone(), &meta));
        Ok((Self { log, decoded, meta, image, applied, stored }, receiver))
    }

    async fn store(&self, image: Bytes) -> io::Result<Snapshot> {
        let snapshot = codec::put_snapshot(&self.meta, image);
        let mut stored = self.stored.lock().await;
        if self.meta.last_log_id >= *stored {
            self.log.write(vec![put(SNAPSHOT_KEY, &snapshot)]).await?;
            *stored = self.meta.last_log_id;
        }
        Ok(codec::get_snapshot(snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.store(compute(self.image.is_large(), || self.image.snapshot().encode())).await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.meta.last_log_id = Some(entry.log_id);
            let mut fit = Fit::Follows;
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(membership) => {
                    self.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership)
                }
                EntryPayload::Normal(proposal) => {
                    fit = compute(proposal.0.len() > LONG_WORK_BYTES, || {
                        let batch = self.decoded.get(&proposal.0).map_err(io::Error::other)?;
                        io::Result::Ok(Arc::make_mut(&mut self.image).apply(&batch))
                    })?;
                    self.log.raise_version(self.image.format_level).await?;
                    if fit == Fit::Follows {
                        let index = entry.log_id.index;
                        self.applied.send_modify(|applied| applied.follow(self.image.clone(), proposal.0, index));
                    }
                }
            }
            if let Some(responder) = responder {
                responder.send(fit);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, image: Bytes) -> io::Result<()> {
        self.image = read_snapshot(&image)?;
        self.meta = meta.clone();
        self.log.raise_version(self.image.format_level).await?;
        self.store(image).await?;
        self.applied.send_replace(Applied::of_snapshot(self.image.clone(), meta));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(compute(self.image.is_large(), || self.log.read_snapshot())?.map(codec::get_snapshot))
    }
}
