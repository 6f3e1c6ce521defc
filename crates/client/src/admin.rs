//! The common admin calls. [`Client::call`] sends any other.

use crate::Client;
use minikafka_types::api::*;
use minikafka_types::{Code, Error, Result, error};
use std::collections::{BTreeMap, BTreeSet};

fn once_deleted(outcome: Result<Done>) -> Result<()> {
    match outcome {
        // An earlier attempt did it, and its answer was lost.
        Err(error) if error.code == Code::UnknownTopicOrPartition && error.outcome_unknown => Ok(()),
        outcome => outcome.map(drop),
    }
}

impl Client {
    /// Creates a topic with the default number of replicas, and returns once it is writable.
    pub async fn create_topic(&self, name: &str, partitions: i32) -> Result<CreateTopicResponse> {
        self.create_topic_with(CreateTopicRequest {
            name: name.into(),
            partitions: Some(partitions),
            ..Default::default()
        })
        .await
    }

    /// Creates a topic with any settings, and returns once it is writable.
    pub async fn create_topic_with(&self, request: CreateTopicRequest) -> Result<CreateTopicResponse> {
        self.call(CreateTopicRequest { retry_token: minikafka_runtime::random() | 1, ..request }).await
    }

    /// Deletes a topic and its records. With a bucket, it can be restored for a while.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        once_deleted(self.call(DeleteTopicRequest { name: name.into() }).await)
    }

    /// Deletes a topic, and every deleted one of its name, so that none can be restored.
    pub async fn erase_topic(&self, name: &str) -> Result<()> {
        once_deleted(self.call(EraseTopicRequest { name: name.into() }).await)
    }

    /// Creates a user, or changes its password. Only a salted hash of it is sent.
    pub async fn set_password(&self, user: &str, password: &str) -> Result<()> {
        self.call(AlterUserRequest {
            name: user.into(),
            set: minikafka_types::scram::salt_for_all(password),
            remove: Vec::new(),
        })
        .await
        .map(drop)
    }

    /// All topics, by name.
    pub async fn topics(&self) -> Result<Vec<TopicInfo>> {
        Ok(self.call(MetadataRequest::default()).await?.topics)
    }

    /// One topic with its partitions and leaders.
    pub async fn topic(&self, name: &str) -> Result<TopicInfo> {
        self.track(name).await.map(|topic| TopicInfo::clone(&topic))
    }

    /// The health of the cluster, from a broker that is in touch with the quorum if there is one.
    pub async fn cluster_status(&self) -> Result<ClusterStatusResponse> {
        let mut status = self.call(ClusterStatusRequest {}).await?;
        for address in self.cluster.addresses() {
            if status.controller.is_none()
                && let Ok(other) = self.cluster.ask(&address, ClusterStatusRequest {}, 500).await
            {
                status = if other.controller.is_some() { other } else { status };
            }
        }
        Ok(status)
    }

    /// The logs on `brokers` by topic, partition and broker. An empty `topic` means all. A broker that does not answer
    /// within a second is left out.
    pub async fn replicas(
        &self,
        brokers: BTreeSet<i32>,
        topic: &str,
        leaders_only: bool,
    ) -> BTreeMap<(String, i32, i32), ReplicaInfo> {
        let asked = brokers.into_iter().map(|broker| async move {
            let request = DescribeReplicasRequest { broker, topic: topic.into(), leaders_only, ..Default::default() };
            let address =
                self.cluster.known.borrow().brokers.get(&broker).cloned().unwrap_or_else(|| self.cluster.any_address());
            let replicas =
                self.cluster.ask(&address, request, 1000).await.map(|answer| answer.replicas).unwrap_or_default();
            replicas.into_iter().map(move |replica| ((replica.topic.clone(), replica.partition, broker), replica))
        });
        futures::future::join_all(asked).await.into_iter().flatten().collect()
    }

    /// For each of a group's offsets, how many records lie after it. Absent where the leader does not answer.
    pub async fn lags(&self, offsets: &[GroupOffset]) -> Vec<Option<i64>> {
        let query = |at: &GroupOffset| OffsetQuery {
            topic: at.topic.clone(),
            partition: at.partition,
            seek: Seek::End.into(),
            isolation: Isolation::Uncommitted.into(),
            ..Default::default()
        };
        let ends = self
            .call(ListOffsetsRequest { queries: offsets.iter().map(query).collect(), direct: false })
            .await
            .unwrap_or_default()
            .offsets;
        let lag = |(index, at): (usize, &GroupOffset)| {
            ends.get(index).filter(|end| end.error.is_none()).map(|end| end.offset.saturating_sub(at.offset).max(0))
        };
        offsets.iter().enumerate().map(lag).collect()
    }

    /// The changes after event number `after`, waiting a moment for the first.
    pub async fn events(&self, after: u64) -> Result<Vec<Event>> {
        let attempt = |_, _| async {
            let answer = self
                .cluster
                .ask(&self.cluster.any_address(), ListEventsRequest { after, max_wait_ms: 400 }, 1000)
                .await;
            // One that has nothing to tell may be cut off.
            if !answer.as_ref().is_ok_and(|answer| !answer.events.is_empty()) {
                self.cluster.move_on();
            }
            answer.map(|answer| answer.events)
        };
        self.retry(attempt).await
    }

    /// For each of `partitions`, the offset that `seek` finds. `timestamp` is for [`Seek::Time`], which gives -1 if
    /// no record is that late. It looks no further than the first open transaction.
    pub async fn offsets(&self, topic: &str, partitions: &[i32], seek: Seek, timestamp: i64) -> Result<Vec<i64>> {
        self.offsets_for(Isolation::Committed, topic, partitions, seek, timestamp).await
    }

    pub(crate) async fn offsets_for(
        &self,
        isolation: Isolation,
        topic: &str,
        partitions: &[i32],
        seek: Seek,
        timestamp: i64,
    ) -> Result<Vec<i64>> {
        let query = |&partition: &i32| OffsetQuery {
            topic: topic.into(),
            partition,
            seek: seek.into(),
            timestamp,
            leader_epoch: None,
            isolation: isolation.into(),
        };
        let attempt = |_, _| async {
            // With the epochs, a deposed leader that still takes itself for one cannot give an old end.
            let mut queries: Vec<_> = partitions.iter().map(query).collect();
            for query in &mut queries {
                query.leader_epoch = Some(self.cluster.known.borrow().leader(topic, query.partition)?.1);
            }
            let found = self.call(ListOffsetsRequest { queries, direct: false }).await?.offsets;
            let offsets: Result<Vec<i64>> =
                found.into_iter().map(|found| Error::check(found.error).map(|()| found.offset)).collect();
            let offsets = offsets.inspect_err(|_| self.cluster.move_on())?;
            (offsets.len() == partitions.len())
                .then_some(offsets)
                .ok_or_else(|| error!(Unknown, "the broker left out a partition"))
        };
        self.track(topic).await?;
        self.retry(attempt).await
    }
}
