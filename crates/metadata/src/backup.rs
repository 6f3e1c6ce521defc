//! The metadata as a restore point holds it, and filling an empty cluster from that.

use crate::batch::{Batch, Edit, without_secrets};
use crate::restorable::is_in_bucket;
use crate::{Draft, Image, Policy, TopicImage};
use bytes::Bytes;
use minikafka_types::internal::{metadata_record::Change, *};
use minikafka_types::{LeaderEpoch, Result, TRANSACTIONS_TOPIC, ensure};

/// The original may have gone on after its last point, and clients remember what it has told them.
const EPOCH_JUMP: i32 = 1000;
pub(crate) const PRODUCER_ID_JUMP: i64 = 1 << 32;

/// Absent for what belongs to the running cluster alone, and for users, which are sealed apart.
pub(crate) fn backed_up(change: Change) -> Option<Change> {
    match change {
        Change::Controller(_) | Change::Voters(_) | Change::Broker(_) | Change::Bucket(_) => None,
        Change::Event(_) | Change::User(_) | Change::Logouts(_) | Change::Recovery(_) => None,
        other => Some(without_secrets(other)),
    }
}

impl Image {
    /// It is the same for as long as nothing that it holds changes.
    pub fn for_backup(&self) -> Bytes {
        let kept = self.snapshot().edits.into_iter().filter_map(|edit| match edit {
            Edit::Other(change) => backed_up(*change).map(Edit::from),
            partition => Some(partition),
        });
        Batch { version: 0, edits: kept.collect() }.encode()
    }

    pub fn from_backup(metadata: &[u8]) -> Result<Self> {
        Ok(Self::from_snapshot(&Batch::decode(metadata)?))
    }

    /// Transactions are not restored: a point has all markers of each, or none. A restored cluster has its own trail.
    pub fn is_backed_up(&self, topic: &TopicImage) -> bool {
        ![TRANSACTIONS_TOPIC, minikafka_types::AUDIT_TOPIC].contains(&topic.name.as_str())
            || !self.is_internal(&topic.name)
    }

    pub fn check_is_empty(&self) -> Result<()> {
        let topics =
            self.topics.values().filter(|topic| topic.holds_registry || !self.is_internal(&topic.name)).count();
        ensure!(
            topics == 0 && self.bucket.restored.is_none(),
            PolicyViolation,
            "only a new cluster can be restored, and this one has {topics} topics or was restored before: start nodes \
             with empty directories, and keep clients away from them"
        );
        Ok(())
    }
}

impl Draft {
    /// The cluster keeps its own id, and so writes to its own part of the bucket.
    pub(crate) fn restore_cluster(&mut self, restore: &Restore, policy: &Policy) -> Result<()> {
        let origin = &restore.origin;
        if self.image.bucket.restored.as_ref().is_some_and(|known| known.retry_token == origin.retry_token) {
            return Ok(());
        }
        self.image.check_is_empty()?;
        let backup = Image::from_backup(&restore.metadata)?;
        self.restore_topics(&backup, policy)?;
        for log in &restore.logs {
            self.put(Change::RemoteLog(RemoteLog { home: None, ..log.clone() }));
        }
        self.restore_belongings(&backup);
        // Whoever is restoring has logged in with the new cluster's password.
        for user in restore.users.iter() {
            if !self.image.users.contains_key(&user.name) {
                self.put(Change::User(user.clone()));
            }
        }
        let first_producer_id =
            backup.next_producer_id.max(self.image.next_producer_id).saturating_add(PRODUCER_ID_JUMP);
        self.put(Change::NextProducerId(first_producer_id));
        self.put(Change::Restored(Restored { first_producer_id, ..origin.clone() }));
        self.add_event("cluster_restored", "", || format!("the backup of cluster {} was restored", origin.cluster_id));
        Ok(())
    }

    /// With their ids, by which groups know them.
    fn restore_topics(&mut self, backup: &Image, policy: &Policy) -> Result<()> {
        for topic in backup.topics_by_name().filter(|topic| backup.is_backed_up(topic)) {
            // A client that came too early has had a coordinator's topic made.
            if let Ok(early) = self.image.topic(&topic.name) {
                self.put(Change::RemoveTopic(early.id));
            }
            let partition = |index: i32| {
                let old = &topic.partitions[index as usize];
                let leader_epoch = LeaderEpoch(old.leader_epoch.0.saturating_add(EPOCH_JUMP));
                Partition { leader_epoch, losses: old.losses.clone(), ..Default::default() }
            };
            let count = topic.partitions.len() as i32;
            self.place_again(topic.record(), count, topic.replication_factor(), policy, partition)?;
        }
        for deleted in backup.bucket.restorable.values().filter(|deleted| is_in_bucket(deleted)) {
            let mut deleted = RestorableTopic { on_disks: Vec::new(), ..RestorableTopic::clone(deleted) };
            deleted.logs.iter_mut().for_each(|log| log.home = None);
            self.put(Change::RemoveTopic(deleted.topic.id));
            self.put(Change::RestorableTopic(deleted));
        }
        Ok(())
    }

    fn restore_belongings(&mut self, backup: &Image) {
        let acls = backup.acls.iter().cloned().map(Change::AddAcl);
        let settings = backup.runtime_settings.iter().map(|(scope, values)| scope.record(values.clone()));
        let mirrors = backup.mirrors.values().map(|mirror| Change::Mirror(Mirror::clone(mirror)));
        for change in acls.chain(settings).chain(backup.listed_quotas().map(Change::Quota)).chain(mirrors) {
            self.put(change);
        }
    }
}

#[test]
fn a_backup_holds_no_login_in_the_clear() {
    let mut draft = Draft::new(&Image::default(), 0);
    let source = minikafka_types::api::MirrorSource {
        password: "open sesame".into(),
        identity: "private key".into(),
        ..Default::default()
    };
    draft.put(Change::Mirror(Mirror { name: "from-elsewhere".into(), source, ..Default::default() }));
    let credential = Credential { server_key: "server key".into(), ..Default::default() };
    draft.put(Change::User(User { name: "ann".into(), credentials: [(1, credential)].into() }));
    let stored = String::from_utf8_lossy(&draft.image.for_backup()).into_owned();
    let found = ["from-elsewhere", "open sesame", "private key", "server key"].map(|text| stored.contains(text));
    assert_eq!(found, [true, false, false, false]);
}
