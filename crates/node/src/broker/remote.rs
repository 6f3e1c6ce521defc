//! What a broker asks the controller about the bucket.

use super::{Broker, DirtySet, Replica};
use minikafka_types::internal::{bucket_change::Kind, controller_request::Call, *};
use minikafka_types::{Offset, Result, ensure};
use std::sync::Arc;

impl Broker {
    /// Returns once this broker has acted on the outcome.
    pub async fn change_bucket(&self, kind: Kind) -> Result<()> {
        self.have_changed(Call::Bucket(BucketChange { kind: Some(kind) })).await
    }

    /// Gives up the records before `offset`, in both tiers, and returns the new start.
    pub async fn trim(&self, replica: &Arc<Replica>, offset: Option<Offset>) -> Result<Offset> {
        let start = replica.check_trim(offset)?;
        // A start that only the disks knew would be taken for an eviction, and the records would be read from the bucket.
        if let Some(change) = replica.change_of_start(start) {
            self.change_bucket(Kind::Logs(RemoteLogChanges { changes: vec![change] })).await?;
            let is_made = replica.change_of_start(start).is_none();
            ensure!(is_made, NotLeader, "broker {} stopped leading {replica} during the trim", self.shared.broker_id());
        }
        replica.trim(start).await
    }

    pub fn to_resume(&self) -> &DirtySet {
        &self.shared.to_resume
    }

    /// For replicas that have got from the bucket what they need in order to lead.
    pub fn review_roles(&self) {
        self.remake.notify_one();
    }
}
