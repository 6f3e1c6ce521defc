//! The names of objects. Each cluster writes below its own id only, but for its claims.

use minikafka_types::internal::RemoteLog;
use minikafka_types::{LeaderEpoch, TopicId};

/// One cluster's part of the bucket.
#[derive(Clone, Debug)]
pub struct Names {
    pub cluster_id: String,
}

/// What the name of a segment, a page or a manifest says.
#[derive(Debug, PartialEq)]
pub struct LogObject {
    pub partition: i32,
    /// Of the manifest that it was made for. If that one does not name it, none ever will.
    pub revision: u64,
}

/// They sort by `version`, which no clock can upset.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PointName {
    /// Of the metadata.
    pub version: u64,
    pub time: i64,
    pub object: String,
}

fn file_of(object: &str) -> &str {
    object.rsplit('/').next().unwrap_or(object)
}

impl Names {
    pub fn of(cluster_id: &str) -> Self {
        Self { cluster_id: cluster_id.into() }
    }

    pub fn owns(&self, object: &str) -> bool {
        object.split('/').next() == Some(&self.cluster_id)
    }

    pub fn token(&self, token: u64) -> String {
        format!("{}/id-{token:016x}", self.cluster_id)
    }

    pub fn logs(&self) -> String {
        format!("{}/logs", self.cluster_id)
    }

    pub fn topic(&self, home: TopicId) -> String {
        format!("{}/{:016x}", self.logs(), home.0)
    }

    /// For the manifest that is to follow that of `log`.
    pub fn log_object(&self, log: &RemoteLog, epoch: LeaderEpoch, random: u64, kind: &str) -> String {
        format!("{}/{}/{}-{epoch}-{random:016x}.{kind}", self.topic(log.filed_under()), log.key.index, log.revision + 1)
    }

    pub fn tails(&self) -> String {
        format!("{}/tails", self.cluster_id)
    }

    pub fn tail(&self, metadata_version: u64, random: u64) -> String {
        format!("{}/{metadata_version}-{random:016x}", self.tails())
    }

    pub fn points(&self) -> String {
        format!("{}/points", self.cluster_id)
    }

    pub fn point(&self, metadata_version: u64, time: i64, random: u64) -> String {
        format!("{}/{metadata_version:020}-{}-{random:016x}", self.points(), time.max(0))
    }

    pub fn claims(&self) -> String {
        format!("{}/claims", self.cluster_id)
    }

    /// A copy of a restore point, which `claimant` was filled from.
    pub fn claim(&self, claimant: &str, point: &PointName) -> String {
        format!("{}/{claimant}.{}", self.claims(), file_of(&point.object))
    }
}

pub fn home_of(directory: &str) -> Option<TopicId> {
    u64::from_str_radix(directory, 16).ok().map(TopicId)
}

pub fn claimant_of(claim: &str) -> &str {
    file_of(claim).split('.').next().unwrap_or_default()
}

pub fn version_of_tail(object: &str) -> Option<u64> {
    file_of(object).split('-').next()?.parse().ok()
}

impl LogObject {
    pub fn parse(object: &str) -> Option<Self> {
        let mut parts = object.rsplit('/');
        let revision = parts.next()?.split('-').next()?.parse().ok()?;
        Some(Self { partition: parts.next()?.parse().ok()?, revision })
    }
}

impl PointName {
    pub fn parse(object: &str) -> Option<Self> {
        let mut parts = file_of(object).split('-');
        Some(Self { version: parts.next()?.parse().ok()?, time: parts.next()?.parse().ok()?, object: object.into() })
    }
}
