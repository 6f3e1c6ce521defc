//! Taking up a bucket, and moving the pointers into it.

use crate::topic_config::TIERED;
use crate::{Draft, Image, Policy, Tiering, TopicConfig, TopicImage};
use minikafka_types::format::FormatLevel;
use minikafka_types::internal::{bucket_change::Kind, metadata_record::Change, *};
use minikafka_types::{NodeId, Result, ensure, error, when_broken};
use std::collections::BTreeMap;

fn opts_out(configs: &BTreeMap<String, String>) -> bool {
    configs.contains_key(TIERED) && TopicConfig::resolve([configs]).tiering == Tiering::Off
}

impl Image {
    /// Whether the topic's records go to the bucket, or have gone there.
    pub fn is_tiered(&self, topic: &TopicImage) -> bool {
        self.bucket.own.is_some() && !opts_out(&topic.configs)
    }

    /// Checks the settings that are given to a topic.
    pub(crate) fn check_tiering(&self, topic: &str, given: &BTreeMap<String, String>) -> Result<()> {
        let config = TopicConfig::resolve([given]);
        ensure!(
            config.tiering == Tiering::Off || self.bucket.own.is_some(),
            InvalidConfig,
            "{TIERED} needs a bucket: give the brokers remote.storage.url"
        );
        let is_about_tiers = |name: &&String| name.starts_with("remote.") || name.starts_with("local.retention.");
        if let Some(name) = given.keys().find(is_about_tiers).filter(|_| self.is_internal(topic)) {
            return Err(error!(InvalidConfig, "{topic} takes no {name}, since coordinators and backups rest on it"));
        }
        let limits = [
            ("ms", config.local_retention_ms, config.retention_ms),
            ("bytes", config.local_retention_bytes, config.retention_bytes),
        ];
        for (unit, local, whole) in limits {
            let is_given = given.contains_key(&format!("retention.{unit}"));
            let is_above = local.zip(whole).is_some_and(|(local, whole)| local > whole);
            ensure!(!(is_given && is_above), InvalidConfig, "local.retention.{unit} cannot be above retention.{unit}");
        }
        Ok(())
    }
}

impl Draft {
    /// `broker` has asked for it.
    pub fn change_bucket(&mut self, broker: NodeId, change: &BucketChange, policy: &Policy) -> Result<()> {
        self.image.format_level.allows("buckets", FormatLevel::BUCKET)?;
        match change.kind.as_ref().ok_or_else(|| error!(UnsupportedVersion, "unknown change to the bucket"))? {
            Kind::Adopt(token) => self.adopt_bucket(*token),
            Kind::GiveUp(_) => self.give_up_bucket()?,
            Kind::Logs(all) => all.changes.iter().for_each(|change| self.change_remote_log(broker, change)),
            Kind::RestorePoint(time) => {
                if let Some(bucket) = self.image.bucket.own {
                    self.put(Change::Bucket(Bucket { restore_point: Some(*time), ..bucket }));
                }
                self.expire_restorable(policy);
            }
            Kind::Restore(restore) => self.restore_cluster(restore, policy)?,
        }
        Ok(())
    }

    /// The first broker to ask wins, and the others must find its token in their buckets.
    fn adopt_bucket(&mut self, token: u64) {
        if self.image.bucket.own.is_none() {
            self.put(Change::Bucket(Bucket { token, restore_point: None }));
            self.add_event("bucket_changed", "", || "the cluster now keeps its history in a bucket".into());
        }
    }

    fn give_up_bucket(&mut self) -> Result<()> {
        let image = self.image.clone();
        if image.bucket.own.is_none() {
            return Ok(());
        }
        let users = image.topics.values().filter(|topic| !image.is_internal(&topic.name));
        let tiered = users.filter(|topic| image.is_tiered(topic)).count();
        ensure!(
            tiered == 0,
            PolicyViolation,
            "{tiered} topics still use it: give each {TIERED}=false and remote.log.delete.on.disable=true"
        );
        for log in image.bucket.logs.values() {
            self.drop_remote_records(log);
        }
        for (id, _) in image.bucket.restorable.iter().filter(|(_, deleted)| crate::restorable::is_in_bucket(deleted)) {
            self.put(Change::RemoveRestorableTopic(*id));
        }
        self.put(Change::Bucket(Bucket::default()));
        self.add_event("bucket_changed", "", || "the cluster no longer uses its bucket".into());
        Ok(())
    }

    /// The leader learns from the image whether its change was made.
    fn change_remote_log(&mut self, broker: NodeId, change: &RemoteLogChange) {
        let Some((topic, partition)) = self.image.partition(change.key) else { return };
        let old = self.image.bucket.pointer(change.key);
        let follows = |next: &RemoteLog| next.revision == old.revision + 1 && self.image.is_tiered(topic);
        let mut is_current = partition.leader == Some(broker)
            && partition.leader_epoch == change.leader_epoch
            && change.next.as_ref().is_none_or(follows);
        when_broken!(FenceUploads => is_current = true);
        let mut new = change.next.clone().unwrap_or_else(|| old.clone());
        new.key = change.key;
        new.home = old.home;
        new.start_offset = old.start_offset.max(change.start_offset);
        new.restoring = old.restoring.filter(|restoring| restoring.end_offset > new.covered_end());
        if is_current && new != old {
            self.put(Change::RemoteLog(new));
        }
    }

    /// The new revision voids the uploads that are under way, and frees the objects.
    fn drop_remote_records(&mut self, log: &RemoteLog) {
        let RemoteLog { key, start_offset, home, revision, .. } = *log;
        self.put(Change::RemoteLog(RemoteLog { start_offset, home, revision: revision + 1, ..RemoteLog::empty(key) }));
    }

    /// As in Kafka, records are dropped from the bucket only on the word of a second setting.
    pub(crate) fn follow_tiering(&mut self, old: &TopicImage, new: &Topic) -> Result<()> {
        if !self.image.is_tiered(old) || !opts_out(&new.configs) {
            return Ok(());
        }
        ensure!(
            TopicConfig::resolve([&new.configs]).deletes_remote_on_disable,
            InvalidConfig,
            "{TIERED}=false deletes what only the bucket has: add remote.log.delete.on.disable=true, or keep that \
             and stop uploads with remote.log.copy.disable=true"
        );
        let own = Vec::from_iter(old.partitions.iter().map(|partition| self.image.bucket.pointer(partition.key())));
        for log in &own {
            self.drop_remote_records(log);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use minikafka_types::guards::{Guard, proven_by};
    use minikafka_types::{LeaderEpoch, Offset, TopicId};

    const KEY: PartitionKey = PartitionKey { topic_id: TopicId(1), index: 0 };

    fn led_in_epoch_5() -> Draft {
        let mut draft = Draft::new(&Image::default(), 0);
        draft.adopt_bucket(7);
        draft.put(Change::Topic(Topic { id: KEY.topic_id, name: "t".into(), ..Default::default() }));
        let leader = Some(NodeId(1));
        let partition =
            Partition { topic_id: KEY.topic_id, leader, leader_epoch: LeaderEpoch(5), ..Default::default() };
        draft.put(Change::Partition(partition));
        draft
    }

    fn upload(draft: &mut Draft, epoch: i32, revision: u64, start: i64, manifest: &str) {
        let next = Some(RemoteLog { revision, manifest: manifest.into(), ..RemoteLog::empty(KEY) });
        let change = RemoteLogChange { key: KEY, leader_epoch: LeaderEpoch(epoch), start_offset: Offset(start), next };
        draft.change_remote_log(NodeId(1), &change);
    }

    #[test]
    fn b1_a_late_upload_moves_no_pointer() {
        for (epoch, revision) in [(4, 2), (5, 1)] {
            proven_by(Guard::FenceUploads, "left: \"late\"", || {
                let mut draft = led_in_epoch_5();
                upload(&mut draft, 5, 1, 0, "current");
                upload(&mut draft, epoch, revision, 0, "late");
                assert_eq!(draft.image.bucket.logs[&KEY].manifest, "current");
            });
        }
    }

    #[test]
    fn b3_an_upload_that_began_before_a_trim_does_not_take_the_start_back() {
        let mut draft = led_in_epoch_5();
        let trim = RemoteLogChange { key: KEY, leader_epoch: LeaderEpoch(5), start_offset: Offset(40), next: None };
        draft.change_remote_log(NodeId(1), &trim);
        upload(&mut draft, 5, 1, 10, "made");
        let log = &draft.image.bucket.logs[&KEY];
        assert_eq!((log.start_offset, log.manifest.as_str()), (Offset(40), "made"));
        assert_eq!(Image::from_snapshot(&draft.image.snapshot()).bucket, draft.image.bucket);
    }
}
