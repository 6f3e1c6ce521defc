//! Applies committed batches to the image, on standbys as on the active controller.

use crate::Types;
use crate::codec::{self, Snapshot};
use crate::log_store::LogStore;
use crate::storage::{SNAPSHOT_KEY, put};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use minikafka_metadata::{Fit, Image, check_readable};
use minikafka_types::Typed;
use minikafka_types::internal::{MetadataBatch, RaftSnapshot};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, StoredMembership};
use std::collections::VecDeque;
use std::{io, sync::Arc};
use tokio::sync::{Mutex, watch};

const RECENT_BATCHES: usize = 32;

/// The committed metadata.
#[derive(Clone, Default)]
pub struct Applied {
    pub image: Arc<Image>,
    /// The batches that led to it, for observers that are only a little behind.
    pub recent: VecDeque<Arc<MetadataBatch>>,
}

#[derive(Clone)]
pub struct Machine {
    log: LogStore,
    meta: SnapshotMetaOf<Types>,
    image: Arc<Image>,
    applied: watch::Sender<Applied>,
    /// The last entry in the stored snapshot. A slow build must not overwrite a later one from the leader.
    stored: Arc<Mutex<Option<LogIdOf<Types>>>>,
}

fn read_batch(encoded: &[u8]) -> io::Result<MetadataBatch> {
    let batch = MetadataBatch::decode(encoded).map_err(io::Error::other)?;
    check_readable(&batch).map_err(io::Error::other)?;
    Ok(batch)
}

impl Machine {
    pub fn open(log: LogStore) -> io::Result<(Self, watch::Receiver<Applied>)> {
        let Snapshot { meta, snapshot } = codec::get_snapshot(log.get(SNAPSHOT_KEY)?.unwrap_or_default());
        let image = Arc::new(Image::from_snapshot(&read_batch(&snapshot)?));
        let stored = Arc::new(Mutex::new(meta.last_log_id));
        let (applied, receiver) = watch::channel(Applied { image: image.clone(), recent: VecDeque::new() });
        Ok((Self { log, meta, image, applied, stored }, receiver))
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
        self.store(self.image.snapshot().encode().into()).await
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
                    let batch = read_batch(&proposal.0)?;
                    fit = Arc::make_mut(&mut self.image).apply(&batch);
                    self.log.raise_version(self.image.format_level).await?;
                    if fit == Fit::Follows {
                        self.applied.send_modify(|applied| {
                            applied.image = self.image.clone();
                            applied.recent.push_back(Arc::new(batch));
                            applied.recent.drain(..applied.recent.len().saturating_sub(RECENT_BATCHES));
                        });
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
        self.image = Arc::new(Image::from_snapshot(&read_batch(&image)?));
        self.meta = meta.clone();
        self.log.raise_version(self.image.format_level).await?;
        self.store(image).await?;
        self.applied.send_replace(Applied { image: self.image.clone(), recent: VecDeque::new() });
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.log.get::<RaftSnapshot>(SNAPSHOT_KEY)?.map(codec::get_snapshot))
    }
}
