//! Making sure that all brokers were given the same bucket, and saying what is wrong with it.

use super::Archive;
use super::troubles::Activity;
use crate::config::BucketUse;
use crate::findings::{Concern, Finding};
use minikafka_metadata::{Image, health::problem};
use minikafka_runtime::sleep_ms;
use minikafka_tier::manifest::whole_object;
use minikafka_types::api::{Done, Problem};
use minikafka_types::internal::bucket_change::Kind;
use minikafka_types::text::{bytes, printable};
use minikafka_types::{Millis, Result, ensure, error, format::FormatLevel};
use std::sync::{Arc, atomic::Ordering::Relaxed};

const RETRY_MS: Millis = 1000;
/// A failover, or a few requests that fail, are no news.
const QUIET_MS: Millis = 5000;
const QUIET_BACKUP_MS: Millis = 20_000;

impl Archive {
    pub(super) async fn keep_joined(self: Arc<Self>) {
        let mut applied = self.context.applied.subscribe();
        loop {
            let image = applied.borrow_and_update().clone();
            let outcome = if self.broker.epoch().is_some() { self.join(&image).await } else { Ok(()) };
            let is_settled = self.troubles.note(Activity::Joining, outcome);
            if !image.bucket.is_used() {
                self.troubles.retain(|activity| activity == Activity::Joining);
                self.report_troubles();
            }
            if is_settled { drop(applied.changed().await) } else { sleep_ms(RETRY_MS).await }
        }
    }

    async fn join(&self, image: &Image) -> Result<()> {
        let requests = &self.bucket.requests;
        match (image.bucket.own, self.context.config.bucket.usage) {
            (None, BucketUse::Full) if requests.has_store() => self.adopt(image).await,
            (None, _) => Ok(()),
            (Some(_), BucketUse::GivenUp) => self.broker.change_bucket(Kind::GiveUp(Done {})).await,
            (Some(_), BucketUse::ReadOnly) => {
                Err(error!(InvalidConfig, "it has remote.storage.read.only=true, and other brokers write there"))
            }
            (Some(own), BucketUse::Full) if own.token == self.found_token.load(Relaxed) => Ok(()),
            (Some(own), BucketUse::Full) => {
                let object = self.names().token(own.token);
                let is_there = requests.get(&whole_object(&object)).await?.is_some();
                ensure!(is_there, InvalidConfig, "its remote.storage.url lacks {object}, and so is not the cluster's");
                self.found_token.store(own.token, Relaxed);
                Ok(())
            }
        }
    }

    async fn adopt(&self, image: &Image) -> Result<()> {
        image.format_level.allows("buckets", FormatLevel::BUCKET)?;
        let token = self.context.incarnation | 1;
        let note = "Brokers know their cluster's bucket by this object.\n";
        self.bucket.requests.put(&self.names().token(token), vec![note.into()]).await?;
        self.broker.change_bucket(Kind::Adopt(token)).await
    }

    pub(super) fn report_troubles(&self) {
        let id = self.context.config.id;
        let is_of_backup = |activity| matches!(activity, Activity::Backup | Activity::Collecting);
        let of_store = self.troubles.lasting(QUIET_MS, |activity| !is_of_backup(activity)).map(|(activity, cause)| {
            let advice = "mend the store or the settings; `minikafka node --check` tries them".into();
            if let Activity::Resuming(_) = activity {
                let what = format!("broker {id} cannot read from the bucket what it needs in order to lead: {cause}");
                return problem(what, "those partitions take no writes and no reads", advice);
            }
            let standings = self.broker.all_replicas().into_iter().filter_map(|replica| replica.standing());
            let backlog = bytes(standings.map(|standing| standing.backlog.bytes).sum());
            let what = format!("broker {id} cannot upload to the bucket, and about {backlog} wait: {cause}");
            problem(what, "they stay on the disks, which may fill, and the backup grows old", advice)
        });
        self.report(Concern::Bucket, of_store);
        let of_backup = self.troubles.lasting(QUIET_BACKUP_MS, is_of_backup).map(|(activity, cause)| {
            let (what, risk) = match activity {
                Activity::Backup => ("no restore point can be made", "a restore would lack more and more"),
                _ => ("the bucket's garbage cannot be collected", "it grows, and keeps records that were deleted"),
            };
            problem(format!("{what}: {cause}"), risk, "mend that cause; it is tried again by itself".into())
        });
        self.report(Concern::Backup, of_backup);
    }

    /// Its figures change all the time, so only its beginning is logged.
    fn report(&self, concern: Concern, finding: Option<Problem>) {
        let is_known = self.context.status.borrow().findings.0.contains_key(&concern);
        if let Some(new) = finding.as_ref().filter(|_| !is_known) {
            tracing::warn!("{}", printable(&new.what));
        }
        self.context.report_quietly(concern, finding.map(Finding::from));
    }
}
