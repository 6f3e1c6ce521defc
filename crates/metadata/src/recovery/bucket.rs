//! Taking from the cluster's last restore point what the survivors lack.

use crate::backup::backed_up;
use crate::batch::{Batch, Edit};
use crate::{Draft, Image};
use minikafka_types::internal::{metadata_record::Change, *};
use minikafka_types::{Offset, Result};
use std::collections::BTreeMap;

/// Voids the uploads that are under way, and puts new objects beyond what an old generation would collect.
const REVISION_JUMP: u64 = 1 << 24;

pub struct LatestPoint {
    object: String,
    time: i64,
    image: Image,
    users: Option<Vec<User>>,
    logs: BTreeMap<PartitionKey, RemoteLog>,
}

impl LatestPoint {
    /// `users` are absent if they could not be unsealed.
    pub fn new(object: String, version: u64, point: RestorePoint, users: Option<Vec<User>>) -> Result<Self> {
        let mut image = Image::from_backup(&point.metadata)?;
        image.version = version;
        let logs = point.logs.into_iter().map(|log| (log.key, log)).collect();
        Ok(Self { object, time: point.time, image, users, logs })
    }

    /// The point's metadata if that is newer, with what only a running cluster has.
    pub(super) fn bring_forward(&self, survived: &Image) -> Option<Image> {
        if self.image.version <= survived.version {
            return None;
        }
        let is_kept = |edit: &Edit| match edit {
            Edit::Other(change) if matches!(**change, Change::User(_)) => self.users.is_none(),
            Edit::Other(change) => backed_up(Change::clone(change)).is_none(),
            Edit::Partition(_) => false,
        };
        let with_login = |mirror: &Mirror| {
            let known = survived.mirrors.get(&mirror.name).map_or(&mirror.source, |known| &known.source);
            Change::Mirror(Mirror { source: known.clone(), ..mirror.clone() })
        };
        let mut edits = self.image.snapshot().edits;
        edits.extend(survived.snapshot().edits.into_iter().filter(is_kept));
        edits.extend(self.users.iter().flatten().map(|user| Change::User(user.clone()).into()));
        edits.extend(self.image.mirrors.values().map(|mirror| with_login(mirror).into()));
        Some(Image::from_snapshot(&Batch { version: self.image.version, edits }))
    }

    /// The partition's pointer, with all that the point has of it beyond `end`.
    pub(super) fn extend(&self, known: &RemoteLog, end: Offset) -> RemoteLog {
        let Some(cut) = self.logs.get(&known.key).filter(|cut| cut.restoring.is_some()) else { return known.clone() };
        let log = if cut.revision > known.revision { cut } else { known };
        let restoring = cut.restoring.filter(|tail| tail.has_tail && tail.end_offset > end.max(log.covered_end()));
        RemoteLog { restoring, start_offset: cut.start_offset.max(known.start_offset), ..log.clone() }
    }
}

impl Draft {
    /// Leaders find their tails as they do after a restore.
    pub(super) fn take_tails_from(&mut self, point: &LatestPoint) {
        let earlier = self.image.bucket.restored.as_deref().cloned().unwrap_or_default();
        let cluster_id = self.image.cluster_id.clone();
        self.put(Change::Restored(Restored { cluster_id, point: point.object.clone(), time: point.time, ..earlier }));
    }

    pub(super) fn void_uploads(&mut self) {
        for log in self.image.bucket.logs.clone().values() {
            let revision = log.revision.saturating_add(REVISION_JUMP);
            self.put(Change::RemoteLog(RemoteLog { revision, ..RemoteLog::clone(log) }));
        }
    }
}
