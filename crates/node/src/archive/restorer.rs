//! Saying which backups the bucket holds, and filling an empty cluster from one.

use super::sweep::list_points;
use crate::bucket::Requests;
use crate::config::BucketUse;
use crate::context::Context;
use crate::local_replicas::LocalReplicas;
use minikafka_metadata::{Image, recovery::LatestPoint};
use minikafka_runtime::random;
use minikafka_tier::manifest::whole_object;
use minikafka_tier::names::{Names, PointName, claimant_of};
use minikafka_tier::seal;
use minikafka_types::api::{BackupInfo, RestoreClusterRequest, RestoreClusterResponse};
use minikafka_types::internal::{Restore, RestorePoint, Restored, User, Users, bucket_change::Kind};
use minikafka_types::{Result, ensure, error, text::list};
use prost::Message;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone)]
pub struct Restorer {
    pub(crate) context: Arc<Context>,
    pub(crate) replicas: LocalReplicas,
    pub(crate) requests: Requests,
}

struct Backup {
    info: BackupInfo,
    /// The one that a restore would take.
    point: Option<PointName>,
}

/// Without a name, it must be the only one with topics: an empty cluster leaves points too.
fn choose<'a>(backups: &'a [Backup], from: &str) -> Result<(&'a str, &'a PointName)> {
    let is_meant = |backup: &&Backup| match from {
        "" => backup.info.topics.is_some_and(|topics| topics > 0),
        id => backup.info.cluster_id == id,
    };
    let candidates = backups.iter().filter(|backup| !backup.info.is_own).filter(is_meant);
    let candidates = candidates.filter_map(|backup| Some((backup.info.cluster_id.as_str(), backup.point.as_ref()?)));
    match Vec::from_iter(candidates)[..] {
        [only] => Ok(only),
        [] => Err(error!(
            ResourceNotFound,
            "the bucket has no such backup; `minikafka cluster restore` lists what it has"
        )),
        ref several => Err(error!(
            InvalidRequest,
            "the bucket has backups of the clusters {}: choose one with --from",
            list(several.iter().map(|(id, _)| id))
        )),
    }
}

impl Restorer {
    pub(super) async fn restore_cluster(&self, request: &RestoreClusterRequest) -> Result<RestoreClusterResponse> {
        let image = self.context.known_image()?;
        let mut backups = Vec::new();
        for cluster_id in BTreeSet::from_iter(self.requests.directories("").await?) {
            backups.extend(self.describe(&Names::of(&cluster_id), request.before).await?);
        }
        let done = image.bucket.restored.as_ref().filter(|restored| restored.retry_token == request.retry_token);
        let chosen = match (done, choose(&backups, &request.from)) {
            (Some(restored), _) => restored.cluster_id.clone(),
            (None, chosen) if request.execute => {
                image.check_is_empty()?;
                let (cluster_id, point) = chosen?;
                self.restore(cluster_id, point, request).await?;
                cluster_id.into()
            }
            (None, chosen) => chosen.map(|(cluster_id, _)| cluster_id.into()).unwrap_or_default(),
        };
        Ok(RestoreClusterResponse { backups: backups.into_iter().map(|backup| backup.info).collect(), chosen })
    }

    /// For a recovery of that very cluster.
    pub async fn latest_point(&self, cluster_id: &str) -> Result<Option<LatestPoint>> {
        let Some(name) = list_points(&self.requests, &Names::of(cluster_id)).await?.pop() else { return Ok(None) };
        let point = self.load(&name).await?;
        let users = self.users_in(&point).ok();
        LatestPoint::new(name.object, name.version, point, users).map(Some)
    }

    /// Absent if it has no restore point.
    async fn describe(&self, names: &Names, before: Option<i64>) -> Result<Option<Backup>> {
        let points = list_points(&self.requests, names).await?;
        let Some((oldest, newest)) = points.first().zip(points.last()) else { return Ok(None) };
        let claims = self.requests.list(&names.claims(), &|_| true).await?;
        let point = points.iter().rfind(|point| before.is_none_or(|before| point.time <= before)).cloned();
        let mut info = BackupInfo {
            cluster_id: names.cluster_id.clone(),
            oldest_point: oldest.time,
            newest_point: newest.time,
            point: point.as_ref().map(|point| point.time),
            is_own: names.cluster_id == self.context.log_dirs.cluster_id(),
            claimed_by: BTreeSet::from_iter(claims.iter().map(|claim| claimant_of(claim).to_owned()))
                .into_iter()
                .collect(),
            ..Default::default()
        };
        if let Some(point) = &point {
            let stored = self.load(point).await?;
            let image = Image::from_backup(&stored.metadata)?;
            let topics = || image.topics.values().filter(|topic| !image.is_internal(&topic.name));
            info.topics = Some(topics().count() as u32);
            info.partitions = Some(topics().map(|topic| topic.partitions.len() as u32).sum());
            info.bytes = Some(stored.logs.iter().map(|log| log.whole.bytes).fold(0, u64::saturating_add));
        }
        Ok(Some(Backup { info, point }))
    }

    async fn load(&self, point: &PointName) -> Result<RestorePoint> {
        Ok(self.requests.load(&whole_object(&point.object)).await?.value)
    }

    async fn restore(&self, cluster_id: &str, name: &PointName, request: &RestoreClusterRequest) -> Result<()> {
        let broker = self.replicas.broker()?;
        let point = self.load(name).await?;
        let users = if request.without_users { Vec::new() } else { self.users_in(&point)? };
        let object = match self.context.config.bucket.usage {
            BucketUse::Full => self.claim(&Names::of(cluster_id), name, &point).await?,
            BucketUse::ReadOnly | BucketUse::GivenUp => name.object.clone(),
        };
        let retry_token = if request.retry_token == 0 { random() | 1 } else { request.retry_token };
        let origin = Restored {
            cluster_id: cluster_id.into(),
            point: object,
            time: point.time,
            retry_token,
            first_producer_id: 0,
        };
        broker.change_bucket(Kind::Restore(Restore { origin, metadata: point.metadata, logs: point.logs, users })).await
    }

    fn users_in(&self, point: &RestorePoint) -> Result<Vec<User>> {
        let encoded = match point.are_users_sealed {
            true => self.context.config.sealing_key.as_ref().and_then(|key| key.unseal(&point.users)),
            false => Some(point.users.to_vec()),
        };
        let users = encoded.and_then(|encoded| Users::decode(&encoded[..]).ok()).ok_or_else(|| {
            error!(
                InvalidConfig,
                "the backup's users are sealed with the cluster.secret of its cluster: give the nodes that one, or add --without-users"
            )
        })?;
        Ok(users.users)
    }

    /// Keeps the original, if it still runs or returns, from deleting what the point names. Returns the point's copy.
    async fn claim(&self, original: &Names, name: &PointName, point: &RestorePoint) -> Result<String> {
        let claim = original.claim(&self.context.log_dirs.cluster_id(), name);
        self.requests.put(&claim, vec![seal(point.clone())]).await?;
        let is_still_there = list_points(&self.requests, original).await?.contains(name);
        if !is_still_there {
            self.requests.delete(std::slice::from_ref(&claim)).await?;
        }
        ensure!(is_still_there, ResourceNotFound, "that restore point has just expired: choose a later one");
        Ok(claim)
    }
}
